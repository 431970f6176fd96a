/* vec-lanes.h: the vector layer's moves between lanes, and loads that read no more than they are asked to. */
#pragma once

#include "lib/kernels/vec.h"

#define VEC_FOUR(f, n, i) f(i, n), f((i) + 1, n), f((i) + 2, n), f((i) + 3, n)
#if VEC_LANES == 16
#define VEC_EACH(f, n) VEC_FOUR(f, n, 0), VEC_FOUR(f, n, 4), VEC_FOUR(f, n, 8), VEC_FOUR(f, n, 12)
#elif VEC_LANES == 8
#define VEC_EACH(f, n) VEC_FOUR(f, n, 0), VEC_FOUR(f, n, 4)
#else
#define VEC_EACH(f, n) VEC_FOUR(f, n, 0)
#endif
#define VEC_PARTNER(i, n) (((i) ^ (n)) % VEC_LANES)
/* Exchanges neighbouring groups of @n lanes. */
#define VEC_SWAP(v, n) __builtin_shufflevector(v, v, VEC_EACH(VEC_PARTNER, n))

/* Of two vectors, taken in groups of @n lanes: the even groups of both in turn, and the odd ones. */
#define VEC_EVEN_LANE(i, n) (((i) & (n)) ? VEC_LANES + (i) - (n) : (i))
#define VEC_ODD_LANE(i, n) (((i) & (n)) ? VEC_LANES + (i) : ((i) + (n)) % VEC_LANES)
#define VEC_EVENS(a, b, n) __builtin_shufflevector(a, b, VEC_EACH(VEC_EVEN_LANE, n))
#define VEC_ODDS(a, b, n) __builtin_shufflevector(a, b, VEC_EACH(VEC_ODD_LANE, n))

/* Exchanges bit @n of the row's number with that of the lane's. */
#define VEC_EXCHANGE(rows, n) \
	do { \
		VEC_UNROLL \
		for (size_t pair = 0; pair < VEC_LANES / 2; pair++) { \
			vec *low = (rows) + pair + (pair & -(size_t)(n)); \
			vec evens = VEC_EVENS(low[0], low[n], n); \
			low[n] = VEC_ODDS(low[0], low[n], n); \
			low[0] = evens; \
		} \
	} while (0)

VEC_INLINE void vec_transpose(vec rows[VEC_LANES])
{
#if VEC_LANES > 8
	VEC_EXCHANGE(rows, 8);
#endif
#if VEC_LANES > 4
	VEC_EXCHANGE(rows, 4);
#endif
	VEC_EXCHANGE(rows, 2);
	VEC_EXCHANGE(rows, 1);
}

typedef vec vec_combine_fn(vec a, vec b);

VEC_INLINE vec vec_add(vec a, vec b)
{
	return a + b;
}

VEC_INLINE ivec vec_is_number(vec x)
{
	return x == x; /* NOLINT(misc-redundant-expression): false for NaN */
}

/* A NaN in either operand wins. */
VEC_INLINE vec vec_max_or_nan(vec a, vec b)
{
#ifdef VEC_NEON
	return vec_max(a, b);
#else
	return vec_select(vec_is_number(a), vec_max(a, b), a);
#endif
}

VEC_INLINE vec vec_min_or_nan(vec a, vec b)
{
#ifdef VEC_NEON
	return vec_min(a, b);
#else
	return vec_select(vec_is_number(a), vec_min(a, b), a);
#endif
}

/* Combines each group of @group lanes, a power of two, and leaves the result in all lanes of the group. */
VEC_INLINE vec vec_across(vec_combine_fn *combine, vec v, size_t group)
{
	if (group > 8)
		v = combine(v, VEC_SWAP(v, 8));
	if (group > 4)
		v = combine(v, VEC_SWAP(v, 4));
	if (group > 2)
		v = combine(v, VEC_SWAP(v, 2));
	return group > 1 ? combine(v, VEC_SWAP(v, 1)) : v;
}

/* @n elements, @stride apart, and then @fill. */
VEC_INLINE vec vec_load_strided(const float *from, size_t stride, size_t n, vec fill)
{
#define VEC_STRIDED(i, stride) from[(size_t)(i) * (stride)]
	if (__builtin_expect(n >= VEC_LANES, 1))
		return (vec){ VEC_EACH(VEC_STRIDED, stride) };
#undef VEC_STRIDED
	VEC_UNROLL
	for (size_t i = 0; i < VEC_LANES - 1; i++)
		if (i < n)
			fill[i] = from[i * stride];
	return fill;
}

/* @n elements and then @fill, or a whole vector if there are no fewer. */
VEC_INLINE vec vec_load_filled(const float *from, size_t n, vec fill)
{
	if (__builtin_expect(n >= VEC_LANES, 1))
		return vec_load(from);
#if defined(VEC_AVX512)
	return _mm512_mask_loadu_ps(fill, (__mmask16)((1u << n) - 1), from);
#elif defined(VEC_AVX2)
	return vec_select(vec_first(n), _mm256_maskload_ps(from, (__m256i)vec_first(n)), fill);
#else
	return vec_load_strided(from, 1, n, fill);
#endif
}
