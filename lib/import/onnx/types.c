#include "lib/import/onnx/types.h"

#include "lib/base/macros.h"

static const struct onnx_type types[] = {
	[0] = { .name = "an unknown type" },
	[1] = { "float32", XNND_F32, ONNX_PLAIN },
	[2] = { "uint8", XNND_U8, ONNX_PLAIN },
	[3] = { "int8", XNND_I8, ONNX_PLAIN },
	[4] = { "uint16", XNND_U16, ONNX_PLAIN },
	[5] = { "int16", XNND_I16, ONNX_PLAIN },
	[6] = { "int32", XNND_I32, ONNX_PLAIN },
	[7] = { "int64", XNND_I64, ONNX_PLAIN },
	[8] = { .name = "string" },
	[9] = { "bool", XNND_BOOL, ONNX_PLAIN },
	[10] = { "float16", XNND_F16, ONNX_PLAIN },
	[11] = { "float64", XNND_F64, ONNX_PLAIN },
	[12] = { "uint32", XNND_U32, ONNX_PLAIN },
	[13] = { "uint64", XNND_U64, ONNX_PLAIN },
	[14] = { .name = "complex64" },
	[15] = { .name = "complex128" },
	[16] = { "bfloat16", XNND_BF16, ONNX_PLAIN },
	[17] = { .name = "float8e4m3fn" },
	[18] = { .name = "float8e4m3fnuz" },
	[19] = { .name = "float8e5m2" },
	[20] = { .name = "float8e5m2fnuz" },
	[21] = { "uint4", XNND_U8, ONNX_UINT4 },
	[22] = { "int4", XNND_I8, ONNX_INT4 },
	[23] = { .name = "float4e2m1" },
	[24] = { .name = "float8e8m0" },
	[25] = { "uint2", XNND_U8, ONNX_UINT2 },
	[26] = { "int2", XNND_I8, ONNX_INT2 },
};

const struct onnx_type *onnx_type_of(int64_t code)
{
	return &types[(uint64_t)code < XNND_COUNT(types) ? code : 0];
}

const char *onnx_kind_name(enum onnx_kind kind)
{
	static const char *const names[] = { "a tensor", "int4", "uint4", "int2", "uint2", "a sequence" };

	return names[kind];
}

int onnx_kind_bits(enum onnx_kind kind)
{
	static const int bits[ONNX_SEQUENCE + 1] = {
		[ONNX_INT4] = 4, [ONNX_UINT4] = 4, [ONNX_INT2] = 2, [ONNX_UINT2] = 2
	};

	return bits[kind];
}
