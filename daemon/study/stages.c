/* stages.c: the stages that a run on made-up inputs goes through. */
#include <stdio.h>

#include "daemon/study/study.h"

static uint64_t *on_entered(struct xnnd_stage_watcher *watcher, struct xnnd_plan *plan)
{
	struct xnnd_study_stages *stages = XNND_CONTAINER(watcher, struct xnnd_study_stages, watcher);
	struct xnnd_study_stage *stage = stages->all;

	while (stage < stages->all + stages->count && stage->plan != plan)
		stage++;
	if (stage == stages->all + stages->count) {
		if (stages->step_ns || stages->count == XNND_COUNT(stages->all)) {
			stages->has_more = true;
			return NULL;
		}
		*stage = (struct xnnd_study_stage){ xnnd_plan_ref(plan), .first_step = stages->n_steps };
		stages->n_steps += xnnd_plan_info(plan)->n_steps;
		stages->count++;
	}
	if (!stages->step_ns)
		stage->n_turns++;
	return stages->step_ns ? stages->step_ns + stage->first_step : NULL;
}

int xnnd_study_find_stages(struct xnnd_study *study, struct xnnd_error *err)
{
	struct xnnd_study_stages *stages = &study->stages;
	int r = xnnd_trial_init(&study->trial, study->plan, study->config->options.threads, err);
	struct xnnd_run run = study->trial.run;

	stages->watcher.entered = on_entered;
	if (!xnnd_plan_info(study->plan)->is_staged || r < 0) {
		on_entered(&stages->watcher, study->plan);
		return r;
	}
	run.watcher = &stages->watcher;
	return xnnd_trial_run(&study->trial, &run, err);
}

void xnnd_study_print_stage(const struct xnnd_study *study, uint32_t index)
{
	uint32_t n_turns = study->stages.all[index].n_turns;

	if (!xnnd_plan_info(study->plan)->is_staged)
		return;
	printf("  Stage %u", index + 1);
	if (n_turns > 1)
		printf(", %u times", n_turns);
	putchar('\n');
}
