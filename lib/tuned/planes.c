/*
 * planes.c: light convolutions whose input and result both have their channels first. Turning the whole tensors round
 * and back would take longer than the arithmetic.
 */
#include "lib/tuned/planes.h"

#include <string.h>

#include "lib/kernels/depthwise.h"
#include "lib/kernels/planar.h"
#include "lib/kernels/transpose.h"
#include "lib/ops/along.h"
#include "lib/ops/conv.h"
#include "lib/ops/copy.h"
#include "lib/tuned/packed.h"

#define MIN_ELEMENTS 16384 /* smaller tensors are turned round within the first cache */
#define BLOCK 16	   /* channels of a depthwise convolution that are taken at once */
#define BAND_PIXELS 1024   /* of those channels, which stay in a near cache */
#define MAX_BAND_PIXELS 16384
#define MAX_WINDOW 9	   /* longer ones have faster forms */
#define RUN_ELEMENTS 16384 /* of a dense convolution's input that are taken at once, */
#define MAX_RUN 256	   /* and its pixels */
#define MAX_CHANNELS 1024  /* of a group, on either side */
#define MAX_INTENSITY 96   /* multiply-adds for each element moved; with more, the gemm node's kernels gain more */
#define MIN_UNFOLDED_WIDTH 12
#define MAX_UNFOLDED_DEPTH 32 /* weights of an output, if it has several taps */
#define SLACK (XNND_TENSOR_TAIL / sizeof(float))

enum {
	X,
	WEIGHTS,
	BIAS
};

/* An item of work is one piece, of rows or of pixels, of some channels of one image. */
struct setup {
	const struct xnnd_depthwise_kernels *depthwise;
	const struct xnnd_transpose_kernels *transpose;
	const struct xnnd_planar_kernels *planar;
	size_t n_blocks, n_pieces, piece;
	size_t x_at, out_at, thread_floats; /* in a thread's scratch memory */
};

static int infer_planes(const struct xnnd_call *call, struct xnnd_tensor *out, struct xnnd_error *err XNND_UNUSED)
{
	const struct xnnd_conv_params *p = call->params;

	*out = (struct xnnd_tensor){ XNND_F32, call->in[X].shape, NULL };
	out->shape.dims[1] = call->in[WEIGHTS].shape.dims[0];
	for (int axis = 0; axis < 2; axis++)
		out->shape.dims[axis + 2] = xnnd_window_positions(&p->window, axis, out->shape.dims[axis + 2]);
	return 0;
}

static uint64_t count_planes(const struct xnnd_call *call)
{
	return 2 * (uint64_t)xnnd_shape_count(&call->out[0].shape) * xnnd_shape_span(&call->in[WEIGHTS].shape, 1, 4);
}

static int keep_setup(const struct xnnd_call *call, struct setup s, struct xnnd_prepared *prepared)
{
	s.depthwise = xnnd_depthwise_kernels();
	s.transpose = xnnd_transpose_kernels();
	s.planar = xnnd_planar_kernels();
	s.thread_floats = XNND_ROUND_UP(s.thread_floats + SLACK, XNND_CACHE_LINE / sizeof(float));
	prepared->scratch_bytes = call->n_threads * s.thread_floats * sizeof(float);
	prepared->setup = xnnd_region_copy(prepared->region, &s, 1, sizeof(s));
	return prepared->setup ? 0 : -ENOMEM;
}

static const char *run_items(const struct xnnd_call *call, xnnd_range_fn *fn)
{
	const struct setup *s = call->setup;

	xnnd_call_ranges(call, fn, call, (size_t)call->in[X].shape.dims[0] * s->n_blocks * s->n_pieces,
			 count_planes(call) / 16 + xnnd_shape_count(&call->in[X].shape));
	return NULL;
}

static int prepare_depthwise(const struct xnnd_call *call, struct xnnd_prepared *prepared)
{
	const struct xnnd_window *w = &((const struct xnnd_conv_params *)call->params)->window;
	const int64_t *in = call->in[X].shape.dims, *out = call->out[0].shape.dims, extent = xnnd_window_extent(w, 0);
	/* Neighbouring bands both turn the rows that they share, so those must be few of them. */
	int64_t n_bands = XNND_DIV_UP(in[2], XNND_MAX(BAND_PIXELS / in[3], 4 * extent));
	int64_t height = XNND_MIN(XNND_ROUND_UP(XNND_DIV_UP(out[2], n_bands), 2), out[2]);
	struct setup s = { .n_blocks = (size_t)XNND_DIV_UP(in[1], BLOCK),
			   .n_pieces = (size_t)XNND_DIV_UP(out[2], height),
			   .piece = (size_t)height,
			   .x_at = (size_t)(w->size[0] * w->size[1] * BLOCK) };

	s.out_at = s.x_at + (size_t)(XNND_MIN((height - 1) * w->stride[0] + extent, in[2]) * in[3] * BLOCK);
	s.thread_floats = s.out_at + (size_t)(height * out[3] * BLOCK);
	return keep_setup(call, s, prepared);
}

/* Turns a band round in @scratch, convolves it there, and turns the result back. */
static void convolve_band(const struct xnnd_call *call, float *scratch, int64_t image, int64_t channel, int64_t row)
{
	const struct setup *s = call->setup;
	const struct xnnd_conv_params *p = call->params;
	const struct xnnd_window *w = &p->window;
	const int64_t *in = call->in[X].shape.dims, *out = call->out[0].shape.dims;
	const int64_t n = XNND_MIN(in[1] - channel, BLOCK), n_rows = XNND_MIN(out[2] - row, (int64_t)s->piece);
	const int64_t top = row * w->stride[0] - w->before[0], first = XNND_MIN(XNND_MAX(top, 0), in[2]);
	const int64_t end = XNND_MIN(top + (n_rows - 1) * w->stride[0] + xnnd_window_extent(w, 0), in[2]);
	const int64_t n_taps = w->size[0] * w->size[1], plane = image * in[1] + channel;
	const float *x = call->src[X], *weights = call->src[WEIGHTS], *bias = call->src[BIAS];
	struct xnnd_depthwise job = {
		.x = scratch + s->x_at,
		.weights = scratch,
		.n_channels = n,
		.in = { XNND_MAX(end - first, 0), in[3] },
		.out_width = out[3],
		.size = { w->size[0], w->size[1] },
		.stride = { w->stride[0], w->stride[1] },
		.dilation = { w->dilation[0], w->dilation[1] },
		.before = { first - top, w->before[1] },
		.finish = { (enum xnnd_activation)xnnd_finish_clamp(p->min, p->max).activation, p->min, p->max,
			    bias ? bias + channel : NULL, .out = scratch + s->out_at },
	};

	s->transpose->words(scratch, weights + channel * n_taps, (size_t)n_taps, (size_t)n, n, n_taps);
	s->transpose->words(scratch + s->x_at, x + (plane * in[2] + first) * in[3], (size_t)(job.in[0] * in[3]),
			    (size_t)n, n, in[2] * in[3]);
	s->depthwise->convolve(&job, 0, n_rows);
	s->transpose->words((float *)call->dst[0] + (plane * out[2] + row) * out[3], job.finish.out, (size_t)n,
			    (size_t)(n_rows * out[3]), out[2] * out[3], n);
}

static void convolve_bands(const void *context, size_t thread, size_t first, size_t end)
{
	const struct xnnd_call *call = context;
	const struct setup *s = call->setup;

	for (size_t item = first; item < end; item++)
		convolve_band(call, (float *)call->scratch + thread * s->thread_floats,
			      (int64_t)(item / s->n_pieces / s->n_blocks),
			      (int64_t)(item / s->n_pieces % s->n_blocks) * BLOCK,
			      (int64_t)(item % s->n_pieces * s->piece));
}

static const char *run_depthwise(const struct xnnd_call *call)
{
	return run_items(call, convolve_bands);
}

/* Whether each output reads only the pixel at its own place. */
static bool is_pointwise(const struct xnnd_window *w)
{
	for (int axis = 0; axis < 2; axis++)
		if (w->size[axis] > 1 || w->stride[axis] > 1 || w->before[axis] || w->after[axis])
			return false;
	return true;
}

/* The last run of a plane takes what is left over too, so it may be nearly twice as long. */
static int prepare_dense(const struct xnnd_call *call, struct xnnd_prepared *prepared)
{
	const struct xnnd_conv_params *p = call->params;
	size_t depth = xnnd_shape_span(&call->in[WEIGHTS].shape, 1, 4);
	size_t n_pixels = xnnd_shape_span(&call->out[0].shape, 2, 4);
	size_t run = XNND_ROUND_UP(XNND_MIN(RUN_ELEMENTS / depth, (size_t)MAX_RUN), XNND_PLANAR_MIN_STEPS);
	struct setup s = { .n_blocks = (size_t)p->groups, .n_pieces = XNND_MAX(n_pixels / run, 1), .piece = run };

	s.x_at = depth * XNND_MAX(XNND_ROUND_UP(n_pixels - (s.n_pieces - 1) * run, XNND_PLANAR_MIN_STEPS), run);
	s.thread_floats = is_pointwise(&p->window) ? s.x_at : 2 * s.x_at;
	return keep_setup(call, s, prepared);
}

/* Takes @n elements of a @row, @step apart from @at on. Those outside its @width are 0. */
static void take_spaced(float *to, int64_t n, const float *row, int64_t width, int64_t at, int64_t step)
{
	typedef float four __attribute__((vector_size(16), aligned(4), may_alias));
	int64_t i = 0;

	for (; i < n && at < 0; i++, at += step)
		to[i] = 0;
	while (i < n && at + (n - 1 - i) * step >= width)
		to[--n] = 0;
	if (step == 1 && i < n) {
		memcpy(to + i, row + at, (size_t)(n - i) * sizeof(*to));
		return;
	}
	for (; step == 2 && i + 4 <= n; i += 4, at += 8)
		*(four *)(to + i) =
			__builtin_shufflevector(*(const four *)(row + at), *(const four *)(row + at + 3), 0, 2, 5, 7);
	for (; i < n; i++, at += step)
		to[i] = row[at];
}

/* For each weight in turn, writes what it meets in a group's planes @x, for the @count outputs from @pixel on. */
static void unfold(const struct xnnd_call *call, float *to, const float *x, int64_t pixel, int64_t count)
{
	const struct xnnd_window *w = &((const struct xnnd_conv_params *)call->params)->window;
	const int64_t *in = call->in[X].shape.dims, depth = call->in[WEIGHTS].shape.dims[3];
	const int64_t width = call->out[0].shape.dims[3];

	for (int64_t done = 0, n; done < count; done += n) {
		int64_t row = (pixel + done) / width * w->stride[0] - w->before[0], column = (pixel + done) % width;
		float *next = to + done;

		n = XNND_MIN(width - column, count - done);
		for (int64_t down = 0; down < w->size[0]; down++, row += w->dilation[0]) {
			bool is_inside = row >= 0 && row < in[2];
			int64_t at = column * w->stride[1] - w->before[1];

			for (int64_t across = 0; across < w->size[1]; across++, at += w->dilation[1])
				for (int64_t channel = 0; channel < depth; channel++, next += count)
					take_spaced(next, n, is_inside ? x + (channel * in[2] + row) * in[3] : x,
						    is_inside ? in[3] : 0, at, w->stride[1]);
		}
	}
}

static void mix_runs(const void *context, size_t thread, size_t first, size_t end)
{
	const struct xnnd_call *call = context;
	const struct setup *s = call->setup;
	const struct xnnd_conv_params *p = call->params;
	const size_t group_size = xnnd_shape_span(&call->in[X].shape, 1, 4) / s->n_blocks;
	const float *bias = call->src[BIAS];
	struct xnnd_planar_mix mix = { .n_rows = xnnd_shape_span(&call->in[WEIGHTS].shape, 1, 4),
				       .n_outputs = (size_t)call->out[0].shape.dims[1] / s->n_blocks,
				       .out_stride = xnnd_shape_span(&call->out[0].shape, 2, 4),
				       .panels = (float *)call->scratch + thread * s->thread_floats,
				       .min = p->min,
				       .max = p->max };

	for (size_t item = first; item < end; item++) {
		size_t block = item / s->n_pieces, output = block % s->n_blocks * mix.n_outputs;
		size_t pixel = item % s->n_pieces * s->piece;
		const float *x = (const float *)call->src[X] + block * group_size;

		mix.n_steps = (item + 1) % s->n_pieces ? s->piece : mix.out_stride - pixel;
		if (is_pointwise(&p->window)) {
			mix.rows = x + pixel;
			mix.row_stride = mix.out_stride;
		} else {
			unfold(call, mix.panels + s->x_at, x, (int64_t)pixel, (int64_t)mix.n_steps);
			mix.rows = mix.panels + s->x_at;
			mix.row_stride = mix.n_steps;
		}
		mix.weights = (const float *)call->src[WEIGHTS] + output * mix.n_rows;
		mix.bias = bias ? bias + output : NULL;
		mix.out = (float *)call->dst[0] + block * mix.n_outputs * mix.out_stride + pixel;
		s->planar->mix(&mix);
	}
}

static const char *run_dense(const struct xnnd_call *call)
{
	return run_items(call, mix_runs);
}

/* As the conv node, but x and the result are [N, C, height, width]. */
#define PLANES \
	.min_inputs = 2, .max_inputs = 3, .params_size = sizeof(struct xnnd_conv_params), .infer = infer_planes, \
	.flops = count_planes

static const struct xnnd_op op_depthwise = {
	.name = "depthwise_planes",
	PLANES,
	.prepare = prepare_depthwise,
	.kernel = run_depthwise,
};

static const struct xnnd_op op_dense = {
	.name = "dense_planes",
	PLANES,
	.prepare = prepare_dense,
	.kernel = run_dense,
};

/* NULL if it is better done with channels last. */
static const struct xnnd_op *choose_op(const struct xnnd_conv_params *p, const int64_t *x, const int64_t *weights)
{
	const struct xnnd_window *w = &p->window;
	int64_t depth = weights[1] * weights[2] * weights[3], n_outputs = weights[0] / p->groups;
	int64_t height = xnnd_window_positions(w, 0, x[1]), width = xnnd_window_positions(w, 1, x[2]);

	if (!height || !width || XNND_MAX(x[1] * x[2] * x[3], height * width * weights[0]) * x[0] < MIN_ELEMENTS)
		return NULL;
	if (weights[3] == 1 && n_outputs == 1) {
		bool fits = x[2] > 1 && XNND_MIN(xnnd_window_extent(w, 0), x[1]) * x[2] <= MAX_BAND_PIXELS;

		return fits && p->groups >= BLOCK && XNND_MAX(w->size[0], w->size[1]) <= MAX_WINDOW ? &op_depthwise
												    : NULL;
	}
	if (height * width < 2 * (int64_t)XNND_PLANAR_MIN_STEPS || XNND_MAX(depth, n_outputs) > MAX_CHANNELS)
		return NULL;
	/* Unfolding must be shared by enough outputs; more of them where it goes element by element. */
	if (!is_pointwise(w) && (width < MIN_UNFOLDED_WIDTH || n_outputs < (w->stride[1] > 2 ? 48 : 8)))
		return NULL;
	/* With several taps it repeats the input, and pays only if the result is about as large. */
	if (depth > weights[3] && depth > XNND_MIN(MAX_UNFOLDED_DEPTH, n_outputs + n_outputs / 8))
		return NULL;
	return depth * n_outputs <= MAX_INTENSITY * (depth + n_outputs) ? &op_dense : NULL;
}

/* The tensor that has exactly the elements of @x, with their channels first; or XNND_NO_VALUE. */
static uint32_t find_planes(const struct xnnd_builder *b, uint32_t x)
{
	const int64_t *dims = xnnd_build_shape(b, x)->dims;
	const int64_t strides[] = { dims[1] * dims[2] * dims[3], dims[2], 1, dims[1] * dims[2] };
	struct xnnd_view view;
	uint32_t source = xnnd_trace_view(b->graph, x, 0, &view);

	for (int axis = 0; axis < 4; axis++)
		if (dims[axis] > 1 && view.strides[axis] != strides[axis])
			return XNND_NO_VALUE;
	return xnnd_build_count(b, source) == xnnd_build_count(b, x) ? source : XNND_NO_VALUE;
}

uint32_t xnnd_build_planes_conv(struct xnnd_builder *b, const struct xnnd_conv_params *p, const uint32_t *in)
{
	if (!xnnd_build_count(b, in[X]) || !xnnd_build_count(b, in[WEIGHTS]))
		return XNND_NO_VALUE;

	const int64_t *x = xnnd_build_shape(b, in[X])->dims;
	const struct xnnd_op *op = choose_op(p, x, xnnd_build_shape(b, in[WEIGHTS])->dims);
	uint32_t planes = op ? find_planes(b, in[X]) : XNND_NO_VALUE;

	if (!planes)
		return XNND_NO_VALUE;
	planes = xnnd_build_reshape(b, planes, &XNND_SHAPE(x[0], x[3], x[1], x[2]));
	return XNND_BUILD(b, op, p, planes, in[WEIGHTS], in[BIAS]);
}
