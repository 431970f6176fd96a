/* vec-int.h: the vector layer for 8-bit integers, which are worked on in 32-bit lanes. */
#pragma once

#include "lib/kernels/vec.h"

typedef uint8_t vec_bytes __attribute__((vector_size(VEC_LANES), aligned(1), may_alias));

VEC_INLINE ivec ivec_splat(int32_t x)
{
	return x - (ivec){ 0 };
}

VEC_INLINE vec vec_from_ints(ivec x)
{
	return __builtin_convertvector(x, vec);
}

/* To the nearest integer, ties to even. @x is below 2^22 in magnitude. */
VEC_INLINE ivec vec_round_to_ints(vec x)
{
#if defined(VEC_X86)
	return (ivec)VEC_X86(cvtps_epi32)(x);
#elif defined(VEC_NEON)
	return vcvtnq_s32_f32(x);
#else
	return (ivec)(x + 0x1.8p23f) - 0x4b400000;
#endif
}

/* An unsigned byte for each lane. */
VEC_INLINE ivec ivec_load_bytes(const uint8_t *from)
{
#if defined(VEC_AVX512)
	return (ivec)_mm512_cvtepu8_epi32(_mm_loadu_si128((const void *)from));
#elif defined(VEC_AVX2)
	return (ivec)_mm256_cvtepu8_epi32(_mm_loadu_si64(from));
#else
	return __builtin_convertvector(*(const vec_bytes *)from, ivec);
#endif
}

/* The low byte of each lane. */
VEC_INLINE vec_bytes ivec_low_bytes(ivec x)
{
#if defined(VEC_AVX2)
	__m256i halves = _mm256_shuffle_epi8((__m256i)x, _mm256_set1_epi32(0x0c080400));
	__m128i both = _mm_unpacklo_epi32(_mm256_castsi256_si128(halves), _mm256_extracti128_si256(halves, 1));

	return (vec_bytes)both[0];
#else
	return __builtin_convertvector(x, vec_bytes);
#endif
}

/* Stores the low bytes of @n lanes, or of all if there are no more. */
VEC_INLINE void ivec_store_bytes(uint8_t *to, ivec x, size_t n)
{
	vec_bytes bytes = ivec_low_bytes(x);

	if (__builtin_expect(n >= VEC_LANES, 1)) {
		*(vec_bytes *)to = bytes;
		return;
	}
	VEC_UNROLL
	for (size_t i = 0; i < VEC_LANES - 1; i++)
		if (i < n)
			to[i] = bytes[i];
}
