/*
 * winograd.c: convolution with about half the multiplications, by Winograd's method along the rows.
 *
 * Four pixels of a kernel of r taps are the product of two polynomials, which r + 3 points determine. So the input
 * and the weights are evaluated at those points, a gemm multiplies them point by point, and the results are
 * interpolated. A long kernel is cut into pieces of four taps, each a tile further along.
 *
 * Each output then has the whole tile's input in it, and what lies outside its window cancels only as well as floats
 * round. So a tile with a value that dwarfs some output's whole window, or that is not finite, is computed again
 * as plain sums.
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
/*
 * Where sizes differ from run to run, a choice by them would pack the weights again and again, or keep them twice.
 * So small weights nearly always take this form, and large ones, which it would double, never.
 */
#define MIN_VARYING_ROWS 6
#define MAX_VARYING_WEIGHTS (1 << 20)

/*
 * How much more energy a tile may have than its weakest window: 64 times the amplitude. A value outside a window adds
 * up to 1e-7 of itself to the output, so this keeps that below 1e-5 of the window's own values.
 */
#define MAX_ENERGY_RATIO 4096.0f

/* Small numbers keep the rounding error near a plain convolution's. The last point is infinity. */
static const double places[MAX_POINTS - 1] = { 0, 1, -1, 2, -0.5, -2, 0.5 };

struct winograd_setup {
	const struct xnnd_winograd_kernels *kernels;
	struct xnnd_winograd transform;
	struct xnnd_winograd_direct direct;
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

static int infer_collect(const struct xnnd_call *call, struct xnnd_tensor *out, struct xnnd_error *err XNND_UNUSED)
{
	const struct xnnd_winograd_params *p = call->params;

	*out = (struct xnnd_tensor){ XNND_F32, xnnd_shape_of_params(&p->shape), NULL };
	return 0;
}

/* The points are [points, N, rows, tiles, dilation, C], and their energies [N, rows, tiles, dilation, 2]. */
static int infer_spread(const struct xnnd_call *call, struct xnnd_tensor *out, struct xnnd_error *err)
{
	const int64_t *dims = out[0].shape.dims;
	int rc = infer_collect(call, out, err);

	out[1] = (struct xnnd_tensor){ XNND_F32, XNND_SHAPE(dims[1], dims[2], dims[3], dims[4], 2), NULL };
	return rc;
}

static struct winograd_setup *new_setup(struct xnnd_prepared *prepared, const struct xnnd_shape *image,
					const struct xnnd_shape *points)
{
	struct winograd_setup *s = xnnd_region_alloc(prepared->region, 1, sizeof(*s));

	if (!s)
		return NULL;
	s->kernels = xnnd_winograd_kernels();
	s->transform = (struct xnnd_winograd){ .n_points = points->dims[0],
					       .n_tiles = points->dims[3],
					       .dilation = points->dims[4],
					       .width = image->dims[2],
					       .n_channels = image->dims[3],
					       .point_step = (ptrdiff_t)xnnd_shape_span(points, 1, 6) };
	s->n_rows = xnnd_shape_span(points, 1, 3);
	prepared->setup = s;
	return s;
}

static int prepare_spread(const struct xnnd_call *call, struct xnnd_prepared *prepared)
{
	const struct xnnd_winograd_params *p = call->params;
	struct winograd_setup *s = new_setup(prepared, &call->in[0].shape, &call->out[0].shape);
	double polynomial[MAX_POINTS];

	if (!s)
		return -ENOMEM;
	s->transform.before = p->window.before[1];
	for (int point = 0; point < s->transform.n_points; point++) {
		find_polynomial(polynomial, (int)s->transform.n_points, point);
		for (int i = 0; i < s->transform.n_points; i++)
			s->transform.matrix[point][i] = (float)polynomial[i];
	}
	return 0;
}

static void spread_rows(const void *context, size_t thread XNND_UNUSED, size_t first, size_t end)
{
	const struct xnnd_call *call = context;
	const struct xnnd_winograd_params *p = call->params;
	const struct winograd_setup *s = call->setup;
	const int64_t *in = call->in[0].shape.dims, n_rows = call->out[0].shape.dims[2];
	struct xnnd_winograd transform = s->transform;
	size_t n_tiles = (size_t)(transform.n_tiles * transform.dilation);
	struct xnnd_winograd_energy *energies = call->dst[1];
	float *points = call->dst[0];

	for (size_t row = first; row < end; row++) {
		int64_t y = (int64_t)row % n_rows - p->window.before[0];
		bool is_padding = y < 0 || y >= in[1];
		const float *pixels = call->src[0];

		if (!is_padding)
			pixels += ((int64_t)row / n_rows * in[1] + y) * in[2] * in[3];
		transform.width = is_padding ? 0 : in[2];
		s->kernels->spread(&transform, points + row * n_tiles * (size_t)in[3], energies + row * n_tiles,
				   pixels);
	}
}

static const char *run_spread(const struct xnnd_call *call)
{
	const struct winograd_setup *s = call->setup;

	xnnd_call_ranges(call, spread_rows, call, s->n_rows, xnnd_shape_count(&call->out[0].shape));
	return NULL;
}

static const struct xnnd_op op_spread = {
	.name = "winograd",
	.min_inputs = 1,
	.max_inputs = 1,
	.n_outputs = 2,
	.params_size = sizeof(struct xnnd_winograd_params),
	.infer = infer_spread,
	.prepare = prepare_spread,
	.kernel = run_spread,
};

static int prepare_collect(const struct xnnd_call *call, struct xnnd_prepared *prepared)
{
	const struct xnnd_window *window = &((const struct xnnd_winograd_params *)call->params)->window;
	const int64_t *image = call->in[XNND_WINOGRAD_IMAGE].shape.dims;
	struct winograd_setup *s = new_setup(prepared, &call->out[0].shape, &call->in[0].shape);
	int n_points = (int)call->in[0].shape.dims[0];
	double polynomial[MAX_POINTS];

	if (!s)
		return -ENOMEM;
	s->direct = (struct xnnd_winograd_direct){ .height = image[1],
						   .width = image[2],
						   .n_inputs = image[3],
						   .n_rows = window->size[0],
						   .n_columns = window->size[1],
						   .row_dilation = window->dilation[0],
						   .n_pieces = XNND_DIV_UP(window->size[1], n_points - PIXELS + 1),
						   .panel_width = xnnd_gemm_kernels()->panel_width };
	for (int point = 0; point < n_points; point++) {
		find_polynomial(polynomial, n_points, point);
		for (int i = 0; i < n_points; i++) {
			s->transform.matrix[i][point] = (float)evaluate(n_points, point, i, PIXELS);
			/* A weight is the first output for an input of 1 at its tap. */
			s->direct.recover[i][point] = (float)polynomial[i];
		}
	}
	return 0;
}

/* The energies of two neighbouring tiles. After a row's last tile comes the next row, or the tensor's readable tail. */
typedef float energy_pair __attribute__((vector_size(2 * sizeof(struct xnnd_winograd_energy)), aligned(4), may_alias));
#define TILES_AT_ONCE 8

/* Sums the energies of all that each of a few tiles of outputs is made from, given those of the first row and piece. */
static void sum_energies(struct xnnd_winograd_energy sums[TILES_AT_ONCE], const struct winograd_setup *s,
			 const struct xnnd_winograd_energy *energies)
{
	const struct xnnd_winograd_direct *direct = &s->direct;
	ptrdiff_t row_step =
		direct->row_dilation * (s->transform.n_tiles + direct->n_pieces - 1) * s->transform.dilation;
	energy_pair pairs[TILES_AT_ONCE / 2] = { 0 };

	for (ptrdiff_t piece = direct->n_pieces - 1; piece >= 0; piece--) {
		for (ptrdiff_t row = 0; row < direct->n_rows; row++) {
			const energy_pair *more =
				(const void *)(energies + row * row_step + piece * s->transform.dilation);

#pragma GCC unroll 4
			for (int i = 0; i < TILES_AT_ONCE / 2; i++)
				pairs[i] += more[i];
		}
		/* The last of several pieces may have fewer taps, and so no pixel that is in every window. */
		if (piece > 0 && piece == direct->n_pieces - 1) {
#pragma GCC unroll 4
			for (int i = 0; i < TILES_AT_ONCE / 2; i++)
				pairs[i] = (energy_pair){ 0, pairs[i][1], 0, pairs[i][3] };
		}
	}
	memcpy(sums, pairs, sizeof(pairs));
}

static bool is_safe(float total_energy, float window_energy)
{
	return total_energy < INFINITY && total_energy <= MAX_ENERGY_RATIO * window_energy;
}

static void redo_spoilt_tiles(const struct xnnd_call *call, struct xnnd_winograd_direct *direct,
			      const struct xnnd_finish *finish, int64_t row)
{
	const struct xnnd_window *window = &((const struct xnnd_winograd_params *)call->params)->window;
	const struct winograd_setup *s = call->setup;
	const struct xnnd_winograd *transform = &s->transform;
	const int64_t *spread = call->in[XNND_WINOGRAD_ENERGIES].shape.dims;
	const struct xnnd_winograd_energy *energies = call->src[XNND_WINOGRAD_ENERGIES];
	struct xnnd_winograd_energy sums[TILES_AT_ONCE];
	int64_t image = row / call->out[0].shape.dims[1];
	int64_t y = row % call->out[0].shape.dims[1] * window->stride[0];

	energies += (image * spread[1] + y) * spread[2] * spread[3];
	direct->image = (const float *)call->src[XNND_WINOGRAD_IMAGE] +
			image * direct->height * direct->width * direct->n_inputs;
	direct->top = y - window->before[0];
	for (ptrdiff_t index = 0; index < transform->n_tiles * transform->dilation; index++) {
		if (index % TILES_AT_ONCE == 0)
			sum_energies(sums, s, energies + index);

		struct xnnd_winograd_energy energy = sums[index % TILES_AT_ONCE];

		if (is_safe(energy.total, energy.shared))
			continue;

		ptrdiff_t first =
			index / transform->dilation * PIXELS * transform->dilation + index % transform->dilation;

		/* The shared pixel may be padding, or merely dark, so look at the windows themselves. */
		direct->left = first - window->before[1];
		if (first < transform->width && !is_safe(energy.total, s->kernels->weakest(transform, direct, first)))
			s->kernels->redo(transform, direct, finish, first);
	}
}

static void collect_rows(const void *context, size_t thread XNND_UNUSED, size_t first, size_t end)
{
	const struct xnnd_call *call = context;
	const struct winograd_setup *s = call->setup;
	struct xnnd_winograd_direct direct = s->direct;
	size_t points_per_row = (size_t)s->transform.point_step / s->n_rows;
	size_t outputs_per_row = (size_t)(s->transform.width * s->transform.n_channels);

	direct.weights = call->src[XNND_PACKED_WEIGHTS];
	for (size_t row = first; row < end; row++) {
		struct xnnd_finish finish = xnnd_finish_of(call, row * outputs_per_row, 0);

		s->kernels->collect(&s->transform, &finish, (const float *)call->src[0] + row * points_per_row);
		redo_spoilt_tiles(call, &direct, &finish, (int64_t)row);
	}
}

static const char *run_collect(const struct xnnd_call *call)
{
	const struct winograd_setup *s = call->setup;

	xnnd_call_ranges(call, collect_rows, call, s->n_rows, xnnd_shape_count(&call->out[0].shape));
	return NULL;
}

const struct xnnd_op xnnd_op_winograd = {
	.name = "winograd",
	.min_inputs = 2,
	.max_inputs = XNND_WINOGRAD_N_INPUTS,
	.params_size = sizeof(struct xnnd_winograd_params),
	.infer = infer_collect,
	.prepare = prepare_collect,
	.kernel = run_collect,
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

static bool has_enough_rows(const struct xnnd_builder *b, uint32_t weights, size_t n_rows)
{
	if (!b->options.sizes_vary)
		return n_rows >= MIN_ROWS;
	return n_rows >= MIN_VARYING_ROWS && xnnd_build_count(b, weights) <= MAX_VARYING_WEIGHTS;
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
	    !has_enough_rows(b, in[1], xnnd_shape_span(&products, 1, 5)))
		return XNND_NO_VALUE;

	int64_t lanes = (int64_t)xnnd_gemm_kernels()->lanes, row_size = (int64_t)xnnd_shape_span(&spread, 3, 6);
	int64_t in_vectors = XNND_DIV_UP(n_in, lanes), out_vectors = XNND_DIV_UP(out[3], lanes);
	double cost = (double)xnnd_shape_span(&products, 0, 5) * (xnnd_gemm_cost(w->size[0] * n_pieces, n_in, out[3]) +
								  TRANSFORM_COST * (double)out_vectors) +
		      (double)xnnd_shape_span(&spread, 0, 5) * TRANSFORM_COST * (double)in_vectors;

	if (cost > budget || !xnnd_gemm_prefers_panels(w->size[0] * n_pieces, n_in, out[3]))
		return XNND_NO_VALUE;

	struct xnnd_winograd_params there = { .shape = xnnd_params_of_shape(&spread), .window = *w };
	struct xnnd_winograd_params back = { .finish = xnnd_finish_clamp(p->min, p->max),
					     .shape = xnnd_params_of_shape(result),
					     .window = *w };
	struct xnnd_gemm_params gemm = {
		.shape = xnnd_params_of_shape(&products),
		.groups = { { 1, 1, n_points }, { 0, 0, out[0] * height * row_size } },
		.rows = { { out[0], out[1], n_tiles * dilation },
			  { height * row_size, w->stride[0] * row_size, n_in } },
		.taps = { { 1, w->size[0], n_pieces }, { 0, w->dilation[0] * row_size, dilation * n_in } },
		.depth = n_in,
		.n_channels = out[3],
		.form = XNND_GEMM_PANELS,
	};
	uint32_t weights = xnnd_build_pack(b, transform_weights(b, in[1], n_taps, n_pieces));
	uint32_t inputs[XNND_WINOGRAD_N_INPUTS] = {
		[XNND_PACKED_WEIGHTS] = weights, [XNND_PACKED_BIAS] = in[2], [XNND_WINOGRAD_IMAGE] = in[0]
	};
	uint32_t spread_out[2];

	xnnd_build_node(b, &op_spread, &there, in, 1, spread_out, 2);
	inputs[XNND_PACKED_X] = XNND_BUILD(b, &xnnd_op_gemm, &gemm, spread_out[0], weights);
	inputs[XNND_WINOGRAD_ENERGIES] = spread_out[1];
	return xnnd_build_op(b, &xnnd_op_winograd, &back, inputs, XNND_WINOGRAD_N_INPUTS);
}
