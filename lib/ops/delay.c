#include "lib/ops/delay.h"

#include <string.h>

#include "lib/ops/movement.h"

static int infer_delay(const struct xnnd_call *call, struct xnnd_tensor *out, struct xnnd_error *err)
{
	int64_t history = ((const struct xnnd_delay_params *)call->params)->history;
	struct xnnd_shape row = call->in[0].shape;

	*out = call->in[0];
	row.dims[0] = 1;
	if (row.rank < 1 || !xnnd_shape_count(&out->shape) || history < 1 || history > XNND_MAX_ELEMENTS ||
	    call->in[1].dtype != out->dtype || !xnnd_shape_equal(&call->in[1].shape, &row))
		return xnnd_error_set(err, -EINVAL, "a block of %s cannot have this history",
				      xnnd_shape_text(&out->shape).text);
	out->shape.dims[0] += history;
	return 0;
}

/* A signal that is constant has always been so. Folding must not run the kernel, which needs a ring. */
static uint32_t simplify_delay(struct xnnd_builder *b, const struct xnnd_call *call, const uint32_t *in)
{
	return xnnd_build_is_constant(b, in[0]) ? xnnd_build_broadcast(b, in[1], &call->out[0].shape) : XNND_NO_VALUE;
}

struct xnnd_delay_ring xnnd_delay_ring_of(const struct xnnd_call *call)
{
	size_t history = (size_t)((const struct xnnd_delay_params *)call->params)->history;
	struct xnnd_delay_ring ring = { .row_bytes = xnnd_tensor_bytes(call->in[1].dtype, &call->in[1].shape),
					.block_bytes = xnnd_tensor_bytes(call->in[0].dtype, &call->in[0].shape) };

	ring.n_slots = XNND_DIV_UP(history * ring.row_bytes, ring.block_bytes) + 1;
	ring.first = ring.n_slots * ring.block_bytes - history * ring.row_bytes;
	ring.bytes = 2 * ring.n_slots * ring.block_bytes;
	return ring;
}

static int prepare_delay(const struct xnnd_call *call, struct xnnd_prepared *prepared)
{
	struct xnnd_delay_ring ring = xnnd_delay_ring_of(call);

	prepared->setup = xnnd_region_copy(prepared->region, &ring, 1, sizeof(ring));
	return prepared->setup ? 0 : -ENOMEM;
}

static const char *run_delay(const struct xnnd_call *call)
{
	const struct xnnd_delay_ring *ring = call->setup;
	char *slot = (char *)call->dst[0] - ring->first;

	memcpy(slot, call->src[0], ring->block_bytes);
	memcpy(slot + ring->bytes / 2, call->src[0], ring->block_bytes);
	return NULL;
}

static uint64_t count_delay(const struct xnnd_call *call XNND_UNUSED)
{
	return 0;
}

const struct xnnd_op xnnd_op_delay = {
	.name = "delay",
	.min_inputs = 2,
	.max_inputs = 2,
	.params_size = sizeof(struct xnnd_delay_params),
	.infer = infer_delay,
	.simplify = simplify_delay,
	.prepare = prepare_delay,
	.kernel = run_delay,
	.flops = count_delay,
};

uint32_t xnnd_build_delay(struct xnnd_builder *b, uint32_t block, int axis, int64_t history, uint32_t before_start)
{
	struct xnnd_delay_params params = { history };

	if (!history)
		return block;
	block = xnnd_build_move_axis(b, block, axis, 0);
	before_start = xnnd_build_move_axis(b, before_start, axis, 0);
	return xnnd_build_move_axis(b, XNND_BUILD(b, &xnnd_op_delay, &params, block, before_start), 0, axis);
}
