/* conv.c: chooses a kernel for each convolution, and reshapes the problem to suit it. */
#include "lib/ops/conv.h"

#include "lib/kernels/gemm.h"
#include "lib/ops/copy.h"
#include "lib/ops/elementwise.h"
#include "lib/ops/pad.h"
#include "lib/tuned/packed.h"
#include "lib/tuned/spectral.h"
#include "lib/tuned/tune.h"

#define MAX_PIXELS_AT_ONCE 32
#define MAX_MULTIPLIER 64
#define MIN_MULTIPLIED_GROUPS 4
#define MIN_BORDER_TAP_COST 24 /* lighter taps are better taken a row at a time, from a padded copy */
#define MARGIN 1.25	       /* by which a rewrite must promise to win */

/* A convolution that is being rewritten. */
struct conv {
	struct xnnd_conv_params p;
	uint32_t x, weights, bias;
	struct xnnd_shape result;
	bool has_gaps, keeps_denormals; /* as in struct xnnd_gemm_params */
	/* Of a transposed one, on each axis: its phases, and how many of them have no gap for their first tap. */
	int64_t n_phases[2], n_whole_phases[2];
};

static const int64_t *dims_of(const struct xnnd_builder *b, uint32_t value)
{
	return xnnd_build_shape(b, value)->dims;
}

/* Turns weights of -0 into 0, so that -0 can mark the gaps. Returns that mark. */
static uint32_t allow_gaps(struct xnnd_builder *b, struct conv *c)
{
	uint32_t zero = xnnd_build_scalar(b, XNND_F32, 0);

	if (!c->has_gaps)
		c->weights = xnnd_build_binary(b, XNND_SUB, zero, xnnd_build_unary(b, XNND_NEG, c->weights));
	c->has_gaps = true;
	return xnnd_build_scalar(b, XNND_F32, -0.0);
}

/* Drops the taps at either end of @axis that only ever meet padding, as on an input of length 1. */
static void drop_idle_taps(struct xnnd_builder *b, struct conv *c, int axis)
{
	struct xnnd_window *w = &c->p.window;
	int64_t length = dims_of(b, c->x)[axis + 1],
		last_start = (c->result.dims[axis + 1] - 1) * w->stride[axis] - w->before[axis];
	int64_t first = last_start < 0 ? XNND_DIV_UP(-last_start, w->dilation[axis]) : 0;
	int64_t end = XNND_MIN(w->size[axis], XNND_DIV_UP(length + w->before[axis], w->dilation[axis]));

	if (first >= end || w->before[axis] < first * w->dilation[axis])
		first = 0;
	c->weights = xnnd_build_narrow(b, c->weights, axis + 1, first, end - first);
	w->size[axis] = end - first;
	w->before[axis] -= first * w->dilation[axis];
	/* Only as much padding as the last position reads. */
	w->after[axis] = XNND_MAX(last_start + first * w->dilation[axis] + xnnd_window_extent(w, axis) - length, 0);
}

/* Taps along a row are one run of memory if nothing lies between them. */
static bool has_runs(const struct xnnd_conv_params *p)
{
	return p->groups == 1 && (p->window.dilation[1] == 1 || p->window.size[1] == 1);
}

/* Whether the groups are narrower than a vector, and of a size that the grouped kernel takes. */
static bool has_narrow_groups(const struct xnnd_builder *b, const struct conv *c)
{
	int64_t size = c->result.dims[3] / c->p.groups, lanes = (int64_t)xnnd_gemm_kernels()->lanes;

	return c->p.groups > 1 && !c->has_gaps && dims_of(b, c->x)[3] == c->result.dims[3] && size > 1 &&
	       size < lanes && lanes % size == 0;
}

/* Whether the kernel should find the padding by itself, instead of reading a padded copy. */
static bool has_border(const struct xnnd_builder *b, const struct conv *c)
{
	const struct xnnd_window *w = &c->p.window;
	int64_t depth = dims_of(b, c->x)[3], n_channels = c->result.dims[3];
	double tap_cost = xnnd_gemm_cost(2, depth, n_channels) - xnnd_gemm_cost(1, depth, n_channels);

	return (w->before[0] || w->before[1] || w->after[0] || w->after[1]) && !c->has_gaps &&
	       w->size[0] * w->size[1] <= XNND_MAX_BORDER_TAPS && xnnd_build_is_constant(b, c->weights) &&
	       (!has_runs(&c->p) || tap_cost >= MIN_BORDER_TAP_COST);
}

static struct xnnd_border border_of(const struct xnnd_builder *b, const struct conv *c)
{
	const int64_t *x = dims_of(b, c->x), *result = c->result.dims;

	if (!has_border(b, c))
		return (struct xnnd_border){ 0 };
	return (struct xnnd_border){ c->p.window, { x[1], x[2] }, { result[1], result[2] } };
}

static bool describe_gemm(struct xnnd_gemm_params *g, const struct conv *c, const struct xnnd_shape *x,
			  const struct xnnd_view *view)
{
	const struct xnnd_window *w = &c->p.window;
	const int64_t *strides = view->strides, *before = g->border.window.before;
	struct xnnd_view starts = { 0, { strides[0], strides[1] * w->stride[0], strides[2] * w->stride[1] } };
	bool should_merge = has_runs(&c->p) && !g->border.image[0], merges = should_merge && strides[2] == x->dims[3];

	g->offset = view->offset - before[0] * strides[1] - before[1] * strides[2];
	g->depth = x->dims[3] / c->p.groups;
	g->groups = (struct xnnd_grid){ { 1, 1, c->p.groups }, { 0, 0, g->depth } };
	g->taps = (struct xnnd_grid){ { 1, w->size[0], merges ? 1 : w->size[1] },
				      { 0, strides[1] * w->dilation[0], strides[2] * w->dilation[1] } };
	g->depth *= merges ? w->size[1] : 1;
	xnnd_grid_of(&g->rows, &c->result, &starts, 3);
	return (x->dims[3] == 1 || strides[3] == 1) && (merges || !should_merge || w->size[1] == 1);
}

static uint32_t build_gemm(struct xnnd_builder *b, const struct conv *c)
{
	const struct xnnd_window *w = &c->p.window;
	struct xnnd_pad_params pad = { XNND_PAD_CONSTANT,
				       { 0, w->before[0], w->before[1] },
				       { 0, w->after[0], w->after[1] } };
	struct xnnd_gemm_params g = { .finish = xnnd_finish_clamp(c->p.min, c->p.max),
				      .shape = xnnd_params_of_shape(&c->result),
				      .n_channels = c->result.dims[3] / c->p.groups,
				      .side_by_side = true,
				      .has_gaps = c->has_gaps,
				      .keeps_denormals = c->keeps_denormals };
	uint32_t x = c->x;
	struct xnnd_view view;

	if (xnnd_build_ok(b))
		g.border = border_of(b, c);
	if (!g.border.image[0])
		x = xnnd_build_pad(b, x, &pad, XNND_NO_VALUE);
	if (!xnnd_build_ok(b))
		return XNND_NO_VALUE;

	const struct xnnd_shape *shape = xnnd_build_shape(b, x);
	uint32_t source = xnnd_trace_view(b->graph, x, XNND_TRACE_DENSE_ROWS, &view);

	if (!describe_gemm(&g, c, shape, &view)) {
		source = x;
		view = xnnd_view_dense(shape, 4);
		describe_gemm(&g, c, shape, &view);
	}
	if (has_narrow_groups(b, c)) {
		g.form = XNND_GEMM_GROUPED;
		g.groups.counts[2] = 1;
		g.n_channels = c->result.dims[3];
		return XNND_BUILD(b, &xnnd_op_gemm, &g, source, xnnd_build_pack_groups(b, c->weights), c->bias);
	}
	return xnnd_build_gemm(b, &g, source,
			       xnnd_build_reshape(b, c->weights, &XNND_SHAPE(c->p.groups, g.n_channels, XNND_DIM_OPEN)),
			       c->bias);
}

/* What build_gemm() would take for one pixel of one group. */
static double pixel_cost(const struct xnnd_builder *b, const struct conv *c)
{
	const struct xnnd_window *w = &c->p.window;
	int64_t depth = dims_of(b, c->x)[3] / c->p.groups, n_channels = c->result.dims[3] / c->p.groups;
	struct xnnd_border border = border_of(b, c);
	int64_t run = has_runs(&c->p) && !border.image[0] ? w->size[1] : 1, n_taps = w->size[0] * w->size[1] / run;

	if (has_narrow_groups(b, c))
		return xnnd_gemm_cost(n_taps, depth, (int64_t)xnnd_gemm_kernels()->lanes) * (double)depth /
		       (double)xnnd_gemm_kernels()->lanes;

	return xnnd_gemm_cost(n_taps, run * depth, n_channels) * xnnd_border_share(&border);
}

/*
 * With too few channels to fill the vectors, several neighbouring pixels can count as channels of one.
 * Returns how many, and lowers *row_cost if that is more than one.
 */
static int64_t choose_pixels(const struct xnnd_builder *b, const struct conv *c, double *row_cost)
{
	const struct xnnd_window *w = &c->p.window;
	int64_t in_channels = dims_of(b, c->x)[3], n_channels = c->result.dims[3], width = c->result.dims[2], best = 1;
	double least = *row_cost / MARGIN;

	if (!has_runs(&c->p) || w->size[1] <= w->stride[1] || !xnnd_build_is_constant(b, c->weights) ||
	    n_channels > 2 * (int64_t)xnnd_gemm_kernels()->lanes)
		return 1;
	for (int64_t n = 2; n <= XNND_MIN(MAX_PIXELS_AT_ONCE, width); n++) {
		int64_t n_wide = XNND_DIV_UP(width, n);
		double cost = xnnd_gemm_cost(w->size[0], (w->size[1] + (n - 1) * w->stride[1]) * in_channels,
					     n * n_channels) *
			      (double)n_wide;

		cost += width % n ? (double)(width * n_channels) / 2 : 0; /* cutting the surplus off is a copy */
		if (cost < least) {
			*row_cost = least = cost;
			best = n;
		}
	}
	return best;
}

/* The weights become a band matrix: a copy for each of the @n pixels, shifted along a wider window. */
static uint32_t build_banded(struct xnnd_builder *b, const struct conv *c, int64_t n)
{
	int64_t stride = c->p.window.stride[1], n_wide = XNND_DIV_UP(c->result.dims[2], n);
	uint32_t weights[MAX_PIXELS_AT_ONCE], biases[MAX_PIXELS_AT_ONCE];
	struct xnnd_shape unfolded = c->result;
	struct conv wide = *c;
	uint32_t gap = allow_gaps(b, &wide);

	for (int64_t i = 0; i < n; i++) {
		struct xnnd_pad_params shift = { XNND_PAD_CONSTANT,
						 { [2] = i * stride },
						 { [2] = (n - 1 - i) * stride } };

		weights[i] = xnnd_build_pad(b, wide.weights, &shift, gap);
		biases[i] = c->bias;
	}
	wide.weights = xnnd_build_concat(b, weights, (uint32_t)n, 0);
	wide.bias = c->bias ? xnnd_build_concat(b, biases, (uint32_t)n, 0) : XNND_NO_VALUE;
	wide.p.window.size[1] += (n - 1) * stride;
	wide.p.window.stride[1] *= n;
	wide.p.window.after[1] = XNND_MAX(
		(n_wide - 1) * n * stride + wide.p.window.size[1] - wide.p.window.before[1] - dims_of(b, c->x)[2], 0);
	wide.result.dims[2] = n_wide;
	wide.result.dims[3] *= n;
	unfolded.dims[2] = n_wide * n;
	return xnnd_build_narrow(b, xnnd_build_reshape(b, build_gemm(b, &wide), &unfolded), 2, 0, c->result.dims[2]);
}

static uint32_t build_depthwise(struct xnnd_builder *b, const struct conv *c)
{
	struct xnnd_depthwise_params params = { xnnd_finish_clamp(c->p.min, c->p.max), c->p.window };

	return XNND_BUILD(b, &xnnd_op_depthwise, &params, c->x, xnnd_build_move_axis(b, c->weights, 0, 3), c->bias);
}

/* Output @i of each group's @n, of weights or of a bias. */
static uint32_t pick_output(struct xnnd_builder *b, uint32_t value, int64_t n, int64_t i)
{
	return value ? xnnd_build_range_of(b, value, 0, i, INT64_MAX, n) : XNND_NO_VALUE;
}

/* Takes the first tap along @axis out of the window. False if that would leave no tap, or no input. */
static bool drop_first_tap(struct xnnd_builder *b, struct conv *c, int axis)
{
	struct xnnd_window *w = &c->p.window;
	int64_t length = dims_of(b, c->x)[axis + 1];

	if (w->size[axis] == 1 || (!w->before[axis] && length == 1))
		return false;
	w->size[axis]--;
	c->weights = xnnd_build_narrow(b, c->weights, axis + 1, 1, w->size[axis]);
	if (w->before[axis])
		w->before[axis]--;
	else
		c->x = xnnd_build_narrow(b, c->x, axis + 1, 1, length - 1);
	return true;
}

/* For output @i of each group's @n in a transposed convolution. The depthwise kernel knows no gaps. */
static bool close_gaps(struct xnnd_builder *b, struct conv *c, int64_t n, int64_t i)
{
	int64_t index = i / (n / (c->n_phases[0] * c->n_phases[1]));
	int64_t phases[] = { index / c->n_phases[1], index % c->n_phases[1] };

	for (int axis = 0; axis < 2; axis++)
		if (phases[axis] >= c->n_whole_phases[axis] && !drop_first_tap(b, c, axis))
			return false;
	return true;
}

/* With @n outputs for each input channel, it is @n depthwise convolutions, interleaved. */
static uint32_t build_multiplied(struct xnnd_builder *b, const struct conv *c, int64_t n)
{
	int64_t n_pixels = (int64_t)xnnd_shape_span(&c->result, 0, 3);
	uint32_t parts[MAX_MULTIPLIER];

	for (int64_t i = 0; i < n; i++) {
		struct conv one = *c;

		one.weights = pick_output(b, c->weights, n, i);
		one.bias = pick_output(b, c->bias, n, i);
		if (c->has_gaps && !close_gaps(b, &one, n, i))
			return XNND_NO_VALUE;
		parts[i] = xnnd_build_reshape(b, build_depthwise(b, &one), &XNND_SHAPE(n_pixels, 1, c->p.groups));
	}
	return xnnd_build_reshape(b, xnnd_build_move_axis(b, xnnd_build_concat(b, parts, (uint32_t)n, 1), 1, 2),
				  &c->result);
}

static uint32_t build_spectral(struct xnnd_builder *b, const struct conv *c)
{
	const uint32_t in[] = { c->x, c->weights, c->bias };

	if (c->has_gaps || c->p.exact || !xnnd_shape_count(&c->result))
		return XNND_NO_VALUE;

	uint32_t y = xnnd_build_fourier(b, &c->p, in, &c->result);

	return y ? y : xnnd_build_overlap_save(b, &c->p, in, &c->result);
}

/* Returns XNND_NO_VALUE to leave it to XNNPACK. With @call, that is the default. */
static uint32_t build_tuned(struct xnnd_builder *b, struct conv c, const struct xnnd_call *call)
{
	const struct xnnd_window *w = &c.p.window;
	int64_t in_channels = dims_of(b, c.x)[3], n_taps = w->size[0] * w->size[1];
	int64_t n_rows = (int64_t)xnnd_shape_span(&c.result, 0, 3), depth = in_channels / c.p.groups,
		n_channels = c.result.dims[3] / c.p.groups;
	bool is_constant = xnnd_build_is_constant(b, c.weights) && (!c.bias || xnnd_build_is_constant(b, c.bias));

	if (!xnnd_build_count(b, c.x) || !xnnd_build_ok(b))
		return XNND_NO_VALUE;

	uint32_t spectral = is_constant ? build_spectral(b, &c) : XNND_NO_VALUE;

	if (spectral)
		return spectral;
	if (c.p.groups > 1 && depth == 1 && n_channels == 1)
		return build_depthwise(b, &c);
	/* A transposed convolution's phases are wanted apart, so there the interleaving comes free. */
	if (c.p.groups >= MIN_MULTIPLIED_GROUPS && depth == 1 && n_channels <= (call ? 4 : MAX_MULTIPLIER))
		return build_multiplied(b, &c, n_channels);
	/* Our gemm may read a padded copy, which must not dwarf the input. */
	for (int axis = 0; axis < 2; axis++) {
		drop_idle_taps(b, &c, axis);
		if (w->before[axis] + w->after[axis] > 8 * dims_of(b, c.x)[axis + 1] + 64)
			return XNND_NO_VALUE;
	}

	double cost = pixel_cost(b, &c) * (double)c.result.dims[2];
	int64_t n_pixels = choose_pixels(b, &c, &cost);
	double budget = cost * (double)xnnd_shape_span(&c.result, 0, 2) / MARGIN;
	uint32_t fast = XNND_NO_VALUE;

	if (!c.has_gaps)
		fast = xnnd_build_winograd(b, &c.p, (uint32_t[]){ c.x, c.weights, c.bias }, &c.result, budget);
	if (fast || n_pixels > 1)
		return fast ? fast : build_banded(b, &c, n_pixels);
	if (call && is_constant && n_taps == w->size[0] * w->size[1] &&
	    !xnnd_gemm_wins(call, &(struct xnnd_product){ n_rows, n_taps, depth, n_channels }, pixel_cost(b, &c)))
		return XNND_NO_VALUE;
	return build_gemm(b, &c);
}

static uint32_t as_row(struct xnnd_builder *b, uint32_t column)
{
	const int64_t *dims = dims_of(b, column);

	return xnnd_build_reshape(b, column, &XNND_SHAPE(dims[0], 1, dims[1], dims[3]));
}

/* The kernels slide along rows, so an image that is one column is taken as one row. */
static void lay_column_down(struct xnnd_builder *b, struct conv *c)
{
	const struct xnnd_window *w = &c->p.window;

	if (dims_of(b, c->x)[2] != 1 || w->size[1] != 1 || w->before[1] || w->after[1])
		return;

	struct xnnd_window row = { { 1, w->size[0], 1 },
				   { 1, w->stride[0], 1 },
				   { 1, w->dilation[0], 1 },
				   { 0, w->before[0] },
				   { 0, w->after[0] } };

	c->p.window = row;
	c->x = as_row(b, c->x);
	c->weights = as_row(b, c->weights);
	c->result.dims[2] = c->result.dims[1];
	c->result.dims[1] = 1;
}

bool xnnd_tune_conv(struct xnnd_builder *b, const struct xnnd_call *call, const uint32_t *in, uint32_t *out)
{
	struct conv c = {
		*(const struct xnnd_conv_params *)call->params, in[0], in[1], in[2], .result = call->out[0].shape,
		.keeps_denormals = call->keeps_denormals
	};

	lay_column_down(b, &c);

	uint32_t tuned = build_tuned(b, c, call);

	if (tuned)
		*out = xnnd_build_reshape(b, tuned, &call->out[0].shape);
	return tuned;
}

/*
 * Along an axis, a transposed convolution of stride s is s plain ones, whose outputs interleave. Sets the plain
 * window, and *skip to the interleaved outputs before the first wanted one. False if that does not work here.
 */
static bool plan_phases(struct xnnd_window *plain, int64_t *n_positions, int64_t *skip, const struct xnnd_call *call,
			int axis)
{
	const struct xnnd_window *w = &((const struct xnnd_conv_params *)call->params)->window;
	int64_t stride = w->stride[axis], first = w->before[axis] / stride;

	if (w->before[axis] < 0 || stride > 2 * w->size[axis] || (stride > 1 && w->dilation[axis] > 1))
		return false;
	*skip = w->before[axis] % stride;
	*n_positions = XNND_DIV_UP(*skip + call->out[0].shape.dims[axis + 1], stride);
	plain->size[axis] = XNND_DIV_UP(w->size[axis], stride);
	plain->dilation[axis] = w->dilation[axis];
	plain->before[axis] = xnnd_window_extent(plain, axis) - 1 - first;
	plain->after[axis] = first + *n_positions - call->in[0].shape.dims[axis + 1];
	return true;
}

/*
 * From [O, height, width, I] to [groups, phase down, phase across, O / groups, taps down, taps across, I], reversed in
 * the taps. Unless the stride divides the kernel, the later phases have a gap for their first tap.
 */
static uint32_t split_phases(struct xnnd_builder *b, struct conv *c, const struct xnnd_conv_params *p)
{
	const int64_t *dims = dims_of(b, c->weights), *stride = p->window.stride, *size = c->p.window.size;
	struct xnnd_pad_params pad = { .mode = XNND_PAD_CONSTANT };
	uint32_t gap = XNND_NO_VALUE;

	for (int axis = 0; axis < 2; axis++) {
		pad.after[axis + 1] = size[axis] * stride[axis] - dims[axis + 1];
		c->n_phases[axis] = stride[axis];
		c->n_whole_phases[axis] = stride[axis] - pad.after[axis + 1];
		if (pad.after[axis + 1])
			gap = allow_gaps(b, c);
	}

	uint32_t weights = xnnd_build_reshape(
		b, xnnd_build_pad(b, c->weights, &pad, gap),
		&XNND_SHAPE(p->groups, dims[0] / p->groups, size[0], stride[0], size[1], stride[1], dims[3]));

	for (int axis = 2; axis <= 4; axis += 2)
		weights = xnnd_build_range_of(b, weights, axis, -1, INT64_MIN, -1);
	weights = xnnd_build_transpose(b, weights, (int[]){ 0, 3, 5, 1, 2, 4, 6, 0 });
	return xnnd_build_reshape(b, weights, &XNND_SHAPE(XNND_DIM_OPEN, size[0], size[1], dims[3]));
}

/* Where gaps would be much of the work, each phase is a convolution of its own, which has none. */
static uint32_t build_phases(struct xnnd_builder *b, const struct conv *c)
{
	int64_t n = c->n_phases[0] * c->n_phases[1], n_channels = c->result.dims[3] / n;
	double filled = 1;
	uint32_t parts[MAX_MULTIPLIER];

	for (int axis = 0; axis < 2; axis++)
		filled *= 1 - (double)(c->n_phases[axis] - c->n_whole_phases[axis]) /
				      (double)(c->n_phases[axis] * c->p.window.size[axis]);
	if (filled * MARGIN > 1 || c->p.groups > 1 || n > MAX_MULTIPLIER ||
	    n_channels < 2 * (int64_t)xnnd_gemm_kernels()->lanes)
		return XNND_NO_VALUE;
	for (int64_t i = 0; i < n; i++) {
		struct conv one = *c;

		one.weights = xnnd_build_narrow(b, c->weights, 0, i * n_channels, n_channels);
		one.bias = c->bias ? xnnd_build_narrow(b, c->bias, 0, 0, n_channels) : XNND_NO_VALUE;
		one.result.dims[3] = n_channels;
		one.has_gaps = false;
		parts[i] = close_gaps(b, &one, n, i) ? build_tuned(b, one, NULL) : XNND_NO_VALUE;
		if (!parts[i])
			return XNND_NO_VALUE;
	}
	return xnnd_build_concat(b, parts, (uint32_t)n, 3);
}

bool xnnd_tune_deconv(struct xnnd_builder *b, const struct xnnd_call *call, const uint32_t *in, uint32_t *out)
{
	const struct xnnd_conv_params *p = call->params;
	const int64_t *result = call->out[0].shape.dims, *stride = p->window.stride;
	int64_t per_group = result[3] / p->groups, skip[2];
	struct conv c = { *p, in[0], in[1], .result = call->out[0].shape, .keeps_denormals = call->keeps_denormals };
	struct xnnd_window *plain = &c.p.window;

	*plain = xnnd_window_unit();
	for (int axis = 0; axis < 2; axis++) {
		if (!plan_phases(plain, &c.result.dims[axis + 1], &skip[axis], call, axis))
			return false;

		int64_t front = XNND_MAX(-plain->before[axis], 0), back = XNND_MAX(-plain->after[axis], 0);

		if (front + back >= call->in[0].shape.dims[axis + 1])
			return false;
		c.x = xnnd_build_narrow(b, c.x, axis + 1, front, call->in[0].shape.dims[axis + 1] - front - back);
		plain->before[axis] += front;
		plain->after[axis] += back;
	}
	c.result.dims[3] *= stride[0] * stride[1];
	c.weights = split_phases(b, &c, p);
	if (in[2])
		c.bias = xnnd_build_reshape(
			b,
			xnnd_build_broadcast(b, xnnd_build_reshape(b, in[2], &XNND_SHAPE(p->groups, 1, per_group)),
					     &XNND_SHAPE(p->groups, stride[0] * stride[1], per_group)),
			&XNND_SHAPE(XNND_DIM_OPEN));

	uint32_t y = xnnd_build_ok(b) ? build_phases(b, &c) : XNND_NO_VALUE;

	if (!y)
		y = build_tuned(b, c, NULL);
	if (!y)
		return false;
	y = xnnd_build_reshape(
		b, y,
		&XNND_SHAPE(result[0], c.result.dims[1], c.result.dims[2], p->groups, stride[0], stride[1], per_group));
	y = xnnd_build_transpose(b, y, (int[]){ 0, 1, 4, 2, 5, 3, 6, 0 });
	y = xnnd_build_reshape(
		b, y, &XNND_SHAPE(result[0], c.result.dims[1] * stride[0], c.result.dims[2] * stride[1], result[3]));
	*out = xnnd_build_narrow(b, xnnd_build_narrow(b, y, 1, skip[0], result[1]), 2, skip[1], result[2]);
	return true;
}
