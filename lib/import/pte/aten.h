/* aten.h: the portable operators, as their expansions see them. Arguments are numbered as in PyTorch's schemas. */
#pragma once

#include "lib/import/composite.h"
#include "lib/import/pte/type.h"

enum xnnd_aten_kind {
	ATEN_NONE,
	ATEN_BOOL,
	ATEN_INT,
	ATEN_DOUBLE,
	ATEN_SYMBOL, /* a number that an instruction or the caller gives */
	ATEN_TENSOR,
	ATEN_STRING,
	ATEN_LIST,
};

struct xnnd_aten_arg {
	enum xnnd_aten_kind kind;
	uint32_t n_items;
	union {
		int64_t integer;
		double real;
		uint32_t input; /* of the node */
		const char *text;
		const struct xnnd_aten_arg *items;
	};
};

/* A call being expanded. */
struct xnnd_aten {
	struct xnnd_builder *b;
	const char *name;
	int variant;
	const struct xnnd_aten_arg *args;
	uint32_t n_args, n_in;
	const uint32_t *in;
	const struct xnnd_pte_type *results; /* at least one */
	uint32_t *out, n_out;
};

struct xnnd_aten_op {
	const char *name;
	/*
	 * A letter for each argument before the out arguments:
	 *   T a tensor              t or None                   S of which only the shape matters
	 *   M in its memory order   W that is also overwritten  L a list of tensors   I of indices or masks
	 *   n a number or None, which expand reads              N a list of those, or None
	 *   x a tensor, a number or None, as an operand         s a string or None    _ of no consequence
	 *   c an operand from which expand works out a size in a later stage
	 *   C a tensor that the call changes. Its new value is one more result, after those that the call returns.
	 */
	const char *signature;
	/* Returns the first result, unless it sets all. Each, pending or not, is cast to its declared type. */
	uint32_t (*expand)(const struct xnnd_aten *c);
	int variant;
};

/* Each family ends with a zeroed entry, and their list with NULL. */
extern const struct xnnd_aten_op xnnd_aten_attention[], xnnd_aten_counted[], xnnd_aten_elementwise[], xnnd_aten_index[],
	xnnd_aten_layers[], xnnd_aten_movement[], xnnd_aten_quantized[], xnnd_aten_random[], xnnd_aten_reduce[],
	xnnd_aten_subscript[], xnnd_aten_symbols[], xnnd_aten_windows[];
extern const struct xnnd_aten_op *const xnnd_aten_families[];
/* For calls that have a complex argument or result. */
extern const struct xnnd_aten_op xnnd_aten_complex[];

/* NULL if there is no such operator. */
const struct xnnd_aten_op *xnnd_aten_find(const char *name, bool on_complex);

/* Arguments past the signature are None. */
const struct xnnd_aten_arg *xnnd_aten_arg(const struct xnnd_aten *c, uint32_t index);

static inline bool xnnd_aten_has(const struct xnnd_aten *c, uint32_t index)
{
	return xnnd_aten_arg(c, index)->kind != ATEN_NONE;
}

/* The same call with the items of the list @index as its arguments. */
struct xnnd_aten xnnd_aten_list(const struct xnnd_aten *c, uint32_t index);

/* These two give XNND_NO_VALUE for None. */
uint32_t xnnd_aten_tensor(const struct xnnd_aten *c, uint32_t index);
uint32_t xnnd_aten_operand(const struct xnnd_aten *c, uint32_t index, enum xnnd_dtype dtype);
/* Saturates to 32 bits, which no size exceeds, so that the product of two cannot overflow. */
int64_t xnnd_aten_int(const struct xnnd_aten *c, uint32_t index, int64_t fallback);
double xnnd_aten_double(const struct xnnd_aten *c, uint32_t index, double fallback);
/* True for a number that follows from the data. The two functions above cannot read it. */
bool xnnd_aten_is_computed(const struct xnnd_aten *c, uint32_t index);
/* @count positions along an axis of @length, @step apart, from such a number on. It may count from the end. */
uint32_t xnnd_aten_positions_from(const struct xnnd_aten *c, uint32_t index, int64_t length, int64_t count,
				  int64_t step);
bool xnnd_aten_is_text(const struct xnnd_aten *c, uint32_t index, const char *text);
/* An axis of @x. As in PyTorch, a scalar has the axes 0 and -1. */
int xnnd_aten_axis(const struct xnnd_aten *c, uint32_t index, uint32_t x);
/* A list of axes of @x, as bits. */
uint32_t xnnd_aten_axes(const struct xnnd_aten *c, uint32_t index, uint32_t x);
/* A list of up to XNND_MAX_RANK integers, which are not checked. */
struct xnnd_shape xnnd_aten_shape(const struct xnnd_aten *c, uint32_t index);
/* Entry @axis of a list in which one entry stands for all. */
int64_t xnnd_aten_per_axis(const struct xnnd_aten *c, uint32_t index, int axis, int64_t fallback);

/* The type that the first result is computed in: its own, or float32 for 16-bit floats. */
enum xnnd_dtype xnnd_aten_work_type(const struct xnnd_aten *c);
/* An operand in that type. */
uint32_t xnnd_aten_widened(const struct xnnd_aten *c, uint32_t index);
/* Sets result @index, if the call has that many. */
void xnnd_aten_set(const struct xnnd_aten *c, uint32_t index, uint32_t value);
/* Fails unless @holds, with a text that starts "needs". True if nothing has failed so far. */
bool xnnd_aten_need(const struct xnnd_aten *c, bool holds, const char *what);
