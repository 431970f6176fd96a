#include "tests/support/any-model.h"

#include <stdlib.h>
#include <string.h>

#include "lib/base/macros.h"
#include "lib/runtime/instance.h"

#define MAX_BYTES (1 << 19)
#define MAX_WORK 2000000
#define MAX_CHECKPOINTS 2000 /* in a staged run, where only they show how long a loop goes on */

static int fill_with_zeros(struct xnnd_tensor *tensor, struct xnnd_error *err)
{
	if (!xnnd_shape_is_valid(&tensor->shape) || xnnd_tensor_bytes(tensor->dtype, &tensor->shape) > MAX_BYTES)
		return xnnd_error_set(err, -ENOSPC, "a tensor is too large for a test");
	tensor->data = calloc(xnnd_tensor_bytes(tensor->dtype, &tensor->shape) + XNND_TENSOR_TAIL, 1);
	return tensor->data ? 0 : xnnd_error_no_memory(err);
}

/* Any bits at all, or small whole numbers, which get further as indices and lengths. */
static void fill_with_noise(struct xnnd_tensor *tensor, uint32_t seed)
{
	uint8_t *data = (uint8_t *)tensor->data;
	bool is_wild = seed & 1;
	size_t n = is_wild ? xnnd_tensor_bytes(tensor->dtype, &tensor->shape) : xnnd_shape_count(&tensor->shape);

	for (size_t i = 0; i < n; i++) {
		seed = seed * 1664525 + 1013904223;
		if (is_wild)
			data[i] = (uint8_t)(seed >> (tensor->dtype == XNND_BOOL ? 31 : 24));
		else
			xnnd_element_set(tensor->dtype, data, i, seed >> 30);
	}
}

static int make_inputs(const struct xnnd_model_info *info, uint32_t noise, struct xnnd_tensor *inputs,
		       struct xnnd_error *err)
{
	int rc = 0;

	if (info->n_inputs > TEST_ANY_MAX_PORTS || info->n_outputs > TEST_ANY_MAX_PORTS)
		return xnnd_error_set(err, -ENOSPC, "it has too many ports for a test");
	for (uint32_t i = 0; !rc && i < info->n_inputs; i++) {
		inputs[i].dtype = info->inputs[i].dtype;
		for (; inputs[i].shape.rank < info->inputs[i].shape.rank; inputs[i].shape.rank++)
			inputs[i].shape.dims[inputs[i].shape.rank] =
				llabs(info->inputs[i].shape.dims[inputs[i].shape.rank]);
		if ((int)i == info->audio_input)
			inputs[i].shape.dims[info->audio_axis] = info->audio_block;
		rc = fill_with_zeros(&inputs[i], err);
		if (!rc && noise)
			fill_with_noise(&inputs[i], noise + 2 * i);
	}
	return rc;
}

static int make_outputs(const struct xnnd_plan *plan, struct test_any_result *result)
{
	const struct xnnd_plan_info *info = xnnd_plan_info(plan);
	uint64_t work = 0;
	int rc = 0;

	for (uint32_t i = 0; i < info->n_steps; i++)
		work += xnnd_plan_step(plan, i)->flops + xnnd_plan_step(plan, i)->bytes;
	if (work > MAX_WORK)
		return xnnd_error_set(&result->err, -ENOSPC, "it is too slow for a test");
	result->n_outputs = xnnd_model_info(xnnd_plan_model(plan))->n_outputs;
	for (uint32_t k = 0; !rc && !info->is_staged && k < result->n_outputs; k++) {
		result->outputs[k] = info->outputs[k];
		rc = fill_with_zeros(&result->outputs[k], &result->err);
	}
	return rc;
}

/* The results of a staged run belong to its instance. */
static int copy_results(const struct xnnd_tensor *results, struct test_any_result *result)
{
	for (uint32_t k = 0; k < result->n_outputs; k++) {
		struct xnnd_tensor *copy = &result->outputs[k];

		*copy = (struct xnnd_tensor){ results[k].dtype, results[k].shape, NULL };

		int rc = fill_with_zeros(copy, &result->err);

		if (rc)
			return rc;
		if (xnnd_shape_count(&copy->shape))
			memcpy((void *)copy->data, results[k].data, xnnd_tensor_bytes(copy->dtype, &copy->shape));
	}
	return 0;
}

struct patience {
	struct xnnd_checkpoint checkpoint;
	unsigned n_passed;
};

static int count_checkpoint(struct xnnd_checkpoint *checkpoint)
{
	struct patience *patience = XNND_CONTAINER(checkpoint, struct patience, checkpoint);

	return ++patience->n_passed > MAX_CHECKPOINTS ? -ENOSPC : 0;
}

static int run_plan(struct xnnd_plan *plan, const struct xnnd_tensor *inputs, struct test_any_result *result)
{
	const void *from[TEST_ANY_MAX_PORTS];
	void *to[TEST_ANY_MAX_PORTS];
	struct xnnd_tensor results[TEST_ANY_MAX_PORTS];
	struct patience patience = { .checkpoint.reached = count_checkpoint };
	struct xnnd_run run = { .inputs = from, .outputs = to };
	struct xnnd_workspace *workspace = NULL;
	struct xnnd_instance *instance = NULL;
	int rc = make_outputs(plan, result);

	for (size_t i = 0; i < TEST_ANY_MAX_PORTS; i++) {
		from[i] = inputs[i].data;
		to[i] = (void *)result->outputs[i].data;
	}
	if (xnnd_plan_info(plan)->is_staged)
		run = (struct xnnd_run){ .inputs = from, .results = results, .checkpoint = &patience.checkpoint };
	if (!rc && xnnd_workspace_new(false, &workspace))
		rc = xnnd_error_no_memory(&result->err);
	if (!rc && xnnd_plan_info(plan)->stream && xnnd_state_new(plan, &run.state))
		rc = xnnd_error_no_memory(&result->err);
	if (!rc)
		rc = xnnd_instance_new(plan, workspace, NULL, &instance, &result->err);
	if (!rc && (rc = xnnd_instance_run(instance, &run)))
		xnnd_error_set(&result->err, rc, "%s", run.fault ? run.fault : "the run failed");
	if (!rc && run.results)
		rc = copy_results(results, result);
	xnnd_instance_free(instance);
	xnnd_state_free(run.state);
	xnnd_workspace_unref(workspace);
	return rc;
}

static int run_source(struct xnnd_source *source, struct test_any_options options, struct test_any_result *result)
{
	struct xnnd_tensor inputs[TEST_ANY_MAX_PORTS] = { 0 };
	struct xnnd_plan_request request = { .inputs = inputs, .stream = options.stream, .max_bytes = MAX_BYTES };
	struct xnnd_model *model = NULL;
	struct xnnd_plan *plan = NULL;

	int rc = xnnd_model_new(source, &(struct xnnd_model_options){ 0 }, &model, &result->err);

	if (!rc)
		rc = make_inputs(xnnd_model_info(model), options.noise, inputs, &result->err);
	if (!rc)
		rc = xnnd_plan_new(model, &request, &plan, &result->err);
	if (!rc)
		rc = run_plan(plan, inputs, result);
	for (size_t i = 0; i < TEST_ANY_MAX_PORTS; i++)
		free((void *)inputs[i].data);
	xnnd_plan_unref(plan);
	xnnd_model_unref(model);
	return rc;
}

int test_any_run(const void *data, size_t size, struct test_any_options options, struct test_any_result *result)
{
	struct xnnd_source *source = NULL;

	*result = (struct test_any_result){ 0 };

	int rc = xnnd_source_copy(data, size, &source, &result->err);

	if (!rc)
		rc = run_source(source, options, result);
	xnnd_source_unref(source);
	return rc;
}

void test_any_result_fini(struct test_any_result *result)
{
	for (size_t k = 0; k < TEST_ANY_MAX_PORTS; k++)
		free((void *)result->outputs[k].data);
}
