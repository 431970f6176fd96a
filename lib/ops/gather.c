/* gather.c: reading by index. */
#include "lib/ops/along.h"
#include "lib/ops/blocks.h"
#include "lib/ops/elementwise.h"
#include "lib/ops/offsets.h"
#include "lib/ops/rows.h"

#define X XNND_INDEX_X
#define INDICES XNND_INDEX_INDICES

struct gather_setup {
	struct xnnd_offsets offsets;
	/* Each batch's offsets are used once for every outer position in that batch. */
	struct xnnd_lines lines;
	size_t n_taken, outers_per_batch;
	bool doubles; /* it takes each 4-byte element twice, in order */
};

static int prepare_take(const struct xnnd_call *call, struct gather_setup setup, struct xnnd_prepared *prepared)
{
	const struct xnnd_offsets *offsets = &setup.offsets;

	if (xnnd_offsets_prepare(&setup.offsets, call, prepared))
		return -ENOMEM;
	setup.doubles = offsets->known && offsets->block_bytes == 4 && xnnd_dtype_size(call->in[X].dtype) == 4 &&
			setup.n_taken == offsets->count && setup.n_taken == 2 * setup.lines.length;
	for (size_t i = 0; setup.doubles && i < setup.n_taken; i++)
		setup.doubles = offsets->known[i] == i / 2;
	prepared->setup = xnnd_region_copy(prepared->region, &setup, 1, sizeof(setup));
	return prepared->setup ? 0 : -ENOMEM;
}

static int prepare_slices(const struct xnnd_call *call, struct xnnd_prepared *prepared)
{
	const struct xnnd_index_params *params = call->params;
	const struct xnnd_shape *x = &call->in[X].shape, *indices = &call->in[INDICES].shape;
	struct gather_setup setup = {
		.offsets = xnnd_offsets_of_slices(call),
		.lines = xnnd_lines_of(x, params->axis, params->axis),
		.n_taken = xnnd_shape_span(indices, params->batch_dims, indices->rank),
		.outers_per_batch = xnnd_shape_span(x, params->batch_dims, params->axis),
	};

	setup.lines.inner = setup.lines.right = 1;
	return prepare_take(call, setup, prepared);
}

/* For offsets that count from the start of x. */
static struct gather_setup one_line(struct xnnd_offsets offsets)
{
	return (struct gather_setup){ offsets, { .inner = 1, .end = 1, .right = 1 }, offsets.count, 1, false };
}

static int prepare_elements(const struct xnnd_call *call, struct xnnd_prepared *prepared)
{
	return prepare_take(call, one_line(xnnd_offsets_of_elements(call)), prepared);
}

static int prepare_tuples(const struct xnnd_call *call, struct xnnd_prepared *prepared)
{
	return prepare_take(call, one_line(xnnd_offsets_of_tuples(call)), prepared);
}

static inline __attribute__((always_inline)) void take_blocks(char *to, const char *from, const uint32_t *offsets,
							      size_t n, size_t bytes)
{
#pragma GCC unroll 4
	for (size_t i = 0; i < n; i++)
		xnnd_copy_block(to + i * bytes, from + offsets[i] * bytes, bytes);
}

/* As nearest resizing does along the innermost axis. */
static void take_twice(uint32_t *to, const uint32_t *from, size_t n)
{
	typedef uint32_t four __attribute__((vector_size(16), aligned(4), may_alias));
	size_t i = 0;

	for (; i + 4 <= n; i += 4) {
		four x = *(const four *)(from + i);

		*(four *)(to + 2 * i) = __builtin_shufflevector(x, x, 0, 0, 1, 1);
		*(four *)(to + 2 * i + 4) = __builtin_shufflevector(x, x, 2, 2, 3, 3);
	}
	take_blocks((char *)(to + 2 * i), (const char *)(from + i), (const uint32_t[]){ 0, 0, 1, 1, 2, 2 }, 2 * (n - i),
		    4);
}

static inline void take(char *to, const char *from, const uint32_t *offsets, size_t n, size_t bytes)
{
	if (bytes == 4)
		take_blocks(to, from, offsets, n, 4);
	else if (bytes == 1)
		take_blocks(to, from, offsets, n, 1);
	else if (bytes == 32) /* the rows of a small embedding */
		take_blocks(to, from, offsets, n, 32);
	else if (bytes == 64)
		take_blocks(to, from, offsets, n, 64);
	else
		take_blocks(to, from, offsets, n, bytes);
}

static void take_lines(const void *context, const struct xnnd_lines *lines)
{
	const struct xnnd_call *call = context;
	const struct gather_setup *setup = call->setup;
	const uint32_t *all = setup->offsets.known ? setup->offsets.known : call->scratch;
	size_t n = setup->n_taken, bytes = setup->offsets.block_bytes;

	for (size_t outer = lines->begin; outer < lines->end; outer++) {
		const uint32_t *offsets = n == setup->offsets.count ? all : all + outer / setup->outers_per_batch * n;
		const char *from = (const char *)call->src[X] + outer * lines->length * bytes;
		char *to = (char *)call->dst[0] + outer * n * bytes;

		if (setup->doubles)
			take_twice((uint32_t *)to, (const uint32_t *)from, lines->length);
		else
			take(to, from, offsets, n, bytes);
	}
}

static const char *run_take(const struct xnnd_call *call)
{
	const struct gather_setup *setup = call->setup;

	if (!xnnd_offsets_find(&setup->offsets, call))
		return XNND_INDEX_FAULT;
	xnnd_call_lines(call, take_lines, call, &setup->lines,
			setup->n_taken * XNND_DIV_UP(setup->offsets.block_bytes, 4));
	return NULL;
}

static uint32_t simplify_slices(struct xnnd_builder *b, const struct xnnd_call *call, const uint32_t *in)
{
	struct xnnd_slice_params slice;

	if (!xnnd_offsets_match_slice(b, call, in, &slice))
		return XNND_NO_VALUE;
	return xnnd_build_reshape(b, xnnd_build_slice(b, in[X], &slice), &call->out[0].shape);
}

static uint32_t simplify_tuples(struct xnnd_builder *b, const struct xnnd_call *call, const uint32_t *in)
{
	struct xnnd_slice_params slice = { 0 };
	struct xnnd_shape box;

	if (!xnnd_offsets_match_box(b, call, in, slice.start, &box))
		return XNND_NO_VALUE;
	for (int axis = 0; axis < box.rank; axis++) {
		slice.step[axis] = 1;
		slice.count[axis] = box.dims[axis];
	}
	return xnnd_build_reshape(b, xnnd_build_slice(b, in[X], &slice), &call->out[0].shape);
}

static struct xnnd_row_table table_of(const struct xnnd_call *call)
{
	const struct gather_setup *setup = call->setup;

	return (struct xnnd_row_table){ setup->offsets.known, setup->lines.length, setup->n_taken, 1,
					setup->offsets.block_bytes };
}

/* For slices that are taken in order, as in nearest resizing. */
static size_t count_rows(const struct xnnd_call *call)
{
	const struct gather_setup *setup = call->setup;
	struct xnnd_row_table table = table_of(call);

	if (!table.positions || setup->doubles || table.size != setup->offsets.count)
		return 0;
	return xnnd_row_table_ascends(&table) ? setup->lines.end * table.size : 0;
}

static struct xnnd_range find_reach(const struct xnnd_call *call, uint32_t input, struct xnnd_range rows)
{
	struct xnnd_row_table table = table_of(call);

	return input == X ? xnnd_reach_table(&table, rows) : xnnd_reach_all(&call->in[input]);
}

static void run_band(const struct xnnd_call *call, size_t thread XNND_UNUSED, struct xnnd_range rows)
{
	struct xnnd_row_table t = table_of(call);

	for (size_t row = rows.begin, n; row < rows.end; row += n) {
		n = XNND_MIN(t.size - row % t.size, rows.end - row);
		take((char *)call->dst[0] + row * t.inner_bytes,
		     (const char *)call->src[X] + row / t.size * t.length * t.inner_bytes, t.positions + row % t.size,
		     n, t.inner_bytes);
	}
}

#define GATHER \
	.min_inputs = 2, .max_inputs = 2, .flags = XNND_OP_MOVES, .params_size = sizeof(struct xnnd_index_params), \
	.kernel = run_take

const struct xnnd_op xnnd_op_gather = {
	.name = "gather",
	GATHER,
	.infer = xnnd_offsets_infer_slices,
	.simplify = simplify_slices,
	.prepare = prepare_slices,
	.rows = &(const struct xnnd_row_op){ count_rows, find_reach, run_band },
};

const struct xnnd_op xnnd_op_gather_elements = {
	.name = "gather_elements",
	GATHER,
	.infer = xnnd_offsets_infer_elements,
	.prepare = prepare_elements,
};

const struct xnnd_op xnnd_op_gather_nd = {
	.name = "gather_nd",
	GATHER,
	.infer = xnnd_offsets_infer_tuples,
	.simplify = simplify_tuples,
	.prepare = prepare_tuples,
};

uint32_t xnnd_build_gather(struct xnnd_builder *b, uint32_t x, uint32_t indices, int axis, int batch_dims)
{
	struct xnnd_index_params params = { .axis = axis, .batch_dims = batch_dims };

	return XNND_BUILD(b, &xnnd_op_gather, &params, x, indices);
}

uint32_t xnnd_build_forward_gather(struct xnnd_builder *b, uint32_t x, uint32_t indices, int axis, int batch_dims)
{
	struct xnnd_index_params params = { .axis = axis, .batch_dims = batch_dims, .is_forward = true };

	if (xnnd_dtype_size(xnnd_build_dtype(b, indices)) < sizeof(int32_t))
		indices = xnnd_build_cast(b, indices, XNND_I32);
	return XNND_BUILD(b, &xnnd_op_gather, &params, x, indices);
}

uint32_t xnnd_build_gather_elements(struct xnnd_builder *b, uint32_t x, uint32_t indices, int axis)
{
	return XNND_BUILD(b, &xnnd_op_gather_elements, &(struct xnnd_index_params){ .axis = axis }, x, indices);
}

uint32_t xnnd_build_gather_nd(struct xnnd_builder *b, uint32_t x, uint32_t indices, int batch_dims)
{
	return XNND_BUILD(b, &xnnd_op_gather_nd, &(struct xnnd_index_params){ .batch_dims = batch_dims }, x, indices);
}
