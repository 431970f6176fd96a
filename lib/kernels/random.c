/*
 * The generator is Threefry-4x32 with 20 rounds (Salmon, Moraes, Dror and Shaw, "Parallel random numbers: as easy as
 * 1, 2, 3", 2011). It only adds, rotates and exclusive-ors, which every instruction set does on whole vectors.
 */
#include "lib/kernels/random.h"

#include <string.h>

#include "lib/base/macros.h"
#include "lib/kernels/vec-trig.h"

#define N_WORDS 4
#define N_ROUNDS 20
#define KEY_PARITY 0x1bd11bda
#define TILE_COUNTERS (XNND_RANDOM_TILE / N_WORDS)

VEC_INLINE void mix(uvec *sum, uvec *other, int rotation)
{
	*sum += *other;
	*other = (*other << rotation | *other >> (32 - rotation)) ^ *sum;
}

/* Turns a counter in each lane of @x into four random words. @key ends with its parity word. */
VEC_INLINE void threefry(uvec x[N_WORDS], const uint32_t key[N_WORDS + 1])
{
	static const int rotations[8][2] = { { 10, 26 }, { 11, 21 }, { 13, 27 }, { 23, 5 },
					     { 6, 20 },	 { 17, 11 }, { 25, 10 }, { 18, 20 } };

	VEC_UNROLL
	for (int w = 0; w < N_WORDS; w++)
		x[w] += key[w];
	VEC_UNROLL
	for (int round = 0; round < N_ROUNDS; round++) {
		mix(&x[0], &x[round % 2 ? 3 : 1], rotations[round % 8][0]);
		mix(&x[2], &x[round % 2 ? 1 : 3], rotations[round % 8][1]);
		if (round % 4 != 3)
			continue;

		uint32_t injection = (uint32_t)round / 4 + 1;

		VEC_UNROLL
		for (uint32_t w = 0; w < N_WORDS; w++)
			x[w] += key[(injection + w) % (N_WORDS + 1)];
		x[N_WORDS - 1] += injection;
	}
}

/* The top 24 bits, which a float holds exactly. */
VEC_INLINE vec fraction_of(uvec bits)
{
	return __builtin_convertvector((ivec)(bits >> 8), vec) * 0x1p-24f;
}

/* Box and Muller's transform. The radius takes 31 bits and is never given 0, so the tails reach 6.6 deviations. */
VEC_INLINE void normal_pair(vec out[2], const uvec bits[2])
{
	vec area = __builtin_convertvector((ivec)(bits[0] >> 1), vec) * 0x1p-31f + 0x1p-32f;
	vec radius = vec_sqrt(vec_log(area) * -2);
	vec angle = fraction_of(bits[1]) * (float)(2 * VEC_PI);

	out[0] = radius * vec_sine(angle, true);
	out[1] = radius * vec_sine(angle, false);
}

/* A tile holds word 0 of each of its counters, then word 1 of each, and so on. */
VEC_INLINE void fill_tile(float *to, const uint32_t key[N_WORDS + 1], uint64_t index, size_t tile, bool is_normal)
{
	for (size_t first = 0; first < TILE_COUNTERS; first += VEC_LANES) {
		uvec x[N_WORDS] = { { 0 } };
		vec numbers[N_WORDS];

		for (size_t lane = 0; lane < VEC_LANES; lane++)
			x[0][lane] = (uint32_t)lane;
		x[0] += (uint32_t)(tile * TILE_COUNTERS + first);
		x[1] += (uint32_t)index;
		x[2] += (uint32_t)(index >> 32);
		threefry(x, key);
		if (is_normal) {
			normal_pair(numbers, x);
			normal_pair(numbers + 2, x + 2);
		}
		VEC_UNROLL
		for (size_t w = 0; w < N_WORDS; w++)
			vec_store(to + w * TILE_COUNTERS + first, is_normal ? numbers[w] : fraction_of(x[w]));
	}
}

VEC_INLINE void fill(float *to, size_t count, const struct xnnd_random_sequence *sequence, size_t tile, bool is_normal)
{
	uint32_t key[N_WORDS + 1] = { [N_WORDS] = KEY_PARITY };
	float spare[XNND_RANDOM_TILE];

	for (int w = 0; w < N_WORDS; w++) {
		key[w] = (uint32_t)(sequence->key[w / 2] >> (w % 2 * 32));
		key[N_WORDS] ^= key[w];
	}
	for (size_t done = 0; done < count; done += XNND_RANDOM_TILE, tile++) {
		bool fits = count - done >= XNND_RANDOM_TILE;

		fill_tile(fits ? to + done : spare, key, sequence->index, tile, is_normal);
		if (!fits)
			memcpy(to + done, spare, (count - done) * sizeof(*to));
	}
}

static void uniform(float *to, size_t count, const struct xnnd_random_sequence *sequence, size_t first_tile)
{
	fill(to, count, sequence, first_tile, false);
}

static void normal(float *to, size_t count, const struct xnnd_random_sequence *sequence, size_t first_tile)
{
	fill(to, count, sequence, first_tile, true);
}

XNND_DEFINE_KERNELS(random) = { uniform, normal };
