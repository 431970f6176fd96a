/* recurrent-tune.c: the recurrent node on the vector kernels, for the usual activations and options. */
#include <math.h>
#include <string.h>

#include "lib/kernels/cells.h"
#include "lib/ops/packed.h"
#include "lib/ops/pad.h"
#include "lib/ops/recurrent.h"

struct cells_setup {
	xnnd_cell_fn *step;
};

static int infer_cells(const struct xnnd_call *call, struct xnnd_tensor *out, struct xnnd_error *err XNND_UNUSED)
{
	const int64_t *gates = call->in[XNND_RECURRENT_GATES].shape.dims;
	const struct xnnd_shape *state = &call->in[XNND_RECURRENT_H].shape;

	out[0] = (struct xnnd_tensor){ XNND_F32, XNND_SHAPE(gates[0], state->dims[0], state->dims[1]), NULL };
	out[1] = (struct xnnd_tensor){ XNND_F32, *state, NULL };
	return 0;
}

static int prepare_cells(const struct xnnd_call *call, struct xnnd_prepared *prepared)
{
	const struct xnnd_recurrent_params *p = call->params;
	const struct xnnd_cells_kernels *kernels = xnnd_cells_kernels();
	struct cells_setup setup = { p->cell == XNND_CELL_LSTM	? kernels->lstm
				     : p->cell == XNND_CELL_RNN ? kernels->rnn
				     : p->linear_before_reset	? kernels->gru
								: kernels->gru_reset_first };

	if (setup.step == kernels->gru_reset_first)
		prepared->scratch_bytes = 2 * sizeof(float) * ((size_t)call->out[1].shape.dims[1] + kernels->lanes);
	prepared->setup = xnnd_region_copy(prepared->region, &setup, 1, sizeof(setup));
	return prepared->setup ? 0 : -ENOMEM;
}

static const char *run_cells(const struct xnnd_call *call)
{
	const struct xnnd_recurrent_params *p = call->params;
	const int64_t *dims = call->out[0].shape.dims;
	size_t n_steps = (size_t)dims[0], size = (size_t)(dims[1] * dims[2]),
	       width = size * (size_t)xnnd_cell_gates(p->cell);
	struct xnnd_cell_step step = { .n_units = (size_t)dims[2],
				       .n_rows = (size_t)dims[1],
				       .weights = call->src[XNND_RECURRENT_WEIGHTS],
				       .bias = call->src[XNND_RECURRENT_BIAS],
				       .h = call->src[XNND_RECURRENT_H],
				       .c = call->scratch,
				       .cell_clip = p->cell_clip > 0 ? p->cell_clip : INFINITY };

	if (p->cell == XNND_CELL_LSTM)
		step.c = memcpy(call->dst[1], call->src[XNND_RECURRENT_C], size * sizeof(float));
	for (size_t i = 0; i < n_steps; i++, step.h = step.new_h) {
		size_t t = p->reverse ? n_steps - 1 - i : i;

		step.gates = (const float *)call->src[XNND_RECURRENT_GATES] + t * width;
		step.new_h = (float *)call->dst[0] + t * size;
		((const struct cells_setup *)call->setup)->step(&step);
	}
	return NULL;
}

static uint64_t count_cells(const struct xnnd_call *call)
{
	return 2 * xnnd_shape_count(&call->in[XNND_RECURRENT_GATES].shape) * (uint64_t)call->out[1].shape.dims[1];
}

/* The recurrent node's inputs up to the initial c, with packed weights -> every h, and an LSTM's last c. */
static const struct xnnd_op op_cells = {
	.name = "cells",
	.min_inputs = 2,
	.max_inputs = XNND_RECURRENT_PEEPHOLES,
	.n_outputs = 2,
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
	return !(p->clip > 0) && !call->in[XNND_RECURRENT_PEEPHOLES].dtype && !call->in[XNND_RECURRENT_LENGTHS].dtype &&
	       xnnd_shape_count(&call->out[0].shape);
}

bool xnnd_tune_recurrent(struct xnnd_builder *b, const struct xnnd_call *call, const uint32_t *in, uint32_t *out)
{
	const struct xnnd_recurrent_params *p = call->params;
	const int64_t *dims = call->out[0].shape.dims;
	uint32_t inputs[XNND_RECURRENT_PEEPHOLES], results[2];

	if (!is_usual(call))
		return false;
	memcpy(inputs, in, sizeof(inputs));
	inputs[XNND_RECURRENT_WEIGHTS] =
		pack_recurrence(b, in[XNND_RECURRENT_WEIGHTS], xnnd_cell_gates(p->cell), dims[2]);
	for (int i = XNND_RECURRENT_H; i <= XNND_RECURRENT_C; i++)
		inputs[i] = in[i] ? in[i] : xnnd_build_full(b, XNND_F32, &call->out[1].shape, 0);
	xnnd_build_node(b, &op_cells, p, inputs, XNND_COUNT(inputs), results, 2);
	out[0] = results[0];
	out[1] = xnnd_build_squeeze(b, xnnd_build_narrow(b, results[0], 0, p->reverse ? 0 : dims[0] - 1, 1), 0);
	out[2] = p->cell == XNND_CELL_LSTM ? results[1] : inputs[XNND_RECURRENT_C];
	return true;
}
