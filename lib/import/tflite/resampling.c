/* resampling.c: resizing pictures. */
#include "lib/import/tflite/operator.h"
#include "lib/ops/elementwise.h"
#include "lib/ops/resize.h"

/* The result's shape, or false. */
static bool read_size(const struct tfl_call *c, struct xnnd_shape *to)
{
	const struct xnnd_shape *from = xnnd_tfl_input_shape(c, 0, 4, 4);

	if (!from)
		return false;
	*to = *from;
	if (xnnd_tfl_read_exactly(c, 1, to->dims + 1, 2) &&
	    (!xnnd_shape_is_valid(to) || !from->dims[1] || !from->dims[2]))
		xnnd_build_fail(c->b, -EINVAL, "%s cannot be resized to %s", xnnd_shape_text(from).text,
				xnnd_shape_text(to).text);
	return xnnd_build_ok(c->b);
}

static void expand_bilinear(const struct tfl_call *c)
{
	struct xnnd_resize_options options = { .mode = XNND_RESIZE_LINEAR, .grid = XNND_GRID_ASYMMETRIC };
	enum xnnd_dtype dtype = xnnd_build_dtype(c->b, c->in[0]);
	struct xnnd_shape to;

	if (!read_size(c, &to))
		return;
	if (c->options->align_corners && c->options->half_pixel)
		xnnd_build_fail(c->b, -EINVAL, "it cannot both align corners and centre pixels");
	if (c->options->align_corners || c->options->half_pixel)
		options.grid = c->options->align_corners ? XNND_GRID_ALIGN_CORNERS : XNND_GRID_HALF_PIXEL;
	memcpy(options.sizes, to.dims, sizeof(options.sizes));

	uint32_t y = xnnd_build_resize(c->b, xnnd_build_cast(c->b, c->in[0], XNND_F32), &options);

	c->out[0] =
		xnnd_build_cast(c->b, xnnd_dtype_is_float(dtype) ? y : xnnd_build_unary(c->b, XNND_ROUND, y), dtype);
}

/* A position on the border between two pixels goes by LiteRT's single-precision arithmetic. */
static uint32_t nearest_along(const struct tfl_call *c, uint32_t x, int axis, int64_t size)
{
	const struct tfl_options *o = c->options;
	int64_t length = xnnd_build_shape(c->b, x)->dims[axis], ends = o->align_corners && size > 1;

	return xnnd_build_nearest(c->b, x, axis, size, o->half_pixel ? 0.5f : 0,
				  (float)(length - ends) / (float)(size - ends), o->align_corners);
}

static void expand_nearest(const struct tfl_call *c)
{
	struct xnnd_shape to;

	if (read_size(c, &to))
		c->out[0] = nearest_along(c, nearest_along(c, c->in[0], 2, to.dims[2]), 1, to.dims[1]);
}

const struct tfl_operator xnnd_tfl_resampling[] = {
	{ TFL_OPERATOR("RESIZE_BILINEAR", expand_bilinear, 2, 2), .ignores_scales = TFL_ALL_TYPES, .steers = TFL_BIT(1),
	  .layout = TFL_LAYOUT(15, TFL_IMPLIED, TFL_IMPLIED, TFL_BOOL(align_corners), TFL_BOOL(half_pixel)) },
	{ TFL_OPERATOR("RESIZE_NEAREST_NEIGHBOR", expand_nearest, 2, 2), .treatment = TFL_MOVES, .steers = TFL_BIT(1),
	  .layout = TFL_LAYOUT(74, TFL_BOOL(align_corners), TFL_BOOL(half_pixel)) },
	{ 0 },
};
