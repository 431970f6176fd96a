/* grid.c: sampling an image at computed positions, and making such positions. */
#include "lib/import/onnx/ops/shared.h"
#include "lib/ops/elementwise.h"
#include "lib/ops/grid-sample.h"
#include "lib/ops/index.h"
#include "lib/ops/matmul.h"
#include "lib/ops/movement.h"
#include "lib/ops/roi-align.h"

#define MAX_AXES 3

static uint32_t grid_sample(struct xnnd_builder *b, const struct onnx_call *c)
{
	/* As the row lists them; each mode has two names but the last. */
	static const enum xnnd_resize_mode modes[] = { XNND_RESIZE_LINEAR, XNND_RESIZE_CUBIC, XNND_RESIZE_NEAREST };
	struct xnnd_grid_options options = {
		.mode = modes[onnx_int(c, "mode", 0) / 2],
		.padding = (enum xnnd_grid_padding)onnx_int(c, "padding_mode", XNND_OUTSIDE_ZEROS),
		.align_corners = onnx_int(c, "align_corners", 0),
	};

	return xnnd_build_grid_sample(b, c->in[0], onnx_widen(b, c->in[1]), &options);
}

static uint32_t affine_grid(struct xnnd_builder *b, const struct onnx_call *c)
{
	struct xnnd_shape size = onnx_read_shape(b, c->in[1]), shape = { size.rank, { size.dims[0] } };
	enum xnnd_dtype dtype = xnnd_build_dtype(b, c->in[0]);
	bool aligned = onnx_int(c, "align_corners", 0);
	uint32_t columns[MAX_AXES + 1];
	int n = size.rank - 2;

	if (!ONNX_REQUIRE(b, n == 2 || n == 3, "its size needs 4 or 5 entries"))
		return XNND_NO_VALUE;
	for (int i = 0; i <= n; i++)
		shape.dims[1 + i] = i < n ? size.dims[2 + i] : 1;
	for (int i = 0; i < n; i++) {
		double step = 2 / XNND_MAX((double)shape.dims[1 + i] - aligned, 1);
		uint32_t ticks =
			xnnd_build_cast(b, xnnd_build_positions(b, shape.dims[1 + i], 1 + i, shape.rank), dtype);

		ticks = xnnd_build_binary_scalar(b, XNND_ADD, xnnd_build_times(b, ticks, step),
						 aligned ? -1 : step / 2 - 1);
		columns[n - 1 - i] = xnnd_build_broadcast(b, ticks, &shape);
	}
	columns[n] = xnnd_build_full(b, dtype, &shape, 1);

	uint32_t points = ONNX_RESHAPE(b, xnnd_build_concat(b, columns, (uint32_t)n + 1, n + 1), size.dims[0],
				       XNND_DIM_OPEN, n + 1);

	shape.dims[n + 1] = n;
	return xnnd_build_reshape(b, xnnd_build_matmul(b, points, xnnd_build_move_axis(b, c->in[0], 2, 1)), &shape);
}

/* Where each tap of each position lies along spatial @axis, from -1 to 1. @offsets is [groups, taps..., positions...,
 * 2]. */
static uint32_t deformed_axis(struct xnnd_builder *b, const struct xnnd_window *window, int axis, int64_t length,
			      uint32_t offsets)
{
	uint32_t at = xnnd_build_pick(b, offsets, 5, axis);
	enum xnnd_dtype dtype = xnnd_build_dtype(b, at);
	uint32_t taps = xnnd_build_iota(b, dtype, window->size[axis], 0, (double)window->dilation[axis]);
	uint32_t centres = xnnd_build_iota(b, dtype, xnnd_window_positions(window, axis, length),
					   0.5 - (double)window->before[axis], (double)window->stride[axis]);

	taps = xnnd_build_along(b, taps, 1 + axis, 5);
	at = xnnd_build_plus(b, at, xnnd_build_plus(b, taps, xnnd_build_along(b, centres, 3 + axis, 5)));
	return xnnd_build_binary_scalar(b, XNND_SUB, xnnd_build_times(b, at, 2 / (double)length), 1);
}

/* Samples the image for every tap, and then sums over the channels and taps with a pointwise convolution. */
static uint32_t deform_conv(struct xnnd_builder *b, const struct onnx_call *c)
{
	struct xnnd_conv_options options = onnx_conv_options(b, c, c->in[0], c->in[1]);
	const struct xnnd_window window = options.window;
	const int64_t *dims = xnnd_build_shape(b, c->in[0])->dims, *size = window.size;
	int64_t groups = onnx_positive(b, c, "offset_group", 1), n = dims[0] * groups, taps = size[0] * size[1];

	if (!onnx_require_rank(b, c->in[0], 4, 4))
		return XNND_NO_VALUE;

	int64_t h = xnnd_window_positions(&window, 0, dims[2]), w = xnnd_window_positions(&window, 1, dims[3]);
	uint32_t offsets = ONNX_RESHAPE(b, onnx_widen(b, c->in[2]), n, size[0], size[1], 2, h, w), grid[2];

	if (!xnnd_build_ok(b))
		return XNND_NO_VALUE;
	for (int axis = 0; axis < 2; axis++)
		grid[1 - axis] =
			deformed_axis(b, &window, axis, dims[2 + axis], xnnd_build_move_axis(b, offsets, 3, 5));

	uint32_t x = ONNX_RESHAPE(b, c->in[0], n, dims[1] / groups, dims[2], dims[3]);

	x = xnnd_build_grid_sample(b, x, ONNX_RESHAPE(b, xnnd_build_stack(b, grid, 2, 5), n, taps, h * w, 2),
				   &(struct xnnd_grid_options){ XNND_RESIZE_LINEAR, XNND_OUTSIDE_ZEROS, false });
	if (c->in[4])
		x = xnnd_build_binary(b, XNND_MUL, x, ONNX_RESHAPE(b, c->in[4], n, 1, taps, h * w));
	options.window = xnnd_window_unit();
	return xnnd_build_conv(b, ONNX_RESHAPE(b, x, dims[0], XNND_DIM_OPEN, h, w),
			       ONNX_RESHAPE(b, c->in[1], onnx_dim(b, c->in[1], 0), XNND_DIM_OPEN, 1, 1), c->in[3],
			       &options);
}

/* Before opset 16 there was no choice, and pixels were not centred. */
static uint32_t roi_align(struct xnnd_builder *b, const struct onnx_call *c)
{
	int64_t samples = onnx_int(c, "sampling_ratio", 0);
	struct xnnd_roi_align_params params = {
		.bins = { (int32_t)onnx_positive(b, c, "output_height", 1),
			  (int32_t)onnx_positive(b, c, "output_width", 1) },
		.samples = samples > 0 ? (int32_t)onnx_positive(b, c, "sampling_ratio", 0) : 0,
		.half_pixel = (int32_t)onnx_int(c, "coordinate_transformation_mode", c->node->opset >= 16),
		.takes_max = (int32_t)onnx_int(c, "mode", 0),
		.scale = onnx_float(c, "spatial_scale", 1),
	};

	if (!onnx_require_rank(b, c->in[0], 4, 4))
		return XNND_NO_VALUE;
	return xnnd_build_roi_align(b, c->in[0], c->in[1], c->in[2], &params);
}

#define ROI_ATTRIBUTES \
	"coordinate_transformation_mode:s=output_half_pixel|half_pixel mode:s=avg|max output_height:i " \
	"output_width:i sampling_ratio:i spatial_scale:f"
#define SAMPLE_ATTRIBUTES \
	"align_corners:i mode:s=linear|bilinear|cubic|bicubic|nearest padding_mode:s=zeros|border|reflection"

const struct onnx_operator onnx_grid_operators[] = {
	{ ONNX_ROW("AffineGrid", "ds", affine_grid, "align_corners:i") },
	{ ONNX_ROW("DeformConv", "ddd|dd", deform_conv,
		   "dilations:I group:i kernel_shape:I offset_group:i pads:I strides:I") },
	{ ONNX_ROW("GridSample", "dd", grid_sample, SAMPLE_ATTRIBUTES) },
	{ ONNX_ROW("RoiAlign", "ddd", roi_align, ROI_ATTRIBUTES) },
	{ ONNX_CONTRIB("GridSample", "dd", grid_sample, SAMPLE_ATTRIBUTES) },
	{ 0 },
};
