/* recurrent.h: RNN, GRU and LSTM layers in one direction, with ONNX's equations and gate order. */
#pragma once

#include "lib/ops/elementwise.h"

enum xnnd_cell {
	XNND_CELL_RNN,	/* one gate */
	XNND_CELL_GRU,	/* gates z, r, h */
	XNND_CELL_LSTM, /* gates i, o, f, c */
};

struct xnnd_recurrent_params {
	enum xnnd_cell cell;
	int reverse;
	int linear_before_reset;		 /* GRU */
	float clip;				 /* of each gate's input; 0 for none */
	float cell_clip;			 /* of an LSTM's new cell state; 0 for none */
	struct xnnd_unary_params activations[3]; /* f, g and h */
};

/* With T steps, a batch of B, I inputs, H units and G gates. The first three are required. */
struct xnnd_recurrent_inputs {
	uint32_t x;			/* [T, B, I] */
	uint32_t weights;		/* [G * H, I] */
	uint32_t recurrence;		/* [G * H, H] */
	uint32_t bias, recurrence_bias; /* [G * H] */
	uint32_t initial_h, initial_c;	/* [B, H] */
	uint32_t peepholes;		/* [3 * H]: i, o, f */
	uint32_t lengths;		/* int32 [B] */
};

/* A cell's parameters with its usual activations. */
struct xnnd_recurrent_params xnnd_recurrent_defaults(enum xnnd_cell cell);
/* @out receives every step's h [T, B, H], the last h [B, H] and, for an LSTM, the last c [B, H]. */
void xnnd_build_recurrent(struct xnnd_builder *b, const struct xnnd_recurrent_params *params,
			  const struct xnnd_recurrent_inputs *in, uint32_t out[3]);

/*
 * The node takes each step's input already multiplied, so that one linear node does that for all steps:
 * (x * weights + bias [T, B, G * H], recurrence, then the optional inputs in the order above, from recurrence_bias).
 */
enum xnnd_recurrent_input {
	XNND_RECURRENT_GATES,
	XNND_RECURRENT_WEIGHTS,
	XNND_RECURRENT_BIAS,
	XNND_RECURRENT_H,
	XNND_RECURRENT_C,
	XNND_RECURRENT_PEEPHOLES,
	XNND_RECURRENT_LENGTHS,
	XNND_RECURRENT_N_INPUTS
};

extern const struct xnnd_op xnnd_op_recurrent;

static inline int xnnd_cell_gates(enum xnnd_cell cell)
{
	return cell == XNND_CELL_LSTM ? 4 : cell == XNND_CELL_GRU ? 3 : 1;
}
