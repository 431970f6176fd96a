#include "lib/kernels/resample.h"

#include "lib/kernels/vec-lanes.h"

VEC_INLINE void blend_rows(float *to, const float *from, const struct xnnd_lines *lines, const int32_t *positions,
			   const float *weights, size_t taps)
{
	const float *first = from + (size_t)positions[0] * lines->inner;
	const float *second = from + (size_t)positions[taps > 1] * lines->inner;
	vec first_weight = vec_splat(weights[0]), second_weight = vec_splat(weights[taps > 1]);

	for (size_t column = lines->left; column < lines->right; column += VEC_LANES) {
		vec sum = vec_load(first + column) * first_weight;

		if (taps > 1)
			sum += vec_load(second + column) * second_weight;
		for (size_t tap = 2; tap < taps; tap++)
			sum += vec_load(from + (size_t)positions[tap] * lines->inner + column) * weights[tap];
		vec_store_upto(to + column, sum, lines->right - column);
	}
}

static void blend_elements(float *to, const float *from, const struct xnnd_lines *lines,
			   const struct xnnd_resampling *r, size_t i)
{
	const int32_t *positions = r->positions + i * r->taps;
	const float *weights = r->weights + i * r->taps;

	for (size_t row = lines->begin; row < lines->end; row++) {
		float sum = 0;

		for (size_t tap = 0; tap < r->taps; tap++)
			sum += from[row * lines->length + (size_t)positions[tap]] * weights[tap];
		to[row * r->size + i] = sum;
	}
}

#define MAX_PICKED_TAPS 4

VEC_INLINE vec pick(vec v, ivec lanes)
{
#if defined(VEC_AVX512)
	return _mm512_permutexvar_ps((__m512i)lanes, v);
#elif defined(VEC_AVX2)
	return _mm256_permutevar8x32_ps(v, (__m256i)lanes);
#else
#define PICKED(i, v) v[lanes[i]]
	return (vec){ VEC_EACH(PICKED, v) };
#undef PICKED
#endif
}

/*
 * Along the innermost axis: makes as many elements from @i on as come from one vector of each row, which when
 * enlarging is a whole vector of them. Returns how many.
 */
VEC_INLINE size_t blend_neighbours(float *to, const float *from, const struct xnnd_lines *lines,
				   const struct xnnd_resampling *r, size_t i, size_t taps)
{
	int32_t base = r->positions[i * taps];
	ivec lanes[MAX_PICKED_TAPS] = { { 0 } };
	vec weights[MAX_PICKED_TAPS] = { { 0 } };
	size_t n = 0;

	for (bool fits = true; fits && n < VEC_LANES && i + n < r->size; n += fits) {
		for (size_t tap = 0; tap < taps; tap++) {
			int32_t lane = r->positions[(i + n) * taps + tap] - base;

			fits &= lane >= 0 && lane < VEC_LANES;
			lanes[tap][n] = fits ? lane : 0;
			weights[tap][n] = r->weights[(i + n) * taps + tap];
		}
	}
	for (size_t row = lines->begin; n && row < lines->end; row++) {
		vec x = vec_load(from + row * lines->length + base), sum = { 0 };

		for (size_t tap = 0; tap < taps; tap++)
			sum += pick(x, lanes[tap]) * weights[tap];
		vec_store_upto(to + row * r->size + i, sum, n);
	}
	return n;
}

VEC_INLINE void resample_rows(float *to, const float *from, struct xnnd_lines lines, const struct xnnd_resampling *r,
			      size_t taps)
{
	const size_t end = lines.end, band = 64; /* rows that stay in the cache together */

	for (; lines.begin < end; lines.begin += band) {
		lines.end = lines.begin + band < end ? lines.begin + band : end;
		for (size_t i = 0, n; i < r->size; i += n ? n : 1) {
			n = taps <= MAX_PICKED_TAPS && lines.end - lines.begin > 1
				    ? blend_neighbours(to, from, &lines, r, i, taps)
				    : 0;
			if (!n)
				blend_elements(to, from, &lines, r, i);
		}
	}
}

VEC_INLINE void resample_with(float *to, const float *from, struct xnnd_lines lines, struct xnnd_resampling r,
			      size_t taps)
{
	if (lines.inner == 1) {
		resample_rows(to, from, lines, &r, taps);
		return;
	}
	for (size_t outer = lines.begin; outer < lines.end; outer++)
		for (size_t i = 0; i < r.size; i++)
			blend_rows(to + (outer * r.size + i) * lines.inner, from + outer * lines.length * lines.inner,
				   &lines, r.positions + i * taps, r.weights + i * taps, taps);
}

static void resample(float *to, const float *from, const struct xnnd_lines *lines, const struct xnnd_resampling *r)
{
	if (r->taps == 2)
		resample_with(to, from, *lines, *r, 2);
	else
		resample_with(to, from, *lines, *r, r->taps);
}

XNND_DEFINE_KERNELS(resample) = { resample };
