/* settle.c: lets a stream's plan hear silence once, so that all its streams start from the state which that leaves. */
#include <stdlib.h>
#include <string.h>

#include "lib/import/file-settings.h"
#include "lib/runtime/instance.h"
#include "lib/runtime/plan-private.h"

/* About a second of one core. A model that needs more for half a second of silence could not play in real time. */
#define MAX_WORK 50000000000ull

static int hear_silence(struct xnnd_instance *instance, struct xnnd_run *run, struct xnnd_error *err)
{
	const struct xnnd_plan *plan = xnnd_instance_plan(instance);
	const struct xnnd_model_info *info = &plan->model->info;
	const struct xnnd_tensor *block = &plan->info.inputs[info->audio_input];
	uint64_t n_runs = XNND_DIV_UP(info->file->audio.n_silent, info->audio_block);
	void **ports = calloc(info->n_inputs + info->n_outputs, sizeof(*ports));
	void *silence = calloc(1, xnnd_tensor_bytes(block->dtype, &block->shape) + XNND_TENSOR_TAIL);
	int rc = ports && silence ? 0 : xnnd_error_no_memory(err);

	if (!rc) {
		ports[info->audio_input] = silence; /* the controls have their starting values */
		run->inputs = (const void *const *)ports;
		run->outputs = ports + info->n_inputs;
	}
	n_runs = XNND_MIN(n_runs, MAX_WORK / (plan->info.work + 1));
	for (uint64_t i = 0; !rc && i < n_runs; i++) {
		rc = xnnd_checkpoint_pass(run->checkpoint);
		if (!rc)
			rc = xnnd_instance_run(instance, run);
		if (rc)
			xnnd_error_set(err, rc, "it did not get through its warm-up on silence: %s",
				       run->fault ? run->fault : strerror(-rc));
	}
	free(silence);
	free(ports);
	return rc;
}

static int keep_state(struct xnnd_plan *plan, const struct xnnd_state *state, struct xnnd_error *err)
{
	plan->settled = xnnd_region_copy(&plan->graph->region, state->memory, plan->info.state_bytes, 1);
	plan->n_settled_runs = state->n_runs;
	plan->info.own_bytes += plan->info.state_bytes;
	return plan->settled ? 0 : xnnd_error_no_memory(err);
}

int xnnd_plan_settle(struct xnnd_plan *plan, struct xnnd_checkpoint *checkpoint, struct xnnd_error *err)
{
	const struct xnnd_model_info *info = &plan->model->info;

	if (!plan->info.stream || !plan->info.state_bytes || !info->audio_block || !info->file->audio.n_silent)
		return 0;

	struct xnnd_workspace *workspace = NULL;
	struct xnnd_instance *instance = NULL;
	struct xnnd_run run = { .checkpoint = checkpoint };
	int rc = xnnd_workspace_new(false, &workspace);

	if (!rc)
		rc = xnnd_state_new(plan, &run.state);
	rc = rc ? xnnd_error_no_memory(err) : xnnd_instance_new(plan, workspace, NULL, &instance, err);
	if (!rc)
		rc = hear_silence(instance, &run, err);
	if (!rc)
		rc = keep_state(plan, run.state, err);
	xnnd_instance_free(instance);
	xnnd_state_free(run.state);
	xnnd_workspace_unref(workspace);
	return rc;
}
