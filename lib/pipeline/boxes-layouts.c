/* boxes-layouts.c: finds the boxes, the scores and the classes in a detector's results, by their shapes. */
#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "lib/ops/elementwise.h"
#include "lib/ops/movement.h"
#include "lib/ops/norm.h"
#include "lib/ops/reduce.h"
#include "lib/pipeline/boxes.h"

#define NONE UINT32_MAX
/* A class that has passed through 8 bits is off by up to half a step, which is 0.16 for COCO's 80. */
#define QUANTISED_CLASS_SLACK 0.25f
#define EXACT_CLASS_SLACK 1e-4f
#define COCO_CLASSES 80
/* An end-to-end YOLO gives this many rows, or one for each cell if those are fewer. */
#define END_TO_END_ROWS 300
/* YOLOv5 and v7 have this many boxes in each cell. */
#define ANCHORS_PER_CELL 3

struct reader {
	struct xnnd_builder *b;
	const struct xnnd_pipeline_call *call;
	enum xnnd_boxes_format format;
	int64_t n_classes; /* 0 if the settings do not say */
	uint32_t count;	   /* the position of the result that counts the detections, or NONE */
	struct xnnd_detections *out;
};

/* A result with two axes, apart from a batch and others of length 1. */
struct table {
	uint32_t value;
	int64_t n_rows, n_columns;
};

static bool is_detr(const struct reader *r)
{
	return r->format >= XNND_BOXES_DETR;
}

static bool is_named(const struct reader *r, uint32_t i, const char *word, const char *other_word)
{
	return strcasestr(r->call->names[i], word) || strcasestr(r->call->names[i], other_word);
}

static int64_t count_of(const struct reader *r, uint32_t i)
{
	return (int64_t)xnnd_build_count(r->b, r->call->in[i]);
}

/* Its value is XNND_NO_VALUE if result @i is no table. */
static struct table table_of(const struct reader *r, uint32_t i)
{
	const struct xnnd_shape *shape = xnnd_build_shape(r->b, r->call->in[i]);
	int rank = shape->rank;

	if (rank < 2 || rank > 4 || (rank > 2 && shape->dims[0] != 1) || (rank == 4 && shape->dims[2] != 1))
		return (struct table){ 0 };

	struct table table = { .n_rows = shape->dims[rank > 2], .n_columns = shape->dims[rank - 1] };

	table.value = xnnd_build_reshape(r->b, r->call->in[i], &XNND_SHAPE(table.n_rows, table.n_columns));
	return table;
}

/* The cells of grids over the input, with strides that double from @finest to @coarsest. */
static int64_t count_cells(const struct reader *r, int64_t finest, int64_t coarsest)
{
	int64_t width = (int64_t)r->out->params.width, height = (int64_t)r->out->params.height, count = 0;

	for (int64_t stride = finest; stride <= coarsest; stride *= 2)
		count += XNND_DIV_UP(width, stride) * XNND_DIV_UP(height, stride);
	return count;
}

/* How many boxes each cell has if @n are those of a YOLO's grids: the usual ones, P2, P6 or a tiny one's. Else 0. */
static int boxes_per_cell(const struct reader *r, int64_t n)
{
	static const int64_t strides[][2] = { { 8, 32 }, { 4, 32 }, { 8, 64 }, { 16, 32 } };

	for (size_t i = 0; n && i < XNND_COUNT(strides); i++) {
		int64_t n_cells = count_cells(r, strides[i][0], strides[i][1]);

		if (n == n_cells)
			return 1;
		if (n == ANCHORS_PER_CELL * n_cells)
			return ANCHORS_PER_CELL;
	}
	return 0;
}

static uint32_t columns(const struct reader *r, struct table table, int64_t first, int64_t count)
{
	return xnnd_build_narrow(r->b, table.value, 1, first, count);
}

static void refuse(const struct reader *r, const char *advice)
{
	char list[400] = "";

	for (uint32_t i = 0; i < r->call->n_in; i++)
		snprintf(list + strlen(list), sizeof(list) - strlen(list), "%s\"%.40s\" %s", i ? ", " : "",
			 r->call->names[i], xnnd_shape_text(xnnd_build_shape(r->b, r->call->in[i])).text);
	xnnd_build_fail(r->b, -EINVAL, "it is given %s: %s", list, advice);
}

static void take_lists(const struct reader *r, uint32_t boxes, uint32_t scores, uint32_t classes)
{
	int64_t n = (int64_t)xnnd_build_count(r->b, scores);

	r->out->in[XNND_PICK_BOXES] = xnnd_build_reshape(r->b, boxes, &XNND_SHAPE(n, 4));
	r->out->in[XNND_PICK_SCORES] = xnnd_build_reshape(r->b, scores, &XNND_SHAPE(n, 1));
	r->out->in[XNND_PICK_CLASSES] = xnnd_build_reshape(r->b, classes, &XNND_SHAPE(n));
	r->out->params.class_slack = QUANTISED_CLASS_SLACK;
}

/* Gives each box the best of the classes along @axis of @scores, which are numbered from @first. */
static void take_best(const struct reader *r, uint32_t boxes, uint32_t scores, int axis, int first)
{
	uint32_t best = xnnd_build_reduce(r->b, XNND_REDUCE_MAX, scores, 1u << axis, false);
	uint32_t which = xnnd_build_arg_best(r->b, scores, &(struct xnnd_arg_params){ .axis = axis }, false);
	uint32_t classes = xnnd_build_cast(r->b, which, XNND_F32);

	take_lists(r, boxes, best, xnnd_build_binary_scalar(r->b, XNND_ADD, classes, first));
}

/* Finished detections, with an output each for the boxes, the scores, the classes and perhaps their number. */

struct lists {
	uint32_t boxes, first, second, scores, classes, count; /* positions, or NONE */
	uint32_t n_lists;
};

/* With no detections, their masks have as few elements as a list. */
static bool is_list(const struct reader *r, uint32_t i, int64_t n)
{
	const struct xnnd_shape *shape = xnnd_build_shape(r->b, r->call->in[i]);
	int n_axes = 0;

	for (int axis = 0; axis < shape->rank; axis++)
		n_axes += shape->dims[axis] != 1;
	return count_of(r, i) == n && n_axes <= 1;
}

static struct lists find_lists(const struct reader *r, uint32_t boxes, int64_t n)
{
	struct lists lists = { boxes, NONE, NONE, NONE, NONE, NONE, 0 };

	for (uint32_t i = 0; i < r->call->n_in; i++) {
		/* Lists of one box are as long as their count. */
		bool is_count = n != 1 || is_named(r, i, "num", "count") ||
				xnnd_build_rank(r->b, r->call->in[i]) + 1 < xnnd_build_rank(r->b, r->call->in[boxes]);

		if (i == boxes)
			continue;
		if (count_of(r, i) == 1 && is_count) {
			lists.count = i;
		} else if (is_list(r, i, n)) {
			*(lists.n_lists++ ? &lists.second : &lists.first) = i;
			if (is_named(r, i, "score", "conf"))
				lists.scores = i;
			else if (is_named(r, i, "class", "label"))
				lists.classes = i;
		}
	}
	return lists;
}

/* The order that each family's exporters use. The numbers themselves overrule it. */
static bool has_scores_first(const struct reader *r, const struct lists *lists)
{
	if (r->format == XNND_BOXES_SSD && lists->count != NONE)
		return lists->first < lists->boxes; /* TensorFlow 2's order */
	return !is_detr(r);
}

static bool read_lists(struct reader *r)
{
	for (uint32_t i = 0; i < r->call->n_in; i++) {
		struct table boxes = table_of(r, i);

		if (boxes.n_columns != 4)
			continue;

		struct lists lists = find_lists(r, i, boxes.n_rows);

		if (lists.scores == NONE || lists.classes == NONE) {
			if (lists.n_lists != 2)
				continue;
			lists.scores = has_scores_first(r, &lists) ? lists.first : lists.second;
			lists.classes = has_scores_first(r, &lists) ? lists.second : lists.first;
			r->out->params.may_swap = true;
		}
		take_lists(r, boxes.value, r->call->in[lists.scores], r->call->in[lists.classes]);
		r->count = lists.count;
		if (lists.count != NONE)
			r->out->in[XNND_PICK_COUNT] = r->call->in[lists.count];
		else if (r->format != XNND_BOXES_SSD && !is_detr(r))
			r->out->has_duplicates = boxes.n_rows > END_TO_END_ROWS && boxes_per_cell(r, boxes.n_rows);
		return true;
	}
	return false;
}

/* One output of boxes, and one with a score for each box and class. */

static void take_logits(const struct reader *r, struct table boxes, struct table logits)
{
	r->out->params.form = XNND_BOX_CENTRED;
	if (r->format != XNND_BOXES_DETR) {
		r->out->in[XNND_PICK_BOXES] = boxes.value;
		r->out->in[XNND_PICK_SCORES] = xnnd_build_unary(r->b, XNND_SIGMOID, logits.value);
		return;
	}
	if (logits.n_columns < 2) {
		refuse(r, "there is no column for \"no object\"; set \"format\" to \"rtdetr\" for scores by a sigmoid");
		return;
	}
	r->out->in[XNND_PICK_LOGITS] = logits.value;
	logits.value = xnnd_build_softmax(r->b, logits.value, 1, false);
	take_best(r, boxes.value, columns(r, logits, 0, logits.n_columns - 1), 1, 0);
}

static void take_pair(const struct reader *r, struct table boxes, struct table scores)
{
	int n_background = r->format == XNND_BOXES_SSD && scores.n_columns > 1;

	if (is_detr(r)) {
		take_logits(r, boxes, scores);
		return;
	}
	take_best(r, boxes.value, columns(r, scores, n_background, scores.n_columns - n_background), 1, n_background);
	r->out->has_duplicates = true;
}

static bool may_hold_boxes(const struct reader *r, uint32_t i)
{
	const struct xnnd_pipeline_setting *position = &r->call->settings[XNND_BOXES_POSITION];

	if (table_of(r, i).n_columns != 4)
		return false;
	if (position->is_given)
		return position->number == i;
	return is_named(r, i, "box", "dets") || !(is_named(r, i, "score", "logit") || is_named(r, i, "label", "conf"));
}

/* DETR's exports may go on with hidden states, so the pair is the first two results. */
static bool read_pair(const struct reader *r)
{
	if (r->call->n_in < 2)
		return false;

	struct table tables[] = { table_of(r, 0), table_of(r, 1) };
	bool first_may = may_hold_boxes(r, 0), second_may = may_hold_boxes(r, 1);

	if (!tables[0].n_columns || !tables[1].n_columns || tables[0].n_rows != tables[1].n_rows)
		return false;
	if (first_may && second_may)
		refuse(r, "either could be the boxes; set \"position\" to 0 if the first is, or else to 1");
	else if (first_may || second_may)
		take_pair(r, tables[second_may], tables[first_may]);
	return first_may || second_may;
}

/* One table with everything. */

/* A YOLO's prediction for each box, whose numbers run along @axis. */
struct predictions {
	uint32_t value;
	int axis;
	int64_t n_boxes, n_numbers;
};

static struct predictions orient(const struct reader *r, struct table table)
{
	bool rows_fit = boxes_per_cell(r, table.n_rows), columns_fit = boxes_per_cell(r, table.n_columns);
	bool has_box_rows = table.n_rows > table.n_columns;

	if (rows_fit != columns_fit)
		has_box_rows = rows_fit;
	else if (table.n_rows == table.n_columns)
		has_box_rows = r->format == XNND_BOXES_YOLOV5 || r->format == XNND_BOXES_YOLOX;
	else if (r->n_classes && (table.n_rows - r->n_classes == 4 || table.n_rows - r->n_classes == 5))
		has_box_rows = false;
	else if (r->n_classes && (table.n_columns - r->n_classes == 4 || table.n_columns - r->n_classes == 5))
		has_box_rows = true;
	if (table.n_rows < 5 || table.n_columns < 5)
		has_box_rows = table.n_rows < 5;
	if (has_box_rows)
		return (struct predictions){ table.value, 1, table.n_rows, table.n_columns };
	return (struct predictions){ table.value, 0, table.n_columns, table.n_rows };
}

/* 1 if an objectness comes before the classes, 0 if none does, and -1 if nothing tells. */
static int count_objectness(const struct reader *r, const struct predictions *p)
{
	int per_cell = boxes_per_cell(r, p->n_boxes);
	int64_t n_more = p->n_numbers - 4 - r->n_classes;

	if (r->format == XNND_BOXES_YOLOX || per_cell == ANCHORS_PER_CELL)
		return 1;
	/* Exports with a column for each box have none, even the later ones that are called YOLOv5. */
	if (p->n_numbers == 5 || (p->axis == 0 && per_cell))
		return 0;
	if (r->n_classes && (n_more == 0 || n_more == 1))
		return (int)n_more;
	if (r->format == XNND_BOXES_YOLOV5)
		return 1;
	if (r->format == XNND_BOXES_YOLOV8 || p->axis == 0 || p->n_numbers == 4 + COCO_CLASSES)
		return 0;
	return !per_cell && p->n_numbers == 5 + COCO_CLASSES ? 1 : -1;
}

/* Each box's column, row and stride, for YOLOX. XNND_NO_VALUE if there are not @n of them. */
static uint32_t build_cells(const struct reader *r, int64_t n)
{
	int64_t coarsest = n == count_cells(r, 8, 64) ? 64 : 32;
	float *cells =
		n && n == count_cells(r, 8, coarsest) ? xnnd_build_alloc(r->b, 3 * (size_t)n, sizeof(*cells)) : NULL;
	float *cell = cells;

	for (int64_t stride = 8; cells && stride <= coarsest; stride *= 2) {
		for (int64_t y = 0; y * stride < (int64_t)r->out->params.height; y++) {
			for (int64_t x = 0; x * stride < (int64_t)r->out->params.width; x++) {
				*cell++ = (float)x;
				*cell++ = (float)y;
				*cell++ = (float)stride;
			}
		}
	}
	return cells ? xnnd_build_constant(r->b, XNND_F32, &XNND_SHAPE(n, 3), cells) : XNND_NO_VALUE;
}

static void take_predictions(const struct reader *r, const struct predictions *p, int n_objectness)
{
	struct xnnd_builder *b = r->b;
	uint32_t *in = r->out->in;
	int64_t first = 4 + n_objectness, n_classes = r->n_classes ? r->n_classes : p->n_numbers - first;
	uint32_t boxes = xnnd_build_move_axis(b, xnnd_build_narrow(b, p->value, p->axis, 0, 4), p->axis, 1);

	take_best(r, boxes, xnnd_build_narrow(b, p->value, p->axis, first, n_classes), p->axis, 0);
	if (n_objectness) {
		uint32_t objectness = xnnd_build_narrow(b, p->value, p->axis, 4, 1);

		objectness = xnnd_build_reshape(b, objectness, &XNND_SHAPE(p->n_boxes, 1));
		in[XNND_PICK_SCORES] = xnnd_build_binary(b, XNND_MUL, in[XNND_PICK_SCORES], objectness);
	}
	r->out->params.form = XNND_BOX_CENTRED;
	r->out->has_duplicates = true;
	if (!n_objectness || r->call->settings[XNND_BOXES_UNITS].is_given)
		return;
	r->out->params.is_yolox = r->format == XNND_BOXES_YOLOX;
	in[XNND_PICK_CELLS] = build_cells(r, p->n_boxes);
	if (r->out->params.is_yolox && !in[XNND_PICK_CELLS])
		refuse(r, "its rows are not the cells of YOLOX's grids; if it decodes them itself, set \"units\"");
}

static void read_predictions(const struct reader *r, struct table table, bool has_masks)
{
	struct predictions p = orient(r, table);
	int n_objectness = count_objectness(r, &p);
	int64_t n_spare = p.n_numbers - 4 - n_objectness - XNND_MAX(r->n_classes, 1);

	if (n_objectness < 0)
		refuse(r, "the fifth number of a row may be an objectness or a class; set \"format\" to \"yolov5\" or "
			  "\"yolox\" for the first, or to \"yolov8\" for the second");
	else if (n_spare < 0)
		refuse(r, "that is too few numbers for a box and its classes; check \"format\" and \"classes\"");
	else if (r->n_classes && n_spare == 1)
		refuse(r, "a box has one number too many; check \"classes\". If it is an angle, that is not supported");
	else if (has_masks && !r->n_classes)
		refuse(r, "a box's classes are followed by the weights of its mask; set \"classes\" to their number");
	else
		take_predictions(r, &p, n_objectness);
}

static void take_rows(const struct reader *r, struct table table, int64_t first)
{
	take_lists(r, columns(r, table, first, 4), columns(r, table, first + 4, 1), columns(r, table, first + 5, 1));
}

/* Six columns are finished detections, unless they are a box and two classes, or an objectness and one class. */
static void read_six_columns(const struct reader *r, struct table table)
{
	int per_cell = boxes_per_cell(r, table.n_rows);

	if (r->format == XNND_BOXES_YOLOV10 || r->n_classes > 2 || (!per_cell && !r->n_classes))
		take_rows(r, table, 0);
	else if (table.n_rows > END_TO_END_ROWS || (per_cell && r->format != XNND_BOXES_YOLO))
		read_predictions(r, table, false);
	else if (!per_cell && table.n_rows == END_TO_END_ROWS)
		take_rows(r, table, 0);
	else if (r->format != XNND_BOXES_YOLO)
		read_predictions(r, table, false);
	else
		refuse(r, "these may be finished boxes or one for each cell; set \"format\" to \"yolov10\" for the "
			  "first, or to \"yolov5\", \"yolov8\" or \"yolox\" for the second");
}

/* Ultralytics' RT-DETR has centred boxes, and then a score and a class or, in older exports, each class's score. */
static void read_detr_table(const struct reader *r, struct table table)
{
	if (table.n_columns == XNND_BOX_COLUMNS && r->n_classes != 2) {
		take_rows(r, table, 0);
		r->out->params.class_slack = EXACT_CLASS_SLACK;
	} else {
		take_best(r, columns(r, table, 0, 4), columns(r, table, 4, table.n_columns - 4), 1, 0);
	}
	r->out->params.form = XNND_BOX_CENTRED;
}

/* True if finished detections go on with a mask's weights, a pose or an angle. */
static bool has_longer_rows(const struct reader *r, struct table table, bool has_masks)
{
	int64_t n_more = table.n_columns - 4 - (r->n_classes ? r->n_classes : COCO_CLASSES);

	if (table.n_columns <= XNND_BOX_COLUMNS || table.n_rows > END_TO_END_ROWS || boxes_per_cell(r, table.n_columns))
		return false;
	if (r->format == XNND_BOXES_YOLOV10)
		return true;
	if (table.n_rows != END_TO_END_ROWS || table.n_columns >= table.n_rows || boxes_per_cell(r, table.n_rows))
		return false;
	return has_masks || (n_more != 0 && n_more != 1 && (r->n_classes || r->format == XNND_BOXES_YOLO));
}

static bool read_table(const struct reader *r)
{
	struct table table = { 0 };
	uint32_t n_tables = 0, n_maps = 0;
	bool has_batch = false, are_alike = true;

	for (uint32_t i = 0; i < r->call->n_in; i++) {
		int rank = xnnd_build_rank(r->b, r->call->in[i]);
		struct table next = table_of(r, i);

		n_maps += rank == 4;
		if (rank < 4 && next.value) {
			are_alike &= !n_tables || (next.n_rows == table.n_rows && next.n_columns == table.n_columns);
			table = next;
			has_batch = rank == 3;
			n_tables++;
		}
	}
	if (n_tables > 1 && are_alike) {
		refuse(r, "check \"format\", or choose one of them with \"output\" in the file's stage");
	} else if (n_tables != 1 || r->format == XNND_BOXES_SSD || (is_detr(r) && table.n_columns < 5)) {
		return false;
	} else if (is_detr(r)) {
		read_detr_table(r, table);
	} else if (!has_batch && table.n_columns == 1 + XNND_BOX_COLUMNS && !r->n_classes) {
		/* The picture's number comes first. YOLO-NAS ends with the class, and YOLOv7 with the score. */
		take_rows(r, table, 1);
		r->out->params.may_swap = true;
	} else if (table.n_columns == XNND_BOX_COLUMNS) {
		read_six_columns(r, table);
	} else if (has_longer_rows(r, table, n_maps == 1)) {
		if (table.n_columns == 1 + XNND_BOX_COLUMNS)
			refuse(r, "its boxes end with an angle, which is not supported");
		take_rows(r, table, 0);
	} else {
		read_predictions(r, table, n_maps == 1);
	}
	return true;
}

static void read_heads(const struct reader *r)
{
	uint32_t table = xnnd_boxes_decode_heads(r->b, r->call, &r->out->params);
	const int64_t *dims = xnnd_build_shape(r->b, table)->dims;

	if (!table) {
		refuse(r, "\"anchors\" need only grids over the picture, and as many pairs for each as its cells have "
			  "boxes");
	} else if (5 + r->n_classes > dims[1]) {
		refuse(r, "that is too few numbers for a box and its classes; check \"anchors\" and \"classes\"");
	} else {
		take_predictions(r, &(struct predictions){ table, 1, dims[0], dims[1] }, 1);
		r->out->params.units = XNND_BOX_PIXELS;
	}
}

/*
 * Only TensorFlow's detectors put y first. They have a count, unless it was cut off, and a YOLO's count mostly comes
 * before its boxes. But others are converted to TensorFlow's layout of a picture.
 */
static void settle_corners(const struct reader *r)
{
	const struct xnnd_pipeline_setting *order = &r->call->settings[XNND_BOXES_ORDER];
	enum xnnd_box_form *form = &r->out->params.form;
	bool has_count = r->count != NONE, is_ssd = r->format == XNND_BOXES_SSD;
	bool has_late_count = has_count && r->count > 0 && (r->format == XNND_BOXES_YOLO || is_detr(r));

	if (*form == XNND_BOX_CENTRED && order->number == XNND_BOX_CORNERS_Y_FIRST)
		refuse(r, "its boxes are centres and sizes, and \"order\" is only for corners");
	else if (*form == XNND_BOX_CENTRED)
		return;
	else if (order->is_given)
		*form = (enum xnnd_box_form)order->number;
	else if (is_ssd && has_count)
		*form = XNND_BOX_CORNERS_Y_FIRST;
	else if (has_late_count || (is_ssd && r->out->has_channels_last))
		refuse(r, "a box may start with its top, as TensorFlow's do, or with its left; set \"order\" to \"yx\" "
			  "for the first, or to \"xy\" for the second");
}

void xnnd_boxes_read(struct xnnd_builder *b, const struct xnnd_pipeline_call *call, struct xnnd_detections *out)
{
	struct reader r = {
		.b = b,
		.call = call,
		.format = (enum xnnd_boxes_format)call->settings[XNND_BOXES_FORMAT].number,
		.n_classes = (int64_t)call->settings[XNND_BOXES_CLASSES].number,
		.count = NONE,
		.out = out,
	};

	if (call->settings[XNND_BOXES_ANCHORS].is_given)
		read_heads(&r);
	else if (!read_lists(&r) && !read_pair(&r) && !read_table(&r))
		refuse(&r, "that is no layout of this \"format\". If they are the heads of a YOLOv5 or v7, set "
			   "\"anchors\"");
	if (xnnd_build_ok(b))
		settle_corners(&r);
}
