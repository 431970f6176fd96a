#include "lib/kernels/compact.h"

#include "lib/kernels/vec-compact.h"

#define COLUMNS VEC_SHORTS

/* What the quads of a block share. */
struct block {
	const uint8_t *quads;
	vec scales[2];
	vec zeros[2];
	bvec nibble_zeros[2]; /* for nibbles: in each byte of a column's lane */
	bool has_zeros;
};

VEC_INLINE struct block open_block(const struct xnnd_compact_layout *layout, const uint8_t *start,
				   enum xnnd_compact_kind kind, bool has_zeros)
{
	struct block block = { .quads = start + xnnd_compact_scale_bytes(layout), .has_zeros = has_zeros };
	const uint8_t *zeros = block.quads + layout->block / XNND_QUAD * xnnd_compact_quad_bytes(kind, COLUMNS);

	VEC_UNROLL
	for (size_t half = 0; half < 2; half++) {
		ivec zero = has_zeros ? ivec_load_bytes(zeros + half * VEC_LANES, true) : ivec_splat(layout->zero);

		block.scales[half] = kind <= XNND_COMPACT_BYTES ? vec_load_scales(layout, start, half) : vec_splat(1);
		block.zeros[half] = vec_from_ints(zero);
		block.nibble_zeros[half] = (bvec)((uvec)zero * 0x01010101);
	}
	return block;
}

/* The weights of one term for one vector of columns, less their zero points and not yet scaled. */
VEC_INLINE vec load_term(const struct block *block, const uint8_t *quad, size_t term, size_t half,
			 enum xnnd_compact_kind kind)
{
	if (kind == XNND_COMPACT_F16)
		return vec_load_f16(quad + (2 * term + half) * VEC_SHORTS);
	if (kind == XNND_COMPACT_BF16)
		return vec_load_bf16(quad + (2 * term + half) * VEC_SHORTS);

	uvec bytes = (uvec)ivec_load(kind == XNND_COMPACT_BYTES ? quad + half * VEC_BYTES : quad);

#if defined(VEC_AVX512) /* a vector holds all 16 values, and a permutation reads just four bits of its index */
	if (kind == XNND_COMPACT_NIBBLES && !block->has_zeros) {
		vec values = (vec){ 0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15 } - block->zeros[0];

		return _mm512_permutexvar_ps((__m512i)(bytes >> (8 * term + 4 * half)), values);
	}
#endif
	if (kind == XNND_COMPACT_NIBBLES)
		bytes = (uvec)(((bvec)(bytes >> 4 * half) & 15) - block->nibble_zeros[half]);

	vec weights = vec_from_ints((ivec)(bytes << (24 - 8 * term)) >> 24);

	return kind == XNND_COMPACT_BYTES ? weights - block->zeros[half] : weights;
}

/* Adds the products of the block that starts at term @first. */
VEC_INLINE void add_block(vec totals[VEC_TILE_VECTORS], const struct xnnd_compact_layout *layout, const uint8_t *start,
			  const float *x, size_t first, enum xnnd_compact_kind kind, bool has_zeros)
{
	struct block block = open_block(layout, start, kind, has_zeros);
	size_t end = XNND_MIN(first + layout->block, layout->terms);
	const uint8_t *quad = block.quads;
	vec sums[2][2] = { 0 }; /* two for each vector, so that no sum waits long for its last term */

	for (size_t k = first; k < end; k += XNND_QUAD, quad += xnnd_compact_quad_bytes(kind, COLUMNS)) {
		VEC_UNROLL
		for (size_t i = 0; i < 2 * XNND_QUAD; i++)
			sums[i / 2 % 2][i % 2] += x[k + i / 2] * load_term(&block, quad, i / 2, i % 2, kind);
	}
	VEC_UNROLL
	for (size_t half = 0; half < 2; half++)
		totals[half] += (sums[0][half] + sums[1][half]) * block.scales[half];
}

VEC_INLINE void multiply_kind(const struct xnnd_compact_layout *layout, const uint8_t *panel, const float *x,
			      vec totals[][VEC_TILE_VECTORS], size_t n_panels, size_t panel_step,
			      enum xnnd_compact_kind kind, bool has_zeros)
{
	size_t block_bytes = xnnd_compact_block_bytes(layout);

	for (size_t first = 0; first < layout->terms; first += layout->block, panel += block_bytes) {
		for (size_t i = 0; i < n_panels; i++) {
			vec_prefetch_next(panel + i * panel_step, block_bytes);
			add_block(totals[i], layout, panel + i * panel_step, x, first, kind, has_zeros);
		}
	}
}

VEC_INLINE void widen_kind(const struct xnnd_compact_layout *layout, const uint8_t *panel, float *to, size_t width,
			   enum xnnd_compact_kind kind, bool has_zeros)
{
	size_t block_bytes = xnnd_compact_block_bytes(layout);

	for (size_t first = 0; first < layout->terms; first += layout->block, panel += block_bytes) {
		struct block block = open_block(layout, panel, kind, has_zeros);
		size_t end = XNND_MIN(first + layout->block, layout->terms);
		const uint8_t *quad = block.quads;

		for (size_t k = first; k < end; k += XNND_QUAD, quad += xnnd_compact_quad_bytes(kind, COLUMNS)) {
			vec weights[2 * XNND_QUAD];

			VEC_UNROLL
			for (size_t i = 0; i < 2 * XNND_QUAD; i++)
				weights[i] = load_term(&block, quad, i / 2, i % 2, kind) * block.scales[i % 2];
			VEC_UNROLL
			for (size_t i = 0; i < 2 * XNND_QUAD; i++)
				if (i % 2 == 0 || width == COLUMNS)
					vec_store(to + (k + i / 2) * width + i % 2 * VEC_LANES, weights[i]);
		}
	}
}

/* Calls an inlined function with the layout's kind, and for nibbles its has_zeros, as constants. */
#define WITH_KIND(function, layout, ...) \
	do { \
		if ((layout)->kind == XNND_COMPACT_NIBBLES && !(layout)->has_zeros) \
			function(layout, __VA_ARGS__, XNND_COMPACT_NIBBLES, false); \
		else if ((layout)->kind == XNND_COMPACT_NIBBLES) \
			function(layout, __VA_ARGS__, XNND_COMPACT_NIBBLES, true); \
		else if ((layout)->kind == XNND_COMPACT_BYTES) \
			function(layout, __VA_ARGS__, XNND_COMPACT_BYTES, (layout)->has_zeros); \
		else if ((layout)->kind == XNND_COMPACT_F16) \
			function(layout, __VA_ARGS__, XNND_COMPACT_F16, false); \
		else \
			function(layout, __VA_ARGS__, XNND_COMPACT_BF16, false); \
	} while (0)

static __attribute__((noinline)) void multiply_panels(const struct xnnd_compact_layout *layout, const uint8_t *panel,
						      const float *x, vec totals[][VEC_TILE_VECTORS], size_t n_panels,
						      size_t panel_step)
{
	WITH_KIND(multiply_kind, layout, panel, x, totals, n_panels, panel_step);
}

static void multiply_row(const struct xnnd_compact_layout *layout, const uint8_t *panel, const float *x,
			 const struct xnnd_finish *finish, size_t n)
{
	vec totals[1][VEC_TILE_VECTORS] = { 0 };

	multiply_panels(layout, panel, x, totals, 1, 0);
	vec_finish_pairs(totals, 1, finish, 0, 0, n);
}

static void multiply_streams(const struct xnnd_compact_layout *layout, const uint8_t *panel, const float *x,
			     const struct xnnd_finish *finish, size_t n_apart)
{
	vec totals[XNND_STREAMS][VEC_TILE_VECTORS] = { 0 };

	multiply_panels(layout, panel, x, totals, XNND_STREAMS, n_apart * xnnd_compact_panel_bytes(layout));
	vec_finish_streams(totals, finish, n_apart * COLUMNS);
}

static void widen(const struct xnnd_compact_layout *layout, const uint8_t *panel, float *to, size_t width)
{
	WITH_KIND(widen_kind, layout, panel, to, width);
}

XNND_DEFINE_KERNELS(compact) = { COLUMNS, multiply_row, multiply_streams, widen };
