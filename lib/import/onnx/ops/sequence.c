/*
 * sequence.c: sequences of tensors, inside a model. Their lengths are known when a stage is planned, so a sequence is
 * only a tuple of the builder's values. The importer keeps tuples from every other operator.
 */
#include <inttypes.h>
#include <string.h>

#include "lib/graph/later.h"
#include "lib/import/onnx/operator.h"
#include "lib/ops/movement.h"

#define MAX_LENGTH 10000

struct sequence {
	uint32_t *items;
	int64_t length;
};

static enum onnx_kind sequence_kind(const struct onnx_node *node XNND_UNUSED, uint32_t index XNND_UNUSED)
{
	return ONNX_SEQUENCE;
}

static uint32_t make(struct xnnd_builder *b, const uint32_t *items, int64_t length)
{
	if (length > MAX_LENGTH)
		return xnnd_build_fail(b, -ENOTSUP, "a sequence has more than %d tensors", MAX_LENGTH);
	return xnnd_build_tuple(b, items, (uint32_t)length);
}

/* A copy, with room for one more. */
static struct sequence read_sequence(struct xnnd_builder *b, uint32_t value)
{
	size_t length = xnnd_build_count(b, value);
	const struct xnnd_node *tuple = xnnd_build_producer(b, value, &xnnd_op_tuple);
	uint32_t *items = xnnd_build_alloc(b, length + 1, sizeof(*items));

	if (!items || !ONNX_REQUIRE(b, tuple, "it needs a sequence"))
		return (struct sequence){ 0 };
	return (struct sequence){ memcpy(items, tuple->inputs, length * sizeof(*items)), (int64_t)length };
}

/* The position in @value, or else @last, which is also the highest allowed. -1 after a failure. */
static int64_t read_position(struct xnnd_builder *b, uint32_t value, int64_t length, int64_t last)
{
	int64_t given = value ? xnnd_build_read_int(b, value) : last, position = given < 0 ? given + length : given;

	if (!ONNX_REQUIRE(b, position >= 0 && position <= last, "there is no position %" PRId64, given))
		return -1;
	return position;
}

static uint32_t construct(struct xnnd_builder *b, const struct onnx_call *c)
{
	return make(b, c->in, c->node->n_operands);
}

static uint32_t length_of(struct xnnd_builder *b, const struct onnx_call *c)
{
	return xnnd_build_scalar(b, XNND_I64, (double)xnnd_build_count(b, c->in[0]));
}

static uint32_t item_at(struct xnnd_builder *b, const struct onnx_call *c)
{
	struct sequence s = read_sequence(b, c->in[0]);
	int64_t position = read_position(b, c->in[1], s.length, s.length - 1);

	return position < 0 ? XNND_NO_VALUE : s.items[position];
}

static uint32_t insert(struct xnnd_builder *b, const struct onnx_call *c)
{
	struct sequence s = read_sequence(b, c->in[0]);
	int64_t position = read_position(b, c->in[2], s.length, s.length);

	if (position < 0)
		return XNND_NO_VALUE;
	memmove(s.items + position + 1, s.items + position, (size_t)(s.length - position) * sizeof(*s.items));
	s.items[position] = c->in[1];
	return make(b, s.items, s.length + 1);
}

static uint32_t erase(struct xnnd_builder *b, const struct onnx_call *c)
{
	struct sequence s = read_sequence(b, c->in[0]);
	int64_t position = read_position(b, c->in[1], s.length, s.length - 1);

	if (position < 0)
		return XNND_NO_VALUE;
	memmove(s.items + position, s.items + position + 1, (size_t)(s.length - position) * sizeof(*s.items));
	return make(b, s.items, s.length - 1);
}

static uint32_t split_to_sequence(struct xnnd_builder *b, const struct onnx_call *c)
{
	int axis = onnx_axis(b, c, 0);
	bool is_listed = xnnd_build_rank(b, c->in[1]), squeezes = !c->in[1] && !onnx_int(c, "keepdims", 1);
	int64_t length = onnx_dim(b, c->in[0], axis),
		each = c->in[1] && !is_listed ? xnnd_build_read_int(b, c->in[1]) : 1;

	if (!ONNX_REQUIRE(b, each > 0 && each <= XNND_MAX_ELEMENTS, "its parts' length is out of range"))
		return XNND_NO_VALUE;

	int64_t n = is_listed ? (int64_t)xnnd_build_count(b, c->in[1]) : XNND_DIV_UP(length, each);

	if (n > MAX_LENGTH)
		return make(b, NULL, n);

	uint32_t *items = xnnd_build_alloc(b, (size_t)n, sizeof(*items));
	int64_t *lengths = xnnd_build_alloc(b, (size_t)n, sizeof(*lengths));

	for (int64_t i = 0; lengths && i < n; i++)
		lengths[i] = XNND_MIN(each, length - i * each);
	if (is_listed)
		xnnd_build_read_ints(b, c->in[1], lengths, (size_t)n);
	xnnd_build_split(b, c->in[0], axis, lengths, (uint32_t)n, items);
	for (int64_t i = 0; xnnd_build_ok(b) && squeezes && i < n; i++)
		items[i] = xnnd_build_squeeze(b, items[i], axis);
	return make(b, items, n);
}

static uint32_t concat_from_sequence(struct xnnd_builder *b, const struct onnx_call *c)
{
	struct sequence s = read_sequence(b, c->in[0]);
	bool stacks = onnx_int(c, "new_axis", 0);

	if (!ONNX_REQUIRE(b, s.length, "the sequence is empty"))
		return XNND_NO_VALUE;

	int axis = xnnd_build_axis(b, onnx_int(c, "axis", 0), xnnd_build_rank(b, s.items[0]) + stacks);

	return (stacks ? xnnd_build_stack : xnnd_build_concat)(b, s.items, (uint32_t)s.length, axis);
}

const struct onnx_operator onnx_sequence_operators[] = {
	{ ONNX_ROW("ConcatFromSequence", "q", concat_from_sequence, "axis:i! new_axis:i") },
	{ ONNX_ROW("SequenceAt", "qs", item_at, "") },
	{ ONNX_ROW("SequenceConstruct", "d*", construct, ""), .kind = sequence_kind },
	{ ONNX_ROW("SequenceEmpty", "", construct, "dtype:T"), .kind = sequence_kind },
	{ ONNX_ROW("SequenceErase", "q|s", erase, ""), .kind = sequence_kind },
	{ ONNX_ROW("SequenceInsert", "qd|s", insert, ""), .kind = sequence_kind },
	{ ONNX_ROW("SequenceLength", "Q", length_of, "") },
	{ ONNX_ROW("SplitToSequence", "d|s", split_to_sequence, "axis:i keepdims:i"), .kind = sequence_kind },
	{ 0 },
};
