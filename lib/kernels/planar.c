/* planar.c: a tile is some outputs by some vectors of steps, so no lane is empty however few the channels are. */
#include "lib/kernels/planar.h"

#include "lib/kernels/vec.h"

#define VECTORS 4
#define MAX_VECTORS 8 /* for a lone output, which would otherwise have too few sums to keep the multipliers busy */
/* Each output takes VECTORS sums and a weight, and one register is left for the samples. */
#define MAX_OUTPUTS ((VEC_REGISTERS - 1) / (VECTORS + 1))

/* NOLINTBEGIN(bugprone-macro-parentheses): the arguments are names to declare */
#define FOR_TILE(o, v) \
	VEC_UNROLL \
	for (size_t o = 0; o < outputs; o++) \
		VEC_UNROLL \
	for (size_t v = 0; v < vectors; v++)
/* NOLINTEND(bugprone-macro-parentheses) */

VEC_INLINE void sum_tile(const struct xnnd_planar_sum *s, size_t outputs, size_t vectors, size_t output, size_t step)
{
	size_t n_steps = s->n_steps;
	size_t n_outputs = s->n_outputs;
	size_t at = output * n_steps + step;
	const float *weights = s->weights + output;
	vec sums[MAX_OUTPUTS][MAX_VECTORS];

	FOR_TILE(o, v)
	sums[o][v] = vec_splat(s->bias[output + o]);
	for (const float *const *row = s->rows, *const *end = row + s->n_rows; row < end; row++) {
		const float *samples = *row + step;
		vec factors[MAX_OUTPUTS];

		/* GCC would otherwise keep an offset for each vector, and run out of registers for them. */
		__asm__("" : "+r"(samples));
		VEC_UNROLL
		for (size_t o = 0; o < outputs; o++)
			factors[o] = vec_splat(weights[o]);
		VEC_UNROLL
		for (size_t v = 0; v < vectors; v++) {
			vec x = vec_load(samples + v * VEC_LANES);

			VEC_UNROLL
			for (size_t o = 0; o < outputs; o++)
				sums[o][v] = vec_accumulate(sums[o][v], factors[o], x);
		}
		weights += n_outputs;
	}
	if (s->addend) {
		FOR_TILE(o, v)
		sums[o][v] += vec_load(s->addend + at + o * n_steps + v * VEC_LANES);
	}
	if (s->slope < 1) {
		vec slope = vec_splat(s->slope);

		FOR_TILE(o, v)
		sums[o][v] = vec_max(sums[o][v] * slope, sums[o][v]);
	}
	if (s->min > -INFINITY || s->max < INFINITY) {
		vec low = vec_splat(s->min);
		vec high = vec_splat(s->max);

		FOR_TILE(o, v)
		sums[o][v] = vec_clamp(sums[o][v], low, high);
	}

	float *out = s->out + at;

	FOR_TILE(o, v)
	vec_store(out + o * n_steps + v * VEC_LANES, sums[o][v]);
}

/* All outputs, for @vectors vectors from @step. */
VEC_INLINE void sum_column(const struct xnnd_planar_sum *s, size_t vectors, size_t step)
{
	size_t output = 0;

	while (output < s->n_outputs) {
		size_t n_left = s->n_outputs - output;
		/* Two tiles of middling size are faster than a full one and one of a single output. */
		size_t n_taken = n_left == MAX_OUTPUTS + 1 ? n_left / 2 : XNND_MIN(n_left, MAX_OUTPUTS);

		VEC_UNROLL
		for (size_t outputs = 1; outputs <= MAX_OUTPUTS; outputs++)
			if (n_taken == outputs)
				sum_tile(s, outputs, vectors, output, step);
		output += n_taken;
	}
}

static void sum(const struct xnnd_planar_sum *s)
{
	size_t step = 0;

	for (; s->n_outputs == 1 && step + MAX_VECTORS * VEC_LANES <= s->n_steps; step += MAX_VECTORS * VEC_LANES)
		sum_tile(s, 1, MAX_VECTORS, 0, step);
	for (; step + VECTORS * VEC_LANES <= s->n_steps; step += VECTORS * VEC_LANES)
		sum_column(s, VECTORS, step);
	for (; step + 2 * VEC_LANES <= s->n_steps; step += 2 * VEC_LANES)
		sum_column(s, 2, step);
	if (step < s->n_steps)
		sum_column(s, 1, step);
}

static void spread(float *to, size_t stride, const float *from, size_t n_rows, size_t n_steps)
{
	for (size_t row = 0; row < n_rows; row++) {
		_Pragma("GCC unroll 4") for (size_t step = 0; step < n_steps; step += VEC_LANES)
			vec_store(to + step, vec_load(from + step));
		to += stride;
		from += n_steps;
	}
}

#define MIX_OUTPUTS 6
#define MIX_VECTORS (VEC_REGISTERS / 8)
#define PANEL ((size_t)MIX_VECTORS * VEC_LANES)

_Static_assert(XNND_PLANAR_MIN_STEPS % PANEL == 0, "the shortest rows are whole panels");

/* All steps of @outputs outputs. The last panel overlaps the one before. */
VEC_INLINE void mix_outputs(const struct xnnd_planar_mix *m, size_t outputs, size_t output)
{
	const size_t vectors = MIX_VECTORS, n_rows = m->n_rows;
	const float *panel = m->panels, *weights = m->weights + output * n_rows;
	const bool clamps = m->min > -INFINITY || m->max < INFINITY;

	for (size_t next = 0; next < m->n_steps; next += PANEL) {
		float *out = m->out + output * m->out_stride + XNND_MIN(next, m->n_steps - PANEL);
		vec sums[MIX_OUTPUTS][MIX_VECTORS];

		FOR_TILE(o, v)
		sums[o][v] = vec_splat(m->bias ? m->bias[output + o] : 0);
		for (size_t row = 0; row < n_rows; row++, panel += PANEL) {
			vec x[MIX_VECTORS];

			VEC_UNROLL
			for (size_t v = 0; v < vectors; v++)
				x[v] = vec_load(panel + v * VEC_LANES);
			FOR_TILE(o, v)
			sums[o][v] = vec_accumulate(sums[o][v], vec_splat(weights[o * n_rows + row]), x[v]);
		}
		if (clamps) {
			FOR_TILE(o, v)
			sums[o][v] = vec_clamp(sums[o][v], vec_splat(m->min), vec_splat(m->max));
		}
		FOR_TILE(o, v)
		vec_store(out + o * m->out_stride + v * VEC_LANES, sums[o][v]);
	}
}

static void mix(const struct xnnd_planar_mix *restrict m)
{
	for (size_t row = 0; row < m->n_rows; row++) {
		for (size_t next = 0; next < m->n_steps; next += PANEL) {
			const float *from = m->rows + row * m->row_stride + XNND_MIN(next, m->n_steps - PANEL);
			float *to = m->panels + next * m->n_rows + row * PANEL;

			__builtin_prefetch(from + 2 * m->row_stride);
			VEC_UNROLL
			for (size_t v = 0; v < MIX_VECTORS; v++)
				vec_store(to + v * VEC_LANES, vec_load(from + v * VEC_LANES));
		}
	}
	for (size_t output = 0, n_taken; output < m->n_outputs; output += n_taken) {
		size_t n_left = m->n_outputs - output;

		n_taken = XNND_DIV_UP(n_left, XNND_DIV_UP(n_left, MIX_OUTPUTS));
		VEC_UNROLL
		for (size_t outputs = 1; outputs <= MIX_OUTPUTS; outputs++)
			if (n_taken == outputs)
				mix_outputs(m, outputs, output);
	}
}

XNND_DEFINE_KERNELS(planar) = { VEC_LANES, sum, spread, mix };
