#include "lib/runtime/staging.h"

#include <stdlib.h>
#include <string.h>

#include "lib/base/clock.h"
#include "lib/runtime/buffers.h"
#include "lib/runtime/stages.h"

/* What an instance keeps of stages that sizes lead to. Those of the current run stay, whatever their bytes. */
#define MAX_HELD 64
#define MAX_HELD_BYTES ((size_t)8 << 20)
#define MAX_IDLE_BUFFER_BYTES ((size_t)16 << 20)
/* A loop whose sizes change takes a new stage for each turn. */
#define MAX_NEW_STAGES 20000

/* A stage that this instance can run. */
struct held {
	struct xnnd_stage *stage;
	struct xnnd_instance *instance; /* NULL if the stage is a failure */
	uint64_t key, last_turn;
};

struct xnnd_staging {
	atomic_bool in_use;
	struct xnnd_stages *stages;
	struct xnnd_threads *threads;
	struct held first;

	/* the thread that is inside */
	struct held *held;
	uint32_t n_held, max_held;
	size_t held_bytes;
	uint64_t turn, first_turn; /* count stages: now, and as the run began */
	struct xnnd_buffers buffers;
	struct xnnd_error err;

	/* Each of these has room entries. */
	uint32_t room, n_slots;
	const void **data, **next_data;			  /* by slot */
	struct xnnd_buffer_block **blocks, **next_blocks; /* likewise; NULL where the memory is the caller's */
	struct xnnd_buffer_block **made;		  /* by output of the stage */
	const void **inputs;
	void **outputs;
	void **arrays;
};

#define N_ARRAYS 7

static int make_room(struct xnnd_staging *s, const struct xnnd_stage *stage)
{
	const struct xnnd_graph *graph = stage->plan->graph;
	uint32_t room = XNND_MAX(XNND_MAX(graph->inputs.n, graph->outputs.n), stage->cut.rest->inputs.n) + 1;

	if (room <= s->room)
		return 0;

	void **arrays = calloc(room, N_ARRAYS * sizeof(void *));

	if (!arrays)
		return -ENOMEM;
	if (s->n_slots) {
		memcpy(arrays, s->data, s->n_slots * sizeof(void *));
		memcpy(arrays + room, s->blocks, s->n_slots * sizeof(void *));
	}
	free(s->arrays);
	s->arrays = arrays;
	s->room = room;
	s->data = (const void **)arrays;
	s->blocks = (struct xnnd_buffer_block **)(arrays + room);
	s->next_data = (const void **)(arrays + (size_t)2 * room);
	s->next_blocks = (struct xnnd_buffer_block **)(arrays + (size_t)3 * room);
	s->made = (struct xnnd_buffer_block **)(arrays + (size_t)4 * room);
	s->inputs = (const void **)(arrays + (size_t)5 * room);
	s->outputs = arrays + (size_t)6 * room;
	return 0;
}

static size_t table_bytes(const struct held *held)
{
	return held->instance ? held->stage->plan->info.table_bytes : 0;
}

static void let_go(struct xnnd_staging *s, struct held *held)
{
	s->held_bytes -= held->stage->bytes + table_bytes(held);
	s->stages->bytes -= table_bytes(held);
	xnnd_instance_free(held->instance);
	xnnd_stage_unref(held->stage);
	*held = s->held[--s->n_held];
}

/* Makes way for one more. Stages that all routes were planned for never need to. */
static void let_oldest_go(struct xnnd_staging *s)
{
	while (s->n_held && (!s->stages->n_routes || s->n_held == s->max_held)) {
		struct held *oldest = s->held;

		for (struct held *held = s->held; held < s->held + s->n_held; held++)
			if (held->last_turn < oldest->last_turn)
				oldest = held;
		if (s->n_held < s->max_held && (s->held_bytes <= MAX_HELD_BYTES || oldest->last_turn > s->first_turn))
			return;
		let_go(s, oldest);
	}
}

static int hold(struct xnnd_staging *s, const struct xnnd_stage_request *request, struct held **out)
{
	struct xnnd_workspace *workspace = xnnd_instance_workspace(s->first.instance);
	struct held held = { .last_turn = s->turn };
	int rc = xnnd_stages_get(s->stages, request, &held.stage, &s->err);

	if (rc)
		return rc;
	if (held.stage->plan && make_room(s, held.stage))
		rc = xnnd_error_no_memory(&s->err);
	else if (held.stage->plan)
		rc = xnnd_instance_new(held.stage->plan, workspace, s->threads, &held.instance, &s->err);
	if (rc) {
		xnnd_stage_unref(held.stage);
		return rc;
	}
	held.key = held.stage->key;
	s->held_bytes += held.stage->bytes + table_bytes(&held);
	s->stages->bytes += table_bytes(&held);
	let_oldest_go(s);
	*out = &s->held[s->n_held++];
	**out = held;
	return 0;
}

static struct held *find_held(const struct xnnd_staging *s, uint64_t key)
{
	for (struct held *held = s->held; held < s->held + s->n_held; held++)
		if (held->key == key)
			return held;
	return NULL;
}

static void empty_slots(struct xnnd_staging *s)
{
	for (uint32_t i = 0; i < s->n_slots; i++)
		xnnd_buffers_put(&s->buffers, s->blocks[i]);
	s->n_slots = 0;
}

/* One run. */
struct pass {
	struct xnnd_staging *s;
	struct xnnd_run *run;
	struct xnnd_draw draw;
	size_t max_bytes;
	uint32_t n_new;
	double work;
};

static size_t bytes_of(const struct xnnd_graph *graph, uint32_t id)
{
	return xnnd_tensor_bytes(graph->values[id]->dtype, &graph->values[id]->shape);
}

static void fill_first_slots(const struct pass *p)
{
	struct xnnd_staging *s = p->s;
	const struct xnnd_plan *plan = s->first.stage->plan;

	s->n_slots = plan->graph->inputs.n;
	for (uint32_t i = 0; i < s->n_slots; i++) {
		s->blocks[i] = NULL;
		if (i < plan->n_ports)
			s->data[i] = p->run->inputs[i] ? p->run->inputs[i] : plan->defaults[i];
		else /* without a state, the first stage refuses to run */
			s->data[i] = p->run->state ? p->run->state->memory + s->stages->late_offsets[i - plan->n_ports]
						   : NULL;
	}
}

static int run_steps(struct pass *p, const struct held *held)
{
	struct xnnd_staging *s = p->s;
	struct xnnd_run *whole = p->run;
	struct xnnd_plan *plan = held->stage->plan;
	bool is_first = held == &s->first;
	struct xnnd_run run = { .inputs = s->inputs,
				.outputs = s->outputs,
				.state = is_first ? whole->state : NULL,
				.keeps_state = whole->keeps_state,
				.draw = &p->draw,
				.step_ns = is_first ? whole->step_ns : NULL,
				.checkpoint = whole->checkpoint };

	if (whole->watcher)
		run.step_ns = whole->watcher->entered(whole->watcher, plan);
	if (!is_first && !plan->graph->outputs.n)
		return 0;
	for (uint32_t i = 0; i < plan->graph->inputs.n; i++)
		s->inputs[i] = s->data[held->stage->cut.slots[i]];

	int rc = xnnd_instance_run_stage(held->instance, &run);

	whole->fault = run.fault;
	whole->lock.locked |= run.lock.locked;
	whole->lock.wait_ns += run.lock.wait_ns;
	p->work += (double)plan->info.work;
	return rc;
}

/* Takes the reference on *list, which may be NULL, and leaves one on a block with room for @bytes more. */
static int grow_list(const struct pass *p, struct xnnd_buffer_block **list, size_t bytes, size_t expected)
{
	struct xnnd_buffers *buffers = &p->s->buffers;
	struct xnnd_buffer_block *old = *list;
	size_t used = old ? old->used : 0, wanted = XNND_MAX(used + bytes, expected);

	if (old && xnnd_buffers_class(used + bytes) <= old->size_class)
		return 0;
	if (wanted > p->max_bytes / 2)
		return xnnd_error_set(&p->s->err, -ENOSPC,
				      "what a loop stacks needs more than the %zu bytes that the memory limit leaves",
				      p->max_bytes);

	struct xnnd_buffer_block *larger = xnnd_buffers_take(buffers, wanted);

	if (!larger)
		return xnnd_error_no_memory(&p->s->err);
	if (old)
		memcpy(larger->data, old->data, used);
	larger->used = used;
	xnnd_buffers_put(buffers, old);
	*list = larger;
	return 0;
}

static int append_rows(const struct pass *p, const struct xnnd_carry *carry, struct xnnd_buffer_block **list)
{
	struct xnnd_buffer_block *const *rows = p->s->made + carry->first_output;
	size_t row_bytes = rows[0]->used;
	int rc = grow_list(p, list, carry->n_appended * row_bytes, carry->list_bytes);

	for (uint32_t i = 0; !rc && i < carry->n_appended; i++) {
		memcpy((*list)->data + (*list)->used, rows[i]->data, row_bytes);
		(*list)->used += row_bytes;
	}
	return rc;
}

/* Replaces the slots with the inputs of the rest. */
static int carry_over(const struct pass *p, const struct xnnd_cut *cut)
{
	struct xnnd_staging *s = p->s;
	const void **data = s->next_data;
	struct xnnd_buffer_block **blocks = s->next_blocks;
	int rc = 0;

	for (uint32_t i = 0; i < cut->rest->inputs.n; i++) {
		const struct xnnd_carry *carry = &cut->carries[i];

		if (carry->slot != XNND_NO_SLOT)
			blocks[i] = s->blocks[carry->slot];
		else
			blocks[i] = carry->n_appended ? NULL : s->made[carry->first_output];
		if (blocks[i])
			blocks[i]->refs++;
		if (carry->n_appended && !rc)
			rc = append_rows(p, carry, &blocks[i]);
		if (blocks[i])
			data[i] = blocks[i]->data;
		else if (carry->slot != XNND_NO_SLOT)
			data[i] = s->data[carry->slot];
	}
	empty_slots(s);
	s->next_data = s->data;
	s->next_blocks = s->blocks;
	s->data = data;
	s->blocks = blocks;
	s->n_slots = cut->rest->inputs.n;
	return rc;
}

static int run_stage(struct pass *p, const struct held *held)
{
	struct xnnd_staging *s = p->s;
	const struct xnnd_graph *graph = held->stage->plan->graph;
	uint32_t n_made = 0;

	for (; n_made < graph->outputs.n; n_made++) {
		size_t bytes = bytes_of(graph, graph->outputs.ids[n_made]);

		s->made[n_made] = xnnd_buffers_take(&s->buffers, bytes);
		if (!s->made[n_made])
			break;
		s->made[n_made]->used = bytes;
		s->outputs[n_made] = s->made[n_made]->data;
	}

	int rc = n_made == graph->outputs.n ? run_steps(p, held) : xnnd_error_no_memory(&s->err);

	if (!rc)
		rc = carry_over(p, &held->stage->cut);
	for (uint32_t k = 0; k < n_made; k++)
		xnnd_buffers_put(&s->buffers, s->made[k]);
	return rc;
}

static int check_limits(const struct pass *p)
{
	if (p->s->turn - p->s->first_turn > XNND_MAX_STAGES)
		p->run->fault = XNND_TURNS_REFUSAL;
	else if (p->work > XNND_MAX_OPERATIONS)
		p->run->fault = "a loop is past the limit of 5e12 operations for one run";
	else if (p->n_new > MAX_NEW_STAGES)
		p->run->fault = "a loop whose sizes change is past the limit of 20,000 plans for one run";
	else
		return xnnd_checkpoint_pass(p->run->checkpoint);
	return -EDOM;
}

/* Replaces *held with the stage that the slots decide on. */
static int go_on(struct pass *p, struct held **held)
{
	struct xnnd_staging *s = p->s;
	struct xnnd_stage_request request = { .before = (*held)->stage,
					      .data = s->data,
					      .max_bytes = p->max_bytes,
					      .max_result_bytes = p->run->max_result_bytes,
					      .checkpoint = p->run->checkpoint };
	int rc = check_limits(p);

	if (rc)
		return rc;
	*held = find_held(s, xnnd_cut_next_key(&request.before->cut, s->data));
	if (!*held) {
		p->n_new++;
		rc = hold(s, &request, held);
	}
	if (rc)
		return rc;
	(*held)->last_turn = ++s->turn;
	p->run->fault = (*held)->stage->failure;
	return (*held)->stage->code;
}

static struct xnnd_tensor result_of(const struct xnnd_staging *s, const struct xnnd_cut *last, uint32_t index)
{
	const struct xnnd_graph *rest = last->rest;
	uint32_t id = rest->outputs.ids[index];

	/* The last rest has nothing but inputs, and they are numbered from 1. */
	return (struct xnnd_tensor){ rest->values[id]->dtype, rest->values[id]->shape, s->data[id - 1] };
}

static int deliver(const struct pass *p, const struct xnnd_cut *last)
{
	const struct xnnd_plan *plan = p->s->first.stage->plan;
	struct xnnd_run *run = p->run;

	for (uint32_t k = 0; k < plan->model->info.n_outputs; k++) {
		struct xnnd_tensor result = result_of(p->s, last, k);
		const struct xnnd_tensor *planned = &plan->info.outputs[k];

		if (run->results) {
			run->results[k] = result;
		} else if (!run->outputs[k]) {
			continue;
		} else if (result.dtype != planned->dtype || !xnnd_shape_equal(&result.shape, &planned->shape)) {
			run->fault = "an output does not have the shape that the model declares";
			return -EDOM;
		} else {
			memcpy(run->outputs[k], result.data, xnnd_tensor_bytes(result.dtype, &result.shape));
		}
	}
	return 0;
}

static void write_late_states(const struct pass *p, const struct xnnd_cut *last)
{
	const struct xnnd_stages *stages = p->s->stages;
	uint32_t n_late = stages->first.cut.n_late_states;

	for (uint32_t i = 0; i < n_late; i++) {
		struct xnnd_tensor next = result_of(p->s, last, last->rest->outputs.n - n_late + i);

		memcpy(p->run->state->memory + stages->late_offsets[i], next.data,
		       xnnd_tensor_bytes(next.dtype, &next.shape));
	}
}

static int run_stages(struct pass *p)
{
	struct held *held = &p->s->first;

	fill_first_slots(p);

	int rc = run_stage(p, held);

	while (!rc && !xnnd_cut_is_last(&held->stage->cut)) {
		rc = go_on(p, &held);
		if (!rc)
			rc = run_stage(p, held);
	}
	if (!rc)
		rc = deliver(p, &held->stage->cut);
	if (!rc && !p->run->keeps_state)
		write_late_states(p, &held->stage->cut);
	return rc;
}

int xnnd_staging_run(struct xnnd_staging *s, struct xnnd_run *run)
{
	if (atomic_exchange_explicit(&s->in_use, true, memory_order_acquire))
		return -EBUSY;

	struct pass p = { .s = s, .run = run, .max_bytes = s->stages->options.max_bytes };
	uint64_t start_ns = xnnd_clock_ns(), n_runs = run->state ? run->state->n_runs : 0;

	if (run->max_bytes)
		p.max_bytes = XNND_MIN(run->max_bytes, SIZE_MAX / 2);
	p.draw = run->draw ? *run->draw : xnnd_instance_new_draw(s->first.instance, run->state);
	empty_slots(s);
	if (!s->stages->n_routes && s->buffers.bytes > MAX_IDLE_BUFFER_BYTES)
		xnnd_buffers_trim(&s->buffers);
	s->first_turn = s->turn++;
	s->err.message[0] = '\0';
	run->lock = (struct xnnd_lock_cost){ 0 };

	int rc = run_stages(&p);

	if (rc && s->err.message[0])
		run->fault = s->err.message;
	/* The first stage has written only what the next run would read, so counting back undoes it. */
	if (rc && run->state)
		run->state->n_runs = n_runs;
	if (run->draw)
		*run->draw = p.draw;
	run->compute_ns = xnnd_clock_ns() - start_ns - run->lock.wait_ns;
	/* Pairs with the exchange above. */
	atomic_store_explicit(&s->in_use, false, memory_order_release);
	return rc == -EINVAL ? -EDOM : rc;
}

/* Raises @most, by class, to the blocks that are in use while @stage runs, and adds those of its lists to @lists. */
static void count_blocks(const struct xnnd_stage *stage, bool is_first, uint32_t *most, uint32_t *lists)
{
	const struct xnnd_graph *graph = stage->plan->graph;
	uint32_t counts[XNND_N_BUFFER_CLASSES] = { 0 };

	for (uint32_t i = 0; !is_first && i < graph->inputs.n; i++)
		counts[xnnd_buffers_class(bytes_of(graph, graph->inputs.ids[i]))]++;
	for (uint32_t k = 0; k < graph->outputs.n; k++)
		counts[xnnd_buffers_class(bytes_of(graph, graph->outputs.ids[k]))]++;
	for (unsigned size_class = 0; size_class < XNND_N_BUFFER_CLASSES; size_class++)
		most[size_class] = XNND_MAX(most[size_class], counts[size_class]);
	for (uint32_t i = 0; i < stage->cut.rest->inputs.n; i++) {
		const struct xnnd_carry *carry = &stage->cut.carries[i];

		if (carry->n_appended && carry->slot == XNND_NO_SLOT)
			lists[xnnd_buffers_class(carry->list_bytes)]++;
	}
}

static int reserve_blocks(struct xnnd_staging *s)
{
	uint32_t most[XNND_N_BUFFER_CLASSES] = { 0 }, lists[XNND_N_BUFFER_CLASSES] = { 0 };
	double bytes = 0;
	int rc = 0;

	count_blocks(s->first.stage, true, most, lists);
	for (const struct held *held = s->held; held < s->held + s->n_held; held++)
		if (held->instance)
			count_blocks(held->stage, false, most, lists);
	for (unsigned size_class = 0; size_class < XNND_N_BUFFER_CLASSES; size_class++)
		bytes += (double)(most[size_class] + lists[size_class]) * (double)(1ull << size_class);
	if (bytes > (double)s->stages->options.max_bytes)
		return xnnd_error_set(&s->err, -ENOSPC,
				      "its stages pass on %.0f bytes, and the memory limit leaves %zu", bytes,
				      s->stages->options.max_bytes);
	empty_slots(s);
	xnnd_buffers_trim(&s->buffers);
	for (unsigned size_class = 0; size_class < XNND_N_BUFFER_CLASSES; size_class++)
		for (uint32_t i = 0; !rc && i < most[size_class] + lists[size_class]; i++)
			rc = xnnd_buffers_reserve(&s->buffers, size_class);
	return rc ? xnnd_error_no_memory(&s->err) : 0;
}

static int follow_route(struct xnnd_staging *s, const struct xnnd_route *route, const struct xnnd_stage *before,
			const struct xnnd_stage **out)
{
	struct xnnd_stage_request request = { before, s->inputs, .max_bytes = s->stages->options.max_bytes };

	xnnd_route_decide(route, before, s->inputs);

	struct held *held = find_held(s, xnnd_cut_next_key(&before->cut, s->inputs));
	int rc = held ? 0 : hold(s, &request, &held);

	if (rc)
		return rc;
	*out = held->stage;
	return held->instance ? xnnd_instance_warm_up(held->instance, NULL, &s->err) : 0;
}

int xnnd_staging_warm_up(struct xnnd_staging *s, struct xnnd_error *err)
{
	const struct xnnd_stages *stages = s->stages;

	if (!stages->n_routes)
		return 0;

	const struct xnnd_stage **reached = calloc(stages->n_routes, sizeof(*reached));
	int rc = 0;

	if (!reached)
		return xnnd_error_no_memory(err);
	reached[0] = &stages->first;
	for (uint32_t i = 1; !rc && i < stages->n_routes; i++)
		rc = follow_route(s, &stages->routes[i], reached[stages->routes[i].from], &reached[i]);
	free(reached);
	if (!rc)
		rc = reserve_blocks(s);
	return rc ? xnnd_error_set(err, rc, "%s", s->err.message) : 0;
}

static void add_pages(void *pages, const void *block, size_t bytes)
{
	xnnd_pages_add(pages, block, bytes);
}

static void list_stage_pages(const struct xnnd_stage *stage, struct xnnd_pages *pages)
{
	xnnd_pages_add(pages, stage, sizeof(*stage));
	xnnd_pages_add(pages, stage->cut.rest, sizeof(*stage->cut.rest));
	xnnd_pages_add(pages, stage->cut.rest->values, stage->cut.rest->n_values * sizeof(void *));
	xnnd_region_visit(&stage->cut.rest->region, add_pages, pages);
}

void xnnd_staging_list_pages(const struct xnnd_staging *s, struct xnnd_pages *pages)
{
	xnnd_pages_add(pages, s, sizeof(*s));
	xnnd_pages_add(pages, s->held, s->max_held * sizeof(*s->held));
	xnnd_pages_add(pages, s->arrays, (size_t)s->room * N_ARRAYS * sizeof(void *));
	xnnd_buffers_list_pages(&s->buffers, pages);
	list_stage_pages(s->first.stage, pages);
	for (const struct held *held = s->held; held < s->held + s->n_held; held++) {
		if (held->instance) {
			list_stage_pages(held->stage, pages);
			xnnd_instance_list_pages(held->instance, pages);
		}
	}
}

struct xnnd_staging *xnnd_staging_new(struct xnnd_instance *first, struct xnnd_threads *threads)
{
	struct xnnd_stages *stages = xnnd_instance_plan(first)->stages;
	struct xnnd_staging *s = calloc(1, sizeof(*s));

	if (!s)
		return NULL;
	s->stages = stages;
	s->threads = threads ? xnnd_threads_ref(threads) : NULL;
	s->first = (struct held){ .stage = &stages->first, .instance = first };
	s->buffers.total = &stages->bytes;
	s->max_held = stages->n_routes ? stages->n_routes : MAX_HELD;
	s->held = calloc(s->max_held, sizeof(*s->held));
	if (!s->held || make_room(s, &stages->first)) {
		xnnd_staging_free(s);
		return NULL;
	}
	return s;
}

void xnnd_staging_free(struct xnnd_staging *s)
{
	if (!s)
		return;
	empty_slots(s);
	xnnd_buffers_trim(&s->buffers);
	while (s->n_held)
		let_go(s, s->held);
	xnnd_threads_unref(s->threads);
	free(s->held);
	free(s->arrays);
	free(s);
}
