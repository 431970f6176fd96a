/* probe.c: the engine behind a few plain functions, which probe.py loads to time it beside its peers. */
#include <malloc.h>
#include <stdlib.h>
#include <string.h>

#include "bench/probe.h"
#include "lib/cache/cache.h"
#include "lib/kernels/isa.h"
#include "lib/runtime/instance.h"

struct probe {
	struct xnnd_error err;
	struct xnnd_plan *plan;
	struct xnnd_instance *instance;
	void *inputs[XNND_MAX_PORTS], *outputs[XNND_MAX_PORTS];
	struct xnnd_run run;
};

static struct xnnd_cache *cache;

int probe_use_cache(const char *folder)
{
	struct xnnd_cache_options options = { folder, SIZE_MAX, xnnd_isa_name(xnnd_isa()), NULL };
	int rc = xnnd_cache_new(&options, &cache);

	xnnd_sources_use_cache(cache);
	return rc;
}

void probe_flush_cache(void)
{
	xnnd_cache_flush(cache);
}

static int bind_buffers(struct probe *probe, const struct xnnd_tensor *inputs, uint32_t n_inputs)
{
	const struct xnnd_model_info *model = xnnd_model_info(xnnd_plan_model(probe->plan));
	const struct xnnd_plan_info *plan = xnnd_plan_info(probe->plan);

	for (uint32_t i = 0; i < n_inputs; i++) {
		size_t bytes = xnnd_tensor_bytes(inputs[i].dtype, &inputs[i].shape);

		if (inputs[i].data && !(probe->inputs[i] = xnnd_tensor_alloc(bytes)))
			return -ENOMEM;
		if (inputs[i].data)
			memcpy(probe->inputs[i], inputs[i].data, bytes);
	}
	for (uint32_t k = 0; k < model->n_outputs; k++)
		if (model->outputs[k].role != XNND_ROLE_STATE &&
		    !(probe->outputs[k] =
			      xnnd_tensor_alloc(xnnd_tensor_bytes(plan->outputs[k].dtype, &plan->outputs[k].shape))))
			return -ENOMEM;
	probe->run = (struct xnnd_run){ .inputs = (const void *const *)probe->inputs, .outputs = probe->outputs };
	return plan->stream ? xnnd_state_new(probe->plan, &probe->run.state) : 0;
}

static int instantiate(struct probe *probe, unsigned n_threads)
{
	struct xnnd_workspace *workspace = NULL;
	struct xnnd_threads *threads = NULL;
	int rc = n_threads > 1 ? xnnd_threads_new(n_threads, &threads) : 0;

	if (!rc && !(rc = xnnd_workspace_new(false, &workspace)))
		rc = xnnd_instance_new(probe->plan, workspace, threads, &probe->instance, &probe->err);
	if (!rc)
		rc = xnnd_instance_warm_up(probe->instance, NULL, &probe->err);
	xnnd_workspace_unref(workspace);
	xnnd_threads_unref(threads);
	return rc;
}

struct probe *probe_open(const struct probe_options *given, const struct xnnd_tensor *inputs, uint32_t n_inputs)
{
	struct xnnd_model_options options = { .method = given->method,
					      .threads = given->threads,
					      .audio = { .block = given->block, .history = given->history } };
	struct xnnd_plan_request request = { .inputs = inputs, .stream = given->block > 0 };
	struct probe *probe = calloc(1, sizeof(*probe));
	struct xnnd_source *source = NULL;
	struct xnnd_model *model = NULL;

	if (!probe)
		return NULL;

	int rc = xnnd_source_open(given->path, &source, &probe->err);

	if (!rc && !(rc = xnnd_model_new(source, &options, &model, &probe->err)) &&
	    xnnd_model_info(model)->n_inputs != n_inputs)
		rc = xnnd_error_set(&probe->err, -EINVAL, "the model has %u inputs", xnnd_model_info(model)->n_inputs);
	if (!rc && !(rc = xnnd_plan_new(model, &request, &probe->plan, &probe->err)) &&
	    !(rc = instantiate(probe, given->threads)))
		rc = bind_buffers(probe, inputs, n_inputs);
	if (rc && !probe->err.message[0])
		xnnd_error_no_memory(&probe->err);
	if (!rc)
		xnnd_source_trim(source);
	xnnd_model_unref(model);
	xnnd_source_unref(source);
	malloc_trim(0); /* as the daemon does after a load */
	return probe;
}

void probe_close(struct probe *probe)
{
	for (size_t i = 0; i < XNND_MAX_PORTS; i++) {
		free(probe->inputs[i]);
		free(probe->outputs[i]);
	}
	xnnd_state_free(probe->run.state);
	xnnd_instance_free(probe->instance);
	xnnd_plan_unref(probe->plan);
	free(probe);
}

const char *probe_error(const struct probe *probe)
{
	return probe->err.message;
}

int probe_run(struct probe *probe, uint64_t *step_ns)
{
	probe->run.step_ns = step_ns;

	int rc = xnnd_instance_run(probe->instance, &probe->run);

	return rc ? xnnd_error_set(&probe->err, rc, "%s", probe->run.fault ? probe->run.fault : "the run failed") : 0;
}

bool probe_output(const struct probe *probe, uint32_t index, struct xnnd_tensor *out)
{
	if (index >= xnnd_model_info(xnnd_plan_model(probe->plan))->n_outputs)
		return false;
	*out = xnnd_plan_info(probe->plan)->outputs[index];
	out->data = probe->outputs[index];
	return true;
}

const struct xnnd_step_info *probe_step(const struct probe *probe, uint32_t index)
{
	return index < xnnd_plan_info(probe->plan)->n_steps ? xnnd_plan_step(probe->plan, index) : NULL;
}

size_t probe_scratch_bytes(const struct probe *probe)
{
	return xnnd_plan_info(probe->plan)->scratch_bytes;
}
