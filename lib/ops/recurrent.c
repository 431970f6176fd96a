/* recurrent.c: the recurrent node by its definition, with every option. */
#include "lib/ops/recurrent.h"

#include <string.h>

#include "lib/ops/matmul.h"
#include "lib/ops/scalar.h"

enum {
	ALL_H,
	LAST_H,
	LAST_C
};

static int infer_recurrent(const struct xnnd_call *call, struct xnnd_tensor *out, struct xnnd_error *err)
{
	static const char *const names[] = { "gates",	  "recurrence", "bias",	  "initial h",
					     "initial c", "peepholes",	"lengths" };
	const struct xnnd_recurrent_params *p = call->params;
	const int64_t *gates = call->in[XNND_RECURRENT_GATES].shape.dims;
	int64_t units = call->in[XNND_RECURRENT_WEIGHTS].shape.dims[1], width = xnnd_cell_gates(p->cell) * units;
	const struct xnnd_shape wanted[] = {
		XNND_SHAPE(gates[0], gates[1], width),
		XNND_SHAPE(width, units),
		XNND_SHAPE(width),
		XNND_SHAPE(gates[1], units),
		XNND_SHAPE(gates[1], units),
		XNND_SHAPE(3 * units),
		XNND_SHAPE(gates[1]),
	};

	for (int i = 0; i < XNND_RECURRENT_N_INPUTS; i++) {
		const struct xnnd_tensor *in = &call->in[i];
		enum xnnd_dtype dtype = i == XNND_RECURRENT_LENGTHS ? XNND_I32 : XNND_F32;

		if (in->dtype && (in->dtype != dtype || !xnnd_shape_equal(&in->shape, &wanted[i])))
			return xnnd_error_set(err, -EINVAL, "its %s must be %s%s, not %s%s", names[i],
					      xnnd_dtype_name(dtype), xnnd_shape_text(&wanted[i]).text,
					      xnnd_dtype_name(in->dtype), xnnd_shape_text(&in->shape).text);
	}
	for (int i = 0; i < 3; i++)
		if (p->activations[i].fn == XNND_NOT || p->activations[i].fn >= XNND_IS_NAN)
			return xnnd_error_set(err, -EINVAL, "an activation does not give floats");
	out[ALL_H] = (struct xnnd_tensor){ XNND_F32, XNND_SHAPE(gates[0], gates[1], units), NULL };
	out[LAST_H] = out[LAST_C] = (struct xnnd_tensor){ XNND_F32, XNND_SHAPE(gates[1], units), NULL };
	return 0;
}

static int prepare_recurrent(const struct xnnd_call *call, struct xnnd_prepared *prepared)
{
	prepared->scratch_bytes = 4 * sizeof(float) * (size_t)call->out[LAST_H].shape.dims[1];
	return 0;
}

static float limit(float x, float bound)
{
	return bound > 0 ? XNND_MAX(-bound, XNND_MIN(bound, x)) : x;
}

static float activate(const struct xnnd_recurrent_params *p, int which, float x)
{
	return (float)xnnd_unary_apply(&p->activations[which], limit(x, p->clip));
}

/* Row @row of recurrence * @h + bias. */
static float recur(const struct xnnd_call *call, size_t row, const float *h, size_t units)
{
	const float *weights = call->src[XNND_RECURRENT_WEIGHTS], *bias = call->src[XNND_RECURRENT_BIAS];
	float sum = bias ? bias[row] : 0;

	for (size_t k = 0; k < units; k++)
		sum += weights[row * units + k] * h[k];
	return sum;
}

static void step_lstm(const struct xnnd_call *call, const float *gates, float *h, float *c, size_t units)
{
	const struct xnnd_recurrent_params *p = call->params;
	const float *peep = call->src[XNND_RECURRENT_PEEPHOLES];
	float *sums = call->scratch;

	for (size_t row = 0; row < 4 * units; row++)
		sums[row] = gates[row] + recur(call, row, h, units);
	for (size_t j = 0; j < units; j++) {
		float input = activate(p, 0, sums[j] + (peep ? peep[j] * c[j] : 0));
		float forget = activate(p, 0, sums[2 * units + j] + (peep ? peep[2 * units + j] * c[j] : 0));

		c[j] = limit(forget * c[j] + input * activate(p, 1, sums[3 * units + j]), p->cell_clip);
		h[j] = activate(p, 0, sums[units + j] + (peep ? peep[units + j] * c[j] : 0)) *
		       (float)xnnd_unary_apply(&p->activations[2], c[j]);
	}
}

static void step_gru(const struct xnnd_call *call, const float *gates, float *h, size_t units)
{
	const struct xnnd_recurrent_params *p = call->params;
	float *update = call->scratch, *reset = update + units, *fresh = reset + units, *masked = fresh + units;

	for (size_t row = 0; row < 2 * units; row++)
		update[row] = activate(p, 0, gates[row] + recur(call, row, h, units));
	for (size_t j = 0; j < units; j++)
		masked[j] = reset[j] * h[j];
	for (size_t j = 0, row = 2 * units; j < units; j++, row++)
		fresh[j] = activate(p, 1,
				    gates[row] + (p->linear_before_reset ? reset[j] * recur(call, row, h, units)
									 : recur(call, row, masked, units)));
	for (size_t j = 0; j < units; j++)
		h[j] = (1 - update[j]) * fresh[j] + update[j] * h[j];
}

static void step_rnn(const struct xnnd_call *call, const float *gates, float *h, size_t units)
{
	float *fresh = call->scratch;

	for (size_t j = 0; j < units; j++)
		fresh[j] = activate(call->params, 0, gates[j] + recur(call, j, h, units));
	memcpy(h, fresh, units * sizeof(*h));
}

static const char *run_recurrent(const struct xnnd_call *call)
{
	const struct xnnd_recurrent_params *p = call->params;
	const int64_t *dims = call->out[ALL_H].shape.dims;
	size_t batch = (size_t)dims[1], units = (size_t)dims[2], width = units * (size_t)xnnd_cell_gates(p->cell);
	const int32_t *lengths = call->src[XNND_RECURRENT_LENGTHS];

	memset(call->dst[ALL_H], 0, (size_t)dims[0] * batch * units * sizeof(float));
	for (int k = LAST_H; k <= LAST_C; k++) {
		const void *initial = call->src[k == LAST_H ? XNND_RECURRENT_H : XNND_RECURRENT_C];

		if (initial)
			memcpy(call->dst[k], initial, batch * units * sizeof(float));
		else
			memset(call->dst[k], 0, batch * units * sizeof(float));
	}
	for (size_t n = 0; n < batch; n++) {
		float *h = (float *)call->dst[LAST_H] + n * units, *c = (float *)call->dst[LAST_C] + n * units;
		int64_t length = lengths ? lengths[n] : dims[0];

		if (length < 0 || length > dims[0])
			return "a sequence length is out of range";
		for (int64_t step = 0; step < length && xnnd_call_goes_on(call); step++) {
			size_t at = (size_t)(p->reverse ? length - 1 - step : step) * batch + n;
			const float *gates = (const float *)call->src[XNND_RECURRENT_GATES] + at * width;

			if (p->cell == XNND_CELL_LSTM)
				step_lstm(call, gates, h, c, units);
			else if (p->cell == XNND_CELL_GRU)
				step_gru(call, gates, h, units);
			else
				step_rnn(call, gates, h, units);
			memcpy((float *)call->dst[ALL_H] + at * units, h, units * sizeof(*h));
		}
	}
	return NULL;
}

static uint64_t count_recurrent(const struct xnnd_call *call)
{
	return 2 * xnnd_shape_span(&call->out[ALL_H].shape, 0, 2) *
	       xnnd_shape_count(&call->in[XNND_RECURRENT_WEIGHTS].shape);
}

const struct xnnd_op xnnd_op_recurrent = {
	.name = "recurrent",
	.min_inputs = 2,
	.max_inputs = XNND_RECURRENT_N_INPUTS,
	.n_outputs = 3,
	.flags = XNND_OP_WIDENS,
	.params_size = sizeof(struct xnnd_recurrent_params),
	.infer = infer_recurrent,
	.prepare = prepare_recurrent,
	.kernel = run_recurrent,
	.flops = count_recurrent,
};

struct xnnd_recurrent_params xnnd_recurrent_defaults(enum xnnd_cell cell)
{
	return (struct xnnd_recurrent_params){
		.cell = cell,
		.activations = { { .fn = cell == XNND_CELL_RNN ? XNND_TANH : XNND_SIGMOID },
				 { .fn = XNND_TANH },
				 { .fn = XNND_TANH } },
	};
}

/* Exporters often give lengths that say nothing, and those must not cost the vector kernels. */
static bool has_full_lengths(struct xnnd_builder *b, const struct xnnd_recurrent_inputs *in)
{
	const struct xnnd_value *lengths = xnnd_build_value(b, in->lengths);
	const int64_t *dims = xnnd_build_shape(b, in->x)->dims;
	bool fits = lengths->is_constant && lengths->dtype == XNND_I32 &&
		    xnnd_shape_equal(&lengths->shape, &XNND_SHAPE(dims[1]));
	const int32_t *data = fits ? xnnd_build_data(b, in->lengths) : NULL;

	for (int64_t n = 0; data && n < dims[1]; n++)
		if (data[n] != dims[0])
			return false;
	return data;
}

void xnnd_build_recurrent(struct xnnd_builder *b, const struct xnnd_recurrent_params *params,
			  const struct xnnd_recurrent_inputs *in, uint32_t out[3])
{
	uint32_t inputs[XNND_RECURRENT_N_INPUTS] = {
		xnnd_build_linear(b, in->x, in->weights, in->bias, false),
		in->recurrence,
		in->recurrence_bias,
		in->initial_h,
		in->initial_c,
		in->peepholes,
		has_full_lengths(b, in) ? XNND_NO_VALUE : in->lengths,
	};

	xnnd_build_node(b, &xnnd_op_recurrent, params, inputs, XNND_RECURRENT_N_INPUTS, out, 3);
}
