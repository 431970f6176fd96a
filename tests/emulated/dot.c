/* The kernels that use dot-product instructions give what those without do. It needs no operating system. */
#include <math.h>

#include "lib/base/macros.h"
#include "lib/kernels/qgemm.h"
#include "lib/kernels/qnibble.h"

#define ROWS 9 /* whole tiles, and each kind of remainder */
#define MAX_COLUMNS 32
#define STEPS 24
#define TERMS 96

struct build {
	const struct xnnd_qgemm_kernels *gemm[2];
	const struct xnnd_qnibble_kernels *nibble[2];
};

static const struct build builds[] = {
#ifdef __x86_64__
	{ { &xnnd_qgemm_avx2, &xnnd_qgemm_dot_avx2 }, { &xnnd_qnibble_avx2, &xnnd_qnibble_dot_avx2 } },
	{ { &xnnd_qgemm_avx512, &xnnd_qgemm_dot_avx512 }, { &xnnd_qnibble_avx512, &xnnd_qnibble_dot_avx512 } },
#else
	{ { &xnnd_qgemm_base, &xnnd_qgemm_dot_base }, { &xnnd_qnibble_base, &xnnd_qnibble_dot_base } },
#endif
};

static _Alignas(64) union {
	uint8_t bytes[8192];
	float floats[2048];
	int32_t ints[2048];
} panel;
static float results[2][ROWS * MAX_COLUMNS];

static uint8_t random_byte(void)
{
	static uint32_t state = 1;

	state = state * 1664525 + 1013904223;
	return state >> 24;
}

static bool results_agree(size_t columns)
{
	size_t n_zeros = 0;

	for (size_t i = 0; i < ROWS * columns; i++) {
		if (results[0][i] != results[1][i])
			return false;
		n_zeros += results[0][i] == 0;
	}
	return n_zeros < columns;
}

static bool gemm_agrees(const struct build *build, enum xnnd_qgemm_form form)
{
	static uint8_t band[ROWS * STEPS * 4 + 64];
	size_t columns = build->gemm[0]->columns;
	uint8_t *weights = panel.bytes + 3 * columns * sizeof(float);
	uint32_t places[ROWS], steps[STEPS], sums[ROWS];
	float scales[ROWS];

	for (size_t i = 0; i < sizeof(band); i++)
		band[i] = random_byte();
	for (size_t i = 0; i < columns; i++) {
		panel.floats[i] = 1;
		panel.ints[columns + i] = panel.ints[2 * columns + i] = 0;
	}
	for (size_t i = 0; i < STEPS * columns * 4; i++) {
		int weight = random_byte() / 2 - 64; /* small enough that no step is repeated */

		weights[i] = (uint8_t)weight;
		panel.ints[2 * columns + i / 4 % columns] += weight;
	}
	panel.ints[(3 + STEPS) * columns] = 0; /* the number of repeated steps */
	for (uint32_t i = 0; i < STEPS; i++)
		steps[i] = 4 * i;
	for (uint32_t i = 0; i < ROWS; i++) {
		places[i] = i * STEPS * 4;
		scales[i] = 1;
	}
	for (int i = 0; i < 2; i++)
		build->gemm[i]->multiply(&(struct xnnd_qgemm){ .form = form,
							       .band = band,
							       .places = places,
							       .steps = steps,
							       .n_pixels = ROWS,
							       .n_steps = STEPS,
							       .run = STEPS,
							       .sums = sums,
							       .offset = 77,
							       .panels = panel.bytes,
							       .n_columns = columns,
							       .out = results[i],
							       .out_stride = columns,
							       .scales = scales,
							       .min = -INFINITY,
							       .max = INFINITY });
	return results_agree(columns);
}

static bool nibbles_agree(const struct build *build, bool has_zeros)
{
	static float x[ROWS * TERMS];
	size_t columns = build->gemm[0]->columns;
	struct xnnd_compact_layout layout = { XNND_COMPACT_NIBBLES, (uint32_t)columns, TERMS,
					      XNND_NIBBLE_CHUNK,    has_zeros,	       XNND_NIBBLE_ZERO,
					      XNND_SCALES_F32 };
	size_t block_bytes = xnnd_compact_block_bytes(&layout);
	struct xnnd_rounded_chunk chunks[ROWS * TERMS / XNND_NIBBLE_CHUNK];

	/* Whole numbers, with a scale of 1 in every chunk, so that all sums are exact. */
	for (size_t i = 0; i < XNND_COUNT(x); i++)
		x[i] = (float)(i % XNND_NIBBLE_CHUNK ? random_byte() % 255 - 127 : 127);
	for (size_t start = 0; start < TERMS / XNND_NIBBLE_CHUNK * block_bytes; start += block_bytes) {
		for (size_t i = 0; i < block_bytes; i++)
			panel.bytes[start + i] = random_byte() & (has_zeros && i + columns >= block_bytes ? 15 : 255);
		for (size_t i = 0; i < columns; i++)
			panel.floats[start / sizeof(float) + i] = (float)(1 + i % 3);
	}
	for (int i = 0; i < 2; i++) {
		build->nibble[i]->round(chunks, x, XNND_COUNT(chunks));
		build->nibble[i]->multiply(
			&(struct xnnd_qnibble){ &layout, chunks, ROWS, columns, { .out = results[i] } }, panel.bytes,
			columns);
	}
	return results_agree(columns);
}

/* Returns 0, or the number of the first check that failed. */
int main(void)
{
	for (const struct build *build = builds; build < builds + XNND_COUNT(builds); build++) {
		for (int form = XNND_QGEMM_WIDE; form <= XNND_QGEMM_BYTES; form++)
			if (!gemm_agrees(build, (enum xnnd_qgemm_form)form))
				return 1 + form;
		if (!nibbles_agree(build, false))
			return 4;
		if (!nibbles_agree(build, true))
			return 5;
	}
	return 0;
}
