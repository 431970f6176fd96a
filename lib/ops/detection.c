#include "lib/ops/detection.h"

#include <math.h>
#include <string.h>

#include "lib/ops/suppressor.h"

#define LANES 8

enum {
	ENCODINGS,
	SCORES,
	ANCHORS
};
enum {
	OUT_BOXES,
	OUT_CLASSES,
	OUT_SCORES,
	OUT_COUNT
};

struct detection {
	struct xnnd_candidate candidate;
	uint32_t label;
};

struct detector {
	const struct xnnd_call *call;
	const struct xnnd_detection_params *params;
	size_t n_anchors, row; /* the distance between two anchors' scores */
	const float *scores;   /* from the first class after the background */
	struct xnnd_suppressor suppressor;
	struct detection *best;	       /* over all classes */
	struct xnnd_candidate *labels; /* of one box */
};

static int infer_detection(const struct xnnd_call *call, struct xnnd_tensor *out, struct xnnd_error *err)
{
	const struct xnnd_detection_params *p = call->params;
	const struct xnnd_shape *encodings = &call->in[ENCODINGS].shape, *scores = &call->in[SCORES].shape;
	int64_t n = encodings->dims[1], rows = (int64_t)p->max_boxes * p->classes_per_box;

	if (call->in[ENCODINGS].dtype != XNND_F32 || call->in[SCORES].dtype != XNND_F32 ||
	    call->in[ANCHORS].dtype != XNND_F32)
		return xnnd_error_set(err, -EINVAL, "needs float32 or quantised inputs");
	if (p->n_classes < 1 || p->max_boxes < 1 || p->classes_per_box < 1 || (p->by_class && p->boxes_per_class < 1) ||
	    !(p->max_overlap > 0 && p->max_overlap <= 1))
		return xnnd_error_set(err, -EINVAL,
				      "its counts must be positive, and its overlap above 0 and at most 1");
	if (encodings->rank != 3 || encodings->dims[0] != 1 || encodings->dims[2] < 4 || scores->rank != 3 ||
	    scores->dims[0] != 1 || scores->dims[1] != n || scores->dims[2] < p->n_classes ||
	    scores->dims[2] - 1 > p->n_classes || !xnnd_shape_equal(&call->in[ANCHORS].shape, &XNND_SHAPE(n, 4)))
		return xnnd_error_set(err, -EINVAL,
				      "boxes %s, scores %s and anchors %s do not fit one picture and %d classes",
				      xnnd_shape_text(encodings).text, xnnd_shape_text(scores).text,
				      xnnd_shape_text(&call->in[ANCHORS].shape).text, p->n_classes);
	out[OUT_BOXES] = (struct xnnd_tensor){ XNND_F32, XNND_SHAPE(1, rows, 4), NULL };
	out[OUT_CLASSES] = out[OUT_SCORES] = (struct xnnd_tensor){ XNND_F32, XNND_SHAPE(1, rows), NULL };
	out[OUT_COUNT] = (struct xnnd_tensor){ XNND_F32, XNND_SHAPE(1), NULL };
	return 0;
}

static size_t heap_capacity(const struct xnnd_call *call)
{
	return (size_t)XNND_MAX(call->in[SCORES].shape.dims[1], call->in[SCORES].shape.dims[2]);
}

static size_t suppressor_bytes(const struct xnnd_call *call)
{
	const struct xnnd_detection_params *p = call->params;

	return xnnd_suppressor_bytes(heap_capacity(call), (size_t)p->max_boxes);
}

static int prepare_detection(const struct xnnd_call *call, struct xnnd_prepared *prepared)
{
	const struct xnnd_detection_params *p = call->params;

	prepared->scratch_bytes = suppressor_bytes(call) + (size_t)p->max_boxes * sizeof(struct detection) +
				  (size_t)p->classes_per_box * sizeof(struct xnnd_candidate);
	return 0;
}

static void offer(struct detector *d, size_t anchor, float score)
{
	if (score >= d->params->min_score)
		xnnd_suppressor_offer(&d->suppressor, anchor, score);
}

static struct xnnd_box decode(const void *detector, uint32_t anchor_index)
{
	const struct detector *d = detector;
	size_t index = anchor_index;
	const float *code =
		(const float *)d->call->src[ENCODINGS] + index * (size_t)d->call->in[ENCODINGS].shape.dims[2];
	const float *anchor = (const float *)d->call->src[ANCHORS] + index * 4, *scales = d->params->scales;
	float centre[2], half[2];

	for (int i = 0; i < 2; i++) {
		centre[i] = (float)((double)code[i] / scales[i] * anchor[i + 2] + anchor[i]);
		half[i] = (float)(0.5 * exp((double)code[i + 2] / scales[i + 2]) * anchor[i + 2]);
	}
	return (struct xnnd_box){ centre[0] - half[0], centre[1] - half[1], centre[0] + half[0], centre[1] + half[1] };
}

static void report(const struct detector *d, size_t row, uint32_t anchor, uint32_t label, float score)
{
	struct xnnd_box box = decode(d, anchor);

	memcpy((float *)d->call->dst[OUT_BOXES] + 4 * row, &box, sizeof(box));
	((float *)d->call->dst[OUT_CLASSES])[row] = (float)label;
	((float *)d->call->dst[OUT_SCORES])[row] = score;
}

/* In lanes, so that it vectorises. */
static float largest(const float *x, size_t n)
{
	float lanes[LANES], best = x[0];
	size_t i = 0;

	for (size_t lane = 0; lane < LANES; lane++)
		lanes[lane] = best;
	for (; i + LANES <= n; i += LANES)
		for (size_t lane = 0; lane < LANES; lane++)
			lanes[lane] = XNND_MAX(x[i + lane], lanes[lane]);
	for (; i < n; i++)
		best = XNND_MAX(x[i], best);
	for (size_t lane = 0; lane < LANES; lane++)
		best = XNND_MAX(lanes[lane], best);
	return best;
}

static size_t detect_by_best_class(struct detector *d)
{
	size_t n_classes = (size_t)d->params->n_classes, per_box = (size_t)d->params->classes_per_box;

	for (size_t i = 0; i < d->n_anchors; i++)
		offer(d, i, largest(d->scores + i * d->row, n_classes));

	size_t n_kept = xnnd_suppress(&d->suppressor, (size_t)d->params->max_boxes);

	for (size_t i = 0; i < n_kept; i++) {
		uint32_t anchor = d->suppressor.kept[i].index;

		for (size_t label = 0; label < n_classes; label++)
			xnnd_suppressor_offer(&d->suppressor, label, d->scores[anchor * d->row + label]);

		size_t n_labels = xnnd_suppressor_rank(&d->suppressor, per_box, d->labels);

		for (size_t rank = 0; rank < n_labels; rank++)
			report(d, i * per_box + rank, anchor, d->labels[rank].index, d->labels[rank].score);
	}
	return n_kept;
}

/* Merges from the back, in place. Among equal scores, the earlier class stays first. */
static size_t merge_kept(struct detector *d, size_t n_best, size_t n_kept, uint32_t label)
{
	const struct xnnd_candidate *kept = d->suppressor.kept;
	size_t limit = (size_t)d->params->max_boxes, total = n_best + n_kept;

	while (n_kept) {
		size_t to = n_best + n_kept - 1;
		bool old_is_last = n_best && d->best[n_best - 1].candidate.score < kept[n_kept - 1].score;
		struct detection last = old_is_last ? d->best[--n_best] : (struct detection){ kept[--n_kept], label };

		if (to < limit)
			d->best[to] = last;
	}
	return XNND_MIN(total, limit);
}

static size_t detect_by_class(struct detector *d)
{
	size_t n_best = 0, limit = (size_t)XNND_MIN(d->params->boxes_per_class, d->params->max_boxes);

	for (uint32_t label = 0; label < (uint32_t)d->params->n_classes; label++) {
		/* Once the list is full, a box that cannot enter it cannot suppress one that can. */
		float to_beat = n_best == (size_t)d->params->max_boxes ? d->best[n_best - 1].candidate.score : NAN;

		for (size_t i = 0; i < d->n_anchors; i++)
			if (!(d->scores[i * d->row + label] <= to_beat))
				offer(d, i, d->scores[i * d->row + label]);
		n_best = merge_kept(d, n_best, xnnd_suppress(&d->suppressor, limit), label);
	}
	for (size_t i = 0; i < n_best; i++)
		report(d, i, d->best[i].candidate.index, d->best[i].label, d->best[i].candidate.score);
	return n_best;
}

static const char *run_detection(const struct xnnd_call *call)
{
	const struct xnnd_shape *scores = &call->in[SCORES].shape;
	struct detector d = { call, call->params, (size_t)scores->dims[1], (size_t)scores->dims[2],
			      .suppressor.box_of = decode };

	d.scores = (const float *)call->src[SCORES] + (d.row - (size_t)d.params->n_classes);
	d.suppressor.context = &d;
	d.suppressor.max_overlap = d.params->max_overlap;
	xnnd_suppressor_init(&d.suppressor, call, call->scratch, heap_capacity(call), (size_t)d.params->max_boxes);
	d.best = (struct detection *)((char *)call->scratch + suppressor_bytes(call));
	d.labels = (struct xnnd_candidate *)(d.best + d.params->max_boxes);
	for (int k = 0; k < OUT_COUNT; k++)
		memset(call->dst[k], 0, xnnd_tensor_bytes(XNND_F32, &call->out[k].shape));
	*(float *)call->dst[OUT_COUNT] = (float)(d.params->by_class ? detect_by_class(&d) : detect_by_best_class(&d));
	return NULL;
}

static uint64_t detection_flops(const struct xnnd_call *call)
{
	const struct xnnd_detection_params *p = call->params;

	return xnnd_shape_count(&call->in[SCORES].shape) * (uint64_t)(p->by_class ? p->max_boxes : 1);
}

const struct xnnd_op xnnd_op_detection = {
	.name = "detection",
	.min_inputs = 3,
	.max_inputs = 3,
	.n_outputs = 4,
	.params_size = sizeof(struct xnnd_detection_params),
	.infer = infer_detection,
	.prepare = prepare_detection,
	.kernel = run_detection,
	.flops = detection_flops,
};
