#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "daemon/models/inputs.h"
#include "daemon/study/study.h"
#include "lib/base/clock.h"
#include "lib/base/hash.h"

#define MIN_RUNS 5
#define MAX_RUNS 1000
#define DURATION_NS 1000000000

struct profile {
	struct xnnd_region region;
	struct xnnd_workspace *workspace;
	struct xnnd_threads *threads;
	struct xnnd_instance *instance;
	struct xnnd_run run;
	uint32_t n_steps;
	uint64_t *times_ns; /* MAX_RUNS for each step, and then for whole runs without the clock between steps */
	size_t n_runs;
};

static void *new_tensor(struct profile *profile, const struct xnnd_tensor *tensor)
{
	size_t bytes = xnnd_tensor_bytes(tensor->dtype, &tensor->shape) + XNND_TENSOR_TAIL + XNND_CACHE_LINE;
	char *data = xnnd_region_alloc(&profile->region, bytes, 1);

	return data ? data + -(uintptr_t)data % XNND_CACHE_LINE : NULL;
}

/* Wide integers are likely to be indices, lengths or masks, for which 1 is safe. */
static void fill(const struct xnnd_tensor *tensor, void *data)
{
	for (size_t i = 0; i < xnnd_shape_count(&tensor->shape); i++) {
		uint64_t bits = xnnd_hash(&i, sizeof(i), 0);

		if (xnnd_dtype_is_float(tensor->dtype))
			xnnd_element_set(tensor->dtype, data, i, (double)(bits >> 40) / (1 << 23) - 1);
		else
			xnnd_element_set_int(tensor->dtype, data, i,
					     xnnd_dtype_size(tensor->dtype) == 1 ? (int8_t)bits : 1);
	}
}

static bool add_tensors(struct profile *profile, const struct xnnd_study *study)
{
	const struct xnnd_model_info *info = xnnd_model_info(xnnd_plan_model(study->plan));
	const struct xnnd_plan_info *plan = xnnd_plan_info(study->plan);
	void **inputs = xnnd_region_alloc(&profile->region, info->n_inputs + info->n_outputs, sizeof(void *));

	if (!inputs)
		return false;

	void **outputs = inputs + info->n_inputs;

	for (uint32_t i = 0; i < info->n_inputs; i++) {
		if (info->inputs[i].role != XNND_ROLE_FREE)
			continue;
		if (!(inputs[i] = new_tensor(profile, &plan->inputs[i])))
			return false;
		fill(&plan->inputs[i], inputs[i]);
	}
	for (uint32_t i = 0; i < info->n_outputs; i++)
		if (!(study->stream && info->outputs[i].role == XNND_ROLE_STATE) &&
		    !(outputs[i] = new_tensor(profile, &plan->outputs[i])))
			return false;
	profile->run.inputs = (const void *const *)inputs;
	profile->run.outputs = outputs;
	return true;
}

static int set_up(struct profile *profile, const struct xnnd_study *study, struct xnnd_error *err)
{
	unsigned n_threads = study->config->options.threads;

	profile->n_steps = xnnd_plan_info(study->plan)->n_steps;
	profile->times_ns = xnnd_region_alloc(&profile->region, profile->n_steps + 1, MAX_RUNS * sizeof(uint64_t));
	profile->run.step_ns = xnnd_region_alloc(&profile->region, profile->n_steps, sizeof(uint64_t));
	if (!profile->times_ns || !profile->run.step_ns || !add_tensors(profile, study) ||
	    xnnd_workspace_new(false, &profile->workspace) < 0 ||
	    (n_threads > 1 && xnnd_threads_new(n_threads, &profile->threads) < 0) ||
	    (study->stream && xnnd_state_new(study->plan, &profile->run.state) < 0))
		return xnnd_error_no_memory(err);
	return xnnd_instance_new(study->plan, profile->workspace, profile->threads, &profile->instance, err);
}

static void tear_down(struct profile *profile)
{
	xnnd_instance_free(profile->instance);
	xnnd_state_free(profile->run.state);
	xnnd_threads_unref(profile->threads);
	xnnd_workspace_unref(profile->workspace);
	xnnd_region_fini(&profile->region);
}

static int measure(struct profile *profile, struct xnnd_error *err)
{
	uint64_t end_ns = xnnd_clock_ns() + DURATION_NS;
	struct xnnd_run whole = profile->run;

	whole.step_ns = NULL;
	for (; profile->n_runs < MIN_RUNS || (profile->n_runs < MAX_RUNS && xnnd_clock_ns() < end_ns);
	     profile->n_runs++) {
		uint64_t *times_ns = profile->times_ns + profile->n_runs;
		int r = xnnd_instance_run(profile->instance, &whole);

		memset(profile->run.step_ns, 0, profile->n_steps * sizeof(uint64_t));
		if (r < 0 || (r = xnnd_instance_run(profile->instance, &profile->run)) < 0)
			return xnnd_error_set(err, r, "a run on made-up inputs failed: %s",
					      whole.fault ? whole.fault : strerror(-r));
		for (size_t i = 0; i < profile->n_steps; i++)
			times_ns[i * MAX_RUNS] = profile->run.step_ns[i];
		times_ns[(size_t)profile->n_steps * MAX_RUNS] = whole.compute_ns;
	}
	return 0;
}

static int compare_times(const void *a, const void *b)
{
	return (*(const uint64_t *)a > *(const uint64_t *)b) - (*(const uint64_t *)a < *(const uint64_t *)b);
}

/* At least 1, so that it can divide. */
static double median_ns(struct profile *profile, size_t row)
{
	uint64_t *times_ns = profile->times_ns + row * MAX_RUNS;

	qsort(times_ns, profile->n_runs, sizeof(*times_ns), compare_times);
	return (double)XNND_MAX(times_ns[profile->n_runs / 2], 1);
}

static void print(struct profile *profile, const struct xnnd_study *study)
{
	double sum_ns = 0, flops = 0, bytes = 0, whole_ns = median_ns(profile, profile->n_steps);
	struct xnnd_error shapes;

	if (study->decoder)
		xnnd_error_set(&shapes, 0, "one token, at the start of a sequence");
	else
		xnnd_inputs_describe(study->model, xnnd_plan_info(study->plan)->inputs, &shapes);
	printf("%s%s, with ", study->config->path, study->stream ? " as a stream" : "");
	xnnd_study_print(shapes.message);
	printf("\n\n%5s %10s %6s %8s %7s  %-7s  %s\n", "STEP", "US", "SHARE", "GFLOP/S", "GB/S", "RUNS IN", "WHAT");
	for (uint32_t i = 0; i < profile->n_steps; i++)
		sum_ns += median_ns(profile, i);
	for (uint32_t i = 0; i < profile->n_steps; i++) {
		const struct xnnd_step_info *step = xnnd_plan_step(study->plan, i);
		double ns = median_ns(profile, i);

		flops += (double)step->flops;
		bytes += (double)step->bytes;
		printf("%5u %10.2f %5.1f%% %8.1f %7.1f  %-7s  ", i, ns / 1e3, 100 * ns / sum_ns,
		       (double)step->flops / ns, (double)step->bytes / ns, step->delegated ? "XNNPACK" : "kernel");
		xnnd_study_print(step->text);
		putchar('\n');
	}
	printf("%5s %10.2f %6s %8.1f %7.1f  medians of %zu runs\n", "whole", whole_ns / 1e3, "", flops / whole_ns,
	       bytes / whole_ns, profile->n_runs);
}

int xnnd_profile(struct xnnd_study *study, struct xnnd_error *err)
{
	struct profile profile = { 0 };
	int r = xnnd_study_import(study, false, err);

	if (r == 0 && (r = xnnd_study_plan(study, err)) == -EINVAL && !study->shapes &&
	    xnnd_inputs_are_open(study->model))
		xnnd_error_prefix(err, r, "give shapes as NAME=1x3x224x224. With open dimensions at 1");
	if (r == 0)
		r = set_up(&profile, study, err);
	if (r == 0)
		r = measure(&profile, err);
	if (r == 0)
		print(&profile, study);
	tear_down(&profile);
	return r;
}
