/* file-settings.h: the settings that a model's file brings with it. Those that the user gives win. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* The signal is input 0 and output 0, with time along axis 0. */
struct xnnd_file_audio {
	uint32_t rate, block;
	uint32_t n_silent; /* samples of silence that a stream's state has heard before it starts */
	bool is_causal;	   /* no output sample depends on a later input */
	bool has_loudness;
	double loudness_db; /* of the output for a standard input, as its trainer measured it */
};

/* An input of one element that is a control, unless the user makes it a constant. */
struct xnnd_file_control {
	uint32_t input;
	double start;
};

/* How a picture becomes the first input: (pixel - mean) * scale by channel, for pixels from 0 to 255. */
struct xnnd_file_image {
	bool is_normalised; /* the mean and the scale are known */
	double mean[3], scale[3];
	const char *channels; /* "rgb", "bgr", "gray" or NULL */
};

/* The classes' names, in any form that a file of labels may have. */
struct xnnd_file_labels {
	const char *text; /* not terminated */
	size_t size;
};

/* Zero means that the file does not say. Pointers lead into the graph's region, or into the file. */
struct xnnd_file_settings {
	struct xnnd_file_audio audio;
	struct xnnd_file_image image;
	struct xnnd_file_labels labels;
	const struct xnnd_file_control *controls;
	uint32_t n_controls;
	bool has_quality; /* it holds several sizes of the model, among which `quality` chooses */
};
