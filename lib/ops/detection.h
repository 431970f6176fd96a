/* detection.h: the end of an SSD detector: box decoding and non-maximum suppression, as TFLite defines them. */
#pragma once

#include "lib/graph/builder.h"

struct xnnd_detection_params {
	int32_t n_classes; /* the scores may have one more, for the background, which comes first */
	int32_t max_boxes, classes_per_box;
	/* Boxes suppress only those of their own class, and each class has a limit; else each has its best score. */
	int32_t by_class, boxes_per_class;
	float min_score, max_overlap;
	float scales[4]; /* of the encoded y, x, height and width */
};

/*
 * (encodings [1, N, 4 or more], scores [1, N, classes], anchors [N, 4]) -> boxes [1, M, 4] as top, left, bottom and
 * right, classes [1, M], scores [1, M], and the number of boxes [1]. M is max_boxes * classes_per_box; what is not
 * needed of it is zero. All are float32.
 */
extern const struct xnnd_op xnnd_op_detection;
