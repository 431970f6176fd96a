#include "lib/kernels/qwinograd.h"

#include "lib/base/macros.h"
#include "lib/kernels/vec-int.h"

#define COLUMNS VEC_SHORTS
#define PRODUCTS XNND_QWINOGRAD_PRODUCTS
#define TILES XNND_QWINOGRAD_TILES
#define ROWS 6

struct panel {
	vec scales[2], biases[2];
	svec weights[];
};

struct scratch {
	uvec sums[TILES][PRODUCTS][2];
	svec inputs[]; /* by product, tile and channel */
};

/* In vectors, and padded so that a tile's inputs do not all compete for one set of the cache. */
static size_t product_step(size_t channels)
{
	return TILES * XNND_DIV_UP(channels, VEC_SHORTS) + 3;
}

static size_t scratch_bytes(size_t channels)
{
	return sizeof(struct scratch) + PRODUCTS * product_step(channels) * sizeof(svec);
}

static void transform_input(const struct xnnd_qwinograd *conv, svec *to, const uint8_t *image, size_t top, size_t left)
{
	int16_t flip = (int16_t)xnnd_affine_flip(&conv->in), zeros = (int16_t)(4 * xnnd_affine_offset(&conv->in));
	size_t channels = conv->channels, step = product_step(channels);
	const uint8_t *pixels[4][4];

	VEC_UNROLL
	for (size_t i = 0; i < PRODUCTS; i++) {
		size_t y = top + i / 4 - conv->before[0], x = left + i % 4 - conv->before[1]; /* these may wrap */

		pixels[i / 4][i % 4] = y < conv->extent[0] && x < conv->extent[1]
					       ? image + (y * conv->extent[1] + x) * channels
					       : conv->blank;
	}
	for (size_t channel = 0; channel < channels; channel += VEC_SHORTS, to++) {
		svec t[4][4];

		VEC_UNROLL
		for (size_t x = 0; x < 4; x++) {
			svec d[4];

			VEC_UNROLL
			for (size_t y = 0; y < 4; y++)
				d[y] = svec_load_bytes(pixels[y][x] + channel) ^ flip;
			t[0][x] = d[0] - d[2];
			t[1][x] = d[1] + d[2];
			t[2][x] = d[2] - d[1];
			t[3][x] = d[1] - d[3];
		}
		VEC_UNROLL
		for (size_t y = 0; y < 4; y++) {
			to[4 * y * step] = t[y][0] - t[y][2];
			/* The zero point cancels in all the others. */
			to[(4 * y + 1) * step] = t[y][1] + t[y][2] - (int16_t)(y == 1 ? zeros : 0);
			to[(4 * y + 2) * step] = t[y][2] - t[y][1];
			to[(4 * y + 3) * step] = t[y][1] - t[y][3];
		}
	}
}

/* One of the products, for @rows tiles whose inputs are @step vectors apart. */
VEC_INLINE void multiply_tiles(uvec to[][PRODUCTS][2], size_t product, const svec *inputs, size_t step,
			       const svec *weights, size_t n_pairs, size_t rows)
{
	const int32_t *pair = (const void *)inputs, *end = pair + n_pairs;
	uvec sums[ROWS][2];

	VEC_UNROLL
	for (size_t row = 0; row < rows; row++)
		sums[row][0] = sums[row][1] = (uvec){ 0 };
	do {
		svec low = weights[0], high = weights[1];

		VEC_PIN(low);
		VEC_PIN(high);
		VEC_UNROLL
		for (size_t row = 0; row < rows; row++) {
			svec x = (svec)ivec_load_splat(pair + row * step * VEC_LANES);

			sums[row][0] = uvec_add_products(sums[row][0], x, low);
			sums[row][1] = uvec_add_products(sums[row][1], x, high);
		}
		weights += 2;
	} while (++pair < end);
	VEC_UNROLL
	for (size_t row = 0; row < rows; row++) {
		to[row][product][0] = sums[row][0];
		to[row][product][1] = sums[row][1];
	}
}

static void multiply(struct scratch *scratch, const struct panel *panel, size_t channels, size_t n)
{
	size_t n_pairs = XNND_DIV_UP(channels, 2), step = XNND_DIV_UP(channels, VEC_SHORTS);

	for (size_t product = 0; product < PRODUCTS; product++) {
		const svec *inputs = scratch->inputs + product * product_step(channels);
		const svec *weights = panel->weights + product * 2 * n_pairs;
		size_t tile = 0;

		for (; tile + ROWS <= n; tile += ROWS)
			multiply_tiles(scratch->sums + tile, product, inputs + tile * step, step, weights, n_pairs,
				       ROWS);
		for (; tile + 2 <= n; tile += 2)
			multiply_tiles(scratch->sums + tile, product, inputs + tile * step, step, weights, n_pairs, 2);
		if (tile < n)
			multiply_tiles(scratch->sums + tile, product, inputs + tile * step, step, weights, n_pairs, 1);
	}
}

/* A tile of the output. */
struct place {
	uint8_t *pixel;
	bool has_right, has_below;
};

VEC_INLINE void store_row(uint8_t *to, bvec bytes, size_t n, size_t step, bool has_right)
{
	bvec copy;

	if (n >= COLUMNS) {
		bvec_store_piece(to, bytes, 0, COLUMNS);
		if (has_right)
			bvec_store_piece(to + step, bytes, 1, COLUMNS);
		return;
	}
	copy = bytes;
	vec_copy_few(to, (const uint8_t *)&copy, n);
	if (has_right)
		vec_copy_few(to + step, (const uint8_t *)&copy + COLUMNS, n);
}

static void transform_outputs(const struct xnnd_qwinograd *conv, const struct panel *panel,
			      const struct scratch *scratch, const struct place *places, size_t n, size_t column)
{
	struct vec_narrowing narrowing = vec_narrowing_for(&conv->out);
	size_t outputs = conv->outputs, pitch = conv->out_extent[1] * outputs;

	for (size_t tile = 0; tile < n; tile++) {
		vec y[2][2][2];

		VEC_UNROLL
		for (size_t half = 0; half < 2; half++) {
			uvec t[2][4];

			VEC_UNROLL
			for (size_t x = 0; x < 4; x++) {
				const uvec(*m)[2] = scratch->sums[tile] + x;

				t[0][x] = m[0][half] + m[4][half] + m[8][half];
				t[1][x] = m[4][half] - m[8][half] - m[12][half];
			}
			VEC_UNROLL
			for (size_t i = 0; i < 4; i++) {
				const uvec *row = t[i / 2];
				uvec sum = i % 2 ? row[1] - row[2] - row[3] : row[0] + row[1] + row[2];

				y[i / 2][i % 2][half] =
					vec_from_ints((ivec)sum) * panel->scales[half] + panel->biases[half];
			}
		}
		VEC_UNROLL
		for (size_t row = 0; row < 2; row++)
			if (!row || places[tile].has_below)
				store_row(
					places[tile].pixel + row * pitch + column,
					vec_narrow(&narrowing, y[row][0][0], y[row][0][1], y[row][1][0], y[row][1][1]),
					outputs - column, outputs, places[tile].has_right);
	}
}

static void convolve(const struct xnnd_qwinograd *conv, uint8_t *to, const uint8_t *from, size_t first, size_t n,
		     void *memory)
{
	size_t height = conv->out_extent[0], width = conv->out_extent[1];
	size_t across = XNND_DIV_UP(width, 2), down = XNND_DIV_UP(height, 2);
	size_t x = first % across * 2, y = first / across % down * 2, image = first / across / down;
	struct scratch *scratch = memory;
	struct place places[TILES];

	for (size_t tile = 0; tile < n; tile++) {
		transform_input(conv, scratch->inputs + tile * XNND_DIV_UP(conv->channels, VEC_SHORTS),
				from + image * conv->extent[0] * conv->extent[1] * conv->channels, y, x);
		places[tile] = (struct place){ to + ((image * height + y) * width + x) * conv->outputs, x + 1 < width,
					       y + 1 < height };
		if ((x += 2) < width)
			continue;
		x = 0;
		y = y + 2 < height ? y + 2 : 0;
		image += !y;
	}
	for (size_t column = 0; column < conv->outputs; column += COLUMNS) {
		const struct panel *panel = (const void *)(conv->panels + column / COLUMNS * conv->panel_bytes);

		multiply(scratch, panel, conv->channels, n);
		transform_outputs(conv, panel, scratch, places, n, column);
	}
}

XNND_DEFINE_KERNELS(qwinograd) = { .columns = COLUMNS, .scratch_bytes = scratch_bytes, .convolve = convolve };
