/* ranking.h: the best classes in a classifier's output. */
#pragma once

#include <cJSON.h>

#include "client/result.h"

/* An element as the real number that it stands for. */
double real_value(const struct xnnd_tensor_info *info, size_t index);
/* The length of the class axis: the last one that is longer than 1. Each run of that many scores is a row. */
size_t ranking_n_classes(const struct xnnd_tensor_info *output);
/* True if @labels, an array of names or NULL, can be those of @output's classes. */
bool ranking_labels_fit(const cJSON *labels, const struct xnnd_tensor_info *output);
/* The first output that @labels fit, or else the first of all. -EINVAL if it is a detector's. @input is the first
 * one's shape, and @model the model's description. */
int ranking_pick_output(const struct xnnd_result *model, const struct xnnd_result *result,
			const struct xnnd_shape *input, const cJSON *labels, const struct xnnd_tensor_info **out,
			struct xnnd_error *err);
/*
 * The @k best of each row, as an array of { row, class, label, score }. @labels is an array of names, or NULL.
 * The caller passes it to cJSON_Delete(). NULL without memory.
 */
cJSON *ranking_new(const struct xnnd_tensor_info *output, size_t k, const cJSON *labels);
