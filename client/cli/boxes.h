/* boxes.h: a detector's boxes in a picture's own pixels. */
#pragma once

#include <cJSON.h>

#include "client/cli/pixels.h"
#include "lib/base/tensor.h"

/*
 * The first @limit of @rows, which a "boxes" stage gave, as an array of { class, label, score, left, top, right,
 * bottom }. @labels is an array of names, or NULL. The caller passes it to cJSON_Delete(). NULL without memory.
 */
cJSON *boxes_new(const struct xnnd_tensor *rows, const struct pixels_view *view, const cJSON *labels, size_t limit);
/* As a table, on standard output. */
int boxes_print(const cJSON *boxes, struct xnnd_error *err);
