/*
 * operators.h: the nodes of an amplifier's graph that need to know the signal's length. A signal is [time, channels].
 * In a stream they keep their own past, so no window lies around the graph.
 */
#pragma once

#include "lib/ops/recurrent.h"

struct amp_conv_params {
	int64_t dilation, groups;
};

struct amp_part_params {
	int64_t first, count;
};

struct amp_recurrent_params {
	enum xnnd_cell cell;
	bool keeps_state;
};

/* (x, its row before the start, weights [outputs, taps, inputs / groups], optional bias): the oldest tap is first. */
extern const struct xnnd_op amp_op_conv;
/* (x): some of its channels. */
extern const struct xnnd_op amp_op_part;
/* (x, knob [1]): the knob as one more channel. */
extern const struct xnnd_op amp_op_append;
/* (x, weights, recurrence, bias, recurrence bias, first h, first c), as in struct xnnd_recurrent_inputs. */
extern const struct xnnd_op amp_op_recurrent;
