/* types.h: ONNX's element types. */
#pragma once

#include "lib/base/tensor.h"

/* What a value is, beyond what the engine knows of it. Only some operators take a kind other than the first. */
enum onnx_kind {
	ONNX_PLAIN,
	ONNX_INT4, /* these four are held one to a byte */
	ONNX_UINT4,
	ONNX_INT2,
	ONNX_UINT2,
	ONNX_SEQUENCE, /* see sequence.c */
};

/* What the importer knows of a value. */
struct onnx_traits {
	enum onnx_kind kind;
};

struct onnx_type {
	const char *name;
	enum xnnd_dtype dtype; /* XNND_DTYPE_NONE if it is unsupported */
	enum onnx_kind kind;
};

/* For any number that a file may hold as a type. */
const struct onnx_type *onnx_type_of(int64_t code);
const char *onnx_kind_name(enum onnx_kind kind);
/* 4 or 2 for the narrow integers, else 0. */
int onnx_kind_bits(enum onnx_kind kind);
