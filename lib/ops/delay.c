#include "lib/ops/delay.h"

#include <string.h>

#include "lib/kernels/planar.h"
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

/* It is stored twice over, and each block is written to both halves, so that a window is always contiguous. */
static struct xnnd_delay_ring describe_ring(const struct xnnd_call *call)
{
	size_t history = (size_t)((const struct xnnd_delay_params *)call->params)->history;
	struct xnnd_delay_ring ring = { .row_bytes = xnnd_tensor_bytes(call->in[1].dtype, &call->in[1].shape),
					.block_bytes = xnnd_tensor_bytes(call->in[0].dtype, &call->in[0].shape) };

	ring.n_slots = XNND_DIV_UP(history * ring.row_bytes, ring.block_bytes) + 1;
	ring.first = ring.n_slots * ring.block_bytes - history * ring.row_bytes;
	ring.bytes = 2 * ring.n_slots * ring.block_bytes;
	ring.n_planes = 1;
	ring.plane_bytes = ring.bytes / 2; /* the second half is written before it is read */
	return ring;
}

static int prepare_delay(const struct xnnd_call *call, struct xnnd_prepared *prepared)
{
	struct xnnd_delay_ring ring = describe_ring(call);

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

struct planar_setup {
	void (*spread)(float *to, size_t stride, const float *from, size_t n_rows, size_t n_steps);
	size_t n_channels, n_steps, n_slots, stride;
};

static size_t count_planar_slots(const struct xnnd_call *call)
{
	int64_t history = ((const struct xnnd_delay_params *)call->params)->history;

	return xnnd_planar_delay_slots((uint32_t)history, (uint32_t)call->in[0].shape.dims[1]);
}

static int infer_planar(const struct xnnd_call *call, struct xnnd_tensor *out, struct xnnd_error *err XNND_UNUSED)
{
	const int64_t *block = call->in[0].shape.dims;
	int64_t per_line = XNND_CACHE_LINE / sizeof(float);
	int64_t n_lines = XNND_DIV_UP(((int64_t)count_planar_slots(call) + 1) * block[1], per_line);

	/* With an odd number of lines to a row, the channels do not compete for the same sets of the cache. */
	*out = (struct xnnd_tensor){ XNND_F32, XNND_SHAPE(block[0], (n_lines | 1) * per_line), NULL };
	return 0;
}

static int prepare_planar(const struct xnnd_call *call, struct xnnd_prepared *prepared)
{
	struct planar_setup setup = {
		.spread = xnnd_planar_kernels()->spread,
		.n_channels = (size_t)call->in[0].shape.dims[0],
		.n_steps = (size_t)call->in[0].shape.dims[1],
		.n_slots = count_planar_slots(call),
		.stride = (size_t)call->out[0].shape.dims[1],
	};

	prepared->setup = xnnd_region_copy(prepared->region, &setup, 1, sizeof(setup));
	return prepared->setup ? 0 : -ENOMEM;
}

static const char *run_planar(const struct xnnd_call *call)
{
	const struct planar_setup *s = call->setup;
	size_t slot = *(const uint64_t *)call->src[2] % s->n_slots;
	float *ring = call->dst[0];

	s->spread(ring + slot * s->n_steps, s->stride, call->src[0], s->n_channels, s->n_steps);
	if (slot == 0)
		s->spread(ring + s->n_slots * s->n_steps, s->stride, call->src[0], s->n_channels, s->n_steps);
	return NULL;
}

const struct xnnd_op xnnd_op_planar_delay = {
	.name = "planar_delay",
	.min_inputs = 3,
	.max_inputs = 3,
	.params_size = sizeof(struct xnnd_delay_params),
	.infer = infer_planar,
	.prepare = prepare_planar,
	.kernel = run_planar,
	.flops = count_delay,
};

struct xnnd_delay_ring xnnd_delay_ring_of(const struct xnnd_op *op, const struct xnnd_call *call)
{
	if (op == &xnnd_op_delay)
		return describe_ring(call);

	struct xnnd_delay_ring ring = { .n_slots = 1, .row_bytes = sizeof(float) }; /* its result never moves */

	ring.n_planes = (size_t)call->out[0].shape.dims[0];
	ring.plane_bytes = (size_t)call->out[0].shape.dims[1] * sizeof(float);
	ring.bytes = ring.n_planes * ring.plane_bytes;
	return ring;
}

void xnnd_delay_ring_fill(const struct xnnd_delay_ring *ring, char *memory, const char *constant)
{
	for (size_t i = 0; i < ring->n_planes; i++) {
		char *plane = memory + i * ring->plane_bytes;

		memcpy(plane, constant + i * ring->row_bytes, ring->row_bytes);
		for (size_t done = ring->row_bytes; done < ring->plane_bytes; done *= 2)
			memcpy(plane + done, plane, XNND_MIN(done, ring->plane_bytes - done));
	}
}

uint32_t xnnd_build_delay(struct xnnd_builder *b, uint32_t block, int axis, int64_t history, uint32_t before_start)
{
	struct xnnd_delay_params params = { history };

	if (!history)
		return block;
	block = xnnd_build_move_axis(b, block, axis, 0);
	before_start = xnnd_build_move_axis(b, before_start, axis, 0);
	return xnnd_build_move_axis(b, XNND_BUILD(b, &xnnd_op_delay, &params, block, before_start), 0, axis);
}
