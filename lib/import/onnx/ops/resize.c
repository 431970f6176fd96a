/* resize.c: Resize, and the Upsample that it replaced. */
#include "lib/ops/resize.h"

#include <math.h>
#include <string.h>

#include "lib/import/onnx/operator.h"

/* As the row lists them. */
enum aspect_policy {
	STRETCH,
	NOT_LARGER,
	NOT_SMALLER
};

static void set_size(struct xnnd_builder *b, struct xnnd_resize_options *options, int axis, double size, double scale)
{
	if (ONNX_REQUIRE(b, size >= 0 && size <= XNND_MAX_ELEMENTS && scale >= 0,
			 "a scale or a size is out of range")) {
		options->sizes[axis] = (int64_t)size;
		options->scales[axis] = scale;
	}
}

static void apply_scales(struct xnnd_builder *b, const struct onnx_list *axes, const double *scales,
			 struct xnnd_resize_options *options)
{
	for (int i = 0; i < axes->n; i++) {
		int axis = (int)axes->at[i];

		/* In single precision, as ONNX infers the shape. */
		if (scales[i] != 1)
			set_size(b, options, axis, floorf((float)options->sizes[axis] * (float)scales[i]),
				 scales[i] > 0 ? scales[i] : -1);
	}
}

static void apply_sizes(struct xnnd_builder *b, const struct onnx_list *axes, const double *sizes,
			enum aspect_policy policy, struct xnnd_resize_options *options)
{
	/* ONNX Runtime divides by the ratio in float32, which decides the pixel for a position on a border. */
	bool rounds_ratio = options->mode == XNND_RESIZE_NEAREST && options->grid != XNND_GRID_ALIGN_CORNERS &&
			    options->grid != XNND_GRID_HALF_PIXEL_SYMMETRIC;
	double scale = policy == NOT_LARGER ? INFINITY : 0;

	for (int i = 0; policy != STRETCH && i < axes->n; i++) {
		double ratio = sizes[i] / (double)XNND_MAX(options->sizes[axes->at[i]], 1);

		scale = policy == NOT_LARGER ? fmin(scale, ratio) : fmax(scale, ratio);
	}
	for (int i = 0; i < axes->n; i++) {
		int axis = (int)axes->at[i];
		double length = (double)options->sizes[axis];

		if (policy == STRETCH)
			set_size(b, options, axis, sizes[i], rounds_ratio && length ? (float)(sizes[i] / length) : 0);
		else
			set_size(b, options, axis, round(scale * length), scale);
	}
}

/*
 * Scales that change no length at all copy the input. Once one length changes, every scale moves its samples, except
 * with antialiasing, which takes each axis by itself.
 */
static void ignore_idle_scales(const struct xnnd_shape *shape, struct xnnd_resize_options *options)
{
	bool changes_any = memcmp(options->sizes, shape->dims, (size_t)shape->rank * sizeof(*shape->dims)) != 0;

	for (int i = 0; i < shape->rank; i++)
		if (options->sizes[i] == shape->dims[i] && (!changes_any || options->antialias))
			options->scales[i] = 0;
}

static void read_target(struct xnnd_builder *b, const struct onnx_call *c, uint32_t scales, uint32_t sizes,
			struct xnnd_resize_options *options)
{
	const struct onnx_attribute *listed = onnx_attribute(c->node, "scales");
	const struct xnnd_shape *shape = xnnd_build_shape(b, c->in[0]);
	struct onnx_list axes = onnx_list(b, c, "axes", XNND_NO_VALUE);
	bool has_scales = scales && xnnd_build_count(b, scales), has_sizes = sizes && xnnd_build_count(b, sizes);
	double values[XNND_MAX_RANK];

	onnx_resolve_axes(b, &axes, shape->rank);
	if (!ONNX_REQUIRE(b, has_scales + has_sizes + (listed != NULL) == 1, "it needs either scales or sizes"))
		return;

	size_t n =
		listed ? listed->count : xnnd_build_read_doubles(b, has_sizes ? sizes : scales, values, XNND_MAX_RANK);

	if (!ONNX_REQUIRE(b, n == (size_t)axes.n, "%zu scales or sizes do not fit %d axes", n, axes.n))
		return;
	for (size_t i = 0; listed && i < n; i++)
		values[i] = listed->reals[i];
	for (int i = 0; i < shape->rank; i++)
		options->sizes[i] = shape->dims[i];
	if (has_sizes)
		apply_sizes(b, &axes, values, (enum aspect_policy)onnx_int(c, "keep_aspect_ratio_policy", STRETCH),
			    options);
	else
		apply_scales(b, &axes, values, options);
	ignore_idle_scales(shape, options);
}

/* Until opset 11, the nearest element is the one before when an axis grows, and the one after when it shrinks. */
static uint32_t upsample(struct xnnd_builder *b, const struct onnx_call *c)
{
	struct xnnd_resize_options grow = { .mode = onnx_int(c, "mode", 0) ? XNND_RESIZE_LINEAR : XNND_RESIZE_NEAREST,
					    .grid = XNND_GRID_ASYMMETRIC,
					    .rounding = XNND_ALWAYS_FLOOR };

	read_target(b, c, c->in[1], XNND_NO_VALUE, &grow);

	struct xnnd_resize_options shrink = grow;

	shrink.rounding = XNND_ALWAYS_CEIL;
	for (int i = 0; i < xnnd_build_rank(b, c->in[0]); i++) {
		if (grow.scales[i] < 1) {
			grow.scales[i] = 0;
		} else {
			shrink.scales[i] = 0;
			shrink.sizes[i] = onnx_dim(b, c->in[0], i);
		}
	}
	return xnnd_build_resize(b, xnnd_build_resize(b, c->in[0], &shrink), &grow);
}

/* The region of interest and extrapolation_value belong to tf_crop_and_resize alone, which is refused. */
static uint32_t resize(struct xnnd_builder *b, const struct onnx_call *c)
{
	struct xnnd_resize_options options = {
		.mode = (enum xnnd_resize_mode)onnx_int(c, "mode", XNND_RESIZE_NEAREST),
		.grid = (enum xnnd_resize_grid)onnx_int(c, "coordinate_transformation_mode", XNND_GRID_HALF_PIXEL),
		.rounding = (enum xnnd_resize_rounding)onnx_int(c, "nearest_mode", XNND_PREFER_FLOOR),
		.cubic_a = onnx_float(c, "cubic_coeff_a", -0.75f),
		.exclude_outside = onnx_int(c, "exclude_outside", 0),
		.antialias = onnx_int(c, "antialias", 0),
	};

	if (c->node->opset < 11)
		return upsample(b, c);
	read_target(b, c, c->in[2], c->in[3], &options);
	return xnnd_build_resize(b, c->in[0], &options);
}

/* The choices are in the order of the enums in lib/ops/resize.h. */
#define RESIZE_ATTRIBUTES \
	"mode:s=nearest|linear|cubic nearest_mode:s=round_prefer_floor|round_prefer_ceil|floor|ceil " \
	"coordinate_transformation_mode:s=half_pixel|half_pixel_symmetric|pytorch_half_pixel|align_corners|" \
	"asymmetric|" \
	"tf_half_pixel_for_nn keep_aspect_ratio_policy:s=stretch|not_larger|not_smaller axes:I antialias:i " \
	"cubic_coeff_a:f exclude_outside:i extrapolation_value:f"

const struct onnx_operator onnx_resize_operators[] = {
	{ ONNX_ROW("Resize", "d|sss", resize, RESIZE_ATTRIBUTES) },
	{ ONNX_ROW("Upsample", "d|s", upsample, "mode:s=nearest|linear|bilinear scales:F"), .since = 7 },
	{ 0 },
};
