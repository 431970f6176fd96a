#include "lib/kernels/grouped.h"

#include "lib/kernels/vec-gemm.h"

#define MAX_GROUP (VEC_LANES / 2)
/* Each row takes a register for its input and one for each sum, and a weight takes one more. */
#define ROWS_FOR(group) XNND_MIN((VEC_REGISTERS - 1) / ((group) + 1), VEC_TILE_ROWS)

/* Sum j belongs to the lanes i ^ j. Moving the sums there at the end spares moving the inputs for every tap. */
VEC_INLINE vec join_sums(vec *sums, size_t group)
{
	VEC_UNROLL
	for (size_t j = 0; group > 4 && j < 4; j++)
		sums[j] += VEC_SWAP(sums[(j + 4) % MAX_GROUP], 4);
	VEC_UNROLL
	for (size_t j = 0; group > 2 && j < 2; j++)
		sums[j] += VEC_SWAP(sums[(j + 2) % MAX_GROUP], 2);
	return sums[0] + VEC_SWAP(sums[1], 1);
}

VEC_INLINE void multiply_tile(const struct xnnd_gemm *g, const float **x, bool is_at_border, size_t first,
			      size_t channel, size_t group)
{
	const size_t rows = ROWS_FOR(group);
	const float *weights = g->weights + channel * g->n_taps * group;
	vec sums[VEC_TILE_ROWS][MAX_GROUP], tile[VEC_TILE_ROWS][VEC_TILE_VECTORS];

	VEC_UNROLL
	for (size_t i = 0; i < rows * group; i++)
		sums[i / group][i % group] = (vec){ 0 };
	for (size_t tap = 0; tap < g->n_taps; tap++, weights += group * VEC_LANES) {
		vec inputs[VEC_TILE_ROWS];

		if (is_at_border && !vec_aim_rows(x, g, first, rows, tap))
			continue;
		VEC_UNROLL
		for (size_t m = 0; m < rows; m++)
			inputs[m] = vec_load(x[m] + g->taps[tap] + channel);
		VEC_UNROLL
		for (size_t j = 0; j < group; j++) {
			vec weight = vec_load(weights + j * VEC_LANES);

			VEC_UNROLL
			for (size_t m = 0; m < rows; m++)
				sums[m][j] = vec_accumulate(sums[m][j], inputs[m], weight);
		}
	}
	vec_start_tile(tile, rows, 1, g->finish.bias, channel);
	VEC_UNROLL
	for (size_t m = 0; m < rows; m++)
		tile[m][0] += join_sums(sums[m], group);
	vec_finish_tile(tile, rows, 1, &g->finish, first * g->out_step + channel, g->out_step,
			XNND_MIN(g->n_rows - first, rows), channel, g->n_channels - channel);
}

VEC_INLINE void multiply_groups(const struct xnnd_gemm *g, size_t group)
{
	for (size_t first = 0; first < g->n_rows; first += ROWS_FOR(group)) {
		const float *x[VEC_TILE_ROWS];
		bool is_at_border = vec_find_rows(x, g, first, ROWS_FOR(group));

		for (size_t channel = g->first; channel < g->end; channel += VEC_LANES)
			multiply_tile(g, x, is_at_border, first, channel, group);
	}
}

static void multiply(const struct xnnd_gemm *shared)
{
	/* No store can change a copy, so its fields stay in registers. */
	const struct xnnd_gemm copy = *shared, *g = &copy;

	if (MAX_GROUP == 2 || g->depth == 2)
		multiply_groups(g, 2);
	else if (MAX_GROUP == 4 || g->depth == 4)
		multiply_groups(g, 4);
	else
		multiply_groups(g, MAX_GROUP);
}

XNND_DEFINE_KERNELS(grouped) = { multiply };
