/* boxes-pick.c: the operator that checks a detector's numbers, and picks the best boxes. */
#include <math.h>
#include <string.h>

#include "lib/ops/suppressor.h"
#include "lib/pipeline/boxes.h"

/* Quantisation can take a score a little past 0 or 1. */
#define SCORE_SLACK 0.05f
/* Centres that are fractions lie below the first. Few in pixels lie below the second, in the picture's very corner. */
#define MAX_FRACTION 1.5
#define MIN_PIXELS 3.0
/* No offset within a cell, and no logarithm of a size, comes near this. */
#define MAX_IN_CELLS 8.0
/* The mean distance between a decoded box's centre and its cell, as a fraction. Offsets would give about 0.3. */
#define MAX_DISTANCE_FROM_CELL 0.1

struct picker {
	const struct xnnd_pick_params *params;
	const float *boxes, *scores, *classes, *cells;
	size_t n_rows, n_columns;
	enum xnnd_box_units units;
	struct xnnd_suppressor suppressor;
	struct xnnd_candidate *candidates; /* an index is that of a score */
	size_t n_candidates;
};

static bool has_rows(const struct xnnd_tensor *optional, int rank, int64_t n)
{
	return !optional->dtype || (optional->shape.rank == rank && optional->shape.dims[0] == n);
}

static int infer_pick(const struct xnnd_call *call, struct xnnd_tensor *out, struct xnnd_error *err)
{
	const struct xnnd_pick_params *params = call->params;
	const struct xnnd_tensor *in = call->in;
	int64_t n = in[XNND_PICK_BOXES].shape.dims[0], k = in[XNND_PICK_SCORES].shape.dims[1];
	bool fits = xnnd_shape_equal(&in[XNND_PICK_BOXES].shape, &XNND_SHAPE(n, 4)) && params->limit > 0;

	for (int i = 0; i < XNND_N_PICK_INPUTS; i++)
		fits &= !in[i].dtype || in[i].dtype == XNND_F32;
	fits &= has_rows(&in[XNND_PICK_SCORES], 2, n) && k > 0 && k <= XNND_MAX_BOX_CLASSES;
	fits &= in[XNND_PICK_CLASSES].dtype ? has_rows(&in[XNND_PICK_CLASSES], 1, n) && k == 1 : !params->may_swap;
	fits &= !in[XNND_PICK_COUNT].dtype || xnnd_shape_count(&in[XNND_PICK_COUNT].shape) == 1;
	fits &= !in[XNND_PICK_CELLS].dtype || xnnd_shape_equal(&in[XNND_PICK_CELLS].shape, &XNND_SHAPE(n, 3));
	fits &= !in[XNND_PICK_LOGITS].dtype ||
		(has_rows(&in[XNND_PICK_LOGITS], 2, n) && in[XNND_PICK_LOGITS].shape.dims[1] > 0);
	if (!fits || params->units == XNND_BOX_CELLS)
		return xnnd_error_set(err, -EINVAL, "boxes %s and scores %s do not fit each other",
				      xnnd_shape_text(&in[XNND_PICK_BOXES].shape).text,
				      xnnd_shape_text(&in[XNND_PICK_SCORES].shape).text);
	out[0] = (struct xnnd_tensor){ XNND_F32, XNND_SHAPE(params->limit, XNND_BOX_COLUMNS), NULL };
	out[1] = (struct xnnd_tensor){ .dtype = XNND_I64 };
	return 0;
}

static size_t count_scores(const struct xnnd_call *call)
{
	return xnnd_shape_count(&call->in[XNND_PICK_SCORES].shape);
}

static size_t suppressor_bytes(const struct xnnd_call *call)
{
	return xnnd_suppressor_bytes(count_scores(call), (size_t)call->out[0].shape.dims[0]);
}

static int prepare_pick(const struct xnnd_call *call, struct xnnd_prepared *prepared)
{
	prepared->scratch_bytes = suppressor_bytes(call) + count_scores(call) * sizeof(struct xnnd_candidate);
	return 0;
}

static size_t row_of(const struct picker *p, uint32_t index)
{
	return index / p->n_columns;
}

static float class_of(const struct picker *p, uint32_t index)
{
	return p->classes ? fabsf(roundf(p->classes[index])) : (float)(index % p->n_columns);
}

static bool is_padding(const float *classes, size_t row)
{
	return classes && !(classes[row] > -0.5f);
}

/* In both of these, a NaN passes. It is never picked. */
static bool are_scores(const struct picker *p, const float *scores, const float *classes)
{
	for (size_t i = 0; i < p->n_rows * p->n_columns; i++)
		if ((scores[i] < -SCORE_SLACK || scores[i] > 1 + SCORE_SLACK) && !is_padding(classes, i))
			return false;
	return true;
}

static bool are_classes(const struct picker *p, const float *classes, float slack)
{
	for (size_t i = 0; classes && i < p->n_rows; i++) {
		if (is_padding(classes, i))
			continue;
		if (classes[i] > XNND_MAX_BOX_CLASSES ||
		    fabsf(classes[i] - (float)(int32_t)(classes[i] + 0.5f)) > slack)
			return false;
	}
	return true;
}

static void settle_order(struct picker *p)
{
	const float *scores = p->scores, *classes = p->classes;

	if (are_scores(p, scores, classes) && are_classes(p, classes, 0))
		return;
	if (are_scores(p, classes, scores) && are_classes(p, scores, 0)) {
		p->scores = classes;
		p->classes = scores;
	}
}

/* The box of a score, in the model's own units, or in pixels if those are cells. */
static struct xnnd_box box_of(const void *picker, uint32_t index)
{
	const struct picker *p = picker;
	const float *v = p->boxes + 4 * row_of(p, index);
	float x = v[0], y = v[1], width = v[2], height = v[3];

	if (p->params->form == XNND_BOX_CORNERS)
		return (struct xnnd_box){ .left = v[0], .top = v[1], .right = v[2], .bottom = v[3] };
	if (p->params->form == XNND_BOX_CORNERS_Y_FIRST)
		return (struct xnnd_box){ .top = v[0], .left = v[1], .bottom = v[2], .right = v[3] };
	if (p->units == XNND_BOX_CELLS) {
		const float *cell = p->cells + 3 * row_of(p, index);

		x = (x + cell[0]) * cell[2];
		y = (y + cell[1]) * cell[2];
		width = expf(width) * cell[2];
		height = expf(height) * cell[2];
	}
	return (struct xnnd_box){ y - height / 2, x - width / 2, y + height / 2, x + width / 2 };
}

static bool is_inside_out(struct xnnd_box box)
{
	return box.right < box.left || box.bottom < box.top;
}

/* Centres and sizes that are read as corners make most boxes so, as do offsets from anchors. Corners make none. */
static bool are_often_inside_out(const struct picker *p)
{
	size_t n_used = 0, n_inside_out = 0;

	for (uint32_t row = 0; p->params->form != XNND_BOX_CENTRED && row < p->n_rows; row++) {
		uint32_t index = row * (uint32_t)p->n_columns;

		if (p->scores[index] > 0 && !is_padding(p->classes, row)) {
			n_used++;
			n_inside_out += is_inside_out(box_of(p, index));
		}
	}
	return 3 * n_inside_out > n_used;
}

/* Where most boxes hold nothing, a softmax model says so in its last column, and a sigmoid model by logits below 0. */
static bool look_like_sigmoid_logits(const struct xnnd_tensor *tensor, const float *logits)
{
	size_t n_rows = (size_t)tensor->shape.dims[0], n_columns = (size_t)tensor->shape.dims[1], n_alike = 0;

	for (size_t row = 0; row < n_rows; row++, logits += n_columns) {
		float best = logits[0];

		for (size_t i = 1; i < n_columns; i++)
			best = XNND_MAX(logits[i], best);
		n_alike += best < 0 && logits[n_columns - 1] < best;
	}
	return 2 * n_alike > n_rows;
}

static const char *check_numbers(const struct picker *p, const struct xnnd_call *call)
{
	const float *logits = call->src[XNND_PICK_LOGITS];

	if (!are_scores(p, p->scores, p->classes))
		return "a score is not between 0 and 1; check \"format\", and set \"classes\" if other numbers follow "
		       "those";
	if (!are_classes(p, p->classes, p->params->class_slack))
		return "a class is not a whole number; check \"format\", and set \"classes\" if each has its own score";
	if (are_often_inside_out(p))
		return "many boxes end before they begin, so their numbers are not corners; check \"format\"";
	if (logits && look_like_sigmoid_logits(&call->in[XNND_PICK_LOGITS], logits))
		return "these logits are not those of a softmax with \"no object\" last; set \"format\" to \"rtdetr\"";
	return NULL;
}

static void find_candidates(struct picker *p)
{
	for (uint32_t i = 0; i < p->n_rows * p->n_columns; i++) {
		if (!(p->scores[i] >= p->params->min_score && p->scores[i] > 0) || is_padding(p->classes, i))
			continue;

		const float *v = p->boxes + 4 * row_of(p, i);

		if (isfinite(v[0] + v[1] + v[2] + v[3]))
			p->candidates[p->n_candidates++] = (struct xnnd_candidate){ .index = i };
	}
}

/* YOLOX may be exported with its decoding or without. */
static enum xnnd_box_units find_units_on_grid(const struct picker *p)
{
	double largest = 0, across = 0, distance = 0;

	for (size_t i = 0; i < p->n_candidates; i++) {
		const float *v = p->boxes + 4 * row_of(p, p->candidates[i].index);

		largest += fmaxf(fmaxf(v[0], v[1]), fmaxf(v[2], v[3]));
	}
	if (largest > MAX_IN_CELLS * (double)p->n_candidates)
		return XNND_BOX_PIXELS;
	for (size_t row = 0; row < p->n_rows; row++) {
		const float *cell = p->cells + 3 * row;

		across += p->boxes[4 * row];
		distance += fabsf(p->boxes[4 * row] - (cell[0] + 0.5f) * cell[2] / p->params->width);
	}
	if (across > MAX_IN_CELLS * (double)p->n_rows)
		return XNND_BOX_PIXELS; /* the candidates are small, and in the picture's corner */
	return distance < MAX_DISTANCE_FROM_CELL * (double)p->n_rows ? XNND_BOX_FRACTIONS : XNND_BOX_CELLS;
}

static bool are_all_fractions(const struct picker *p)
{
	for (size_t i = 0; i < 4 * p->n_rows; i++)
		if (p->boxes[i] < -SCORE_SLACK || p->boxes[i] > MAX_FRACTION)
			return false;
	return true;
}

/* By the candidates' centres, since a box may be far larger than the picture. */
static enum xnnd_box_units find_units(const struct picker *p)
{
	double sum = 0;

	if (p->cells && p->params->is_yolox)
		return find_units_on_grid(p);
	if (p->cells && p->n_candidates && !are_all_fractions(p) && find_units_on_grid(p) == XNND_BOX_CELLS)
		return XNND_BOX_CELLS;
	for (size_t i = 0; i < p->n_candidates; i++) {
		struct xnnd_box box = box_of(p, p->candidates[i].index);

		sum += fmaxf(box.left + box.right, box.top + box.bottom) / 2;
	}
	if (sum <= MAX_FRACTION * (double)p->n_candidates)
		return XNND_BOX_FRACTIONS;
	return sum >= MIN_PIXELS * (double)p->n_candidates ? XNND_BOX_PIXELS : XNND_BOX_UNITS_UNKNOWN;
}

/* Leaves the candidates that no better one of their class overlaps. Ranking them by class puts each class in a run. */
static void suppress_by_class(struct picker *p)
{
	struct xnnd_suppressor *s = &p->suppressor;
	struct xnnd_candidate *all = p->candidates;
	size_t n_left = 0;

	for (size_t i = 0; i < p->n_candidates; i++)
		xnnd_suppressor_offer(s, all[i].index, class_of(p, all[i].index));
	xnnd_suppressor_rank(s, p->n_candidates, all);
	for (size_t i = 0; i < p->n_candidates; i++) {
		xnnd_suppressor_offer(s, all[i].index, p->scores[all[i].index]);
		if (i + 1 < p->n_candidates && all[i + 1].score == all[i].score)
			continue;

		size_t n_kept = xnnd_suppress(s, (size_t)p->params->limit);

		memcpy(all + n_left, s->kept, n_kept * sizeof(*all));
		n_left += n_kept;
	}
	p->n_candidates = n_left;
}

static float fraction(float position, float length)
{
	return fminf(fmaxf(position / length, 0), 1);
}

static size_t write_best(struct picker *p, float *rows)
{
	float width = p->units == XNND_BOX_FRACTIONS ? 1 : p->params->width;
	float height = p->units == XNND_BOX_FRACTIONS ? 1 : p->params->height;

	for (size_t i = 0; i < p->n_candidates; i++)
		xnnd_suppressor_offer(&p->suppressor, p->candidates[i].index, p->scores[p->candidates[i].index]);

	size_t n_best = xnnd_suppressor_rank(&p->suppressor, (size_t)p->params->limit, p->candidates);

	for (size_t i = 0; i < n_best; i++, rows += XNND_BOX_COLUMNS) {
		struct xnnd_box box = box_of(p, p->candidates[i].index);

		rows[0] = fraction(box.left, width);
		rows[1] = fraction(box.top, height);
		rows[2] = fraction(box.right, width);
		rows[3] = fraction(box.bottom, height);
		rows[4] = p->candidates[i].score;
		rows[5] = class_of(p, p->candidates[i].index);
	}
	return n_best;
}

static const char *run_pick(const struct xnnd_call *call)
{
	const struct xnnd_pick_params *params = call->params;
	const float *count = call->src[XNND_PICK_COUNT];
	struct picker p = {
		.params = params,
		.boxes = call->src[XNND_PICK_BOXES],
		.scores = call->src[XNND_PICK_SCORES],
		.classes = call->src[XNND_PICK_CLASSES],
		.cells = call->src[XNND_PICK_CELLS],
		.n_rows = (size_t)call->in[XNND_PICK_SCORES].shape.dims[0],
		.n_columns = (size_t)call->in[XNND_PICK_SCORES].shape.dims[1],
		.units = params->units,
		.suppressor = { .box_of = box_of, .context = &p, .max_overlap = params->max_overlap },
		.candidates = (struct xnnd_candidate *)((char *)call->scratch + suppressor_bytes(call)),
	};

	if (count && !(*count >= (float)p.n_rows))
		p.n_rows = *count > 0 ? (size_t)roundf(*count) : 0;
	if (params->may_swap)
		settle_order(&p);

	const char *fault = check_numbers(&p, call);

	if (fault)
		return fault;
	find_candidates(&p);
	if (p.units == XNND_BOX_UNITS_UNKNOWN)
		p.units = find_units(&p);
	if (p.units == XNND_BOX_UNITS_UNKNOWN)
		return "the boxes could be in \"pixels\" or in \"fractions\"; set \"units\"";
	if (p.units == XNND_BOX_CELLS && !params->is_yolox)
		return "the boxes look like offsets from the cells of a grid; set \"format\" to \"yolox\", or else set "
		       "\"units\"";
	if (p.units != XNND_BOX_FRACTIONS && !(params->width > 0 && params->height > 0))
		return "the boxes are in pixels, but no file before them takes a picture; check \"units\"";
	xnnd_suppressor_init(&p.suppressor, call, call->scratch, count_scores(call), (size_t)params->limit);
	if (params->max_overlap < 1)
		suppress_by_class(&p);
	memset(call->dst[0], 0, xnnd_tensor_bytes(XNND_F32, &call->out[0].shape));
	*(int64_t *)call->dst[1] = (int64_t)write_best(&p, call->dst[0]);
	return NULL;
}

/* Few of the scores pass, and it is mostly their comparison that takes the time. */
static uint64_t pick_flops(const struct xnnd_call *call)
{
	return 16 * (uint64_t)count_scores(call);
}

const struct xnnd_op xnnd_op_pick_boxes = {
	.name = "pick_boxes",
	.min_inputs = 2,
	.max_inputs = XNND_N_PICK_INPUTS,
	.n_outputs = 2,
	.params_size = sizeof(struct xnnd_pick_params),
	.infer = infer_pick,
	.prepare = prepare_pick,
	.kernel = run_pick,
	.flops = pick_flops,
};
