/* elementwise.h: operators on single elements. Operands broadcast as in numpy. */
#pragma once

#include "lib/graph/builder.h"

/* Floats only, unless a comment says more. */
enum xnnd_unary_fn {
	XNND_ABS,    /* and integers */
	XNND_NEG,    /* and integers */
	XNND_SIGN,   /* and integers */
	XNND_SQUARE, /* and integers */
	XNND_FLOOR,  /* these four leave integers alone */
	XNND_CEIL,
	XNND_ROUND, /* ties to even */
	XNND_TRUNC,
	XNND_NOT,   /* bool, or each bit of an integer */
	XNND_CLAMP, /* min(max(x, alpha), beta), and NaN stays; for integers use XNND_MAXIMUM and XNND_MINIMUM */
	XNND_RECIPROCAL,
	XNND_SQRT, /* for these two, an alpha of 1 gives pow()'s answers at -0 and at minus infinity */
	XNND_RSQRT,
	XNND_EXP,
	XNND_EXPM1,
	XNND_LOG,
	XNND_LOG1P,
	XNND_LOG2, /* these two are exact on exact powers */
	XNND_LOG10,
	XNND_SIN,
	XNND_COS,
	XNND_TAN,
	XNND_ASIN,
	XNND_ACOS,
	XNND_ATAN,
	XNND_SINH,
	XNND_COSH,
	XNND_TANH,
	XNND_ASINH,
	XNND_ACOSH,
	XNND_ATANH,
	XNND_ERF,
	XNND_SIGMOID,
	XNND_SILU, /* x * sigmoid(x) */
	XNND_SOFTPLUS,
	XNND_GELU,
	XNND_GELU_TANH,
	XNND_LEAKY_RELU,   /* x < 0 ? alpha * x : x */
	XNND_ELU,	   /* x < 0 ? alpha * (exp(x) - 1) : x */
	XNND_HARD_SIGMOID, /* clamp(alpha * x + beta, 0, 1) */
	XNND_HARD_SWISH,
	XNND_IS_NAN, /* these two give bool */
	XNND_IS_INF,
	XNND_N_UNARY_FNS
};

/* Both operands have one type, which may be any. Integers wrap, and dividing them by zero is a fault in the data. */
enum xnnd_binary_fn {
	XNND_ADD,
	XNND_SUB,
	XNND_MUL,
	XNND_DIV, /* integers truncate */
	XNND_FLOOR_DIV,
	XNND_MOD,  /* with the sign of the divisor, as in Python */
	XNND_FMOD, /* with the sign of the dividend, as in C */
	XNND_POW,
	XNND_MAXIMUM, /* NaN wins */
	XNND_MINIMUM,
	XNND_SQUARED_DIFFERENCE,
	XNND_PRELU, /* a < 0 ? a * b : a */
	XNND_ATAN2,
	XNND_AND, /* bool, or each bit of an integer */
	XNND_OR,
	XNND_XOR,
	XNND_SHIFT_LEFT,
	XNND_SHIFT_RIGHT,
	XNND_EQUAL, /* these give bool */
	XNND_NOT_EQUAL,
	XNND_LESS,
	XNND_LESS_EQUAL,
	XNND_GREATER,
	XNND_GREATER_EQUAL,
	XNND_N_BINARY_FNS
};

struct xnnd_unary_params {
	enum xnnd_unary_fn fn;
	float alpha, beta;
};

struct xnnd_binary_params {
	enum xnnd_binary_fn fn;
};

struct xnnd_cast_params {
	enum xnnd_dtype dtype;
};

extern const struct xnnd_op xnnd_op_unary, xnnd_op_binary, xnnd_op_select, xnnd_op_cast;

/* True for those four, and the implicit cast. */
bool xnnd_op_is_elementwise(const struct xnnd_op *op);

uint32_t xnnd_build_unary(struct xnnd_builder *b, enum xnnd_unary_fn fn, uint32_t x);
uint32_t xnnd_build_unary_with(struct xnnd_builder *b, enum xnnd_unary_fn fn, uint32_t x, float alpha, float beta);
uint32_t xnnd_build_binary(struct xnnd_builder *b, enum xnnd_binary_fn fn, uint32_t x, uint32_t y);
/* With a second operand of @x's type. */
uint32_t xnnd_build_binary_scalar(struct xnnd_builder *b, enum xnnd_binary_fn fn, uint32_t x, double y);
/* condition ? x : y */
uint32_t xnnd_build_select(struct xnnd_builder *b, uint32_t condition, uint32_t x, uint32_t y);
/* Floats truncate and saturate into integers; integers wrap. */
uint32_t xnnd_build_cast(struct xnnd_builder *b, uint32_t x, enum xnnd_dtype dtype);
/* The cast that ends an operator which was computed in a wider type. The next one may get the float32 unrounded. */
uint32_t xnnd_build_result_as(struct xnnd_builder *b, uint32_t x, enum xnnd_dtype dtype);
/* The same, to the type of @other. @x may be absent. */
uint32_t xnnd_build_result_like(struct xnnd_builder *b, uint32_t x, uint32_t other);

/* Widens *shape so that @other broadcasts to it too. False if they do not fit. */
bool xnnd_shape_broadcast(struct xnnd_shape *shape, const struct xnnd_shape *other);
