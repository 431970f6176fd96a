#include "lib/ops/combine.h"

#include <math.h>

#include "lib/ops/blocks.h"

#define DEFINE_COMBINER(name, type, result) \
	static void name(void *to, size_t step, const void *from, size_t n) \
	{ \
		if (!step && n) { /* the total stays in a register */ \
			type a = *(type *)to; \
			for (size_t i = 0; i < n; i++) { \
				type b = ((const type *)from)[i]; \
				a = (type)(result); \
			} \
			*(type *)to = a; \
			return; \
		} \
		for (size_t i = 0; i < n; i++) { \
			type a = ((type *)to)[i * step], b = ((const type *)from)[i]; \
			((type *)to)[i * step] = (type)(result); \
		} \
	}

/* @wide is a type in which arithmetic is defined for all operands. */
#define DEFINE_COMBINERS(name, type, wide) \
	DEFINE_COMBINER(add_##name, type, (wide)a + (wide)b) \
	DEFINE_COMBINER(multiply_##name, type, (wide)a *(wide)b) \
	DEFINE_COMBINER(max_##name, type, a > b || isnan((double)a) ? a : b) \
	DEFINE_COMBINER(min_##name, type, a < b || isnan((double)a) ? a : b)

DEFINE_COMBINERS(f32, float, float)
DEFINE_COMBINERS(f64, double, double)
DEFINE_COMBINERS(i8, int8_t, uint32_t)
DEFINE_COMBINERS(u8, uint8_t, uint32_t)
DEFINE_COMBINERS(i16, int16_t, uint32_t)
DEFINE_COMBINERS(u16, uint16_t, uint32_t)
DEFINE_COMBINERS(i32, int32_t, uint32_t)
DEFINE_COMBINERS(u32, uint32_t, uint32_t)
DEFINE_COMBINERS(i64, int64_t, uint64_t)
DEFINE_COMBINERS(u64, uint64_t, uint64_t)
DEFINE_COMBINER(any, uint8_t, a || b)
DEFINE_COMBINER(all, uint8_t, a &&b)

/* In the order of enum xnnd_reduce_fn. */
#define ROW(name) { add_##name, add_##name, multiply_##name, max_##name, min_##name }

xnnd_combine_fn *xnnd_combiner(enum xnnd_reduce_fn fn, enum xnnd_dtype dtype)
{
	static xnnd_combine_fn *const combiners[XNND_N_DTYPES][XNND_REDUCE_MIN + 1] = {
		[XNND_F32] = ROW(f32),
		[XNND_F64] = ROW(f64),
		[XNND_I8] = ROW(i8),
		[XNND_U8] = ROW(u8),
		[XNND_I16] = ROW(i16),
		[XNND_U16] = ROW(u16),
		[XNND_I32] = ROW(i32),
		[XNND_U32] = ROW(u32),
		[XNND_I64] = ROW(i64),
		[XNND_U64] = ROW(u64),
		[XNND_BOOL] = { any, any, all, any, all },
	};

	return combiners[dtype][fn];
}

void xnnd_fill_identity(enum xnnd_reduce_fn fn, enum xnnd_dtype dtype, void *to, size_t n)
{
	static const double identities[] = {
		[XNND_REDUCE_PRODUCT] = 1, [XNND_REDUCE_MAX] = -INFINITY, [XNND_REDUCE_MIN] = INFINITY
	};
	uint64_t element = 0;

	if (dtype != XNND_BOOL || fn != XNND_REDUCE_MAX)
		xnnd_element_set(dtype, &element, 0, identities[fn]);

	struct xnnd_pattern pattern = xnnd_pattern_of(&element, xnnd_dtype_size(dtype));

	xnnd_fill_block(to, &pattern, n * xnnd_dtype_size(dtype));
}

static uint64_t key_of_float(double value)
{
	const uint64_t zero = (uint64_t)1 << 63;
	double magnitude = fabs(value);
	uint64_t bits;

	memcpy(&bits, &magnitude, sizeof(bits));
	return isnan(value) ? XNND_NAN_KEY : value < 0 ? zero - bits : zero + bits;
}

uint64_t xnnd_order_key(enum xnnd_dtype dtype, const void *data, size_t index)
{
	if (dtype == XNND_F32)
		return key_of_float(((const float *)data)[index]);
	if (dtype == XNND_F64)
		return key_of_float(((const double *)data)[index]);
	if (dtype == XNND_U8)
		return ((const uint8_t *)data)[index];
	return (uint64_t)xnnd_element_get_int(dtype, data, index) ^ (uint64_t)(dtype != XNND_U64) << 63;
}
