/* node.c: reads one node: finds its operator, and checks its operands against that operator's row. */
#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "lib/import/onnx/context.h"

struct reader {
	struct onnx_scope *scope;
	struct onnx_context *context;
	const OnnxPb__Node *from;
	char title[160]; /* "Conv", or "com.microsoft::QGemm" */
	struct onnx_node *node;
	const struct onnx_symbol **inputs; /* operands, then what bodies capture; NULL for an absent one */
	uint32_t n_inputs;
};

static const char *domain_of(const char *name)
{
	return !name || !strcmp(name, "ai.onnx") ? "" : name;
}

/*
 * The last import of @domain counts, as in ONNX Runtime. Without one, its own domain has its only version, since tools
 * that rewrite a graph forget to import it; and the default domain gives 0.
 */
static int64_t opset_of(const struct onnx_scope *scope, const char *domain)
{
	for (size_t i = scope->n_opsets; i-- > 0 && onnx_spend(scope->context, 100);)
		if (!strcmp(domain_of(scope->opsets[i]->domain), domain))
			return scope->opsets[i]->version;
	return *domain ? 1 : 0;
}

/* Sets the node's operator, unless it is refused. */
static void choose_operator(struct reader *r)
{
	const struct onnx_operator *op = onnx_find_operator(r->title);
	const char *domain = domain_of(r->from->domain);
	int64_t opset = opset_of(r->scope, domain);

	xnnd_program_count(r->context->program, r->title);
	if (!op) {
		xnnd_program_refuse(r->context->program, "operator %s", r->title);
	} else if (opset <= 0) {
		onnx_fail(r->context, -EBADMSG, "the model names no opset for it; the file may be cut short");
	} else if (opset > (*domain ? 1 : ONNX_LAST_OPSET)) {
		xnnd_program_refuse(r->context->program, "opset %" PRId64 "%s%s", opset, *domain ? " of " : "", domain);
	} else if (opset < op->since) {
		xnnd_program_refuse(r->context->program, "%s before opset %d", r->title, op->since);
	} else {
		r->node->op = op;
		r->node->opset = (int)opset;
	}
}

static void read_operands(struct reader *r)
{
	struct onnx_traits *traits = onnx_keep(r->context, NULL, r->from->n_inputs, sizeof(*traits));

	r->inputs = onnx_scratch(r->context, r->from->n_inputs, sizeof(void *));
	r->node->operands = traits;
	for (uint32_t i = 0; onnx_ok(r->context) && i < r->from->n_inputs; i++) {
		const char *name = r->from->inputs[i];
		const struct onnx_symbol *symbol = *name ? onnx_scope_resolve(r->scope, name) : NULL;

		/* A function may pass on an input that its caller left out. */
		if (symbol && symbol->value) {
			r->inputs[i] = symbol;
			traits[i] = symbol->traits;
			r->node->n_operands = r->n_inputs = i + 1;
		}
	}
}

static void read_body(struct reader *r, ProtobufCBinaryData bytes, struct onnx_body *body)
{
	const struct onnx_capture *capture = onnx_read_body(r->scope, bytes, r->node, body);
	const struct onnx_symbol **inputs =
		onnx_scratch(r->context, (size_t)r->n_inputs + body->n_captures, sizeof(void *));

	if (!inputs)
		return;
	r->inputs = memcpy(inputs, r->inputs, r->n_inputs * sizeof(void *));
	body->first_capture = r->n_inputs;
	r->n_inputs += body->n_captures;
	for (uint32_t i = r->n_inputs; capture; capture = capture->next)
		inputs[--i] = capture->outer;
}

static bool takes_kind(char letter, enum onnx_kind kind)
{
	if (strchr("aqQ", letter))
		return letter == 'a' || kind == ONNX_SEQUENCE;
	return kind == ONNX_PLAIN || (letter == 'n' && kind != ONNX_SEQUENCE);
}

static void check_operands(const struct reader *r, uint8_t *uses)
{
	const char *at = r->node->op->inputs;
	bool optional = false;

	for (uint32_t i = 0; i < r->node->n_operands; i++) {
		if (*at == '|') {
			optional = true;
			at++;
		}
		if (!*at || (!optional && !r->inputs[i])) {
			onnx_fail(r->context, -EBADMSG, *at ? "input %u is missing" : "it takes %u inputs at most", i);
			return;
		}

		char letter = *at == '*' ? at[-1] : *at++;

		uses[i] = letter == 's'			   ? XNND_USE_STEERS
			  : letter == 'c'		   ? XNND_USE_DECIDES
			  : letter == 'h' || letter == 'Q' ? XNND_USE_SHAPE
							   : XNND_USE_DATA;
		if (r->inputs[i] && letter == 'x')
			xnnd_program_refuse(r->context->program, "%s's input %u", r->title, i);
		else if (r->inputs[i] && !takes_kind(letter, r->node->operands[i].kind))
			xnnd_program_refuse(r->context->program, "%s on %s", r->title,
					    onnx_kind_name(r->node->operands[i].kind));
	}
	if (!optional && *at && *at != '|' && *at != '*')
		onnx_fail(r->context, -EBADMSG, "input %u is missing", r->node->n_operands);
}

static uint32_t *define_outputs(const struct reader *r)
{
	const struct onnx_operator *op = r->node->op;
	uint32_t *outputs = onnx_scratch(r->context, r->from->n_outputs, sizeof(*outputs));

	for (size_t k = 0; onnx_ok(r->context) && k < r->from->n_outputs; k++) {
		struct onnx_symbol *symbol =
			*r->from->outputs[k] ? onnx_scope_find(r->scope, r->from->outputs[k]) : NULL;

		if (!symbol)
			continue;
		if (op && k >= XNND_MAX(op->n_outputs, 1))
			xnnd_program_refuse(r->context->program, "%s's output %zu", r->title, k);
		symbol->value = outputs[k] = xnnd_graph_add_value(r->scope->graph, XNND_DTYPE_NONE, NULL);
		symbol->traits.kind = op && op->kind ? op->kind(r->node, (uint32_t)k) : ONNX_PLAIN;
	}
	return outputs;
}

static void add_node(struct reader *r)
{
	const struct onnx_operator *op = r->node->op;
	uint8_t *uses = onnx_scratch(r->context, r->n_inputs, 1);
	struct xnnd_error err;

	if (uses && op)
		check_operands(r, uses);
	r->node->n_results = (uint32_t)r->from->n_outputs;
	if (onnx_ok(r->context) && op && op->check && !r->context->program->unsupported.message[0]) {
		int rc = op->check(r->node, uses, &err);

		if (rc)
			onnx_fail(r->context, rc, "%s", err.message);
	}

	uint32_t *inputs = onnx_scratch(r->context, r->n_inputs, sizeof(*inputs));

	for (uint32_t i = 0; inputs && i < r->n_inputs; i++)
		inputs[i] = r->inputs[i] ? r->inputs[i]->value : XNND_NO_VALUE;

	uint32_t *outputs = define_outputs(r);

	if (onnx_ok(r->context) && op)
		xnnd_graph_add_node(r->scope->graph, &(struct xnnd_node){ .op = &onnx_op,
									  .params = r->node,
									  .inputs = inputs,
									  .outputs = outputs,
									  .n_inputs = r->n_inputs,
									  .n_outputs = r->node->n_results,
									  .uses = uses,
									  .label = r->context->label });
}

/* A Constant that holds a tensor is an initializer by another name. */
static bool define_constant(const struct reader *r, const struct onnx_arguments *given)
{
	if (strcmp(r->title, "Constant") != 0 || given->n != 1 || r->from->n_inputs || r->from->n_outputs != 1)
		return false;

	struct onnx_symbol *symbol = onnx_scope_find(r->scope, r->from->outputs[0]);
	const OnnxPb__Attribute *value = given->attributes[0];

	if (symbol && value->has_tensor && !strcmp(value->name, "value"))
		symbol->dense = ONNX_UNPACK(r->context, tensor, value->tensor);
	else if (symbol && value->has_sparse && !strcmp(value->name, "sparse_value"))
		symbol->sparse = ONNX_UNPACK(r->context, sparse, value->sparse);
	else
		return false;
	return true;
}

void onnx_read_node(struct onnx_scope *scope, const OnnxPb__Node *node)
{
	struct reader r = { .scope = scope, .context = scope->context, .from = node };
	struct onnx_arguments given = onnx_unpack_attributes(scope, node->attributes, node->n_attributes);
	const OnnxPb__Function *function = onnx_find_function(r.context, node);
	const char *domain = domain_of(node->domain);

	if (function) {
		onnx_call_function(scope, function, node, &given);
		return;
	}
	snprintf(r.title, sizeof(r.title), "%s%s%s", domain, *domain ? "::" : "", onnx_or_empty(node->op_type));
	r.node = onnx_keep(r.context, NULL, 1, sizeof(*r.node));
	if (!r.node)
		return;
	choose_operator(&r);
	if (define_constant(&r, &given))
		return;
	read_operands(&r);

	struct onnx_attribute *attributes = onnx_read_attributes(scope, &given, r.title, r.node);

	/* Also those of a refused operator, for what else they may hold. */
	for (size_t i = 0; onnx_ok(r.context) && i < given.n; i++)
		if (given.attributes[i]->has_graph)
			read_body(&r, given.attributes[i]->graph, &attributes[i].body);
	add_node(&r);
}
