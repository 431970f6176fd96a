#include "lib/runtime/trial.h"

#include <stdlib.h>
#include <string.h>

#include "lib/base/hash.h"
#include "lib/runtime/source-private.h"
#include "lib/runtime/stages.h"

/* A tensor of so few floats is likely to be a scale or a speed, for which 1 is safe. */
#define MAX_SETTING_ELEMENTS 4
#define MAX_GUESS_BYTES ((size_t)2 << 30)

/* For open dimensions other than a batch: a short sequence, a small picture, and a second of sound. */
static const int64_t guesses[] = { 1, 32, 224, 16000 };

static void *new_tensor(struct xnnd_trial *trial, const struct xnnd_tensor *tensor)
{
	size_t bytes = xnnd_tensor_bytes(tensor->dtype, &tensor->shape) + XNND_TENSOR_TAIL + XNND_CACHE_LINE;
	char *data = xnnd_region_alloc(&trial->region, bytes, 1);

	return data ? data + -(uintptr_t)data % XNND_CACHE_LINE : NULL;
}

/* Wide integers are likely to be indices, lengths or masks, for which 1 is safe. */
static void fill(const struct xnnd_tensor *tensor, void *data)
{
	size_t count = xnnd_shape_count(&tensor->shape);
	bool is_float = xnnd_dtype_is_float(tensor->dtype);

	for (size_t i = 0; i < count; i++) {
		uint64_t bits = xnnd_hash(&i, sizeof(i), 0);

		if (is_float && count > MAX_SETTING_ELEMENTS)
			xnnd_element_set(tensor->dtype, data, i, (double)(bits >> 40) / (1 << 23) - 1);
		else
			xnnd_element_set_int(tensor->dtype, data, i,
					     xnnd_dtype_size(tensor->dtype) == 1 ? (int8_t)bits : 1);
	}
}

static bool add_inputs(struct xnnd_trial *trial, const struct xnnd_plan *plan)
{
	const struct xnnd_model_info *info = &plan->model->info;
	void **inputs = xnnd_region_alloc(&trial->region, info->n_inputs, sizeof(*inputs));

	for (uint32_t i = 0; inputs && i < info->n_inputs; i++) {
		if (info->inputs[i].role != XNND_ROLE_FREE)
			continue;
		inputs[i] = new_tensor(trial, &plan->info.inputs[i]);
		if (!inputs[i])
			return false;
		fill(&plan->info.inputs[i], inputs[i]);
	}
	trial->run.inputs = (const void *const *)inputs;
	return inputs;
}

static bool add_outputs(struct xnnd_trial *trial, const struct xnnd_plan *plan)
{
	const struct xnnd_model_info *info = &plan->model->info;

	if (plan->info.is_staged) {
		trial->run.results = xnnd_region_alloc(&trial->region, info->n_outputs, sizeof(*trial->run.results));
		return trial->run.results;
	}

	void **outputs = xnnd_region_alloc(&trial->region, info->n_outputs, sizeof(*outputs));

	for (uint32_t k = 0; outputs && k < info->n_outputs; k++) {
		if (plan->info.stream && info->outputs[k].role == XNND_ROLE_STATE)
			continue;
		outputs[k] = new_tensor(trial, &plan->info.outputs[k]);
		if (!outputs[k])
			return false;
	}
	trial->run.outputs = outputs;
	return outputs;
}

int xnnd_trial_init(struct xnnd_trial *trial, struct xnnd_plan *plan, unsigned n_threads, struct xnnd_error *err)
{
	*trial = (struct xnnd_trial){ 0 };
	if (!add_inputs(trial, plan) || !add_outputs(trial, plan) || xnnd_workspace_new(false, &trial->workspace))
		return xnnd_error_no_memory(err);
	if (n_threads > 1 && xnnd_threads_new(n_threads, &trial->threads))
		return xnnd_error_no_memory(err);
	if (plan->info.stream && xnnd_state_new(plan, &trial->run.state))
		return xnnd_error_no_memory(err);
	return xnnd_instance_new(plan, trial->workspace, trial->threads, &trial->instance, err);
}

int xnnd_trial_run(struct xnnd_trial *trial, struct xnnd_run *run, struct xnnd_error *err)
{
	struct xnnd_draw draw = { 0 }; /* so that all runs have the same sizes */

	run->draw = &draw;

	int rc = xnnd_instance_run(trial->instance, run);

	run->draw = NULL;
	if (rc == -ENOTSUP || rc == -EBADMSG)
		return xnnd_error_set(err, rc, "%s", run->fault);
	if (rc)
		return xnnd_error_set(err, rc, "a run on made-up inputs failed: %s",
				      run->fault ? run->fault : strerror(-rc));
	return 0;
}

void xnnd_trial_fini(struct xnnd_trial *trial)
{
	xnnd_instance_free(trial->instance);
	xnnd_state_free(trial->run.state);
	xnnd_threads_unref(trial->threads);
	xnnd_workspace_unref(trial->workspace);
	xnnd_region_fini(&trial->region);
}

/* Fills @inputs. False if @length made no difference. */
static bool guess_shapes(const struct xnnd_model *model, int64_t length, struct xnnd_tensor *inputs)
{
	bool has_guessed = false;

	for (uint32_t i = 0; i < model->info.n_inputs; i++) {
		const struct xnnd_port *port = &model->inputs[i];

		inputs[i] = xnnd_model_complete_input(model, &(struct xnnd_plan_request){ 0 }, i);
		if (inputs[i].data || (int)i == model->info.audio_input)
			continue;
		for (int axis = port->shape.rank > 1; axis < port->shape.rank; axis++) {
			if (port->shape.dims[axis] == XNND_DIM_OPEN) {
				inputs[i].shape.dims[axis] = length;
				has_guessed = true;
			}
		}
	}
	return has_guessed;
}

typedef int attempt_fn(const struct xnnd_model *model, const struct xnnd_plan_request *request, struct xnnd_error *err);

/* Returns 0 once an attempt succeeds, or else the first failure. */
static int attempt_guesses(const struct xnnd_model *model, attempt_fn *attempt, struct xnnd_error *err)
{
	struct xnnd_tensor *inputs = calloc(model->info.n_inputs + 1, sizeof(*inputs));
	struct xnnd_plan_request request = { .inputs = inputs, .max_bytes = MAX_GUESS_BYTES };
	struct xnnd_error later;

	if (!inputs)
		return xnnd_error_no_memory(err);
	guess_shapes(model, guesses[0], inputs);

	int rc = attempt(model, &request, err);

	for (size_t i = 1; rc && i < XNND_COUNT(guesses) && guess_shapes(model, guesses[i], inputs); i++) {
		int next = attempt(model, &request, &later);

		/* Shapes that merely do not fit say least. */
		if (!next || (next == -ENOTSUP && rc != -ENOTSUP)) {
			rc = next;
			*err = later;
		}
	}
	free(inputs);
	return rc;
}

static int run_once(struct xnnd_plan *plan, struct xnnd_error *err)
{
	struct xnnd_trial trial;
	int rc = xnnd_trial_init(&trial, plan, 1, err);

	if (!rc)
		rc = xnnd_trial_run(&trial, &trial.run, err);
	xnnd_trial_fini(&trial);
	return rc;
}

static int attempt_run(const struct xnnd_model *model, const struct xnnd_plan_request *request, struct xnnd_error *err)
{
	struct xnnd_plan *plan;
	int rc = xnnd_plan_new((struct xnnd_model *)model, request, &plan, err);

	if (rc)
		return rc;
	if (plan->info.unsupported_branch)
		rc = xnnd_error_set(err, -ENOTSUP, "%s", plan->info.unsupported_branch);
	else if (plan->info.not_realtime)
		rc = run_once(plan, err);
	xnnd_plan_unref(plan);
	return rc;
}

int xnnd_model_try(struct xnnd_model *model, struct xnnd_error *err)
{
	int rc = attempt_guesses(model, attempt_run, err);

	return rc == -ENOTSUP || rc == -EBADMSG ? rc : 0;
}

/* After 0, @err has the reason, or is empty. */
static int attempt_expansion(const struct xnnd_model *model, const struct xnnd_plan_request *request,
			     struct xnnd_error *err)
{
	struct xnnd_build_options options = { .pool = xnnd_source_pool(model->source),
					      .max_bytes = request->max_bytes };
	struct xnnd_specialised made;
	int rc = xnnd_model_specialise(model, request, &options, &made, err);

	if (rc)
		return rc;
	xnnd_error_set(err, 0, "%s", made.stages ? made.stages->not_realtime : "");
	if (made.stages && made.stages->sized_late && !err->message[0])
		xnnd_error_set(err, 0, "its branches give outputs of different sizes");
	xnnd_stages_free(made.stages);
	xnnd_graph_free(made.graph);
	return 0;
}

bool xnnd_model_is_not_realtime(const struct xnnd_model *model, struct xnnd_error *reason)
{
	bool steers = false;

	for (uint32_t i = 0; i < model->info.n_inputs; i++)
		steers |= model->inputs[i].steers && model->inputs[i].role != XNND_ROLE_CONSTANT;
	return steers && !attempt_guesses(model, attempt_expansion, reason) && reason->message[0];
}
