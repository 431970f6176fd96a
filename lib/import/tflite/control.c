/* control.c: operators that run other subgraphs. */
#include "lib/import/control.h"
#include "lib/import/tflite/scope.h"

/* Then and else, or condition and body. */
struct graph_pair {
	struct xnnd_graph *graphs[2];
};

static int check_ports(const struct tfl_scope *inner, uint32_t n_inputs, uint32_t n_outputs)
{
	if (inner->inputs.n == n_inputs && inner->outputs.n == n_outputs)
		return 0;
	return xnnd_tfl_malformed(inner->model, "subgraph %u has %u inputs and %u outputs, not %u and %u",
				  inner->subgraph, inner->inputs.n, inner->outputs.n, n_inputs, n_outputs);
}

/* Both scopes add to one graph. */
static int pass(struct tfl_scope *from_scope, struct tfl_slot *from, struct tfl_scope *to_scope, struct tfl_slot *to)
{
	uint32_t value;
	int rc;

	if (from->tensor->dtype != to->tensor->dtype || from->tensor->is_complex != to->tensor->is_complex)
		return xnnd_tfl_malformed(from_scope->model, "an operand has another type in the subgraph");
	if (from->tensor->is_resource && to->tensor->is_resource) {
		to->variable = from->variable;
		return 0;
	}
	if (!(rc = xnnd_tfl_get(from_scope, from, &value)))
		xnnd_tfl_set(to_scope, to, value);
	return rc;
}

/* Reads the subgraph's operators in the step's place. */
static int import_call(struct tfl_scope *scope, struct tfl_step *step)
{
	const struct tfl_node *node = step->node;
	struct tfl_scope inner = { .model = scope->model,
				   .graph = scope->graph,
				   .depth = scope->depth + 1,
				   .initialises = scope->initialises || node->op->variant };
	struct tfl_slot *slot;
	int rc = xnnd_tfl_scope_init(&inner, node->options.subgraphs[0]);

	if (!rc)
		rc = check_ports(&inner, node->n_inputs, node->op->variant ? 0 : node->n_outputs);
	for (uint32_t i = 0; !rc && i < inner.inputs.n; i++)
		if (!(rc = xnnd_tfl_slot(&inner, inner.inputs, i, &slot)))
			rc = pass(scope, step->inputs[i], &inner, slot);
	if (!rc)
		rc = xnnd_tfl_read_operators(&inner);
	for (uint32_t k = 0; !rc && k < inner.outputs.n; k++)
		if (!(rc = xnnd_tfl_slot(&inner, inner.outputs, k, &slot)))
			rc = pass(&inner, slot, scope, step->outputs[k]);
	xnnd_tfl_scope_fini(&inner);
	return rc;
}

static int read_pair(struct tfl_scope *scope, struct tfl_step *step, uint32_t n_inputs, const uint32_t n_outputs[2])
{
	struct tfl_model *model = scope->model;
	struct graph_pair *pair = xnnd_tfl_alloc(model, 1, sizeof(*pair));
	int rc = pair ? 0 : -ENOMEM;

	step->node->extra = pair;
	for (int i = 0; !rc && i < 2; i++) {
		struct tfl_scope inner = { .model = model,
					   .graph = xnnd_graph_new(scope->graph),
					   .depth = scope->depth + 1 };

		if (!(pair->graphs[i] = inner.graph))
			return -ENOMEM;
		if (!(rc = xnnd_tfl_scope_init(&inner, step->node->options.subgraphs[i])) &&
		    !(rc = check_ports(&inner, n_inputs, n_outputs[i])))
			rc = xnnd_tfl_read_graph(&inner);
		if (!rc && !model->program->unsupported.message[0])
			rc = xnnd_graph_verify(inner.graph, model->err);
		xnnd_tfl_scope_fini(&inner);
	}
	return rc;
}

/* Marks in @uses the inputs of @graph that decide a size or a branch. */
static int add_uses(struct tfl_model *model, const struct xnnd_graph *graph, const struct xnnd_feedback *feedback,
		    uint8_t *uses)
{
	return model->program->unsupported.message[0] ? 0 : xnnd_graph_find_uses(graph, feedback, uses);
}

static int import_if(struct tfl_scope *scope, struct tfl_step *step)
{
	const struct tfl_node *node = step->node;
	int rc = read_pair(scope, step, node->n_inputs - 1, (const uint32_t[]){ node->n_outputs, node->n_outputs });
	const struct graph_pair *pair = node->extra;

	for (int i = 0; !rc && i < 2; i++)
		rc = add_uses(scope->model, pair->graphs[i], NULL, step->uses + 1);
	if (rc)
		return rc;
	step->uses[0] = XNND_USE_DECIDES;
	return xnnd_tfl_add_node(scope, step);
}

static void expand_if(const struct tfl_call *c)
{
	const struct graph_pair *pair = c->node->extra;

	xnnd_build_branch(c->b, c->in[0], pair->graphs[0], c->in + 1, pair->graphs[1], c->in + 1, c->out);
}

static int import_while(struct tfl_scope *scope, struct tfl_step *step)
{
	const struct tfl_node *node = step->node;

	if (node->n_outputs != node->n_inputs)
		return xnnd_tfl_malformed(scope->model, "it has %u inputs but %u outputs", node->n_inputs,
					  node->n_outputs);

	int rc = read_pair(scope, step, node->n_inputs, (const uint32_t[]){ 1, node->n_outputs });
	const struct graph_pair *pair = node->extra;

	if (!rc)
		rc = add_uses(scope->model, pair->graphs[0], &(struct xnnd_feedback){ .has_condition = true },
			      step->uses);
	if (!rc)
		rc = add_uses(scope->model, pair->graphs[1], &(struct xnnd_feedback){ .n_carried = node->n_inputs },
			      step->uses);
	return rc ? rc : xnnd_tfl_add_node(scope, step);
}

static void expand_while(const struct tfl_call *c)
{
	const struct graph_pair *pair = c->node->extra;
	struct xnnd_loop loop = { .test = pair->graphs[0], .body = pair->graphs[1], .n_carried = c->node->n_inputs };

	xnnd_build_loop(c->b, &loop, XNND_NO_VALUE, XNND_NO_VALUE, c->in, c->out);
}

#define CONTROL .treatment = TFL_STORED, .n_outputs = TFL_ANY, .takes_complex = true

const struct tfl_operator xnnd_tfl_control[] = {
	{ TFL_OPERATOR("CALL_ONCE", NULL, 0, 0), CONTROL, .import = import_call, .variant = true,
	  .layout = TFL_LAYOUT(103, TFL_INT(subgraphs[0])) },
	{ TFL_OPERATOR("STABLEHLO_COMPOSITE", NULL, 0, TFL_ANY), CONTROL, .import = import_call,
	  .layout = TFL_LAYOUT(TFL_SECOND_UNION + 21, TFL_IMPLIED, TFL_INT(subgraphs[0]), TFL_IMPLIED, TFL_IMPLIED,
			       TFL_IMPLIED) },
	{ TFL_OPERATOR("IF", expand_if, 1, TFL_ANY), CONTROL, .import = import_if,
	  .layout = TFL_LAYOUT(92, TFL_INT(subgraphs[0]), TFL_INT(subgraphs[1])) },
	{ TFL_OPERATOR("WHILE", expand_while, 1, TFL_ANY), CONTROL, .import = import_while,
	  .layout = TFL_LAYOUT(93, TFL_INT(subgraphs[0]), TFL_INT(subgraphs[1])) },
	{ 0 },
};
