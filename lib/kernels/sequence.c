/*
 * sequence.c: a step of a small cell takes as long as its longest chain of instructions, so these keep that short.
 * The state stays in whole vectors, because a load waits long for a store that covers only a part of it.
 */
#include "lib/kernels/sequence.h"

#include "lib/kernels/vec.h"

#define MAX_GATES 4
#define MAX_GROUP 2 /* vectors of units that are summed together: enough sums to keep the multipliers busy */

/* exp(x) = power * (even + odd) / (even - odd), within a unit in the last place for a small x. */
struct exponential {
	vec power, even, odd;
};

/*
 * For exp(@scale * @x), where that is a normal float. Padé's approximant of degree 3 needs a division, but the sigmoid
 * and tanh have one anyway, and it takes half the time of the series in vec-math.h.
 */
VEC_INLINE struct exponential split_exponential(vec x, float scale)
{
	const float shifter = 0x1.8p23f + 127; /* leaves the biased exponent in the low bits */
	vec shifted = x * (scale * 0x1.715476p0f) + shifter;
	vec rest = x - (shifted - shifter) * (0x1.62e43p-1f / scale);
	vec square = rest * rest;

	return (struct exponential){
		.power = (vec)((uvec)shifted << 23),
		.even = square * (scale * scale / 10) + 1,
		.odd = rest * (square * (scale * scale * scale / 120) + scale / 2),
	};
}

VEC_INLINE vec gate_sigmoid(vec x)
{
	struct exponential e = split_exponential(vec_clamp(x, vec_splat(-87), vec_splat(20)), -1);
	vec below = e.even - e.odd;

	return below / (e.power * (e.even + e.odd) + below);
}

/* In this form nothing cancels near 0, where the power is 1. */
VEC_INLINE vec gate_tanh(vec x)
{
	struct exponential e = split_exponential(vec_clamp(x, vec_splat(-10), vec_splat(10)), 2);
	vec less = e.power - 1;
	vec more = e.power + 1;

	return (more * e.odd + less * e.even) / (less * e.odd + more * e.even);
}

/* Adds the recurrence's share of each gate to @sums, for @group vectors of units from @unit. */
VEC_INLINE void recur(vec (*sums)[MAX_GATES], const struct xnnd_sequence *s, const float *h, size_t unit, size_t group,
		      size_t n_gates)
{
	size_t n = s->n_units;
	size_t row_size = n_gates * VEC_LANES;
	const float *weights = s->weights + unit * n * n_gates;
	vec odd[MAX_GATES] = { 0 }; /* a lone vector makes its odd terms' sums apart, which halves their chain */
	size_t k = 0;

	for (; group == 1 && k + 2 <= n; k += 2, weights += 2 * row_size) {
		VEC_UNROLL
		for (size_t g = 0; g < n_gates; g++) {
			sums[0][g] += h[k] * vec_load(weights + g * VEC_LANES);
			odd[g] += h[k + 1] * vec_load(weights + row_size + g * VEC_LANES);
		}
	}
	for (; k < n; k++, weights += row_size) {
		VEC_UNROLL
		for (size_t v = 0; v < group; v++) {
			VEC_UNROLL
			for (size_t g = 0; g < n_gates; g++)
				sums[v][g] += h[k] * vec_load(weights + v * n * row_size + g * VEC_LANES);
		}
	}
	VEC_UNROLL
	for (size_t g = 0; group == 1 && g < n_gates; g++)
		sums[0][g] += odd[g];
}

/* Starts the sums with the bias, and the first @n_with_input of the gates also with the input's share. */
VEC_INLINE void start(vec (*sums)[MAX_GATES], const struct xnnd_sequence *s, const float *gates, size_t unit,
		      size_t group, size_t n_gates, size_t n_with_input)
{
	VEC_UNROLL
	for (size_t v = 0; v < group; v++) {
		VEC_UNROLL
		for (size_t g = 0; g < n_gates; g++) {
			size_t at = g * s->n_units + unit + v * VEC_LANES;

			sums[v][g] = g < n_with_input ? vec_load(gates + at) : (vec){ 0 };
			if (s->bias)
				sums[v][g] += vec_load(s->bias + at);
		}
	}
}

/* One step. All but @gates and @out are padded to whole vectors. */
struct step {
	const float *gates, *h;
	float *new_h, *c, *out;
};

/* Makes the step for @group vectors of units from @unit. */
typedef void units_fn(const struct xnnd_sequence *s, const struct step *step, size_t unit, size_t group);

VEC_INLINE void store_result(const struct xnnd_sequence *s, const struct step *step, size_t unit, vec result)
{
	vec_store(step->new_h + unit, result);
	vec_store_upto(step->out + unit, result, s->n_units - unit);
}

/* Each loop takes all vectors one stage on, so that the processor always has several chains in view. */
VEC_INLINE void lstm_units(const struct xnnd_sequence *s, const struct step *step, size_t unit, size_t group)
{
	vec sums[MAX_GROUP][MAX_GATES];
	vec cells[MAX_GROUP];

	start(sums, s, step->gates, unit, group, 4, 4);
	recur(sums, s, step->h, unit, group, 4);
	VEC_UNROLL
	for (size_t v = 0; v < group; v++) {
		float *cell = step->c + unit + v * VEC_LANES;
		vec fresh = gate_tanh(sums[v][3]);
		vec input = gate_sigmoid(sums[v][0]);
		vec forget = gate_sigmoid(sums[v][2]);

		cells[v] = forget * vec_load(cell) + input * fresh;
		vec_store(cell, cells[v]);
	}
	VEC_UNROLL
	for (size_t v = 0; v < group; v++)
		cells[v] = gate_tanh(cells[v]) * gate_sigmoid(sums[v][1]);
	VEC_UNROLL
	for (size_t v = 0; v < group; v++)
		store_result(s, step, unit + v * VEC_LANES, cells[v]);
}

VEC_INLINE void gru_units(const struct xnnd_sequence *s, const struct step *step, size_t unit, size_t group)
{
	vec sums[MAX_GROUP][MAX_GATES];

	start(sums, s, step->gates, unit, group, 3, 2);
	recur(sums, s, step->h, unit, group, 3);
	VEC_UNROLL
	for (size_t v = 0; v < group; v++) {
		sums[v][1] = gate_sigmoid(sums[v][1]);
		sums[v][0] = gate_sigmoid(sums[v][0]);
	}
	VEC_UNROLL
	for (size_t v = 0; v < group; v++) {
		size_t at = unit + v * VEC_LANES;
		vec update = sums[v][0];
		vec fresh = gate_tanh(sums[v][1] * sums[v][2] + vec_load(step->gates + 2 * s->n_units + at));

		store_result(s, step, at, (1 - update) * fresh + update * vec_load(step->h + at));
	}
}

static void copy_padded(float *to, const float *from, size_t n_units)
{
	memset(to, 0, XNND_ROUND_UP(n_units, VEC_LANES) * sizeof(float));
	memcpy(to, from, n_units * sizeof(float));
}

/* The scratch holds c, and then two rows of h that take turns. */
VEC_INLINE void run_steps(const struct xnnd_sequence *given, units_fn *units, size_t n_gates)
{
	const struct xnnd_sequence s = *given; /* a copy, which no store can change */
	size_t padded = XNND_ROUND_UP(s.n_units, VEC_LANES);
	float *h = s.scratch + padded;

	copy_padded(h, s.first_h, s.n_units);
	for (size_t i = 0; i < s.n_steps; i++) {
		struct step step = {
			.gates = s.gates + i * n_gates * s.n_units,
			.h = h + i % 2 * padded,
			.new_h = h + (i + 1) % 2 * padded,
			.c = s.scratch,
			.out = s.all_h + i * s.n_units,
		};
		size_t unit = 0;

		for (; unit + MAX_GROUP * VEC_LANES <= padded; unit += MAX_GROUP * VEC_LANES)
			units(&s, &step, unit, MAX_GROUP);
		if (unit < padded)
			units(&s, &step, unit, 1);
	}
}

static void lstm(const struct xnnd_sequence *s)
{
	copy_padded(s->scratch, s->c, s->n_units);
	run_steps(s, lstm_units, 4);
	memcpy(s->c, s->scratch, s->n_units * sizeof(float));
}

static void gru(const struct xnnd_sequence *s)
{
	run_steps(s, gru_units, 3);
}

XNND_DEFINE_KERNELS(sequence) = { lstm, gru };
