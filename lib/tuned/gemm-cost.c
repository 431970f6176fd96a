/*
 * gemm-cost.c: what a product costs with each kernel on this processor, and the choices that follow.
 *
 * The unit is the time of one multiply-add of a vector, at the core's peak.
 */
#include <math.h>
#include <stdatomic.h>

#include "lib/kernels/cpu.h"
#include "lib/kernels/paired.h"
#include "lib/ops/copy.h"
#include "lib/ops/lower.h"
#include "lib/tuned/packed.h"

#define MAX_UNPACKED_ROWS 2
/* So many are balanced however few the rows are, or a model that is run on few and on many would hold them twice. */
#define MIN_SHARED_WEIGHTS (1 << 17)

#define MIN_PAIRED_INSIDE 0.6 /* of the taps, that are not padding */
#define PAIRED_SHARE 0.83     /* of the plain kernel's time */
#define GATHER_COST 9	      /* of a vector of terms; a row costs as much as five more */

/* XNNPACK's tile, in rows and vectors, and what our kernels take for the same arithmetic. On Arm it has assembly. */
static const struct {
	int64_t rows, vectors;
	double our_time;
} xnnpack[XNND_N_ISAS] = {
	[XNND_ISA_BASE] = { 6, 2, 1.15 },
	[XNND_ISA_AVX2] = { 5, 2, 0.95 },
	[XNND_ISA_AVX512] = { 7, 2, 0.95 },
};

static atomic_bool prefers_xnnpack;

static int64_t count_lanes(void)
{
	return (int64_t)xnnd_gemm_kernels()->lanes;
}

/* A tile of one vector needs a load for each multiply-add. */
static double panel_cost(int64_t n_taps, int64_t depth, int64_t n_channels)
{
	int64_t vectors = XNND_DIV_UP(n_channels, count_lanes());

	return (double)n_taps * ((double)depth + 0.5) * (vectors == 1 ? 1.4 : (double)vectors) + (double)vectors * 4 +
	       (n_channels % count_lanes() ? 4 : 0);
}

/* It takes channels two or four at a time, and ends each by adding up a vector. */
static double dot_cost(int64_t n_taps, int64_t depth, int64_t n_channels)
{
	int64_t whole = depth / count_lanes(), computed = n_channels == 1 ? 1 : XNND_ROUND_UP(n_channels, 2);
	int64_t n_tiles = XNND_DIV_UP(n_channels, 4);
	double tap = (n_channels > 2 ? 1.1 : 1.4) * (double)whole + (depth % count_lanes() ? 2.5 : 0.5);

	return (double)computed * ((double)n_taps * tap + 3) + 16 * (double)n_tiles;
}

static double paired_cost(int64_t n_taps, int64_t depth, int64_t n_channels)
{
	if (!xnnd_cpu().has_spare_adders || xnnd_isa() < XNND_ISA_AVX2)
		return INFINITY;

	int64_t n_slices = (int64_t)xnnd_paired_kernels()->count_slices((size_t)(n_taps * depth));
	int64_t vectors = XNND_DIV_UP(n_channels, count_lanes());
	int64_t n_gathered = n_taps * XNND_DIV_UP(depth, count_lanes()) + 5 * n_slices;
	/* An odd vector has a tile to itself, which waits for its own sums. */
	double products = (double)(n_taps * depth) * ((double)vectors + (vectors % 2 ? 0.6 : 0)) * PAIRED_SHARE;

	return products + (double)(n_slices * vectors) * 8 + GATHER_COST * (double)n_gathered;
}

double xnnd_gemm_cost(int64_t n_taps, int64_t depth, int64_t n_channels)
{
	return fmin(fmin(panel_cost(n_taps, depth, n_channels), dot_cost(n_taps, depth, n_channels)),
		    paired_cost(n_taps, depth, n_channels));
}

static bool prefers_panels(int64_t n_taps, int64_t depth, int64_t n_channels)
{
	return panel_cost(n_taps, depth, n_channels) <= dot_cost(n_taps, depth, n_channels);
}

/*
 * For a row. XNNPACK follows a pointer for each tap, however shallow, and computes whole tiles. It does not cut large
 * weights to suit the cache, and what our kernel would take in is another pass over the result.
 */
static double xnnpack_cost(const struct xnnd_call *call, const struct xnnd_product *p)
{
	const double call_cost = 600, tap_cost = p->n_taps > 1 ? 3 : 0, follower_cost = call->has_follower ? 12 : 0;
	int64_t vectors = XNND_ROUND_UP(XNND_DIV_UP(p->n_channels, count_lanes()), xnnpack[xnnd_isa()].vectors);
	int64_t rows = p->n_rows == 1 ? 2 : XNND_ROUND_UP(p->n_rows, xnnpack[xnnd_isa()].rows);
	size_t weight_bytes = (size_t)(p->n_taps * p->depth * p->n_channels) * sizeof(float);
	double vector = (double)p->n_taps * ((double)p->depth + tap_cost) + 5 + follower_cost;

	if (weight_bytes > xnnd_cpu().l2_bytes)
		vector *= p->n_rows <= 64 ? 1.25 : 1.05;
	return (vector * (double)(vectors * rows) + call_cost) / (double)p->n_rows;
}

bool xnnd_gemm_wins(const struct xnnd_call *call, const struct xnnd_product *product, double row_cost)
{
	if (call->keeps_denormals || !xnnd_lower_keeps_nan(product->n_channels))
		return true;
	if (atomic_load_explicit(&prefers_xnnpack, memory_order_relaxed))
		return false;
	return row_cost * xnnpack[xnnd_isa()].our_time < xnnpack_cost(call, product);
}

void xnnd_gemm_prefer_xnnpack(bool prefers)
{
	atomic_store_explicit(&prefers_xnnpack, prefers, memory_order_relaxed);
}

/* The share of the taps along @axis that meet the input. */
static double share_inside(const struct xnnd_border *border, int axis)
{
	const struct xnnd_window *w = &border->window;
	double span = (double)(border->positions[axis] * w->stride[axis]), inside = 0;

	for (int64_t i = 0; i < w->size[axis]; i++) {
		double start = (double)(i * w->dilation[axis] - w->before[axis]);

		inside += fmax(fmin(start + span, (double)border->image[axis]) - fmax(start, 0), 0);
	}
	return inside / span / (double)w->size[axis];
}

/* Taps are skipped only where they are padding for a whole tile. */
double xnnd_border_share(const struct xnnd_border *border)
{
	return border->image[0] ? share_inside(border, 0) * sqrt(share_inside(border, 1)) : 1;
}

static bool should_pair(const struct xnnd_gemm_params *p)
{
	int64_t n_taps = xnnd_grid_count(&p->taps);

	/* The paired kernel skips padding by slices, which shallow taps share. */
	if (xnnd_border_share(&p->border) < MIN_PAIRED_INSIDE &&
	    xnnd_paired_kernels()->count_slices((size_t)p->depth + 1) == 1)
		return false;
	return xnnd_grid_count(&p->groups) == 1 && !p->has_gaps && !p->keeps_denormals &&
	       (xnnd_grid_count(&p->rows) >= XNND_PAIRED_MIN_ROWS ||
		n_taps * p->depth * p->n_channels >= MIN_SHARED_WEIGHTS) &&
	       paired_cost(n_taps, p->depth, p->n_channels) < panel_cost(n_taps, p->depth, p->n_channels);
}

static enum xnnd_gemm_form choose_form(const struct xnnd_builder *b, const struct xnnd_gemm_params *p, uint32_t weights)
{
	struct xnnd_view view;

	if (!prefers_panels(xnnd_grid_count(&p->taps), p->depth, p->n_channels))
		return XNND_GEMM_BY_CHANNEL;
	if (xnnd_build_is_constant(b, weights))
		return should_pair(p) ? XNND_GEMM_PAIRED : XNND_GEMM_PANELS;
	if (xnnd_grid_count(&p->rows) > MAX_UNPACKED_ROWS || !xnnd_build_ok(b))
		return XNND_GEMM_PANELS;
	/* Packing on every run, as for a decoder's keys and values, would take longer than so few rows do. */
	xnnd_trace_view(b->graph, weights, 0, &view);
	return view.strides[xnnd_build_rank(b, weights) - 1] == 1 ? XNND_GEMM_BY_CHANNEL : XNND_GEMM_BY_DEPTH;
}

uint32_t xnnd_build_gemm(struct xnnd_builder *b, struct xnnd_gemm_params *params, uint32_t x, uint32_t weights,
			 uint32_t bias)
{
	int rank = xnnd_build_rank(b, weights);

	params->form = choose_form(b, params, weights);
	if (params->form == XNND_GEMM_PANELS)
		weights = xnnd_build_pack(b, weights);
	else if (params->form == XNND_GEMM_PAIRED)
		weights = xnnd_build_balanced(b, weights);
	else if (params->form == XNND_GEMM_BY_DEPTH)
		weights = xnnd_build_move_axis(b, weights, rank - 2, rank - 1);
	return XNND_BUILD(b, &xnnd_op_gemm, params, x, weights, bias);
}
