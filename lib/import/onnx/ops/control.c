/* control.c: If, Loop and Scan. */
#include <stdlib.h>
#include <string.h>

#include "lib/import/control.h"
#include "lib/import/onnx/operator.h"

static const struct onnx_body *body_of(const struct onnx_node *node, const char *name)
{
	return &onnx_attribute(node, name)->body;
}

static uint32_t n_declared(const struct onnx_body *body)
{
	return body->graph->inputs.n - body->n_captures;
}

/* Marks those of the node's operands, and of the body's captures, that decide a size or a branch in the body. */
static int find_uses(const struct onnx_node *node, const struct onnx_body *body, const struct xnnd_feedback *feedback,
		     uint8_t *uses, struct xnnd_error *err)
{
	uint8_t *found = calloc((size_t)body->graph->inputs.n + 1, sizeof(*found));
	int rc = found ? xnnd_graph_find_uses(body->graph, feedback, found) : -ENOMEM;

	for (uint32_t i = 0; !rc && i < XNND_MIN(n_declared(body), node->n_operands); i++)
		if (found[i] == XNND_USE_DECIDES)
			uses[i] = XNND_USE_DECIDES;
	if (!rc)
		memcpy(uses + body->first_capture, found + n_declared(body), body->n_captures);
	free(found);
	return rc ? xnnd_error_no_memory(err) : 0;
}

static int mismatch(struct xnnd_error *err)
{
	return xnnd_error_set(err, -EBADMSG, "its inputs and outputs do not match those of its graph");
}

static int check_if(const struct onnx_node *node, uint8_t *uses, struct xnnd_error *err)
{
	const struct onnx_body *branches[] = { body_of(node, "then_branch"), body_of(node, "else_branch") };
	int rc = 0;

	for (size_t i = 0; !rc && i < XNND_COUNT(branches); i++) {
		if (n_declared(branches[i]) || branches[i]->graph->outputs.n != node->n_results ||
		    memcmp(branches[i]->kinds, branches[0]->kinds, node->n_results) != 0)
			return mismatch(err);
		rc = find_uses(node, branches[i], NULL, uses, err);
	}
	return rc;
}

static enum onnx_kind kind_of_output(const struct onnx_body *body, uint32_t index)
{
	return body->graph && index < body->graph->outputs.n ? body->kinds[index] : ONNX_PLAIN;
}

static enum onnx_kind if_kind(const struct onnx_node *node, uint32_t index)
{
	return kind_of_output(body_of(node, "then_branch"), index);
}

static uint32_t branch(struct xnnd_builder *b, const struct onnx_call *c)
{
	const struct onnx_body *if_true = body_of(c->node, "then_branch"), *if_false = body_of(c->node, "else_branch");

	xnnd_build_branch(b, c->in[0], if_true->graph, c->in + if_true->first_capture, if_false->graph,
			  c->in + if_false->first_capture, c->out);
	return c->out[0];
}

static int check_loop(const struct onnx_node *node, uint8_t *uses, struct xnnd_error *err)
{
	const struct onnx_body *body = body_of(node, "body");
	uint32_t n_in = XNND_MAX(node->n_operands, 2), n_out = body->graph->outputs.n;

	if (n_declared(body) != n_in || n_out < n_in - 1 || node->n_results > n_out - 1)
		return mismatch(err);
	for (uint32_t k = 0; k < n_out; k++)
		if (body->kinds[k] != (k && k + 1 < n_in ? node->operands[k + 1].kind : ONNX_PLAIN))
			return mismatch(err);
	return find_uses(node, body, &(struct xnnd_feedback){ true, 1, n_in - 1 }, uses, err);
}

static enum onnx_kind loop_kind(const struct onnx_node *node, uint32_t index)
{
	return kind_of_output(body_of(node, "body"), index + 1);
}

static uint32_t loop(struct xnnd_builder *b, const struct onnx_call *c)
{
	const struct onnx_body *body = body_of(c->node, "body");
	uint32_t n_operands = c->node->n_operands, n_carried = XNND_MAX(n_operands, 2) - 2;
	struct xnnd_loop turns = { .body = body->graph,
				   .n_carried = n_carried,
				   .n_fixed = body->n_captures,
				   .n_stacked = body->graph->outputs.n - 1 - n_carried,
				   .has_header = true };
	uint32_t *out = xnnd_build_alloc(b, body->graph->outputs.n, sizeof(*out));

	if (!out)
		return XNND_NO_VALUE;
	/* Captures follow the operands that are there. */
	xnnd_build_loop(b, &turns, n_operands > 0 ? c->in[0] : XNND_NO_VALUE, n_operands > 1 ? c->in[1] : XNND_NO_VALUE,
			c->in + XNND_MIN(n_operands, 2), out);
	memcpy(c->out, out, c->node->n_results * sizeof(*out));
	return c->out[0];
}

static int check_scan(const struct onnx_node *node, uint8_t *uses, struct xnnd_error *err)
{
	const struct onnx_body *body = body_of(node, "body");
	int64_t n_scanned = onnx_attribute(node, "num_scan_inputs")->integer;

	if (n_scanned < 1 || n_scanned > node->n_operands || n_declared(body) != node->n_operands ||
	    body->graph->outputs.n < XNND_MAX(node->n_operands - n_scanned, node->n_results))
		return mismatch(err);
	for (uint32_t k = 0; k < body->graph->outputs.n; k++)
		if (body->kinds[k] != ONNX_PLAIN)
			return mismatch(err);
	return find_uses(node, body, &(struct xnnd_feedback){ .n_carried = node->n_operands - (uint32_t)n_scanned },
			 uses, err);
}

static int64_t entry_of(struct xnnd_builder *b, const struct onnx_call *c, const char *name, uint32_t index)
{
	const struct onnx_attribute *list = onnx_attribute(c->node, name);

	return list && ONNX_REQUIRE(b, index < list->count, "%s is too short", name) ? list->integers[index] : 0;
}

/* Turns scanned input @index so that its rows lie along axis 0, in the order of the turns. */
static uint32_t scan_input(struct xnnd_builder *b, const struct onnx_call *c, uint32_t x, uint32_t index)
{
	int axis = xnnd_build_axis(b, entry_of(b, c, "scan_input_axes", index), xnnd_build_rank(b, x));

	x = xnnd_build_move_axis(b, x, axis, 0);
	return entry_of(b, c, "scan_input_directions", index) ? xnnd_build_flip(b, x, 1) : x;
}

struct stacking {
	int64_t axis, is_reversed;
};

static void expand_stacking(struct xnnd_builder *b, const struct xnnd_node *node, const uint32_t *in, uint32_t *out)
{
	const struct stacking *stacking = node->params;
	uint32_t y = stacking->is_reversed ? xnnd_build_flip(b, in[0], 1) : in[0];

	out[0] = xnnd_build_move_axis(b, y, 0, xnnd_build_axis(b, stacking->axis, xnnd_build_rank(b, y)));
}

static uint32_t scan_output(struct xnnd_builder *b, const struct onnx_call *c, uint32_t rows, uint32_t index)
{
	static const struct xnnd_op op = {
		.name = "stacking",
		.params_size = sizeof(struct stacking),
		.expand = expand_stacking,
	};
	struct stacking stacking = { entry_of(b, c, "scan_output_axes", index),
				     entry_of(b, c, "scan_output_directions", index) };

	return xnnd_build_later(b, &op, &stacking, NULL, &rows, 1);
}

static uint32_t scan(struct xnnd_builder *b, const struct onnx_call *c)
{
	const struct onnx_body *body = body_of(c->node, "body");
	uint32_t n_scanned = (uint32_t)onnx_int(c, "num_scan_inputs", 0), n_carried = c->node->n_operands - n_scanned;
	struct xnnd_loop turns = { .body = body->graph,
				   .n_carried = n_carried,
				   .n_scanned = n_scanned,
				   .n_fixed = body->n_captures,
				   .n_stacked = body->graph->outputs.n - n_carried };
	uint32_t *in = xnnd_build_alloc(b, body->graph->inputs.n, sizeof(*in));
	uint32_t *out = xnnd_build_alloc(b, body->graph->outputs.n, sizeof(*out));

	if (!in || !out)
		return XNND_NO_VALUE;
	memcpy(in, c->in, body->graph->inputs.n * sizeof(*in));
	for (uint32_t i = 0; i < n_scanned; i++)
		in[n_carried + i] = scan_input(b, c, in[n_carried + i], i);
	xnnd_build_loop(b, &turns, XNND_NO_VALUE, XNND_NO_VALUE, in, out);
	for (uint32_t k = 0; k < c->node->n_results; k++)
		c->out[k] = k < n_carried ? out[k] : scan_output(b, c, out[k], k - n_carried);
	return c->out[0];
}

#define SCAN_ATTRIBUTES \
	"body:g! num_scan_inputs:i! scan_input_axes:I scan_input_directions:I scan_output_axes:I " \
	"scan_output_directions:I"

const struct onnx_operator onnx_control_operators[] = {
	{ ONNX_ROW("If", "c", branch, "then_branch:g! else_branch:g!"), .n_outputs = XNND_VARIADIC, .kind = if_kind,
	  .check = check_if },
	{ ONNX_ROW("Loop", "|cca*", loop, "body:g!"), .n_outputs = XNND_VARIADIC, .kind = loop_kind,
	  .check = check_loop },
	{ ONNX_ROW("Scan", "d*", scan, SCAN_ATTRIBUTES), .n_outputs = XNND_VARIADIC, .since = 9, .check = check_scan },
	{ 0 },
};
