#include "client/cli/boxes.h"

#include <math.h>

#include "client/cli/json.h"
#include "client/cli/table.h"

enum {
	LEFT,
	TOP,
	RIGHT,
	BOTTOM,
	SCORE,
	CLASS,
	N_COLUMNS
};

static double place(const struct pixels_span *span, float fraction)
{
	return span->start + fraction * span->length;
}

/* True for a box that lies wholly in the bars around a padded picture. */
static bool misses(const struct pixels_span *span, float low, float high)
{
	return place(span, high) < 0 || place(span, low) > span->count;
}

/* To a hundredth of a pixel, which keeps the JSON short. */
static bool add_edge(cJSON *box, const char *key, const struct pixels_span *span, float fraction)
{
	double inside = fmin(fmax(place(span, fraction), 0), span->count);

	return cJSON_AddNumberToObject(box, key, round(inside * 100) / 100);
}

static bool add_box(cJSON *boxes, const float *row, const struct pixels_view *view, const cJSON *labels)
{
	const char *label = cJSON_GetStringValue(cJSON_GetArrayItem(labels, (int)row[CLASS]));
	cJSON *box = cJSON_CreateObject();

	return cJSON_AddItemToArray(boxes, box) && cJSON_AddNumberToObject(box, "class", row[CLASS]) &&
	       (!label || cJSON_AddStringToObject(box, "label", label)) &&
	       cJSON_AddNumberToObject(box, "score", row[SCORE]) && add_edge(box, "left", &view->across, row[LEFT]) &&
	       add_edge(box, "top", &view->down, row[TOP]) && add_edge(box, "right", &view->across, row[RIGHT]) &&
	       add_edge(box, "bottom", &view->down, row[BOTTOM]);
}

cJSON *boxes_new(const struct xnnd_tensor *rows, const struct pixels_view *view, const cJSON *labels, size_t limit)
{
	size_t n_rows = rows->dtype == XNND_F32 ? xnnd_shape_count(&rows->shape) / N_COLUMNS : 0;
	cJSON *boxes = cJSON_CreateArray();

	for (size_t i = 0; boxes && i < n_rows && limit; i++) {
		const float *row = (const float *)rows->data + i * N_COLUMNS;

		if (misses(&view->across, row[LEFT], row[RIGHT]) || misses(&view->down, row[TOP], row[BOTTOM]))
			continue;
		if (!add_box(boxes, row, view, labels)) {
			cJSON_Delete(boxes);
			return NULL;
		}
		limit--;
	}
	return boxes;
}

int boxes_print(const cJSON *boxes, struct xnnd_error *err)
{
	const cJSON *box;
	struct table table;
	int rc = table_init(&table, err);

	if (rc < 0)
		return rc;
	fputs(boxes->child ? "SCORE\tLEFT\tTOP\tRIGHT\tBOTTOM\tLABEL\n" : "no boxes\n", table.rows);
	cJSON_ArrayForEach(box, boxes) {
		fprintf(table.rows, "%.4f\t%.0f\t%.0f\t%.0f\t%.0f\t", json_number(box, "score"),
			json_number(box, "left"), json_number(box, "top"), json_number(box, "right"),
			json_number(box, "bottom"));
		json_print_label(table.rows, box);
	}
	table_finish(&table);
	return 0;
}
