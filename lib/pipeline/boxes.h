/* boxes.h: the parts of the stage "boxes". docs/pipelines.md lists the layouts that it reads. */
#pragma once

#include "lib/pipeline/op.h"

/* Left, top, right, bottom, score and class. */
#define XNND_BOX_COLUMNS 6
/* A class is a float32 in the result, which holds whole numbers exactly up to here. */
#define XNND_MAX_BOX_CLASSES (1 << 24)

extern const struct xnnd_pipeline_op xnnd_pipeline_op_boxes;

enum xnnd_boxes_key {
	XNND_BOXES_FORMAT,
	XNND_BOXES_SCORE,
	XNND_BOXES_OVERLAP,
	XNND_BOXES_LIMIT,
	XNND_BOXES_CLASSES,
	XNND_BOXES_UNITS,
	XNND_BOXES_POSITION,
	XNND_BOXES_ANCHORS,
	XNND_BOXES_ORDER,
};

enum xnnd_boxes_format {
	XNND_BOXES_SSD,
	XNND_BOXES_YOLO,
	XNND_BOXES_YOLOV5,
	XNND_BOXES_YOLOV8,
	XNND_BOXES_YOLOV10,
	XNND_BOXES_YOLOX,
	XNND_BOXES_YOLONAS,
	XNND_BOXES_DETR,
	XNND_BOXES_RTDETR, /* this and those after it are the same to us */
	XNND_BOXES_DFINE,
	XNND_BOXES_RFDETR,
};

enum xnnd_box_units {
	XNND_BOX_FRACTIONS,
	XNND_BOX_PIXELS,
	XNND_BOX_CELLS, /* YOLOX's: an offset from its cell and the logarithm of a size, both in strides */
	XNND_BOX_UNITS_UNKNOWN,
};

/* What a box's four numbers are. */
enum xnnd_box_form {
	XNND_BOX_CORNERS,	  /* left, top, right, bottom */
	XNND_BOX_CORNERS_Y_FIRST, /* top, left, bottom, right */
	XNND_BOX_CENTRED,	  /* the centre's x and y, width, height */
};

enum xnnd_pick_input {
	XNND_PICK_BOXES,   /* [n, 4] */
	XNND_PICK_SCORES,  /* [n, k]. Each may be picked. */
	XNND_PICK_CLASSES, /* [n], if k is 1; a row with a negative one is padding. Without it, a score's column. */
	XNND_PICK_COUNT,   /* optional: how many rows count */
	XNND_PICK_CELLS,   /* [n, 3]: each row's column, row and stride, if the units may be cells */
	XNND_PICK_LOGITS,  /* optional, [n, any]: what the scores are the softmax of, to check that they should be */
	XNND_N_PICK_INPUTS
};

struct xnnd_pick_params {
	enum xnnd_box_form form;
	enum xnnd_box_units units;
	int32_t limit;
	int32_t may_swap;    /* the scores and the classes may be each other */
	int32_t is_yolox;    /* otherwise, units that turn out to be cells are a fault */
	float class_slack;   /* how far a class may be from a whole number */
	float min_score;     /* a box needs at least this, and more than 0 */
	float max_overlap;   /* with a better box of its class; 1 suppresses none */
	float width, height; /* of the model's input; 0 if that is no picture */
};

/*
 * The float32 inputs above -> rows [limit, 6] as the stage gives them, and their number as an int64. Numbers that
 * cannot be what the parameters say are a fault, which names the key to set.
 */
extern const struct xnnd_op xnnd_op_pick_boxes;

/* A detector's results, as that operator takes them. */
struct xnnd_detections {
	uint32_t in[XNND_N_PICK_INPUTS];
	struct xnnd_pick_params params;
	bool has_duplicates;	/* the model leaves suppression to its caller */
	bool has_channels_last; /* the input does, as TensorFlow's do */
};

/* Recognises the results in @call, or fails the builder. @out is zero, apart from the input's form and the units. */
void xnnd_boxes_read(struct xnnd_builder *b, const struct xnnd_pipeline_call *call, struct xnnd_detections *out);
/*
 * Joins the results in @call into [n, 5 + classes] in the pixels of @input, by the key "anchors". XNND_NO_VALUE,
 * without a failure, if they are not heads that those fit.
 */
uint32_t xnnd_boxes_decode_heads(struct xnnd_builder *b, const struct xnnd_pipeline_call *call,
				 const struct xnnd_pick_params *input);
