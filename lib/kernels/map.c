#include "lib/kernels/map.h"

#include "lib/base/macros.h"
#include "lib/kernels/vec-lanes.h"
#include "lib/kernels/vec-trig.h"

/*
 * Two vectors at a time, to overlap the long chains of the transcendental functions. Nothing past @n is read: in
 * place, another thread may be writing there.
 */
#define MAP(name, n_operands, expression) \
	VEC_INLINE vec name##_of(const float *a, const float *b, const float *c, size_t i, size_t n, \
				 vec alpha XNND_UNUSED, vec beta XNND_UNUSED) \
	{ \
		vec x = vec_load_filled(a + i, n, (vec){ 0 }); \
		vec y XNND_UNUSED = (n_operands) > 1 ? vec_load_filled(b + i, n, (vec){ 0 }) : x; \
		vec z XNND_UNUSED = (n_operands) > 2 ? vec_load_filled(c + i, n, (vec){ 0 }) : x; \
		return (expression); \
	} \
	static void map_##name(float *out, const float *a, const float *b, const float *c, size_t n, float alpha, \
			       float beta) \
	{ \
		vec p = vec_splat(alpha), q = vec_splat(beta); \
		size_t i = 0; \
		for (; i + 2 * VEC_LANES <= n; i += 2 * VEC_LANES) { \
			vec first = name##_of(a, b, c, i, VEC_LANES, p, q); \
			vec second = name##_of(a, b, c, i + VEC_LANES, VEC_LANES, p, q); \
			vec_store(out + i, first); \
			vec_store(out + i + VEC_LANES, second); \
		} \
		for (; i < n; i += VEC_LANES) \
			vec_store_upto(out + i, name##_of(a, b, c, i, n - i, p, q), n - i); \
	}

/* For a function of vec-math.h that takes several vectors at once. */
#define MAP_EACH(name) \
	static void map_##name(float *out, const float *a, const float *b XNND_UNUSED, const float *c XNND_UNUSED, \
			       size_t n, float alpha XNND_UNUSED, float beta XNND_UNUSED) \
	{ \
		vec_map_rows(vec_##name##_each, out, a, n, 1, n); \
	}

/* The logarithm times @factor. The parts are joined in double precision, so that an exact power comes out whole. */
VEC_INLINE vec log_in_base(vec x, double factor)
{
	vec n, rest = vec_log_parts(x, &n);
	vec result = VEC_NARROWED((VEC_WIDENED(n) * M_LN2 + VEC_WIDENED(rest)) * factor);
	ivec is_ordinary = (x >= 0x1p-126f) & (x < INFINITY);

	if (__builtin_expect(vec_any(~is_ordinary), 0))
		result = vec_select(is_ordinary, result, vec_log(x) * (float)factor);
	return result;
}

/* With @as_pow other than 0, the signs of -0 and of minus infinity are dropped first, as pow() does. */
VEC_INLINE vec root(vec x, vec as_pow)
{
	return vec_sqrt(vec_select((as_pow != 0) & ((x == 0) | (x == -INFINITY)), vec_abs(x), x));
}

/* clang-format off */
MAP(abs, 1, vec_abs(x))
MAP(add, 2, x + y)
MAP(atan, 1, vec_atan2(x, vec_splat(1)))
MAP(atan2, 2, vec_atan2(x, y))
MAP(ceil, 1, -vec_floor(-x))
MAP(clamp, 1, vec_clamp(x, alpha, beta))
MAP(cos, 1, vec_sine(x, true))
MAP(div, 2, x / y)
MAP(elu, 1, vec_select(x < 0, alpha * vec_expm1_negative(-vec_abs(x)), x))
MAP(erf, 1, vec_erf(x))
MAP(exp, 1, vec_exp(x))
MAP(expm1, 1, vec_expm1(x))
MAP(floor, 1, vec_floor(x))
MAP_EACH(gelu)
MAP_EACH(gelu_tanh)
MAP(hard_sigmoid, 1, vec_clamp(alpha * x + beta, vec_splat(0), vec_splat(1)))
MAP(hard_swish, 1, vec_hard_swish(x))
MAP(leaky_relu, 1, vec_prelu(x, alpha))
MAP(log, 1, vec_log(x))
MAP(log10, 1, log_in_base(x, 1 / M_LN10))
MAP(log1p, 1, vec_log1p(x))
MAP(log2, 1, log_in_base(x, 1 / M_LN2))
MAP(maximum, 2, vec_select(vec_is_nan(x), x, vec_max(x, y)))
MAP(minimum, 2, vec_select(vec_is_nan(x), x, vec_min(x, y)))
MAP(mul, 2, x * y)
MAP(mul_add, 3, x * y + z)
MAP(neg, 1, -x)
MAP(pow, 2, vec_pow(x, y))
MAP(prelu, 2, vec_prelu(x, y))
MAP(reciprocal, 1, 1 / x)
MAP(round, 1, vec_round(x))
MAP(rsqrt, 1, 1 / root(x, alpha))
MAP(sigmoid, 1, vec_sigmoid(x))
MAP(sign, 1, vec_select(vec_abs(x) > 0, vec_with_sign(vec_splat(1), x), vec_abs(x)))
MAP_EACH(silu)
MAP(sin, 1, vec_sine(x, false))
MAP(softplus, 1, vec_softplus(x))
MAP(sqrt, 1, root(x, alpha))
MAP(square, 1, x * x)
MAP(squared_difference, 2, (x - y) * (x - y))
MAP(sub, 2, x - y)
MAP(tanh, 1, vec_tanh(x))
MAP(trunc, 1, vec_with_sign(vec_floor(vec_abs(x)), x))
/* clang-format on */

static void expand(float *out, const float *from, size_t rows, size_t columns, ptrdiff_t row_step,
		   ptrdiff_t column_step)
{
	if (!row_step && !column_step) {
		columns *= rows;
		rows = 1;
	}
	for (size_t row = 0; row < rows; row++, out += columns) {
		const float *first = from + (ptrdiff_t)row * row_step;
		vec repeated = vec_splat(*first);

		for (size_t i = 0; i < columns; i += VEC_LANES)
			vec_store(out + i, column_step ? vec_load(first + i) : repeated);
	}
}

XNND_DEFINE_KERNELS(map) = {
#define X(name) .fns[XNND_MAP_##name] = map_##name,
	.expand = expand, XNND_MAP_KERNELS(X)
#undef X
};
