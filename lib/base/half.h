/* half.h: IEEE half precision and bfloat16, to and from float. Narrowing rounds to nearest, ties to even. */
#pragma once

#include <math.h>
#include <stdint.h>
#include <string.h>

static inline uint32_t xnnd_float_bits(float value)
{
	uint32_t bits;

	memcpy(&bits, &value, sizeof(bits));
	return bits;
}

static inline float xnnd_float_from_bits(uint32_t bits)
{
	float value;

	memcpy(&value, &bits, sizeof(value));
	return value;
}

static inline float xnnd_f16_to_float(uint16_t half)
{
	uint32_t sign = (uint32_t)(half & 0x8000) << 16, rest = half & 0x7fff;

	if (rest >= 0x7c00)
		return xnnd_float_from_bits(sign | 0x7f800000 | rest << 13);
	if (rest >= 0x0400)
		return xnnd_float_from_bits(sign | (rest + (112 << 10)) << 13);
	return xnnd_float_from_bits(sign | xnnd_float_bits((float)rest * 0x1p-24f));
}

static inline uint16_t xnnd_f16_from_float(float value)
{
	uint32_t bits = xnnd_float_bits(value), sign = bits >> 16 & 0x8000, rest = bits & 0x7fffffff;

	if (rest > 0x7f800000)
		return (uint16_t)(sign | 0x7e00);
	if (rest >= 0x477ff000)
		return (uint16_t)(sign | 0x7c00);
	if (rest < 0x38800000) /* floats above 0.5 are as far apart as subnormal halves, so the sum does the rounding */
		return (uint16_t)(sign | (xnnd_float_bits(xnnd_float_from_bits(rest) + 0.5f) - xnnd_float_bits(0.5f)));
	return (uint16_t)(sign | (rest - (112u << 23) + 0xfff + (rest >> 13 & 1)) >> 13);
}

static inline float xnnd_bf16_to_float(uint16_t half)
{
	return xnnd_float_from_bits((uint32_t)half << 16);
}

static inline uint16_t xnnd_bf16_from_float(float value)
{
	uint32_t bits = xnnd_float_bits(value);

	return (uint16_t)(isnan(value) ? bits >> 16 | 0x40 : (bits + 0x7fff + (bits >> 16 & 1)) >> 16);
}
