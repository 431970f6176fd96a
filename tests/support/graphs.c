#include "tests/support/graphs.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "lib/runtime/instance.h"
#include "lib/runtime/model-private.h"
#include "tests/support/suite.h"

#define GUARD 0xa5

static void expand_test(struct xnnd_builder *b, const struct xnnd_node *node, const uint32_t *in, uint32_t *out)
{
	const struct test_graph *graph = node->params;

	graph->build(b, graph->context, in, out);
}

struct xnnd_model *test_graph_model(const struct test_graph *graph, const struct xnnd_model_options *options)
{
	static const struct xnnd_op op = { .name = "test", .expand = expand_test };
	struct xnnd_program program = { .graph = xnnd_graph_new(NULL), .format = "test" };
	uint32_t in[TEST_MAX_PORTS], out[TEST_MAX_PORTS];
	struct xnnd_node node = { .op = &op, .params = graph, .inputs = in, .outputs = out };
	struct xnnd_source *source;
	struct xnnd_model *model;
	struct xnnd_error err;

	for (const struct xnnd_tensor *input = graph->inputs; node.n_inputs < TEST_MAX_PORTS && input->dtype; input++)
		xnnd_graph_add_input(program.graph, in[node.n_inputs++] = xnnd_graph_add_value(
							    program.graph, input->dtype, &input->shape));
	while (node.n_outputs < XNND_MAX(graph->n_outputs, 1))
		xnnd_graph_add_output(program.graph, out[node.n_outputs++] = xnnd_graph_add_value(
							     program.graph, XNND_DTYPE_NONE, NULL));
	xnnd_graph_add_node(program.graph, &node);
	assert_ok(xnnd_source_copy("", 0, &source, &err), &err);
	assert_ok(xnnd_model_from_program(source, &program, options, &model, &err), &err);
	xnnd_source_unref(source);
	return model;
}

static size_t bytes_of(const struct xnnd_tensor *tensor)
{
	return xnnd_tensor_bytes(tensor->dtype, &tensor->shape);
}

static size_t readable_bytes(size_t bytes)
{
	return XNND_ROUND_UP(bytes + XNND_TENSOR_TAIL, (size_t)getpagesize());
}

/* The tail reads as NaN, so that a kernel that uses it shows. After it comes a page that cannot be read. */
static void *input_at_page_edge(const struct xnnd_tensor *input)
{
	size_t bytes = bytes_of(input), readable = readable_bytes(bytes);
	char *pages = mmap(NULL, readable + (size_t)getpagesize(), PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	if (pages == MAP_FAILED || mprotect(pages, readable, PROT_READ | PROT_WRITE) < 0)
		ck_abort_msg("cannot map an input");

	void *copy = memset(pages + readable - XNND_TENSOR_TAIL - bytes, 0xff, bytes + XNND_TENSOR_TAIL);

	return input->data ? memcpy(copy, input->data, bytes) : copy;
}

static void unmap_input(char *copy, size_t bytes)
{
	size_t readable = readable_bytes(bytes);

	munmap(copy + bytes + XNND_TENSOR_TAIL - readable, readable + (size_t)getpagesize());
}

static void *guarded_output(size_t bytes)
{
	return memset(malloc(bytes + XNND_TENSOR_TAIL), GUARD, bytes + XNND_TENSOR_TAIL);
}

static int run_instance(struct xnnd_instance *instance, const struct test_graph *graph, struct test_outcome *result)
{
	const struct xnnd_plan *plan = xnnd_instance_plan(instance);
	const struct xnnd_model_info *info = xnnd_model_info(xnnd_plan_model(plan));
	void *inputs[TEST_MAX_PORTS], *outputs[TEST_MAX_PORTS];
	struct xnnd_run run = { .inputs = (const void *const *)inputs, .outputs = outputs };

	for (uint32_t i = 0; i < info->n_inputs; i++)
		inputs[i] = input_at_page_edge(&graph->inputs[i]);
	for (uint32_t k = 0; k < info->n_outputs; k++) {
		result->outputs[k] = xnnd_plan_info(plan)->outputs[k];
		result->outputs[k].data = outputs[k] = guarded_output(bytes_of(&result->outputs[k]));
	}

	int rc = xnnd_instance_run(instance, &run);

	if (rc)
		xnnd_error_set(&result->err, rc, "%s", run.fault ? run.fault : "the run failed");
	for (uint32_t k = 0; k < info->n_outputs; k++)
		for (size_t i = 0; i < XNND_TENSOR_TAIL; i++)
			if (((const uint8_t *)outputs[k])[bytes_of(&result->outputs[k]) + i] != GUARD)
				ck_abort_msg("output %u was written past its end by:\n%.1500s", k, result->steps);
	for (uint32_t i = 0; i < info->n_inputs; i++) {
		if (graph->inputs[i].data && memcmp(inputs[i], graph->inputs[i].data, bytes_of(&graph->inputs[i])) != 0)
			ck_abort_msg("input %u was changed by:\n%.1500s", i, result->steps);
		unmap_input(inputs[i], bytes_of(&graph->inputs[i]));
	}
	return rc;
}

int test_graph_run(const struct test_graph *graph, struct test_outcome *result)
{
	struct xnnd_model *model = test_graph_model(graph, &(struct xnnd_model_options){ .threads = graph->n_threads });
	struct xnnd_plan_request request = { .inputs = graph->inputs, .unoptimised = graph->unoptimised };
	struct xnnd_workspace *workspace = NULL;
	struct xnnd_instance *instance = NULL;
	struct xnnd_threads *threads = NULL;
	struct xnnd_plan *plan = NULL;

	memset(result, 0, sizeof(*result));

	int rc = xnnd_plan_new(model, &request, &plan, &result->err);

	for (size_t i = 0, used = 0; !rc && i < xnnd_plan_info(plan)->n_steps && used < sizeof(result->steps); i++)
		used += (size_t)snprintf(result->steps + used, sizeof(result->steps) - used, "%s %s\n",
					 xnnd_plan_step(plan, i)->delegated ? "xnnpack" : "kernel",
					 xnnd_plan_step(plan, i)->text);
	if (!rc && graph->n_threads > 1 && !(rc = xnnd_threads_new(graph->n_threads, &threads)))
		xnnd_threads_use_always(threads);
	if (!rc && !(rc = xnnd_workspace_new(false, &workspace)) &&
	    !(rc = xnnd_instance_new(plan, workspace, threads, &instance, &result->err)))
		rc = run_instance(instance, graph, result);
	xnnd_instance_free(instance);
	xnnd_workspace_unref(workspace);
	xnnd_threads_unref(threads);
	xnnd_plan_unref(plan);
	xnnd_model_unref(model);
	return rc;
}

void test_outcome_fini(struct test_outcome *result)
{
	for (size_t k = 0; k < TEST_MAX_PORTS; k++) {
		free((void *)result->outputs[k].data);
		result->outputs[k].data = NULL;
	}
}

/* Returns false, with the first difference in @why. */
static bool is_close(const struct xnnd_tensor *got, const struct xnnd_tensor *want, double tolerance,
		     struct xnnd_error *why)
{
	if (got->dtype != want->dtype || !xnnd_shape_equal(&got->shape, &want->shape))
		return xnnd_error_set(why, 0, "got %s%s, not %s%s", xnnd_dtype_name(got->dtype),
				      xnnd_shape_text(&got->shape).text, xnnd_dtype_name(want->dtype),
				      xnnd_shape_text(&want->shape).text);
	for (size_t i = 0; i < xnnd_shape_count(&want->shape); i++) {
		double a = xnnd_element_get(got->dtype, got->data, i), b = xnnd_element_get(want->dtype, want->data, i);

		if (isfinite(b) ? !(fabs(a - b) <= tolerance * (1 + fabs(b))) : a != b && !(isnan(a) && isnan(b)))
			return xnnd_error_set(why, 0, "element %zu of %s is %.9g, not %.9g", i,
					      xnnd_shape_text(&want->shape).text, a, b);
	}
	return true;
}

void test_assert_close(const struct xnnd_tensor *got, const struct xnnd_tensor *want, double tolerance)
{
	struct xnnd_error why;

	ck_assert_msg(is_close(got, want, tolerance, &why), "%s", why.message);
}

void test_graph_free_inputs(struct test_graph *graph)
{
	for (size_t i = 0; i < TEST_MAX_PORTS; i++) {
		free((void *)graph->inputs[i].data);
		graph->inputs[i].data = NULL;
	}
}

void test_assert_gives(const struct test_graph *graph, const struct xnnd_tensor *want, double tolerance)
{
	struct test_outcome result;

	assert_ok(test_graph_run(graph, &result), &result.err);
	for (uint32_t k = 0; k < XNND_MAX(graph->n_outputs, 1); k++)
		test_assert_close(&result.outputs[k], &want[k], tolerance);
	test_outcome_fini(&result);
}

void test_assert_optimised_agrees(const struct test_graph *graph, double tolerance)
{
	struct test_graph variant = *graph;
	struct test_outcome want, got;

	variant.unoptimised = true;
	assert_ok(test_graph_run(&variant, &want), &want.err);
	variant.unoptimised = false;
	TEST_FOR_EACH_ISA {
		assert_ok(test_graph_run(&variant, &got), &got.err);
		for (uint32_t k = 0; k < XNND_MAX(graph->n_outputs, 1); k++)
			ck_assert_msg(is_close(&got.outputs[k], &want.outputs[k], tolerance, &got.err),
				      "output %u on %s: %s\n%.900s\ninstead of\n%.900s", k, xnnd_isa_name(xnnd_isa()),
				      got.err.message, got.steps, want.steps);
		test_outcome_fini(&got);
	}
	test_outcome_fini(&want);
}

struct xnnd_tensor test_random_tensor(uint64_t *seed, enum xnnd_dtype dtype, const struct xnnd_shape *shape)
{
	void *data = xnnd_tensor_alloc(xnnd_tensor_bytes(dtype, shape));

	for (size_t i = 0; i < xnnd_shape_count(shape); i++)
		if (xnnd_dtype_is_float(dtype))
			xnnd_element_set(dtype, data, i, test_noise(seed));
		else
			xnnd_element_set_int(dtype, data, i,
					     (int64_t)(dtype == XNND_BOOL ? test_random(seed) & 1 : test_random(seed)));
	return (struct xnnd_tensor){ dtype, *shape, data };
}

uint32_t test_build_random(struct xnnd_builder *b, uint64_t seed, enum xnnd_dtype dtype, const struct xnnd_shape *shape)
{
	struct xnnd_tensor tensor = test_random_tensor(&seed, dtype, shape);
	uint32_t value = xnnd_build_constant(b, dtype, shape, tensor.data);

	free((void *)tensor.data);
	return value;
}
