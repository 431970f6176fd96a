/*
 * overlap-save.c: a convolution with a long kernel, as products of the spectra of overlapping blocks.
 *
 * The node takes each channel as a signal of its own. A stride's phases count as further channels, and so do the rows
 * of the kernel. As with Winograd's tiles, rounding spreads over a whole block, so outputs whose windows are far weaker
 * than their block are computed again as plain sums.
 */
#include <math.h>
#include <string.h>

#include "lib/kernels/spectral.h"
#include "lib/kernels/winograd.h"
#include "lib/ops/along.h"
#include "lib/ops/pad.h"
#include "lib/ops/signal.h"
#include "lib/tuned/packed.h"
#include "lib/tuned/spectral.h"

#define MIN_TAPS 16		 /* of each phase */
#define MAX_LENGTH (1 << 18)	 /* of a block */
#define MAX_SPECTRA (1 << 19)	 /* floats of the weights' spectra, which are held beside the plain ones */
#define MAX_CHUNK 32		 /* samples whose energy is summed together */
#define MAX_TASK_INPUT (1 << 18) /* floats */

/* Times in multiply-adds of one vector, fitted on a Zen 3. The first three are for a vector of samples. */
#define PASS_COST 3.5	 /* for each doubling of a transform's length */
#define PRODUCT_COST 3.0 /* of two spectra */
#define MOVE_COST 12.0	 /* between the layouts */
#define ROW_COST 200.0
#define DEPTHWISE_COST 1.6 /* of that kernel, for each of its multiply-adds */
#define MARGIN 1.3

enum {
	X, /* [images, groups, rows, inputs of a row, samples], padded */
	SPECTRA,
	TAPS, /* [outputs, inputs, taps] */
	BIAS,
	N_INPUTS
};

/* The result is [images, groups, rows, outputs of a group, samples]. */
struct params {
	struct xnnd_shape_params shape;
	int64_t length, row_stride;
	int64_t n_longer; /* of a row's inputs: the phases after them lack the last tap */
	float min, max;
};

/* A block is numbered by its place in the result. */
struct setup {
	const struct xnnd_spectral_kernels *kernels;
	struct xnnd_fft_plan forward, inverse;
	size_t length, n_taps, n_inputs, n_outputs;
	size_t hop, blocks_per_row, n_blocks, task_blocks;
	size_t chunk, n_chunks, window_chunks;
	size_t products_offset, spectra_offset, energies_offset, fft_offset, thread_floats;
};

struct block {
	struct xnnd_rows x;
	size_t n_samples, n_results, first_output;
	float *out;
};

static int infer_blocks(const struct xnnd_call *call, struct xnnd_tensor *out, struct xnnd_error *err XNND_UNUSED)
{
	const struct params *p = call->params;

	*out = (struct xnnd_tensor){ XNND_F32, xnnd_shape_of_params(&p->shape), NULL };
	return 0;
}

/* With a vector to spare. */
static size_t whole_lines(size_t n_floats)
{
	const size_t line = XNND_CACHE_LINE / sizeof(float);

	return XNND_ROUND_UP(n_floats, line) + line;
}

static void lay_out(struct setup *s, const struct xnnd_call *call)
{
	const struct params *p = call->params;
	const int64_t *taps = call->in[TAPS].shape.dims;

	*s = (struct setup){ xnnd_spectral_kernels(), .length = (size_t)p->length, .n_taps = (size_t)taps[2],
			     .n_inputs = (size_t)taps[1], .n_outputs = (size_t)p->shape.dims[3] };
	s->hop = s->length - s->n_taps + 1;
	s->blocks_per_row = XNND_DIV_UP((size_t)p->shape.dims[4], s->hop);
	s->n_blocks = xnnd_shape_span(&call->out[0].shape, 0, 3) * s->blocks_per_row;

	/* Enough blocks that the transforms in both directions come in whole batches. */
	size_t wanted = s->kernels->lanes;

	while (wanted > 1 && (wanted / 2 * s->n_inputs | wanted / 2 * s->n_outputs) % s->kernels->lanes == 0)
		wanted /= 2;
	s->task_blocks = XNND_MIN(XNND_MIN(wanted, s->n_blocks), XNND_DIV_UP(MAX_TASK_INPUT, s->n_inputs * s->length));
	s->chunk = XNND_MIN(s->n_taps / 3, MAX_CHUNK);
	s->n_chunks = XNND_DIV_UP(s->length, s->chunk);
	s->window_chunks = (s->n_taps - s->chunk) / s->chunk;
}

static int prepare_blocks(const struct xnnd_call *call, struct xnnd_prepared *prepared)
{
	struct setup *s = xnnd_region_alloc(prepared->region, 1, sizeof(*s));

	if (!s)
		return -ENOMEM;
	lay_out(s, call);

	const size_t n = s->length, n_bins = n / 2 + 1;

	s->forward.fft = (struct xnnd_fft){ n, n, n_bins, 1, 2, .batch = s->task_blocks * s->n_inputs };
	s->inverse.fft =
		(struct xnnd_fft){ n, n_bins, n, 2, 1, .batch = s->task_blocks * s->n_outputs, .inverse = true };
	if (xnnd_fft_plan_init(&s->forward, prepared->region) || xnnd_fft_plan_init(&s->inverse, prepared->region))
		return -ENOMEM;
	s->products_offset = whole_lines(XNND_MAX(s->forward.fft.batch, s->inverse.fft.batch) * n);
	s->spectra_offset = s->products_offset + whole_lines(s->inverse.fft.batch * (n + 2));
	s->energies_offset = s->spectra_offset + whole_lines(s->task_blocks * s->n_inputs * (n + 2));
	s->fft_offset = s->energies_offset + whole_lines(s->n_chunks + 1);
	s->thread_floats = s->fft_offset + XNND_MAX(s->forward.n_scratch, s->inverse.n_scratch);
	prepared->scratch_bytes = s->thread_floats * sizeof(float) * XNND_MAX(call->n_threads, 1);
	prepared->setup = s;
	return 0;
}

static struct block find_block(const struct xnnd_call *call, size_t index)
{
	const struct params *p = call->params;
	const struct setup *s = call->setup;
	const int64_t *in = call->in[X].shape.dims, *out = p->shape.dims;
	size_t row = index / s->blocks_per_row, start = index % s->blocks_per_row * s->hop;
	size_t plane = row / (size_t)out[2],
	       in_row = plane * (size_t)in[2] + row % (size_t)out[2] * (size_t)p->row_stride;
	const float *x = (const float *)call->src[X] + in_row * (size_t)(in[3] * in[4]) + start;

	return (struct block){ .x = { x, s->n_inputs, (size_t)in[4] },
			       .n_samples = XNND_MIN((size_t)in[4] - start, s->length),
			       .n_results = XNND_MIN((size_t)out[4] - start, s->hop),
			       .first_output = plane % (size_t)out[1] * s->n_outputs,
			       .out = (float *)call->dst[0] + row * s->n_outputs * (size_t)out[4] + start };
}

static void transform_inputs(const struct setup *s, float *scratch, const struct block *blocks, size_t n_blocks)
{
	const size_t batch = s->forward.fft.batch, n_rows = n_blocks * s->n_inputs;

	for (size_t first = 0; first < n_rows; first += batch) {
		size_t n = XNND_MIN(batch, n_rows - first);

		for (size_t i = 0; i < n; i++) {
			const struct block *block = &blocks[(first + i) / s->n_inputs];
			float *row = scratch + i * s->length;

			memcpy(row, block->x.data + (first + i) % s->n_inputs * block->x.step,
			       block->n_samples * sizeof(float));
			memset(row + block->n_samples, 0, (s->length - block->n_samples) * sizeof(float));
		}
		s->forward.kernels->run(&s->forward.fft, scratch + s->spectra_offset + first * (s->length + 2), scratch,
					n, scratch + s->fft_offset);
	}
}

/* Puts @sums, with the bias and within the bounds, into @output of the block from sample @first to @end. */
static void store(const struct xnnd_call *call, const struct block *block, size_t output, const float *sums,
		  size_t first, size_t end)
{
	const struct params *p = call->params;
	const struct setup *s = call->setup;
	const float *bias = call->src[BIAS];

	s->kernels->bound(block->out + output * (size_t)p->shape.dims[4] + first, sums + first, end - first,
			  bias ? bias[block->first_output + output] : 0, p->min, p->max);
}

/* The blocks take turns at each output, so that its weights come from a near cache. */
static void make_outputs(const struct xnnd_call *call, float *scratch, const struct block *blocks, size_t n_blocks)
{
	const struct setup *s = call->setup;
	const size_t batch = s->inverse.fft.batch, n_rows = n_blocks * s->n_outputs, n_floats = s->length + 2;
	const size_t all_inputs = s->n_inputs * n_floats;
	const float *spectra = scratch + s->spectra_offset, *weights = call->src[SPECTRA];
	float *products = scratch + s->products_offset;

	for (size_t first = 0; first < n_rows; first += batch) {
		size_t n = XNND_MIN(batch, n_rows - first);

		for (size_t i = 0; i < n; i++) {
			size_t index = (first + i) % n_blocks,
			       output = blocks[index].first_output + (first + i) / n_blocks;

			s->kernels->multiply(products + i * n_floats,
					     (struct xnnd_rows){ spectra + index * all_inputs, s->n_inputs, n_floats },
					     (struct xnnd_rows){ weights + output * all_inputs, s->n_inputs, n_floats },
					     n_floats);
		}
		s->inverse.kernels->run(&s->inverse.fft, scratch, products, n, scratch + s->fft_offset);
		for (size_t i = 0; i < n; i++) {
			const struct block *block = &blocks[(first + i) % n_blocks];

			store(call, block, (first + i) / n_blocks, scratch + i * s->length, 0, block->n_results);
		}
	}
}

static void sum_plainly(const struct xnnd_call *call, float *scratch, const struct block *block, size_t first,
			size_t end)
{
	const struct params *p = call->params;
	const struct setup *s = call->setup;
	const float *taps = call->src[TAPS];
	struct xnnd_correlation c = { block->x, .n_taps = s->n_taps, .period = (size_t)call->in[X].shape.dims[3],
				      .n_longer = (size_t)p->n_longer };

	for (size_t output = 0; first < end && output < s->n_outputs; output++) {
		c.taps = taps + (block->first_output + output) * s->n_inputs * s->n_taps;
		s->kernels->correlate(scratch, &c, first, end);
		store(call, block, output, scratch, first, end);
	}
}

/* The outputs after the start of chunk i - 1, up to that of chunk i, all have the same few chunks from i on. */
static void mend(const struct xnnd_call *call, float *scratch, const struct block *block)
{
	const struct setup *s = call->setup;
	float *sums = scratch + s->energies_offset;
	float total = s->kernels->sum_energies(sums, block->x, block->n_samples, s->chunk);
	size_t first = 0, done = 0;

	for (size_t i = 0; total < INFINITY && done < block->n_results; i++) {
		size_t end = XNND_MIN(i * s->chunk + 1, block->n_results);

		if (sums[i + s->window_chunks] - sums[i] >= total / XNND_MAX_ENERGY_RATIO) {
			if (first < done)
				sum_plainly(call, scratch, block, first, done);
			first = end;
		}
		done = end;
	}
	sum_plainly(call, scratch, block, first, block->n_results);
}

static void run_tasks(const void *context, size_t thread, size_t first_task, size_t end_task)
{
	const struct xnnd_call *call = context;
	const struct setup *s = call->setup;
	float *scratch = (float *)call->scratch + thread * s->thread_floats;
	struct block blocks[XNND_FFT_MAX_BATCH];

	for (size_t task = first_task; task < end_task; task++) {
		size_t first = task * s->task_blocks, n = XNND_MIN(s->task_blocks, s->n_blocks - first);

		for (size_t i = 0; i < n; i++)
			blocks[i] = find_block(call, first + i);
		transform_inputs(s, scratch, blocks, n);
		make_outputs(call, scratch, blocks, n);
		for (size_t i = 0; i < n; i++)
			mend(call, scratch, &blocks[i]);
	}
}

static uint64_t count_blocks(const struct xnnd_call *call)
{
	struct setup s;

	lay_out(&s, call);

	uint64_t n_passes = (uint64_t)(64 - __builtin_clzll(s.length - 1));

	return s.n_blocks * s.length * (3 * n_passes * (s.n_inputs + s.n_outputs) + 4 * s.n_inputs * s.n_outputs);
}

static const char *run_blocks(const struct xnnd_call *call)
{
	const struct setup *s = call->setup;

	xnnd_call_ranges(call, run_tasks, call, XNND_DIV_UP(s->n_blocks, s->task_blocks), count_blocks(call) / 8);
	return NULL;
}

static const struct xnnd_op op_overlap_save = {
	.name = "overlap_save",
	.min_inputs = 3,
	.max_inputs = N_INPUTS,
	.params_size = sizeof(struct params),
	.infer = infer_blocks,
	.prepare = prepare_blocks,
	.kernel = run_blocks,
	.flops = count_blocks,
};

/* The convolution as the node sees it. */
struct problem {
	int64_t n_groups, n_channels, n_inputs, n_outputs, n_taps; /* n_channels: of a group, before its phases count */
	int64_t n_rows, n_results;				   /* of all images and groups; and in a row */
	int64_t height, width;					   /* of the padded input, with a phase's samples */
};

static double estimate_cost(const struct problem *q, int64_t length)
{
	const double lanes = (double)xnnd_spectral_kernels()->lanes, n_vectors = (double)length / lanes;
	int64_t blocks_per_row = XNND_DIV_UP(q->n_results, length - q->n_taps + 1);
	double n_blocks = (double)(q->n_rows * blocks_per_row);
	/* A batch that is partly empty takes nearly as long. */
	double n_transforms =
		fmax(n_blocks * (double)q->n_inputs, lanes / 2) + fmax(n_blocks * (double)q->n_outputs, lanes / 2);

	return n_transforms * (ROW_COST + n_vectors * (PASS_COST * log2((double)length) + MOVE_COST)) +
	       n_blocks * n_vectors * PRODUCT_COST * (double)(q->n_inputs * q->n_outputs);
}

/* The cheapest of 4, 5 or 6 times a power of two; or 0 if none costs less than *cost, which it lowers. */
static int64_t choose_length(const struct problem *q, double *cost)
{
	int64_t best = 0;

	for (int64_t power = 16; 4 * power <= MAX_LENGTH; power *= 2) {
		for (int64_t length = 4 * power; length <= 6 * power; length += power) {
			if (length <= q->n_taps || length > MAX_SPECTRA / (q->n_groups * q->n_outputs * q->n_inputs))
				continue;

			double tried = estimate_cost(q, length);

			if (tried < *cost) {
				*cost = tried;
				best = length;
			}
		}
	}
	return best;
}

/* Pads @value, [first, rows, samples, channels], to @height rows and @width samples in each phase; or crops it. */
static uint32_t build_fitted(struct xnnd_builder *b, uint32_t value, const int64_t *before, int64_t height,
			     int64_t width)
{
	const int64_t *dims = xnnd_build_shape(b, value)->dims;
	struct xnnd_pad_params pad = { XNND_PAD_CONSTANT,
				       { 0, before[0], before[1] },
				       { 0, height - before[0] - dims[1], width - before[1] - dims[2] } };

	return xnnd_build_pad(b, value, &pad, XNND_NO_VALUE);
}

static uint32_t build_signals(struct xnnd_builder *b, uint32_t x, const struct xnnd_window *w, const struct problem *q)
{
	int64_t n_images = xnnd_build_shape(b, x)->dims[0], n_phases = w->stride[1];

	x = build_fitted(b, x, w->before, q->height, q->width * n_phases);
	x = xnnd_build_reshape(b, x, &XNND_SHAPE(n_images, q->height, q->width, n_phases, q->n_groups, q->n_channels));
	x = xnnd_build_transpose(b, x, (int[XNND_MAX_RANK]){ 0, 4, 1, 3, 5, 2 });
	return xnnd_build_reshape(b, x,
				  &XNND_SHAPE(n_images, q->n_groups, q->height, n_phases * q->n_channels, q->width));
}

static uint32_t build_taps(struct xnnd_builder *b, uint32_t weights, const struct xnnd_window *w,
			   const struct problem *q)
{
	int64_t n_outputs = q->n_groups * q->n_outputs;

	weights = build_fitted(b, weights, (int64_t[]){ 0, 0 }, w->size[0], q->n_taps * w->stride[1]);
	weights = xnnd_build_reshape(b, weights, &XNND_SHAPE(n_outputs, w->size[0], q->n_taps, XNND_DIM_OPEN));
	weights = xnnd_build_move_axis(b, weights, 2, 3);
	return xnnd_build_reshape(b, weights, &XNND_SHAPE(n_outputs, q->n_inputs, q->n_taps));
}

uint32_t xnnd_build_overlap_save(struct xnnd_builder *b, const struct xnnd_conv_params *p, const uint32_t *in,
				 const struct xnnd_shape *result)
{
	const struct xnnd_window *w = &p->window;
	const int64_t *x = xnnd_build_shape(b, in[0])->dims, *y = result->dims;

	/* Padding that is longer than the kernel, or a kernel longer than twice the input, would mostly be idle. */
	if (w->size[1] < MIN_TAPS * w->stride[1] || w->dilation[1] != 1 || (w->size[0] > 1 && w->dilation[0] != 1) ||
	    w->before[0] >= w->size[0] || w->after[0] >= w->size[0] || w->before[1] >= w->size[1] ||
	    w->after[1] >= w->size[1] || w->size[0] > 2 * x[1] || w->size[1] > 2 * x[2] ||
	    xnnd_build_count(b, in[0]) > XNND_MAX_ELEMENTS / 32)
		return XNND_NO_VALUE;

	struct problem q = { .n_groups = p->groups,
			     .n_channels = x[3] / p->groups,
			     .n_outputs = y[3] / p->groups,
			     .n_taps = XNND_DIV_UP(w->size[1], w->stride[1]),
			     .n_rows = y[0] * p->groups * y[1],
			     .n_results = y[2],
			     .height = (y[1] - 1) * w->stride[0] + w->size[0] };
	double n_products = (double)xnnd_shape_count(result) * (double)(w->size[0] * w->size[1] * q.n_channels);
	double unit = p->groups > 1 && q.n_channels == 1 ? DEPTHWISE_COST : 1;
	double cost = unit * n_products / (double)xnnd_spectral_kernels()->lanes / MARGIN;

	q.n_inputs = w->size[0] * w->stride[1] * q.n_channels;
	q.width = q.n_results + q.n_taps - 1;

	int64_t length = choose_length(&q, &cost);

	if (!length || cost * MARGIN > xnnd_winograd_cost(p, xnnd_build_shape(b, in[0]), result))
		return XNND_NO_VALUE;

	struct params params = { xnnd_params_of_shape(&XNND_SHAPE(y[0], p->groups, y[1], q.n_outputs, y[2])),
				 length,
				 w->stride[0],
				 (w->size[1] - (q.n_taps - 1) * w->stride[1]) * q.n_channels,
				 p->min,
				 p->max };
	uint32_t taps = build_taps(b, in[1], w, &q);
	uint32_t spectra = xnnd_build_dft(b, xnnd_build_unsqueeze(b, taps, 3), 2, length, false, true);
	uint32_t planes =
		XNND_BUILD(b, &op_overlap_save, &params, build_signals(b, in[0], w, &q), spectra, taps, in[2]);

	return xnnd_build_reshape(b, xnnd_build_transpose(b, planes, (int[XNND_MAX_RANK]){ 0, 2, 4, 1, 3 }), result);
}
