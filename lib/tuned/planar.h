/*
 * planar.h: the layers of a stream with few channels, on blocks that are stored [channels, steps].
 * Only the planar pass makes these nodes, so their parameters are trusted.
 */
#pragma once

#include "lib/ops/delay.h"

#define XNND_PLANAR_SOURCES 4

/* The inputs of xnnd_op_planar_sum. */
enum xnnd_planar_input {
	XNND_PLANAR_WEIGHTS, /* [rows, outputs], with a row for each channel of each tap of each source */
	XNND_PLANAR_BIAS,    /* [outputs] */
	XNND_PLANAR_ADDEND,  /* optional, [outputs, steps] */
	XNND_PLANAR_COUNT,   /* if a source is a ring: the int64 number of earlier blocks */
	XNND_PLANAR_SOURCE,  /* blocks, or results of xnnd_op_planar_delay */
	XNND_PLANAR_N_INPUTS = XNND_PLANAR_SOURCE + XNND_PLANAR_SOURCES
};

/* Tap i reads the steps that are lag - i * dilation before the block's. */
struct xnnd_planar_source {
	uint32_t n_taps, dilation, lag;
	uint32_t history; /* of its ring; 0 if it is a block */
};

struct xnnd_planar_params {
	uint32_t n_steps, n_sources;
	struct xnnd_planar_source sources[XNND_PLANAR_SOURCES];
	float slope, min, max; /* as in struct xnnd_planar_sum */
};

/* The sum of convolutions of several signals, with a bias, an addend and an activation: [outputs, steps]. */
extern const struct xnnd_op xnnd_op_planar_sum;
