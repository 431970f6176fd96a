#include "lib/graph/cut.h"

#include <stdlib.h>
#include <string.h>

#include "lib/base/hash.h"
#include "lib/graph/builder-private.h"

/* A constant of so few integers is a shape or an index, and crosses as its elements, not as the way to them. */
#define MAX_FOLDED_ELEMENTS 64
#define MAX_LIST_BYTES (1ull << 40) /* past any memory limit, and far from overflowing */

/* What the cut knows of one of the builder's values. */
struct crossing {
	uint32_t id;   /* in the rest, once it is there */
	uint32_t slot; /* if it is an input of the stage */
	bool is_wanted, decides;
};

struct cutter {
	struct xnnd_builder *b;
	struct xnnd_graph *graph;
	struct xnnd_cut *cut;
	struct crossing *values;
	bool *moves; /* for each node: the rest has it */
	bool is_last;
};

static void mix(struct cutter *c, const void *data, size_t size)
{
	c->cut->key = xnnd_hash_keyed(data, size, c->cut->key);
}

static void *alloc_in_rest(struct cutter *c, size_t count, size_t size)
{
	void *memory = xnnd_region_alloc(&c->cut->rest->region, count, size);

	if (!memory)
		xnnd_build_no_memory(c->b);
	return memory;
}

static bool is_deferred(const struct xnnd_graph *graph, const struct xnnd_node *node)
{
	for (uint32_t k = 0; k < node->n_outputs; k++)
		if (graph->values[node->outputs[k]]->is_pending)
			return true;
	return node->op->expand && node->op->flags & XNND_OP_HAS_EFFECT;
}

bool xnnd_builder_has_rest(const struct xnnd_builder *b, const uint32_t *results, uint32_t n_results)
{
	const struct xnnd_graph *graph = b->graph;

	if (!b->has_deferred || !xnnd_build_ok(b))
		return false;
	for (uint32_t k = 0; k < n_results; k++)
		if (graph->values[results[k]]->is_pending)
			return true;
	for (uint32_t i = 0; i < graph->n_states; i++)
		if (graph->values[graph->states[i].next]->is_pending)
			return true;
	for (uint32_t n = 0; n < graph->n_nodes; n++)
		if (graph->nodes[n]->op->flags & XNND_OP_HAS_EFFECT && is_deferred(graph, graph->nodes[n]))
			return true;
	return false;
}

static bool crosses_folded(const struct xnnd_value *value)
{
	size_t count = xnnd_shape_count(&value->shape);

	return count == 1 || (count <= MAX_FOLDED_ELEMENTS && !xnnd_dtype_is_float(value->dtype));
}

/* Weights cross with the nodes that derive them, which the next stage's passes must see. */
static bool needs_its_node(const struct cutter *c, const struct xnnd_value *value)
{
	if (value->is_pending || value->producer->op == &xnnd_op_tuple)
		return true;
	return value->is_constant && !c->is_last && !crosses_folded(value);
}

static void choose_nodes(struct cutter *c)
{
	for (uint32_t n = c->graph->n_nodes; n-- > 0;) {
		const struct xnnd_node *node = c->graph->nodes[n];

		c->moves[n] = node->op->flags & XNND_OP_HAS_EFFECT && is_deferred(c->graph, node);
		for (uint32_t k = 0; k < node->n_outputs; k++) {
			uint32_t id = node->outputs[k];

			c->moves[n] |= id && c->values[id].is_wanted && needs_its_node(c, c->graph->values[id]);
		}
		for (uint32_t i = 0; c->moves[n] && i < node->n_inputs; i++)
			c->values[node->inputs[i]].is_wanted = true;
	}
}

static bool is_ready(const struct cutter *c, const struct xnnd_node *node)
{
	for (uint32_t i = 0; i < node->n_inputs; i++)
		if (c->graph->values[node->inputs[i]]->is_pending)
			return false;
	return true;
}

static bool is_flag(const struct xnnd_value *value)
{
	return value->dtype == XNND_BOOL && xnnd_shape_count(&value->shape) == 1;
}

/* Branches are decided one at a time. So the stages of a graph with only branches are few, and can all be planned. */
static void choose_decisions(struct cutter *c)
{
	bool has_flag = false;

	for (uint32_t n = 0; n < c->graph->n_nodes; n++) {
		const struct xnnd_node *node = c->graph->nodes[n];

		if (!c->moves[n] || !node->uses || !is_ready(c, node))
			continue;
		for (uint32_t i = 0; i < node->n_inputs; i++) {
			const struct xnnd_value *value = c->graph->values[node->inputs[i]];

			if (!node->inputs[i] || node->uses[i] != XNND_USE_STEERS || value->is_constant)
				continue;
			if (!is_flag(value) && !c->cut->asker)
				c->cut->asker = node->label ? node->label : node->op->name;
			if (c->cut->asker || !has_flag)
				c->values[node->inputs[i]].decides = true;
			has_flag = true;
		}
	}
}

static uint32_t export_constant(struct cutter *c, uint32_t id)
{
	const void *data = xnnd_build_data(c->b, id);
	const struct xnnd_value *value = c->graph->values[id];
	uint32_t exported = data ? xnnd_graph_add_value(c->cut->rest, value->dtype, &value->shape) : XNND_NO_VALUE;

	if (!exported)
		return XNND_NO_VALUE;

	struct xnnd_value *copy = c->cut->rest->values[exported];

	copy->is_constant = true;
	copy->origin = value->origin;
	copy->data = data;
	copy->blob = xnnd_blob_ref(value->blob);
	/* By its contents, since two ways to the same numbers must lead to the same stage. */
	copy->key = value->producer ? xnnd_constant_key(value->dtype, &value->shape, data) : value->key;
	mix(c, &copy->key, sizeof(copy->key));
	return exported;
}

/* Makes the rows that this stage appends to the list @id its outputs, in order. Returns the list before them. */
static uint32_t carry_rows(struct cutter *c, uint32_t id, struct xnnd_carry *carry)
{
	const struct xnnd_value *row = c->graph->values[id];
	const struct xnnd_node *append = row->producer;
	int64_t capacity = *(const int64_t *)append->params;
	double bytes = (double)xnnd_tensor_bytes(row->dtype, &row->shape) * (double)capacity;

	carry->list_bytes = (size_t)XNND_MIN(bytes, (double)XNND_MIN(MAX_LIST_BYTES, SIZE_MAX / 4));
	while ((append = xnnd_build_producer(c->b, id, &xnnd_op_append))) {
		xnnd_graph_add_output(c->graph, append->inputs[1]);
		carry->n_appended++;
		id = append->inputs[0];
	}
	if (!xnnd_builder_check_graph(c->b))
		return XNND_NO_VALUE;

	uint32_t *rows = c->graph->outputs.ids + carry->first_output;

	for (uint32_t i = 0, j = carry->n_appended - 1; i < j; i++, j--) {
		uint32_t later = rows[i];

		rows[i] = rows[j];
		rows[j] = later;
	}
	return id;
}

static uint32_t export_tensor(struct cutter *c, uint32_t id)
{
	const struct xnnd_value *value = c->graph->values[id];
	struct xnnd_graph *rest = c->cut->rest;
	struct xnnd_carry *carry = &c->cut->carries[rest->inputs.n];
	uint32_t exported = xnnd_graph_add_value(rest, value->dtype, &value->shape);
	int64_t type[2 + XNND_MAX_RANK] = { value->dtype, c->values[id].decides };

	*carry = (struct xnnd_carry){ .slot = c->values[id].slot,
				      .first_output = c->graph->outputs.n,
				      .decides = c->values[id].decides };
	if (xnnd_build_producer(c->b, id, &xnnd_op_append))
		carry->slot = c->values[carry_rows(c, id, carry)].slot;
	else if (carry->slot == XNND_NO_SLOT)
		xnnd_graph_add_output(c->graph, id);
	xnnd_graph_add_input(rest, exported);
	memcpy(type + 2, value->shape.dims, (size_t)value->shape.rank * sizeof(*type));
	mix(c, type, (size_t)(2 + value->shape.rank) * sizeof(*type));
	return exported;
}

static uint32_t export_value(struct cutter *c, uint32_t id)
{
	struct crossing *crossing = &c->values[id];

	if (!id || crossing->id || c->cut->rest->status)
		return crossing->id;
	if (c->graph->values[id]->is_constant && !c->is_last)
		crossing->id = export_constant(c, id);
	else
		crossing->id = export_tensor(c, id);
	return crossing->id;
}

/* @ids has room for the node's inputs and outputs, and for four more. */
static void move_node(struct cutter *c, const struct xnnd_node *node, uint32_t *ids)
{
	struct xnnd_graph *rest = c->cut->rest;
	uint32_t n_ids = node->n_inputs + node->n_outputs;
	struct xnnd_node moved = *node;
	uintptr_t identity[2] = { (uintptr_t)node->op, node->op->params_size ? 0 : (uintptr_t)node->params };

	for (uint32_t i = 0; i < node->n_inputs; i++)
		ids[i] = export_value(c, node->inputs[i]);
	for (uint32_t k = 0; k < node->n_outputs; k++) {
		uint32_t id = node->outputs[k];

		ids[node->n_inputs + k] = id ? xnnd_graph_add_value(rest, XNND_DTYPE_NONE, NULL) : XNND_NO_VALUE;
		c->values[id].id = ids[node->n_inputs + k];
	}
	memcpy(ids + n_ids, identity, sizeof(identity));
	mix(c, ids, n_ids * sizeof(*ids) + sizeof(identity));
	if (node->op->params_size) {
		void *params = alloc_in_rest(c, 1, node->op->params_size);

		if (!params)
			return;
		moved.params = memcpy(params, node->params, node->op->params_size);
		mix(c, params, node->op->params_size);
	}
	moved.inputs = ids;
	moved.outputs = ids + node->n_inputs;
	xnnd_graph_add_node(rest, &moved);
}

static void move_nodes(struct cutter *c)
{
	size_t most = 0;

	for (uint32_t n = 0; n < c->graph->n_nodes; n++)
		most = XNND_MAX(most, (size_t)c->graph->nodes[n]->n_inputs + c->graph->nodes[n]->n_outputs);

	uint32_t *ids = xnnd_build_alloc(c->b, most + 4, sizeof(*ids));

	for (uint32_t n = 0; xnnd_build_ok(c->b) && n < c->graph->n_nodes; n++)
		if (c->moves[n])
			move_node(c, c->graph->nodes[n], ids);
}

/* Turns each state whose next value is pending into an input, and adds that value to @results. */
static uint32_t take_late_states(struct cutter *c, uint32_t *results, uint32_t *initials)
{
	struct xnnd_graph *graph = c->graph;
	uint32_t n_late = 0, n_kept = 0;

	for (uint32_t i = 0; i < graph->n_states; i++) {
		struct xnnd_graph_state state = graph->states[i];

		if (graph->values[state.next]->is_pending) {
			xnnd_graph_add_input(graph, state.current);
			results[n_late] = state.next;
			initials[n_late++] = state.initial;
		} else {
			graph->states[n_kept++] = state;
		}
	}
	graph->n_states = n_kept;
	return n_late;
}

static void number_slots(struct cutter *c)
{
	const struct xnnd_id_list *inputs = &c->graph->inputs;

	c->cut->slots = alloc_in_rest(c, inputs->n, sizeof(*c->cut->slots));
	for (uint32_t id = 0; id < c->graph->n_values; id++)
		c->values[id].slot = XNND_NO_SLOT;
	for (uint32_t i = 0; c->cut->slots && i < inputs->n; i++) {
		const struct xnnd_node *rows = xnnd_builder_rows_node(c->b, inputs->ids[i]);

		c->cut->slots[i] = rows ? c->values[rows->inputs[0]].slot : i;
		/* A late state crosses as a copy, since its memory is written while the results are still read. */
		if (i < inputs->n - c->cut->n_late_states)
			c->values[inputs->ids[i]].slot = c->cut->slots[i];
	}
}

/* Leaves the stage's graph with core nodes only. */
static void remove_markers(struct xnnd_graph *graph)
{
	uint32_t n_kept = 0;

	for (uint32_t n = 0; n < graph->n_nodes; n++) {
		struct xnnd_node *node = graph->nodes[n];

		if (node->op->infer && !is_deferred(graph, node)) {
			node->index = n_kept;
			graph->nodes[n_kept++] = node;
			continue;
		}
		for (uint32_t k = 0; k < node->n_outputs; k++)
			graph->values[node->outputs[k]]->producer = NULL;
	}
	graph->n_nodes = n_kept;
}

static void make_rest(struct cutter *c, const uint32_t *results, uint32_t n_results, const uint32_t *initials)
{
	struct xnnd_cut *cut = c->cut;
	uint32_t n_crossing = 0;

	c->is_last = !xnnd_builder_has_rest(c->b, results, n_results);
	for (uint32_t k = 0; k < n_results; k++)
		c->values[results[k]].is_wanted = true;
	choose_nodes(c);
	choose_decisions(c);
	number_slots(c);
	for (uint32_t id = 0; id < c->graph->n_values; id++)
		n_crossing += c->values[id].is_wanted && !c->graph->values[id]->is_pending;
	cut->carries = alloc_in_rest(c, n_crossing, sizeof(*cut->carries));
	cut->late_states = alloc_in_rest(c, cut->n_late_states, sizeof(*cut->late_states));
	move_nodes(c);
	for (uint32_t k = 0; xnnd_build_ok(c->b) && k < n_results; k++)
		xnnd_graph_add_output(cut->rest, export_value(c, results[k]));
	mix(c, cut->rest->outputs.ids, cut->rest->outputs.n * sizeof(uint32_t));
	for (uint32_t i = 0; xnnd_build_ok(c->b) && i < cut->n_late_states; i++) {
		uint32_t initial = export_constant(c, initials[i]);

		cut->late_states[i].initial = cut->rest->values[initial];
	}
	if (xnnd_build_ok(c->b) && cut->rest->status)
		c->b->status = xnnd_graph_verify(cut->rest, c->b->err);
	remove_markers(c->graph);
}

void xnnd_builder_cut(struct xnnd_builder *b, const uint32_t *results, uint32_t n_results, struct xnnd_cut *cut)
{
	*cut = (struct xnnd_cut){ .unbounded = b->unbounded };
	for (uint32_t k = 0; k < n_results; k++)
		if (!results[k])
			xnnd_build_fail(b, -EBADMSG, "nothing makes one of the outputs");
	if (!xnnd_build_ok(b))
		return;

	struct xnnd_graph *graph = b->graph;
	uint32_t *all = xnnd_build_alloc(b, (size_t)n_results + graph->n_states, sizeof(*all));
	uint32_t *initials = xnnd_build_alloc(b, graph->n_states, sizeof(*initials));
	struct cutter c = { .b = b, .graph = graph, .cut = cut };

	c.values = calloc(graph->n_values, sizeof(*c.values));
	c.moves = calloc(graph->n_nodes + 1, sizeof(*c.moves));
	cut->rest = xnnd_graph_new(NULL);
	if (!c.values || !c.moves || !cut->rest) {
		xnnd_build_no_memory(b);
	} else if (xnnd_build_ok(b)) {
		memcpy(all, results, n_results * sizeof(*all));
		cut->n_late_states = take_late_states(&c, all + n_results, initials);
		make_rest(&c, all, n_results + cut->n_late_states, initials);
	}
	free(c.moves);
	free(c.values);
}

void xnnd_builder_resume(struct xnnd_builder *b, const struct xnnd_cut *before, const void *const *data,
			 struct xnnd_cut *cut)
{
	const struct xnnd_graph *rest = before->rest;
	uint32_t *in = xnnd_build_alloc(b, (size_t)rest->inputs.n + rest->outputs.n, sizeof(*in));

	*cut = (struct xnnd_cut){ 0 };
	if (!in)
		return;

	uint32_t *out = in + rest->inputs.n;

	for (uint32_t i = 0; i < rest->inputs.n; i++) {
		const struct xnnd_value *value = rest->values[rest->inputs.ids[i]];

		in[i] = xnnd_build_input(b, value->dtype, &value->shape);
		if (before->carries[i].decides && is_flag(value))
			in[i] = xnnd_build_constant(b, XNND_BOOL, &value->shape, &(bool){ *(const uint8_t *)data[i] });
		else if (before->carries[i].decides)
			in[i] = xnnd_build_given(b, value->dtype, &value->shape, data[i]);
	}
	b->runs_layers = true;
	xnnd_build_inline(b, rest, in, out);
	xnnd_builder_cut(b, out, rest->outputs.n, cut);
}

uint64_t xnnd_cut_next_key(const struct xnnd_cut *cut, const void *const *data)
{
	const struct xnnd_graph *rest = cut->rest;
	uint64_t key = cut->key;

	for (uint32_t i = 0; i < rest->inputs.n; i++) {
		if (!cut->carries[i].decides)
			continue;

		const struct xnnd_value *value = rest->values[rest->inputs.ids[i]];

		if (is_flag(value))
			key = xnnd_hash_keyed(&(bool){ *(const uint8_t *)data[i] }, sizeof(bool), key);
		else
			key = xnnd_hash_keyed(data[i], xnnd_tensor_bytes(value->dtype, &value->shape), key);
	}
	return key;
}
