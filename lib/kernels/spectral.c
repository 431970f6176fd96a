#include "lib/kernels/spectral.h"

#include "lib/kernels/vec-finish.h"
#include "lib/kernels/vec-lanes.h"

#define CHAINS 4 /* of sums that do not wait for each other */

VEC_INLINE vec keep_first(vec x, size_t n)
{
	return (vec)((ivec)x & vec_first(n));
}

static float window(float *to, const float *x, const float *factors, size_t n)
{
	vec energies[CHAINS] = { 0 };
	size_t i = 0;

	while (i + CHAINS * VEC_LANES <= n) {
		VEC_UNROLL
		for (int v = 0; v < CHAINS; v++, i += VEC_LANES) {
			vec y = vec_load(x + i) * vec_load(factors + i);

			vec_store(to + i, y);
			energies[v] += y * y;
		}
	}
	for (; i < n; i += VEC_LANES) {
		vec y = keep_first(vec_load(x + i) * vec_load(factors + i), n - i);

		vec_store_upto(to + i, y, n - i);
		energies[0] += y * y;
	}
	return vec_across(vec_add, (energies[0] + energies[1]) + (energies[2] + energies[3]), VEC_LANES)[0];
}

static float dot(const float *x, const float *y, size_t n)
{
	vec sum = { 0 };

	for (size_t i = 0; i < n; i += VEC_LANES)
		sum += keep_first(vec_load(x + i) * vec_load(y + i), n - i);
	return vec_across(vec_add, sum, VEC_LANES)[0];
}

static void pick(const struct xnnd_finish *finish, const float *spectrum, const uint32_t *places, const float *scales,
		 size_t n)
{
	const struct xnnd_finish f = *finish; /* a copy, which no store can change */

	for (size_t i = 0; i < n; i += VEC_LANES) {
		vec sums[1][VEC_TILE_VECTORS];

		vec_start_tile(sums, 1, 1, f.bias, i);
#define PICK(lane, first) spectrum[places[(first) + (lane)]]
		sums[0][0] += (vec){ VEC_EACH(PICK, i) } * vec_load(scales + i);
		vec_finish_tile(sums, 1, 1, &f, i, 0, 1, i, n - i);
	}
}

VEC_INLINE void multiply_vectors(float *to, struct xnnd_rows x, struct xnnd_rows weights, size_t at, int n_vectors)
{
#define IS_ODD(lane, unused) (-((lane) % 2))
	const ivec is_imaginary = { VEC_EACH(IS_ODD, 0) };
	vec straight[CHAINS] = { 0 }, crossed[CHAINS] = { 0 };

	for (size_t row = 0; row < x.count; row++) {
		VEC_UNROLL
		for (int v = 0; v < n_vectors; v++) {
			vec value = vec_load(x.data + row * x.step + at + v * VEC_LANES);
			vec weight = vec_load(weights.data + row * weights.step + at + v * VEC_LANES);

			straight[v] += value * weight;
			crossed[v] += VEC_SWAP(value, 1) * weight;
		}
	}
	VEC_UNROLL
	for (int v = 0; v < n_vectors; v++)
		vec_store(to + at + v * VEC_LANES, vec_select(is_imaginary, VEC_SWAP(crossed[v], 1) - crossed[v],
							      VEC_SWAP(straight[v], 1) + straight[v]));
}

static void multiply(float *to, struct xnnd_rows x, struct xnnd_rows weights, size_t n_floats)
{
	size_t at = 0;

	for (; at + CHAINS * VEC_LANES <= n_floats; at += CHAINS * VEC_LANES)
		multiply_vectors(to, x, weights, at, CHAINS);
	for (; at < n_floats; at += VEC_LANES)
		multiply_vectors(to, x, weights, at, 1);
}

static float sum_energies(float *sums, struct xnnd_rows x, size_t n, size_t width)
{
	float total = *sums = 0;

	for (size_t first = 0; first < n; first += width) {
		size_t end = XNND_MIN(first + width, n);
		vec energy = { 0 };

		for (size_t i = first; i < end; i += VEC_LANES) {
			vec part = { 0 };

			for (size_t row = 0; row < x.count; row++) {
				vec value = vec_load(x.data + row * x.step + i);

				part += value * value;
			}
			energy += keep_first(part, end - i);
		}
		total += vec_across(vec_add, energy, VEC_LANES)[0];
		*++sums = total;
	}
	return total;
}

/* The samples of all signals, outside which they are 0. */
struct span {
	size_t begin, end;
};

static bool is_silent(struct xnnd_rows x, size_t sample)
{
	for (size_t row = 0; row < x.count; row++)
		if (x.data[row * x.step + sample] != 0)
			return false;
	return true;
}

VEC_INLINE void correlate_vectors(float *to, const struct xnnd_correlation *c, struct span sound, size_t first,
				  size_t end, int n_vectors)
{
	size_t first_tap = sound.begin - XNND_MIN(sound.begin, first + (size_t)n_vectors * VEC_LANES);
	size_t end_tap = sound.end - XNND_MIN(sound.end, first);
	vec sums[CHAINS] = { 0 };

	for (size_t row = 0; row < c->signals.count; row++) {
		const float *x = c->signals.data + row * c->signals.step + first;
		const float *taps = c->taps + row * c->n_taps;
		size_t n_taps = XNND_MIN(c->n_taps - (row % c->period >= c->n_longer), end_tap);

		for (size_t tap = first_tap; tap < n_taps; tap++) {
			VEC_UNROLL
			for (int v = 0; v < n_vectors; v++)
				sums[v] += taps[tap] * vec_load(x + tap + v * VEC_LANES);
		}
	}
	VEC_UNROLL
	for (int v = 0; v < n_vectors; v++)
		vec_store_upto(to + first + v * VEC_LANES, sums[v], end - first - v * VEC_LANES);
}

/* Most outputs that need this are in digital silence beside a sound, and silence is skipped. */
static void correlate(float *to, const struct xnnd_correlation *c, size_t first, size_t end)
{
	struct span sound = { first, end + c->n_taps - 1 };

	while (sound.begin < sound.end && is_silent(c->signals, sound.end - 1))
		sound.end--;
	while (sound.begin < sound.end && is_silent(c->signals, sound.begin))
		sound.begin++;
	for (; first + (CHAINS - 1) * VEC_LANES < end; first += CHAINS * VEC_LANES)
		correlate_vectors(to, c, sound, first, end, CHAINS);
	for (; first < end; first += VEC_LANES)
		correlate_vectors(to, c, sound, first, end, 1);
}

static void bound(float *to, const float *x, size_t n, float bias, float min, float max)
{
	for (size_t i = 0; i < n; i += VEC_LANES)
		vec_store_upto(to + i, vec_clamp(vec_load(x + i) + bias, vec_splat(min), vec_splat(max)), n - i);
}

XNND_DEFINE_KERNELS(spectral) = { VEC_LANES, window, dot, pick, multiply, sum_energies, correlate, bound };
