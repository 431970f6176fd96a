/* grid.c: sampling an image at computed positions, as a weighted sum of gathers. */
#include "lib/import/onnx/operator.h"
#include "lib/ops/elementwise.h"
#include "lib/ops/index.h"
#include "lib/ops/matmul.h"
#include "lib/ops/movement.h"

#define MAX_AXES 3
#define MAX_TAPS 4

/* As the row lists them; each mode has two names but the last. */
enum mode {
	LINEAR,
	CUBIC,
	NEAREST
};

enum padding {
	ZEROS,
	BORDER,
	REFLECTION
};

/* One spatial axis: for each tap, the position that it reads and its weight. */
struct axis {
	double length;
	uint32_t positions[MAX_TAPS], weights[MAX_TAPS];
};

static uint32_t clamp(struct xnnd_builder *b, uint32_t x, double low, double high)
{
	return xnnd_build_binary_scalar(b, XNND_MINIMUM, xnnd_build_binary_scalar(b, XNND_MAXIMUM, x, low), high);
}

static uint32_t line(struct xnnd_builder *b, uint32_t x, double slope, double offset)
{
	return xnnd_build_binary_scalar(b, XNND_ADD, onnx_scale(b, x, slope), offset);
}

/* Brings positions that lie outside the axis back within it, as the padding mode does. */
static uint32_t bring_inside(struct xnnd_builder *b, const struct onnx_call *c, uint32_t x, double length)
{
	double margin = onnx_int(c, "align_corners", 0) ? 0 : 0.5, span = length - 1 + 2 * margin;

	if (onnx_int(c, "padding_mode", ZEROS) == REFLECTION && span > 0) {
		x = xnnd_build_binary_scalar(b, XNND_MOD, line(b, x, 1, margin), 2 * span);
		x = line(b, xnnd_build_unary(b, XNND_ABS, line(b, x, 1, -span)), -1, span - margin);
	}
	return clamp(b, x, 0, length - 1);
}

/* Keys' kernel with a = -0.75, at a distance @d below 1, or with @outer from 1 to 2. */
static uint32_t cubic_weight(struct xnnd_builder *b, uint32_t d, bool outer)
{
	static const double terms[2][4] = { { 1.25, -2.25, 0, 1 }, { -0.75, 3.75, -6, 3 } };
	uint32_t y = line(b, d, terms[outer][0], terms[outer][1]);

	for (int i = 2; i < 4; i++)
		y = line(b, xnnd_build_binary(b, XNND_MUL, y, d), 1, terms[outer][i]);
	return y;
}

static void find_taps(struct xnnd_builder *b, const struct onnx_call *c, uint32_t unit, int n_taps, struct axis *axis)
{
	double length = axis->length;
	uint32_t x = line(b, unit, (length - (onnx_int(c, "align_corners", 0) != 0)) / 2, (length - 1) / 2);
	uint32_t base = xnnd_build_unary(b, n_taps == 1 ? XNND_ROUND : XNND_FLOOR, x);

	for (int tap = 0; tap < n_taps; tap++) {
		uint32_t at = line(b, base, 1, n_taps == MAX_TAPS ? tap - 1 : tap),
			 inside = bring_inside(b, c, at, length);
		uint32_t distance = xnnd_build_unary(b, XNND_ABS, xnnd_build_binary(b, XNND_SUB, x, at));
		uint32_t weight = xnnd_build_scalar(b, xnnd_build_dtype(b, x), 1);

		if (n_taps > 1)
			weight = n_taps == 2 ? line(b, distance, -1, 1)
					     : cubic_weight(b, distance, tap == 0 || tap == 3);
		if (onnx_int(c, "padding_mode", ZEROS) == ZEROS)
			weight = xnnd_build_select(b, xnnd_build_binary(b, XNND_EQUAL, at, inside), weight,
						   xnnd_build_scalar(b, xnnd_build_dtype(b, x), 0));
		axis->positions[tap] = xnnd_build_cast(b, inside, XNND_I32);
		axis->weights[tap] = weight;
	}
}

/* The part of the result that one tap of each axis gives. The digits of @choice, in base @n_taps, say which. */
static uint32_t sample(struct xnnd_builder *b, uint32_t pixels, const struct axis *axes, int n_axes, int n_taps,
		       int choice)
{
	uint32_t position = axes[0].positions[choice % n_taps], weight = axes[0].weights[choice % n_taps];

	for (int i = 1; i < n_axes; i++) {
		choice /= n_taps;
		position =
			onnx_add_bias(b, onnx_scale(b, position, axes[i].length), axes[i].positions[choice % n_taps]);
		weight = xnnd_build_binary(b, XNND_MUL, weight, axes[i].weights[choice % n_taps]);
	}
	weight = xnnd_build_unsqueeze(b, xnnd_build_cast(b, weight, xnnd_build_dtype(b, pixels)),
				      xnnd_build_rank(b, weight));
	return xnnd_build_binary(b, XNND_MUL, xnnd_build_gather(b, pixels, position, 1, 1), weight);
}

static uint32_t grid_sample(struct xnnd_builder *b, const struct onnx_call *c)
{
	static const int taps[] = { [LINEAR] = 2, [CUBIC] = MAX_TAPS, [NEAREST] = 1 };
	int rank = xnnd_build_rank(b, c->in[0]), n = rank - 2, n_taps = taps[onnx_int(c, "mode", 0) / 2], n_choices = 1;
	uint32_t y = XNND_NO_VALUE, grid = onnx_widen(b, c->in[1]);
	struct axis axes[MAX_AXES] = { 0 };

	if (!onnx_require_rank(b, c->in[0], 3, 2 + MAX_AXES) || !onnx_require_rank(b, grid, rank, rank) ||
	    !ONNX_REQUIRE(b, onnx_dim(b, grid, -1) == n, "the grid needs %d coordinates", n) ||
	    !ONNX_REQUIRE(b, n_taps == 1 || xnnd_dtype_is_float(xnnd_build_dtype(b, c->in[0])),
			  "only floats are interpolated"))
		return XNND_NO_VALUE;

	uint32_t pixels = ONNX_RESHAPE(b, xnnd_build_move_axis(b, c->in[0], 1, rank - 1), onnx_dim(b, c->in[0], 0),
				       XNND_DIM_OPEN, onnx_dim(b, c->in[0], 1));

	for (int i = 0; i < n; i++, n_choices *= n_taps) {
		axes[i].length = (double)onnx_dim(b, c->in[0], 2 + i);
		find_taps(b, c, onnx_pick(b, grid, rank - 1, n - 1 - i), n_taps, &axes[i]);
	}
	for (int choice = 0; choice < n_choices; choice++)
		y = onnx_add_bias(b, sample(b, pixels, axes, n, n_taps, choice), y);
	return xnnd_build_move_axis(b, y, rank - 1, 1);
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

		columns[n - 1 - i] = xnnd_build_broadcast(b, line(b, ticks, step, aligned ? -1 : step / 2 - 1), &shape);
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
