/* cells.c: all gates of one vector of units are summed together, so they never leave the registers. */
#include "lib/kernels/cells.h"

#include "lib/kernels/vec-math.h"

#define MAX_GATES 4

/* Sets sums[g] to bias + weights * @h for the gates from @first up to @end, of @n_gates, at @unit. */
VEC_INLINE void recur(vec *sums, const struct xnnd_cell_step *s, const float *h, size_t unit, size_t first, size_t end,
		      size_t n_gates)
{
	const float *weights = s->weights + unit * s->n_units * n_gates;
	vec odd[MAX_GATES] = { 0 };
	size_t k = 0;

	VEC_UNROLL
	for (size_t g = first; g < end; g++)
		sums[g] = s->bias ? vec_load(s->bias + g * s->n_units + unit) : (vec){ 0 };
	for (; k + 2 <= s->n_units; k += 2, weights += 2 * n_gates * VEC_LANES) {
		VEC_UNROLL
		for (size_t g = first; g < end; g++) {
			sums[g] += h[k] * vec_load(weights + g * VEC_LANES);
			odd[g] += h[k + 1] * vec_load(weights + (n_gates + g) * VEC_LANES);
		}
	}
	VEC_UNROLL
	for (size_t g = first; g < end; g++)
		sums[g] += k < s->n_units ? h[k] * vec_load(weights + g * VEC_LANES) + odd[g] : odd[g];
}

/* Rows are the inner loop, so that a block of weights serves them all from the first cache. */
#define FOR_EACH_BLOCK(s) \
	for (size_t unit = 0, n = (s)->n_units; unit < n; unit += VEC_LANES) \
		for (size_t row = 0, at = unit; row < (s)->n_rows; row++, at += n)

static void lstm(const struct xnnd_cell_step *s)
{
	FOR_EACH_BLOCK(s)
	{
		const float *gates = s->gates + row * 4 * n + unit;
		vec sums[MAX_GATES];

		recur(sums, s, s->h + row * n, unit, 0, 4, 4);

		vec input = vec_sigmoid(sums[0] + vec_load(gates)), output = vec_sigmoid(sums[1] + vec_load(gates + n));
		vec forget = vec_sigmoid(sums[2] + vec_load(gates + 2 * n)),
		    fresh = vec_tanh(sums[3] + vec_load(gates + 3 * n));
		vec c = vec_clamp(forget * vec_load(s->c + at) + input * fresh, vec_splat(-s->cell_clip),
				  vec_splat(s->cell_clip));

		vec_store_upto(s->c + at, c, n - unit);
		vec_store_upto(s->new_h + at, output * vec_tanh(c), n - unit);
	}
}

static void gru(const struct xnnd_cell_step *s)
{
	FOR_EACH_BLOCK(s)
	{
		const float *gates = s->gates + row * 3 * n + unit;
		vec sums[MAX_GATES];

		recur(sums, s, s->h + row * n, unit, 0, 3, 3);

		vec update = vec_sigmoid(sums[0] + vec_load(gates)), reset = vec_sigmoid(sums[1] + vec_load(gates + n));
		vec fresh = vec_tanh(reset * sums[2] + vec_load(gates + 2 * n));

		vec_store_upto(s->new_h + at, (1 - update) * fresh + update * vec_load(s->h + at), n - unit);
	}
}

static void gru_reset_first(const struct xnnd_cell_step *s)
{
	size_t n = s->n_units;
	float *updates = s->c, *masked = s->c + n + VEC_LANES;
	vec sums[MAX_GATES];

	for (size_t row = 0; row < s->n_rows; row++) {
		const float *gates = s->gates + row * 3 * n, *h = s->h + row * n;

		for (size_t unit = 0; unit < n; unit += VEC_LANES) {
			recur(sums, s, h, unit, 0, 2, 3);
			vec_store(updates + unit, vec_sigmoid(sums[0] + vec_load(gates + unit)));
			vec_store(masked + unit,
				  vec_sigmoid(sums[1] + vec_load(gates + n + unit)) * vec_load(h + unit));
		}
		for (size_t unit = 0; unit < n; unit += VEC_LANES) {
			recur(sums, s, masked, unit, 2, 3, 3);

			vec update = vec_load(updates + unit),
			    fresh = vec_tanh(sums[2] + vec_load(gates + 2 * n + unit));

			vec_store_upto(s->new_h + row * n + unit, (1 - update) * fresh + update * vec_load(h + unit),
				       n - unit);
		}
	}
}

static void rnn(const struct xnnd_cell_step *s)
{
	FOR_EACH_BLOCK(s)
	{
		vec sums[MAX_GATES];

		recur(sums, s, s->h + row * n, unit, 0, 1, 1);
		vec_store_upto(s->new_h + at, vec_tanh(sums[0] + vec_load(s->gates + at)), n - unit);
	}
}

XNND_DEFINE_KERNELS(cells) = { VEC_LANES, lstm, gru, gru_reset_first, rnn };
