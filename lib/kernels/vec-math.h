/* vec-math.h: transcendental functions on vectors, within a few units in the last place. NaN stays NaN. */
#pragma once

#include "lib/kernels/vec.h"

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
 * Half the work of exp(), since nothing rounds while the range is reduced. A caller that multiplies by VEC_LOG2_E first
 * adds a relative error of |x| 2^-24, which suits results that count for less as x falls.
 */
VEC_INLINE vec vec_exp2(vec x)
{
#ifdef VEC_AVX512
	vec r = _mm512_reduce_ps(x, _MM_FROUND_TO_NEAREST_INT | _MM_FROUND_NO_EXC); /* 0 for an infinity */
#else
	const float shifter = 0x1.8p23f + 127; /* leaves the biased exponent in the low bits */
	vec bounded = vec_clamp(x, vec_splat(-127), vec_splat(128));
	vec shifted = bounded + shifter;
	vec r = bounded - (shifted - shifter);
#endif
	/* The least relative error over |r| <= 1/2, which is 9e-8. */
	vec p = ((((r * 1.3264739e-3f + 9.6715167e-3f) * r + 5.5507336e-2f) * r + 0.24022242f) * r + 0.69314700f) * r +
		1;

#ifdef VEC_AVX512
	return _mm512_scalef_ps(p, x - r);
#else
	return p * (vec)((uvec)shifted << 23);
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
VEC_INLINE vec vec_gelu(vec x)
{
	vec a = vec_abs(x);
	vec high = (((a * -1.6401614e-6f + 2.5874100e-5f) * a - 1.2634495e-4f) * a - 2.6953750e-4f) * a + 7.2186473e-3f;
	vec tail = vec_exp2((((high * a - 5.2589111e-2f) * a - 0.45918313f) * a - 1.1511073f) * a - 1);

	return x * vec_select(x < 0, tail, 1 - tail);
}

VEC_INLINE vec vec_gelu_tanh(vec x)
{
	const float slope = -1.5957691f * VEC_LOG2_E;

	return x / (1 + vec_exp2(x * (x * x * (slope * 0.044715f) + slope)));
}

VEC_INLINE vec vec_silu(vec x)
{
	return x / (1 + vec_exp2(x * -VEC_LOG2_E));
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
