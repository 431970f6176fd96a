/* picture.h: a PNG, JPEG, WebP or BMP file as a model's input. */
#pragma once

#include <cJSON.h>

#include "client/cli/array.h"

/* Decodes, turns upright, resizes, normalises and quantises. @settings is the "image" of a model's info, or NULL. */
int picture_parse(const struct file *file, const cJSON *settings, const struct xnnd_tensor_info *input,
		  struct array *out, struct xnnd_error *err);
