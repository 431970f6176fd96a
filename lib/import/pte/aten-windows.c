/* aten-windows.c: convolution, pooling and upsampling. A variant is the number of spatial axes, unless it says more. */
#include <math.h>

#include "lib/import/pte/aten.h"
#include "lib/ops/conv.h"
#include "lib/ops/grid-sample.h"
#include "lib/ops/movement.h"
#include "lib/ops/pooling.h"
#include "lib/ops/resize.h"

static uint32_t convolution(const struct xnnd_aten *c)
{
	struct xnnd_conv_options options = {
		.window = xnnd_window_unit(),
		.groups = xnnd_aten_int(c, 8, 1),
		.channels_first = true,
		.transposed = xnnd_aten_int(c, 6, 0),
	};
	uint32_t x = xnnd_aten_widened(c, 0);

	for (int axis = 0; axis < XNND_MIN(xnnd_build_rank(c->b, x) - 2, XNND_MAX_SPATIAL); axis++) {
		options.window.stride[axis] = xnnd_aten_per_axis(c, 3, axis, 1);
		options.window.before[axis] = options.window.after[axis] = xnnd_aten_per_axis(c, 4, axis, 0);
		options.window.dilation[axis] = xnnd_aten_per_axis(c, 5, axis, 1);
		options.output_padding[axis] = options.transposed ? xnnd_aten_per_axis(c, 7, axis, 0) : 0;
	}
	return xnnd_build_conv(c->b, x, xnnd_aten_widened(c, 1), xnnd_aten_widened(c, 2), &options);
}

/* Pooling also takes a single sample. */
static bool is_batched(const struct xnnd_aten *c)
{
	return xnnd_build_rank(c->b, xnnd_aten_tensor(c, 0)) != c->variant + 1;
}

static uint32_t batch(const struct xnnd_aten *c)
{
	uint32_t x = is_batched(c) ? xnnd_aten_widened(c, 0) : xnnd_build_unsqueeze(c->b, xnnd_aten_widened(c, 0), 0);

	xnnd_aten_need(c, xnnd_build_rank(c->b, x) == c->variant + 2, "channels and its number of spatial axes");
	return x;
}

static uint32_t unbatch(const struct xnnd_aten *c, uint32_t y)
{
	return is_batched(c) ? y : xnnd_build_squeeze(c->b, y, 0);
}

static struct xnnd_pool_options pool_options(const struct xnnd_aten *c, enum xnnd_pool_fn fn)
{
	bool dilates = fn == XNND_POOL_MAX;
	struct xnnd_pool_options options = { fn, xnnd_window_unit(), true, xnnd_aten_int(c, 4 + dilates, 0) };
	struct xnnd_window *window = &options.window;

	for (int axis = 0; axis < c->variant; axis++) {
		window->size[axis] = xnnd_aten_per_axis(c, 1, axis, 0);
		window->stride[axis] = xnnd_aten_per_axis(c, 2, axis, window->size[axis]);
		window->before[axis] = window->after[axis] = xnnd_aten_per_axis(c, 3, axis, 0);
		window->dilation[axis] = dilates ? xnnd_aten_per_axis(c, 4, axis, 1) : 1;
	}
	return options;
}

static uint32_t max_pool(const struct xnnd_aten *c)
{
	struct xnnd_pool_options options = pool_options(c, XNND_POOL_MAX);
	uint32_t x = batch(c);

	xnnd_aten_set(c, 1, unbatch(c, xnnd_build_pool_positions(c->b, x, &options)));
	return unbatch(c, xnnd_build_pool(c->b, x, &options));
}

static uint32_t average_pool(const struct xnnd_aten *c)
{
	struct xnnd_pool_options options =
		pool_options(c, xnnd_aten_int(c, 5, 1) ? XNND_POOL_AVERAGE_PADDED : XNND_POOL_AVERAGE);

	if (xnnd_aten_has(c, 6))
		return unbatch(c, xnnd_build_sum_pool(c->b, batch(c), &options, 1 / xnnd_aten_double(c, 6, 1)));
	return unbatch(c, xnnd_build_pool(c->b, batch(c), &options));
}

static uint32_t adaptive_pool(const struct xnnd_aten *c)
{
	enum xnnd_pool_fn fn = c->n_out > 1 ? XNND_POOL_MAX : XNND_POOL_AVERAGE; /* only a maximum has a position */
	int64_t sizes[XNND_MAX_SPATIAL];

	for (int axis = 0; axis < XNND_MAX_SPATIAL; axis++)
		sizes[axis] = xnnd_aten_per_axis(c, 1, axis, 0);
	return unbatch(c, xnnd_build_adaptive_pool(c->b, fn, batch(c), sizes));
}

/* Takes the output size from argument 1, or works it out from @factors, which also place the samples. */
static uint32_t resize(const struct xnnd_aten *c, struct xnnd_resize_options *options, const double factors[2])
{
	uint32_t x = options->mode == XNND_RESIZE_NEAREST ? xnnd_aten_tensor(c, 0) : xnnd_aten_operand(c, 0, XNND_F32);
	const struct xnnd_shape *shape = xnnd_build_shape(c->b, x);

	if (!xnnd_aten_need(c, shape->rank == 4, "four axes"))
		return XNND_NO_VALUE;
	memcpy(options->sizes, shape->dims, sizeof(options->sizes));
	for (int i = 0; i < 2; i++) {
		double scaled = fmin(fmax(floor((double)shape->dims[2 + i] * factors[i]), 0), XNND_MAX_ELEMENTS);

		options->sizes[2 + i] = xnnd_aten_per_axis(c, 1, i, (int64_t)scaled);
		if (options->grid != XNND_GRID_ALIGN_CORNERS && options->sizes[2 + i] != shape->dims[2 + i])
			options->scales[2 + i] = factors[i];
	}
	if (options->mode != XNND_RESIZE_NEAREST)
		return xnnd_build_resize(c->b, x, options);
	/* A position on the border between two pixels goes by PyTorch's single-precision arithmetic. */
	for (int axis = 3; axis >= 2; axis--) {
		double scale = options->scales[axis], size = (double)options->sizes[axis];
		float step = (float)(scale > 0 ? 1 / scale : (double)shape->dims[axis] / size);

		x = xnnd_build_nearest(c->b, x, axis, options->sizes[axis], 0, step, false);
	}
	return x;
}

/* The variant is the mode. */
static uint32_t upsample(const struct xnnd_aten *c)
{
	struct xnnd_resize_options options = { .mode = c->variant };
	struct xnnd_aten factors = xnnd_aten_list(c, c->n_args - 1);

	if (options.mode != XNND_RESIZE_NEAREST)
		options.grid = xnnd_aten_int(c, 2, 0) ? XNND_GRID_ALIGN_CORNERS : XNND_GRID_HALF_PIXEL;
	return resize(c, &options, (double[]){ xnnd_aten_double(&factors, 0, 0), xnnd_aten_double(&factors, 1, 0) });
}

static uint32_t upsample_antialiased(const struct xnnd_aten *c)
{
	struct xnnd_resize_options options = {
		.mode = c->variant,
		.grid = XNND_GRID_HALF_PIXEL,
		.cubic_a = -0.5f,
		.exclude_outside = true,
		.antialias = true,
	};

	const int64_t *dims = xnnd_build_shape(c->b, xnnd_aten_tensor(c, 0))->dims;
	double factors[] = { xnnd_aten_double(c, 3, 0), xnnd_aten_double(c, 4, 0) };

	/* Here align_corners changes only the factor, and pixels stay centred. One output pixel lies at the very start.
	 */
	for (int i = 0; xnnd_aten_int(c, 2, 0) && i < 2; i++) {
		int64_t n_gaps = xnnd_aten_per_axis(c, 1, i, 0) - 1;

		factors[i] =
			n_gaps > 0 && dims[2 + i] > 1 ? (double)n_gaps / (double)(dims[2 + i] - 1) : XNND_MAX_ELEMENTS;
	}
	return resize(c, &options, factors);
}

static uint32_t grid_sample(const struct xnnd_aten *c)
{
	static const enum xnnd_resize_mode modes[] = { XNND_RESIZE_LINEAR, XNND_RESIZE_NEAREST, XNND_RESIZE_CUBIC };
	uint64_t mode = (uint64_t)xnnd_aten_int(c, 2, 0), padding = (uint64_t)xnnd_aten_int(c, 3, 0);

	if (!xnnd_aten_need(c, mode < XNND_COUNT(modes) && padding <= XNND_OUTSIDE_REFLECTION, "known modes"))
		return XNND_NO_VALUE;

	struct xnnd_grid_options options = { modes[mode], (enum xnnd_grid_padding)padding, xnnd_aten_int(c, 4, 0) };

	return xnnd_build_grid_sample(c->b, xnnd_aten_widened(c, 0), xnnd_aten_widened(c, 1), &options);
}

const struct xnnd_aten_op xnnd_aten_windows[] = {
	{ "aten::_adaptive_avg_pool2d.out", "TN", adaptive_pool, 2 },
	{ "aten::_adaptive_avg_pool3d.out", "TN", adaptive_pool, 3 },
	{ "aten::_upsample_bicubic2d_aa.out", "TNnnn", upsample_antialiased, XNND_RESIZE_CUBIC },
	{ "aten::_upsample_bilinear2d_aa.out", "TNnnn", upsample_antialiased, XNND_RESIZE_LINEAR },
	{ "aten::adaptive_max_pool2d.out", "TN", adaptive_pool, 2 },
	{ "aten::adaptive_max_pool3d.out", "TN", adaptive_pool, 3 },
	{ "aten::avg_pool2d.out", "TNNNnnn", average_pool, 2 },
	{ "aten::avg_pool3d.out", "TNNNnnn", average_pool, 3 },
	{ "aten::convolution.out", "TTtNNNnNn", convolution, 0 },
	{ "aten::grid_sampler_2d.out", "TTnnn", grid_sample, 0 },
	{ "aten::max_pool2d_with_indices.out", "TNNNNn", max_pool, 2 },
	{ "aten::max_pool3d_with_indices.out", "TNNNNn", max_pool, 3 },
	{ "aten::upsample_bilinear2d.vec_out", "TNnN", upsample, XNND_RESIZE_LINEAR },
	{ "aten::upsample_nearest2d.vec_out", "TNN", upsample, XNND_RESIZE_NEAREST },
	{ 0 },
};
