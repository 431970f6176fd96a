/* scalar.c: runs of elements are widened to double or to 64 bits, computed on, and narrowed again. */
#include "lib/ops/scalar.h"

#include <math.h>
#include <string.h>

#include "lib/ops/walk.h"

#define RUN 128

union number {
	double f;
	int64_t i;
	uint64_t u;
};

/* Computes @n results into operands[0]. Returns a fault, or NULL. */
typedef const char *run_fn(const struct xnnd_call *call, union number (*operands)[RUN], size_t n);

static double sigmoid(double x)
{
	return 1 / (1 + exp(-x));
}

static double clamp(double x, double low, double high)
{
	x = x < low ? low : x;
	return x > high ? high : x;
}

double xnnd_unary_apply(const struct xnnd_unary_params *params, double x)
{
	static double (*const library[XNND_N_UNARY_FNS])(double) = {
		[XNND_ABS] = fabs,	  [XNND_FLOOR] = floor, [XNND_CEIL] = ceil,   [XNND_ROUND] = rint,
		[XNND_TRUNC] = trunc,	  [XNND_LOG2] = log2,	[XNND_LOG10] = log10, [XNND_EXP] = exp,
		[XNND_EXPM1] = expm1,	  [XNND_LOG] = log,	[XNND_LOG1P] = log1p, [XNND_SIN] = sin,
		[XNND_COS] = cos,	  [XNND_TAN] = tan,	[XNND_ASIN] = asin,   [XNND_ACOS] = acos,
		[XNND_ATAN] = atan,	  [XNND_SINH] = sinh,	[XNND_COSH] = cosh,   [XNND_TANH] = tanh,
		[XNND_ASINH] = asinh,	  [XNND_ACOSH] = acosh, [XNND_ATANH] = atanh, [XNND_ERF] = erf,
		[XNND_SIGMOID] = sigmoid,
	};

	switch (params->fn) {
	case XNND_NEG:
		return -x;
	case XNND_SIGN:
		return isnan(x) ? x : (x > 0) - (x < 0);
	case XNND_SQUARE:
		return x * x;
	case XNND_CLAMP:
		return clamp(x, params->alpha, params->beta);
	case XNND_RECIPROCAL:
		return 1 / x;
	case XNND_SQRT:
		return params->alpha != 0 ? pow(x, 0.5) : sqrt(x);
	case XNND_RSQRT:
		return params->alpha != 0 ? pow(x, -0.5) : 1 / sqrt(x);
	case XNND_SILU:
		return x * sigmoid(x);
	case XNND_SOFTPLUS:
		return fmax(x, 0) + log1p(exp(-fabs(x)));
	case XNND_GELU:
		return x * erfc(-x * M_SQRT1_2) / 2;
	case XNND_GELU_TANH:
		return x * sigmoid(2 * M_2_SQRTPI * M_SQRT1_2 * (x + 0.044715 * x * x * x));
	case XNND_LEAKY_RELU:
		return x < 0 ? params->alpha * x : x;
	case XNND_ELU:
		return x < 0 ? params->alpha * expm1(x) : x;
	case XNND_HARD_SIGMOID:
		return clamp(params->alpha * x + params->beta, 0, 1);
	case XNND_HARD_SWISH:
		return x * clamp(x / 6 + 0.5, 0, 1);
	case XNND_IS_NAN:
		return isnan(x) != 0;
	case XNND_IS_INF:
		return isinf(x) != 0;
	default:
		return library[params->fn](x);
	}
}

static uint64_t unary_integer(enum xnnd_unary_fn fn, enum xnnd_dtype dtype, union number x)
{
	bool is_negative = xnnd_dtype_is_signed(dtype) && x.i < 0;

	switch (fn) {
	case XNND_ABS:
		return is_negative ? -x.u : x.u;
	case XNND_NEG:
		return -x.u;
	case XNND_SIGN:
		return is_negative ? UINT64_MAX : x.u != 0;
	case XNND_SQUARE:
		return x.u * x.u;
	case XNND_NOT:
		return dtype == XNND_BOOL ? !x.u : ~x.u;
	default:
		return x.u;
	}
}

static const char *unary_run(const struct xnnd_call *call, union number (*operands)[RUN], size_t n)
{
	const struct xnnd_unary_params *params = call->params;
	bool is_float = xnnd_dtype_is_float(call->in[0].dtype), gives_float = xnnd_dtype_is_float(call->out[0].dtype);

	for (union number *x = operands[0]; x < operands[0] + n; x++)
		if (gives_float)
			x->f = xnnd_unary_apply(params, x->f);
		else
			x->u = is_float ? xnnd_unary_apply(params, x->f) != 0
					: unary_integer(params->fn, call->in[0].dtype, *x);
	return NULL;
}

/* Sets @member of each first operand to @expression of a and b, and leaves the switch. */
#define EACH(type, from, member, expression) \
	for (size_t k = 0; k < n; k++) { \
		type a = x[k].from, b = y[k].from; \
		x[k].member = (expression); \
	} \
	break

#define COMPARE(type, from) \
	switch (fn) { \
	case XNND_EQUAL: \
		EACH(type, from, u, a == b); \
	case XNND_NOT_EQUAL: \
		EACH(type, from, u, a != b); \
	case XNND_LESS: \
		EACH(type, from, u, a < b); \
	case XNND_LESS_EQUAL: \
		EACH(type, from, u, a <= b); \
	case XNND_GREATER: \
		EACH(type, from, u, a > b); \
	default: \
		EACH(type, from, u, a >= b); \
	}

static void compare(enum xnnd_binary_fn fn, enum xnnd_dtype dtype, union number *x, const union number *y, size_t n)
{
	if (xnnd_dtype_is_float(dtype)) {
		COMPARE(double, f)
	} else if (dtype == XNND_U64) {
		COMPARE(uint64_t, u)
	} else {
		COMPARE(int64_t, i)
	}
}

static double python_mod(double a, double b)
{
	double rest = fmod(a, b);

	return rest == 0 ? copysign(0, b) : (rest < 0) != (b < 0) ? rest + b : rest;
}

static void binary_float(enum xnnd_binary_fn fn, bool is_single, union number *x, const union number *y, size_t n)
{
	switch (fn) {
	case XNND_ADD:
		EACH(double, f, f, a + b);
	case XNND_SUB:
		EACH(double, f, f, a - b);
	case XNND_MUL:
		EACH(double, f, f, (a * b));
	case XNND_DIV:
		EACH(double, f, f, a / b);
	case XNND_FLOOR_DIV:
		EACH(double, f, f, floor(is_single ? (float)(a / b) : a / b));
	case XNND_MOD:
		EACH(double, f, f, python_mod(a, b));
	case XNND_FMOD:
		EACH(double, f, f, fmod(a, b));
	case XNND_POW:
		EACH(double, f, f, is_single ? powf((float)a, (float)b) : pow(a, b));
	case XNND_MAXIMUM:
		EACH(double, f, f, isnan(a) || a > b ? a : b);
	case XNND_MINIMUM:
		EACH(double, f, f, isnan(a) || a < b ? a : b);
	case XNND_SQUARED_DIFFERENCE:
		EACH(double, f, f, (a - b) * (a - b));
	case XNND_PRELU:
		EACH(double, f, f, a < 0 ? a * b : a);
	default:
		EACH(double, f, f, atan2(a, b));
	}
}

static uint64_t integer_power(uint64_t base, uint64_t exponent, bool is_signed)
{
	uint64_t result = 1;

	if (is_signed && (int64_t)exponent < 0 && base != 1 && base != UINT64_MAX)
		return 0;
	for (; exponent; exponent /= 2, base *= base)
		result *= exponent & 1 ? base : 1;
	return result;
}

/* @y is not 0. */
static uint64_t divide(enum xnnd_binary_fn fn, union number x, union number y, bool is_signed)
{
	bool wants_quotient = fn == XNND_DIV || fn == XNND_FLOOR_DIV;

	if (!is_signed)
		return wants_quotient ? x.u / y.u : x.u % y.u;
	if (y.i == -1)
		return wants_quotient ? -x.u : 0;

	int64_t quotient = x.i / y.i, rest = x.i % y.i;

	if (rest && (rest < 0) != (y.i < 0) && (fn == XNND_FLOOR_DIV || fn == XNND_MOD)) {
		quotient--;
		rest += y.i;
	}
	return (uint64_t)(wants_quotient ? quotient : rest);
}

static const char *binary_integer(enum xnnd_binary_fn fn, bool is_signed, union number *x, const union number *y,
				  size_t n)
{
	uint64_t flip = is_signed ? 1ull << 63 : 0; /* makes signed numbers sort as unsigned ones do */

	switch (fn) {
	case XNND_ADD:
		EACH(uint64_t, u, u, a + b);
	case XNND_SUB:
		EACH(uint64_t, u, u, a - b);
	case XNND_MUL:
		EACH(uint64_t, u, u, (a * b));
	case XNND_POW:
		EACH(uint64_t, u, u, integer_power(a, b, is_signed));
	case XNND_MAXIMUM:
		EACH(uint64_t, u, u, (a ^ flip) > (b ^ flip) ? a : b);
	case XNND_MINIMUM:
		EACH(uint64_t, u, u, (a ^ flip) < (b ^ flip) ? a : b);
	case XNND_SQUARED_DIFFERENCE:
		EACH(uint64_t, u, u, (a - b) * (a - b));
	case XNND_PRELU:
		EACH(uint64_t, u, u, (a & flip) ? a *b : a);
	case XNND_AND:
		EACH(uint64_t, u, u, (a & b));
	case XNND_OR:
		EACH(uint64_t, u, u, a | b);
	case XNND_XOR:
		EACH(uint64_t, u, u, a ^ b);
	case XNND_SHIFT_LEFT:
		EACH(uint64_t, u, u, b < 64 ? a << b : 0);
	case XNND_SHIFT_RIGHT:
		EACH(uint64_t, u, u, (a & flip) ? ~(b < 64 ? ~a >> b : 0) : b < 64 ? a >> b : 0);
	default:
		for (size_t k = 0; k < n; k++) {
			if (!y[k].u)
				return "an integer is divided by zero";
			x[k].u = divide(fn, x[k], y[k], is_signed);
		}
	}
	return NULL;
}

static const char *binary_run(const struct xnnd_call *call, union number (*operands)[RUN], size_t n)
{
	enum xnnd_binary_fn fn = ((const struct xnnd_binary_params *)call->params)->fn;
	enum xnnd_dtype dtype = call->in[0].dtype;

	if (fn >= XNND_EQUAL)
		compare(fn, dtype, operands[0], operands[1], n);
	else if (xnnd_dtype_is_float(dtype))
		binary_float(fn, dtype == XNND_F32, operands[0], operands[1], n);
	else
		return binary_integer(fn, xnnd_dtype_is_signed(dtype), operands[0], operands[1], n);
	return NULL;
}

static const char *cast_run(const struct xnnd_call *call, union number (*operands)[RUN], size_t n)
{
	enum xnnd_dtype from = call->in[0].dtype, to = call->out[0].dtype;
	union number *x = operands[0];

	if (xnnd_dtype_is_float(from) == xnnd_dtype_is_float(to))
		return NULL;
	for (size_t k = 0; xnnd_dtype_is_float(to) && k < n; k++)
		x[k].f = from == XNND_U64 ? (double)x[k].u : (double)x[k].i;
	for (size_t k = 0; xnnd_dtype_is_float(from) && k < n; k++) {
		uint64_t narrow = 0; /* storing keeps the low bytes, and these are saturated already */

		xnnd_element_set(to, &narrow, 0, x[k].f);
		x[k].u = narrow;
	}
	return NULL;
}

/* clang-format off */
#define FOR_EACH_PLAIN_TYPE(X) \
	X(XNND_F32, float, f) X(XNND_F64, double, f) X(XNND_I8, int8_t, i) X(XNND_U8, uint8_t, u) \
	X(XNND_I16, int16_t, i) X(XNND_U16, uint16_t, u) X(XNND_I32, int32_t, i) X(XNND_U32, uint32_t, u) \
	X(XNND_I64, int64_t, i) X(XNND_U64, uint64_t, u)
/* clang-format on */

static void load(union number *to, enum xnnd_dtype dtype, const void *data, int64_t offset, int64_t step, int64_t n)
{
	switch (dtype) {
#define X(name, type, member) \
	case name: \
		for (int64_t k = 0; k < n; k++) \
			to[k].member = ((const type *)data)[offset + k * step]; \
		break;
		FOR_EACH_PLAIN_TYPE(X)
#undef X
	case XNND_BOOL:
		for (int64_t k = 0; k < n; k++)
			to[k].u = ((const uint8_t *)data)[offset + k * step] != 0;
		break;
	default:
		for (int64_t k = 0; k < n; k++)
			to[k].f = xnnd_element_get(dtype, data, (size_t)(offset + k * step));
	}
}

static void store(void *data, enum xnnd_dtype dtype, size_t offset, const union number *from, size_t n)
{
	switch (dtype) {
#define X(name, type, member) \
	case name: \
		for (size_t k = 0; k < n; k++) \
			((type *)data)[offset + k] = (type)from[k].member; \
		break;
		FOR_EACH_PLAIN_TYPE(X)
#undef X
	case XNND_BOOL:
		for (size_t k = 0; k < n; k++)
			((uint8_t *)data)[offset + k] = from[k].u != 0;
		break;
	default:
		for (size_t k = 0; k < n; k++)
			xnnd_element_set(dtype, data, offset + k, from[k].f);
	}
}

int xnnd_scalar_prepare(const struct xnnd_call *call, struct xnnd_prepared *prepared)
{
	struct xnnd_walk *walk = xnnd_region_alloc(prepared->region, 1, sizeof(*walk));
	struct xnnd_view views[3];

	if (!walk)
		return -ENOMEM;
	for (uint32_t i = 0; i < call->n_in; i++)
		views[i] = xnnd_view_dense(&call->in[i].shape, call->out[0].shape.rank);
	xnnd_walk_init(walk, &call->out[0].shape, views, (int)call->n_in);
	prepared->setup = walk;
	return 0;
}

static const char *run_all(const struct xnnd_call *call, run_fn *run)
{
	const struct xnnd_walk *walk = call->setup;
	const struct xnnd_walk_axis *across = &walk->axes[0], *down = &walk->axes[1];
	union number operands[2][RUN];
	int64_t offsets[XNND_WALK_OPERANDS];
	size_t n_done = 0;

	for (size_t plane = 0; plane < walk->n_planes; plane++) {
		xnnd_walk_locate(walk, plane, offsets);
		for (int64_t row = 0; row < down->length; row++) {
			for (int64_t column = 0; column < across->length; column += RUN) {
				size_t n = (size_t)XNND_MIN(across->length - column, RUN);

				for (uint32_t i = 0; i < call->n_in; i++)
					load(operands[i], call->in[i].dtype, call->src[i],
					     offsets[i] + row * down->strides[i] + column * across->strides[i],
					     across->strides[i], (int64_t)n);

				const char *fault = run(call, operands, n);

				if (fault)
					return fault;
				store(call->dst[0], call->out[0].dtype, n_done, operands[0], n);
				n_done += n;
			}
		}
	}
	return NULL;
}

const char *xnnd_scalar_run_unary(const struct xnnd_call *call)
{
	return run_all(call, unary_run);
}

const char *xnnd_scalar_run_binary(const struct xnnd_call *call)
{
	return run_all(call, binary_run);
}

/* One row of a select, which only moves elements of @size bytes. */
static inline __attribute__((always_inline)) void select_row(char *out, const uint8_t *condition,
							     const char *const *choices,
							     const struct xnnd_walk_axis *across, int64_t size)
{
	const int64_t n = across->length,
		      steps[] = { across->strides[0], across->strides[1] * size, across->strides[2] * size };
	const char *yes = choices[0], *no = choices[1];

	if (!steps[0] && steps[*condition ? 1 : 2]) {
		if (out != choices[!*condition])
			memcpy(out, choices[!*condition], (size_t)(n * size));
		return;
	}
	for (int64_t k = 0; k < n; k++, yes += steps[1], no += steps[2], condition += steps[0])
		memmove(out + k * size, *condition ? yes : no, (size_t)size);
}

const char *xnnd_scalar_run_select(const struct xnnd_call *call)
{
	const struct xnnd_walk *walk = call->setup;
	const struct xnnd_walk_axis *across = &walk->axes[0], *down = &walk->axes[1];
	int64_t size = (int64_t)xnnd_dtype_size(call->out[0].dtype), offsets[XNND_WALK_OPERANDS];
	char *out = call->dst[0];

	for (size_t plane = 0; plane < walk->n_planes; plane++) {
		xnnd_walk_locate(walk, plane, offsets);
		for (int64_t row = 0; row < down->length; row++, out += across->length * size) {
			const uint8_t *condition = (const uint8_t *)call->src[0] + offsets[0] + row * down->strides[0];
			const char *choices[] = {
				(const char *)call->src[1] + (offsets[1] + row * down->strides[1]) * size,
				(const char *)call->src[2] + (offsets[2] + row * down->strides[2]) * size
			};

			if (size == 4)
				select_row(out, condition, choices, across, 4);
			else
				select_row(out, condition, choices, across, size);
		}
	}
	return NULL;
}

const char *xnnd_scalar_run_cast(const struct xnnd_call *call)
{
	return run_all(call, cast_run);
}
