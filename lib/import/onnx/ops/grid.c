/* grid.c: sampling an image at computed positions, and making such positions. */
#include "lib/import/onnx/operator.h"
#include "lib/ops/elementwise.h"
#include "lib/ops/grid-sample.h"
#include "lib/ops/matmul.h"
#include "lib/ops/movement.h"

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
		uint32_t ticks = xnnd_build_cast(b, onnx_positions(b, shape.dims[1 + i], 1 + i, shape.rank), dtype);

		ticks = xnnd_build_binary_scalar(b, XNND_ADD, onnx_scale(b, ticks, step), aligned ? -1 : step / 2 - 1);
		columns[n - 1 - i] = xnnd_build_broadcast(b, ticks, &shape);
	}
	columns[n] = xnnd_build_full(b, dtype, &shape, 1);

	uint32_t points = ONNX_RESHAPE(b, xnnd_build_concat(b, columns, (uint32_t)n + 1, n + 1), size.dims[0],
				       XNND_DIM_OPEN, n + 1);

	shape.dims[n + 1] = n;
	return xnnd_build_reshape(b, xnnd_build_matmul(b, points, xnnd_build_move_axis(b, c->in[0], 2, 1)), &shape);
}

#define SAMPLE_ATTRIBUTES \
	"align_corners:i mode:s=linear|bilinear|cubic|bicubic|nearest padding_mode:s=zeros|border|reflection"

const struct onnx_operator onnx_grid_operators[] = {
	{ ONNX_ROW("AffineGrid", "ds", affine_grid, "align_corners:i") },
	{ ONNX_ROW("GridSample", "dd", grid_sample, SAMPLE_ATTRIBUTES) },
	{ ONNX_CONTRIB("GridSample", "dd", grid_sample, SAMPLE_ATTRIBUTES) },
	{ 0 },
};
