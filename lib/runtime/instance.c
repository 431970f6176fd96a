#include "lib/runtime/instance.h"

#include <stdlib.h>
#include <string.h>

#include "lib/base/clock.h"
#include "lib/runtime/denormals.h"
#include "lib/runtime/plan-private.h"
#include "lib/runtime/source-private.h"
#include "lib/runtime/staging.h"
#include "lib/runtime/sweep.h"
#include "lib/runtime/team.h"
#include "lib/runtime/threads-private.h"

/* A step of this much has checkpoints inside. */
#define LONG_STEP_WORK (2 * XNND_CHECKPOINT_WORK)
/* A run of a millisecond. Faulting the code in adds little to a longer one, whose rehearsal would only delay the start.
 */
#define MAX_REHEARSED_WORK (1000000ull * XNND_WORK_PER_NS)
/* Faulting this in takes under a millisecond. It is also a huge page. */
#define FAULT_IN_BYTES ((size_t)2 << 20)

struct runnable {
	const char *(*kernel)(const struct xnnd_call *call);
	struct xnnd_delegate *delegate;
	const struct xnnd_sweep *sweep;
	struct xnnd_call call;
	bool has_checkpoint; /* after it */
};

struct xnnd_instance {
	atomic_bool in_use;
	struct xnnd_plan *plan;
	struct xnnd_workspace *workspace;
	struct xnnd_workspace_claim claim;
	struct xnnd_threads *threads; /* NULL if the plan runs on one */
	struct xnnd_team *team;
	struct xnnd_staging *staging;	 /* NULL unless the plan is the first of several stages */
	xnn_workspace_t temporaries;	 /* XNNPACK's own, such as a dynamically quantised row */
	struct xnnd_parallel long_steps; /* runs their tasks, with checkpoints between */

	/* the thread that is inside */
	bool is_resident; /* its part of the workspace has been faulted in */
	struct xnnd_checkpoint *checkpoint;
	uint64_t caller_mode; /* of denormals */
	atomic_int stop_code; /* what the checkpoint ended the run with. The team reads it too. */
	struct runnable *steps;
	struct xnnd_draw draw;
	uint64_t next_seed; /* the first is random */
	char **bases;
	void **slots; /* each is its base's address plus its offset */
};

static void set_base(struct xnnd_instance *instance, uint32_t base, const void *address)
{
	const struct xnnd_plan *plan = instance->plan;

	if (instance->bases[base] == address)
		return;
	instance->bases[base] = (char *)address;
	for (uint32_t i = plan->base_starts[base]; i < plan->base_starts[base + 1]; i++)
		instance->slots[plan->slots_by_base[i]] =
			(void *)((uintptr_t)address + plan->slots[plan->slots_by_base[i]].offset);
}

static const char *bind_inputs(struct xnnd_instance *instance, const struct xnnd_run *run)
{
	const struct xnnd_plan *plan = instance->plan;

	for (uint32_t i = 0; i < plan->graph->inputs.n; i++) {
		const void *data = run->inputs[i] ? run->inputs[i] : plan->defaults[i];
		const struct xnnd_tensor *type = &plan->info.inputs[i];

		if (data && plan->pinned[i] &&
		    memcmp(data, plan->pinned[i], xnnd_tensor_bytes(type->dtype, &type->shape)) != 0)
			return "an input that a size depends on differs from when the stream was opened";
		if (!data && i < plan->n_ports && !plan->pinned[i] && plan->model->inputs[i].role == XNND_ROLE_FREE &&
		    xnnd_shape_count(&type->shape))
			return "an input is missing";
		set_base(instance, XNND_BASE_INPUTS + i, data);
	}
	return NULL;
}

static void bind_state(struct xnnd_instance *instance, const struct xnnd_state *state)
{
	const struct xnnd_plan *plan = instance->plan;

	set_base(instance, XNND_BASE_STATE, state->memory + state->n_runs % 2 * plan->half_bytes);
	set_base(instance, XNND_BASE_NEXT_STATE, state->memory + (state->n_runs + 1) % 2 * plan->half_bytes);
	for (uint32_t i = 0; i < plan->n_delays; i++) {
		const struct xnnd_delay_ring *ring = &plan->delays[i].ring;

		set_base(instance, xnnd_plan_delay_base(plan) + i,
			 state->memory + plan->delays[i].offset + ring->first +
				 state->n_runs % ring->n_slots * ring->block_bytes);
	}
}

static void bind_memory(struct xnnd_instance *instance, const struct xnnd_run *run, char *arena)
{
	const struct xnnd_plan *plan = instance->plan;

	if (instance->bases[XNND_BASE_ARENA] != arena) {
		set_base(instance, XNND_BASE_ARENA, arena);
		for (struct runnable *step = instance->steps; step < instance->steps + plan->info.n_steps; step++)
			step->call.scratch = step->call.dst[step->call.n_out];
	}
	for (uint32_t k = 0; k < plan->graph->outputs.n; k++)
		set_base(instance, xnnd_plan_output_base(plan) + k,
			 run->outputs[k] || plan->spares[k] == SIZE_MAX ? run->outputs[k] : arena + plan->spares[k]);
	if (run->state)
		bind_state(instance, run->state);
}

static int stop_code(const struct xnnd_instance *instance)
{
	return atomic_load_explicit(&instance->stop_code, memory_order_relaxed);
}

/* Returns 0 to go on. Whatever the caller does meanwhile sees its own floating-point mode. */
static int pass_checkpoint(struct xnnd_instance *instance)
{
	if (!instance->checkpoint || stop_code(instance))
		return stop_code(instance);

	uint64_t own_mode = xnnd_denormals_mode();

	xnnd_denormals_restore(instance->caller_mode);

	int rc = xnnd_checkpoint_pass(instance->checkpoint);

	xnnd_denormals_restore(own_mode);
	if (rc)
		atomic_store_explicit(&instance->stop_code, rc, memory_order_relaxed);
	return rc;
}

struct long_tasks {
	struct xnnd_instance *instance;
	xnnd_task_fn *fn;
	const void *context;
};

/* Thread 0 is the caller's. While it is at the checkpoint, the others take over its share. */
static void run_long_task(const void *context, size_t thread, size_t task)
{
	const struct long_tasks *tasks = context;

	if (stop_code(tasks->instance))
		return;
	tasks->fn(tasks->context, thread, task);
	if (thread == 0)
		pass_checkpoint(tasks->instance);
}

static void run_long_tasks(const struct xnnd_parallel *parallel, xnnd_task_fn *fn, const void *context, size_t n_tasks)
{
	struct xnnd_instance *instance = XNND_CONTAINER(parallel, struct xnnd_instance, long_steps);
	struct xnnd_call threads = { .parallel = instance->team ? xnnd_team_parallel(instance->team) : NULL };

	if (instance->checkpoint)
		xnnd_call_tasks(&threads, run_long_task, &(struct long_tasks){ instance, fn, context }, n_tasks);
	else
		xnnd_call_tasks(&threads, fn, context, n_tasks);
}

static bool long_step_goes_on(const struct xnnd_parallel *parallel)
{
	return pass_checkpoint(XNND_CONTAINER(parallel, struct xnnd_instance, long_steps)) == 0;
}

static int run_delegate(struct xnnd_instance *instance, const struct runnable *step)
{
	void *const *operands = (void *const *)step->call.src;
	size_t n_bands = xnnd_delegate_count_bands(step->delegate);
	int rc = xnnd_delegate_run(step->delegate, operands, 0);

	for (size_t band = 1; !rc && band < n_bands; band++) {
		rc = pass_checkpoint(instance);
		if (!rc)
			rc = xnnd_delegate_run(step->delegate, operands, band);
	}
	return rc;
}

static int run_step(struct xnnd_instance *instance, const struct runnable *step, struct xnnd_run *run)
{
	int rc;

	if (step->delegate) {
		rc = run_delegate(instance, step);
	} else {
		run->fault = step->kernel(&step->call);
		rc = run->fault ? -EDOM : 0;
	}
	if (!step->has_checkpoint)
		return rc;
	if (stop_code(instance)) /* a kernel whose tasks were skipped may have found fault with what was left */
		return stop_code(instance);
	return rc ? rc : pass_checkpoint(instance);
}

/* Some of the steps of one run. */
struct stretch {
	struct xnnd_instance *instance;
	struct xnnd_run *run;
	uint32_t first, end;
	uint64_t then_ns;
	int rc;
};

/* Returns the last of its steps, to which goes all the time that the sweep does not share out. */
static uint32_t run_sweep(struct stretch *s, const struct xnnd_sweep *sweep)
{
	struct xnnd_sweep_run run = { .parallel = &s->instance->long_steps,
				      .step_ns = s->run->step_ns ? s->run->step_ns + sweep->first : NULL };

	for (uint32_t i = 0; i < sweep->n_steps; i++)
		run.calls[i] = &s->instance->steps[sweep->first + i].call;
	s->then_ns += xnnd_sweep_run(sweep, &run);
	s->rc = stop_code(s->instance);
	return sweep->first + sweep->n_steps - 1;
}

static void run_stretch(void *context)
{
	struct stretch *s = context;
	struct xnnd_run *run = s->run;
	bool keeps_denormals = false;

	for (uint32_t i = s->first; !s->rc && i < s->end; i++) {
		if (s->instance->steps[i].call.keeps_denormals != keeps_denormals) {
			keeps_denormals = !keeps_denormals;
			xnnd_denormals_set(keeps_denormals);
		}
		if (s->instance->steps[i].sweep)
			i = run_sweep(s, s->instance->steps[i].sweep);
		else
			s->rc = run_step(s->instance, &s->instance->steps[i], run);
		if (run->step_ns) {
			uint64_t now_ns = xnnd_clock_ns();

			run->step_ns[i] += now_ns - s->then_ns;
			s->then_ns = now_ns;
		}
	}
	if (keeps_denormals)
		xnnd_denormals_set(false);
}

/* XNNPACK drives the pool itself, and the team has it for the stretches between. */
static void run_on_threads(struct stretch *s)
{
	const struct xnnd_instance *instance = s->instance;
	uint32_t n_steps = s->end;
	bool rests = false;

	for (; !s->rc && s->first < n_steps; s->first = s->end) {
		bool is_delegated = instance->steps[s->first].delegate;

		for (s->end = s->first + 1; s->end < n_steps && !instance->steps[s->end].delegate == !is_delegated;)
			s->end++;
		if (is_delegated)
			run_stretch(s);
		else
			xnnd_team_work(instance->team, run_stretch, s, rests = s->end == n_steps);
	}
	if (!rests)
		xnnd_threads_rest(instance->threads);
}

static int run_steps(struct xnnd_instance *instance, struct xnnd_run *run)
{
	const struct xnnd_plan *plan = instance->plan;
	struct stretch all = { instance, run, 0, plan->info.n_steps, run->step_ns ? xnnd_clock_ns() : 0, 0 };

	if (instance->team)
		run_on_threads(&all);
	else
		run_stretch(&all);
	if (all.rc)
		return all.rc;
	for (const struct xnnd_final_copy *copy = plan->copies; copy < plan->copies + plan->n_copies; copy++)
		if (instance->bases[copy->to.base])
			memcpy(instance->bases[copy->to.base] + copy->to.offset,
			       (const void *)((uintptr_t)instance->bases[copy->from.base] + copy->from.offset),
			       copy->bytes);
	if (run->state && !run->keeps_state)
		run->state->n_runs++;
	return 0;
}

struct xnnd_draw xnnd_instance_new_draw(struct xnnd_instance *instance, const struct xnnd_state *state)
{
	const struct xnnd_model *model = instance->plan->model;
	uint64_t seed = model->has_seed ? model->seed : instance->next_seed++;

	return (struct xnnd_draw){ .seed = seed, .step = state ? state->n_runs : 0 };
}

static int run_in(struct xnnd_instance *instance, struct xnnd_run *run, void *arena)
{
	const struct xnnd_plan *plan = instance->plan;

	if (run->state ? run->state->plan != plan : plan->info.state_bytes > 0)
		run->fault = "the stream's state is missing, or belongs to another plan";
	else
		run->fault = bind_inputs(instance, run);
	if (run->fault)
		return -EDOM;
	bind_memory(instance, run, arena);
	instance->draw = run->draw ? *run->draw : xnnd_instance_new_draw(instance, run->state);
	instance->checkpoint = run->checkpoint;
	atomic_store_explicit(&instance->stop_code, 0, memory_order_relaxed);
	instance->caller_mode = xnnd_denormals_set(false);

	int rc = run_steps(instance, run);

	xnnd_denormals_restore(instance->caller_mode);
	if (run->draw)
		*run->draw = instance->draw;
	return rc;
}

/* Before the first run of an instance that was not warmed up. It is done in pieces, since nobody may want the rest. */
static int fault_in(struct xnnd_instance *instance, struct xnnd_checkpoint *checkpoint, char *arena)
{
	size_t bytes = instance->plan->arena_bytes;

	xnnd_workspace_collect(instance->workspace);
	for (size_t done = 0; done < bytes; done += FAULT_IN_BYTES) {
		int rc = done ? xnnd_checkpoint_pass(checkpoint) : 0;

		if (rc)
			return rc;
		xnnd_workspace_fault_in(arena + done, XNND_MIN(bytes - done, FAULT_IN_BYTES));
	}
	instance->is_resident = true;
	return 0;
}

int xnnd_instance_run_stage(struct xnnd_instance *instance, struct xnnd_run *run)
{
	void *arena;

	if (atomic_exchange_explicit(&instance->in_use, true, memory_order_acquire))
		return -EBUSY;

	int rc = xnnd_workspace_acquire(instance->workspace, run->checkpoint, &arena, &run->lock);

	if (!rc) {
		uint64_t start_ns = xnnd_clock_ns();

		if (!instance->is_resident)
			rc = fault_in(instance, run->checkpoint, arena);
		if (!rc)
			rc = run_in(instance, run, arena);
		run->compute_ns = xnnd_clock_ns() - start_ns;
		xnnd_workspace_release(instance->workspace);
	}
	/* Pairs with the exchange above. */
	atomic_store_explicit(&instance->in_use, false, memory_order_release);
	return rc;
}

int xnnd_instance_run(struct xnnd_instance *instance, struct xnnd_run *run)
{
	if (instance->staging)
		return xnnd_staging_run(instance->staging, run);
	return xnnd_instance_run_stage(instance, run);
}

/* In memory of its own, since another instance may be inside the workspace. */
static int run_on_zeros(struct xnnd_instance *instance, struct xnnd_checkpoint *checkpoint)
{
	struct xnnd_plan *plan = instance->plan;
	uint32_t n_inputs = plan->graph->inputs.n;
	size_t largest = 0;

	for (uint32_t i = 0; i < n_inputs; i++)
		largest = XNND_MAX(largest, xnnd_tensor_bytes(plan->info.inputs[i].dtype, &plan->info.inputs[i].shape));

	void **ports = calloc(n_inputs + plan->graph->outputs.n + 1, sizeof(*ports));
	void *zeros = calloc(1, largest + XNND_TENSOR_TAIL), *arena = xnnd_tensor_alloc(plan->info.scratch_bytes);
	struct xnnd_run run = { .inputs = (const void *const *)ports, .checkpoint = checkpoint };
	int rc = !ports || !zeros || !arena ? -ENOMEM : plan->info.stream ? xnnd_state_new(plan, &run.state) : 0;

	if (!rc) {
		run.outputs = ports + n_inputs;
		for (uint32_t i = 0; i < n_inputs; i++)
			ports[i] = plan->pinned[i] ? (void *)plan->pinned[i] : zeros;
		rc = run_in(instance, &run, arena);
	}
	xnnd_state_free(run.state);
	free(arena);
	free(zeros);
	free(ports);
	return rc == -EDOM ? 0 : rc; /* zeros need not be valid data */
}

int xnnd_instance_warm_up(struct xnnd_instance *instance, struct xnnd_checkpoint *checkpoint, struct xnnd_error *err)
{
	const struct xnnd_plan_info *info = &instance->plan->info;
	bool rehearses = !instance->plan->is_warm && (info->stream || info->work <= MAX_REHEARSED_WORK);
	struct xnnd_team *team = instance->team;

	/* This thread may have a low priority, so it must not hold the pool for a whole stretch of steps. */
	instance->team = NULL;

	int rc = rehearses ? run_on_zeros(instance, checkpoint) : 0;

	instance->team = team;
	if (team)
		xnnd_threads_rest(instance->threads);
	if (rc == -ENOMEM)
		return xnnd_error_no_memory(err);
	if (rc)
		return xnnd_error_set(err, rc, rc == -EIO ? "XNNPACK failed to run a node" : "it was abandoned");
	instance->plan->is_warm = true;
	xnnd_workspace_make_resident(instance->workspace, &instance->claim);
	instance->is_resident = true;
	return instance->staging ? xnnd_staging_warm_up(instance->staging, err) : 0;
}

static int make_step(struct xnnd_instance *instance, struct xnnd_step *step, struct runnable *runnable)
{
	struct xnnd_threads *threads = instance->threads;

	runnable->kernel = step->node->op->kernel;
	runnable->sweep = step->sweep;
	runnable->call = step->call;
	runnable->call.draw = &instance->draw;
	runnable->call.src = (const void *const *)instance->slots + step->first_slot;
	runnable->call.dst = instance->slots + step->first_slot + step->call.n_in;
	if (step->work >= LONG_STEP_WORK)
		runnable->call.parallel = &instance->long_steps;
	else if (instance->team)
		runnable->call.parallel = xnnd_team_parallel(instance->team);
	if (!step->info.delegated)
		return 0;
	runnable->delegate = atomic_exchange(&step->spare, NULL);
	if (runnable->delegate)
		return 0;
	if (!instance->temporaries && xnn_create_workspace(&instance->temporaries) != xnn_status_success)
		return -ENOMEM;

	struct xnnd_delegate_request request = { step->node->op,
						 &step->call,
						 xnnd_source_pool(instance->plan->model->source),
						 step->key,
						 instance->temporaries,
						 threads ? threads->pool : NULL,
						 .lacks_weights = step->packed_mark };

	return xnnd_delegate_new(&request, &runnable->delegate);
}

static int make_steps(struct xnnd_instance *instance)
{
	const struct xnnd_plan *plan = instance->plan;
	int rc = 0;

	instance->steps = calloc(plan->info.n_steps + 1, sizeof(*instance->steps));
	instance->bases = calloc(plan->n_bases, sizeof(*instance->bases));
	instance->slots = calloc(plan->n_slots + 1, sizeof(*instance->slots));
	if (!instance->steps || !instance->bases || !instance->slots)
		return -ENOMEM;
	for (uint32_t i = 0; i < plan->n_slots; i++)
		instance->slots[i] = (void *)plan->slots[i].offset; /* all bases are 0 so far */
	for (uint32_t i = 0; !rc && i < plan->info.n_steps; i++)
		rc = make_step(instance, &plan->steps[i], &instance->steps[i]);
	if (instance->temporaries) /* it has made delegates, which may have read the file */
		xnnd_source_trim(plan->model->source);
	return rc;
}

static void place_checkpoints(struct xnnd_instance *instance)
{
	const struct xnnd_plan *plan = instance->plan;
	uint64_t work = 0;

	for (uint32_t i = 0; i < plan->info.n_steps; i++) {
		work += plan->steps[i].work;
		if (work >= XNND_CHECKPOINT_WORK) {
			instance->steps[i].has_checkpoint = true;
			work = 0;
		}
	}
}

size_t xnnd_instance_own_bytes(const struct xnnd_plan *plan)
{
	return sizeof(struct xnnd_instance) + plan->info.n_steps * sizeof(struct runnable) +
	       ((size_t)plan->n_bases + plan->n_slots) * sizeof(void *);
}

static bool threads_pay(const struct xnnd_plan *plan, const struct xnnd_threads *threads)
{
	double work = 0;

	for (const struct xnnd_step *step = plan->steps; step < plan->steps + plan->info.n_steps; step++)
		work += (double)step->info.flops + (double)step->info.bytes;
	return threads && threads->n_threads > 1 && work >= (double)threads->min_work;
}

int xnnd_instance_new(struct xnnd_plan *plan, struct xnnd_workspace *workspace, struct xnnd_threads *threads,
		      struct xnnd_instance **out, struct xnnd_error *err)
{
	if (threads && threads->n_threads > plan->model->n_threads)
		return xnnd_error_set(err, -EINVAL, "the pool has %u threads, but the model was opened for %u",
				      threads->n_threads, plan->model->n_threads);

	struct xnnd_instance *instance = calloc(1, sizeof(*instance));

	if (!instance)
		return xnnd_error_no_memory(err);
	arc4random_buf(&instance->next_seed, sizeof(instance->next_seed));
	instance->plan = xnnd_plan_ref(plan);
	instance->workspace = xnnd_workspace_ref(workspace);
	instance->threads = threads_pay(plan, threads) ? xnnd_threads_ref(threads) : NULL;
	instance->team = instance->threads ? xnnd_team_new(instance->threads) : NULL;
	instance->long_steps = (struct xnnd_parallel){ run_long_tasks, long_step_goes_on };

	int rc = instance->threads && !instance->team ? -ENOMEM : make_steps(instance);

	if (!rc && plan->stages) {
		instance->staging = xnnd_staging_new(instance, threads);
		rc = instance->staging ? 0 : -ENOMEM;
	}
	if (!rc) {
		place_checkpoints(instance);
		rc = xnnd_workspace_claim(workspace, &instance->claim, plan->info.scratch_bytes);
	}
	if (rc) {
		xnnd_instance_free(instance);
		return rc == -ENOMEM ? xnnd_error_no_memory(err)
				     : xnnd_error_set(err, rc, "XNNPACK failed to set a node up");
	}
	*out = instance;
	return 0;
}

void xnnd_instance_free(struct xnnd_instance *instance)
{
	if (!instance)
		return;
	xnnd_staging_free(instance->staging);
	for (uint32_t i = 0; instance->steps && i < instance->plan->info.n_steps; i++)
		xnnd_delegate_free(instance->steps[i].delegate);
	if (instance->temporaries)
		xnn_release_workspace(instance->temporaries);
	xnnd_workspace_unclaim(instance->workspace, &instance->claim);
	xnnd_workspace_unref(instance->workspace);
	xnnd_threads_unref(instance->threads);
	xnnd_plan_unref(instance->plan);
	free(instance->team);
	free(instance->steps);
	free(instance->bases);
	free(instance->slots);
	free(instance);
}

void xnnd_instance_list_pages(const struct xnnd_instance *instance, struct xnnd_pages *pages)
{
	const struct xnnd_plan *plan = instance->plan;

	xnnd_pages_add(pages, instance, sizeof(*instance));
	xnnd_pages_add(pages, instance->steps, plan->info.n_steps * sizeof(*instance->steps));
	xnnd_pages_add(pages, instance->bases, plan->n_bases * sizeof(*instance->bases));
	xnnd_pages_add(pages, instance->slots, plan->n_slots * sizeof(*instance->slots));
	for (uint32_t i = 0; i < plan->info.n_steps; i++)
		if (instance->steps[i].delegate)
			xnnd_delegate_list_pages(instance->steps[i].delegate, pages);
	xnnd_workspace_list_pages(instance->workspace, &instance->claim, pages);
	xnnd_plan_list_pages(plan, pages);
	if (instance->staging)
		xnnd_staging_list_pages(instance->staging, pages);
}

struct xnnd_plan *xnnd_instance_plan(const struct xnnd_instance *instance)
{
	return instance->plan;
}

struct xnnd_workspace *xnnd_instance_workspace(const struct xnnd_instance *instance)
{
	return instance->workspace;
}
