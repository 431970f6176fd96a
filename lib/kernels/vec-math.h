/* vec-math.h: transcendental functions on vectors, within a few units in the last place. NaN stays NaN. */
#pragma once

#include "lib/kernels/vec-lanes.h"

#define VEC_LN2_HIGH 0x1.62e4p-1f /* few enough bits that n times it is exact */
#define VEC_LN2_LOW 0x1.7f7d1cp-20f
#define VEC_LOG2_E 0x1.715476p0f

/* For -87.5 <= x <= 88: sets *power to 2^n, and returns exp(r) - 1 where x = n ln 2 + r. */
VEC_INLINE vec vec_exp_parts(vec x, vec *power)
{
	const float shifter = 0x1.8p23f + 127; /* leaves the biased exponent in the low bits */
	vec shifted = x * VEC_LOG2_E + shifter, n = shifted - shifter;
	vec r = (x - n * VEC_LN2_HIGH) - n * VEC_LN2_LOW;
	/* Taylor's series to r^6, economised over |r| <= ln 2 / 2. */
	vec tail = (((r * 1.3933642e-3f + 8.3691484e-3f) * r + 4.1666465e-2f) * r + 1.6666505e-1f) * r + 0.5f;

	*power = (vec)((uvec)shifted << 23);
	return tail * (r * r) + r;
}

/* For x <= 0, as softmax and the sigmoid need. Below the normal floats, it is 0. */
VEC_INLINE vec vec_exp_negative(vec x)
{
	vec power, rest = vec_exp_parts(x, &power);

	return (vec)((ivec)(power * rest + power) & ~(x < -87.3f));
}

/* At either end of the floats, a factor of exp(20) is taken out, and then put back by a product that may round. */
VEC_INLINE vec vec_exp(vec x)
{
	vec power, rest;

	if (__builtin_expect(!vec_any(vec_abs(x) > 80), 1)) {
		rest = vec_exp_parts(x, &power);
		return power * rest + power;
	}

	ivec large = x > 80, small = x < -80;
	vec shift = vec_select(large, vec_splat(-20), vec_select(small, vec_splat(20), vec_splat(0)));
	vec factor =
		vec_select(large, vec_splat(485165195.4f), vec_select(small, vec_splat(2.061153622e-9f), vec_splat(1)));

	/* What is too small even for a denormal is masked before the product, since an underflow is slow. */
	rest = vec_exp_parts(vec_clamp(x, vec_splat(-104), vec_splat(90)) + shift, &power);
	return (vec)((ivec)(power * rest + power) & ~(x < -104)) * factor;
}

/*
 * The functions named _each work in place on @n vectors, up to VEC_BATCH, and take each step for all of them before the
 * next. One vector's steps each wait for the last, and a processor does not look far enough ahead to fill those waits.
 */
#define VEC_BATCH 6
/* NOLINTNEXTLINE(bugprone-macro-parentheses): @i is a name to declare */
#define VEC_FOR_BATCH(i) VEC_UNROLL for (size_t i = 0; i < n; i++)

/* Has @x computed here. On x86, GCC would otherwise put each vector's steps together again. */
VEC_INLINE vec vec_in_turn(vec x)
{
#ifdef VEC_X86
	__asm__ volatile("" : "+v"(x));
#endif
	return x;
}

/* The @terms are the coefficients, from the highest power down. */
VEC_INLINE void vec_polynomial_each(vec *x, size_t n, const float *terms, size_t n_terms)
{
	vec sums[VEC_BATCH];

	VEC_FOR_BATCH(i)
		sums[i] = vec_splat(terms[0]);
	VEC_UNROLL
	for (size_t k = 1; k < n_terms; k++) {
		VEC_FOR_BATCH(i)
			sums[i] = vec_in_turn(sums[i] * x[i] + terms[k]);
	}
	VEC_FOR_BATCH(i)
		x[i] = sums[i];
}

/*
 * 2 to the power of x * @factor, for a positive constant @factor. It is half the work of exp(), since the range is
 * reduced in one step. Rounding in the factor adds a relative error of about |x| 2^-24, which suits results that count
 * for less as x falls.
 */
VEC_INLINE void vec_exp2_each(vec *x, size_t n, float factor, bool may_overflow XNND_UNUSED)
{
	/* The least relative error over |x| <= 1/2, which is 9e-8. */
	static const float terms[] = { 1.3264739e-3f, 9.6715167e-3f, 5.5507336e-2f, 0.24022242f, 0.69314700f, 1 };
	vec whole[VEC_BATCH];

#ifdef VEC_AVX512
	VEC_FOR_BATCH(i) {
		vec scaled = x[i] * factor;

		x[i] = _mm512_reduce_ps(scaled, _MM_FROUND_TO_NEAREST_INT | _MM_FROUND_NO_EXC); /* 0 for an infinity */
		whole[i] = _mm512_roundscale_ps(scaled, _MM_FROUND_TO_NEAREST_INT | _MM_FROUND_NO_EXC);
	}
	vec_polynomial_each(x, n, terms, XNND_COUNT(terms));
	VEC_FOR_BATCH(i)
		x[i] = _mm512_scalef_ps(x[i], whole[i]);
#else
	const float shifter = 0x1.8p23f + 127; /* leaves the biased exponent in the low bits */
	const vec low = vec_splat(-127 / factor);

	VEC_FOR_BATCH(i)
		x[i] = vec_in_turn(may_overflow ? vec_clamp(x[i], low, vec_splat(128 / factor)) : vec_max(low, x[i]));
	VEC_FOR_BATCH(i)
		whole[i] = vec_in_turn(x[i] * factor + shifter);
	VEC_FOR_BATCH(i)
		x[i] = vec_in_turn(x[i] * factor - (whole[i] - shifter));
	vec_polynomial_each(x, n, terms, XNND_COUNT(terms));
	VEC_FOR_BATCH(i)
		x[i] *= (vec)((uvec)whole[i] << 23);
#endif
}

/* For x <= 1. */
VEC_INLINE vec vec_expm1_negative(vec x)
{
	vec power, rest = vec_exp_parts(vec_max(vec_splat(-20), x), &power);

	return power * rest + (power - 1);
}

VEC_INLINE vec vec_sigmoid(vec x)
{
	vec power, rest = vec_exp_parts(vec_clamp(-x, vec_splat(-20), vec_splat(87)), &power);

	return (vec)((ivec)(1 / (power * rest + (power + 1))) & ~(x < -87));
}

VEC_INLINE vec vec_tanh(vec x)
{
	vec e = vec_expm1_negative(vec_abs(x) * -2);

	return vec_with_sign(vec_abs(e / (e + 2)), x);
}

/* For a positive, normal x = 2^n m, with m between sqrt(1/2) and sqrt(2): sets *n, and returns log m. */
VEC_INLINE vec vec_log_parts(vec x, vec *n)
{
	ivec e = (ivec)((uvec)x - 0x3f3504f3) >> 23;
	/* log m = 2 atanh(s) */
	vec m = (vec)((uvec)x - ((uvec)e << 23)), s = (m - 1) / (m + 1), z = s * s;

	*n = __builtin_convertvector(e, vec);
	return 2 * s + (((z * (2.0f / 9) + 2.0f / 7) * z + 2.0f / 5) * z + 2.0f / 3) * z * s;
}

VEC_INLINE vec vec_log(vec x)
{
	vec n, rest = vec_log_parts(x, &n), result = n * VEC_LN2_HIGH + (n * VEC_LN2_LOW + rest);

	if (__builtin_expect(!vec_any((x < 0x1p-126f) | ~(x < INFINITY)), 1))
		return result;

	/* A denormal is its bits, as an integer, times 2^-149. */
	rest = vec_log_parts(__builtin_convertvector((ivec)x, vec), &n);
	result = vec_select(x < 0x1p-126f, (n - 149) * VEC_LN2_HIGH + ((n - 149) * VEC_LN2_LOW + rest), result);
	result = vec_select(x < INFINITY, result, x);
	return vec_select(x <= 0, vec_select(x < 0, vec_splat(NAN), vec_splat(-INFINITY)), result);
}

VEC_INLINE vec vec_log1p(vec x)
{
	vec sum = 1 + x, lost = (x - (sum - 1)) / sum;

	return vec_select(sum == 1, x, vec_log(sum) + (vec)((ivec)lost & (sum > 0) & (sum < INFINITY)));
}

VEC_INLINE vec vec_expm1(vec x)
{
	return vec_select(x > 1, vec_exp(x) - 1, vec_expm1_negative(vec_min(vec_splat(1), x)));
}

VEC_INLINE vec vec_softplus(vec x)
{
	return vec_max((vec){ 0 }, x) + vec_log1p(vec_exp(-vec_abs(x)));
}

/* Ties go to even. Adding 2^23 leaves no room for a fraction. */
VEC_INLINE vec vec_round(vec x)
{
	return vec_select(vec_abs(x) < 0x1p23f, vec_with_sign(vec_abs(x) + 0x1p23f - 0x1p23f, x), x);
}

VEC_INLINE vec vec_floor(vec x)
{
	vec nearest = vec_round(x);

	return nearest - (vec)((ivec)vec_splat(1) & (nearest > x));
}

/*
 * The C library takes the lanes whose base is not positive, or whose exponent would magnify our logarithm's error;
 * and powers and roots of whole numbers, which must be exact because a cast may truncate them.
 */
VEC_INLINE vec vec_pow(vec x, vec y)
{
	vec n, rest = vec_log_parts(x, &n), power;
	dvec exponent = (VEC_WIDENED(n) * 0.69314718055994531 + VEC_WIDENED(rest)) * VEC_WIDENED(y);
	vec high = VEC_NARROWED(exponent), low = VEC_NARROWED(exponent - VEC_WIDENED(high));
	vec less_one = vec_exp_parts(high, &power);
	ivec is_zero = ((ivec)x == 0) & (y > 0);
	ivec is_whole = (vec_round(x) == x) & (vec_round(y + y) == y + y);
	ivec is_easy = (x >= 0x1p-126f) & (x < INFINITY) & (vec_abs(y) <= 8) & (vec_abs(high) < 80) & ~is_whole;
	ivec is_hard = ~(is_zero | is_easy);
	vec result = (vec)((ivec)(power * (less_one * low + low + less_one) + power) & ~is_zero);

	if (__builtin_expect(vec_any(is_hard), 0))
		for (int i = 0; i < VEC_LANES; i++)
			result[i] = is_hard[i] ? powf(x[i], y[i]) : result[i];
	return result;
}

/* 1 - erf(x) for x >= 0, within 1.5e-7: formula 7.1.26 of Abramowitz and Stegun. */
VEC_INLINE vec vec_erfc_positive(vec x)
{
	vec t = 1 / (x * 0.3275911f + 1);
	vec p = (((t * 1.061405429f - 1.453152027f) * t + 1.421413741f) * t - 0.284496736f) * t + 0.254829592f;

	return p * t * vec_exp_negative(-x * x);
}

VEC_INLINE vec vec_erf(vec x)
{
	/* Near 0, Taylor's series keeps the relative error small. */
	vec z = x * x, a = vec_abs(x);
	vec series = (((z * 5.2239776e-3f - 2.6866171e-2f) * z + 1.1283792e-1f) * z - 3.7612639e-1f) * z + 1.1283792f;

	return vec_select(a < 0.4f, series * x, vec_with_sign(1 - vec_erfc_positive(a), x));
}

/*
 * The logarithm of the normal distribution's tail is nearly a parabola, so a polynomial gives it without a division.
 * This one was fitted for the least absolute error in the result, 3e-8, and goes on falling for any larger |x|.
 */
VEC_INLINE void vec_gelu_each(vec *x, size_t n)
{
	static const float terms[] = { -1.6401614e-6f, 2.5874100e-5f, -1.2634495e-4f,
				       -2.6953750e-4f, 7.2186473e-3f, -5.2589111e-2f,
				       -0.45918313f,   -1.1511073f,   -1 };
	vec tails[VEC_BATCH];

	VEC_FOR_BATCH(i)
		tails[i] = vec_abs(x[i]);
	vec_polynomial_each(tails, n, terms, XNND_COUNT(terms));
	vec_exp2_each(tails, n, 1, false);
	VEC_FOR_BATCH(i)
		x[i] *= vec_select(x[i] < 0, tails[i], 1 - tails[i]);
}

VEC_INLINE void vec_gelu_tanh_each(vec *x, size_t n)
{
	const float slope = -1.5957691f * VEC_LOG2_E;
	vec odds[VEC_BATCH];

	VEC_FOR_BATCH(i)
		odds[i] = x[i] * (x[i] * x[i] * (slope * 0.044715f) + slope);
	vec_exp2_each(odds, n, 1, true);
	VEC_FOR_BATCH(i)
		x[i] /= 1 + odds[i];
}

VEC_INLINE void vec_silu_each(vec *x, size_t n)
{
	vec odds[VEC_BATCH];

	VEC_FOR_BATCH(i)
		odds[i] = -x[i];
	vec_exp2_each(odds, n, VEC_LOG2_E, true);
	VEC_FOR_BATCH(i)
		x[i] /= 1 + odds[i];
}

typedef void vec_each_fn(vec *x, size_t n);

/* For @n rows of whole vectors. */
VEC_INLINE void vec_map_batch(vec_each_fn *fn, float *to, const float *from, size_t step, size_t n, size_t n_columns)
{
	vec x[VEC_BATCH];

	for (size_t column = 0; column < n_columns; column += VEC_LANES) {
		VEC_FOR_BATCH(i)
			x[i] = vec_load(from + i * step + column);
		fn(x, n);
		VEC_FOR_BATCH(i)
			vec_store(to + i * step + column, x[i]);
	}
}

/* Applies @fn to rows that are @step apart, perhaps in place. */
VEC_INLINE void vec_map_rows(vec_each_fn *fn, float *to, const float *from, size_t step, size_t n_rows,
			     size_t n_columns)
{
	if (step == n_columns) {
		n_columns *= n_rows;
		n_rows = 1;
	}

	size_t rest = n_columns % VEC_LANES;
	size_t whole = n_columns - rest;
	/* A batch takes a vector from each of several rows; a single row is cut into rows of one vector. */
	size_t height = n_rows == 1 ? whole / VEC_LANES : n_rows;
	size_t width = n_rows == 1 ? VEC_LANES : whole;
	size_t pitch = n_rows == 1 ? VEC_LANES : step;

	for (size_t row = 0; row < height;) {
		if (height - row >= VEC_BATCH) {
			vec_map_batch(fn, to + row * pitch, from + row * pitch, pitch, VEC_BATCH, width);
			row += VEC_BATCH;
		} else if (height - row >= 2) {
			vec_map_batch(fn, to + row * pitch, from + row * pitch, pitch, 2, width);
			row += 2;
		} else {
			vec_map_batch(fn, to + row * pitch, from + row * pitch, pitch, 1, width);
			row++;
		}
	}
	/* Nothing past a row's end is read, since another thread may be writing there. */
	for (size_t row = 0; rest && row < n_rows; row++) {
		vec x = vec_load_filled(from + row * step + whole, rest, (vec){ 0 });

		fn(&x, 1);
		vec_store_part(to + row * step + whole, x, rest);
	}
}

VEC_INLINE vec vec_hard_swish(vec x)
{
	return x * vec_clamp(x * (1.0f / 6) + 0.5f, vec_splat(0), vec_splat(1));
}

VEC_INLINE vec vec_prelu(vec x, vec slope)
{
	return vec_select(x < 0, x * slope, x);
}

VEC_INLINE ivec vec_is_nan(vec x)
{
	return (ivec)vec_abs(x) > 0x7f800000;
}
