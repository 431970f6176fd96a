#include "lib/kernels/quantize.h"

#include "lib/kernels/vec-int.h"

static void quantize(uint8_t *to, const float *from, size_t n, const struct xnnd_affine *affine)
{
	vec scale = vec_splat(affine->scale);
	vec low = vec_splat((float)(affine->min - affine->zero)), high = vec_splat((float)(affine->max - affine->zero));
	int32_t zero = affine->zero;

	for (size_t i = 0; i < n; i += VEC_LANES) {
		vec x = vec_load(from + i) / scale;

		x = vec_min(high, vec_select(x > low, x, low));
		ivec_store_bytes(to + i, vec_round_to_ints(x) + zero, n - i);
	}
}

static void dequantize(float *to, const uint8_t *from, size_t n, const struct xnnd_affine *affine)
{
	int32_t flip = affine->min < 0 ? 128 : 0, zero = affine->zero + flip;
	float scale = affine->scale;

	for (size_t i = 0; i < n; i += VEC_LANES)
		vec_store_upto(to + i, vec_from_ints((ivec_load_bytes(from + i) ^ flip) - zero) * scale, n - i);
}

VEC_INLINE void widen_range(vec *low, vec *high, vec x)
{
#ifdef VEC_X86
	*low = vec_min(x, *low);
	*high = vec_max(x, *high);
#else
	*low = vec_select(x < *low, x, *low);
	*high = vec_select(x > *high, x, *high);
#endif
}

static void range(const float *from, size_t n, float out[2])
{
	vec low[2] = { 0 }, high[2] = { 0 };
	size_t i = 0;

	for (; i + 2 * VEC_LANES <= n; i += 2 * VEC_LANES) {
		widen_range(&low[0], &high[0], vec_load(from + i));
		widen_range(&low[1], &high[1], vec_load(from + i + VEC_LANES));
	}
	for (; i < n; i += VEC_LANES)
		widen_range(&low[0], &high[0], (vec)((ivec)vec_load(from + i) & vec_first(n - i)));
	out[0] = vec_smallest(vec_min(low[0], low[1]));
	out[1] = vec_largest(vec_max(high[0], high[1]));
}

XNND_DEFINE_KERNELS(quantize) = { .quantize = quantize, .dequantize = dequantize, .range = range };
