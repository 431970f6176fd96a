#include "lib/kernels/qnibble.h"

#include "lib/kernels/vec-compact.h"

#define COLUMNS VEC_SHORTS
#define CHUNK XNND_NIBBLE_CHUNK
#define PARTS (CHUNK / VEC_LANES)
#define ROWS 4

/*
 * Sums start at minus the usual zero point times the sum of the @values. Where they are two halves of 16 bits, each
 * gets the share of the terms that it will add, the first two of each quad or the last two, and so ends within 16 * 8 *
 * 128.
 */
VEC_INLINE int32_t start_of(ivec values)
{
	uvec shares = (uvec)values * (uint32_t)-XNND_NIBBLE_ZERO;
#if defined(VEC_NEON_DOT) || defined(VEC_VNNI)
	return (int32_t)uvec_sum(shares);
#else
	uint32_t halves[2] = { 0 };

	VEC_UNROLL
	for (int i = 0; i < VEC_LANES; i++)
		halves[i / 2 % 2] += shares[i];
	return (int32_t)((halves[0] & UINT16_MAX) | halves[1] << 16);
#endif
}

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
		to->start = start_of(sum);
		VEC_UNROLL
		for (size_t i = 0; i < PARTS; i += 4) {
			bvec bytes = bvec_join(values[i] + 128, values[i + 1] + 128, values[(i + 2) % PARTS] + 128,
					       values[(i + 3) % PARTS] + 128);

			bvec_store_upto((uint8_t *)to->values + i * VEC_LANES, bytes ^ 128, CHUNK - i * VEC_LANES);
		}
	}
}

/* The sums of a chunk's products: in 32 bits with an instruction for that, and otherwise in two halves of 16. */
VEC_INLINE ivec add_quad(ivec sums, bvec weights, const int8_t *values, size_t quad)
{
#if defined(VEC_NEON_DOT) /* weights below 16 are signed bytes too */
	int8x16_t four_quads = vld1q_s8(values + quad / 4 * 16);

	switch (quad % 4) {
	case 0:
		return vdotq_laneq_s32(sums, (int8x16_t)weights, four_quads, 0);
	case 1:
		return vdotq_laneq_s32(sums, (int8x16_t)weights, four_quads, 1);
	case 2:
		return vdotq_laneq_s32(sums, (int8x16_t)weights, four_quads, 2);
	default:
		return vdotq_laneq_s32(sums, (int8x16_t)weights, four_quads, 3);
	}
#elif defined(VEC_VNNI)
	return (ivec)uvec_add_quads((uvec)sums, weights, (bvec)ivec_load_splat(values + XNND_QUAD * quad));
#else
	return (ivec)svec_add_products((svec)sums, weights, (bvec)ivec_load_splat(values + XNND_QUAD * quad));
#endif
}

VEC_INLINE ivec total_of(ivec sums)
{
#if defined(VEC_NEON_DOT) || defined(VEC_VNNI)
	return sums;
#else
	return (ivec)uvec_add_products((uvec){ 0 }, (svec)sums, 1 - (svec){ 0 });
#endif
}

VEC_INLINE void add_chunk(vec totals[][VEC_TILE_VECTORS], const struct xnnd_rounded_chunk *x, size_t stride,
			  size_t rows, const struct xnnd_compact_layout *layout, const uint8_t *block, bool has_zeros)
{
	const uint8_t *nibbles = block + xnnd_compact_scale_bytes(layout), *zeros = nibbles + COLUMNS * CHUNK / 2;
	ivec sums[ROWS][2];

	VEC_UNROLL
	for (size_t row = 0; row < rows; row++)
		sums[row][0] = sums[row][1] = ivec_splat(has_zeros ? 0 : x[row * stride].start);
	VEC_UNROLL
	for (size_t quad = 0; quad < CHUNK / XNND_QUAD; quad++) {
		uvec both = (uvec)ivec_load(nibbles + quad * VEC_BYTES);
		bvec low = (bvec)both & 15, high = (bvec)(both >> 4) & 15;

		VEC_UNROLL
		for (size_t row = 0; row < rows; row++) {
			sums[row][0] = add_quad(sums[row][0], low, x[row * stride].values, quad);
			sums[row][1] = add_quad(sums[row][1], high, x[row * stride].values, quad);
		}
	}
	VEC_UNROLL
	for (size_t half = 0; half < 2; half++) {
		vec scales = vec_load_scales(layout, block, half);

		VEC_UNROLL
		for (size_t row = 0; row < rows; row++) {
			vec sum = vec_from_ints(total_of(sums[row][half]));

			if (has_zeros)
				sum -= vec_from_ints(ivec_load_bytes(zeros + half * VEC_LANES, false)) *
				       x[row * stride].sum;
			totals[row][half] += sum * (scales * x[row * stride].scale);
		}
	}
}

VEC_INLINE void multiply_rows(const struct xnnd_qnibble *p, const uint8_t *panel, size_t n, size_t first, size_t rows,
			      bool has_zeros)
{
	size_t n_chunks = p->layout->terms / CHUNK, block_bytes = xnnd_compact_block_bytes(p->layout);
	const struct xnnd_rounded_chunk *x = p->chunks + first * n_chunks;
	vec totals[ROWS][VEC_TILE_VECTORS];

	vec_start_tile(totals, rows, 2, NULL, 0);
	for (size_t chunk = 0; chunk < n_chunks; chunk++)
		add_chunk(totals, x + chunk, n_chunks, rows, p->layout, panel + chunk * block_bytes, has_zeros);
	vec_finish_pairs(totals, rows, &p->finish, first * p->out_step, p->out_step, n);
}

VEC_INLINE void multiply_panel(const struct xnnd_qnibble *product, const uint8_t *panel, size_t n, bool has_zeros)
{
	size_t row = 0;

	for (; row + ROWS <= product->n_rows; row += ROWS)
		multiply_rows(product, panel, n, row, ROWS, has_zeros);
	for (; row < product->n_rows; row++)
		multiply_rows(product, panel, n, row, 1, has_zeros);
}

static void multiply(const struct xnnd_qnibble *product, const uint8_t *panel, size_t n)
{
	if (product->layout->has_zeros)
		multiply_panel(product, panel, n, true);
	else
		multiply_panel(product, panel, n, false);
}

VEC_INLINE void sum_streams(vec totals[][VEC_TILE_VECTORS], const struct xnnd_qnibble *p, const uint8_t *panel,
			    size_t panel_step, bool has_zeros)
{
	size_t block_bytes = xnnd_compact_block_bytes(p->layout);

	for (size_t chunk = 0; chunk < p->layout->terms / CHUNK; chunk++, panel += block_bytes) {
		for (size_t i = 0; i < XNND_STREAMS; i++) {
			vec_prefetch_next(panel + i * panel_step, block_bytes);
			add_chunk(totals + i, p->chunks + chunk, 0, 1, p->layout, panel + i * panel_step, has_zeros);
		}
	}
}

static void multiply_streams(const struct xnnd_qnibble *product, const uint8_t *panel, size_t n_apart)
{
	size_t panel_step = n_apart * xnnd_compact_panel_bytes(product->layout);
	vec totals[XNND_STREAMS][VEC_TILE_VECTORS] = { 0 };

	if (product->layout->has_zeros)
		sum_streams(totals, product, panel, panel_step, true);
	else
		sum_streams(totals, product, panel, panel_step, false);
	vec_finish_streams(totals, &product->finish, n_apart * COLUMNS);
}

XNND_DEFINE_KERNELS(qnibble) = { .round = round_chunks, .multiply = multiply, .multiply_streams = multiply_streams };
