/*
 * places.c: decides where each tensor lives. Tensors share a buffer if one is a view of another, is computed in
 * another's place, or is made inside the concatenation that wants it. A buffer that is exactly an output or a next
 * state is made there; the rest go in the arena. Inside a sweep, a tensor is never whole and has no place.
 */
#include <stdlib.h>

#include "lib/base/index-types.h"
#include "lib/runtime/arena.h"
#include "lib/runtime/plan-private.h"
#include "lib/runtime/sweep.h"

#define FOREVER UINT32_MAX

struct tensor {
	/* It lies at `offset` in `parent`. Without a parent it is a buffer, and the fields below count. */
	uint32_t parent;
	size_t offset;
	struct xnnd_place place;
	struct xnnd_arena_block block;
};

struct placer {
	struct xnnd_plan *plan;
	const struct xnnd_graph *graph;
	struct tensor *tensors; /* by value, and then each step's scratch */
	uint32_t n_tensors;
};

static size_t bytes_of(const struct placer *p, uint32_t value)
{
	return xnnd_tensor_bytes(p->graph->values[value]->dtype, &p->graph->values[value]->shape);
}

/* The buffer that @id lies in. Afterwards its offset counts from there. */
static struct tensor *buffer_of(const struct placer *p, uint32_t id)
{
	struct tensor *tensor = &p->tensors[id];

	while (tensor->parent && p->tensors[tensor->parent].parent) {
		tensor->offset += p->tensors[tensor->parent].offset;
		tensor->parent = p->tensors[tensor->parent].parent;
	}
	return tensor->parent ? &p->tensors[tensor->parent] : tensor;
}

static struct xnnd_place place_of(const struct placer *p, uint32_t id)
{
	struct xnnd_place place = buffer_of(p, id)->place;

	place.offset += p->tensors[id].offset;
	return place;
}

/* The buffer that is all of @value, if it may still be moved; else NULL. */
static struct tensor *movable(const struct placer *p, uint32_t value)
{
	struct tensor *buffer = buffer_of(p, value);

	return buffer->place.base == XNND_BASE_ARENA && buffer->block.bytes == bytes_of(p, value) ? buffer : NULL;
}

static void merge(const struct placer *p, struct tensor *buffer, struct tensor *into, size_t offset)
{
	into->block.first = XNND_MIN(into->block.first, buffer->block.first);
	into->block.last = XNND_MAX(into->block.last, buffer->block.last);
	buffer->parent = (uint32_t)(into - p->tensors);
	buffer->offset = offset;
}

static size_t add_state_part(struct xnnd_state_part *part, size_t offset, size_t bytes, const void *initial)
{
	part->offset = offset;
	part->bytes = bytes;
	part->initial = initial;
	return offset + XNND_ROUND_UP(bytes, XNND_CACHE_LINE);
}

static void place_sources(const struct placer *p)
{
	const struct xnnd_graph *graph = p->graph;
	struct xnnd_plan *plan = p->plan;

	for (uint32_t id = 0; id < graph->n_values; id++)
		p->tensors[id].place = (struct xnnd_place){ XNND_BASE_CONSTANT, (size_t)graph->values[id]->data };
	for (uint32_t i = 0; i < graph->inputs.n; i++)
		p->tensors[graph->inputs.ids[i]].place = (struct xnnd_place){ XNND_BASE_INPUTS + i, 0 };
	for (; plan->n_tensors < graph->n_states; plan->n_tensors++) {
		const struct xnnd_graph_state *state = &graph->states[plan->n_tensors];

		p->tensors[state->current].place = (struct xnnd_place){ XNND_BASE_STATE, plan->half_bytes };
		plan->half_bytes = add_state_part(&plan->tensors[plan->n_tensors], plan->half_bytes,
						  bytes_of(p, state->current), graph->values[state->initial]->data);
	}
	plan->info.state_bytes = 2 * plan->half_bytes;
}

static void add_buffer(const struct placer *p, uint32_t id, size_t bytes, uint32_t step)
{
	p->tensors[id] = (struct tensor){ .place.base = XNND_BASE_ARENA, .block = { bytes, step, step, 0 } };
}

static void add_step(const struct placer *p, uint32_t index)
{
	struct xnnd_plan *plan = p->plan;
	const struct xnnd_step *step = &plan->steps[index];
	const struct xnnd_node *node = step->node;

	for (uint32_t i = 0; i < node->n_inputs; i++)
		buffer_of(p, node->inputs[i])->block.last = index;
	for (uint32_t k = 0; k < node->n_outputs; k++)
		add_buffer(p, node->outputs[k], bytes_of(p, node->outputs[k]), index);
	if (step->scratch_bytes)
		add_buffer(p, p->graph->n_values + index, step->scratch_bytes, index);
	if (xnnd_op_has_ring(node->op)) {
		struct xnnd_state_part *part = &plan->delays[plan->n_delays];

		p->tensors[node->outputs[0]].place.base = xnnd_plan_delay_base(plan) + plan->n_delays++;
		part->ring = xnnd_delay_ring_of(node->op, &step->call);
		plan->info.state_bytes =
			add_state_part(part, plan->info.state_bytes, part->ring.bytes, step->call.in[1].data);
	}
}

/* Makes a buffer for each result of a step, follows the views, and finds each buffer's life. */
static int trace_lives(const struct placer *p, struct xnnd_region *region)
{
	const struct xnnd_graph *graph = p->graph;
	uint32_t *reads = xnnd_graph_count_reads(graph), n_steps = 0;
	int rc = reads ? 0 : -ENOMEM;

	for (uint32_t n = 0; !rc && n < graph->n_nodes; n++) {
		const struct xnnd_node *node = graph->nodes[n];
		struct xnnd_call call;

		if (!xnnd_node_is_live(node, reads) || graph->values[node->outputs[0]]->is_constant)
			continue;
		if (n_steps < p->plan->info.n_steps && p->plan->steps[n_steps].node == node) {
			add_step(p, n_steps++);
		} else if (xnnd_node_describe(graph, node, 1, region, &call)) {
			p->tensors[node->outputs[0]].parent = node->inputs[0];
			node->op->view(&call, &p->tensors[node->outputs[0]].offset);
		} else {
			rc = -ENOMEM;
		}
	}
	for (uint32_t k = 0; k < graph->outputs.n; k++)
		buffer_of(p, graph->outputs.ids[k])->block.last = FOREVER;
	for (uint32_t i = 0; i < graph->n_states; i++)
		buffer_of(p, graph->states[i].next)->block.last = FOREVER;
	free(reads);
	return rc;
}

static struct xnnd_sweep_step describe_for_sweeps(const struct placer *p, const struct xnnd_step *step)
{
	const struct xnnd_node *node = step->node;
	struct xnnd_sweep_step out = { .call = &step->call, .flops = step->info.flops, .work = step->work };

	if (!node->op->rows || step->info.delegated || step->call.keeps_denormals || node->n_inputs > XNND_SWEEP_INPUTS)
		return out;
	out.n_rows = node->op->rows->count(&step->call);
	if (out.n_rows < 2)
		return out;
	out.op = node->op->rows;
	out.row_bytes = bytes_of(p, node->outputs[0]) / out.n_rows;
	out.scratch_bytes = step->scratch_bytes;
	out.last_reader = p->tensors[node->outputs[0]].block.last;
	for (uint32_t i = 0; i < node->n_inputs; i++) {
		const struct tensor *buffer = buffer_of(p, node->inputs[i]);

		out.sources[i].step = buffer->place.base == XNND_BASE_ARENA ? buffer->block.first : XNND_NO_STEP;
		out.sources[i].offset = p->tensors[node->inputs[i]].offset;
	}
	return out;
}

/* Its steps take turns, so all that any of them touches lives through them all. False if memory is out. */
static bool add_sweep(const struct placer *p, const struct xnnd_sweep *sweep)
{
	uint32_t first = sweep->first, last = first + sweep->n_steps - 1;

	for (uint32_t index = first; index <= last; index++) {
		struct xnnd_step *step = &p->plan->steps[index];
		struct xnnd_arena_block *result = &p->tensors[step->node->outputs[0]].block;
		struct xnnd_arena_block *scratch = &p->tensors[p->graph->n_values + index].block;

		for (uint32_t i = 0; i < step->node->n_inputs; i++) {
			struct xnnd_arena_block *input = &buffer_of(p, step->node->inputs[i])->block;

			input->last = XNND_MAX(input->last, last);
		}
		if (index < last)
			result->bytes = index == first ? sweep->n_parts * sweep->part_bytes : 0;
		result->first = first;
		if (sweep->n_parts > 1) { /* threads may be in different steps */
			scratch->first = first;
			scratch->last = last;
		}
		step->sweep = sweep;
		step->info.text = xnnd_region_printf(&p->plan->graph->region, "%s, %u of %u in a sweep of %zu bands",
						     step->info.text, index - first + 1, sweep->n_steps,
						     sweep->n_parts * sweep->n_bands);
		if (!step->info.text)
			return false;
	}
	return true;
}

static int add_sweeps(const struct placer *p, struct xnnd_region *region)
{
	struct xnnd_plan *plan = p->plan;
	uint32_t n_steps = plan->info.n_steps;
	struct xnnd_sweep_step *steps = xnnd_region_alloc(region, n_steps, sizeof(*steps));
	struct xnnd_sweep_choice *choices = xnnd_region_alloc(region, n_steps, sizeof(*choices));

	if (!steps || !choices)
		return -ENOMEM;
	for (uint32_t index = 0; index < n_steps; index++)
		steps[index] = describe_for_sweeps(p, &plan->steps[index]);

	size_t n_choices = xnnd_sweeps_choose(steps, n_steps, plan->model->n_threads, choices);

	if (n_choices == SIZE_MAX)
		return -ENOMEM;
	for (size_t i = 0; i < n_choices; i++) {
		const struct xnnd_sweep *sweep = xnnd_sweep_new(steps, &choices[i], &plan->graph->region);

		if (!sweep || !add_sweep(p, sweep))
			return -ENOMEM;
	}
	return 0;
}

static bool can_overwrite(const struct placer *p, uint32_t index, uint32_t input)
{
	const struct xnnd_step *step = &p->plan->steps[index];
	const struct xnnd_node *node = step->node;
	const struct tensor *buffer = movable(p, node->inputs[input]);

	if (!buffer || buffer->block.last != index || buffer->block.bytes != bytes_of(p, node->outputs[0]) ||
	    xnnd_dtype_size(step->call.in[input].dtype) != xnnd_dtype_size(step->call.out[0].dtype))
		return false;
	/* A float result may be made in a client's shared memory, where an index must never lie. */
	if (xnnd_dtype_could_be_index(step->call.in[input].dtype) &&
	    !xnnd_dtype_could_be_index(step->call.out[0].dtype))
		return false;
	for (uint32_t i = 0; i < node->n_inputs; i++)
		if (i != input && buffer_of(p, node->inputs[i]) == buffer &&
		    (node->inputs[i] != node->inputs[input] || node->op->flags & XNND_OP_IN_PLACE_FIRST))
			return false;
	return true;
}

static void share_buffers(const struct placer *p, uint32_t index)
{
	const struct xnnd_step *step = &p->plan->steps[index];
	const struct xnnd_node *node = step->node;
	uint32_t flags = node->op->flags;
	uint32_t n_candidates = flags & XNND_OP_IN_PLACE ? node->n_inputs : !!(flags & XNND_OP_IN_PLACE_FIRST);
	struct tensor *result = &p->tensors[node->outputs[0]], *part;
	size_t offset;

	for (uint32_t i = 0; i < n_candidates; i++) {
		if (can_overwrite(p, index, i)) {
			merge(p, result, buffer_of(p, node->inputs[i]), 0);
			return;
		}
	}
	for (uint32_t i = 0; node->op->embeds && i < node->n_inputs; i++)
		if ((part = movable(p, node->inputs[i])) && part != result && node->op->embeds(&step->call, i, &offset))
			merge(p, part, result, offset);
}

/* Has @value made at @to, or else notes a copy, whose source is still the value's id. True if it is made there. */
static bool deliver(const struct placer *p, uint32_t value, struct xnnd_place to)
{
	struct tensor *buffer = movable(p, value);

	if (buffer)
		buffer->place = to;
	else if (bytes_of(p, value))
		p->plan->copies[p->plan->n_copies++] = (struct xnnd_final_copy){ { value, 0 }, to, bytes_of(p, value) };
	return buffer;
}

static int fit_arena(const struct placer *p, struct xnnd_region *region)
{
	struct xnnd_arena_block **blocks = xnnd_region_alloc(region, p->n_tensors, sizeof(*blocks));
	size_t n_blocks = 0;

	for (uint32_t id = 0; blocks && id < p->n_tensors; id++)
		if (!p->tensors[id].parent && p->tensors[id].place.base == XNND_BASE_ARENA)
			blocks[n_blocks++] = &p->tensors[id].block;

	bool is_threaded = p->plan->model->n_threads > 1;

	/* One thread may read into a block's tail while another writes the next block, so then they must not overlap.
	 */
	for (size_t i = 0; is_threaded && i < n_blocks; i++)
		blocks[i]->bytes += blocks[i]->bytes ? XNND_TENSOR_TAIL : 0;

	size_t bytes = blocks ? xnnd_arena_fit(blocks, n_blocks, is_threaded) : SIZE_MAX;

	if (bytes == SIZE_MAX)
		return -ENOMEM;
	for (size_t i = 0; i < n_blocks; i++)
		XNND_CONTAINER(blocks[i], struct tensor, block)->place.offset = blocks[i]->offset;
	p->plan->arena_bytes = bytes;
	for (uint32_t k = 0; k < p->graph->outputs.n; k++) {
		if (p->plan->spares[k] != SIZE_MAX) {
			p->plan->spares[k] = bytes;
			bytes += XNND_ROUND_UP(bytes_of(p, p->graph->outputs.ids[k]), XNND_CACHE_LINE);
		}
	}
	p->plan->info.scratch_bytes = bytes + XNND_TENSOR_TAIL;
	return 0;
}

static void fill_slots(const struct placer *p)
{
	struct xnnd_plan *plan = p->plan;
	struct xnnd_place *slot = plan->slots;

	for (uint32_t index = 0; index < plan->info.n_steps; index++) {
		const struct xnnd_node *node = plan->steps[index].node;

		plan->steps[index].first_slot = (uint32_t)(slot - plan->slots);
		for (uint32_t i = 0; i < node->n_inputs; i++)
			*slot++ = place_of(p, node->inputs[i]);
		for (uint32_t k = 0; k < node->n_outputs; k++)
			*slot++ = place_of(p, node->outputs[k]);
		*slot++ = place_of(p, p->graph->n_values + index);
	}
	for (uint32_t i = 0; i < plan->n_copies; i++)
		plan->copies[i].from = place_of(p, plan->copies[i].from.base);
	/* A counting sort, in which base_starts[b + 1] serves as the cursor of base b. */
	for (uint32_t i = 0; i < plan->n_slots; i++)
		plan->base_starts[plan->slots[i].base + 2]++;
	for (uint32_t base = 2; base < plan->n_bases + 2; base++)
		plan->base_starts[base] += plan->base_starts[base - 1];
	for (uint32_t i = 0; i < plan->n_slots; i++)
		plan->slots_by_base[plan->base_starts[plan->slots[i].base + 1]++] = i;
}

static bool allocate_tables(struct xnnd_plan *plan)
{
	const struct xnnd_graph *graph = plan->graph;
	struct xnnd_region *region = &plan->graph->region;
	uint32_t n_delays = 0;

	for (const struct xnnd_step *step = plan->steps; step < plan->steps + plan->info.n_steps; step++) {
		plan->n_slots += step->node->n_inputs + step->node->n_outputs + 1;
		n_delays += xnnd_op_has_ring(step->node->op);
	}
	plan->n_bases = xnnd_plan_delay_base(plan) + n_delays;
	return (plan->slots = xnnd_region_alloc(region, plan->n_slots, sizeof(*plan->slots))) &&
	       (plan->slots_by_base = xnnd_region_alloc(region, plan->n_slots, sizeof(uint32_t))) &&
	       (plan->base_starts = xnnd_region_alloc(region, plan->n_bases + 2, sizeof(uint32_t))) &&
	       (plan->copies = xnnd_region_alloc(region, graph->outputs.n + graph->n_states, sizeof(*plan->copies))) &&
	       (plan->spares = xnnd_region_alloc(region, graph->outputs.n, sizeof(*plan->spares))) &&
	       (plan->tensors = xnnd_region_alloc(region, graph->n_states, sizeof(*plan->tensors))) &&
	       (plan->delays = xnnd_region_alloc(region, n_delays, sizeof(*plan->delays)));
}

static int place_all(const struct placer *p, struct xnnd_region *region)
{
	struct xnnd_plan *plan = p->plan;
	const struct xnnd_graph *graph = p->graph;
	int rc;

	place_sources(p);
	rc = trace_lives(p, region);
	if (!rc && !plan->unoptimised)
		rc = add_sweeps(p, region);
	if (rc)
		return rc;
	for (uint32_t index = 0; !plan->unoptimised && index < plan->info.n_steps; index++)
		if (!plan->steps[index].sweep)
			share_buffers(p, index);
	for (uint32_t i = 0; i < graph->n_states; i++)
		deliver(p, graph->states[i].next, (struct xnnd_place){ XNND_BASE_NEXT_STATE, plan->tensors[i].offset });
	for (uint32_t k = 0; k < graph->outputs.n; k++)
		if (!deliver(p, graph->outputs.ids[k], (struct xnnd_place){ xnnd_plan_output_base(plan) + k, 0 }))
			plan->spares[k] = SIZE_MAX;
	if (!(rc = fit_arena(p, region)))
		fill_slots(p);
	return rc;
}

int xnnd_plan_place_tensors(struct xnnd_plan *plan)
{
	struct placer p = { plan, plan->graph, NULL, plan->graph->n_values + plan->info.n_steps };
	struct xnnd_region region = { 0 };

	p.tensors = xnnd_region_alloc(&region, p.n_tensors, sizeof(*p.tensors));

	int rc = p.tensors && allocate_tables(plan) ? place_all(&p, &region) : -ENOMEM;

	xnnd_region_fini(&region);
	return rc;
}
