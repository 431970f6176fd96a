/* pixels.h: a decoded picture as a viewer would show it: upright, and on white where it is transparent. */
#pragma once

#include <stdint.h>

#include "client/cli/file.h"

/* The pixel (x, y) is the four bytes R, G, B and one unused at origin + x * x_step + y * y_step. */
struct pixels {
	int width, height;
	const uint8_t *origin;
	ptrdiff_t x_step, y_step;
	uint8_t *memory;
};

enum pixels_fit {
	PIXELS_STRETCH,
	PIXELS_CROP, /* the largest central part that has the new proportions */
	PIXELS_PAD,  /* all of it, centred between black bars */
};

/* What a resized picture shows of an axis of @count pixels: @length of them from @start. Bars lie beyond its ends. */
struct pixels_span {
	int count;
	double start, length;
};

struct pixels_view {
	struct pixels_span across, down;
};

int pixels_init(struct pixels *pixels, const struct file *file, struct xnnd_error *err);
void pixels_fini(struct pixels *pixels);
/* Rows of R, G and B from 0 to 255, which the caller frees, or NULL without memory. Bilinear, with antialiasing. */
float *pixels_resize(const struct pixels *pixels, int width, int height, enum pixels_fit fit, struct pixels_view *view);
