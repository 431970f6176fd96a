/* compact.c: the nodes that multiply by compact weights. A task is a band of rows times some panels. */
#include "lib/tuned/compact.h"

#include "lib/kernels/qnibble.h"
#include "lib/ops/along.h"

/* A band is long enough to pay for widening a panel, or for fetching it, and still fits the second cache. */
#define BAND_BYTES (256 << 10)
#define MIN_BAND_ROWS 24
#define MAX_BAND_ROWS 144
/* With fewer rows, widening the weights again for each is faster than storing them as floats. */
#define MIN_WIDENED_ROWS 3

struct setup {
	const struct xnnd_compact_kernels *compact;
	const struct xnnd_qnibble_kernels *nibble;
	const struct xnnd_gemm_kernels *gemm;
	size_t n_rows, band_rows, n_panels, panel_bytes;
	size_t n_tiles, work;	       /* a tile is a band times a panel */
	ptrdiff_t rows[MAX_BAND_ROWS]; /* where each of a band starts */
};

/* One band times one panel. */
struct tile {
	size_t first_row, n_rows, n_columns;
	const uint8_t *panel;
	struct xnnd_finish finish;
};

static int infer_compact(const struct xnnd_call *call, struct xnnd_tensor *out, struct xnnd_error *err XNND_UNUSED)
{
	*out = (struct xnnd_tensor){ XNND_F32, call->in[XNND_PACKED_X].shape, NULL };
	out->shape.dims[out->shape.rank - 1] = ((const struct xnnd_compact_params *)call->params)->outputs;
	return 0;
}

static uint64_t count_compact(const struct xnnd_call *call)
{
	return 2 * xnnd_shape_count(&call->out->shape) *
	       (uint64_t)((const struct xnnd_compact_params *)call->params)->layout.terms;
}

static int prepare_compact(const struct xnnd_call *call, struct xnnd_prepared *prepared)
{
	const struct xnnd_compact_params *p = call->params;
	struct setup *s = xnnd_region_alloc(prepared->region, 1, sizeof(*s));
	size_t terms = p->layout.terms, n_chunks = terms / XNND_NIBBLE_CHUNK;
	size_t row_bytes = p->rounds ? n_chunks * sizeof(struct xnnd_rounded_chunk) : terms * sizeof(float);

	if (!s)
		return -ENOMEM;
	s->compact = xnnd_compact_kernels();
	s->nibble = xnnd_qnibble_kernels();
	s->gemm = xnnd_gemm_kernels();
	s->n_rows = xnnd_shape_count(&call->in[XNND_PACKED_X].shape) / terms;

	size_t n_bands =
		XNND_DIV_UP(s->n_rows, XNND_MIN(XNND_MAX(BAND_BYTES / row_bytes, MIN_BAND_ROWS), MAX_BAND_ROWS));

	s->band_rows = XNND_ROUND_UP(XNND_DIV_UP(s->n_rows, n_bands), s->gemm->tile_rows);
	s->n_panels = XNND_DIV_UP(p->outputs, p->layout.columns);
	s->panel_bytes = xnnd_compact_panel_bytes(&p->layout);
	s->n_tiles = XNND_DIV_UP(s->n_rows, s->band_rows) * s->n_panels;
	/* A cycle does about 32 operations, or reads 4 bytes from memory. */
	s->work = count_compact(call) / 32 + s->n_panels * s->panel_bytes / 4;
	for (size_t row = 0; row < s->band_rows; row++)
		s->rows[row] = (ptrdiff_t)(row * terms);
	if (p->rounds)
		prepared->scratch_bytes = s->n_rows * row_bytes;
	else if (s->n_rows >= MIN_WIDENED_ROWS)
		prepared->scratch_bytes = call->n_threads * p->layout.columns * row_bytes;
	prepared->setup = s;
	return 0;
}

static struct tile find_tile(const struct xnnd_call *call, size_t index)
{
	const struct xnnd_compact_params *p = call->params;
	const struct setup *s = call->setup;
	size_t first_row = index / s->n_panels * s->band_rows, panel = index % s->n_panels;
	size_t column = panel * p->layout.columns;

	return (struct tile){ .first_row = first_row,
			      .n_rows = XNND_MIN(s->band_rows, s->n_rows - first_row),
			      .n_columns = XNND_MIN(p->layout.columns, p->outputs - column),
			      .panel = (const uint8_t *)call->src[XNND_PACKED_WEIGHTS] + panel * s->panel_bytes,
			      .finish = xnnd_finish_of(call, first_row * p->outputs + column, column) };
}

/* How many tiles from @first on each stream takes, if there is one row. They must be whole panels. */
static size_t count_streamed(const struct xnnd_call *call, size_t first, size_t end)
{
	const struct xnnd_compact_params *p = call->params;
	const struct setup *s = call->setup;

	return s->n_rows == 1 ? (XNND_MIN(end, p->outputs / p->layout.columns) - first) / XNND_STREAMS : 0;
}

static void multiply_row_by_row(const struct xnnd_call *call, struct tile *tile, const float *x)
{
	const struct xnnd_compact_params *p = call->params;
	const struct setup *s = call->setup;

	for (size_t row = 0; row < tile->n_rows; row++) {
		s->compact->multiply_row(&p->layout, tile->panel, x + s->rows[row], &tile->finish, tile->n_columns);
		tile->finish.out += p->outputs;
		if (tile->finish.residual)
			tile->finish.residual += p->outputs;
	}
}

static void multiply_widened(const struct xnnd_call *call, const struct tile *tile, const float *x, size_t thread)
{
	const struct xnnd_compact_params *p = call->params;
	const struct setup *s = call->setup;
	float *weights = (float *)call->scratch + thread * p->layout.columns * p->layout.terms;
	struct xnnd_gemm gemm = { .x = x,
				  .rows = s->rows,
				  .taps = (const ptrdiff_t[]){ 0 },
				  .n_rows = tile->n_rows,
				  .n_taps = 1,
				  .depth = p->layout.terms,
				  .weights = weights,
				  .n_channels = tile->n_columns,
				  .end = tile->n_columns,
				  .out_step = p->outputs,
				  .finish = tile->finish };

	s->compact->widen(&p->layout, tile->panel, weights, s->gemm->panel_width(tile->n_columns));
	s->gemm->multiply(&gemm);
}

static void multiply_floats(const void *context, size_t thread, size_t first, size_t end)
{
	const struct xnnd_call *call = context;
	const struct xnnd_compact_params *p = call->params;
	const struct setup *s = call->setup;
	size_t n_streamed = count_streamed(call, first, end);

	for (size_t index = first; index < first + n_streamed; index++) {
		struct tile tile = find_tile(call, index);

		s->compact->multiply_streams(&p->layout, tile.panel, call->src[XNND_PACKED_X], &tile.finish,
					     n_streamed);
	}
	for (size_t index = first + XNND_STREAMS * n_streamed; index < end; index++) {
		struct tile tile = find_tile(call, index);
		const float *x = (const float *)call->src[XNND_PACKED_X] + tile.first_row * p->layout.terms;

		if (tile.n_rows < MIN_WIDENED_ROWS)
			multiply_row_by_row(call, &tile, x);
		else
			multiply_widened(call, &tile, x, thread);
	}
}

static const char *run_compact(const struct xnnd_call *call)
{
	const struct setup *s = call->setup;

	xnnd_call_ranges(call, multiply_floats, call, s->n_tiles, s->work);
	return NULL;
}

static void round_chunks(const void *context, size_t thread XNND_UNUSED, size_t first, size_t end)
{
	const struct xnnd_call *call = context;
	const struct setup *s = call->setup;

	s->nibble->round((struct xnnd_rounded_chunk *)call->scratch + first,
			 (const float *)call->src[XNND_PACKED_X] + first * XNND_NIBBLE_CHUNK, end - first);
}

static struct xnnd_qnibble describe_rounded(const struct xnnd_call *call, const struct tile *tile)
{
	const struct xnnd_compact_params *p = call->params;
	const struct xnnd_rounded_chunk *chunks = call->scratch;

	return (struct xnnd_qnibble){ .layout = &p->layout,
				      .chunks = chunks + tile->first_row * (p->layout.terms / XNND_NIBBLE_CHUNK),
				      .n_rows = tile->n_rows,
				      .out_step = p->outputs,
				      .finish = tile->finish };
}

static void multiply_rounded(const void *context, size_t thread XNND_UNUSED, size_t first, size_t end)
{
	const struct xnnd_call *call = context;
	const struct setup *s = call->setup;
	size_t n_streamed = count_streamed(call, first, end);

	for (size_t index = first; index < first + n_streamed; index++) {
		struct tile tile = find_tile(call, index);
		struct xnnd_qnibble product = describe_rounded(call, &tile);

		s->nibble->multiply_streams(&product, tile.panel, n_streamed);
	}
	for (size_t index = first + XNND_STREAMS * n_streamed; index < end; index++) {
		struct tile tile = find_tile(call, index);
		struct xnnd_qnibble product = describe_rounded(call, &tile);

		s->nibble->multiply(&product, tile.panel, tile.n_columns);
	}
}

static const char *run_qnibble(const struct xnnd_call *call)
{
	const struct setup *s = call->setup;
	size_t count = xnnd_shape_count(&call->in[XNND_PACKED_X].shape);

	xnnd_call_ranges(call, round_chunks, call, count / XNND_NIBBLE_CHUNK, count);
	xnnd_call_ranges(call, multiply_rounded, call, s->n_tiles, s->work);
	return NULL;
}

const struct xnnd_op xnnd_op_compact = {
	.name = "compact",
	.min_inputs = 2,
	.max_inputs = XNND_PACKED_N_INPUTS,
	.params_size = sizeof(struct xnnd_compact_params),
	.infer = infer_compact,
	.prepare = prepare_compact,
	.kernel = run_compact,
	.flops = count_compact,
};

const struct xnnd_op xnnd_op_qnibble = {
	.name = "qnibble",
	.min_inputs = 2,
	.max_inputs = XNND_PACKED_N_INPUTS,
	.params_size = sizeof(struct xnnd_compact_params),
	.infer = infer_compact,
	.prepare = prepare_compact,
	.kernel = run_qnibble,
	.flops = count_compact,
};

uint32_t xnnd_build_compact_linear(struct xnnd_builder *b, const struct xnnd_matmul_params *params, const uint32_t *in)
{
	struct xnnd_compact_weights weights;

	if (!xnnd_compact_match(b, in[1], params->dynamic, &weights))
		return XNND_NO_VALUE;

	struct xnnd_compact_params p = { .finish = xnnd_finish_clamp(params->min, params->max),
					 .layout = weights.layout,
					 .outputs = (uint32_t)xnnd_build_shape(b, in[1])->dims[0],
					 .rounds = weights.rounds };

	return XNND_BUILD(b, p.rounds ? &xnnd_op_qnibble : &xnnd_op_compact, &p, in[0],
			  xnnd_compact_build_pack(b, &weights), in[2]);
}
