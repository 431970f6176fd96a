#include "lib/import/control.h"

#include <inttypes.h>
#include <string.h>

#include "lib/graph/cut.h"
#include "lib/import/composite.h"
#include "lib/ops/index.h"
#include "lib/ops/movement.h"

/*
 * While its condition is constant, a loop is unrolled up to so many nodes. An unrolled turn saves the passage from
 * stage to stage, but each of its nodes has to be planned. A stream is planned once and runs often, so it affords more.
 */
#define MAX_UNROLLED_NODES 4096
#define MAX_UNROLLED_STREAM_NODES 65536
/* A body whose sizes follow from the turn would need a plan for each, so it is unrolled while the graph has room. */
#define MAX_SHAPED_NODES (XNND_MAX_NODES * 3 / 4)
#define MAX_UNROLLED_TURNS 10000

static void expand_flag(struct xnnd_builder *b, const struct xnnd_node *node XNND_UNUSED, const uint32_t *in,
			uint32_t *out)
{
	if (xnnd_build_count(b, in[0]) != 1)
		xnnd_build_fail(b, -EINVAL, "a condition has %zu elements, and must have one",
				xnnd_build_count(b, in[0]));
	out[0] = xnnd_build_reshape(b, xnnd_build_cast(b, in[0], XNND_BOOL), &(struct xnnd_shape){ 0 });
}

/* A bool scalar, so that only the branch keys the next stage and not the number behind it. */
static uint32_t build_flag(struct xnnd_builder *b, uint32_t condition)
{
	static const struct xnnd_op op = { .name = "flag", .expand = expand_flag };

	return xnnd_build_later(b, &op, NULL, NULL, &condition, 1);
}

/* Expands a node of which only input 0 steers. */
static void expand_steered(struct xnnd_builder *b, struct xnnd_node node, const uint32_t *in, uint32_t *out)
{
	uint8_t *uses = xnnd_build_alloc(b, node.n_inputs, sizeof(*uses));

	if (!uses)
		return;
	uses[0] = XNND_USE_STEERS;
	node.uses = uses;
	xnnd_build_expand(b, &node, in, out);
}

struct branches {
	const struct xnnd_graph *if_true, *if_false;
};

/* (flag, the inputs of if_true, those of if_false) */
static void expand_branch(struct xnnd_builder *b, const struct xnnd_node *node, const uint32_t *in, uint32_t *out)
{
	const struct branches *branches = node->params;

	if (xnnd_build_read_int(b, in[0]))
		xnnd_build_inline(b, branches->if_true, in + 1, out);
	else
		xnnd_build_inline(b, branches->if_false, in + 1 + branches->if_true->inputs.n, out);
}

static const struct xnnd_op op_branch = {
	.name = "branch",
	.params_size = sizeof(struct branches),
	.expand = expand_branch,
};

void xnnd_build_branch(struct xnnd_builder *b, uint32_t condition, const struct xnnd_graph *if_true,
		       const uint32_t *true_in, const struct xnnd_graph *if_false, const uint32_t *false_in,
		       uint32_t *out)
{
	struct xnnd_node node = { .op = &op_branch,
				  .params = &(struct branches){ if_true, if_false },
				  .n_inputs = 1 + if_true->inputs.n + if_false->inputs.n,
				  .n_outputs = if_true->outputs.n };
	uint32_t *in = xnnd_build_alloc(b, node.n_inputs, sizeof(*in));

	if (!in)
		return;
	in[0] = build_flag(b, condition);
	memcpy(in + 1, true_in, if_true->inputs.n * sizeof(*in));
	memcpy(in + 1 + if_true->inputs.n, false_in, if_false->inputs.n * sizeof(*in));
	expand_steered(b, node, in, out);
}

/* The inputs of a loop's node. After them come the carried, scanned and fixed tensors, and a list for each stacked. */
enum {
	GOES_ON,
	TURN,  /* absent if nothing counts the turns */
	LIMIT, /* optional */
	CONDITION,
	OPERANDS
};

/* struct xnnd_loop without padding, as its bytes are hashed. */
struct loop_params {
	const struct xnnd_graph *body, *test;
	uint32_t n_carried, n_scanned, n_fixed, n_stacked, has_header;
	uint32_t is_rolled;	      /* each turn is a stage */
	uint64_t has_fixed_condition; /* all turns give the same */
};

/* A loop as it stands between two turns. */
struct turns {
	struct xnnd_builder *b;
	struct loop_params params;
	uint32_t *values; /* the inputs of its node */
	uint32_t *carried, *scanned, *fixed, *lists;
	uint32_t *in, *out; /* of the body */
	uint32_t *before;   /* the carried tensors as the last turn got them, within @in */
};

static const struct xnnd_op op_loop;

static uint32_t count_inputs(const struct loop_params *p)
{
	return OPERANDS + p->n_carried + p->n_scanned + p->n_fixed + p->n_stacked;
}

static bool turns_init(struct turns *t, struct xnnd_builder *b, const struct loop_params *params)
{
	*t = (struct turns){ .b = b, .params = *params };
	t->values = xnnd_build_alloc(b, count_inputs(params), sizeof(*t->values));
	t->in = xnnd_build_alloc(b, params->body->inputs.n, sizeof(*t->in));
	t->out = xnnd_build_alloc(b, params->body->outputs.n, sizeof(*t->out));
	if (!xnnd_build_ok(b))
		return false;
	t->carried = t->values + OPERANDS;
	t->scanned = t->carried + params->n_carried;
	t->fixed = t->scanned + params->n_scanned;
	t->lists = t->fixed + params->n_fixed;
	t->before = t->in + 2 * params->has_header;
	return true;
}

static void expand_turns(const struct turns *t, uint32_t *out)
{
	struct xnnd_node node = { .op = &op_loop,
				  .params = &t->params,
				  .n_inputs = count_inputs(&t->params),
				  .n_outputs = t->params.n_carried + t->params.n_stacked };

	expand_steered(t->b, node, t->values, out);
}

static uint32_t ask_test(const struct turns *t)
{
	uint32_t *in = xnnd_build_alloc(t->b, t->params.test->inputs.n, sizeof(*in));
	uint32_t answer = XNND_NO_VALUE;

	if (!in)
		return XNND_NO_VALUE;
	memcpy(in, t->carried, t->params.n_carried * sizeof(*in));
	memcpy(in + t->params.n_carried, t->fixed, t->params.n_fixed * sizeof(*in));
	xnnd_build_inline(t->b, t->params.test, in, &answer);
	return answer;
}

static bool is_always_true(struct xnnd_builder *b, uint32_t flag)
{
	return xnnd_build_is_constant(b, flag) && xnnd_build_read_int(b, flag);
}

static void decide_next_turn(const struct turns *t)
{
	struct xnnd_builder *b = t->b;
	uint32_t *values = t->values;

	if (t->params.test)
		values[CONDITION] = ask_test(t);
	values[CONDITION] = build_flag(b, values[CONDITION]);
	values[GOES_ON] = values[CONDITION];
	if (!values[LIMIT])
		return;

	uint32_t is_short = xnnd_build_binary(b, XNND_LESS, values[TURN], values[LIMIT]);

	if (is_always_true(b, values[CONDITION]) ||
	    (xnnd_build_is_constant(b, is_short) && !xnnd_build_read_int(b, is_short)))
		values[GOES_ON] = is_short;
	else
		values[GOES_ON] = XNND_BUILD(b, &xnnd_op_binary, &(struct xnnd_binary_params){ XNND_AND }, is_short,
					     values[CONDITION]);
}

static bool ends_only_at_limit(const struct turns *t)
{
	return t->params.has_fixed_condition && is_always_true(t->b, t->values[CONDITION]);
}

/* The number of turns that the loop will take, or 0 if only running it can tell. */
static int64_t known_count(const struct turns *t)
{
	if (!xnnd_build_is_constant(t->b, t->values[LIMIT]) || !ends_only_at_limit(t))
		return 0;

	int64_t limit = xnnd_build_read_int(t->b, t->values[LIMIT]);

	return limit > 0 && limit <= XNND_MAX_ELEMENTS ? limit : 0;
}

static uint32_t scanned_row(struct xnnd_builder *b, uint32_t x, uint32_t turn)
{
	const struct xnnd_shape *shape = xnnd_build_shape(b, x);
	struct xnnd_shape row = xnnd_shape_from(shape, 1);

	/* A loop of no turns builds its body only to learn the type of its rows. */
	if (!shape->dims[0])
		return xnnd_build_full(b, xnnd_build_dtype(b, x), &row, 0);
	return xnnd_build_gather(b, x, turn, 0, 0);
}

/* Returns the body's outputs after its header. */
static const uint32_t *build_body(const struct turns *t)
{
	const struct loop_params *p = &t->params;
	uint32_t *rows = t->before + p->n_carried;

	if (p->has_header) {
		t->in[0] = t->values[TURN];
		t->in[1] = xnnd_build_scalar(t->b, XNND_BOOL, 1); /* or the turn would not be taken */
	}
	memcpy(t->before, t->carried, p->n_carried * sizeof(*t->in));
	for (uint32_t i = 0; i < p->n_scanned; i++)
		rows[i] = scanned_row(t->b, t->scanned[i], t->values[TURN]);
	memcpy(rows + p->n_scanned, t->fixed, p->n_fixed * sizeof(*t->in));
	xnnd_build_inline(t->b, p->body, t->in, t->out);
	return t->out + p->has_header;
}

static void take_turn(const struct turns *t)
{
	const struct loop_params *p = &t->params;
	struct xnnd_builder *b = t->b;
	const uint32_t *results = build_body(t);
	uint32_t turn = t->values[TURN];

	memcpy(t->carried, results, p->n_carried * sizeof(*results));
	if (p->has_header)
		t->values[CONDITION] = t->out[0];
	if (xnnd_build_is_constant(b, turn))
		t->values[TURN] = xnnd_build_scalar(b, XNND_I64, xnnd_build_read_double(b, turn) + 1);
	else if (turn)
		t->values[TURN] = xnnd_build_binary_scalar(b, XNND_ADD, turn, 1);
	decide_next_turn(t);
	for (uint32_t k = 0; k < p->n_stacked; k++)
		t->lists[k] = xnnd_build_append(b, t->lists[k], results[p->n_carried + k], known_count(t));
}

/* True if one plan can serve all turns, and the size of what the loop stacks is still known before it runs. */
static bool rolls_well(const struct turns *t)
{
	const struct loop_params *p = &t->params;
	uint8_t *uses = xnnd_build_alloc(t->b, p->body->inputs.n, sizeof(*uses));

	if (!uses || (p->n_stacked && !known_count(t)))
		return false;
	if (xnnd_graph_find_uses(p->body, NULL, uses))
		xnnd_build_no_memory(t->b);
	if (p->has_header && uses[0] == XNND_USE_DECIDES)
		return false;
	uses += 2 * p->has_header;
	for (uint32_t i = 0; i < p->n_carried; i++) {
		bool is_reshaped =
			!xnnd_shape_equal(xnnd_build_shape(t->b, t->carried[i]), xnnd_build_shape(t->b, t->before[i]));

		if (is_reshaped || (t->carried[i] != t->before[i] && uses[i] == XNND_USE_DECIDES))
			return false;
	}
	for (uint32_t i = 0; i < p->n_scanned; i++)
		if (uses[p->n_carried + i] == XNND_USE_DECIDES)
			return false;
	return true;
}

static bool has_pending(const struct turns *t)
{
	for (uint32_t i = 0; i < count_inputs(&t->params); i++)
		if (xnnd_build_is_pending(t->b, t->values[i]))
			return true;
	return false;
}

/* After @n_turns of this stage, which have made @n_nodes. */
static bool should_roll(const struct turns *t, uint32_t n_turns, uint32_t n_nodes)
{
	uint64_t most = t->b->options.stream ? MAX_UNROLLED_STREAM_NODES : MAX_UNROLLED_NODES;
	uint64_t expected = (uint64_t)XNND_MAX(known_count(t), n_turns) * n_nodes / n_turns;

	if (t->params.is_rolled || !xnnd_build_is_constant(t->b, t->values[GOES_ON]))
		return true;
	if (!xnnd_build_read_int(t->b, t->values[GOES_ON]))
		return false;
	if (n_turns >= MAX_UNROLLED_TURNS || t->b->graph->n_nodes > MAX_SHAPED_NODES || has_pending(t))
		return true;
	return expected > most && rolls_well(t);
}

static int infer_turns(const struct xnnd_call *call XNND_UNUSED, struct xnnd_tensor *out,
		       struct xnnd_error *err XNND_UNUSED)
{
	*out = (struct xnnd_tensor){ .dtype = XNND_I64 };
	return 0;
}

static const char *run_turns(const struct xnnd_call *call)
{
	int64_t n_turns = *(const int64_t *)call->src[0];

	*(int64_t *)call->dst[0] = n_turns;
	return n_turns > XNND_MAX_STAGES ? XNND_TURNS_REFUSAL : NULL;
}

/* Passes a number of turns on, unless it is too large. */
static const struct xnnd_op op_check_turns = {
	.name = "check_turns",
	.min_inputs = 1,
	.max_inputs = 1,
	.infer = infer_turns,
	.kernel = run_turns,
};

/* A loop that is sure to meet the limit on turns is refused before it takes them, which could last minutes. */
static void check_end(const struct turns *t)
{
	struct xnnd_builder *b = t->b;
	uint32_t limit = t->values[LIMIT];
	bool is_known = xnnd_build_is_constant(b, limit);
	bool has_bound = is_known && xnnd_build_read_int(b, limit) <= XNND_MAX_STAGES;

	/* PyTorch gives a while loop the largest integer as its limit. */
	if (!has_bound && !xnnd_build_is_constant(b, t->values[GOES_ON]))
		b->unbounded = b->label ? b->label : "a loop";
	if (has_bound || !ends_only_at_limit(t))
		return;
	if (!limit)
		xnnd_build_fail(b, -ENOTSUP, "nothing ends this loop");
	else if (is_known)
		xnnd_build_fail(b, -ENOTSUP, XNND_TURNS_REFUSAL);
	else
		t->values[LIMIT] = XNND_BUILD(b, &op_check_turns, NULL, limit);
}

/* Defers the turns that remain, with nothing constant that differs between them, so that they share a stage. */
static void roll(struct turns *t, uint32_t *out)
{
	struct xnnd_builder *b = t->b;
	uint32_t *values = t->values;

	if (!t->params.is_rolled)
		check_end(t);
	t->params.is_rolled = true;
	values[GOES_ON] = xnnd_build_vary(b, values[GOES_ON]);
	values[TURN] = xnnd_build_vary(b, values[TURN]);
	for (uint32_t i = 0; i < t->params.n_carried; i++)
		if (t->carried[i] != t->before[i])
			t->carried[i] = xnnd_build_vary(b, t->carried[i]);
	expand_turns(t, out);
}

/* No rows like @row, whose open lengths become 0. */
static uint32_t build_no_rows(struct xnnd_builder *b, const struct xnnd_value *row)
{
	struct xnnd_shape shape = { .rank = XNND_MAX(row->shape.rank, 0) + 1 };

	if (!row->dtype || shape.rank > XNND_MAX_RANK)
		return xnnd_build_fail(b, -EINVAL, "it takes no turn, and does not declare the type of its rows");
	for (int i = 1; i < shape.rank; i++)
		shape.dims[i] = XNND_MAX(row->shape.dims[i - 1], 0);
	return xnnd_build_constant(b, row->dtype, &shape, "");
}

/* Where only running the body could tell what its rows are like, the file's word counts. */
static void stack_nothing(const struct turns *t, uint32_t *out)
{
	const struct xnnd_graph *body = t->params.body;
	const uint32_t *declared = body->outputs.ids + body->outputs.n - t->params.n_stacked;
	const uint32_t *rows = build_body(t) + t->params.n_carried;

	for (uint32_t k = 0; k < t->params.n_stacked; k++) {
		const struct xnnd_value *row = xnnd_build_value(t->b, rows[k]);

		out[k] = build_no_rows(t->b, row->is_pending ? body->values[declared[k]] : row);
	}
}

/* (the number of rows, list) */
static void expand_stack(struct xnnd_builder *b, const struct xnnd_node *node, const uint32_t *in, uint32_t *out)
{
	int64_t n_rows = xnnd_build_read_int(b, in[0]);
	uint32_t list = in[1];

	if (!xnnd_build_producer(b, list, &xnnd_op_append)) {
		out[0] = xnnd_build_carried_rows(b, list, n_rows);
		return;
	}

	uint32_t *rows = xnnd_build_alloc(b, (size_t)n_rows, sizeof(*rows));
	const struct xnnd_node *append;

	for (int64_t i = n_rows; rows && i > 0 && (append = xnnd_build_producer(b, list, &xnnd_op_append)); i--) {
		rows[i - 1] = append->inputs[1];
		list = append->inputs[0];
	}
	if (list) /* its first rows came from an earlier stage, and its last come with this one */
		xnnd_build_defer(b, node, in, out);
	else if (rows)
		out[0] = xnnd_build_stack(b, rows, (uint32_t)n_rows, 0);
}

static void finish(const struct turns *t, uint32_t *out)
{
	static const struct xnnd_op op_stack = { .name = "stack", .expand = expand_stack };
	static const uint8_t uses[] = { XNND_USE_STEERS, XNND_USE_DATA };
	const struct loop_params *p = &t->params;
	uint32_t n_turns = known_count(t) ? t->values[LIMIT] : t->values[TURN];

	memcpy(out, t->carried, p->n_carried * sizeof(*out));
	out += p->n_carried;
	if (p->n_stacked && !t->lists[0]) {
		stack_nothing(t, out);
		return;
	}
	for (uint32_t k = 0; k < p->n_stacked; k++)
		out[k] = xnnd_build_later(t->b, &op_stack, NULL, uses, (const uint32_t[]){ n_turns, t->lists[k] }, 2);
}

static void expand_loop(struct xnnd_builder *b, const struct xnnd_node *node, const uint32_t *in, uint32_t *out)
{
	struct turns t;

	if (!turns_init(&t, b, node->params))
		return;

	uint32_t first_node = b->graph->n_nodes;

	memcpy(t.values, in, node->n_inputs * sizeof(*in));
	for (uint32_t n_turns = 1; xnnd_build_read_int(b, t.values[GOES_ON]); n_turns++) {
		take_turn(&t);
		if (xnnd_build_ok(b) && should_roll(&t, n_turns, b->graph->n_nodes - first_node)) {
			roll(&t, out);
			return;
		}
	}
	if (xnnd_build_ok(b))
		finish(&t, out);
}

static const struct xnnd_op op_loop = {
	.name = "loop",
	.params_size = sizeof(struct loop_params),
	.expand = expand_loop,
};

static uint32_t scanned_length(const struct turns *t)
{
	int64_t length = xnnd_build_shape(t->b, t->scanned[0])->dims[0];

	for (uint32_t i = 0; i < t->params.n_scanned; i++) {
		const struct xnnd_shape *shape = xnnd_build_shape(t->b, t->scanned[i]);

		if (shape->rank < 1 || shape->dims[0] != length)
			return xnnd_build_fail(t->b, -EINVAL, "it scans %s, and needs %" PRId64 " rows",
					       xnnd_shape_text(shape).text, length);
	}
	return xnnd_build_scalar(t->b, XNND_I64, (double)length);
}

/* True unless the next condition follows from the turn's number, a carried tensor or a scanned one. */
static bool has_fixed_condition(struct xnnd_builder *b, const struct xnnd_loop *loop)
{
	const struct xnnd_graph *body = loop->body;

	if (loop->test || !loop->has_header)
		return !loop->test;

	bool *varies = xnnd_build_alloc(b, body->n_values, sizeof(*varies));

	if (!varies)
		return false;
	varies[body->inputs.ids[0]] = true;
	for (uint32_t i = 0; i < loop->n_carried + loop->n_scanned; i++)
		varies[body->inputs.ids[2 + i]] = true;
	for (uint32_t n = 0; n < body->n_nodes; n++) {
		const struct xnnd_node *node = body->nodes[n];
		bool reads_varying = false;

		for (uint32_t i = 0; i < node->n_inputs; i++)
			reads_varying |= node->inputs[i] && varies[node->inputs[i]];
		for (uint32_t k = 0; k < node->n_outputs; k++)
			varies[node->outputs[k]] = reads_varying;
	}
	return !varies[body->outputs.ids[0]];
}

void xnnd_build_loop(struct xnnd_builder *b, const struct xnnd_loop *loop, uint32_t limit, uint32_t condition,
		     const uint32_t *in, uint32_t *out)
{
	struct loop_params params = { .body = loop->body,
				      .test = loop->test,
				      .n_carried = loop->n_carried,
				      .n_scanned = loop->n_scanned,
				      .n_fixed = loop->n_fixed,
				      .n_stacked = loop->n_stacked,
				      .has_header = loop->has_header,
				      .has_fixed_condition = has_fixed_condition(b, loop) };
	struct turns t;

	if (!turns_init(&t, b, &params))
		return;
	memcpy(t.carried, in, (size_t)(t.lists - t.carried) * sizeof(*in));
	if (loop->n_scanned)
		limit = scanned_length(&t);
	if (limit)
		t.values[LIMIT] = xnnd_build_reshape(b, xnnd_build_cast(b, limit, XNND_I64), &(struct xnnd_shape){ 0 });
	if (limit || loop->has_header || loop->n_stacked)
		t.values[TURN] = xnnd_build_scalar(b, XNND_I64, 0);
	t.values[CONDITION] = condition ? condition : xnnd_build_scalar(b, XNND_BOOL, 1);
	decide_next_turn(&t);
	if (xnnd_build_ok(b))
		expand_turns(&t, out);
}
