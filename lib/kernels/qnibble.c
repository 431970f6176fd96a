#include "lib/kernels/qnibble.h"

#include "lib/kernels/vec-int.h"

#define COLUMNS VEC_SHORTS
#define CHUNK XNND_NIBBLE_CHUNK
#define PARTS (CHUNK / VEC_LANES)
#define ROWS 4

static void round_chunks(struct xnnd_rounded_chunk *to, const float *from, size_t n_chunks)
{
	for (; n_chunks; n_chunks--, to++, from += CHUNK) {
		ivec largest = ivec_splat(0x0d800000), values[PARTS], sum = { 0 }; /* the bits of 2^-100 */

		VEC_UNROLL
		for (size_t i = 0; i < PARTS; i++)
			largest = ivec_max(largest, ivec_load(from + i * VEC_LANES) & INT32_MAX);
		to->scale = ivec_largest_float(largest) / INT8_MAX;

		float factor = 1 / to->scale;

		VEC_UNROLL
		for (size_t i = 0; i < PARTS; i++) {
			values[i] = vec_round_to_ints(vec_load(from + i * VEC_LANES) * factor);
			sum += values[i] = (ivec)((uvec)values[i] << 24) >> 24; /* NaN becomes any number */
		}
		to->sum = (float)(int32_t)uvec_sum((uvec)sum);
		VEC_UNROLL
		for (size_t i = 0; i < PARTS; i += 4) {
			bvec bytes = bvec_join(values[i] + 128, values[i + 1] + 128, values[(i + 2) % PARTS] + 128,
					       values[(i + 3) % PARTS] + 128);

			bvec_store_upto((uint8_t *)to->values + i * VEC_LANES, bytes ^ 128, CHUNK - i * VEC_LANES);
		}
	}
}

VEC_INLINE void add_chunk(vec totals[][2], const struct xnnd_rounded_chunk *x, size_t stride, size_t rows,
			  const uint8_t *weights)
{
	const uint8_t *nibbles = weights + COLUMNS * sizeof(float), *zeros = nibbles + COLUMNS * CHUNK / 2;
	svec sums[ROWS][2] = { 0 };

	VEC_UNROLL
	for (size_t quad = 0; quad < CHUNK / 4; quad++) {
		svec both = (svec)ivec_load(nibbles + quad * VEC_BYTES);
		bvec low = (bvec)both & 15, high = (bvec)(both >> 4) & 15;

		VEC_UNROLL
		for (size_t row = 0; row < rows; row++) {
			bvec values = (bvec)ivec_load_splat(x[row * stride].values + 4 * quad);

			sums[row][0] = svec_add_products(sums[row][0], low, values);
			sums[row][1] = svec_add_products(sums[row][1], high, values);
		}
	}
	VEC_UNROLL
	for (size_t half = 0; half < 2; half++) {
		vec scales = (vec)ivec_load(weights + half * VEC_BYTES);
		vec zero = vec_from_ints(ivec_load_bytes(zeros + half * VEC_LANES, false));

		VEC_UNROLL
		for (size_t row = 0; row < rows; row++) {
			vec sum = vec_from_ints((ivec)uvec_add_products((uvec){ 0 }, sums[row][half], 1 - (svec){ 0 }));

			totals[row][half] += (sum - zero * x[row * stride].sum) * (scales * x[row * stride].scale);
		}
	}
}

VEC_INLINE void multiply_rows(const struct xnnd_qnibble *p, const uint8_t *panel, size_t n, size_t first, size_t rows)
{
	const struct xnnd_rounded_chunk *x = p->chunks + first * p->n_chunks;
	const uint8_t *weights = panel + COLUMNS * sizeof(float);
	vec totals[ROWS][2];

	VEC_UNROLL
	for (size_t i = 0; i < 2 * rows; i++)
		totals[i / 2][i % 2] = (vec)ivec_load(panel + i % 2 * VEC_BYTES);
	for (size_t chunk = 0; chunk < p->n_chunks; chunk++)
		add_chunk(totals, x + chunk, p->n_chunks, rows, weights + chunk * COLUMNS * XNND_NIBBLE_CHUNK_BYTES);
	VEC_UNROLL
	for (size_t i = 0; i < 2 * rows; i++)
		if (n > i % 2 * VEC_LANES)
			vec_store_upto(p->out + (first + i / 2) * p->out_stride + i % 2 * VEC_LANES,
				       vec_clamp(totals[i / 2][i % 2], vec_splat(p->min), vec_splat(p->max)),
				       n - i % 2 * VEC_LANES);
}

static void multiply(const struct xnnd_qnibble *product, const uint8_t *panel, size_t n)
{
	size_t row = 0;

	for (; row + ROWS <= product->n_rows; row += ROWS)
		multiply_rows(product, panel, n, row, ROWS);
	for (; row < product->n_rows; row++)
		multiply_rows(product, panel, n, row, 1);
}

XNND_DEFINE_KERNELS(qnibble) = { .columns = COLUMNS, .round = round_chunks, .multiply = multiply };
