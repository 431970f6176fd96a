#include "lib/kernels/qgemm.h"

#include "lib/base/macros.h"
#include "lib/kernels/vec-int.h"

#define COLUMNS VEC_SHORTS
#define ROWS XNND_QGEMM_ROWS
#define PANELS 4 /* at a time, for a single pixel */

struct panel {
	vec scales[2], biases[2];
	uvec corrections[2];
	svec weights[];
};

enum form {
	WIDE,
	WIDE_HALF, /* only the first half of the columns is wanted */
	NARROW,
	BYTES,
};

static void copy(uint8_t *to, const uint8_t *from, size_t n, const struct xnnd_affine *affine)
{
	bvec flip = bvec_splat((uint8_t)xnnd_affine_flip(affine));

	for (size_t i = 0; i < n; i += VEC_BYTES)
		bvec_store_upto(to + i, (bvec)ivec_load(from + i) ^ flip, VEC_BYTES);
}

static void widen(uint8_t *to, const uint8_t *from, size_t n, const struct xnnd_affine *affine)
{
	int16_t flip = (int16_t)xnnd_affine_flip(affine), offset = (int16_t)xnnd_affine_offset(affine);

#pragma GCC unroll 2
	for (size_t i = 0; i < n; i += VEC_SHORTS) {
		svec x = (svec_load_bytes(from + i) ^ flip) - offset;

		memcpy(to + 2 * i, &x, sizeof(x));
	}
}

static void round_floats(uint8_t *to, const float *from, size_t n, float factor)
{
	for (size_t i = 0; i < n; i += VEC_SHORTS) {
		vec second = i + VEC_LANES < n ? vec_load(from + i + VEC_LANES) : (vec){ 0 };
		svec x = svec_join(vec_round_to_ints(vec_load(from + i) * factor), vec_round_to_ints(second * factor));

		memcpy(to + 2 * i, &x, sizeof(x));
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

static void sum_pixels(const struct xnnd_qgemm *gemm)
{
	size_t run = gemm->run, whole = run / VEC_LANES * VEC_LANES;
	svec ones = 1 - (svec){ 0 }, last_ones = ones & (svec)vec_first(run - whole);

	for (size_t pixel = 0; pixel < gemm->n_pixels; pixel++) {
		uvec total = { 0 };

		for (size_t step = 0; step < gemm->n_steps; step += run) {
			const uint8_t *from = gemm->band + gemm->places[pixel] + gemm->steps[step];

			for (size_t i = 0; i < whole; i += VEC_LANES)
				total = uvec_add_products(total, (svec)ivec_load(from + 4 * i), ones);
			total = uvec_add_products(total, (svec)ivec_load(from + 4 * whole), last_ones);
		}
		gemm->sums[pixel] = uvec_sum(total);
	}
}

/*
 * Narrow weights are multiplied as they are, high and low byte together, and again shifted, as the high byte alone.
 * That costs one shift, and the sums are taken apart only here.
 */
VEC_INLINE void separate(uvec sums[2], const struct panel *panel, uint32_t activations)
{
	sums[0] -= (sums[1] << 8) + panel->corrections[0] * activations;
	sums[1] -= panel->corrections[1] * activations;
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

		y = gemm->keeps_sums ? (vec)sums[half] : vec_clamp(y, vec_splat(gemm->min), vec_splat(gemm->max));
		if (n > half * VEC_LANES)
			vec_store_upto(to + half * VEC_LANES, y, n - half * VEC_LANES);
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

VEC_INLINE uvec add_step(uvec sum, svec x, svec weights, enum form form)
{
	if (form != BYTES)
		return uvec_add_products(sum, x, weights);
	return uvec_add_quads(sum, (bvec)x, (bvec)weights);
}

/* Returns the next step's weights. */
VEC_INLINE const svec *take_step(uvec sums[][2], const uint8_t *const from[], size_t offset, size_t rows,
				 const svec *weights, enum form form)
{
	svec low = weights[0], high = form == NARROW ? low >> 8 : weights[1];

	VEC_PIN(low);
	if (form != WIDE_HALF)
		VEC_PIN(high);
	VEC_UNROLL
	for (size_t row = 0; row < rows; row++) {
		svec x = (svec)ivec_load_splat(from[row] + offset);

		sums[row][0] = add_step(sums[row][0], x, low, form);
		if (form != WIDE_HALF)
			sums[row][1] = add_step(sums[row][1], x, high, form);
	}
	return weights + (form == NARROW ? 1 : 2);
}

VEC_INLINE void sum_tile(uvec sums[][2], const struct xnnd_qgemm *gemm, const struct panel *panel, size_t pixel,
			 size_t rows, enum form form)
{
	const uint32_t *step = gemm->steps, *end = step + gemm->n_steps;
	const svec *weights = panel->weights;
	const uint8_t *from[ROWS];

	VEC_UNROLL
	for (size_t row = 0; row < rows; row++) {
		from[row] = gemm->band + gemm->places[pixel + row];
		__asm__("" : "+r"(from[row])); /* keeps it whole in a register */
		VEC_UNROLL
		for (size_t half = 0; half < 2; half++)
			sums[row][half] = form == BYTES ? panel->corrections[half] * (VEC_QUAD_OFFSET - gemm->offset)
							: (uvec){ 0 };
	}
	do
		weights = take_step(sums, from, *step, rows, weights, form);
	while (++step < end);
	if (form == BYTES) {
		const uint32_t *extras = (const void *)(weights + 2 * gemm->max_extras);

		for (size_t i = 1; i <= extras[0]; i++)
			weights = take_step(sums, from, gemm->steps[extras[i]], rows, weights, form);
	}
	VEC_UNROLL
	for (size_t row = 0; row < rows; row++) {
		if (form == NARROW)
			separate(sums[row], panel, gemm->sums[pixel + row]);
		VEC_PIN(sums[row][0]);
		VEC_PIN(sums[row][1]);
	}
}

VEC_INLINE const struct panel *panel_at(const struct xnnd_qgemm *gemm, size_t column)
{
	return (const void *)(gemm->panels + column / COLUMNS * gemm->panel_bytes);
}

/* One panel, for the pixels from @pixel to @end, @rows at a time. That divides their number, and is 1 or even. */
VEC_INLINE void multiply_tiles(const struct xnnd_qgemm *gemm, const struct vec_narrowing *narrowing, size_t column,
			       size_t pixel, size_t end, size_t rows, enum form form)
{
	const struct panel *panel = panel_at(gemm, column);

	for (; pixel < end; pixel += rows) {
		uvec sums[ROWS][2];

		sum_tile(sums, gemm, panel, pixel, rows, form);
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
			store_bytes(narrowing, panel, sums[row], sums[row + (rows > 1)],
				    (uint8_t *const[]){ to, rows > 1 ? to + stride : to }, n, form);
	}
}

/* The only pixel, for @n narrow panels from @column on. */
VEC_INLINE void multiply_pixel(const struct xnnd_qgemm *gemm, const struct vec_narrowing *narrowing, size_t column,
			       size_t n)
{
	const uint8_t *from = gemm->band + gemm->places[0];
	const svec *weights[PANELS];
	uvec sums[PANELS][2] = { 0 };

	VEC_UNROLL
	for (size_t i = 0; i < n; i++)
		weights[i] = panel_at(gemm, column + i * COLUMNS)->weights;
	for (size_t step = 0; step < gemm->n_steps; step++) {
		svec x = (svec)ivec_load_splat(from + gemm->steps[step]);

		VEC_UNROLL
		for (size_t i = 0; i < n; i++) {
			svec both = weights[i][step];

			VEC_PIN(both);
			sums[i][0] = uvec_add_products(sums[i][0], x, both);
			sums[i][1] = uvec_add_products(sums[i][1], x, both >> 8);
		}
	}
	VEC_UNROLL
	for (size_t i = 0; i < n; i++, column += COLUMNS) {
		const struct panel *panel = panel_at(gemm, column);
		uint8_t *to = (uint8_t *)gemm->out + column;

		separate(sums[i], panel, gemm->sums[0]);
		if (gemm->affine)
			store_bytes(narrowing, panel, sums[i], sums[i], (uint8_t *const[]){ to, to },
				    gemm->n_columns - column, NARROW);
		else
			store_floats(gemm, panel, sums[i], 0, column);
	}
}

/* Each is a function of its own, so that it has all the registers. */
#define MULTIPLY_PANEL(name, form) \
	static __attribute__((noinline)) void name(const struct xnnd_qgemm *gemm, \
						   const struct vec_narrowing *narrowing, size_t column) \
	{ \
		size_t n = gemm->n_pixels, whole = n / ROWS * ROWS, even = n / 2 * 2; \
		multiply_tiles(gemm, narrowing, column, 0, whole, ROWS, form); \
		multiply_tiles(gemm, narrowing, column, whole, even, 2, form); \
		multiply_tiles(gemm, narrowing, column, even, n, 1, form); \
	}
MULTIPLY_PANEL(multiply_wide, WIDE)
MULTIPLY_PANEL(multiply_half, WIDE_HALF)
MULTIPLY_PANEL(multiply_narrow, NARROW)
MULTIPLY_PANEL(multiply_bytes, BYTES)

static void multiply(const struct xnnd_qgemm *gemm)
{
	struct vec_narrowing narrowing = { 0 };
	size_t column = 0;

	if (gemm->affine)
		narrowing = vec_narrowing_for(gemm->affine);
	if (gemm->form == XNND_QGEMM_NARROW)
		sum_pixels(gemm);
	if (gemm->form == XNND_QGEMM_NARROW && gemm->n_pixels == 1) {
		for (; column + (PANELS - 1) * COLUMNS < gemm->n_columns; column += PANELS * COLUMNS)
			multiply_pixel(gemm, &narrowing, column, PANELS);
		for (; column + COLUMNS < gemm->n_columns; column += 2 * COLUMNS)
			multiply_pixel(gemm, &narrowing, column, 2);
	}
	for (; column < gemm->n_columns; column += COLUMNS) {
		if (gemm->form == XNND_QGEMM_NARROW)
			multiply_narrow(gemm, &narrowing, column);
		else if (gemm->form == XNND_QGEMM_BYTES)
			multiply_bytes(gemm, &narrowing, column);
		else if (column + VEC_LANES < gemm->n_columns)
			multiply_wide(gemm, &narrowing, column);
		else
			multiply_half(gemm, &narrowing, column);
	}
}

XNND_DEFINE_KERNELS(qgemm) = {
	.columns = COLUMNS,
	.copy = copy,
	.widen = widen,
	.round = round_floats,
	.magnitude = magnitude,
	.multiply = multiply,
};
