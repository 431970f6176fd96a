#include "client/cli/ranking.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

/* Corners, a score, a class and the picture's number. */
#define MAX_BOX_COLUMNS 7
#define ADVICE ". For a detector, leave out --top; a \"boxes\" stage in the config gives its boxes best first"

struct entry {
	double score;
	size_t index;
};

double real_value(const struct xnnd_tensor_info *info, size_t index)
{
	double stored = xnnd_element_get(info->tensor.dtype, info->tensor.data, index);

	return info->scale != 0 ? (stored - info->zero_point) * info->scale : stored;
}

size_t ranking_n_classes(const struct xnnd_tensor_info *output)
{
	for (int axis = output->tensor.shape.rank - 1; axis >= 0; axis--)
		if (output->tensor.shape.dims[axis] > 1)
			return (size_t)output->tensor.shape.dims[axis];
	return 1;
}

bool ranking_labels_fit(const cJSON *labels, const struct xnnd_tensor_info *output)
{
	size_t n_labels = (size_t)cJSON_GetArraySize(labels);
	const cJSON *label;

	/* Numbers that have gaps may stop early too. A plain list that is short may as well lack its first class. */
	cJSON_ArrayForEach(label, labels)
		if (cJSON_IsNull(label))
			return n_labels <= ranking_n_classes(output);
	return n_labels == ranking_n_classes(output);
}

/* A detector gives its boxes that name, or four corners for each of the rows that another output has too. */
static bool holds_boxes(const struct xnnd_result *result, const struct xnnd_tensor_info *output)
{
	const struct xnnd_shape *shape = &output->tensor.shape;
	const struct xnnd_tensor_info *other;

	if (strcasestr(output->name, "box") && shape->rank >= 2 && shape->dims[shape->rank - 1] >= 4)
		return true;
	if (shape->rank < 2 || shape->dims[shape->rank - 1] != 4 ||
	    (shape->rank > 2 && shape->dims[shape->rank - 2] == 1))
		return false;
	/* Rows along the first axis may be a batch: only lists of both scores and classes beside them say otherwise. */
	for (size_t i = 0, n_alike = 0; (other = xnnd_result_output(result, i)); i++) {
		const struct xnnd_shape *rows = &other->tensor.shape;
		bool has_rank = shape->rank == 2 ? rows->rank == 1 : rows->rank >= shape->rank - 1;

		n_alike += other != output && has_rank &&
			   !memcmp(rows->dims, shape->dims, (size_t)(shape->rank - 1) * sizeof(*rows->dims));
		if (n_alike == (shape->rank == 2 ? 2 : 1))
			return true;
	}
	return false;
}

/* The batch size if the input is pictures, else 0. */
static size_t count_pictures(const struct xnnd_shape *input)
{
	if (input->rank == 3)
		return input->dims[0] == 3 || input->dims[2] == 3;
	return input->rank == 4 ? (size_t)input->dims[0] : 0;
}

/* True if the number of the first output's rows is open, and not for a batch. A detector may find just one box. */
static bool has_open_rows(const struct xnnd_result *model)
{
	const struct xnnd_shape *input = &xnnd_result_input(model, 0)->tensor.shape;
	const struct xnnd_shape *output = &xnnd_result_output(model, 0)->tensor.shape;
	bool is_batched = input->rank < 1 || input->dims[0] == XNND_DIM_OPEN;

	return output->rank > (is_batched ? 2 : 1) && output->dims[output->rank - 2] == XNND_DIM_OPEN;
}

int ranking_pick_output(const struct xnnd_result *model, const struct xnnd_result *result,
			const struct xnnd_shape *input, const cJSON *labels, const struct xnnd_tensor_info **out,
			struct xnnd_error *err)
{
	const struct xnnd_tensor_info *output, *picked = NULL;

	for (size_t i = 0; (output = xnnd_result_output(result, i)); i++) {
		if (holds_boxes(result, output))
			return xnnd_error_set(err, -EINVAL, "--top ranks classes, but output \"%s\" holds boxes" ADVICE,
					      output->name);
		if (!picked && ranking_labels_fit(labels, output))
			picked = output;
	}
	*out = picked ? picked : xnnd_result_output(result, 0);
	if (!*out)
		return xnnd_error_set(err, -EINVAL, "the model has no output to rank");

	/* Several rows for one picture are places in it. Only labels can vouch that their columns are classes. */
	const struct xnnd_shape *shape = &(*out)->tensor.shape;
	size_t n_columns = ranking_n_classes(*out), n_pictures = count_pictures(input);
	bool has_places = n_pictures && xnnd_shape_count(shape) / n_columns > n_pictures;
	bool may_be_boxes = shape->rank <= 3 && n_columns >= 4 && n_columns <= MAX_BOX_COLUMNS;

	if (n_pictures && may_be_boxes && !picked && has_open_rows(model))
		has_places = true;
	if (has_places && (!picked || may_be_boxes))
		return xnnd_error_set(err, -EINVAL,
				      "--top ranks classes, but output \"%s\" is %s, with any number of rows for a "
				      "picture, as a detector's "
				      "boxes are%s" ADVICE,
				      (*out)->name, xnnd_shape_text(shape).text,
				      may_be_boxes ? "" : ". If its last axis is classes, name each in \"labels\"");
	return 0;
}

/* Best first, and NaN last. Equal scores keep their order. */
static int compare_entries(const void *left, const void *right)
{
	const struct entry *a = left, *b = right;

	if (!isnan(a->score) != !isnan(b->score))
		return isnan(a->score) ? 1 : -1;
	if (a->score > b->score || a->score < b->score)
		return a->score > b->score ? -1 : 1;
	return (a->index > b->index) - (a->index < b->index);
}

static bool add_entry(cJSON *ranking, size_t row, const struct entry *entry, const cJSON *labels)
{
	const char *label = cJSON_GetStringValue(cJSON_GetArrayItem(labels, (int)entry->index));
	cJSON *item = cJSON_CreateObject();

	return cJSON_AddItemToArray(ranking, item) && cJSON_AddNumberToObject(item, "row", (double)row) &&
	       cJSON_AddNumberToObject(item, "class", (double)entry->index) &&
	       (!label || cJSON_AddStringToObject(item, "label", label)) &&
	       cJSON_AddNumberToObject(item, "score", entry->score);
}

cJSON *ranking_new(const struct xnnd_tensor_info *output, size_t k, const cJSON *labels)
{
	size_t n_classes = ranking_n_classes(output), n_rows = xnnd_shape_count(&output->tensor.shape) / n_classes;
	struct entry *entries = calloc(n_classes, sizeof(*entries));
	cJSON *ranking = cJSON_CreateArray();
	bool ok = entries && ranking;

	for (size_t row = 0; ok && row < n_rows; row++) {
		for (size_t i = 0; i < n_classes; i++)
			entries[i] = (struct entry){ real_value(output, row * n_classes + i), i };
		qsort(entries, n_classes, sizeof(*entries), compare_entries);
		for (size_t i = 0; ok && i < XNND_MIN(k, n_classes); i++)
			ok = add_entry(ranking, row, &entries[i], labels);
	}
	free(entries);
	if (ok)
		return ranking;
	cJSON_Delete(ranking);
	return NULL;
}
