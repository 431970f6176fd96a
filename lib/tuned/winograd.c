/* winograd.c: the node for the kernels of winograd.h: chooses its tile, and cuts the image into blocks of tiles. */
#include "lib/kernels/winograd.h"

#include <math.h>

#include "lib/kernels/cpu.h"
#include "lib/ops/along.h"
#include "lib/ops/conv.h"
#include "lib/ops/pad.h"
#include "lib/tuned/packed.h"

#define DEPTH XNND_WINOGRAD_DEPTH

/* By which a tile may magnify rounding errors. F(6, 3) both ways has 46, and would save a tenth at most. */
#define MAX_GROWTH 20

/*
 * A block's points and products should fill half of the second cache. But with few tiles, transforming the weights
 * again for each block costs more than the third cache does.
 */
#define MIN_BLOCK_TILES 60
#define MAX_BLOCK_TILES 112
#define MAX_BLOCK_BYTES (4 << 20) /* of each thread's scratch memory */

#define AHEAD_CHANNELS 64 /* tiles with so many in all take about as long as a fetch from memory */

/* Times in multiply-adds of one vector, fitted on a Zen 3. The first four are for a vector at one point. */
#define WEIGHT_COST 4.0
#define READ_COST 5.0
#define SPREAD_COST 3.5 /* for each axis that is transformed */
#define COLLECT_COST 14.0
#define SEGMENT_COST 90.0
#define TILE_COST 160.0
#define CHECK_COST 60.0	    /* of an output, if a pixel has too few channels to vouch for the windows around it */
#define CHUNK_COST 1.0	    /* of storing a vector of sums */
#define HALF_PANEL_COST 1.7 /* a single vector needs a load for each multiply-add */
#define MIN_VOUCHING_CHANNELS 5
#define MIN_BUSY_TILES 4 /* with fewer, each sum waits for its own last multiply-add */
#define SHARING_COST 1.5 /* that threads add by sharing a block, over the cost of spreading it */
/* A budget counts only the direct kernel's arithmetic, and has a margin for what a rewrite's count leaves out. */
#define COST_PER_BUDGET 1.25
/* Where sizes vary, a choice by them would keep the weights packed in two ways. So it is made for this much more. */
#define VARYING_IMAGES 64

#define LIST_FORM(m, r, growth) { m, r, growth },
static const struct form {
	int n_outputs, n_taps;
	float growth;
} forms[] = { XNND_WINOGRAD_FORMS(LIST_FORM) };

/* Tasks are numbered by block, group, and share of the panels. */
struct setup {
	const struct xnnd_winograd_input_kernels *input;
	const struct xnnd_winograd_kernels *kernels;
	struct xnnd_winograd w;
	size_t n_pieces[2];
	size_t n_tiles, n_blocks, n_groups, n_panels, n_shares;
	size_t group_weights, points_offset, products_offset, thread_bytes;
};

/* The start of a thread's scratch memory. */
struct held {
	size_t block; /* with its group: whose points it has, so that the next task of that block need not spread them
			 again */
	struct xnnd_winograd_tile tiles[];
};

static size_t panel_width(const struct xnnd_winograd_kernels *kernels)
{
	return XNND_WINOGRAD_VECTORS * kernels->lanes;
}

/*
 * With a stride, the taps of each phase are a kernel of stride 1 on every so many pixels. All phases are cut into as
 * many pieces as the first, which is the longest.
 */
static ptrdiff_t pieces_per_phase(const struct xnnd_winograd_axis *axis)
{
	return XNND_DIV_UP(XNND_DIV_UP(axis->size, axis->stride), axis->n_taps);
}

static ptrdiff_t count_pieces(const struct xnnd_winograd_axis *axis)
{
	return axis->n_taps == 1 ? axis->size : axis->stride * pieces_per_phase(axis);
}

/* Returns the number of taps in @piece. */
static ptrdiff_t find_piece(const struct xnnd_winograd_axis *axis, ptrdiff_t piece, ptrdiff_t *first_tap)
{
	if (axis->n_taps == 1) {
		*first_tap = piece;
		return 1;
	}

	ptrdiff_t n = pieces_per_phase(axis), phase = piece / n, index = piece % n;
	ptrdiff_t n_taps = XNND_DIV_UP(axis->size - phase, axis->stride), n_longer = n_taps % n;

	*first_tap = phase + (index * (n_taps / n) + XNND_MIN(index, n_longer)) * axis->stride;
	return n_taps / n + (index < n_longer);
}

/* False if the form does not suit the axis. */
static bool describe_axis(struct xnnd_winograd_axis *axis, const struct xnnd_winograd_params *p,
			  const struct xnnd_shape *x, int i)
{
	const struct form *form = &forms[p->forms[i]];
	const struct xnnd_window *w = &p->window;
	ptrdiff_t length = xnnd_shape_of_params(&p->shape).dims[1 + i], first_tap;
	ptrdiff_t spacing = form->n_outputs > 1 ? w->dilation[i] : 1, span = form->n_outputs * spacing;

	*axis = (struct xnnd_winograd_axis){
		.in_length = x->dims[1 + i],
		.out_length = length,
		.size = w->size[i],
		.stride = w->stride[i],
		.dilation = w->dilation[i],
		.before = w->before[i],
		.form = p->forms[i],
		.n_outputs = form->n_outputs,
		.n_taps = form->n_taps,
		.n_points = form->n_outputs + form->n_taps - 1,
		.n_tiles = length / span * spacing + XNND_MIN(length % span, spacing),
		.spacing = spacing,
		.step = form->n_outputs > 1 ? w->stride[i] * w->dilation[i] : 0,
	};
	return (form->n_taps == 1 || w->stride[i] == 1 || w->dilation[i] == 1) &&
	       find_piece(axis, 0, &first_tap) == form->n_taps;
}

/* So few channels that several pieces share a chunk: how many. */
static size_t pieces_per_chunk(const struct setup *s)
{
	size_t n_inputs = (size_t)s->w.n_inputs, depth = (size_t)s->w.depth;

	return n_inputs > depth ? 1 : 1 + (depth - XNND_ROUND_UP(n_inputs, s->kernels->lanes)) / n_inputs;
}

/*
 * A chunk's plain weights are read again for each row of points. With few tiles that is much of the work, and it pays
 * to halve the chunks if those weights then stay in the first cache.
 */
static ptrdiff_t choose_depth(const struct setup *s)
{
	const struct xnnd_winograd_axis *down = &s->w.axes[0], *across = &s->w.axes[1];
	size_t n_rows = (size_t)(down->n_taps * across->n_taps + across->n_points);
	size_t bytes = n_rows * DEPTH * panel_width(s->kernels) * sizeof(float);

	if (s->w.n_inputs <= DEPTH / 2)
		return s->n_pieces[0] * s->n_pieces[1] == 1 ? DEPTH / 2 : DEPTH;
	return s->n_tiles <= s->kernels->tile_rows && bytes > xnnd_cpu().l1_bytes ? DEPTH / 2 : DEPTH;
}

/* An odd number of cache lines, so that the points of a tile do not compete for the same ones. */
static size_t odd_lines(size_t n_floats)
{
	const size_t line = XNND_CACHE_LINE / sizeof(float);

	return (XNND_DIV_UP(n_floats, line) | 1) * line;
}

/* Sets all but the tables, the shares and the scratch memory. False if the forms do not suit the convolution. */
static bool lay_out(struct setup *s, const struct xnnd_winograd_params *p, const struct xnnd_shape *x)
{
	struct xnnd_winograd *w = &s->w;

	*s = (struct setup){ .input = xnnd_winograd_input_kernels(), .kernels = xnnd_winograd_kernels() };
	if (!describe_axis(&w->axes[0], p, x, 0) || !describe_axis(&w->axes[1], p, x, 1))
		return false;
	s->n_groups = (size_t)p->groups;
	w->in_step = x->dims[3];
	w->out_step = p->shape.dims[3];
	w->n_inputs = w->in_step / p->groups;
	w->n_outputs = w->out_step / p->groups;
	for (int i = 0; i < 2; i++)
		s->n_pieces[i] = (size_t)count_pieces(&w->axes[i]);
	s->n_tiles = (size_t)(x->dims[0] * w->axes[0].n_tiles * w->axes[1].n_tiles);
	w->depth = choose_depth(s);
	w->n_segments = (ptrdiff_t)(s->n_pieces[0] * s->n_pieces[1]) * XNND_DIV_UP(w->n_inputs, w->depth);
	w->n_chunks = XNND_DIV_UP(w->n_segments, (ptrdiff_t)pieces_per_chunk(s));
	s->n_panels = XNND_DIV_UP((size_t)w->n_outputs, panel_width(s->kernels));

	size_t n_points = (size_t)(w->axes[0].n_points * w->axes[1].n_points);
	size_t tile_bytes = n_points * ((size_t)(w->n_chunks * w->depth) + panel_width(s->kernels)) * sizeof(float);
	size_t wanted = xnnd_cpu().l2_bytes / 2 / tile_bytes;

	if (tile_bytes > MAX_BLOCK_BYTES)
		return false;
	wanted = XNND_MIN(XNND_MAX(wanted, MIN_BLOCK_TILES), MAX_BLOCK_TILES);
	s->n_blocks =
		XNND_MAX((s->n_tiles + wanted / 2) / wanted, XNND_DIV_UP(s->n_tiles, MAX_BLOCK_BYTES / tile_bytes));
	return true;
}

static void lay_out_scratch(struct setup *s)
{
	struct xnnd_winograd *w = &s->w;
	size_t n_points = (size_t)(w->axes[0].n_points * w->axes[1].n_points);
	size_t n_tiles = XNND_DIV_UP(s->n_tiles, s->n_blocks);

	w->point_step = (ptrdiff_t)odd_lines(n_tiles * (size_t)w->depth);
	w->product_step = (ptrdiff_t)odd_lines(n_tiles * panel_width(s->kernels));
	s->points_offset =
		XNND_ROUND_UP(sizeof(struct held) + n_tiles * sizeof(struct xnnd_winograd_tile), XNND_CACHE_LINE);
	s->products_offset = s->points_offset + n_points * (size_t)(w->n_chunks * w->point_step) * sizeof(float);
	s->thread_bytes = s->products_offset + n_points * (size_t)w->product_step * sizeof(float);
}

/* Over all pieces of an axis: one that lacks its last tap has no last point. */
static double count_points(const struct xnnd_winograd_axis *axis)
{
	return (double)(axis->size + count_pieces(axis) * (axis->n_outputs - 1));
}

/* Of all tiles of one group. */
static double estimate_spreading(const struct setup *s)
{
	const struct xnnd_winograd *w = &s->w;
	size_t n_points = (size_t)(w->axes[0].n_points * w->axes[1].n_points), n_axes = w->axes[0].n_points > 1 ? 2 : 1;
	size_t n_vectors =
		n_points * s->n_pieces[0] * s->n_pieces[1] * XNND_DIV_UP((size_t)w->n_inputs, s->kernels->lanes);
	size_t n_checks =
		(size_t)w->n_inputs < MIN_VOUCHING_CHANNELS ? (size_t)(w->axes[0].n_outputs * w->axes[1].n_outputs) : 0;

	return (double)s->n_tiles *
	       (CHECK_COST * (double)n_checks + (READ_COST + SPREAD_COST * (double)n_axes) * (double)n_vectors +
		SEGMENT_COST * (double)w->n_segments + TILE_COST);
}

static double estimate_cost(const struct setup *s)
{
	const struct xnnd_winograd *w = &s->w;
	const size_t lanes = s->kernels->lanes, out_vectors = XNND_DIV_UP((size_t)w->n_outputs, lanes);
	double n_points = (double)(w->axes[0].n_points * w->axes[1].n_points), n_tiles = (double)s->n_tiles;
	double n_pieces = (double)(s->n_pieces[0] * s->n_pieces[1]);
	double n_terms =
		(double)w->n_inputs *
		(pieces_per_chunk(s) > 1 ? n_points * n_pieces : count_points(&w->axes[0]) * count_points(&w->axes[1]));
	double vectors = (double)out_vectors + (out_vectors % XNND_WINOGRAD_VECTORS ? HALF_PANEL_COST - 1 : 0);
	double products = (n_terms + CHUNK_COST * n_points * (double)w->n_chunks) * vectors;
	double weights = WEIGHT_COST * n_terms * (double)(s->n_panels * XNND_WINOGRAD_VECTORS);
	double collect = COLLECT_COST * n_points * (double)out_vectors;
	double n_blocks = (double)s->n_blocks;
	double group = fmax(n_tiles, MIN_BUSY_TILES * n_blocks) * products + n_blocks * weights + n_tiles * collect +
		       estimate_spreading(s);

	return (double)s->n_groups * group;
}

/* All pieces of some channels come before the next channels, so that the weights are read in order. */
static void list_segments(const struct setup *s, struct xnnd_winograd_segment *segments,
			  struct xnnd_winograd_chunk *chunks)
{
	const struct xnnd_winograd *w = &s->w;
	const size_t n_pieces = s->n_pieces[0] * s->n_pieces[1];

	for (size_t i = 0; i < (size_t)w->n_segments; i++) {
		struct xnnd_winograd_segment *segment = &segments[i];
		struct xnnd_winograd_chunk *chunk = &chunks[i / pieces_per_chunk(s)];
		size_t pieces[] = { i % n_pieces / s->n_pieces[1], i % s->n_pieces[1] };

		segment->channel = (ptrdiff_t)(i / n_pieces) * w->depth;
		segment->n_channels = XNND_MIN(w->n_inputs - segment->channel, w->depth);
		segment->chunk = chunk - chunks;
		segment->slot = chunk->depth;
		chunk->n_segments++;
		chunk->depth += segment->n_channels;
		for (int k = 0; k < 2; k++) {
			const struct xnnd_winograd_axis *axis = &w->axes[k];

			segment->n_taps[k] = find_piece(axis, (ptrdiff_t)pieces[k], &segment->first_tap[k]);
			chunk->n_points[k] = XNND_MAX(chunk->n_points[k], axis->n_outputs + segment->n_taps[k] - 1);
		}
	}
}

/* In floats, for a tensor of @shape of which each tile takes @n_pixels along a row. */
static ptrdiff_t choose_ahead(const struct xnnd_shape *shape, ptrdiff_t n_pixels, ptrdiff_t n_channels)
{
	if (xnnd_shape_count(shape) * sizeof(float) <= xnnd_cpu().l2_bytes / 2)
		return 0;
	return XNND_DIV_UP(AHEAD_CHANNELS, n_channels) * n_pixels * shape->dims[3];
}

/*
 * Threads that share a block each spread all of it, and read it from each other's caches. Threads with blocks of their
 * own each transform all the weights.
 */
static void share_out(struct setup *s, const struct xnnd_call *call)
{
	const struct xnnd_call alone = { .n_threads = 1 };
	double cost = estimate_cost(s);
	size_t work = (size_t)(cost / 2); /* a cycle does two multiply-adds */
	size_t n_threads = XNND_MIN(XNND_MAX(call->n_threads, 1), xnnd_count_parts(call, work));
	size_t n_parts = xnnd_count_parts(&alone, work), n_blocks = s->n_blocks;

	if (n_threads > s->n_groups) {
		size_t sharers = XNND_MIN(XNND_DIV_UP(n_threads, n_blocks * s->n_groups), s->n_panels);
		size_t own_panels = XNND_DIV_UP(s->n_panels, sharers),
		       n_busy = XNND_MIN(n_blocks * s->n_groups, n_threads);
		double by_panels = (cost * (double)own_panels / (double)s->n_panels +
				    SHARING_COST * estimate_spreading(s) * (double)s->n_groups) /
				   (double)n_busy;

		s->n_blocks = XNND_MIN(XNND_ROUND_UP(n_blocks, n_threads), s->n_tiles);
		if (n_blocks < n_threads && by_panels < estimate_cost(s) / (double)XNND_MIN(s->n_blocks, n_threads)) {
			s->n_blocks = n_blocks;
			n_parts = XNND_ROUND_UP(n_parts, n_threads);
		}
	}
	s->n_shares = XNND_MIN(XNND_DIV_UP(n_parts, s->n_blocks * s->n_groups), s->n_panels);
}

static int infer_winograd(const struct xnnd_call *call, struct xnnd_tensor *out, struct xnnd_error *err XNND_UNUSED)
{
	const struct xnnd_winograd_params *p = call->params;

	*out = (struct xnnd_tensor){ XNND_F32, xnnd_shape_of_params(&p->shape), NULL };
	return 0;
}

static int prepare_winograd(const struct xnnd_call *call, struct xnnd_prepared *prepared)
{
	struct setup *s = xnnd_region_alloc(prepared->region, 1, sizeof(*s));

	if (!s || !lay_out(s, call->params, &call->in[XNND_PACKED_X].shape))
		return -ENOMEM;

	struct xnnd_winograd *w = &s->w;
	struct xnnd_winograd_segment *segments =
		xnnd_region_alloc(prepared->region, (size_t)w->n_segments, sizeof(*segments));
	struct xnnd_winograd_chunk *chunks = xnnd_region_alloc(prepared->region, (size_t)w->n_chunks, sizeof(*chunks));

	w->zeros = xnnd_region_alloc(prepared->region, (size_t)w->n_inputs + s->kernels->lanes, sizeof(float));
	if (!segments || !chunks || !w->zeros)
		return -ENOMEM;
	list_segments(s, segments, chunks);
	w->segments = segments;
	w->chunks = chunks;

	ptrdiff_t n_pixels = w->axes[1].spacing > 1 ? 1 : w->axes[1].n_outputs;

	w->in_ahead = choose_ahead(&call->in[XNND_PACKED_X].shape, n_pixels * w->axes[1].stride, w->n_inputs);
	w->out_ahead = choose_ahead(&call->out->shape, n_pixels, (ptrdiff_t)panel_width(s->kernels));

	share_out(s, call);
	lay_out_scratch(s);
	s->group_weights = xnnd_shape_count(&call->in[XNND_PACKED_WEIGHTS].shape) / s->n_groups;
	prepared->scratch_bytes = s->thread_bytes * XNND_MAX(call->n_threads, 1);
	prepared->setup = s;
	return 0;
}

static struct held *held_by(const struct xnnd_call *call, size_t thread)
{
	const struct setup *s = call->setup;

	return (struct held *)((char *)call->scratch + thread * s->thread_bytes);
}

static void run_share(const void *context, size_t thread, size_t task)
{
	const struct xnnd_call *call = context;
	const struct setup *s = call->setup;
	struct held *held = held_by(call, thread);
	size_t index = task / s->n_shares, share = task % s->n_shares;
	size_t place = index / s->n_groups, group = index % s->n_groups;
	size_t first = s->n_tiles * place / s->n_blocks, end = s->n_tiles * (place + 1) / s->n_blocks;
	size_t channel = group * (size_t)s->w.n_outputs;
	const float *weights = (const float *)call->src[XNND_PACKED_WEIGHTS] + group * s->group_weights;
	struct xnnd_finish finish = xnnd_finish_of(call, channel, channel);
	struct xnnd_winograd_block block = { (const float *)call->src[XNND_PACKED_X] + group * (size_t)s->w.n_inputs,
					     held->tiles, (ptrdiff_t)(end - first),
					     (float *)((char *)held + s->points_offset),
					     (float *)((char *)held + s->products_offset) };

	if (held->block != index)
		s->input->spread(&s->w, &block, (ptrdiff_t)first);
	held->block = index;
	for (size_t i = s->n_panels * share / s->n_shares; i < s->n_panels * (share + 1) / s->n_shares; i++)
		s->kernels->convolve(&s->w, &block, weights, &finish, (ptrdiff_t)(i * panel_width(s->kernels)));
}

static const char *run_winograd(const struct xnnd_call *call)
{
	const struct setup *s = call->setup;

	for (size_t thread = 0; thread < XNND_MAX(call->n_threads, 1); thread++)
		held_by(call, thread)->block = SIZE_MAX;
	xnnd_call_tasks(call, run_share, call, s->n_blocks * s->n_groups * s->n_shares);
	return NULL;
}

/* Those of its products, which are what takes the time. */
static uint64_t count_winograd(const struct xnnd_call *call)
{
	struct setup s;

	lay_out(&s, call->params, &call->in[XNND_PACKED_X].shape);
	return 2 * s.n_tiles * (uint64_t)(s.w.n_inputs * s.w.out_step) *
	       (uint64_t)(count_points(&s.w.axes[0]) * count_points(&s.w.axes[1]));
}

const struct xnnd_op xnnd_op_winograd = {
	.name = "winograd",
	.min_inputs = 2,
	.max_inputs = XNND_PACKED_N_INPUTS,
	.params_size = sizeof(struct xnnd_winograd_params),
	.infer = infer_winograd,
	.prepare = prepare_winograd,
	.kernel = run_winograd,
	.flops = count_winograd,
};

/* Sets the cheapest forms, and returns their cost. */
static double choose_forms(struct xnnd_winograd_params *p, const struct xnnd_shape *x)
{
	struct xnnd_winograd_params tried = *p;
	double least = INFINITY;

	/* From 1, since the first pair of forms is the plain convolution. */
	for (size_t i = 1; i < XNND_COUNT(forms) * XNND_COUNT(forms); i++) {
		struct setup s;

		tried.forms[0] = (int32_t)(i / XNND_COUNT(forms));
		tried.forms[1] = (int32_t)(i % XNND_COUNT(forms));
		if (forms[tried.forms[0]].growth * forms[tried.forms[1]].growth > MAX_GROWTH || !lay_out(&s, &tried, x))
			continue;

		double cost = estimate_cost(&s);

		/* Of two that differ only in rounding, the first has the longer rows, and is a little faster. */
		if (cost < 0.999 * least) {
			least = cost;
			*p = tried;
		}
	}
	return least;
}

/* What @x would cost among many more, which share the transforms of the weights. */
static double cost_in_bulk(struct xnnd_winograd_params p, struct xnnd_shape x)
{
	x.dims[0] *= VARYING_IMAGES;
	return choose_forms(&p, &x) / VARYING_IMAGES;
}

/* From [O, height, width, I] to each group's panels of winograd.h, which are the same for all forms. */
static uint32_t build_panels(struct xnnd_builder *b, uint32_t weights, int64_t n_groups)
{
	const int64_t *dims = xnnd_build_shape(b, weights)->dims;
	int64_t width = (int64_t)panel_width(xnnd_winograd_kernels()), n = dims[0] / n_groups;
	struct xnnd_pad_params pad = { .mode = XNND_PAD_CONSTANT, .after[1] = XNND_ROUND_UP(n, width) - n };

	weights = xnnd_build_reshape(b, weights, &XNND_SHAPE(n_groups, n, dims[1] * dims[2], dims[3]));
	weights = xnnd_build_pad(b, weights, &pad, XNND_NO_VALUE);
	weights = xnnd_build_reshape(b, weights, &XNND_SHAPE(XNND_DIM_OPEN, width, dims[1] * dims[2], dims[3]));
	return xnnd_build_transpose(b, weights, (int[XNND_MAX_RANK]){ 0, 3, 2, 1 });
}

static struct xnnd_winograd_params params_of(const struct xnnd_conv_params *p, const struct xnnd_shape *result)
{
	return (struct xnnd_winograd_params){ xnnd_finish_clamp(p->min, p->max), xnnd_params_of_shape(result),
					      .window = p->window, .groups = p->groups };
}

double xnnd_winograd_cost(const struct xnnd_conv_params *p, const struct xnnd_shape *x, const struct xnnd_shape *result)
{
	struct xnnd_winograd_params params = params_of(p, result);

	return choose_forms(&params, x);
}

uint32_t xnnd_build_winograd(struct xnnd_builder *b, const struct xnnd_conv_params *p, const uint32_t *in,
			     const struct xnnd_shape *result, double budget)
{
	struct xnnd_winograd_params params = params_of(p, result);
	const struct xnnd_shape *x = xnnd_build_shape(b, in[0]);

	if (p->exact || !xnnd_build_is_constant(b, in[1]) || !xnnd_shape_count(result) ||
	    p->window.size[0] * p->window.size[1] == 1)
		return XNND_NO_VALUE;

	/* The caller's budget is for one group. */
	double allowed = COST_PER_BUDGET * budget * (double)p->groups, cost = choose_forms(&params, x);

	if (b->options.sizes_vary && cost < INFINITY)
		cost = cost_in_bulk(params, *x);
	if (cost > allowed)
		return XNND_NO_VALUE;
	return XNND_BUILD(b, &xnnd_op_winograd, &params, in[0], build_panels(b, in[1], p->groups), in[2]);
}
