/* The stages that carry rows from block to block: window and overlap_add. */
#include <inttypes.h>

#include "lib/ops/elementwise.h"
#include "lib/ops/movement.h"
#include "lib/ops/pad.h"
#include "lib/pipeline/op.h"

/* Frames that one sample may lie in. Each costs a node, and models use 2 to 8. */
#define MAX_OVERLAP 256

enum {
	WINDOW_LENGTH,
	WINDOW_AXIS,
	WINDOW_START
};

enum {
	START_SILENCE,
	START_ZEROS
};

static const char *const starts[] = { [START_SILENCE] = "silence", [START_ZEROS] = "zeros", NULL };

/* The last row that a block of silence gives. It is stored, so that no plan keeps the nodes that made it. */
static uint32_t build_silent_row(struct xnnd_builder *b, uint32_t silence, int axis)
{
	if (!xnnd_build_is_constant(b, silence))
		return xnnd_build_fail(
			b, -ENOTSUP,
			"what the stages before it make of silence is not fixed; give it \"start\": \"zeros\"");

	uint32_t row = xnnd_build_narrow(b, silence, axis, xnnd_build_shape(b, silence)->dims[axis] - 1, 1);
	const void *data = xnnd_build_data(b, row);

	return data ? xnnd_build_constant(b, XNND_F32, xnnd_build_shape(b, row), data) : XNND_NO_VALUE;
}

static uint32_t build_window(struct xnnd_builder *b, const struct xnnd_pipeline_call *call)
{
	const struct xnnd_pipeline_setting *settings = call->settings;
	struct xnnd_shape shape = xnnd_pipeline_shape(b, call->in[0], call->n_leading);
	int64_t length = (int64_t)settings[WINDOW_LENGTH].number;
	/* Features have their frames before their last axis. */
	int usual_axis = call->before.content == XNND_PIPELINE_SIGNAL || shape.rank < 2 ? -1 : -2;
	int axis = xnnd_build_axis(
		b, settings[WINDOW_AXIS].is_given ? (int64_t)settings[WINDOW_AXIS].number : usual_axis, shape.rank);

	if (!xnnd_build_ok(b))
		return XNND_NO_VALUE;
	if (shape.dims[axis] > length || shape.dims[axis] == 0) {
		struct xnnd_shape window = shape;

		window.dims[axis] = length;
		return xnnd_build_fail(b, -EINVAL, "a window of %s cannot hold the %s that each block brings",
				       xnnd_shape_text(&window).text, xnnd_shape_text(&shape).text);
	}

	uint32_t start = XNND_NO_VALUE;

	if (settings[WINDOW_START].number == START_SILENCE)
		start = build_silent_row(b, call->silence, axis);
	return xnnd_pipeline_remember(b, call->in[0], call->n_leading, axis, length - shape.dims[axis], start);
}

static int describe_window(const struct xnnd_pipeline_setting *settings XNND_UNUSED, struct xnnd_pipeline_flow *flow,
			   struct xnnd_error *err XNND_UNUSED)
{
	if (flow->content != XNND_PIPELINE_SPECTRUM) /* samples now repeat from block to block */
		flow->content = XNND_PIPELINE_FEATURES;
	return 0;
}

const struct xnnd_pipeline_op xnnd_pipeline_op_window = {
	.name = "window",
	.flags = XNND_PIPELINE_REMEMBERS | XNND_PIPELINE_SLIDES | XNND_PIPELINE_READS_SILENCE,
	.keys = {
		[WINDOW_LENGTH] = { "length", XNND_PIPELINE_INTEGER, 1, XNND_PIPELINE_MAX_LENGTH, .is_required = true },
		[WINDOW_AXIS] = { "axis", XNND_PIPELINE_INTEGER, -XNND_MAX_RANK, XNND_MAX_RANK - 1 },
		[WINDOW_START] = { "start", XNND_PIPELINE_CHOICE, .words = starts },
	},
	.describe = describe_window,
	.build = build_window,
};

int xnnd_pipeline_describe_overlap(int64_t size, int64_t hop, struct xnnd_pipeline_flow *flow, struct xnnd_error *err)
{
	if (size < hop || size > MAX_OVERLAP * hop)
		return xnnd_error_set(err, -EINVAL,
				      "frames of %" PRId64
				      " samples must be 1 to %d times as long as their hop of %" PRId64,
				      size, MAX_OVERLAP, hop);
	flow->latency += (uint32_t)(size - hop);
	flow->content = XNND_PIPELINE_SIGNAL;
	return 0;
}

/* Each frame is cut into hops. Part k of a frame belongs to the samples that the frame k later completes. */
uint32_t xnnd_pipeline_overlap_add(struct xnnd_builder *b, uint32_t frames, int n_leading, int64_t hop)
{
	if (!xnnd_build_ok(b))
		return XNND_NO_VALUE;

	struct xnnd_shape shape = xnnd_pipeline_shape(b, frames, n_leading);
	int time = shape.rank - 2, last = n_leading + shape.rank - 1;
	int64_t n_frames = shape.dims[time], size = shape.dims[time + 1];
	int64_t n_parts = XNND_DIV_UP(size, hop);
	struct xnnd_pad_params whole_parts = { .mode = XNND_PAD_CONSTANT };
	uint32_t sum = XNND_NO_VALUE;

	whole_parts.after[last] = n_parts * hop - size;
	frames = xnnd_build_pad(b, frames, &whole_parts, XNND_NO_VALUE);
	frames = xnnd_pipeline_remember(b, frames, n_leading, time, n_parts - 1, XNND_NO_VALUE);
	for (int64_t k = 0; k < n_parts; k++) {
		uint32_t earlier = xnnd_build_narrow(b, frames, last - 1, n_parts - 1 - k, n_frames);
		uint32_t part = xnnd_build_narrow(b, earlier, last, k * hop, hop);

		sum = sum ? xnnd_build_binary(b, XNND_ADD, sum, part) : part;
	}
	shape.rank--;
	shape.dims[time] = n_frames * hop;
	return xnnd_pipeline_reshape(b, sum, n_leading, &shape);
}

enum {
	OVERLAP_SIZE,
	OVERLAP_HOP
};

static int64_t overlap_hop(const struct xnnd_pipeline_setting *settings, const struct xnnd_pipeline_flow *flow)
{
	if (settings[OVERLAP_HOP].is_given)
		return (int64_t)settings[OVERLAP_HOP].number;
	return flow->stft.size ? flow->stft.hop : flow->block;
}

static int64_t overlap_size(const struct xnnd_pipeline_setting *settings, const struct xnnd_pipeline_flow *flow)
{
	return settings[OVERLAP_SIZE].is_given ? (int64_t)settings[OVERLAP_SIZE].number : flow->stft.size;
}

static int describe_overlap_add(const struct xnnd_pipeline_setting *settings, struct xnnd_pipeline_flow *flow,
				struct xnnd_error *err)
{
	if (!overlap_size(settings, flow))
		return xnnd_error_set(err, -EINVAL, "it needs \"size\", since no stft comes before it");
	if (!overlap_hop(settings, flow))
		return xnnd_error_set(err, -EINVAL, "it needs \"hop\", or \"audio\" settings with a \"block\"");
	return xnnd_pipeline_describe_overlap(overlap_size(settings, flow), overlap_hop(settings, flow), flow, err);
}

static uint32_t build_overlap_add(struct xnnd_builder *b, const struct xnnd_pipeline_call *call)
{
	int64_t hop = overlap_hop(call->settings, &call->before);
	/* With audio settings the frames must fill the block, or the signal would change its speed. */
	int64_t n_frames =
		call->before.block && call->before.block % hop == 0 ? call->before.block / hop : XNND_DIM_OPEN;
	struct xnnd_shape wanted = XNND_SHAPE(XNND_DIM_OPEN, n_frames, overlap_size(call->settings, &call->before));
	uint32_t frames = xnnd_pipeline_fit(b, call->in[0], call->n_leading, &wanted, "it");

	return xnnd_pipeline_overlap_add(b, frames, call->n_leading, hop);
}

const struct xnnd_pipeline_op xnnd_pipeline_op_overlap_add = {
	.name = "overlap_add",
	.flags = XNND_PIPELINE_REMEMBERS,
	.keys = {
		[OVERLAP_SIZE] = { "size", XNND_PIPELINE_INTEGER, 1, XNND_PIPELINE_MAX_LENGTH },
		[OVERLAP_HOP] = { "hop", XNND_PIPELINE_INTEGER, 1, XNND_PIPELINE_MAX_LENGTH },
	},
	.describe = describe_overlap_add,
	.build = build_overlap_add,
};
