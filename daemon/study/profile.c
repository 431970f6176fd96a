#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "daemon/models/inputs.h"
#include "daemon/study/study.h"
#include "lib/base/clock.h"

#define MIN_RUNS 5
#define MAX_RUNS 1000
#define DURATION_NS 1000000000

struct profile {
	struct xnnd_region region;
	uint32_t n_steps;   /* of all stages */
	uint64_t *step_ns;  /* in one run */
	uint64_t *times_ns; /* MAX_RUNS for each step, and then for whole runs without the clock between steps */
	size_t n_runs;
};

static int measure(struct profile *profile, struct xnnd_study *study, struct xnnd_error *err)
{
	uint64_t end_ns = xnnd_clock_ns() + DURATION_NS;
	struct xnnd_run whole = study->trial.run, stepwise = whole;

	profile->n_steps = study->stages.n_steps;
	profile->times_ns = xnnd_region_alloc(&profile->region, profile->n_steps + 1, MAX_RUNS * sizeof(uint64_t));
	profile->step_ns = xnnd_region_alloc(&profile->region, profile->n_steps, sizeof(uint64_t));
	if (!profile->times_ns || !profile->step_ns)
		return xnnd_error_no_memory(err);
	study->stages.step_ns = profile->step_ns;
	stepwise.step_ns = profile->step_ns;
	stepwise.watcher = &study->stages.watcher;
	for (; profile->n_runs < MIN_RUNS || (profile->n_runs < MAX_RUNS && xnnd_clock_ns() < end_ns);
	     profile->n_runs++) {
		uint64_t *times_ns = profile->times_ns + profile->n_runs;
		int r = xnnd_trial_run(&study->trial, &whole, err);

		memset(profile->step_ns, 0, profile->n_steps * sizeof(uint64_t));
		if (r == 0)
			r = xnnd_trial_run(&study->trial, &stepwise, err);
		if (r < 0)
			return r;
		for (size_t i = 0; i < profile->n_steps; i++)
			times_ns[i * MAX_RUNS] = profile->step_ns[i];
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

/* Of all steps. */
struct totals {
	double ns, flops, bytes;
};

static void print_stage(struct profile *profile, const struct xnnd_study_stage *stage, struct totals *totals)
{
	for (uint32_t i = 0; i < xnnd_plan_info(stage->plan)->n_steps; i++) {
		const struct xnnd_step_info *step = xnnd_plan_step(stage->plan, i);
		double ns = median_ns(profile, stage->first_step + i);
		double flops = (double)step->flops * stage->n_turns, bytes = (double)step->bytes * stage->n_turns;

		totals->flops += flops;
		totals->bytes += bytes;
		printf("%5u %10.2f %5.1f%% %8.1f %7.1f  %-7s  ", stage->first_step + i, ns / 1e3, 100 * ns / totals->ns,
		       flops / ns, bytes / ns, step->delegated ? "XNNPACK" : "kernel");
		xnnd_study_print(step->text);
		putchar('\n');
	}
}

static void print(struct profile *profile, const struct xnnd_study *study)
{
	double whole_ns = median_ns(profile, profile->n_steps);
	struct totals totals = { 0 };
	struct xnnd_error shapes;

	if (study->decoder)
		xnnd_error_set(&shapes, 0, "one token, at the start of a sequence");
	else
		xnnd_inputs_describe(study->model, xnnd_plan_info(study->plan)->inputs, &shapes);
	printf("%s%s, with ", study->config->path, study->stream ? " as a stream" : "");
	xnnd_study_print(shapes.message);
	printf("\n\n%5s %10s %6s %8s %7s  %-7s  %s\n", "STEP", "US", "SHARE", "GFLOP/S", "GB/S", "RUNS IN", "WHAT");
	for (uint32_t i = 0; i < profile->n_steps; i++)
		totals.ns += median_ns(profile, i);
	for (uint32_t i = 0; i < study->stages.count; i++) {
		xnnd_study_print_stage(study, i);
		print_stage(profile, &study->stages.all[i], &totals);
	}
	printf("%5s %10.2f %6s %8.1f %7.1f  medians of %zu runs\n", "whole", whole_ns / 1e3, "",
	       totals.flops / whole_ns, totals.bytes / whole_ns, profile->n_runs);
}

int xnnd_profile(struct xnnd_study *study, struct xnnd_error *err)
{
	struct profile profile = { 0 };
	int r = xnnd_study_import(study, false, err);

	if (r == 0 && (r = xnnd_study_plan(study, err)) == -EINVAL && !study->shapes &&
	    xnnd_inputs_are_open(study->model))
		xnnd_error_prefix(err, r, "give shapes as NAME=1x3x224x224. With open dimensions at 1");
	if (r == 0)
		r = xnnd_study_find_stages(study, err);
	if (r == 0)
		r = measure(&profile, study, err);
	if (r == 0)
		print(&profile, study);
	xnnd_region_fini(&profile.region);
	return r;
}
