/*
 * winograd.c: convolution with about half the multiplications, by Winograd's method along the rows.
 *
 * Four pixels of a kernel of r taps are the product of two polynomials, which r + 3 points determine. So the input
 * and the weights are evaluated at those points, a gemm multiplies them point by point, and the results are
 * interpolated. A long kernel is cut into pieces of four taps, each a tile further along.
 */
#include "lib/kernels/winograd.h"

#include <math.h>
#include <string.h>

#include "lib/kernels/gemm.h"
#include "lib/ops/along.h"
#include "lib/ops/conv.h"
#include "lib/ops/elementwise.h"
#include "lib/ops/pad.h"
#include "lib/tuned/packed.h"

#define PIXELS XNND_WINOGRAD_PIXELS
#define MAX_POINTS XNND_WINOGRAD_MAX_POINTS
#define MIN_ROWS 48	  /* of each gemm: with fewer, reading the larger weights costs more than is saved */
#define TRANSFORM_COST 16 /* of one vector, in multiply-adds */

/* Small numbers keep the rounding error near a plain convolution's. The last point is infinity. */
static const double places[MAX_POINTS - 1] = { 0, 1, -1, 2, -0.5, -2, 0.5 };

struct winograd_setup {
	const struct xnnd_winograd_kernels *kernels;
	struct xnnd_winograd transform;
	size_t n_rows;
};

/* The coefficients of the product of (x - place) over all finite places but that of @point. */
static void find_polynomial(double *coefficients, int n_points, int point)
{
	memset(coefficients, 0, MAX_POINTS * sizeof(*coefficients));
	coefficients[0] = 1;
	for (int other = 0; other < n_points - 1; other++)
		for (int i = MAX_POINTS - 1; other != point && i >= 0; i--)
			coefficients[i] = (i ? coefficients[i - 1] : 0) - places[other] * coefficients[i];
}

/* What coefficient @i of @n adds to a polynomial's value at @point. */
static double evaluate(int n_points, int point, int i, int n)
{
	return point == n_points - 1 ? i == n - 1 : pow(places[point], i);
}

static int infer_transform(const struct xnnd_call *call, struct xnnd_tensor *out, struct xnnd_error *err XNND_UNUSED)
{
	*out = (struct xnnd_tensor){ XNND_F32,
				     xnnd_shape_of_params(&((const struct xnnd_winograd_params *)call->params)->shape),
				     NULL };
	return 0;
}

/* One of the node's tensors is an image [N, H, W, C], and the other is [points, N, rows, tiles, dilation, C]. */
static int prepare_transform(const struct xnnd_call *call, struct xnnd_prepared *prepared)
{
	bool spreads = call->out[0].shape.rank == 6;
	const struct xnnd_shape *image = spreads ? &call->in[0].shape : &call->out[0].shape;
	const struct xnnd_shape *points = spreads ? &call->out[0].shape : &call->in[0].shape;
	struct winograd_setup *s = xnnd_region_alloc(prepared->region, 1, sizeof(*s));
	int n_points = (int)points->dims[0];
	double polynomial[MAX_POINTS];

	if (!s)
		return -ENOMEM;
	s->kernels = xnnd_winograd_kernels();
	s->transform = (struct xnnd_winograd){ n_points,
					       points->dims[3],
					       points->dims[4],
					       ((const struct xnnd_winograd_params *)call->params)->before[1],
					       image->dims[2],
					       image->dims[3],
					       .point_step = (ptrdiff_t)xnnd_shape_span(points, 1, 6) };
	s->n_rows = xnnd_shape_span(points, 1, 3);

	for (int point = 0; point < n_points; point++) {
		find_polynomial(polynomial, n_points, point);
		for (int i = 0; i < n_points; i++)
			if (spreads)
				s->transform.matrix[point][i] = (float)polynomial[i];
			else
				s->transform.matrix[i][point] = (float)evaluate(n_points, point, i, PIXELS);
	}
	prepared->setup = s;
	return 0;
}

static void transform_rows(const void *context, size_t thread XNND_UNUSED, size_t first, size_t end)
{
	const struct xnnd_call *call = context;
	const struct winograd_setup *s = call->setup;
	const int64_t *in = call->in[0].shape.dims, *out = call->out[0].shape.dims;
	struct xnnd_winograd transform = s->transform;
	size_t row_size = (size_t)transform.point_step / s->n_rows,
	       image_row_size = (size_t)(transform.width * transform.n_channels);

	for (size_t row = first; row < end; row++) {
		if (call->out[0].shape.rank == 4) {
			struct xnnd_finish finish = xnnd_finish_of(call, row * image_row_size, 0);

			s->kernels->collect(&transform, &finish, (const float *)call->src[0] + row * row_size);
			continue;
		}

		int64_t y = (int64_t)row % out[2] - ((const struct xnnd_winograd_params *)call->params)->before[0];
		bool is_padding = y < 0 || y >= in[1];

		transform.width = is_padding ? 0 : s->transform.width;
		s->kernels->spread(
			&transform, (float *)call->dst[0] + row * row_size,
			(const float *)call->src[0] +
				(is_padding ? 0 : (size_t)((int64_t)row / out[2] * in[1] + y) * image_row_size));
	}
}

static const char *run_transform(const struct xnnd_call *call)
{
	const struct winograd_setup *s = call->setup;

	xnnd_call_ranges(call, transform_rows, call, s->n_rows, xnnd_shape_count(&call->out[0].shape));
	return NULL;
}

const struct xnnd_op xnnd_op_winograd = {
	.name = "winograd",
	.min_inputs = 1,
	.max_inputs = XNND_PACKED_N_INPUTS,
	.params_size = sizeof(struct xnnd_winograd_params),
	.infer = infer_transform,
	.prepare = prepare_transform,
	.kernel = run_transform,
};

/* From [O, height, width, I] to [points, O, height * pieces * I]. */
static uint32_t transform_weights(struct xnnd_builder *b, uint32_t weights, int n_taps, int64_t n_pieces)
{
	const int64_t *dims = xnnd_build_shape(b, weights)->dims;
	struct xnnd_pad_params pad = { .mode = XNND_PAD_CONSTANT, .after[2] = n_taps * n_pieces - dims[2] };
	int n_points = n_taps + PIXELS - 1;
	uint32_t sum = XNND_NO_VALUE;

	weights = xnnd_build_reshape(b, xnnd_build_pad(b, weights, &pad, XNND_NO_VALUE),
				     &XNND_SHAPE(XNND_DIM_OPEN, n_taps, dims[3]));
	for (int tap = 0; tap < n_taps; tap++) {
		float factors[MAX_POINTS];

		for (int point = 0; point < n_points; point++) {
			double factor = evaluate(n_points, point, tap, n_taps);

			for (int other = 0; point < n_points - 1 && other < n_points - 1; other++)
				factor /= other == point ? 1 : places[point] - places[other];
			factors[point] = (float)factor;
		}

		uint32_t term =
			xnnd_build_binary(b, XNND_MUL, xnnd_build_narrow(b, weights, 1, tap, 1),
					  xnnd_build_constant(b, XNND_F32, &XNND_SHAPE(n_points, 1, 1, 1), factors));

		sum = tap ? xnnd_build_binary(b, XNND_ADD, sum, term) : term;
	}
	return xnnd_build_reshape(b, sum, &XNND_SHAPE(n_points, dims[0], XNND_DIM_OPEN));
}

uint32_t xnnd_build_winograd(struct xnnd_builder *b, const struct xnnd_conv_params *p, const uint32_t *in,
			     const struct xnnd_shape *result, double budget)
{
	const struct xnnd_window *w = &p->window;
	const int64_t *out = result->dims, n_in = xnnd_build_shape(b, in[0])->dims[3], dilation = w->dilation[1];
	int n_taps = w->size[1] + PIXELS - 1 <= MAX_POINTS ? (int)w->size[1] : PIXELS, n_points = n_taps + PIXELS - 1;
	int64_t n_pieces = XNND_DIV_UP(w->size[1], n_taps), n_tiles = XNND_DIV_UP(out[2], PIXELS * dilation);
	int64_t height = (out[1] - 1) * w->stride[0] + xnnd_window_extent(w, 0);
	struct xnnd_shape spread = XNND_SHAPE(n_points, out[0], height, n_tiles + n_pieces - 1, dilation, n_in);
	struct xnnd_shape products = XNND_SHAPE(n_points, out[0], out[1], n_tiles, dilation, out[3]);

	if (p->exact || p->groups != 1 || w->stride[1] != 1 || n_points < XNND_WINOGRAD_MIN_POINTS ||
	    !xnnd_build_is_constant(b, in[1]) || !xnnd_shape_is_valid(&spread) || !xnnd_shape_is_valid(&products) ||
	    xnnd_shape_span(&products, 1, 5) < MIN_ROWS)
		return XNND_NO_VALUE;

	int64_t lanes = (int64_t)xnnd_gemm_kernels()->lanes, row_size = (int64_t)xnnd_shape_span(&spread, 3, 6);
	int64_t in_vectors = XNND_DIV_UP(n_in, lanes), out_vectors = XNND_DIV_UP(out[3], lanes);
	double cost = (double)xnnd_shape_span(&products, 0, 5) * (xnnd_gemm_cost(w->size[0] * n_pieces, n_in, out[3]) +
								  TRANSFORM_COST * (double)out_vectors) +
		      (double)xnnd_shape_span(&spread, 0, 5) * TRANSFORM_COST * (double)in_vectors;

	if (cost > budget)
		return XNND_NO_VALUE;

	struct xnnd_winograd_params there = { .shape = xnnd_params_of_shape(&spread),
					      .before = { w->before[0], w->before[1] } };
	struct xnnd_winograd_params back = { .finish = xnnd_finish_clamp(p->min, p->max),
					     .shape = xnnd_params_of_shape(result) };
	struct xnnd_gemm_params gemm = {
		.shape = xnnd_params_of_shape(&products),
		.groups = { { 1, 1, n_points }, { 0, 0, out[0] * height * row_size } },
		.rows = { { out[0], out[1], n_tiles * dilation },
			  { height * row_size, w->stride[0] * row_size, n_in } },
		.taps = { { 1, w->size[0], n_pieces }, { 0, w->dilation[0] * row_size, dilation * n_in } },
		.depth = n_in,
		.n_channels = out[3],
	};
	uint32_t x = XNND_BUILD(b, &xnnd_op_winograd, &there, in[0]);

	x = xnnd_build_gemm(b, &gemm, x, transform_weights(b, in[1], n_taps, n_pieces), XNND_NO_VALUE);
	return XNND_BUILD(b, &xnnd_op_winograd, &back, x, XNND_NO_VALUE, in[2]);
}
