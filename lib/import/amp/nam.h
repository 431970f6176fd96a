/* nam.h: Neural Amp Modeler's files. Where its trainer and NeuralAmpModelerCore differ, this plays as the latter. */
#pragma once

#include "lib/import/amp/fields.h"

/* One model of a file: the file itself, or one that lies within another. */
struct nam_model {
	struct amp_network *net;
	yyjson_val *config;
	yyjson_val *weight_list;
	yyjson_arr_iter weights; /* each layer takes its own from that one list */
	double quality;
	unsigned depth;
	bool is_slimmed; /* its layers use only their first channels */
};

/* A convolution, as the file stores it. */
struct nam_conv {
	int64_t n_inputs, n_outputs;
	int64_t n_taps, dilation, groups; /* 0 counts as 1 */
	int64_t n_kept;			  /* of its outputs, in a slimmed model; 0 for all */
	bool has_bias;
};

void nam_read(struct amp_network *net, yyjson_val *root, double quality);

/* For the architectures. */

/* Plays @x through the model @object, which lies within @outer. */
struct amp_signal nam_read_inner(const struct nam_model *outer, yyjson_val *object, struct amp_signal x);
/* The next @count weights; NULL after a failure. */
const float *nam_take(struct nam_model *model, int64_t count);
/* Takes a convolution's weights, and applies it to @x. */
struct amp_signal nam_conv(struct nam_model *model, struct amp_signal x, struct nam_conv stored);
/* @activation is a name, or an object with a "type". */
struct amp_signal nam_activate(struct amp_network *net, struct amp_signal x, yyjson_val *activation);
struct amp_signal nam_read_wavenet(struct nam_model *model, struct amp_signal x);
