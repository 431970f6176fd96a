/* aten-counted.c: operators that find out from their data how much they give. Masks as indices are in aten-subscript.c.
 */
#include "lib/import/pte/aten.h"
#include "lib/ops/counted.h"
#include "lib/ops/index.h"
#include "lib/ops/movement.h"
#include "lib/ops/reduce.h"

static uint32_t flatten(struct xnnd_builder *b, uint32_t x)
{
	return xnnd_build_along(b, x, 0, 1);
}

static uint32_t arange(const struct xnnd_aten *c)
{
	bool has_start = c->n_args > 1;
	uint32_t start = has_start ? xnnd_aten_operand(c, 0, XNND_F64) : xnnd_build_scalar(c->b, XNND_F64, 0);
	uint32_t step = xnnd_aten_has(c, 2) ? xnnd_aten_operand(c, 2, XNND_F64) : xnnd_build_scalar(c->b, XNND_F64, 1);

	return xnnd_build_sequence_to(c->b, start, xnnd_aten_operand(c, has_start, XNND_F64), step);
}

static uint32_t nonzero(const struct xnnd_aten *c)
{
	return xnnd_build_nonzero(c->b, xnnd_aten_tensor(c, 0));
}

/* Broadcasts arguments 0 and 1 to each other, and flattens them into @out. Returns the shape between. */
static struct xnnd_shape flatten_with_mask(const struct xnnd_aten *c, uint32_t out[2])
{
	uint32_t x = xnnd_aten_tensor(c, 0), mask = xnnd_aten_operand(c, 1, XNND_BOOL);
	struct xnnd_shape shape = *xnnd_build_shape(c->b, x);

	xnnd_aten_need(c, xnnd_shape_broadcast(&shape, xnnd_build_shape(c->b, mask)), "a mask that broadcasts");
	out[0] = flatten(c->b, xnnd_build_broadcast(c->b, x, &shape));
	out[1] = flatten(c->b, xnnd_build_broadcast(c->b, mask, &shape));
	return shape;
}

static uint32_t masked_select(const struct xnnd_aten *c)
{
	uint32_t flat[2];

	flatten_with_mask(c, flat);
	return xnnd_build_gather(c->b, flat[0], xnnd_build_true_positions(c->b, flat[1]), 0, 0);
}

/* Each masked element takes the source's element whose position is the count of those before it. That needs no stage.
 */
static uint32_t masked_scatter(const struct xnnd_aten *c)
{
	struct xnnd_builder *b = c->b;
	uint32_t flat[2];
	struct xnnd_shape shape = flatten_with_mask(c, flat);
	uint32_t source = flatten(b, xnnd_aten_operand(c, 2, c->results->dtype));
	uint32_t counts = xnnd_build_cast(b, flat[1], XNND_I64);
	uint32_t ranks = xnnd_build_scan(b, XNND_REDUCE_SUM, counts, 0, false, false);
	/* Row 0 is a stand-in for the elements that are not masked, as the source may be empty. */
	uint32_t rows[] = { xnnd_build_full(b, c->results->dtype, &XNND_SHAPE(1), 0), source };
	uint32_t positions = xnnd_build_binary(b, XNND_MUL, ranks, counts);
	uint32_t taken = xnnd_build_gather(b, xnnd_build_concat(b, rows, 2, 0), positions, 0, 0);

	return xnnd_build_reshape(b, xnnd_build_select(b, flat[1], taken, flat[0]), &shape);
}

/* (total, counts) -> each position of counts, as many times as it says */
static void expand_repeats(struct xnnd_builder *b, const struct xnnd_node *node XNND_UNUSED, const uint32_t *in,
			   uint32_t *out)
{
	int64_t total = xnnd_build_read_int(b, in[0]);

	if (total < 0 || total >= XNND_MAX_ELEMENTS) {
		xnnd_build_fail(b, -EINVAL, "its counts are negative or too large");
		return;
	}

	/* Mark where each run ends. An element's position in counts is then the number of marks up to it. */
	uint32_t ends = xnnd_build_scan(b, XNND_REDUCE_SUM, in[1], 0, false, false);
	uint32_t ones = xnnd_build_full(b, XNND_I64, xnnd_build_shape(b, ends), 1);
	uint32_t marks = xnnd_build_full(b, XNND_I64, &XNND_SHAPE(total + 1), 0);

	marks = xnnd_build_scatter_elements(b, marks, ends, ones, 0, XNND_SCATTER_ADD);
	out[0] = xnnd_build_scan(b, XNND_REDUCE_SUM, xnnd_build_narrow(b, marks, 0, 0, total), 0, false, false);
}

/* A negative count becomes one that is too large, and so fails the request. */
static uint32_t repeat_interleave(const struct xnnd_aten *c)
{
	static const struct xnnd_op op = { .name = "repeats", .expand = expand_repeats };
	static const uint8_t uses[] = { XNND_USE_STEERS, XNND_USE_DATA };
	struct xnnd_builder *b = c->b;
	uint32_t counts = xnnd_build_forward_indices(b, flatten(b, xnnd_aten_operand(c, 0, XNND_I64)));
	uint32_t total = xnnd_aten_has(c, 1) ? xnnd_aten_operand(c, 1, XNND_I64)
					     : xnnd_build_reduce(b, XNND_REDUCE_SUM, counts, 1, false);

	return xnnd_build_later(b, &op, NULL, uses, (const uint32_t[]){ total, counts }, 2);
}

/* (x, sorted, whether to give the inverse, and the counts). Those not asked for are empty; it always sorts. */
static uint32_t unique(const struct xnnd_aten *c)
{
	struct xnnd_builder *b = c->b;
	uint32_t x = xnnd_aten_tensor(c, 0), nothing = xnnd_build_full(b, XNND_I64, &XNND_SHAPE(0), 0);
	uint32_t results[XNND_N_UNIQUE_RESULTS];

	xnnd_build_unique(b, flatten(b, x), 0, true, results);

	uint32_t inverse = xnnd_build_reshape(b, results[XNND_UNIQUE_INVERSE], xnnd_build_shape(b, x));

	xnnd_aten_set(c, 1, xnnd_aten_int(c, 2, 0) ? inverse : nothing);
	xnnd_aten_set(c, 2, xnnd_aten_int(c, 3, 0) ? results[XNND_UNIQUE_COUNTS] : nothing);
	return results[XNND_UNIQUE_VALUES];
}

const struct xnnd_aten_op xnnd_aten_counted[] = {
	{ "aten::_unique2.out", "c_nn", unique, 0 },
	{ "aten::arange.out", "c", arange, 0 },
	{ "aten::arange.start_out", "ccc", arange, 0 },
	{ "aten::masked_scatter.out", "TTT", masked_scatter, 0 },
	{ "aten::masked_select.out", "Tc", masked_select, 0 },
	{ "aten::nonzero.out", "c", nonzero, 0 },
	{ "aten::repeat_interleave.Tensor_out", "cc", repeat_interleave, 0 },
	{ 0 },
};
