/*
 * sweep-choice.c: which steps to sweep together, and in how high bands.
 *
 * Each candidate is costed by one band from the middle of the image, and the cheapest way through the plan is found
 * by dynamic programming. A cost of 1 is the time that a byte takes longer from the third cache than from the second.
 * On the processors that were measured, that is also about the time of one operation.
 */
#include <stdatomic.h>
#include <stdlib.h>

#include "lib/kernels/cpu.h"
#include "lib/runtime/plan.h"
#include "lib/runtime/sweep.h"

/* A core can count on about this many times its second cache of the third, beyond which a byte costs this much more. */
#define FAR_SIZE 4
#define FAR_COST 2
#define MOVE_COST 0.5	/* of a byte that is kept for the next band: it is read and written */
#define WEIGHT_COST 1.5 /* of a byte of weights in each band, whose last tile is half empty */
#define TURN_COST 6000	/* of starting a kernel on a band, with its weights out of the first cache */
/* Operations for each byte at which about half of the waiting is hidden. Some never is, and memory is worth saving. */
#define HIDING_INTENSITY 2
#define MIN_EXPOSURE 0.5
#define MAX_BANDS 4096 /* bounds the schedule's size */
/* No checkpoint is passed within a step's turn. */
#define MAX_TURN_WORK (4 * XNND_CHECKPOINT_WORK)

static atomic_size_t forced_height;

void xnnd_sweeps_force(size_t height)
{
	forced_height = height;
}

/* The cheapest way to the end of a step. */
struct way {
	double cost;
	struct xnnd_sweep_choice sweep; /* that ends there; its height is 0 if the step runs alone */
};

struct chooser {
	const struct xnnd_sweep_step *steps;
	struct way *ways;  /* by step, after one for the start */
	double *exposures; /* by step */
	double near_bytes;
	size_t n_threads, forced_height;
};

static double miss_rate(double bytes, double capacity)
{
	return bytes > capacity ? 1 - capacity / bytes : 0;
}

/* What it costs to read or write a byte, if a core touches @bytes before it comes back to it. */
static double byte_cost(const struct chooser *c, double bytes)
{
	return miss_rate(bytes, c->near_bytes) + FAR_COST * miss_rate(bytes, FAR_SIZE * c->near_bytes);
}

static double bytes_of(const struct xnnd_tensor *tensor)
{
	return (double)xnnd_tensor_bytes(tensor->dtype, &tensor->shape);
}

static double count_traffic(const struct xnnd_sweep_step *step)
{
	double bytes = bytes_of(step->call->out);

	for (uint32_t i = 0; i < step->call->n_in; i++)
		bytes += step->call->in[i].data ? 0 : bytes_of(&step->call->in[i]);
	return bytes;
}

/* The share of a step's waits for memory that its arithmetic does not hide. So a sweep best starts with a product. */
static double find_exposure(const struct xnnd_sweep_step *step)
{
	return MIN_EXPOSURE + (1 - MIN_EXPOSURE) / (1 + (double)step->flops / count_traffic(step) / HIDING_INTENSITY);
}

/* Of a step that runs by itself. Its constants are read once either way, so they do not count. */
static double cost_alone(const struct chooser *c, const struct xnnd_sweep_step *step)
{
	if (!step->op || c->forced_height)
		return step->op ? 2 : 0;

	double bytes = count_traffic(step);

	return bytes * c->exposures[step - c->steps] * byte_cost(c, bytes / (double)c->n_threads);
}

/* What the later steps of a candidate need of one result, in bytes, around the band that is costed. */
struct demand {
	size_t before, after; /* up to where it has been made, before and after the band */
	size_t kept;	      /* from where the band reads it */
	size_t first;	      /* from where a part that started with this band would have to make it */
};

/* A candidate, which grows backwards from its last step. */
struct candidate {
	struct xnnd_sweep_choice choice;
	double n_bands;				 /* of all parts */
	struct demand demands[XNND_SWEEP_STEPS]; /* by distance from the last step */
	/* In bytes: what is in the cache during a band; */
	double lasting, weights, scratch,
		passing[2]; /* passing: the two largest of the buffers that share their memory */
	double moved;	    /* and what all bands together move to the fronts of buffers. */
	double repeated;    /* operations */
};

static void add_demand(struct demand *demand, const struct xnnd_sweep_step *step, uint32_t input,
		       const struct demand *rows)
{
	struct xnnd_range band = xnnd_sweep_reach(step, input, (struct xnnd_range){ rows->before, rows->after });
	struct xnnd_range past = xnnd_sweep_reach(step, input, (struct xnnd_range){ rows->first, rows->before });

	demand->before = XNND_MAX(demand->before, past.end);
	demand->after = XNND_MAX(demand->after, band.end);
	demand->kept = XNND_MIN(demand->kept, band.begin);
	demand->first = XNND_MIN(demand->first, past.begin);
}

static void add_buffer(struct candidate *k, const struct demand *demand)
{
	double bytes = (double)(demand->after - XNND_MIN(demand->kept, demand->after));

	if (demand->kept < demand->before) {
		k->lasting += bytes;
		k->moved += (double)(demand->before - demand->kept) * (k->n_bands - (double)k->choice.n_parts);
	} else {
		k->passing[1] = XNND_MAX(k->passing[1], XNND_MIN(k->passing[0], bytes));
		k->passing[0] = XNND_MAX(k->passing[0], bytes);
	}
}

/* Makes the step before the first part of @k. False if its turns would be too long. */
static bool extend(const struct chooser *c, struct candidate *k, uint32_t index)
{
	const struct xnnd_sweep_step *step = &c->steps[index];
	const struct demand *demand = &k->demands[k->choice.last - index];
	/* The same in rows, with at least one on either side of the band's start. */
	struct demand rows = { .before = XNND_DIV_UP(demand->before, step->row_bytes) };

	rows.before = XNND_MIN(XNND_MAX(rows.before, 1), step->n_rows - 1);
	rows.after = XNND_MAX(XNND_DIV_UP(demand->after, step->row_bytes), rows.before + 1);
	rows.first = XNND_MIN(demand->first / step->row_bytes, rows.before - 1);
	k->choice.first = index;
	k->scratch = XNND_MAX(k->scratch, (double)step->scratch_bytes / (double)c->n_threads);
	if (index < k->choice.last)
		add_buffer(k, demand);
	for (uint32_t i = 0; i < step->call->n_in; i++) {
		uint32_t source = step->sources[i].step;

		if (step->call->in[i].data)
			k->weights += bytes_of(&step->call->in[i]);
		else if (source != XNND_NO_STEP && k->choice.last - source < XNND_SWEEP_STEPS)
			add_demand(&k->demands[k->choice.last - source], step, i, &rows);
	}

	double n_rows = (double)step->n_rows, n_shared = (double)(rows.before - 1 - rows.first);

	k->repeated += (double)step->flops / n_rows * n_shared * (double)(k->choice.n_parts - 1);
	return (double)step->work / n_rows * (double)(rows.after - rows.first - 1) <= MAX_TURN_WORK;
}

/* What a candidate reads and writes: of its buffers, and of whole tensors. */
struct traffic {
	double inner, outer; /* each byte weighted by its step's exposure */
	double outer_bytes;
};

static void add_traffic(struct traffic *traffic, const struct xnnd_tensor *tensor, bool is_inner, double exposure)
{
	double bytes = bytes_of(tensor);

	if (is_inner) {
		traffic->inner += bytes * exposure;
	} else {
		traffic->outer += bytes * exposure;
		traffic->outer_bytes += bytes;
	}
}

static struct traffic find_traffic(const struct chooser *c, const struct xnnd_sweep_choice *sweep)
{
	struct traffic traffic = { 0 };

	for (uint32_t index = sweep->first; index <= sweep->last; index++) {
		const struct xnnd_sweep_step *step = &c->steps[index];

		add_traffic(&traffic, step->call->out, index < sweep->last, c->exposures[index]);
		for (uint32_t i = 0; i < step->call->n_in; i++) {
			uint32_t source = step->sources[i].step;

			if (step->call->in[i].dtype && !step->call->in[i].data)
				add_traffic(&traffic, &step->call->in[i],
					    source != XNND_NO_STEP && source >= sweep->first, c->exposures[index]);
		}
	}
	return traffic;
}

static double cost_swept(const struct chooser *c, const struct candidate *k)
{
	struct traffic traffic = find_traffic(c, &k->choice);
	double held = k->lasting + k->passing[0] + k->passing[1] + k->weights + k->scratch,
	       n_parts = (double)k->choice.n_parts;
	double again = 2 * k->moved + k->weights * (k->n_bands - n_parts);
	double n_turns = k->n_bands * (k->choice.last - k->choice.first + 1);

	return traffic.outer * byte_cost(c, held + traffic.outer_bytes / n_parts) +
	       (traffic.inner + again) * byte_cost(c, held + traffic.outer_bytes / k->n_bands) + MOVE_COST * k->moved +
	       TURN_COST * n_turns + WEIGHT_COST * k->weights * k->n_bands + k->repeated;
}

/* Tries each sweep that ends with step @last and has bands of @height rows. */
static void try_height(const struct chooser *c, uint32_t last, size_t height)
{
	const struct xnnd_sweep_step *end = &c->steps[last];
	struct candidate k = { .choice = { last, last, height, XNND_MIN(c->n_threads, end->n_rows) } };
	/* Not the very middle, which in a batch is often the edge of an image. */
	size_t row = XNND_MAX(end->n_rows * 382 / 1000, 1);
	struct way *way = &c->ways[last + 1];
	size_t n_bands = k.choice.n_parts * XNND_DIV_UP(end->n_rows, k.choice.n_parts * height);

	k.n_bands = (double)n_bands;
	k.demands[0] = (struct demand){ row * end->row_bytes, XNND_MIN(row + height, end->n_rows) * end->row_bytes,
					.first = row * end->row_bytes };
	for (int i = 1; i < XNND_SWEEP_STEPS; i++)
		k.demands[i] = (struct demand){ .kept = SIZE_MAX, .first = SIZE_MAX };
	if (!extend(c, &k, last))
		return;
	for (uint32_t distance = 1; distance <= last && distance < XNND_SWEEP_STEPS; distance++) {
		uint32_t index = last - distance;

		if (!c->steps[index].op || c->steps[index].last_reader > last || !extend(c, &k, index))
			return;

		double cost = c->ways[index].cost + (c->forced_height ? 1 : cost_swept(c, &k));

		if (cost < way->cost)
			*way = (struct way){ cost, k.choice };
	}
}

/* Even heights suit the depthwise kernel, and multiples of 24 the products' tiles. */
static size_t next_height(size_t height)
{
	return height < 8 ? height / 2 * 2 + 2 : height < 16 ? height + 4 : height < 24 ? 24 : 2 * height;
}

static void find_way(const struct chooser *c, uint32_t last)
{
	const struct xnnd_sweep_step *step = &c->steps[last];
	double alone = cost_alone(c, step);

	c->ways[last + 1] = (struct way){ .cost = c->ways[last].cost + alone };
	/* A sweep would gain nothing by ending with a step whose operands fit the cache. */
	if (alone == 0 || last == 0 || !step[-1].op)
		return;
	if (c->forced_height) {
		try_height(c, last, c->forced_height);
		return;
	}
	for (size_t height = 1; height <= XNND_DIV_UP(step->n_rows, c->n_threads); height = next_height(height))
		if (step->n_rows / height <= MAX_BANDS && (double)step->n_rows / (double)height * TURN_COST < 8 * alone)
			try_height(c, last, height);
}

static size_t choose(const struct chooser *c, uint32_t n_steps, struct xnnd_sweep_choice *choices)
{
	size_t n_choices = 0;

	for (uint32_t last = 0; last < n_steps; last++) {
		if (c->steps[last].op)
			c->exposures[last] = find_exposure(&c->steps[last]);
		find_way(c, last);
	}
	for (uint32_t end = n_steps; end > 0;) {
		const struct xnnd_sweep_choice *sweep = &c->ways[end].sweep;

		if (sweep->height)
			choices[n_choices++] = *sweep;
		end = sweep->height ? sweep->first : end - 1;
	}
	return n_choices;
}

size_t xnnd_sweeps_choose(const struct xnnd_sweep_step *steps, uint32_t n_steps, uint32_t n_threads,
			  struct xnnd_sweep_choice *choices)
{
	struct chooser c = { .steps = steps,
			     .ways = calloc(n_steps + 1, sizeof(*c.ways)),
			     .exposures = calloc(n_steps + 1, sizeof(*c.exposures)),
			     .near_bytes = (double)xnnd_cpu().l2_bytes,
			     .n_threads = XNND_MAX(n_threads, 1),
			     .forced_height = forced_height };
	size_t n_choices = c.ways && c.exposures ? choose(&c, n_steps, choices) : SIZE_MAX;

	free(c.exposures);
	free(c.ways);
	return n_choices;
}
