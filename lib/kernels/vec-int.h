/* vec-int.h: the vector layer for 8-bit integers, which are worked on in wider lanes. */
#pragma once

#include "lib/kernels/quantize.h"
#include "lib/kernels/vec.h"

#define VEC_SHORTS (2 * (size_t)VEC_LANES)
#define VEC_BYTES (4 * (size_t)VEC_LANES)

typedef int16_t svec __attribute__((vector_size(VEC_BYTES)));
typedef uint8_t bvec __attribute__((vector_size(VEC_BYTES)));

#if defined(VEC_AVX512)
#define VEC_X86_INT __m512i
#elif defined(VEC_AVX2)
#define VEC_X86_INT __m256i
#elif defined(VEC_X86)
#define VEC_X86_INT __m128i
#endif
#define VEC_X86_BINARY(name, a, b) VEC_X86(name)((VEC_X86_INT)(a), (VEC_X86_INT)(b))

/* In the builds of dot.h, a table of kernels has another name. */
#ifdef XNND_BUILD_DOT
#undef XNND_DEFINE_KERNELS
#if defined(XNND_BUILD_AVX512)
#define XNND_DEFINE_KERNELS(family) const struct xnnd_##family##_kernels xnnd_##family##_dot_avx512
#elif defined(XNND_BUILD_AVX2)
#define XNND_DEFINE_KERNELS(family) const struct xnnd_##family##_kernels xnnd_##family##_dot_avx2
#else
#define XNND_DEFINE_KERNELS(family) const struct xnnd_##family##_kernels xnnd_##family##_dot_base
#endif
#if defined(VEC_AVX512)
#define VEC_VNNI(name, sum, a, b) _mm512_##name##_epi32((__m512i)(sum), (__m512i)(a), (__m512i)(b))
#elif defined(VEC_AVX2)
#define VEC_VNNI(name, sum, a, b) _mm256_##name##_avx_epi32((__m256i)(sum), (__m256i)(a), (__m256i)(b))
#elif defined(VEC_NEON)
#define VEC_NEON_DOT 1
#endif
#endif

/* Has @v computed here, and held in a register. Otherwise the compiler reloads and reorders until it runs out of them.
 */
#ifdef VEC_X86
#define VEC_PIN(v) __asm__ volatile("" : "+v"(v))
#else
#define VEC_PIN(v) (void)(v)
#endif

VEC_INLINE ivec ivec_load(const void *from)
{
	ivec v;

	memcpy(&v, from, sizeof(v));
	return v;
}

VEC_INLINE ivec ivec_splat(int32_t x)
{
	return x - (ivec){ 0 };
}

/* Four bytes in every lane. */
VEC_INLINE ivec ivec_load_splat(const void *from)
{
	int32_t word;

	memcpy(&word, from, sizeof(word));
	return ivec_splat(word);
}

VEC_INLINE ivec ivec_max(ivec a, ivec b)
{
#if defined(VEC_AVX2) || defined(VEC_AVX512)
	return (ivec)VEC_X86_BINARY(max_epi32, a, b);
#else
	return a ^ ((a ^ b) & (b > a));
#endif
}

/* The greatest of the magnitudes whose bits these are. As integers they keep their order, and NaN is the greatest. */
VEC_INLINE float ivec_largest_float(ivec bits)
{
	int32_t best = 0;
	float result;

	VEC_UNROLL
	for (int i = 0; i < VEC_LANES; i++)
		best = bits[i] > best ? bits[i] : best;
	memcpy(&result, &best, sizeof(result));
	return result;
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

/* A byte for each 32-bit lane. */
VEC_INLINE ivec ivec_load_bytes(const uint8_t *from, bool is_signed)
{
#if defined(VEC_AVX512) || defined(VEC_AVX2)
	__m128i bytes = VEC_LANES == 8 ? _mm_loadu_si64(from) : _mm_loadu_si128((const void *)from);

	return (ivec)(is_signed ? VEC_X86(cvtepi8_epi32)(bytes) : VEC_X86(cvtepu8_epi32)(bytes));
#elif defined(VEC_X86)
	int32_t word;

	memcpy(&word, from, sizeof(word));

	__m128i bytes = _mm_cvtsi32_si128(word);

	bytes = _mm_unpacklo_epi8(bytes, bytes);
	bytes = _mm_unpacklo_epi16(bytes, bytes);
	return is_signed ? (ivec)bytes >> 24 : (ivec)((uvec)bytes >> 24);
#elif defined(VEC_NEON)
	uint32_t word;

	memcpy(&word, from, sizeof(word));
	return is_signed ? (ivec)vmovl_s16(vget_low_s16(vmovl_s8(vcreate_s8(word))))
			 : (ivec)vmovl_u16(vget_low_u16(vmovl_u8(vcreate_u8(word))));
#else
	ivec v;

	for (int i = 0; i < VEC_LANES; i++)
		v[i] = is_signed ? (int8_t)from[i] : from[i];
	return v;
#endif
}

/* An unsigned byte for each 16-bit lane. */
VEC_INLINE svec svec_load_bytes(const uint8_t *from)
{
#if defined(VEC_AVX512)
	return (svec)_mm512_cvtepu8_epi16(_mm256_loadu_si256((const void *)from));
#elif defined(VEC_AVX2)
	return (svec)_mm256_cvtepu8_epi16(_mm_loadu_si128((const void *)from));
#else
	uint8_t bytes __attribute__((vector_size(VEC_SHORTS)));

	memcpy(&bytes, from, sizeof(bytes));
	return __builtin_convertvector(bytes, svec);
#endif
}

/* Adds the products of two neighbouring 16-bit lanes to each lane of @sum, which wraps. */
VEC_INLINE uvec uvec_add_products(uvec sum, svec a, svec b)
{
#if defined(VEC_VNNI)
	sum = (uvec)VEC_VNNI(dpwssd, sum, a, b);
	VEC_PIN(sum);
#elif defined(VEC_X86)
	sum += (uvec)VEC_X86_BINARY(madd_epi16, a, b);
	VEC_PIN(sum);
#elif defined(VEC_NEON)
	sum += (uvec)vpaddq_s32(vmull_s16(vget_low_s16(a), vget_low_s16(b)), vmull_high_s16(a, b));
#else
	for (int i = 0; i < VEC_LANES; i++)
		sum[i] += (uint32_t)(a[2 * i] * b[2 * i]) + (uint32_t)(a[2 * i + 1] * b[2 * i + 1]);
#endif
	return sum;
}

/* The same for neighbouring bytes, unsigned in @a and signed in @b. The sums must fit. */
VEC_INLINE svec svec_add_products(svec sum, bvec a, bvec b)
{
#if defined(VEC_AVX2) || defined(VEC_AVX512)
	sum += (svec)VEC_X86_BINARY(maddubs_epi16, a, b);
#else
	typedef uint16_t halves __attribute__((vector_size(VEC_BYTES)));

	sum += (svec)((halves)a & UINT8_MAX) * ((svec)((halves)b << 8) >> 8);
	sum += (svec)((halves)a >> 8) * ((svec)b >> 8);
#endif
	VEC_PIN(sum);
	return sum;
}

/* What uvec_add_quads() takes off each unsigned byte, since Arm multiplies only bytes of one signedness. */
#ifdef VEC_NEON_DOT
#define VEC_QUAD_OFFSET 128
#else
#define VEC_QUAD_OFFSET 0
#endif

/* Adds the products of four bytes, unsigned in @a and signed in @b, to each lane. Neighbouring two must fit 16 bits. */
VEC_INLINE uvec uvec_add_quads(uvec sum, bvec a, bvec b)
{
#if defined(VEC_VNNI)
	sum = (uvec)VEC_VNNI(dpbusd, sum, a, b);
	VEC_PIN(sum);
	return sum;
#elif defined(VEC_NEON_DOT)
	return (uvec)vdotq_s32((int32x4_t)sum, (int8x16_t)(a ^ VEC_QUAD_OFFSET), (int8x16_t)b);
#else
	return uvec_add_products(sum, svec_add_products((svec){ 0 }, a, b), 1 - (svec){ 0 });
#endif
}

VEC_INLINE uint32_t uvec_sum(uvec v)
{
	uint32_t sum = 0;

	VEC_UNROLL
	for (int i = 0; i < VEC_LANES; i++)
		sum += v[i];
	return sum;
}

/* The lanes of @a, then those of @b. They fit 16 bits. */
VEC_INLINE svec svec_join(ivec a, ivec b)
{
#if defined(VEC_AVX2)
	return (svec)_mm256_permute4x64_epi64(VEC_X86_BINARY(packs_epi32, a, b), 0xd8);
#elif defined(VEC_AVX512)
	return (svec)_mm512_permutexvar_epi64(_mm512_setr_epi64(0, 2, 4, 6, 1, 3, 5, 7),
					      VEC_X86_BINARY(packs_epi32, a, b));
#elif defined(VEC_X86)
	return (svec)VEC_X86_BINARY(packs_epi32, a, b);
#else
	svec both;

	for (size_t i = 0; i < VEC_SHORTS; i++)
		both[i] = (int16_t)(i < VEC_LANES ? a[i] : b[i - VEC_LANES]);
	return both;
#endif
}

VEC_INLINE bvec bvec_splat(uint8_t x)
{
	return x - (bvec){ 0 };
}

VEC_INLINE bvec bvec_max(bvec a, bvec b)
{
#if defined(VEC_X86)
	return (bvec)VEC_X86_BINARY(max_epu8, a, b);
#elif defined(VEC_NEON)
	return vmaxq_u8(a, b);
#else
	return a ^ ((a ^ b) & (bvec)(b > a));
#endif
}

#if defined(VEC_AVX2) || defined(VEC_AVX512)
/* The one of 16 @entries that the low bits of each index pick, or 0 if its top bit is set. */
VEC_INLINE bvec bvec_shuffle(const uint8_t *entries, bvec index)
{
#ifdef VEC_AVX2
	return (bvec)_mm256_shuffle_epi8(_mm256_broadcastsi128_si256(_mm_loadu_si128((const void *)entries)),
					 (__m256i)index);
#else
	return (bvec)_mm512_shuffle_epi8(_mm512_broadcast_i32x4(_mm_loadu_si128((const void *)entries)),
					 (__m512i)index);
#endif
}
#endif

/* The lanes of four vectors in order, each saturated to an unsigned byte. */
VEC_INLINE bvec bvec_join(ivec a, ivec b, ivec c, ivec d)
{
#if defined(VEC_X86)
	VEC_X86_INT bytes = VEC_X86(packus_epi16)(VEC_X86_BINARY(packs_epi32, a, b), VEC_X86_BINARY(packs_epi32, c, d));

#if defined(VEC_AVX512)
	bytes = _mm512_permutexvar_epi32(_mm512_setr_epi32(0, 4, 8, 12, 1, 5, 9, 13, 2, 6, 10, 14, 3, 7, 11, 15),
					 bytes);
#elif defined(VEC_AVX2)
	bytes = _mm256_permutevar8x32_epi32(bytes, _mm256_setr_epi32(0, 4, 1, 5, 2, 6, 3, 7));
#endif
	return (bvec)bytes;
#elif defined(VEC_NEON)
	return vqmovun_high_s16(vqmovun_s16(vqmovn_high_s32(vqmovn_s32(a), b)), vqmovn_high_s32(vqmovn_s32(c), d));
#else
	const ivec parts[] = { a, b, c, d };
	bvec bytes;

	for (size_t i = 0; i < VEC_BYTES; i++) {
		int32_t x = parts[i / VEC_LANES][i % VEC_LANES];

		bytes[i] = (uint8_t)(x < 0 ? 0 : x > UINT8_MAX ? UINT8_MAX : x);
	}
	return bytes;
#endif
}

/* Copies @n bytes, at most VEC_BYTES, without a call. */
VEC_INLINE void vec_copy_few(uint8_t *to, const uint8_t *from, size_t n)
{
	VEC_UNROLL
	for (size_t piece = VEC_BYTES / 2; piece; piece /= 2) {
		if (n >= piece) {
			memcpy(to, from, piece);
			memcpy(to + n - piece, from + n - piece, piece);
			return;
		}
	}
}

/* Stores @n bytes, or all if there are no more. */
VEC_INLINE void bvec_store_upto(uint8_t *to, bvec v, size_t n)
{
	if (__builtin_expect(n >= VEC_BYTES, 1)) {
		memcpy(to, &v, VEC_BYTES);
	} else {
		bvec copy = v;

		vec_copy_few(to, (const uint8_t *)&copy, n);
	}
}

/* Stores one of the equal pieces of @size bytes, a half or a quarter, that make up @v. */
VEC_INLINE void bvec_store_piece(uint8_t *to, bvec v, size_t index, size_t size)
{
#if defined(VEC_AVX2)
	__m128i half = index * size < 16 ? _mm256_castsi256_si128((__m256i)v) : _mm256_extracti128_si256((__m256i)v, 1);

	if (size == 16)
		_mm_storeu_si128((void *)to, half);
	else if (index % 2)
		_mm_storeh_pi((void *)to, (__m128)half);
	else
		_mm_storeu_si64(to, half);
#else
	memcpy(to, (const uint8_t *)&v + index * size, size);
#endif
}

/* How results become bytes. They are counted from the least byte, so that signed ones need only a last flip. */
struct vec_narrowing {
	vec high;
	bvec low, flip;
};

VEC_INLINE struct vec_narrowing vec_narrowing_for(const struct xnnd_affine *affine)
{
	int32_t flip = xnnd_affine_flip(affine);

	return (struct vec_narrowing){ vec_splat((float)(affine->max + flip)),
				       bvec_splat((uint8_t)(affine->min + flip)), bvec_splat((uint8_t)flip) };
}

VEC_INLINE ivec vec_narrow_one(const struct vec_narrowing *narrowing, vec x)
{
#if !defined(VEC_X86) && !defined(VEC_NEON) /* there, rounding saturates */
	x = vec_max((vec){ 0 }, x);
#endif
	return vec_round_to_ints(vec_min(narrowing->high, x));
}

/* Rounds and clamps four vectors, to which xnnd_affine_offset() has been added. */
VEC_INLINE bvec vec_narrow(const struct vec_narrowing *narrowing, vec a, vec b, vec c, vec d)
{
	bvec bytes = bvec_join(vec_narrow_one(narrowing, a), vec_narrow_one(narrowing, b), vec_narrow_one(narrowing, c),
			       vec_narrow_one(narrowing, d));

	return bvec_max(bytes, narrowing->low) ^ narrowing->flip;
}
