/* recurrent.c: the recurrent node on the vector kernels, for the usual activations. */
#include <math.h>
#include <string.h>

#include "lib/kernels/cells.h"
#include "lib/kernels/sequence.h"
#include "lib/ops/pad.h"
#include "lib/ops/recurrent.h"
#include "lib/tuned/packed.h"
#include "lib/tuned/tune.h"

#define STRETCH_WEIGHTS (1 << 19) /* multiplied between two checkpoints of a sequence: under half a millisecond */

enum {
	ALL_H,
	LAST_H,
	LAST_C
};

struct cells_setup {
	xnnd_cell_fn *step;
	xnnd_sequence_fn *sequence; /* takes all steps at once; or NULL */
};

static int infer_cells(const struct xnnd_call *call, struct xnnd_tensor *out, struct xnnd_error *err XNND_UNUSED)
{
	const int64_t *gates = call->in[XNND_RECURRENT_GATES].shape.dims;
	const struct xnnd_shape *state = &call->in[XNND_RECURRENT_H].shape;

	out[ALL_H] = (struct xnnd_tensor){ XNND_F32, XNND_SHAPE(gates[0], state->dims[0], state->dims[1]), NULL };
	out[LAST_H] = out[LAST_C] = (struct xnnd_tensor){ XNND_F32, *state, NULL };
	return 0;
}

/* The kernel for a single row that runs forwards without any option, as in audio; else NULL. */
static xnnd_sequence_fn *find_sequence_kernel(const struct xnnd_call *call)
{
	const struct xnnd_recurrent_params *p = call->params;
	const int64_t *dims = call->out[ALL_H].shape.dims;

	if (dims[0] < 2 || dims[1] != 1 || p->reverse || p->clip > 0 || p->cell_clip > 0 ||
	    call->in[XNND_RECURRENT_PEEPHOLES].dtype || call->in[XNND_RECURRENT_LENGTHS].dtype)
		return NULL;
	if (p->cell == XNND_CELL_LSTM)
		return xnnd_sequence_kernels()->lstm;
	return p->cell == XNND_CELL_GRU && p->linear_before_reset ? xnnd_sequence_kernels()->gru : NULL;
}

static int prepare_cells(const struct xnnd_call *call, struct xnnd_prepared *prepared)
{
	const struct xnnd_recurrent_params *p = call->params;
	const struct xnnd_cells_kernels *kernels = xnnd_cells_kernels();
	struct cells_setup setup = { p->cell == XNND_CELL_LSTM	? kernels->lstm
				     : p->cell == XNND_CELL_RNN ? kernels->rnn
				     : p->linear_before_reset	? kernels->gru
								: kernels->gru_reset_first,
				     find_sequence_kernel(call) };
	size_t padded = XNND_ROUND_UP((size_t)call->out[ALL_H].shape.dims[2], kernels->lanes);

	if (setup.sequence)
		prepared->scratch_bytes = XNND_SEQUENCE_ROWS * padded * sizeof(float);
	prepared->setup = xnnd_region_copy(prepared->region, &setup, 1, sizeof(setup));
	return prepared->setup ? 0 : -ENOMEM;
}

/* Step @t of the batch's rows from @first up to @end. @h is all rows' state before it. */
static void step_rows(const struct xnnd_call *call, size_t t, size_t first, size_t end, const float *h)
{
	const struct xnnd_recurrent_params *p = call->params;
	size_t n_units = (size_t)call->out[ALL_H].shape.dims[2],
	       row = t * (size_t)call->out[ALL_H].shape.dims[1] + first;
	struct xnnd_cell_step step = {
		.n_units = n_units,
		.n_rows = end - first,
		.weights = call->src[XNND_RECURRENT_WEIGHTS],
		.bias = call->src[XNND_RECURRENT_BIAS],
		.peepholes = call->src[XNND_RECURRENT_PEEPHOLES],
		.gates = (const float *)call->src[XNND_RECURRENT_GATES] +
			 row * n_units * (size_t)xnnd_cell_gates(p->cell),
		.h = h + first * n_units,
		.new_h = (float *)call->dst[ALL_H] + row * n_units,
		.c = (float *)call->dst[LAST_C] + first * n_units,
		.clip = p->clip,
		.cell_clip = p->cell_clip > 0 ? p->cell_clip : INFINITY,
	};

	((const struct cells_setup *)call->setup)->step(&step);
}

/* A row whose sequence does not reach @t gives zeros, and keeps its state. */
static void step_by_lengths(const struct xnnd_call *call, size_t t)
{
	const int32_t *lengths = call->src[XNND_RECURRENT_LENGTHS];
	size_t n_rows = (size_t)call->out[ALL_H].shape.dims[1], n_units = (size_t)call->out[ALL_H].shape.dims[2];
	float *new_h = (float *)call->dst[ALL_H] + t * n_rows * n_units, *last_h = call->dst[LAST_H];

	for (size_t first = 0, end = 0; first < n_rows; first = end) {
		bool is_active = t < (size_t)lengths[first];

		while (end < n_rows && (t < (size_t)lengths[end]) == is_active)
			end++;
		if (is_active) {
			step_rows(call, t, first, end, last_h);
			memcpy(last_h + first * n_units, new_h + first * n_units,
			       (end - first) * n_units * sizeof(float));
		} else {
			memset(new_h + first * n_units, 0, (end - first) * n_units * sizeof(float));
		}
	}
}

static void run_sequence(const struct xnnd_call *call, xnnd_sequence_fn *kernel)
{
	size_t n_steps = (size_t)call->out[ALL_H].shape.dims[0];
	size_t n_gates = (size_t)call->in[XNND_RECURRENT_GATES].shape.dims[2];
	size_t n_weights = xnnd_shape_count(&call->in[XNND_RECURRENT_WEIGHTS].shape);
	struct xnnd_sequence sequence = {
		.n_units = (size_t)call->out[ALL_H].shape.dims[2],
		.weights = call->src[XNND_RECURRENT_WEIGHTS],
		.bias = call->src[XNND_RECURRENT_BIAS],
		.gates = call->src[XNND_RECURRENT_GATES],
		.first_h = call->src[XNND_RECURRENT_H],
		.all_h = call->dst[ALL_H],
		.c = call->dst[LAST_C],
		.scratch = call->scratch,
	};

	for (size_t done = 0; done < n_steps && xnnd_call_goes_on(call); done += sequence.n_steps) {
		sequence.n_steps = XNND_MIN(n_steps - done, XNND_DIV_UP(STRETCH_WEIGHTS, n_weights));
		kernel(&sequence);
		sequence.gates += sequence.n_steps * n_gates;
		sequence.all_h += sequence.n_steps * sequence.n_units;
		sequence.first_h = sequence.all_h - sequence.n_units;
	}
}

static const char *run_cells(const struct xnnd_call *call)
{
	const struct xnnd_recurrent_params *p = call->params;
	const struct cells_setup *setup = call->setup;
	const int64_t *dims = call->out[ALL_H].shape.dims;
	const int32_t *lengths = call->src[XNND_RECURRENT_LENGTHS];
	const float *h = call->src[XNND_RECURRENT_H];
	size_t n_steps = (size_t)dims[0], size = (size_t)(dims[1] * dims[2]);

	for (int64_t row = 0; lengths && row < dims[1]; row++)
		if (lengths[row] < 0 || lengths[row] > dims[0])
			return "a sequence length is out of range";
	if (lengths)
		memcpy(call->dst[LAST_H], h, size * sizeof(float));
	if (p->cell == XNND_CELL_LSTM)
		memcpy(call->dst[LAST_C], call->src[XNND_RECURRENT_C], size * sizeof(float));
	if (setup->sequence) {
		run_sequence(call, setup->sequence);
		return NULL;
	}
	for (size_t i = 0; i < n_steps && xnnd_call_goes_on(call); i++) {
		size_t t = p->reverse ? n_steps - 1 - i : i;

		if (lengths)
			step_by_lengths(call, t);
		else
			step_rows(call, t, 0, (size_t)dims[1], h);
		h = (const float *)call->dst[ALL_H] + t * size;
	}
	return NULL;
}

static uint64_t count_cells(const struct xnnd_call *call)
{
	return 2 * xnnd_shape_count(&call->in[XNND_RECURRENT_GATES].shape) * (uint64_t)call->out[1].shape.dims[1];
}

/* As the recurrent node, with packed weights. The last h is set only if there are lengths, and c is only an LSTM's. */
static const struct xnnd_op op_cells = {
	.name = "cells",
	.min_inputs = 2,
	.max_inputs = XNND_RECURRENT_N_INPUTS,
	.n_outputs = 3,
	.params_size = sizeof(struct xnnd_recurrent_params),
	.infer = infer_cells,
	.prepare = prepare_cells,
	.kernel = run_cells,
	.flops = count_cells,
};

static uint32_t pack_recurrence(struct xnnd_builder *b, uint32_t weights, int64_t n_gates, int64_t n_units)
{
	int64_t lanes = (int64_t)xnnd_cells_kernels()->lanes, padded = XNND_ROUND_UP(n_units, lanes);
	struct xnnd_pad_params pad = { .mode = XNND_PAD_CONSTANT, .after[1] = padded - n_units };

	weights = xnnd_build_pad(b, xnnd_build_reshape(b, weights, &XNND_SHAPE(n_gates, n_units, n_units)), &pad,
				 XNND_NO_VALUE);
	weights = xnnd_build_reshape(b, weights, &XNND_SHAPE(n_gates, padded / lanes, lanes, n_units));
	return xnnd_build_transpose(b, weights, (int[]){ 1, 3, 0, 2 });
}

static bool is_usual(const struct xnnd_call *call)
{
	const struct xnnd_recurrent_params *p = call->params, usual = xnnd_recurrent_defaults(p->cell);

	for (int i = 0; i < XNND_MAX(xnnd_cell_gates(p->cell) - 1, 1); i++)
		if (p->activations[i].fn != usual.activations[i].fn)
			return false;
	return xnnd_shape_count(&call->out[0].shape);
}

bool xnnd_tune_recurrent(struct xnnd_builder *b, const struct xnnd_call *call, const uint32_t *in, uint32_t *out)
{
	const struct xnnd_recurrent_params *p = call->params;
	const int64_t *dims = call->out[0].shape.dims;
	uint32_t inputs[XNND_RECURRENT_N_INPUTS];

	if (!is_usual(call))
		return false;
	memcpy(inputs, in, sizeof(inputs));
	inputs[XNND_RECURRENT_WEIGHTS] =
		pack_recurrence(b, in[XNND_RECURRENT_WEIGHTS], xnnd_cell_gates(p->cell), dims[2]);
	for (int i = XNND_RECURRENT_H; i <= XNND_RECURRENT_C; i++)
		inputs[i] = in[i] ? in[i] : xnnd_build_full(b, XNND_F32, &call->out[1].shape, 0);
	xnnd_build_node(b, &op_cells, p, inputs, XNND_COUNT(inputs), out, 3);
	if (!in[XNND_RECURRENT_LENGTHS])
		out[LAST_H] =
			xnnd_build_squeeze(b, xnnd_build_narrow(b, out[ALL_H], 0, p->reverse ? 0 : dims[0] - 1, 1), 0);
	if (p->cell != XNND_CELL_LSTM)
		out[LAST_C] = inputs[XNND_RECURRENT_C];
	return true;
}
