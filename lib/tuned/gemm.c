/* gemm.c: the gemm node: cuts a product into blocks that suit the caches and the threads. */
#include "lib/kernels/gemm.h"

#include <math.h>

#include "lib/ops/along.h"
#include "lib/ops/copy.h"
#include "lib/ops/lower.h"
#include "lib/ops/rows.h"
#include "lib/tuned/packed.h"

#define MAX_BLOCK_ROWS 240
#define NEAR_BYTES (20 << 10)	 /* of the first cache, */
#define MIDDLE_BYTES (192 << 10) /* and of the second, that one operand may fill */
#define MAX_UNPACKED_ROWS 2
#define FINE_ROWS 6 /* a multiple of it wastes little */

/*
 * Tasks are numbered by side, group, block and chunk. A side is a thread's share of the rows or, if
 * by_channels, of the channels. Blocks of rows and chunks of channels are cut in whole units.
 */
struct gemm_setup {
	void (*kernel)(const struct xnnd_gemm *gemm);
	void (*mend)(const struct xnnd_gemm *gemm, enum xnnd_gemm_form form);
	size_t n_rows, n_taps, group_weights;
	size_t unit_rows, n_row_units, unit_channels, n_channel_units;
	size_t n_sides, n_groups, n_blocks, n_chunks, n_tasks;
	bool prefetch, by_channels, is_parallel;
	ptrdiff_t taps[];
};

struct xnnd_finish_params xnnd_finish_clamp(float min, float max)
{
	return (struct xnnd_finish_params){ min > -INFINITY || max < INFINITY ? XNND_ACTIVATE_CLAMP
									      : XNND_ACTIVATE_NONE,
					    0, min, max };
}

static const float *advance(const void *data, size_t offset)
{
	return data ? (const float *)data + offset : NULL;
}

struct xnnd_finish xnnd_finish_of(const struct xnnd_call *call, size_t offset, size_t channel)
{
	const struct xnnd_finish_params *p = call->params;

	return (struct xnnd_finish){ (enum xnnd_activation)p->activation,
				     p->min,
				     p->max,
				     advance(call->src[XNND_PACKED_BIAS], channel),
				     advance(call->src[XNND_PACKED_SLOPE], channel),
				     advance(call->src[XNND_PACKED_RESIDUAL], offset),
				     (float *)call->dst[0] + offset };
}

static int infer_gemm(const struct xnnd_call *call, struct xnnd_tensor *out, struct xnnd_error *err XNND_UNUSED)
{
	*out = (struct xnnd_tensor){ XNND_F32,
				     xnnd_shape_of_params(&((const struct xnnd_gemm_params *)call->params)->shape),
				     NULL };
	return 0;
}

/* Small weights stay in a near cache while short blocks pass by; large ones are read once for a long block. */
static size_t choose_block_rows(const struct gemm_setup *s, const struct xnnd_gemm_params *p)
{
	size_t tile = xnnd_gemm_kernels()->tile_rows;
	size_t row_bytes = sizeof(float) *
			   (size_t)XNND_MIN(p->depth * (int64_t)s->n_taps, XNND_MAX(3 * p->rows.strides[2], p->depth));
	bool is_large = s->group_weights * sizeof(float) > MIDDLE_BYTES;
	size_t rows = (is_large ? MIDDLE_BYTES : NEAR_BYTES) / row_bytes;

	return XNND_MIN(XNND_MAX(rows, is_large ? 4 * tile : tile), MAX_BLOCK_ROWS);
}

static void choose_sides(struct gemm_setup *s, const struct xnnd_gemm_params *p, size_t n_threads)
{
	size_t traffic = s->n_rows * (size_t)(p->depth + p->n_channels);

	if (s->n_rows >= XNND_MIN_THREAD_ROWS * n_threads &&
	    (s->group_weights <= XNND_WEIGHTS_PER_TRAFFIC * traffic || s->n_channel_units < 2 * n_threads)) {
		s->n_sides = n_threads;
	} else if (s->n_groups < n_threads) {
		s->n_sides = XNND_MIN(n_threads, s->n_channel_units);
		s->by_channels = true;
	}
}

static void cut_into_tasks(struct gemm_setup *s, const struct xnnd_call *call)
{
	const struct xnnd_gemm_kernels *kernels = xnnd_gemm_kernels();
	const struct xnnd_gemm_params *p = call->params;
	size_t n_channels = (size_t)p->n_channels, block_rows = choose_block_rows(s, p);
	size_t n_parts = xnnd_count_parts(call, (s->n_rows + 4) * s->group_weights * s->n_groups / 16);

	/* The last unit takes what is left, since its panel may be wider. */
	s->unit_channels = p->form == XNND_GEMM_BY_CHANNEL ? 1 : kernels->panel_width(n_channels);
	s->n_channel_units = XNND_MAX(n_channels / s->unit_channels, 1);
	s->n_sides = 1;
	if ((s->is_parallel = n_parts > 1))
		choose_sides(s, p, XNND_MIN(call->n_threads, n_parts));

	size_t row_sides = s->by_channels ? 1 : s->n_sides, side_rows = XNND_DIV_UP(s->n_rows, row_sides);

	s->unit_rows = row_sides > 1 && side_rows < 8 * kernels->tile_rows ? FINE_ROWS : kernels->tile_rows;
	s->n_row_units = XNND_DIV_UP(s->n_rows, s->unit_rows);
	s->n_blocks = XNND_MAX((side_rows + block_rows / 2) / block_rows,
			       XNND_DIV_UP(s->n_row_units, row_sides * (MAX_BLOCK_ROWS / s->unit_rows)));
	s->n_chunks = XNND_MIN(XNND_DIV_UP(n_parts, s->n_sides * s->n_groups * s->n_blocks),
			       s->n_channel_units / (s->n_sides / row_sides));
	s->n_tasks = s->n_sides * s->n_groups * s->n_blocks * s->n_chunks;
}

static int prepare_gemm(const struct xnnd_call *call, struct xnnd_prepared *prepared)
{
	const struct xnnd_gemm_kernels *kernels = xnnd_gemm_kernels();
	const struct xnnd_gemm_params *p = call->params;
	size_t n_taps = (size_t)xnnd_grid_count(&p->taps);
	struct gemm_setup *s = xnnd_region_alloc(prepared->region, 1, sizeof(*s) + n_taps * sizeof(s->taps[0]));

	if (!s)
		return -ENOMEM;
	s->kernel = p->form == XNND_GEMM_PANELS	      ? kernels->multiply
		    : p->form == XNND_GEMM_BY_CHANNEL ? kernels->dot
						      : kernels->blend;
	s->mend = p->has_gaps ? kernels->mend : NULL;
	s->n_rows = (size_t)xnnd_grid_count(&p->rows);
	s->n_taps = n_taps;
	s->group_weights = xnnd_shape_count(&call->in[XNND_PACKED_WEIGHTS].shape) / (size_t)xnnd_grid_count(&p->groups);
	for (size_t i = 0; i < n_taps; i++)
		s->taps[i] = xnnd_grid_offset(&p->taps, (int64_t)i);
	s->n_groups = (size_t)xnnd_grid_count(&p->groups);
	s->prefetch = s->group_weights * sizeof(float) > MIDDLE_BYTES / 3;
	cut_into_tasks(s, call);
	prepared->setup = s;
	return 0;
}

static void list_rows(ptrdiff_t *rows, const struct xnnd_grid *grid, size_t first, size_t n_rows)
{
	for (size_t done = 0; done < n_rows;) {
		size_t index = first + done, line = (size_t)grid->counts[2];
		size_t end = XNND_MIN(n_rows, done + line - (index ? index % line : 0));

		for (ptrdiff_t offset = xnnd_grid_offset(grid, (int64_t)index); done < end; offset += grid->strides[2])
			rows[done++] = offset;
	}
}

/* What a task computes. */
struct block {
	size_t group, first_row, end_row, first_channel, end_channel;
};

/* Where part @index of @n_parts starts, of @length that is cut in @n_units. */
static size_t cut(size_t index, size_t n_parts, size_t length, size_t n_units, size_t unit)
{
	return index == n_parts ? length : index ? n_units * index / n_parts * unit : 0;
}

static struct block find_block(const struct gemm_setup *s, size_t n_channels, size_t task)
{
	size_t chunk = task % s->n_chunks, block = task / s->n_chunks % s->n_blocks;
	size_t group = task / s->n_chunks / s->n_blocks % s->n_groups, side = task / (s->n_tasks / s->n_sides);
	size_t n_blocks = s->n_blocks, n_chunks = s->n_chunks;

	if (s->by_channels) {
		chunk += side * n_chunks;
		n_chunks *= s->n_sides;
	} else {
		block += side * n_blocks;
		n_blocks *= s->n_sides;
	}
	return (struct block){ group, cut(block, n_blocks, s->n_rows, s->n_row_units, s->unit_rows),
			       cut(block + 1, n_blocks, s->n_rows, s->n_row_units, s->unit_rows),
			       cut(chunk, n_chunks, n_channels, s->n_channel_units, s->unit_channels),
			       cut(chunk + 1, n_chunks, n_channels, s->n_channel_units, s->unit_channels) };
}

static void run_block(const struct xnnd_call *call, struct block block)
{
	const struct xnnd_gemm_params *p = call->params;
	const struct gemm_setup *s = call->setup;
	size_t n_channels = (size_t)p->n_channels, step = p->side_by_side ? n_channels * s->n_groups : n_channels;
	size_t group = block.group, first = block.first_row, channel = p->side_by_side ? group * n_channels : 0;
	ptrdiff_t rows[MAX_BLOCK_ROWS];
	struct xnnd_gemm gemm = {
		.x = (const float *)call->src[XNND_PACKED_X] +
		     (p->offset + xnnd_grid_offset(&p->groups, (int64_t)group)),
		.rows = rows,
		.taps = s->taps,
		.n_rows = block.end_row - first,
		.n_taps = s->n_taps,
		.depth = (size_t)p->depth,
		.weights = (const float *)call->src[XNND_PACKED_WEIGHTS] + group * s->group_weights,
		.n_channels = n_channels,
		.first = block.first_channel,
		.end = block.end_channel,
		.out_step = step,
		.prefetch = s->prefetch,
		.finish = xnnd_finish_of(call, (p->side_by_side ? first : group * s->n_rows + first) * step + channel,
					 channel),
	};

	list_rows(rows, &p->rows, first, gemm.n_rows);
	if (gemm.n_rows)
		s->kernel(&gemm);
	if (s->mend)
		s->mend(&gemm, (enum xnnd_gemm_form)p->form);
}

static void run_task(const void *context, size_t thread XNND_UNUSED, size_t task)
{
	const struct xnnd_call *call = context;
	const struct gemm_setup *s = call->setup;
	size_t n_channels = (size_t)((const struct xnnd_gemm_params *)call->params)->n_channels;

	run_block(call,
		  s->n_tasks > 1 ? find_block(s, n_channels, task) : (struct block){ 0, 0, s->n_rows, 0, n_channels });
}

static const char *run_gemm(const struct xnnd_call *call)
{
	const struct gemm_setup *s = call->setup;

	if (s->is_parallel)
		xnnd_call_tasks(call, run_task, call, s->n_tasks);
	else
		for (size_t task = 0; task < s->n_tasks; task++)
			run_task(call, 0, task);
	return NULL;
}

static uint64_t count_gemm(const struct xnnd_call *call)
{
	const struct xnnd_gemm_params *p = call->params;

	return 2 * xnnd_shape_count(&call->out[0].shape) * (uint64_t)(p->depth * xnnd_grid_count(&p->taps));
}

/* In a sweep, a row is one of the image, and so may be many of the product. Weights are read for each band. */
static size_t count_rows(const struct xnnd_call *call)
{
	const struct xnnd_gemm_params *p = call->params;
	const struct gemm_setup *s = call->setup;
	size_t n_rows = xnnd_count_rows(&call->out[0].shape);

	if (!call->in[XNND_PACKED_WEIGHTS].data || (s->n_groups > 1 && !p->side_by_side))
		return 0;
	return s->n_rows % n_rows ? s->n_rows : n_rows;
}

/* Adds @grid's lowest offset to *low, and the distance from there to its highest to *extent. */
static void add_extent(const struct xnnd_grid *grid, int64_t *low, int64_t *extent)
{
	for (int axis = 0; axis < 3; axis++) {
		int64_t last = (grid->counts[axis] - 1) * grid->strides[axis];

		*low += XNND_MIN(last, 0);
		*extent += XNND_MAX(last, -last);
	}
}

static struct xnnd_range find_reach(const struct xnnd_call *call, uint32_t input, struct xnnd_range rows)
{
	const struct xnnd_gemm_params *p = call->params;
	const struct xnnd_tensor *x = &call->in[input];
	size_t n_rows = count_rows(call), width = ((const struct gemm_setup *)call->setup)->n_rows / n_rows;

	if (input != XNND_PACKED_X)
		return input == XNND_PACKED_RESIDUAL ? xnnd_reach_alike(x, n_rows, rows) : xnnd_reach_all(x);

	struct xnnd_view starts = { p->offset, { p->rows.strides[0], p->rows.strides[1], p->rows.strides[2] } };
	int64_t extent = p->depth - 1;

	add_extent(&p->taps, &starts.offset, &extent);
	add_extent(&p->groups, &starts.offset, &extent);

	struct xnnd_range reach =
		xnnd_reach_view(x, &XNND_SHAPE(p->rows.counts[0], p->rows.counts[1], p->rows.counts[2]), &starts,
				(struct xnnd_range){ rows.begin * width, rows.end * width });

	reach.end = XNND_MIN(reach.end + (size_t)extent * sizeof(float), xnnd_reach_all(x).end);
	return reach;
}

static void run_band(const struct xnnd_call *call, size_t thread XNND_UNUSED, struct xnnd_range rows)
{
	const struct xnnd_gemm_params *p = call->params;
	const struct gemm_setup *s = call->setup;
	size_t width = s->n_rows / count_rows(call), end = rows.end * width;
	size_t block_rows = choose_block_rows(s, p) / s->unit_rows * s->unit_rows;

	for (size_t first = rows.begin * width; first < end; first += block_rows)
		for (size_t group = 0; group < s->n_groups; group++)
			run_block(call, (struct block){ group, first, XNND_MIN(first + block_rows, end), 0,
							(size_t)p->n_channels });
}

const struct xnnd_op xnnd_op_gemm = {
	.name = "gemm",
	.min_inputs = 2,
	.max_inputs = XNND_PACKED_N_INPUTS,
	.params_size = sizeof(struct xnnd_gemm_params),
	.infer = infer_gemm,
	.prepare = prepare_gemm,
	.kernel = run_gemm,
	.rows = &(const struct xnnd_row_op){ count_rows, find_reach, run_band },
	.flops = count_gemm,
};

/* A tile of one vector, like the dot kernel, needs a load for each multiply-add, and so runs at half speed. */
static double panel_cost(int64_t n_taps, int64_t depth, int64_t n_channels)
{
	int64_t lanes = (int64_t)xnnd_gemm_kernels()->lanes, vectors = XNND_DIV_UP(n_channels, lanes);

	return (double)n_taps * ((double)depth + 0.5) * (vectors == 1 ? 1.4 : (double)vectors) +
	       (double)vectors * (n_channels % lanes ? 8 : 4);
}

static double dot_cost(int64_t n_taps, int64_t depth, int64_t n_channels)
{
	int64_t lanes = (int64_t)xnnd_gemm_kernels()->lanes, whole = depth / lanes;

	return (double)n_channels * ((double)n_taps * (1.4 * (double)whole + (depth % lanes ? 3 : 0.5)) + 16);
}

double xnnd_gemm_cost(int64_t n_taps, int64_t depth, int64_t n_channels)
{
	return fmin(panel_cost(n_taps, depth, n_channels), dot_cost(n_taps, depth, n_channels));
}

bool xnnd_gemm_prefers_panels(int64_t n_taps, int64_t depth, int64_t n_channels)
{
	return panel_cost(n_taps, depth, n_channels) <= dot_cost(n_taps, depth, n_channels);
}

bool xnnd_gemm_wins(const struct xnnd_call *call, int64_t n_rows, int64_t depth, int64_t n_channels)
{
	int64_t lanes = (int64_t)xnnd_gemm_kernels()->lanes, n_weights = depth * n_channels;
	bool is_small = n_rows < 8 || (n_weights < 1 << 17 && n_rows * n_weights < 1 << 17);
	bool fills_tiles =
		XNND_ROUND_UP(n_channels, 2 * lanes) * 6 < XNND_ROUND_UP(n_channels, lanes) * 7 && n_channels > lanes;
	bool outgrows_cache =
		n_weights * (int64_t)sizeof(float) > 2 * MIDDLE_BYTES && (n_rows <= 64 || xnnd_isa() >= XNND_ISA_AVX2);

	if (call->keeps_denormals || !xnnd_lower_keeps_nan(n_channels))
		return true;
	/* With AVX-512, XNNPACK's large product falls well behind the peak that wider tiles reach. */
	return is_small || !fills_tiles || outgrows_cache || (call->has_follower && depth <= 128) ||
	       (xnnd_isa() == XNND_ISA_AVX512 && depth >= 128 && n_channels >= 4 * lanes);
}

static enum xnnd_gemm_form choose_form(const struct xnnd_builder *b, const struct xnnd_gemm_params *p, uint32_t weights)
{
	int64_t n_taps = xnnd_grid_count(&p->taps);
	struct xnnd_view view;

	if (!xnnd_gemm_prefers_panels(n_taps, p->depth, p->n_channels))
		return XNND_GEMM_BY_CHANNEL;
	if (xnnd_grid_count(&p->rows) > MAX_UNPACKED_ROWS || xnnd_build_is_constant(b, weights) || !xnnd_build_ok(b))
		return XNND_GEMM_PANELS;
	/* Packing on every run, as for a decoder's keys and values, would take longer than so few rows do. */
	xnnd_trace_view(b->graph, weights, 0, &view);
	return view.strides[xnnd_build_rank(b, weights) - 1] == 1 ? XNND_GEMM_BY_CHANNEL : XNND_GEMM_BY_DEPTH;
}

uint32_t xnnd_build_gemm(struct xnnd_builder *b, struct xnnd_gemm_params *params, uint32_t x, uint32_t weights,
			 uint32_t bias)
{
	int rank = xnnd_build_rank(b, weights);

	if ((params->form = choose_form(b, params, weights)) == XNND_GEMM_PANELS)
		weights = xnnd_build_pack(b, weights);
	else if (params->form == XNND_GEMM_BY_DEPTH)
		weights = xnnd_build_move_axis(b, weights, rank - 2, rank - 1);
	return XNND_BUILD(b, &xnnd_op_gemm, params, x, weights, bias);
}
