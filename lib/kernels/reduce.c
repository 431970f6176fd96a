#include "lib/kernels/reduce.h"

#include "lib/base/macros.h"
#include "lib/kernels/vec-lanes.h"

#define SHORT_ROW 4 /* up to this length, each lane takes a row of its own */
#define CHUNK 128   /* a long sum is a sum of short ones, which loses less to rounding */
#define WIDE 4

/* Combines @n runs of @count vectors each, @stride apart. */
VEC_INLINE void fold(vec_combine_fn *combine, vec identity, const float *from, size_t n, size_t stride, size_t gap,
		     size_t count, vec *total)
{
	VEC_UNROLL
	for (size_t v = 0; v < count; v++)
		total[v] = identity;
	for (size_t first = 0; first < n; first += CHUNK) {
		vec part[WIDE] = { identity, identity, identity, identity };

		for (size_t i = first; i < XNND_MIN(first + CHUNK, n); i++) {
			VEC_UNROLL
			for (size_t v = 0; v < count; v++)
				part[v] = combine(part[v], vec_load(from + i * stride + v * gap));
		}
		VEC_UNROLL
		for (size_t v = 0; v < count; v++)
			total[v] = combine(total[v], part[v]);
	}
}

/* Combines the vectors that begin every @step elements of the first @n, and what is left of those. */
VEC_INLINE vec fold_run(vec_combine_fn *combine, vec identity, const float *from, size_t n, size_t step)
{
	vec total = identity;
	size_t i = 0;

	if (n >= WIDE * step) {
		vec parts[WIDE];

		fold(combine, identity, from, n / (WIDE * step), WIDE * step, step, WIDE, parts);
		total = combine(combine(parts[0], parts[1]), combine(parts[2], parts[3]));
		i = n - n % (WIDE * step);
	}
	for (; i + step <= n; i += step)
		total = combine(total, vec_load(from + i));
	return i < n ? combine(total, vec_load_filled(from + i, n - i, identity)) : total;
}

VEC_INLINE void reduce_rows(vec_combine_fn *combine, vec identity, float divisor, float *to, const float *from,
			    const struct xnnd_lines *lines)
{
	size_t length = lines->length, end = lines->end;

	for (size_t row = lines->begin; length <= SHORT_ROW && row < end; row += VEC_LANES) {
		vec total = identity;

		for (size_t i = 0; i < length; i++)
			total = combine(total, vec_load_strided(from + row * length + i, length, end - row, identity));
		vec_store_upto(to + row, total / divisor, end - row);
	}
	for (size_t row = lines->begin; length > SHORT_ROW && row < end; row++) {
		vec total = fold_run(combine, identity, from + row * length, length, VEC_LANES);

		to[row] = vec_across(combine, total, VEC_LANES)[0] / divisor;
	}
}

/* With few columns, one vector holds several rows of them. */
VEC_INLINE vec reduce_narrow(vec_combine_fn *combine, vec identity, const float *from, size_t length, size_t inner)
{
	size_t step = VEC_LANES / inner * inner;
	float lanes[2 * VEC_LANES] = { 0 };
	vec total = fold_run(combine, identity, from, length * inner, step);

	vec_store(lanes, total);
	for (size_t i = inner; i < step; i += inner)
		total = combine(total, vec_load(lanes + i));
	return total;
}

VEC_INLINE void reduce_columns(vec_combine_fn *combine, vec identity, float divisor, float *to, const float *from,
			       const struct xnnd_lines *lines)
{
	size_t length = lines->length, inner = lines->inner, column = lines->left, right = lines->right;
	vec total[WIDE];

	if (2 * inner <= VEC_LANES && length >= 16) {
		vec_store_part(to, reduce_narrow(combine, identity, from, length, inner) / divisor, inner);
		return;
	}
	for (; column + WIDE * VEC_LANES <= right; column += WIDE * VEC_LANES) {
		fold(combine, identity, from + column, length, inner, VEC_LANES, WIDE, total);
		VEC_UNROLL
		for (size_t v = 0; v < WIDE; v++)
			vec_store(to + column + v * VEC_LANES, total[v] / divisor);
	}
	for (; column < right; column += VEC_LANES) {
		/* Four rows at a time, so that no addition waits for the one before. */
		fold(combine, identity, from + column, length / WIDE, WIDE * inner, inner, WIDE, total);

		vec all = combine(combine(total[0], total[1]), combine(total[2], total[3]));

		for (size_t i = length - length % WIDE; i < length; i++)
			all = combine(all, vec_load(from + i * inner + column));
		vec_store_upto(to + column, all / divisor, right - column);
	}
}

VEC_INLINE void reduce(vec_combine_fn *combine, float identity, float divisor, float *to, const float *from,
		       const struct xnnd_lines *lines)
{
	if (lines->inner == 1) {
		reduce_rows(combine, vec_splat(identity), divisor, to, from, lines);
		return;
	}
	for (size_t outer = lines->begin; outer < lines->end; outer++)
		reduce_columns(combine, vec_splat(identity), divisor, to + outer * lines->inner,
			       from + outer * lines->length * lines->inner, lines);
}

static void reduce_sum(float *to, const float *from, const struct xnnd_lines *lines)
{
	reduce(vec_add, 0, 1, to, from, lines);
}

static void reduce_mean(float *to, const float *from, const struct xnnd_lines *lines)
{
	reduce(vec_add, 0, (float)lines->length, to, from, lines);
}

static void reduce_max(float *to, const float *from, const struct xnnd_lines *lines)
{
	reduce(vec_max_or_nan, -INFINITY, 1, to, from, lines);
}

static void reduce_min(float *to, const float *from, const struct xnnd_lines *lines)
{
	reduce(vec_min_or_nan, INFINITY, 1, to, from, lines);
}

/* Integers in the order of preference: NaN is the highest, and the two zeros are equal. */
VEC_INLINE ivec rank_of(vec x, bool smallest)
{
	ivec magnitude = (ivec)x & INT32_MAX, flip = ((ivec)x >> 31) ^ -(int32_t)smallest;

	return (ivec)vec_select(magnitude > 0x7f800000, (vec)(INT32_MAX + (ivec){ 0 }),
				(vec)((magnitude ^ flip) - flip));
}

struct contest {
	ivec rank, position;
};

#define NO_CONTESTANT ((struct contest){ INT32_MIN + (ivec){ 0 }, { 0 } })

VEC_INLINE void challenge(struct contest *best, ivec rank, size_t position, bool last)
{
	ivec wins = last ? rank >= best->rank : rank > best->rank;

	best->rank = (ivec)vec_select(wins, (vec)rank, (vec)best->rank);
	best->position = (ivec)vec_select(wins, (vec)((int32_t)position + (ivec){ 0 }), (vec)best->position);
}

/* @length is at least a vector's. The last vector may overlap the one before. */
VEC_INLINE int64_t arg_best_row(const float *from, size_t length, bool smallest, bool last)
{
	struct contest best = NO_CONTESTANT;
	int64_t winner = INT64_MIN;

	for (size_t i = 0; i + VEC_LANES < length; i += VEC_LANES)
		challenge(&best, rank_of(vec_load(from + i), smallest), i, last);
	challenge(&best, rank_of(vec_load(from + length - VEC_LANES), smallest), length - VEC_LANES, last);
	for (int lane = 0; lane < VEC_LANES; lane++) {
		uint32_t position = (uint32_t)(best.position[lane] + lane);
		int64_t score = best.rank[lane] * ((int64_t)1 << 32) + (last ? position : ~position);

		winner = XNND_MAX(winner, score);
	}
	return last ? (uint32_t)winner : ~(uint32_t)winner;
}

/* Each lane takes one of @n lines that begin @gap apart. */
VEC_INLINE void arg_best_lanes(int64_t *to, const float *from, size_t n, size_t gap, const struct xnnd_lines *lines,
			       bool smallest, bool last)
{
	struct contest best = NO_CONTESTANT;

	for (size_t i = 0; i < lines->length; i++, from += lines->inner)
		challenge(&best,
			  rank_of(gap == 1 ? vec_load(from) : vec_load_strided(from, gap, n, (vec){ 0 }), smallest), i,
			  last);
	for (size_t lane = 0; lane < XNND_MIN(n, VEC_LANES); lane++)
		to[lane] = best.position[lane];
}

VEC_INLINE void arg_best_lines(int64_t *to, const float *from, const struct xnnd_lines *lines, bool smallest, bool last)
{
	size_t length = lines->length, inner = lines->inner, end = lines->end;

	if (inner > 1)
		for (size_t outer = lines->begin; outer < end; outer++)
			for (size_t column = lines->left; column < lines->right; column += VEC_LANES)
				arg_best_lanes(to + outer * inner + column, from + outer * length * inner + column,
					       lines->right - column, 1, lines, smallest, last);
	else if (length < 2 * VEC_LANES)
		for (size_t row = lines->begin; row < end; row += VEC_LANES)
			arg_best_lanes(to + row, from + row * length, end - row, length, lines, smallest, last);
	else
		for (size_t row = lines->begin; row < end; row++)
			to[row] = arg_best_row(from + row * length, length, smallest, last);
}

static void arg_best(int64_t *to, const float *from, const struct xnnd_lines *lines, bool smallest, bool last)
{
	if (smallest || last)
		arg_best_lines(to, from, lines, smallest, last);
	else
		arg_best_lines(to, from, lines, false, false);
}

XNND_DEFINE_KERNELS(reduce) = { reduce_sum, reduce_mean, reduce_max, reduce_min, arg_best };
