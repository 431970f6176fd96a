#include "lib/ops/suppress.h"

#include <float.h>
#include <math.h>
#include <string.h>

#include "lib/ops/elementwise.h"
#include "lib/ops/suppressor.h"

enum {
	BOXES,
	SCORES,
	LIMIT,
	MAX_OVERLAP,
	MIN_SCORE,
	SOFTNESS,
	N_INPUTS
};

struct suppress_params {
	int32_t most; /* for each class */
	int32_t is_centred, is_inclusive, pads;
};

static int infer_suppress(const struct xnnd_call *call, struct xnnd_tensor *out, struct xnnd_error *err)
{
	const struct suppress_params *params = call->params;
	const struct xnnd_shape *boxes = &call->in[BOXES].shape, *scores = &call->in[SCORES].shape;

	if (call->in[BOXES].dtype != XNND_F32 || call->in[SCORES].dtype != XNND_F32)
		return xnnd_error_set(err, -EINVAL, "needs float32 boxes and scores");
	if (scores->rank != 3 || !xnnd_shape_equal(boxes, &XNND_SHAPE(scores->dims[0], scores->dims[2], 4)) ||
	    params->most < 0 || params->most > scores->dims[2])
		return xnnd_error_set(err, -EINVAL, "boxes %s and scores %s do not fit", xnnd_shape_text(boxes).text,
				      xnnd_shape_text(scores).text);
	for (int i = LIMIT; i < N_INPUTS; i++)
		if (xnnd_shape_count(&call->in[i].shape) != 1)
			return xnnd_error_set(err, -EINVAL, "a limit or a threshold is not one number");

	int64_t n_rows = scores->dims[0] * scores->dims[1] * params->most;

	out[XNND_SUPPRESS_ROWS] = (struct xnnd_tensor){ XNND_I64, XNND_SHAPE(n_rows, 3), NULL };
	out[XNND_SUPPRESS_SCORES] = (struct xnnd_tensor){ XNND_F32, XNND_SHAPE(n_rows), NULL };
	out[XNND_SUPPRESS_COUNT] = (struct xnnd_tensor){ .dtype = XNND_I64 };
	return 0;
}

static int prepare_suppress(const struct xnnd_call *call, struct xnnd_prepared *prepared)
{
	const struct suppress_params *params = call->params;

	prepared->scratch_bytes = xnnd_suppressor_bytes((size_t)call->in[SCORES].shape.dims[2], (size_t)params->most);
	return 0;
}

static struct xnnd_box box_of_corners(const void *boxes, uint32_t index)
{
	const float *x = (const float *)boxes + (size_t)4 * index;

	return (struct xnnd_box){ XNND_MIN(x[0], x[2]), XNND_MIN(x[1], x[3]), XNND_MAX(x[0], x[2]),
				  XNND_MAX(x[1], x[3]) };
}

static struct xnnd_box box_of_centre(const void *boxes, uint32_t index)
{
	const float *x = (const float *)boxes + (size_t)4 * index;

	return (struct xnnd_box){ x[1] - x[3] / 2, x[0] - x[2] / 2, x[1] + x[3] / 2, x[0] + x[2] / 2 };
}

static double number_of(const struct xnnd_call *call, int input)
{
	return call->in[input].dtype ? xnnd_element_get(call->in[input].dtype, call->src[input], 0) : 0;
}

static void offer_line(const struct xnnd_call *call, struct xnnd_suppressor *s, size_t line)
{
	size_t n_boxes = (size_t)call->in[SCORES].shape.dims[2];
	const float *scores = (const float *)call->src[SCORES] + line * n_boxes;
	bool takes_all = !call->in[MIN_SCORE].dtype;

	for (size_t i = 0; i < n_boxes; i++)
		if (takes_all || scores[i] > s->min_score)
			xnnd_suppressor_offer(s, i, scores[i]);
}

static const char *run_suppress(const struct xnnd_call *call)
{
	const struct suppress_params *params = call->params;
	const int64_t *dims = call->in[SCORES].shape.dims;
	double limit = XNND_MIN(number_of(call, LIMIT), params->most);
	int64_t *rows = call->dst[XNND_SUPPRESS_ROWS];
	float *scores = call->dst[XNND_SUPPRESS_SCORES];
	size_t n_rows = 0, most_rows = (size_t)call->out[XNND_SUPPRESS_SCORES].shape.dims[0];
	struct xnnd_suppressor s = { .box_of = params->is_centred ? box_of_centre : box_of_corners,
				     .max_overlap = (float)number_of(call, MAX_OVERLAP),
				     .softness = (float)number_of(call, SOFTNESS),
				     .min_score = (float)number_of(call, MIN_SCORE) };

	if (params->is_inclusive)
		s.max_overlap = s.max_overlap > 0 ? nextafterf(s.max_overlap, 0) : -FLT_MIN;
	if (most_rows)
		xnnd_suppressor_init(&s, call, call->scratch, (size_t)dims[2], (size_t)params->most);
	for (int64_t line = 0; most_rows && limit >= 1 && line < dims[0] * dims[1]; line++) {
		s.context = (const float *)call->src[BOXES] + line / dims[1] * dims[2] * 4;
		offer_line(call, &s, (size_t)line);

		size_t n_kept = xnnd_suppress(&s, (size_t)limit);

		for (size_t i = 0; i < n_kept; i++, n_rows++) {
			memcpy(rows + 3 * n_rows, (int64_t[]){ line / dims[1], line % dims[1], s.kept[i].index },
			       3 * sizeof(*rows));
			scores[n_rows] = s.kept[i].score;
		}
	}
	if (params->pads && n_rows < most_rows) {
		memset(rows + 3 * n_rows, 0, 3 * (most_rows - n_rows) * sizeof(*rows));
		memset(scores + n_rows, 0, (most_rows - n_rows) * sizeof(*scores));
	}
	*(int64_t *)call->dst[XNND_SUPPRESS_COUNT] = (int64_t)n_rows;
	return NULL;
}

static uint64_t suppress_flops(const struct xnnd_call *call)
{
	const struct suppress_params *params = call->params;

	return xnnd_shape_count(&call->in[SCORES].shape) * (uint64_t)XNND_MAX(params->most, 1);
}

static const struct xnnd_op op_suppress = {
	.name = "suppress",
	.min_inputs = 2,
	.max_inputs = N_INPUTS,
	.n_outputs = XNND_N_SUPPRESS_RESULTS,
	.params_size = sizeof(struct suppress_params),
	.infer = infer_suppress,
	.prepare = prepare_suppress,
	.kernel = run_suppress,
	.flops = suppress_flops,
};

void xnnd_build_suppress(struct xnnd_builder *b, uint32_t boxes, uint32_t scores,
			 const struct xnnd_suppress_options *options, uint32_t out[XNND_N_SUPPRESS_RESULTS])
{
	const struct xnnd_shape *shape = xnnd_build_shape(b, scores);
	struct suppress_params params = { shape->rank == 3 ? (int32_t)shape->dims[2] : 0, options->is_centred,
					  options->is_inclusive, options->pads };
	uint32_t in[N_INPUTS] = { xnnd_build_cast(b, boxes, XNND_F32),
				  xnnd_build_cast(b, scores, XNND_F32),
				  options->limit,
				  options->max_overlap,
				  options->min_score,
				  options->softness };
	double limit = 0;

	if ((!options->limit || xnnd_build_match_scalar(b, options->limit, &limit)) && limit < params.most)
		params.most = limit > 0 ? (int32_t)limit : 0;
	xnnd_build_node(b, &op_suppress, &params, in, N_INPUTS, out, XNND_N_SUPPRESS_RESULTS);
}
