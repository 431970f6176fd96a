#include "lib/kernels/transpose.h"

#include "lib/base/macros.h"
#include "lib/kernels/vec-lanes.h"

#define BAND 64 /* columns whose cache lines are used up before the next are touched */

typedef float quad __attribute__((vector_size(16), aligned(4), may_alias));
typedef float word __attribute__((may_alias));

/* Writes the first @rows rows of a block of four columns. */
VEC_INLINE void transpose_quads(word *out, const word *from, size_t rows, ptrdiff_t out_step, ptrdiff_t from_step)
{
	quad a = *(const quad *)from, b = *(const quad *)(from + from_step);
	quad c = *(const quad *)(from + 2 * from_step), d = *(const quad *)(from + 3 * from_step);
	quad ab_low = __builtin_shufflevector(a, b, 0, 4, 1, 5), ab_high = __builtin_shufflevector(a, b, 2, 6, 3, 7);
	quad cd_low = __builtin_shufflevector(c, d, 0, 4, 1, 5), cd_high = __builtin_shufflevector(c, d, 2, 6, 3, 7);

	*(quad *)out = __builtin_shufflevector(ab_low, cd_low, 0, 1, 4, 5);
	if (rows > 1)
		*(quad *)(out + out_step) = __builtin_shufflevector(ab_low, cd_low, 2, 3, 6, 7);
	if (rows > 2)
		*(quad *)(out + 2 * out_step) = __builtin_shufflevector(ab_high, cd_high, 0, 1, 4, 5);
	if (rows > 3)
		*(quad *)(out + 3 * out_step) = __builtin_shufflevector(ab_high, cd_high, 2, 3, 6, 7);
}

/* For a few columns, such as the colours of a picture. */
VEC_INLINE void interleave(word *out, const word *from, size_t rows, size_t columns, ptrdiff_t out_step,
			   ptrdiff_t from_step)
{
	for (ptrdiff_t row = 0; row < (ptrdiff_t)rows; row++) {
		VEC_UNROLL
		for (ptrdiff_t column = 0; column < (ptrdiff_t)columns; column++)
			out[row * out_step + column] = from[column * from_step + row];
	}
}

static void transpose_narrow(word *out, const word *from, size_t rows, size_t columns, ptrdiff_t out_step,
			     ptrdiff_t from_step)
{
	ptrdiff_t whole = (ptrdiff_t)(columns & ~(size_t)3);

	for (ptrdiff_t band = 0; band < whole; band += BAND)
		for (ptrdiff_t row = 0; row < (ptrdiff_t)rows; row += 4)
			for (ptrdiff_t column = band; column < XNND_MIN(band + BAND, whole); column += 4)
				transpose_quads(out + row * out_step + column, from + column * from_step + row,
						rows - (size_t)row, out_step, from_step);
	if (columns % 4 == 1)
		interleave(out + whole, from + whole * from_step, rows, 1, out_step, from_step);
	else if (columns % 4 == 2)
		interleave(out + whole, from + whole * from_step, rows, 2, out_step, from_step);
	else if (columns % 4 == 3)
		interleave(out + whole, from + whole * from_step, rows, 3, out_step, from_step);
}

/* Writes the first @rows rows of a block that is a vector each way. */
VEC_INLINE void transpose_square(word *out, const word *from, size_t rows, ptrdiff_t out_step, ptrdiff_t from_step)
{
	vec square[VEC_LANES];

	VEC_UNROLL
	for (size_t i = 0; i < VEC_LANES; i++)
		square[i] = vec_load(from + (ptrdiff_t)i * from_step);
	vec_transpose(square);
	VEC_UNROLL
	for (size_t i = 0; i < VEC_LANES; i++)
		if (i < rows)
			vec_store(out + (ptrdiff_t)i * out_step, square[i]);
}

/* For at least a vector of columns. The last block overlaps the one before. */
static void transpose_wide(word *out, const word *from, size_t rows, size_t columns, ptrdiff_t out_step,
			   ptrdiff_t from_step)
{
	/* Lines that are far apart may share a set of the cache, so on that side each is used up at once. */
	const bool reads_far = from_step > out_step;
	const size_t line = XNND_CACHE_LINE / sizeof(word), width = reads_far ? columns : BAND / 2;
	const size_t height = !reads_far ? VEC_LANES : columns <= 2 * BAND ? BAND : line;

	for (size_t band = 0; band < columns; band += width) {
		for (size_t top = 0; top < rows; top += height) {
			for (size_t next = band; next < XNND_MIN(band + width, columns); next += VEC_LANES) {
				ptrdiff_t column = (ptrdiff_t)XNND_MIN(next, columns - VEC_LANES);

				for (size_t row = top; row < XNND_MIN(top + height, rows); row += VEC_LANES)
					transpose_square(out + (ptrdiff_t)row * out_step + column,
							 from + column * from_step + row, rows - row, out_step,
							 from_step);
				VEC_UNROLL
				for (size_t i = 0; i < VEC_LANES && !reads_far; i++)
					__builtin_prefetch(out + (ptrdiff_t)(top + i) * out_step + column + 3 * line);
			}
		}
	}
}

/* Vector @v of the rows that two columns make, or three; of those, first the two and then the third. */
#define OF_TWO(i, v) (((v) * VEC_LANES + (i)) / 2 + (i) % 2 * VEC_LANES)
#define OF_THREE(i, v) (((v) * VEC_LANES + (i)) / 3 + ((v) * VEC_LANES + (i)) % 3 % 2 * VEC_LANES)
#define OF_THIRD(i, v) (((v) * VEC_LANES + (i)) % 3 == 2 ? ((v) * VEC_LANES + (i)) / 3 + VEC_LANES : (i))
#define ZIP_TWO(a, b, v) __builtin_shufflevector(a, b, VEC_EACH(OF_TWO, v))
#define ZIP_THREE(a, b, c, v) \
	__builtin_shufflevector(__builtin_shufflevector(a, b, VEC_EACH(OF_THREE, v)), c, VEC_EACH(OF_THIRD, v))

/* At least a vector of dense rows of two or three words. The last block overlaps the one before. */
VEC_INLINE void zip_words(word *out, const word *from, size_t rows, size_t columns, ptrdiff_t from_step)
{
	for (size_t next = 0; next < rows; next += VEC_LANES) {
		size_t row = XNND_MIN(next, rows - VEC_LANES);
		vec a = vec_load(from + row);
		vec b = vec_load(from + from_step + row);
		word *to = out + row * columns;

		if (columns == 2) {
			vec_store(to, ZIP_TWO(a, b, 0));
			vec_store(to + VEC_LANES, ZIP_TWO(a, b, 1));
		} else {
			vec c = vec_load(from + 2 * from_step + row);

			vec_store(to, ZIP_THREE(a, b, c, 0));
			vec_store(to + VEC_LANES, ZIP_THREE(a, b, c, 1));
			vec_store(to + 2 * VEC_LANES, ZIP_THREE(a, b, c, 2));
		}
	}
}

static void transpose_words(void *out, const void *from, size_t rows, size_t columns, ptrdiff_t out_step,
			    ptrdiff_t from_step)
{
	size_t dense_columns = rows >= VEC_LANES && out_step == (ptrdiff_t)columns ? columns : 0;

	if (dense_columns == 2)
		zip_words(out, from, rows, 2, from_step);
	else if (dense_columns == 3)
		zip_words(out, from, rows, 3, from_step);
	else if (VEC_LANES > 4 && columns >= VEC_LANES && rows > VEC_LANES / 2)
		transpose_wide(out, from, rows, columns, out_step, from_step);
	else
		transpose_narrow(out, from, rows, columns, out_step, from_step);
}

typedef uint16_t half __attribute__((may_alias));
typedef uint16_t eight __attribute__((vector_size(16), aligned(2), may_alias));

/* A block of eight each way, by three rounds of zips. */
VEC_INLINE void transpose_eights(half *out, const half *from, ptrdiff_t out_step, ptrdiff_t from_step)
{
	eight rounds[4][8];

	VEC_UNROLL
	for (ptrdiff_t i = 0; i < 8; i++)
		rounds[0][i] = *(const eight *)(from + i * from_step);
	VEC_UNROLL
	for (size_t round = 0; round < 3; round++) {
		VEC_UNROLL
		for (size_t i = 0; i < 4; i++) {
			eight a = rounds[round][i], b = rounds[round][i + 4];

			rounds[round + 1][2 * i] = __builtin_shufflevector(a, b, 0, 8, 1, 9, 2, 10, 3, 11);
			rounds[round + 1][2 * i + 1] = __builtin_shufflevector(a, b, 4, 12, 5, 13, 6, 14, 7, 15);
		}
	}
	VEC_UNROLL
	for (ptrdiff_t i = 0; i < 8; i++)
		*(eight *)(out + i * out_step) = rounds[3][i];
}

/* The last block each way overlaps the one before. */
static void transpose_halves(void *out_halves, const void *from_halves, size_t rows, size_t columns, ptrdiff_t out_step,
			     ptrdiff_t from_step)
{
	const half *from = from_halves;
	half *out = out_halves;

	if (rows < 8 || columns < 8) {
		for (ptrdiff_t column = 0; column < (ptrdiff_t)columns; column++)
			for (ptrdiff_t row = 0; row < (ptrdiff_t)rows; row++)
				out[row * out_step + column] = from[column * from_step + row];
		return;
	}
	for (size_t top = 0; top < rows; top += 8) {
		for (size_t left = 0; left < columns; left += 8) {
			ptrdiff_t row = (ptrdiff_t)XNND_MIN(top, rows - 8);
			ptrdiff_t column = (ptrdiff_t)XNND_MIN(left, columns - 8);

			transpose_eights(out + row * out_step + column, from + column * from_step + row, out_step,
					 from_step);
		}
	}
}

typedef uint8_t sixteen __attribute__((vector_size(16), aligned(1), may_alias));

/* By address: GCC 14 for arm64 crashes on a parameter of this type. */
VEC_INLINE void zip(sixteen out[2], const sixteen *a, const sixteen *b)
{
	out[0] = __builtin_shufflevector(*a, *b, 0, 16, 1, 17, 2, 18, 3, 19, 4, 20, 5, 21, 6, 22, 7, 23);
	out[1] = __builtin_shufflevector(*a, *b, 8, 24, 9, 25, 10, 26, 11, 27, 12, 28, 13, 29, 14, 30, 15, 31);
}

/* Sixteen rows of @columns bytes, which is 2, 4 or 8. Each round of zips moves one bit of an index to its far end. */
VEC_INLINE void zip_columns(sixteen *rows, const uint8_t *from, size_t columns, ptrdiff_t from_step)
{
	sixteen zipped[8];

	VEC_UNROLL
	for (size_t i = 0; i < columns; i++)
		rows[i] = *(const sixteen *)(from + (ptrdiff_t)i * from_step);
	VEC_UNROLL
	for (size_t round = 1; round < columns; round *= 2) {
		VEC_UNROLL
		for (size_t i = 0; i < columns / 2; i++)
			zip(zipped + 2 * i, &rows[i], &rows[i + columns / 2]);
		VEC_UNROLL
		for (size_t i = 0; i < columns; i++)
			rows[i] = zipped[i];
	}
}

/* Sixteen rows of three bytes. */
VEC_INLINE void zip_colours(sixteen *rows, const uint8_t *from, ptrdiff_t from_step)
{
	sixteen two[2], third = *(const sixteen *)(from + 2 * from_step), middle;

	zip_columns(two, from, 2, from_step);
	middle =
		__builtin_shufflevector(two[0], two[1], 11, 12, 13, 14, 15, 16, 17, 18, 19, 20, 21, 22, 23, 24, 25, 26);
	rows[0] = __builtin_shufflevector(two[0], third, 0, 1, 16, 2, 3, 17, 4, 5, 18, 6, 7, 19, 8, 9, 20, 10);
	rows[1] = __builtin_shufflevector(middle, third, 0, 21, 1, 2, 22, 3, 4, 23, 5, 6, 24, 7, 8, 25, 9, 10);
	rows[2] = __builtin_shufflevector(two[1], third, 26, 6, 7, 27, 8, 9, 28, 10, 11, 29, 12, 13, 30, 14, 15, 31);
}

/* At least sixteen dense rows of two to four bytes. The last block overlaps the one before. */
VEC_INLINE void interleave_bytes(uint8_t *out, const uint8_t *from, size_t rows, size_t columns, ptrdiff_t from_step)
{
	for (size_t next = 0; next < rows; next += 16) {
		size_t row = XNND_MIN(next, rows - 16);
		sixteen block[4];

		if (columns == 3)
			zip_colours(block, from + row, from_step);
		else
			zip_columns(block, from + row, columns, from_step);
		VEC_UNROLL
		for (size_t i = 0; i < columns; i++)
			((sixteen *)(out + row * columns))[i] = block[i];
	}
}

static void transpose_bytes(void *out_bytes, const void *from_bytes, size_t rows, size_t columns, ptrdiff_t out_step,
			    ptrdiff_t from_step)
{
	const uint8_t *from = from_bytes;
	uint8_t *out = out_bytes;
	size_t dense_columns = rows >= 16 && out_step == (ptrdiff_t)columns ? columns : 0;

	if (dense_columns == 2) {
		interleave_bytes(out, from, rows, 2, from_step);
	} else if (dense_columns == 3) {
		interleave_bytes(out, from, rows, 3, from_step);
	} else if (dense_columns == 4) {
		interleave_bytes(out, from, rows, 4, from_step);
	} else if (columns < 8) {
		for (ptrdiff_t column = 0; column < (ptrdiff_t)columns; column++)
			for (ptrdiff_t row = 0; row < (ptrdiff_t)rows; row++)
				out[row * out_step + column] = from[column * from_step + row];
	} else {
		for (size_t row = 0; row < rows; row += 16) {
			for (size_t next = 0; next < columns; next += 8) {
				ptrdiff_t column = (ptrdiff_t)XNND_MIN(next, columns - 8);
				sixteen block[8];

				zip_columns(block, from + column * from_step + row, 8, from_step);
				for (size_t i = 0; i < XNND_MIN(rows - row, 16); i++)
					memcpy(out + (ptrdiff_t)(row + i) * out_step + column, (uint8_t *)block + 8 * i,
					       8);
			}
		}
	}
}

/* For runs of at least @piece bytes; the last piece overlaps the one before. */
VEC_INLINE void copy_pieces(char *out, const char *from, size_t rows, size_t bytes, ptrdiff_t out_step,
			    ptrdiff_t from_step, size_t piece)
{
	for (ptrdiff_t row = 0; row < (ptrdiff_t)rows; row++) {
		char *to = out + row * out_step;
		const char *source = from + row * from_step;

		for (size_t i = 0; i + piece < bytes; i += piece) {
			if (piece == sizeof(vec))
				vec_store((float *)(to + i), vec_load((const float *)(source + i)));
			else
				memcpy(to + i, source + i, piece);
			__asm__ volatile(""); /* or the compiler makes this loop a call to memcpy */
		}
		memcpy(to + bytes - piece, source + bytes - piece, piece);
	}
}

/* Rows of one word. Unrolled, the loop costs less than its copies. */
static void copy_words(char *out, const char *from, size_t rows, ptrdiff_t out_step, ptrdiff_t from_step)
{
#pragma GCC unroll 4
	for (ptrdiff_t row = 0; row < (ptrdiff_t)rows; row++)
		memcpy(out + row * out_step, from + row * from_step, 4);
}

static void copy_rows(void *out, const void *from, size_t rows, size_t bytes, ptrdiff_t out_step, ptrdiff_t from_step)
{
	if (bytes > 512)
		for (ptrdiff_t row = 0; row < (ptrdiff_t)rows; row++)
			memcpy((char *)out + row * out_step, (const char *)from + row * from_step, bytes);
	else if (bytes >= sizeof(vec) && !(((uintptr_t)out | (uintptr_t)from | (size_t)(out_step | from_step)) & 3))
		copy_pieces(out, from, rows, bytes, out_step, from_step, sizeof(vec));
	else if (bytes >= 16 && sizeof(vec) != 16)
		copy_pieces(out, from, rows, bytes, out_step, from_step, 16);
	else if (bytes >= 8)
		copy_pieces(out, from, rows, bytes, out_step, from_step, 8);
	else if (bytes == 4)
		copy_words(out, from, rows, out_step, from_step);
	else if (bytes == 1)
		copy_pieces(out, from, rows, 1, out_step, from_step, 1);
	else
		copy_pieces(out, from, rows, bytes, out_step, from_step, 2);
}

XNND_DEFINE_KERNELS(transpose) = {
	.words = transpose_words, .halves = transpose_halves, .bytes = transpose_bytes, .rows = copy_rows
};
