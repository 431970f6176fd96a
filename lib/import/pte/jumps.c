/* jumps.c: finds torch.cond, map and scan again in the jumps that the exporter made of them. */
#include "lib/import/composite.h"
#include "lib/import/control.h"
#include "lib/import/pte/chain.h"
#include "lib/import/pte/outline.h"
#include "lib/ops/reduce.h"

static uint32_t destination_of(const struct xnnd_pte_instruction *jump)
{
	return xnnd_fb_u32(jump->table, 1, 0);
}

static uint32_t refuse_jump(struct xnnd_pte_chain *chain, uint32_t at)
{
	xnnd_program_refuse(chain->pte->program, "jumps other than those of cond, map and scan");
	return at + 1;
}

/* A node of control flow while it is put together. */
struct control_node {
	struct xnnd_pte_slot **results;
	uint32_t *inputs;
	uint8_t *uses;
	uint32_t n_results, n_inputs;
};

/* Appends the inputs of @outline to those of @node, which has room for them. */
static void add_inputs(struct xnnd_pte *pte, struct control_node *node, const struct xnnd_pte_outline *outline,
		       const struct xnnd_feedback *feedback)
{
	memcpy(node->inputs + node->n_inputs, outline->inputs, outline->graph->inputs.n * sizeof(*node->inputs));
	if (xnnd_graph_find_uses(outline->graph, feedback, node->uses + node->n_inputs))
		xnnd_pte_fail(pte, -ENOMEM, "out of memory");
	node->n_inputs += outline->graph->inputs.n;
}

static bool make_room(struct xnnd_pte *pte, struct control_node *node, size_t n_inputs)
{
	node->inputs = xnnd_pte_scratch(pte, n_inputs, sizeof(*node->inputs));
	node->uses = xnnd_pte_scratch(pte, n_inputs, sizeof(*node->uses));
	return node->inputs && node->uses;
}

static void add_node(struct xnnd_pte_chain *chain, const struct xnnd_op *op, const void *params,
		     const struct control_node *node)
{
	struct xnnd_pte *pte = chain->pte;
	uint32_t *outputs = xnnd_pte_scratch(pte, node->n_results, sizeof(*outputs));

	if (!outputs)
		return;
	for (uint32_t k = 0; k < node->n_results; k++) {
		struct xnnd_pte_type type = xnnd_pte_slot_type(chain->values, node->results[k]);

		outputs[k] = xnnd_pte_declare_result(pte, &type);
		xnnd_pte_write(node->results[k], outputs[k]);
	}
	xnnd_graph_add_node(pte->program->graph, &(struct xnnd_node){ op, params, node->inputs, outputs, node->n_inputs,
								      node->n_results, node->uses, pte->label, 0 });
}

struct branches {
	const struct xnnd_graph *if_true, *if_false;
};

/* (condition, the inputs of if_true, those of if_false). A tensor is true if all of it is. */
static void expand_cond(struct xnnd_builder *b, const struct xnnd_node *node, const uint32_t *in, uint32_t *out)
{
	const struct branches *branches = node->params;
	uint32_t truths = xnnd_build_cast(b, in[0], XNND_BOOL), all_axes = (1u << xnnd_build_rank(b, truths)) - 1;
	uint32_t condition = xnnd_build_reduce(b, XNND_REDUCE_MIN, truths, all_axes, false);

	xnnd_build_branch(b, condition, branches->if_true, in + 1, branches->if_false,
			  in + 1 + branches->if_true->inputs.n, out);
}

static const struct xnnd_op op_cond = { .name = "cond", .expand = expand_cond };

/* torch.cond is: jump to the second branch if false; the first branch; always jump to the end; the second branch. */
static bool find_branches(struct xnnd_pte_chain *chain, uint32_t at, uint32_t end, uint32_t *second, uint32_t *after)
{
	struct xnnd_pte_instruction choice = xnnd_pte_instruction_at(chain, at);

	*second = destination_of(&choice);
	if (*second < at + 2 || *second > end || chain->depth >= XNND_MAX_NESTING)
		return false;

	struct xnnd_pte_instruction leave = xnnd_pte_instruction_at(chain, *second - 1);

	if (leave.kind != PTE_JUMP_IF_FALSE)
		return false;

	const struct xnnd_pte_slot *never = xnnd_pte_slot(chain->values, leave.first);

	*after = destination_of(&leave);
	return never->kind == PTE_BOOL && !never->value && !xnnd_fb_u8(never->table, 0, 0) && *after >= *second &&
	       *after <= end;
}

/* Reads the instructions of a branch. Returns what each slot holds after them, or NULL. */
static uint32_t *import_branch(struct xnnd_pte_chain *chain, uint32_t begin, uint32_t end)
{
	struct xnnd_pte_values *values = chain->values;
	uint32_t *held = xnnd_pte_scratch(chain->pte, values->n_slots, sizeof(*held));

	chain->depth++;
	xnnd_pte_import_range(chain, begin, end);
	chain->depth--;
	for (uint32_t i = 0; held && i < values->n_slots; i++)
		held[i] = values->slots[i].value;
	return held;
}

/* Both branches move their results into the same slots. Lists those, and leaves only their values in @held. */
static bool find_results(struct xnnd_pte_chain *chain, uint32_t *held[2], struct control_node *node)
{
	struct xnnd_pte_values *values = chain->values;

	node->results = xnnd_pte_scratch(chain->pte, values->n_slots, sizeof(void *));
	if (!held[0] || !held[1] || !node->results)
		return false;
	for (uint32_t i = 0; i < values->n_slots; i++) {
		if (!held[0][i] || held[0][i] == held[1][i])
			continue;
		held[0][node->n_results] = held[0][i];
		held[1][node->n_results] = held[1][i];
		node->results[node->n_results++] = &values->slots[i];
	}
	return node->n_results;
}

uint32_t xnnd_pte_import_branches(struct xnnd_pte_chain *chain, uint32_t at, uint32_t end)
{
	struct xnnd_pte *pte = chain->pte;
	struct control_node node = { 0 };
	struct xnnd_pte_outline outlines[2];
	uint32_t second, after;

	if (!find_branches(chain, at, end, &second, &after))
		return refuse_jump(chain, at);

	struct xnnd_pte_slot *tested = xnnd_pte_slot(chain->values, xnnd_pte_instruction_at(chain, at).first);
	uint32_t condition = xnnd_pte_read(chain->values, tested);
	uint32_t first_node = pte->program->graph->n_nodes;
	uint32_t *held[2];

	held[0] = import_branch(chain, at + 1, second - 1);
	held[1] = import_branch(chain, second, after);
	if (xnnd_pte_is_refused(pte) || !find_results(chain, held, &node))
		return after;
	for (int i = 0; i < 2; i++) {
		outlines[i] = (struct xnnd_pte_outline){ .first_node = first_node,
							 .outputs = held[i],
							 .n_outputs = node.n_results };
		if (!xnnd_pte_outline(pte, &outlines[i]))
			return after;
	}

	struct branches *branches = xnnd_pte_keep(pte, 1, sizeof(*branches));

	if (!branches || !make_room(pte, &node, 1 + outlines[0].graph->inputs.n + outlines[1].graph->inputs.n))
		return after;
	*branches = (struct branches){ outlines[0].graph, outlines[1].graph };
	node.inputs[0] = condition;
	node.uses[node.n_inputs++] = XNND_USE_DECIDES;
	add_inputs(pte, &node, &outlines[0], NULL);
	add_inputs(pte, &node, &outlines[1], NULL);
	xnnd_pte_set_label(pte, at, "cond");
	add_node(chain, &op_cond, branches, &node);
	return after;
}

/*
 * map and scan are one loop, whose parts start at these instructions:
 *
 *	start	size = sym_size(first scanned, 0)
 *	inits	copy_(carried, initial) for each carried tensor
 *	rows	row = select_copy(scanned, 0, turn) for each scanned one; the jump comes back to here
 *	body	...
 *	updates	copy_(carried, next) for each carried one
 *	appends	et_copy_index(stacked, row, turn) for each stacked one
 *	count	turn = add(turn, 1); done = eq(turn, size); jump unless done; turn = sub(turn, size)
 */
struct loop_parts {
	uint32_t start, inits, rows, body, updates, appends, count, after;
};

static bool is_call(const struct xnnd_pte_chain *chain, uint32_t at, const char *name)
{
	if (at >= chain->instructions.n || !xnnd_pte_spend(chain->pte, 1))
		return false;

	struct xnnd_pte_instruction call = xnnd_pte_instruction_at(chain, at);

	return call.kind == PTE_KERNEL_CALL && strcmp(xnnd_pte_operator_name(chain, &call).text, name) == 0;
}

static struct xnnd_pte_slot *argument(const struct xnnd_pte_chain *chain, uint32_t at, uint32_t index)
{
	struct xnnd_fb_vector args = xnnd_fb_vector(xnnd_pte_instruction_at(chain, at).table, 1, sizeof(int32_t));

	return xnnd_pte_slot(chain->values, index < args.n ? xnnd_fb_i32_at(args, index) : -1);
}

static bool is_call_on_turn(const struct xnnd_pte_chain *chain, uint32_t at, const char *name,
			    const struct xnnd_pte_slot *turn)
{
	return is_call(chain, at, name) && argument(chain, at, 2) == turn;
}

static bool find_loop_parts(const struct xnnd_pte_chain *chain, uint32_t jump_at, struct loop_parts *p)
{
	struct xnnd_pte_instruction jump = xnnd_pte_instruction_at(chain, jump_at);

	*p = (struct loop_parts){ .rows = destination_of(&jump), .count = jump_at - 2, .after = jump_at + 2 };
	if (jump.kind != PTE_JUMP_IF_FALSE || jump_at < 2 || p->rows >= p->count)
		return false;
	if (!is_call(chain, p->count, "executorch_prim::add.Scalar") ||
	    !is_call(chain, jump_at - 1, "executorch_prim::eq.Scalar") ||
	    !is_call(chain, jump_at + 1, "executorch_prim::sub.Scalar"))
		return false;

	const struct xnnd_pte_slot *turn = argument(chain, p->count, 0);

	p->inits = p->body = p->rows;
	p->appends = p->count;
	while (is_call(chain, p->inits - 1, "aten::copy_"))
		p->inits--;
	while (is_call_on_turn(chain, p->body, "aten::select_copy.int_out", turn))
		p->body++;
	while (is_call_on_turn(chain, p->appends - 1, "executorch_prim::et_copy_index.tensor", turn))
		p->appends--;
	p->start = p->inits - 1;
	p->updates = p->appends - (p->rows - p->inits);
	if (!is_call(chain, p->start, "aten::sym_size.int") || p->body == p->rows || p->updates < p->body ||
	    p->updates > p->appends)
		return false;
	for (uint32_t i = 0; i < p->appends - p->updates; i++)
		if (!is_call(chain, p->updates + i, "aten::copy_") ||
		    argument(chain, p->updates + i, 0) != argument(chain, p->inits + i, 0))
			return false;
	return p->updates < p->count; /* it has a result */
}

void xnnd_pte_find_loops(struct xnnd_pte_chain *chain)
{
	struct loop_parts parts;

	chain->loop_jumps = xnnd_pte_scratch(chain->pte, chain->instructions.n, sizeof(*chain->loop_jumps));
	for (uint32_t at = 0; chain->loop_jumps && at < chain->instructions.n; at++)
		if (find_loop_parts(chain, at, &parts))
			chain->loop_jumps[parts.start] = at;
}

static void expand_loop(struct xnnd_builder *b, const struct xnnd_node *node, const uint32_t *in, uint32_t *out)
{
	xnnd_build_loop(b, node->params, XNND_NO_VALUE, XNND_NO_VALUE, in, out);
}

static const struct xnnd_op op_loop = { .name = "loop", .expand = expand_loop };

/*
 * Sets @operands to the initial and the scanned tensors, and @given to what stands for each within a turn. Those are
 * values of their own, even where two operands are one.
 */
static void start_turn(struct xnnd_pte_chain *chain, const struct loop_parts *p, uint32_t *operands, uint32_t *given)
{
	for (uint32_t at = p->inits; at < p->body; at++, operands++, given++) {
		bool is_carried = at < p->rows;

		*operands = xnnd_pte_read(chain->values, argument(chain, at, is_carried ? 1 : 0));
		*given = xnnd_pte_node(chain->pte, &xnnd_op_alias, NULL, 0, operands, 1);
		xnnd_pte_write(argument(chain, at, is_carried ? 0 : 3), *given);
	}
}

/* Sets @outputs to what a turn gives, and @results to the slots where the loop leaves each. */
static void import_body(struct xnnd_pte_chain *chain, const struct loop_parts *p, struct xnnd_pte_slot **results,
			uint32_t *outputs)
{
	const struct xnnd_pte_slot *outer_turn = chain->values->loop_turn;

	chain->values->loop_turn = argument(chain, p->count, 0);
	chain->depth++;
	xnnd_pte_import_range(chain, p->body, p->updates);
	for (uint32_t k = 0; k < p->count - p->updates; k++) {
		results[k] = argument(chain, p->updates + k, 0);
		outputs[k] = xnnd_pte_read(chain->values, argument(chain, p->updates + k, 1));
	}
	chain->depth--;
	chain->values->loop_turn = outer_turn;
}

uint32_t xnnd_pte_import_loop(struct xnnd_pte_chain *chain, uint32_t at, uint32_t end)
{
	struct xnnd_pte *pte = chain->pte;
	struct loop_parts p;

	if (!find_loop_parts(chain, chain->loop_jumps[at], &p) || p.after > end || chain->depth >= XNND_MAX_NESTING)
		return refuse_jump(chain, at);

	uint32_t n_given = p.body - p.inits, n_results = p.count - p.updates;
	uint32_t *operands = xnnd_pte_scratch(pte, 2 * (size_t)n_given + n_results, sizeof(*operands));
	struct xnnd_loop *loop = xnnd_pte_keep(pte, 1, sizeof(*loop));
	struct control_node node = { xnnd_pte_scratch(pte, n_results, sizeof(void *)), .n_results = n_results };

	if (!operands || !loop || !node.results)
		return end;

	uint32_t *given = operands + n_given, *outputs = given + n_given;

	start_turn(chain, &p, operands, given);

	struct xnnd_pte_outline body = { .first_node = pte->program->graph->n_nodes,
					 .outputs = outputs,
					 .n_outputs = n_results,
					 .given = given,
					 .n_given = n_given };

	import_body(chain, &p, node.results, outputs);
	if (!xnnd_pte_outline(pte, &body) || !make_room(pte, &node, body.graph->inputs.n))
		return end;
	*loop = (struct xnnd_loop){ .body = body.graph,
				    .n_carried = p.rows - p.inits,
				    .n_scanned = p.body - p.rows,
				    .n_fixed = body.graph->inputs.n - n_given,
				    .n_stacked = p.count - p.appends };
	add_inputs(pte, &node, &body, &(struct xnnd_feedback){ .n_carried = loop->n_carried });
	memcpy(node.inputs, operands, n_given * sizeof(*operands));
	xnnd_pte_set_label(pte, at, loop->n_carried ? "scan" : "map");
	add_node(chain, &op_loop, loop, &node);
	return p.after;
}
