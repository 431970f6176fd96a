#include "lib/import/pte/aten.h"

#include "lib/ops/elementwise.h"
#include "lib/ops/index.h"

const struct xnnd_aten_op *const xnnd_aten_families[] = {
	xnnd_aten_attention,
	xnnd_aten_counted,
	xnnd_aten_elementwise,
	xnnd_aten_index,
	xnnd_aten_layers,
	xnnd_aten_movement,
	xnnd_aten_quantized,
	xnnd_aten_random,
	xnnd_aten_reduce,
	xnnd_aten_subscript,
	xnnd_aten_symbols,
	xnnd_aten_windows,
	NULL,
};

static const struct xnnd_aten_op *find_in(const struct xnnd_aten_op *family, const char *name)
{
	while (family->name && strcmp(family->name, name) != 0)
		family++;
	return family->name ? family : NULL;
}

const struct xnnd_aten_op *xnnd_aten_find(const char *name, bool on_complex)
{
	const struct xnnd_aten_op *op = NULL;

	if (on_complex)
		return find_in(xnnd_aten_complex, name);
	for (size_t i = 0; !op && xnnd_aten_families[i]; i++)
		op = find_in(xnnd_aten_families[i], name);
	return op;
}

const struct xnnd_aten_arg *xnnd_aten_arg(const struct xnnd_aten *c, uint32_t index)
{
	static const struct xnnd_aten_arg none;

	return index < c->n_args ? &c->args[index] : &none;
}

struct xnnd_aten xnnd_aten_list(const struct xnnd_aten *c, uint32_t index)
{
	const struct xnnd_aten_arg *arg = xnnd_aten_arg(c, index);
	struct xnnd_aten list = *c;

	list.n_args = arg->n_items;
	list.args = arg->n_items ? arg->items : NULL;
	return list;
}

uint32_t xnnd_aten_tensor(const struct xnnd_aten *c, uint32_t index)
{
	const struct xnnd_aten_arg *arg = xnnd_aten_arg(c, index);

	return arg->kind == ATEN_TENSOR || arg->kind == ATEN_SYMBOL ? c->in[arg->input] : XNND_NO_VALUE;
}

uint32_t xnnd_aten_operand(const struct xnnd_aten *c, uint32_t index, enum xnnd_dtype dtype)
{
	const struct xnnd_aten_arg *arg = xnnd_aten_arg(c, index);
	uint32_t value = xnnd_aten_tensor(c, index);

	if (arg->kind == ATEN_BOOL || arg->kind == ATEN_INT)
		return xnnd_build_ints(c->b, dtype, &(struct xnnd_shape){ 0 }, &arg->integer);
	if (arg->kind == ATEN_DOUBLE)
		return xnnd_build_scalar(c->b, dtype, arg->real);
	return value ? xnnd_build_cast(c->b, value, dtype) : XNND_NO_VALUE;
}

double xnnd_aten_double(const struct xnnd_aten *c, uint32_t index, double fallback)
{
	const struct xnnd_aten_arg *arg = xnnd_aten_arg(c, index);

	if (arg->kind == ATEN_BOOL || arg->kind == ATEN_INT)
		return (double)arg->integer;
	if (arg->kind == ATEN_DOUBLE)
		return arg->real;
	return arg->kind == ATEN_SYMBOL ? xnnd_build_read_double(c->b, c->in[arg->input]) : fallback;
}

int64_t xnnd_aten_int(const struct xnnd_aten *c, uint32_t index, int64_t fallback)
{
	double value = xnnd_aten_double(c, index, (double)fallback);

	return value > INT32_MIN ? (int64_t)XNND_MIN(value, INT32_MAX) : INT32_MIN;
}

bool xnnd_aten_is_computed(const struct xnnd_aten *c, uint32_t index)
{
	uint32_t value = xnnd_aten_tensor(c, index);

	return value && !xnnd_build_is_constant(c->b, value);
}

uint32_t xnnd_aten_positions_from(const struct xnnd_aten *c, uint32_t index, int64_t length, int64_t count,
				  int64_t step)
{
	struct xnnd_builder *b = c->b;
	uint32_t start = xnnd_aten_operand(c, index, XNND_I64);
	uint32_t from_end = xnnd_build_binary_scalar(b, XNND_ADD, start, (double)length);

	start = xnnd_build_select(b, xnnd_build_binary_scalar(b, XNND_LESS, start, 0), from_end, start);
	return xnnd_build_forward_indices(
		b, xnnd_build_plus(b, xnnd_build_iota(b, XNND_I64, count, 0, (double)step), start));
}

bool xnnd_aten_is_text(const struct xnnd_aten *c, uint32_t index, const char *text)
{
	const struct xnnd_aten_arg *arg = xnnd_aten_arg(c, index);

	return arg->kind == ATEN_STRING && arg->text && strcmp(arg->text, text) == 0;
}

int xnnd_aten_axis(const struct xnnd_aten *c, uint32_t index, uint32_t x)
{
	return xnnd_build_axis(c->b, xnnd_aten_int(c, index, 0), XNND_MAX(xnnd_build_rank(c->b, x), 1));
}

uint32_t xnnd_aten_axes(const struct xnnd_aten *c, uint32_t index, uint32_t x)
{
	struct xnnd_aten list = xnnd_aten_list(c, index);
	uint32_t axes = 0;

	for (uint32_t i = 0; i < list.n_args; i++)
		axes |= 1u << xnnd_aten_axis(&list, i, x);
	if (xnnd_aten_has(c, index) && xnnd_aten_arg(c, index)->kind != ATEN_LIST)
		axes = 1u << xnnd_aten_axis(c, index, x);
	return xnnd_build_rank(c->b, x) ? axes : 0;
}

struct xnnd_shape xnnd_aten_shape(const struct xnnd_aten *c, uint32_t index)
{
	struct xnnd_aten list = xnnd_aten_list(c, index);
	struct xnnd_shape shape = { 0 };

	if (xnnd_aten_need(c, list.n_args <= XNND_MAX_RANK, "at most 8 dimensions"))
		for (; (uint32_t)shape.rank < list.n_args; shape.rank++)
			shape.dims[shape.rank] = xnnd_aten_int(&list, (uint32_t)shape.rank, 0);
	return shape;
}

int64_t xnnd_aten_per_axis(const struct xnnd_aten *c, uint32_t index, int axis, int64_t fallback)
{
	struct xnnd_aten list = xnnd_aten_list(c, index);

	return xnnd_aten_int(&list, list.n_args == 1 ? 0 : (uint32_t)axis, fallback);
}

enum xnnd_dtype xnnd_aten_work_type(const struct xnnd_aten *c)
{
	enum xnnd_dtype dtype = c->results->dtype;

	return xnnd_dtype_is_half(dtype) ? XNND_F32 : dtype;
}

uint32_t xnnd_aten_widened(const struct xnnd_aten *c, uint32_t index)
{
	return xnnd_aten_operand(c, index, xnnd_aten_work_type(c));
}

void xnnd_aten_set(const struct xnnd_aten *c, uint32_t index, uint32_t value)
{
	if (index < c->n_out)
		c->out[index] = value;
}

bool xnnd_aten_need(const struct xnnd_aten *c, bool holds, const char *what)
{
	if (!holds)
		xnnd_build_fail(c->b, -EINVAL, "needs %s", what);
	return holds && xnnd_build_ok(c->b);
}
