/* gemm.c: the gemm node: cuts a product into blocks that suit the caches and the threads. */
#include "lib/kernels/gemm.h"

#include <assert.h>
#include <math.h>

#include "lib/kernels/cpu.h"
#include "lib/kernels/grouped.h"
#include "lib/kernels/paired.h"
#include "lib/ops/along.h"
#include "lib/ops/rows.h"
#include "lib/tuned/packed.h"

#define MAX_BLOCK_ROWS 240
#define NEAR_BYTES (20 << 10)	 /* of the first cache, */
#define MIDDLE_BYTES (192 << 10) /* and of the second, that one operand may fill */
#define DOT_CHANNELS 4		 /* that the dot kernel takes at once */
#define FINE_ROWS 6		 /* a multiple of it wastes little */
#define GATHERED_PARTS 4	 /* a task that must gather its rows takes this many parts */

/*
 * Tasks are numbered by side, group, block and chunk. A side is a thread's share of the rows or, if
 * by_channels, of the channels. Blocks of rows and chunks of channels are cut in whole units.
 *
 * The paired kernel goes through the depth in slices. If a block has several chunks, all tasks are run once for each
 * slice, in rounds, so that a thread can keep the rows that it has gathered from one chunk to the next.
 */
struct gemm_setup {
	void (*kernel)(const struct xnnd_gemm *gemm);
	void (*mend)(const struct xnnd_gemm *gemm, enum xnnd_gemm_form form);
	const struct xnnd_paired_kernels *paired; /* if the weights are balanced */
	size_t n_rows, n_taps, n_groups, group_weights;
	size_t n_slices;     /* 0 unless rows are paired */
	size_t task_groups;  /* 1, or all if they are small and share their cache lines */
	size_t block_rows;   /* that suit the caches */
	size_t thread_bytes; /* of scratch */
	size_t unit_rows, n_row_units, unit_channels, n_channel_units;
	size_t n_sides, n_blocks, n_chunks, n_tasks, n_rounds;
	bool prefetch, by_channels, is_parallel;
	const float *zeros;
	ptrdiff_t taps[];
};

/* A thread's scratch. */
struct gathered {
	size_t first_row; /* of the block that it holds in this round */
	_Alignas(XNND_CACHE_LINE) char rows[];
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
	size_t tile = s->unit_rows, depth = (size_t)p->depth * s->n_taps;
	size_t row_bytes = sizeof(float) * XNND_MIN(depth, (size_t)XNND_MAX(3 * p->rows.strides[2], p->depth));
	bool is_large = s->task_groups * s->group_weights * sizeof(float) > MIDDLE_BYTES;
	size_t rows = (is_large ? MIDDLE_BYTES : NEAR_BYTES) / row_bytes;

	if (s->n_slices)
		rows = is_large ? xnnd_cpu().l2_bytes / 2 / (depth / s->n_slices * sizeof(float)) : 2 * tile;
	return XNND_MIN(XNND_MAX(rows, is_large ? 4 * tile : tile), MAX_BLOCK_ROWS) / tile * tile;
}

static void choose_sides(struct gemm_setup *s, const struct xnnd_gemm_params *p, size_t n_threads)
{
	size_t traffic = s->n_rows * (size_t)(p->depth + p->n_channels);

	if (s->n_rows >= XNND_MIN_THREAD_ROWS * n_threads &&
	    (s->group_weights <= XNND_WEIGHTS_PER_TRAFFIC * traffic || s->n_channel_units < 2 * n_threads)) {
		s->n_sides = n_threads;
	} else if (s->n_groups / s->task_groups < n_threads) {
		s->n_sides = XNND_MIN(n_threads, s->n_channel_units);
		s->by_channels = true;
	}
}

static void cut_into_tasks(struct gemm_setup *s, const struct xnnd_call *call)
{
	const struct xnnd_gemm_kernels *kernels = xnnd_gemm_kernels();
	const struct xnnd_gemm_params *p = call->params;
	size_t n_channels = (size_t)p->n_channels, n_sets = s->n_groups / s->task_groups;
	size_t n_parts = xnnd_count_parts(call, (s->n_rows + 4) * s->group_weights * s->n_groups / 16);

	/* The last unit takes what is left, since its panel may be wider. */
	s->unit_channels = p->form == XNND_GEMM_BY_CHANNEL ? DOT_CHANNELS : kernels->panel_width(n_channels);
	s->n_channel_units = XNND_MAX(n_channels / s->unit_channels, 1);
	s->n_sides = 1;
	if ((s->is_parallel = n_parts > 1))
		choose_sides(s, p, XNND_MIN(call->n_threads, n_parts));

	size_t row_sides = s->by_channels ? 1 : s->n_sides, side_rows = XNND_DIV_UP(s->n_rows, row_sides);

	if (row_sides > 1 && side_rows < 8 * s->unit_rows)
		s->unit_rows = s->n_slices ? XNND_PAIRED_TILE_ROWS : FINE_ROWS;
	s->n_row_units = XNND_DIV_UP(s->n_rows, s->unit_rows);
	s->n_blocks = XNND_MAX((side_rows + s->block_rows / 2) / s->block_rows,
			       XNND_DIV_UP(s->n_row_units, row_sides * (MAX_BLOCK_ROWS / s->unit_rows)));
	/* Threads need small chunks to even their shares out, and keep their gathered rows between those. */
	if (s->paired && (s->n_sides == 1 || !s->n_slices))
		n_parts = XNND_DIV_UP(n_parts, GATHERED_PARTS);

	size_t block_parts = XNND_DIV_UP(n_parts, s->n_sides * n_sets * s->n_blocks);

	s->n_rounds = block_parts > 1 && s->n_slices ? s->n_slices : 1;
	s->n_chunks = XNND_MIN(XNND_DIV_UP(block_parts, s->n_rounds), s->n_channel_units / (s->n_sides / row_sides));
	s->n_tasks = s->n_sides * n_sets * s->n_blocks * s->n_chunks;
}

static void choose_kernels(struct gemm_setup *s, const struct xnnd_call *call)
{
	const struct xnnd_gemm_kernels *kernels = xnnd_gemm_kernels();
	const struct xnnd_paired_kernels *paired = xnnd_paired_kernels();
	const struct xnnd_gemm_params *p = call->params;
	size_t depth = s->n_taps * (size_t)p->depth;

	s->kernel = p->form == XNND_GEMM_BY_CHANNEL ? kernels->dot
		    : p->form == XNND_GEMM_BY_DEPTH ? kernels->blend
		    : p->form == XNND_GEMM_GROUPED  ? xnnd_grouped_kernels()->multiply
						    : kernels->multiply;
	s->mend = p->has_gaps ? kernels->mend : NULL;
	s->unit_rows = kernels->tile_rows;
	if (p->form != XNND_GEMM_PAIRED)
		return;
	assert(call->in[XNND_PACKED_WEIGHTS].data);
	if (!paired->is_balanced(call->in[XNND_PACKED_WEIGHTS].data, (size_t)p->n_channels, depth))
		return;
	s->paired = paired;
	if (s->n_rows >= XNND_PAIRED_MIN_ROWS) {
		s->n_slices = paired->count_slices(depth);
		s->unit_rows = XNND_PAIRED_MIN_ROWS;
	}
}

static size_t count_thread_bytes(const struct gemm_setup *s, size_t depth)
{
	size_t n_blocks = s->n_blocks * (s->by_channels ? 1 : s->n_sides);
	size_t longest = XNND_MAX(XNND_DIV_UP(s->n_row_units, n_blocks) * s->unit_rows, s->block_rows);

	if (!s->paired)
		return 0;
	return sizeof(struct gathered) + (s->n_slices ? s->paired->count_scratch(XNND_MIN(longest, s->n_rows), depth)
						      : s->paired->count_few_scratch(s->n_rows, depth));
}

static int prepare_gemm(const struct xnnd_call *call, struct xnnd_prepared *prepared)
{
	const struct xnnd_gemm_params *p = call->params;
	size_t n_taps = (size_t)xnnd_grid_count(&p->taps);
	struct gemm_setup *s = xnnd_region_alloc(prepared->region, 1, sizeof(*s) + n_taps * sizeof(s->taps[0]));

	if (!s)
		return -ENOMEM;
	if (p->border.image[0]) {
		size_t n_zeros = (size_t)(p->form == XNND_GEMM_GROUPED ? p->n_channels : p->depth);

		s->zeros = xnnd_region_alloc(prepared->region, n_zeros + xnnd_gemm_kernels()->lanes, sizeof(float));
		if (!s->zeros)
			return -ENOMEM;
	}
	s->n_rows = (size_t)xnnd_grid_count(&p->rows);
	s->n_taps = n_taps;
	for (size_t i = 0; i < n_taps; i++)
		s->taps[i] = xnnd_grid_offset(&p->taps, (int64_t)i);
	s->n_groups = (size_t)xnnd_grid_count(&p->groups);
	s->group_weights = xnnd_shape_count(&call->in[XNND_PACKED_WEIGHTS].shape) / s->n_groups;
	s->task_groups =
		p->side_by_side && s->n_groups * s->group_weights * sizeof(float) <= MIDDLE_BYTES ? s->n_groups : 1;
	s->prefetch = s->group_weights * sizeof(float) > MIDDLE_BYTES / 3;
	choose_kernels(s, call);
	s->block_rows = choose_block_rows(s, p);
	cut_into_tasks(s, call);
	s->thread_bytes = count_thread_bytes(s, n_taps * (size_t)p->depth);
	prepared->scratch_bytes = call->n_threads * s->thread_bytes;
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

/* Bit @unit * i is set if tap i along @axis is padding, for the window at @position. */
static uint64_t find_padding(const struct xnnd_border *border, int axis, int64_t position, int64_t unit)
{
	const struct xnnd_window *w = &border->window;
	int64_t at = position * w->stride[axis] - w->before[axis];
	uint64_t bits = 0;

	if (at >= 0 && at + (w->size[axis] - 1) * w->dilation[axis] < border->image[axis])
		return 0;
	for (int64_t i = 0; i < w->size[axis]; i++, at += w->dilation[axis])
		bits |= (uint64_t)(at < 0 || at >= border->image[axis]) << unit * i;
	return bits;
}

/* Sets the bits of struct xnnd_gemm's `outside`. Returns false if there are none. */
static bool list_padding(uint64_t *outside, const struct xnnd_border *border, size_t first, size_t n_rows)
{
	int64_t height = border->window.size[0], width = border->window.size[1];
	int64_t y = (int64_t)first / border->positions[1] % border->positions[0],
		x = (int64_t)first % border->positions[1];
	uint64_t first_row = UINT64_MAX >> (XNND_MAX_BORDER_TAPS - width), first_column = 0, any = 0;

	for (int64_t i = 0; i < height; i++)
		first_column |= (uint64_t)1 << width * i;
	for (size_t done = 0; done < n_rows; x = 0, y = y + 1 < border->positions[0] ? y + 1 : 0) {
		uint64_t rows = find_padding(border, 0, y, width) * first_row;

		for (; x < border->positions[1] && done < n_rows; x++, done++) {
			outside[done] = rows | find_padding(border, 1, x, 1) * first_column;
			any |= outside[done];
		}
	}
	return any;
}

/* What a task computes. */
struct block {
	size_t first_group, first_row, end_row, first_channel, end_channel;
};

/* Where part @index of @n_parts starts, of @length that is cut in @n_units. */
static size_t cut(size_t index, size_t n_parts, size_t length, size_t n_units, size_t unit)
{
	return index == n_parts ? length : index ? n_units * index / n_parts * unit : 0;
}

static struct block find_block(const struct gemm_setup *s, size_t n_channels, size_t task)
{
	size_t chunk = task % s->n_chunks, block = task / s->n_chunks % s->n_blocks;
	size_t group = task / s->n_chunks / s->n_blocks * s->task_groups % s->n_groups,
	       side = task / (s->n_tasks / s->n_sides);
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

/* One pass over all tasks. */
struct round {
	const struct xnnd_call *call;
	size_t first_slice, end_slice;
	bool keeps_rows;
};

static struct gathered *scratch_of(const struct xnnd_call *call, size_t thread)
{
	return (struct gathered *)((char *)call->scratch +
				   thread * ((const struct gemm_setup *)call->setup)->thread_bytes);
}

static void multiply_paired(const struct round *round, size_t thread, const struct xnnd_gemm *gemm, size_t first_row)
{
	const struct gemm_setup *s = round->call->setup;
	struct gathered *gathered = scratch_of(round->call, thread);

	if (!s->n_slices) {
		s->paired->multiply_few(gemm, gathered->rows, s->kernel);
		return;
	}
	for (size_t slice = round->first_slice; slice < round->end_slice; slice++) {
		if (!round->keeps_rows || gathered->first_row != first_row)
			s->paired->gather(gemm, slice, gathered->rows);
		s->paired->multiply(gemm, slice, gathered->rows);
	}
	gathered->first_row = first_row;
}

static void run_block(const struct round *round, size_t thread, struct block block)
{
	const struct xnnd_call *call = round->call;
	const struct xnnd_gemm_params *p = call->params;
	const struct gemm_setup *s = call->setup;
	size_t n_channels = (size_t)p->n_channels, first = block.first_row;
	ptrdiff_t rows[MAX_BLOCK_ROWS];
	uint64_t outside[MAX_BLOCK_ROWS];
	struct xnnd_gemm gemm = {
		.rows = rows,
		.taps = s->taps,
		.n_rows = block.end_row - first,
		.n_taps = s->n_taps,
		.depth = (size_t)p->depth,
		.n_channels = n_channels,
		.first = block.first_channel,
		.end = block.end_channel,
		.out_step = p->side_by_side ? n_channels * s->n_groups : n_channels,
		.prefetch = s->prefetch,
		.zeros = s->zeros,
	};

	if (!gemm.n_rows)
		return;
	list_rows(rows, &p->rows, first, gemm.n_rows);
	if (s->zeros && list_padding(outside, &p->border, first, gemm.n_rows))
		gemm.outside = outside;
	for (size_t group = block.first_group; group < block.first_group + s->task_groups; group++) {
		size_t channel = p->side_by_side ? group * n_channels : 0;
		size_t row = p->side_by_side ? first : group * s->n_rows + first;

		gemm.x = (const float *)call->src[XNND_PACKED_X] +
			 (p->offset + xnnd_grid_offset(&p->groups, (int64_t)group));
		gemm.weights = (const float *)call->src[XNND_PACKED_WEIGHTS] + group * s->group_weights;
		gemm.finish = xnnd_finish_of(call, row * gemm.out_step + channel, channel);
		if (s->paired)
			multiply_paired(round, thread, &gemm, first);
		else
			s->kernel(&gemm);
		if (s->mend)
			s->mend(&gemm, (enum xnnd_gemm_form)p->form);
	}
}

static void run_task(const void *context, size_t thread, size_t task)
{
	const struct round *round = context;
	const struct gemm_setup *s = round->call->setup;
	size_t n_channels = (size_t)((const struct xnnd_gemm_params *)round->call->params)->n_channels;

	run_block(round, thread,
		  s->n_tasks > 1 ? find_block(s, n_channels, task) : (struct block){ 0, 0, s->n_rows, 0, n_channels });
}

static const char *run_gemm(const struct xnnd_call *call)
{
	const struct gemm_setup *s = call->setup;

	for (size_t i = 0; i < s->n_rounds; i++) {
		struct round round = { call, i, s->n_rounds > 1 ? i + 1 : s->n_slices, s->n_slices && s->n_chunks > 1 };

		for (size_t thread = 0; round.keeps_rows && thread < call->n_threads; thread++)
			scratch_of(call, thread)->first_row = SIZE_MAX;
		if (s->is_parallel)
			xnnd_call_tasks(call, run_task, &round, s->n_tasks);
		else
			for (size_t task = 0; task < s->n_tasks; task++)
				run_task(&round, 0, task);
		if (s->n_rounds > 1 && !xnnd_call_goes_on(call))
			break;
	}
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
	int64_t extent = (p->form == XNND_GEMM_GROUPED ? p->n_channels : p->depth) - 1;

	add_extent(&p->taps, &starts.offset, &extent);
	add_extent(&p->groups, &starts.offset, &extent);

	/* With a border, the first windows start before the tensor does. */
	int64_t low = starts.offset * (int64_t)sizeof(float), high = low + extent * (int64_t)sizeof(float);

	starts.offset = 0;

	struct xnnd_range all = xnnd_reach_all(x);
	struct xnnd_range reach =
		xnnd_reach_view(x, &XNND_SHAPE(p->rows.counts[0], p->rows.counts[1], p->rows.counts[2]), &starts,
				(struct xnnd_range){ rows.begin * width, rows.end * width });

	if (reach.begin == all.begin && reach.end == all.end)
		return all;
	return (struct xnnd_range){ XNND_MIN((size_t)XNND_MAX((int64_t)reach.begin + low, 0), all.end),
				    XNND_MIN((size_t)XNND_MAX((int64_t)reach.end + high, 0), all.end) };
}

static void run_band(const struct xnnd_call *call, size_t thread, struct xnnd_range rows)
{
	const struct xnnd_gemm_params *p = call->params;
	const struct gemm_setup *s = call->setup;
	const struct round round = { call, 0, s->n_slices, false };
	size_t width = s->n_rows / count_rows(call), end = rows.end * width;

	for (size_t first = rows.begin * width; first < end; first += s->block_rows)
		for (size_t group = 0; group < s->n_groups; group += s->task_groups)
			run_block(&round, thread,
				  (struct block){ group, first, XNND_MIN(first + s->block_rows, end), 0,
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
