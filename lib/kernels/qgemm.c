#include "lib/kernels/qgemm.h"

#include "lib/base/macros.h"
#include "lib/kernels/vec-int.h"

#define COLUMNS VEC_SHORTS
#define ROWS XNND_QGEMM_ROWS
#define PANELS 4 /* at a time, for a single pixel */

struct panel {
	vec scales[2], biases[2];
	uvec zeros[2];
	svec weights[];
};

enum form {
	WIDE,
	WIDE_HALF, /* only the first half of the columns is wanted */
	NARROW,
};

static void widen(int16_t *to, const uint8_t *from, size_t n, const struct xnnd_affine *affine)
{
	int16_t flip = (int16_t)xnnd_affine_flip(affine), offset = (int16_t)xnnd_affine_offset(affine);

#pragma GCC unroll 2
	for (size_t i = 0; i < n; i += VEC_SHORTS) {
		svec x = (svec_load_bytes(from + i) ^ flip) - offset;

		memcpy(to + i, &x, sizeof(x));
	}
}

static void round_floats(int16_t *to, const float *from, size_t n, float factor)
{
	for (size_t i = 0; i < n; i += VEC_SHORTS) {
		vec second = i + VEC_LANES < n ? vec_load(from + i + VEC_LANES) : (vec){ 0 };
		svec x = svec_join(vec_round_to_ints(vec_load(from + i) * factor), vec_round_to_ints(second * factor));

		memcpy(to + i, &x, sizeof(x));
	}
}

static float magnitude(const float *from, size_t n)
{
	ivec best = { 0 };
	size_t i = 0;

	for (; i + VEC_LANES <= n; i += VEC_LANES)
		best = ivec_max(best, ivec_load(from + i) & INT32_MAX);
	if (i < n)
		best = ivec_max(best, ivec_load(from + i) & INT32_MAX & vec_first(n - i));
	return ivec_largest_float(best);
}

static void sum(uint32_t *sums, const struct xnnd_qgemm *gemm, size_t run)
{
	size_t whole = run / VEC_LANES * VEC_LANES;
	svec ones = 1 - (svec){ 0 }, last_ones = ones & (svec)vec_first(run - whole);

	for (size_t pixel = 0; pixel < gemm->n_pixels; pixel++) {
		uvec total = { 0 };

		for (size_t pair = 0; pair < gemm->n_pairs; pair += run) {
			const int16_t *from = gemm->band + gemm->places[pixel] + gemm->pairs[pair];

			for (size_t i = 0; i < whole; i += VEC_LANES)
				total = uvec_add_products(total, (svec)ivec_load(from + 2 * i), ones);
			total = uvec_add_products(total, (svec)ivec_load(from + 2 * whole), last_ones);
		}
		sums[pixel] = uvec_sum(total);
	}
}

/*
 * Narrow weights are multiplied as they are, high and low byte together, and again shifted, as the high byte alone.
 * That costs one shift, and the sums are taken apart only here.
 */
VEC_INLINE void separate(uvec sums[2], const struct panel *panel, uint32_t activations)
{
	sums[0] -= (sums[1] << 8) + panel->zeros[0] * activations;
	sums[1] -= panel->zeros[1] * activations;
}

VEC_INLINE void store_floats(const struct xnnd_qgemm *gemm, const struct panel *panel, const uvec sums[2], size_t pixel,
			     size_t column)
{
	float *to = (float *)gemm->out + pixel * gemm->out_stride + column;
	size_t n = gemm->n_columns - column;

	VEC_UNROLL
	for (size_t half = 0; half < 2; half++) {
		vec y = vec_from_ints((ivec)sums[half]) * panel->scales[half] * gemm->scales[pixel] +
			panel->biases[half];

		if (n > half * VEC_LANES)
			vec_store_upto(to + half * VEC_LANES, vec_clamp(y, vec_splat(gemm->min), vec_splat(gemm->max)),
				       n - half * VEC_LANES);
	}
}

VEC_INLINE vec rescale(const struct panel *panel, const uvec sums[2], size_t half)
{
	return vec_from_ints((ivec)sums[half]) * panel->scales[half] + panel->biases[half];
}

/* Stores @n columns of two pixels. */
VEC_INLINE void store_bytes(const struct vec_narrowing *narrowing, const struct panel *panel, const uvec first[2],
			    const uvec second[2], uint8_t *const to[2], size_t n, enum form form)
{
	size_t other = form != WIDE_HALF;
	bvec bytes = vec_narrow(narrowing, rescale(panel, first, 0), rescale(panel, first, other),
				rescale(panel, second, 0), rescale(panel, second, other));

	if (form != WIDE_HALF && __builtin_expect(n >= COLUMNS, 1)) {
		bvec_store_piece(to[0], bytes, 0, COLUMNS);
		bvec_store_piece(to[1], bytes, 1, COLUMNS);
	} else if (n == VEC_LANES) {
		bvec_store_piece(to[0], bytes, 0, VEC_LANES);
		bvec_store_piece(to[1], bytes, 2, VEC_LANES);
	} else {
		bvec copy = bytes;

		vec_copy_few(to[0], (const uint8_t *)&copy, n % COLUMNS);
		vec_copy_few(to[1], (const uint8_t *)&copy + COLUMNS, n % COLUMNS);
	}
}

VEC_INLINE void accumulate(uvec sums[][2], const int16_t *const from[], size_t rows, const struct xnnd_qgemm *gemm,
			   const svec *weights, enum form form)
{
	const uint32_t *pair = gemm->pairs, *end = pair + gemm->n_pairs;

	do {
		svec low = weights[0], high = form == NARROW ? low >> 8 : weights[1];
		size_t offset = *pair;

		VEC_PIN(low);
		if (form != WIDE_HALF)
			VEC_PIN(high);
		VEC_UNROLL
		for (size_t row = 0; row < rows; row++) {
			svec x = (svec)ivec_load_splat(from[row] + offset);

			sums[row][0] = uvec_add_products(sums[row][0], x, low);
			if (form != WIDE_HALF)
				sums[row][1] = uvec_add_products(sums[row][1], x, high);
		}
		weights += form == NARROW ? 1 : 2;
	} while (++pair < end);
}

/* One panel, for the pixels from @pixel to @end, @rows at a time. That is even, and divides their number. */
VEC_INLINE void multiply_tiles(const struct xnnd_qgemm *gemm, const struct vec_narrowing *narrowing, size_t column,
			       size_t pixel, size_t end, size_t rows, enum form form)
{
	const struct panel *panel = (const void *)(gemm->panels + column / COLUMNS * gemm->panel_bytes);

	for (; pixel < end; pixel += rows) {
		const int16_t *from[ROWS];
		uvec sums[ROWS][2];

		VEC_UNROLL
		for (size_t row = 0; row < rows; row++) {
			from[row] = gemm->band + gemm->places[pixel + row];
			__asm__("" : "+r"(from[row])); /* keeps it whole in a register */
			sums[row][0] = sums[row][1] = (uvec){ 0 };
		}
		accumulate(sums, from, rows, gemm, panel->weights, form);
		VEC_UNROLL
		for (size_t row = 0; row < rows; row++) {
			if (form == NARROW)
				separate(sums[row], panel, gemm->sums[pixel + row]);
			VEC_PIN(sums[row][0]);
			VEC_PIN(sums[row][1]);
		}
		if (!gemm->affine) {
			VEC_UNROLL
			for (size_t row = 0; row < rows; row++)
				store_floats(gemm, panel, sums[row], pixel + row, column);
			continue;
		}

		size_t stride = gemm->out_stride, n = gemm->n_columns - column;
		uint8_t *to = (uint8_t *)gemm->out + pixel * stride + column;

		VEC_UNROLL
		for (size_t row = 0; row < rows; row += 2, to += 2 * stride)
			store_bytes(narrowing, panel, sums[row], sums[row + 1], (uint8_t *const[]){ to, to + stride },
				    n, form);
	}
}

/* One pixel, for @n_panels panels from @column on. */
VEC_INLINE void multiply_pixel(const struct xnnd_qgemm *gemm, const struct vec_narrowing *narrowing, size_t column,
			       size_t pixel, size_t n_panels, enum form form)
{
	const int16_t *from = gemm->band + gemm->places[pixel];
	const struct panel *panels[PANELS];
	uvec sums[PANELS][2] = { 0 };

	VEC_UNROLL
	for (size_t i = 0; i < n_panels; i++)
		panels[i] = (const void *)(gemm->panels + (column / COLUMNS + i) * gemm->panel_bytes);
	for (size_t pair = 0; pair < gemm->n_pairs; pair++) {
		svec x = (svec)ivec_load_splat(from + gemm->pairs[pair]);

		VEC_UNROLL
		for (size_t i = 0; i < n_panels; i++) {
			svec low = panels[i]->weights[form == NARROW ? pair : 2 * pair];

			VEC_PIN(low);
			sums[i][0] = uvec_add_products(sums[i][0], x, low);
			sums[i][1] = uvec_add_products(sums[i][1], x,
						       form == NARROW ? low >> 8 : panels[i]->weights[2 * pair + 1]);
		}
	}
	VEC_UNROLL
	for (size_t i = 0; i < n_panels; i++, column += COLUMNS) {
		uint8_t *to = (uint8_t *)gemm->out + pixel * gemm->out_stride + column;

		if (form == NARROW)
			separate(sums[i], panels[i], gemm->sums[pixel]);
		if (gemm->affine)
			store_bytes(narrowing, panels[i], sums[i], sums[i], (uint8_t *const[]){ to, to },
				    gemm->n_columns - column, form);
		else
			store_floats(gemm, panels[i], sums[i], pixel, column);
	}
}

VEC_INLINE void multiply_panel(const struct xnnd_qgemm *gemm, const struct vec_narrowing *narrowing, size_t column,
			       enum form form)
{
	size_t whole = gemm->n_pixels / ROWS * ROWS, even = gemm->n_pixels / 2 * 2;

	multiply_tiles(gemm, narrowing, column, 0, whole, ROWS, form);
	multiply_tiles(gemm, narrowing, column, whole, even, 2, form);
	if (even < gemm->n_pixels)
		multiply_pixel(gemm, narrowing, column, even, 1, form == NARROW ? NARROW : WIDE);
}

static void multiply(const struct xnnd_qgemm *gemm)
{
	struct vec_narrowing narrowing = { 0 };
	size_t column = 0;

	if (gemm->affine)
		narrowing = vec_narrowing_for(gemm->affine);
	if (gemm->n_pixels == 1 && gemm->sums) {
		for (; column + (PANELS - 1) * COLUMNS < gemm->n_columns; column += PANELS * COLUMNS)
			multiply_pixel(gemm, &narrowing, column, 0, PANELS, NARROW);
		for (; column + COLUMNS < gemm->n_columns; column += 2 * COLUMNS)
			multiply_pixel(gemm, &narrowing, column, 0, 2, NARROW);
	}
	for (; column < gemm->n_columns; column += COLUMNS) {
		if (gemm->sums)
			multiply_panel(gemm, &narrowing, column, NARROW);
		else if (column + VEC_LANES < gemm->n_columns)
			multiply_panel(gemm, &narrowing, column, WIDE);
		else
			multiply_panel(gemm, &narrowing, column, WIDE_HALF);
	}
}

XNND_DEFINE_KERNELS(qgemm) = {
	.columns = COLUMNS,
	.widen = widen,
	.round = round_floats,
	.magnitude = magnitude,
	.sum = sum,
	.multiply = multiply,
};
