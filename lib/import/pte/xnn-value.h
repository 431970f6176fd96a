/* xnn-value.h: the values of an XNNPACK payload: their types, their quantisation and their constants. */
#pragma once

#include "lib/import/pte/container.h"
#include "lib/ops/quantize.h"

/* The fields of the schema's XNNGraph. */
enum {
	XNN_GRAPH_NODES = 1,
	XNN_GRAPH_VALUES,
	XNN_GRAPH_INLINE_CONSTANTS = 6,
	XNN_GRAPH_CONSTANTS = 8,
};

struct xnnd_xnn_payload {
	struct xnnd_pte *pte;
	struct xnnd_fb_table graph;
	struct xnnd_bytes constants;
};

/*
 * In the graph, a quantised value is its integers. Any other is computed as float32, and so is one that XNNPACK
 * would quantise on the fly.
 */
struct xnnd_xnn_value {
	uint32_t id, argument; /* in the payload; and of the call, if it is an input or an output */
	bool is_input, is_output, is_dynamic;
	int rank;
	uint32_t stored; /* in the graph; XNND_NO_VALUE until it is made */

	uint32_t scale, zero_point; /* in the graph; no scale unless it is quantised */
	struct xnnd_quant_params quant;
	bool is_per_tensor;
};

/* A field that has a number for each axis. */
struct xnnd_shape xnnd_xnn_read_list(struct xnnd_pte *pte, struct xnnd_fb_table table, unsigned field);
/* Reads an XValue, and makes its constant if it is one. */
struct xnnd_xnn_value xnnd_xnn_value_read(const struct xnnd_xnn_payload *payload, struct xnnd_fb_table entry);
/* Its real numbers. With @swap_ends, the first and the last axis change places. */
uint32_t xnnd_xnn_value_load(struct xnnd_pte *pte, const struct xnnd_xnn_value *value, bool swap_ends);
void xnnd_xnn_value_store(struct xnnd_pte *pte, struct xnnd_xnn_value *value, uint32_t real);
/* True if both are quantised as a whole, and in the same way. */
bool xnnd_xnn_value_same_grid(struct xnnd_pte *pte, const struct xnnd_xnn_value *a, const struct xnnd_xnn_value *b);
