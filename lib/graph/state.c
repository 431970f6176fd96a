/* state.c: the values that a stream carries from one run to the next. */
#include "lib/graph/builder-private.h"
#include "lib/graph/later.h"

uint32_t xnnd_build_state(struct xnnd_builder *b, uint32_t initial)
{
	if (!b->options.stream || !xnnd_build_data(b, initial))
		return b->status ? XNND_NO_VALUE : initial;

	if (b->runs_layers)
		return xnnd_build_fail(b, -ENOTSUP, XNND_LATE_STATE_REFUSAL);

	const struct xnnd_value *value = xnnd_build_value(b, initial);
	uint32_t stored = xnnd_build_adopt(b, value), current = xnnd_builder_add_value(b, value->dtype, &value->shape);

	if (current)
		xnnd_graph_add_state(b->graph, (struct xnnd_graph_state){ current, current, stored });
	return current;
}

void xnnd_build_set_state(struct xnnd_builder *b, uint32_t state, uint32_t next)
{
	const struct xnnd_value *old = xnnd_build_value(b, state), *new = xnnd_build_value(b, next);

	if (b->status || !b->options.stream)
		return;
	if (!new->is_pending && (old->dtype != new->dtype || !xnnd_shape_equal(&old->shape, &new->shape))) {
		xnnd_build_fail(b, -EINVAL, "a state of %s%s cannot become %s%s", xnnd_dtype_name(old->dtype),
				xnnd_shape_text(&old->shape).text, xnnd_dtype_name(new->dtype),
				xnnd_shape_text(&new->shape).text);
		return;
	}
	if (!xnnd_shape_count(&old->shape)) /* an empty tensor is a constant */
		return;
	for (uint32_t i = b->graph->n_states; i-- > 0;) {
		if (b->graph->states[i].current == state) {
			b->graph->states[i].next = next;
			return;
		}
	}
	xnnd_build_fail(b, -EBADMSG, "something that is no state is written");
}

static void expand_read_state(struct xnnd_builder *b, const struct xnnd_node *node, const uint32_t *in, uint32_t *out)
{
	if (node->n_outputs)
		out[0] = xnnd_build_state(b, in[0]);
}

static void expand_write_state(struct xnnd_builder *b, const struct xnnd_node *node XNND_UNUSED, const uint32_t *in,
			       uint32_t *out XNND_UNUSED)
{
	xnnd_build_set_state(b, in[0], in[1]);
}

const struct xnnd_op xnnd_op_read_state = {
	.name = "read_state",
	.min_inputs = 1,
	.max_inputs = 1,
	.expand = expand_read_state,
};

const struct xnnd_op xnnd_op_write_state = {
	.name = "write_state",
	.min_inputs = 2,
	.max_inputs = 2,
	.flags = XNND_OP_HAS_EFFECT,
	.expand = expand_write_state,
};
