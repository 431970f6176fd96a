#include "client/cli/ranking.h"

#include <math.h>
#include <stdlib.h>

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

const struct xnnd_tensor_info *ranking_pick_output(const struct xnnd_result *result, size_t n_labels)
{
	const struct xnnd_tensor_info *output;

	for (size_t i = 0; (output = xnnd_result_output(result, i)); i++)
		if (ranking_n_classes(output) == n_labels)
			return output;
	return xnnd_result_output(result, 0);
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
