/* picture.h: a PNG, JPEG, WebP or BMP file as a model's input. */
#pragma once

#include <cJSON.h>

#include "client/cli/array.h"
#include "client/cli/pixels.h"

/* A picture, and what a tensor shows of it. */
struct picture {
	struct pixels pixels;
	struct pixels_view view;
};

/*
 * Decodes, turns upright, resizes, normalises and quantises. @settings is the "image" of a model's info, or NULL.
 * If @kept is not NULL, the caller passes its pixels to pixels_fini().
 */
int picture_parse(const struct file *file, const cJSON *settings, const struct xnnd_tensor_info *input,
		  struct array *out, struct picture *kept, struct xnnd_error *err);
/* The view in which a tensor of @shape is a picture itself. False if it cannot be one. */
bool picture_view_of_tensor(const struct xnnd_shape *shape, struct pixels_view *out);
