/* sweep.c: a sweep's schedule, which is worked out when planning, and running it. */
#include "lib/runtime/sweep.h"

#include <string.h>

#include "lib/base/clock.h"
#include "lib/runtime/arena.h"
#include "lib/runtime/plan.h"

/* What one step does in one band. */
struct xnnd_sweep_turn {
	struct xnnd_range rows;
	size_t origin; /* the byte of its result that is at the front of its buffer */
	size_t n_kept; /* bytes from there on, which earlier bands made */
};

/* The position in @sweep of the step that makes an input of @step; or XNND_NO_STEP if the input is whole. */
static uint32_t source_of(const struct xnnd_sweep *sweep, const struct xnnd_sweep_step *step, uint32_t input)
{
	uint32_t source = step->sources[input].step;

	return source == XNND_NO_STEP || source < sweep->first ? XNND_NO_STEP : source - sweep->first;
}

/* Widens @needs, which are bytes of each step's result, by what @rows of step @index read. */
static void add_needs(const struct xnnd_sweep *sweep, uint32_t index, struct xnnd_range rows, struct xnnd_range *needs)
{
	const struct xnnd_sweep_step *step = &sweep->steps[index];

	for (uint32_t i = 0; rows.begin < rows.end && i < step->call->n_in; i++) {
		uint32_t source = source_of(sweep, step, i);

		if (source == XNND_NO_STEP)
			continue;

		struct xnnd_range reach = xnnd_sweep_reach(step, i, rows);

		if (reach.begin < reach.end)
			needs[source] = (struct xnnd_range){ XNND_MIN(needs[source].begin, reach.begin),
							     XNND_MAX(needs[source].end, reach.end) };
	}
}

static void clear_needs(const struct xnnd_sweep *sweep, struct xnnd_range *needs)
{
	for (uint32_t i = 0; i < sweep->n_steps; i++)
		needs[i] = (struct xnnd_range){ SIZE_MAX, 0 };
}

/* Sets @rows to those that each step must compute for the last one's. */
static void find_rows(const struct xnnd_sweep *sweep, struct xnnd_range *rows)
{
	struct xnnd_range needs[XNND_SWEEP_STEPS];

	clear_needs(sweep, needs);
	for (uint32_t i = sweep->n_steps - 1; i > 0; i--) {
		size_t row_bytes = sweep->steps[i - 1].row_bytes;

		add_needs(sweep, i, rows[i], needs);
		rows[i - 1].end = XNND_DIV_UP(needs[i - 1].end, row_bytes);
		rows[i - 1].begin = XNND_MIN(needs[i - 1].begin / row_bytes, rows[i - 1].end);
	}
}

/* Fills @turns for the next band, and takes its rows from the front of those that each step has @left. */
static void plan_band(const struct xnnd_sweep *sweep, size_t height, struct xnnd_range *left,
		      struct xnnd_sweep_turn *turns)
{
	struct xnnd_range now[XNND_SWEEP_STEPS], ever[XNND_SWEEP_STEPS];

	clear_needs(sweep, now);
	clear_needs(sweep, ever);
	for (uint32_t i = sweep->n_steps; i-- > 0;) {
		size_t row_bytes = sweep->steps[i].row_bytes, begin = left[i].begin, made = begin * row_bytes;
		size_t end = i + 1 == sweep->n_steps ? begin + height : XNND_DIV_UP(now[i].end, row_bytes);
		struct xnnd_sweep_turn *turn = &turns[i];

		turn->rows = (struct xnnd_range){ begin, XNND_MIN(XNND_MAX(end, begin), left[i].end) };
		/* Each element keeps the place in its cache line that it has in the whole tensor. */
		turn->origin = XNND_MIN(ever[i].begin, made) / XNND_CACHE_LINE * XNND_CACHE_LINE;
		turn->n_kept = ever[i].begin < made ? made - turn->origin : 0;
		add_needs(sweep, i, turn->rows, now);
		add_needs(sweep, i, left[i], ever);
		left[i].begin = turn->rows.end;
	}
}

static void plan_part(const struct xnnd_sweep *sweep, size_t part, size_t height)
{
	size_t n_rows = sweep->steps[sweep->n_steps - 1].n_rows;
	struct xnnd_range left[XNND_SWEEP_STEPS];

	left[sweep->n_steps - 1] =
		(struct xnnd_range){ n_rows * part / sweep->n_parts, n_rows * (part + 1) / sweep->n_parts };
	find_rows(sweep, left);
	for (size_t band = 0; band < sweep->n_bands; band++)
		plan_band(sweep, height, left, sweep->turns + (part * sweep->n_bands + band) * sweep->n_steps);
}

/* Buffers that keep nothing from band to band share their memory, as whole tensors do. False if memory is out. */
static bool place_buffers(struct xnnd_sweep *sweep)
{
	struct xnnd_arena_block blocks[XNND_SWEEP_STEPS], *order[XNND_SWEEP_STEPS];
	uint32_t n_buffers = sweep->n_steps - 1;

	for (uint32_t i = 0; i < n_buffers; i++) {
		struct xnnd_arena_block *block = order[i] = &blocks[i];

		*block = (struct xnnd_arena_block){ .first = i, .last = sweep->steps[i].last_reader - sweep->first };
		for (size_t band = 0; band < sweep->n_parts * sweep->n_bands; band++) {
			const struct xnnd_sweep_turn *turn = &sweep->turns[band * sweep->n_steps + i];

			block->bytes =
				XNND_MAX(block->bytes, turn->rows.end * sweep->steps[i].row_bytes - turn->origin);
			if (turn->n_kept) {
				block->first = 0;
				block->last = n_buffers;
			}
		}
	}

	size_t bytes = xnnd_arena_fit(order, n_buffers, false);

	for (uint32_t i = 0; i < n_buffers; i++)
		sweep->offsets[i] = blocks[i].offset;
	sweep->part_bytes = bytes + XNND_TENSOR_TAIL;
	return bytes != SIZE_MAX;
}

const struct xnnd_sweep *xnnd_sweep_new(const struct xnnd_sweep_step *steps, const struct xnnd_sweep_choice *choice,
					struct xnnd_region *region)
{
	struct xnnd_sweep *sweep = xnnd_region_alloc(region, 1, sizeof(*sweep));
	uint64_t work = 0;

	if (!sweep)
		return NULL;
	sweep->first = choice->first;
	sweep->n_steps = choice->last - choice->first + 1;
	sweep->n_parts = choice->n_parts;
	sweep->n_bands = XNND_DIV_UP(steps[choice->last].n_rows, choice->n_parts * choice->height);

	size_t n_turns = sweep->n_parts * sweep->n_bands * sweep->n_steps;

	sweep->steps = xnnd_region_copy(region, steps + choice->first, sweep->n_steps, sizeof(*steps));
	sweep->turns = xnnd_region_alloc(region, n_turns, sizeof(*sweep->turns));
	if (!sweep->steps || !sweep->turns)
		return NULL;
	for (size_t part = 0; part < sweep->n_parts; part++)
		plan_part(sweep, part, choice->height);
	for (uint32_t i = 0; i < sweep->n_steps; i++)
		work += sweep->steps[i].work;
	sweep->turns_per_round = XNND_DIV_UP(n_turns * XNND_CHECKPOINT_WORK, work + 1);
	return place_buffers(sweep) ? sweep : NULL;
}

/* Some turns of each part. */
struct round {
	const struct xnnd_sweep *sweep;
	const struct xnnd_sweep_run *run;
	struct xnnd_range turns;
	uint64_t *total_ns;
};

/* Where the result of step @index would start if it were whole, while @band is computed. */
static char *whole_of(const struct xnnd_sweep *sweep, char *buffers, const struct xnnd_sweep_turn *band, uint32_t index)
{
	return (char *)((uintptr_t)buffers + sweep->offsets[index] - band[index].origin);
}

static void take_turn(const struct round *round, size_t part, size_t band_index, uint32_t index)
{
	const struct xnnd_sweep *sweep = round->sweep;
	const struct xnnd_sweep_step *step = &sweep->steps[index];
	const struct xnnd_sweep_turn *band = sweep->turns + (part * sweep->n_bands + band_index) * sweep->n_steps;
	const struct xnnd_sweep_turn *turn = &band[index];
	char *buffers = (char *)round->run->calls[0]->dst[0] + part * sweep->part_bytes;
	struct xnnd_call call = *round->run->calls[index];
	const void *src[XNND_SWEEP_INPUTS];
	void *dst = index + 1 == sweep->n_steps ? call.dst[0] : whole_of(sweep, buffers, band, index);

	if (turn->n_kept) {
		char *front = buffers + sweep->offsets[index];

		memmove(front, front + (turn->origin - (turn - sweep->n_steps)->origin), turn->n_kept);
	}
	if (turn->rows.begin == turn->rows.end)
		return;
	for (uint32_t i = 0; i < call.n_in; i++) {
		uint32_t source = source_of(sweep, step, i);

		src[i] = source == XNND_NO_STEP ? call.src[i]
						: whole_of(sweep, buffers, band, source) + step->sources[i].offset;
	}
	call.src = src;
	call.dst = &dst;
	call.parallel = NULL;
	step->op->run(&call, part, turn->rows);
}

static void run_part(const void *context, size_t thread XNND_UNUSED, size_t part)
{
	const struct round *round = context;
	uint32_t n_steps = round->sweep->n_steps;
	uint64_t *step_ns = part == 0 ? round->run->step_ns : NULL;

	for (size_t turn = round->turns.begin; turn < round->turns.end; turn++) {
		uint64_t start_ns = step_ns ? xnnd_clock_ns() : 0;

		take_turn(round, part, turn / n_steps, (uint32_t)(turn % n_steps));
		if (step_ns) {
			uint64_t ns = xnnd_clock_ns() - start_ns;

			step_ns[turn % n_steps] += ns;
			*round->total_ns += ns;
		}
	}
}

uint64_t xnnd_sweep_run(const struct xnnd_sweep *sweep, const struct xnnd_sweep_run *run)
{
	size_t n_turns = sweep->n_bands * sweep->n_steps;
	uint64_t total_ns = 0;
	struct round round = { sweep, run, { 0, 0 }, &total_ns };

	for (; round.turns.begin < n_turns; round.turns.begin = round.turns.end) {
		round.turns.end = XNND_MIN(round.turns.begin + sweep->turns_per_round, n_turns);
		run->parallel->run(run->parallel, run_part, &round, sweep->n_parts);
	}
	return total_ns;
}
