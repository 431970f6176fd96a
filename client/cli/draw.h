/* draw.h: a picture with boxes on it. */
#pragma once

#include <cJSON.h>

#include "client/cli/pixels.h"

/* Writes @pixels, upright and with the @boxes of boxes_new(), as a PNG file. A failure leaves @path as it was. */
int draw_boxes(const char *path, const struct pixels *pixels, const cJSON *boxes, struct xnnd_error *err);
