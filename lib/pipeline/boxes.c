/* The stage boxes: its keys, and the inputs that it gives to a detector. */
#include "lib/pipeline/boxes.h"

#include "lib/ops/counted.h"
#include "lib/ops/movement.h"

#define MAX_LIMIT 10000
#define MAX_ANCHOR 65536

static const char *const formats[] = {
	[XNND_BOXES_SSD] = "ssd",	  [XNND_BOXES_YOLO] = "yolo",	    [XNND_BOXES_YOLOV5] = "yolov5",
	[XNND_BOXES_YOLOV8] = "yolov8",	  [XNND_BOXES_YOLOV10] = "yolov10", [XNND_BOXES_YOLOX] = "yolox",
	[XNND_BOXES_YOLONAS] = "yolonas", [XNND_BOXES_DETR] = "detr",	    [XNND_BOXES_RTDETR] = "rtdetr",
	[XNND_BOXES_DFINE] = "dfine",	  [XNND_BOXES_RFDETR] = "rfdetr",   NULL,
};

static const char *const units[] = { [XNND_BOX_FRACTIONS] = "fractions", [XNND_BOX_PIXELS] = "pixels", NULL };

static const char *const orders[] = { [XNND_BOX_CORNERS] = "xy", [XNND_BOX_CORNERS_Y_FIRST] = "yx", NULL };

/* Ones say that all of the picture counts, and that its sides are 1 long, which makes the boxes fractions. */
static const char *const supplied[] = { "pixel_mask", "orig_target_sizes", NULL };

struct size {
	int64_t height, width;
	bool has_channels_last;
};

static bool is_channel_count(int64_t length)
{
	return length == 1 || length == 3 || length == 4;
}

/* Zeros unless @x is [batch,] height, width, channels, or [batch,] channels, height, width. */
static struct size measure_picture(const struct xnnd_builder *b, uint32_t x)
{
	const struct xnnd_shape *shape = xnnd_build_shape(b, x);

	if (shape->rank != 3 && shape->rank != 4)
		return (struct size){ 0 };

	const int64_t *dims = &shape->dims[shape->rank - 3];

	if (is_channel_count(dims[2]))
		return (struct size){ dims[0], dims[1], true };
	return is_channel_count(dims[0]) ? (struct size){ dims[1], dims[2], false } : (struct size){ 0 };
}

static uint32_t supply_ones(struct xnnd_builder *b, uint32_t picture, enum xnnd_dtype dtype,
			    const struct xnnd_shape *declared)
{
	struct size size = measure_picture(b, picture);
	struct xnnd_shape shape = *declared;

	if (shape.rank < 1)
		return xnnd_build_fail(b, -EINVAL, "the file gives no shape for its mask or its sizes");

	int last = shape.rank - 1;

	if (shape.dims[last] == XNND_DIM_OPEN)
		shape.dims[last] = shape.rank > 2 ? size.width : 2;
	if (shape.rank > 2 && shape.dims[last - 1] == XNND_DIM_OPEN)
		shape.dims[last - 1] = size.height;
	for (int axis = 0; axis < last; axis++)
		if (shape.dims[axis] == XNND_DIM_OPEN)
			shape.dims[axis] = 1;
	return xnnd_build_full(b, dtype, &shape, 1);
}

static int describe_boxes(const struct xnnd_pipeline_setting *settings, struct xnnd_pipeline_flow *flow,
			  struct xnnd_error *err)
{
	const struct xnnd_pipeline_setting *anchors = &settings[XNND_BOXES_ANCHORS];

	if (anchors->is_given && settings[XNND_BOXES_FORMAT].number != XNND_BOXES_YOLOV5)
		return xnnd_error_set(err, -EINVAL,
				      "\"anchors\" need the \"format\" \"yolov5\", which is also YOLOv7's");
	if (anchors->n_numbers % 2)
		return xnnd_error_set(err, -EINVAL, "\"anchors\" must be pairs of a width and a height");
	if (flow->block)
		return xnnd_error_set(err, -EINVAL, "it cannot go with \"audio\" settings");
	flow->content = XNND_PIPELINE_FEATURES;
	return 0;
}

static uint32_t build_boxes(struct xnnd_builder *b, const struct xnnd_pipeline_call *call)
{
	const struct xnnd_pipeline_setting *settings = call->settings;
	const struct xnnd_shape *input = xnnd_build_shape(b, call->model_input);
	struct size size = measure_picture(b, call->model_input);
	struct xnnd_detections found = { .params = { .width = (float)size.width, .height = (float)size.height } };
	struct xnnd_pick_params *params = &found.params;
	uint32_t out[2];

	if (input->rank == 4 && input->dims[0] != 1)
		return xnnd_build_fail(b, -EINVAL, "it takes one picture at a time, but the model is given %s",
				       xnnd_shape_text(input).text);
	params->units = (enum xnnd_box_units)settings[XNND_BOXES_UNITS].number;
	found.has_channels_last = size.has_channels_last;
	xnnd_boxes_read(b, call, &found);
	if (!xnnd_build_ok(b))
		return XNND_NO_VALUE;

	bool suppresses = found.has_duplicates || settings[XNND_BOXES_OVERLAP].is_given;
	/* DETR's own code picks no more pairs of a box and a class than there are boxes. */
	int64_t n_boxes = XNND_MAX(xnnd_build_shape(b, found.in[XNND_PICK_BOXES])->dims[0], 1);

	params->limit = (int32_t)XNND_MIN((int64_t)settings[XNND_BOXES_LIMIT].number, n_boxes);
	params->min_score = (float)settings[XNND_BOXES_SCORE].number;
	params->max_overlap = suppresses ? (float)settings[XNND_BOXES_OVERLAP].number : 1;
	xnnd_build_node(b, &xnnd_op_pick_boxes, params, found.in, XNND_N_PICK_INPUTS, out, 2);
	return xnnd_build_first(b, out[0], 0, out[1]);
}

/* The defaults are those of YOLO's own suppression. */
const struct xnnd_pipeline_op xnnd_pipeline_op_boxes = {
	.name = "boxes",
	.output = "boxes",
	.n_columns = XNND_BOX_COLUMNS,
	.flags = XNND_PIPELINE_READS_MODEL_INPUT,
	.keys = {
		[XNND_BOXES_FORMAT] = { "format", XNND_PIPELINE_CHOICE, .is_required = true, .words = formats },
		[XNND_BOXES_SCORE] = { "score", XNND_PIPELINE_NUMBER, 0, 1, .fallback = 0.25 },
		[XNND_BOXES_OVERLAP] = { "overlap", XNND_PIPELINE_NUMBER, 0, 1, .fallback = 0.45 },
		[XNND_BOXES_LIMIT] = { "limit", XNND_PIPELINE_INTEGER, 1, MAX_LIMIT, .fallback = 300 },
		[XNND_BOXES_CLASSES] = { "classes", XNND_PIPELINE_INTEGER, 1, XNND_MAX_BOX_CLASSES },
		[XNND_BOXES_UNITS] = { "units", XNND_PIPELINE_CHOICE, .fallback = XNND_BOX_UNITS_UNKNOWN, .words = units },
		[XNND_BOXES_POSITION] = { "position", XNND_PIPELINE_INTEGER, 0, 1 },
		[XNND_BOXES_ANCHORS] = { "anchors", XNND_PIPELINE_NUMBERS, 0, MAX_ANCHOR },
		[XNND_BOXES_ORDER] = { "order", XNND_PIPELINE_CHOICE, .words = orders },
	},
	.describe = describe_boxes,
	.build = build_boxes,
	.supplied = supplied,
	.supply = supply_ones,
};
