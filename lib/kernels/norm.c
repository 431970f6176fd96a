#include "lib/kernels/norm.h"

#include "lib/base/macros.h"
#include "lib/kernels/vec-lanes.h"
#include "lib/kernels/vec-math.h"

#define SHORT_ROW 7		/* up to this length, each lane takes a row of its own */
#define CHUNK (256 * VEC_LANES) /* a long sum is a sum of short ones, which loses less to rounding */
#define NOTHING vec_splat(-INFINITY)

/* The softmax of each group of lanes. A NaN that the maximum loses still reaches the sum. */
VEC_INLINE vec softmax_groups(vec x, size_t group, bool log)
{
	vec shifted = x - vec_across(vec_max, x, group), e = vec_exp_negative(shifted);
	vec sum = vec_across(vec_add, e, group);

	return log ? shifted - vec_log(sum) : e / sum;
}

/* Rows that fill a vector exactly, several at a time. */
VEC_INLINE void softmax_packed(float *to, const float *from, size_t n, size_t length, bool log)
{
	for (size_t i = 0; i < n; i += VEC_LANES)
		vec_store_upto(to + i, softmax_groups(vec_load_filled(from + i, n - i, (vec){ 0 }), length, log),
			       n - i);
}

/* Each lane takes one of @n neighbouring lines. */
VEC_INLINE void softmax_columns(float *to, const float *from, size_t length, size_t stride, size_t n, bool log)
{
	vec top = NOTHING, sum = { 0 }, zero = { 0 };

	for (size_t i = 0; i < length; i++)
		top = vec_max(top, vec_load_filled(from + i * stride, n, zero));
	for (size_t i = 0; i < length; i++) {
		vec shifted = vec_load_filled(from + i * stride, n, zero) - top, e = vec_exp_negative(shifted);

		sum += e;
		vec_store_upto(to + i * stride, log ? shifted : e, n);
	}

	vec term = log ? vec_log(sum) : 1 / sum;

	for (size_t i = 0; i < length; i++) {
		vec y = vec_load_filled(to + i * stride, n, zero);

		vec_store_upto(to + i * stride, log ? y - term : y * term, n);
	}
}

VEC_INLINE void softmax_short_rows(float *to, const float *from, size_t length, size_t n_rows, bool log)
{
	float turned[SHORT_ROW * VEC_LANES];

	for (size_t i = 0; i < length; i++)
		vec_store(turned + i * VEC_LANES, vec_load_strided(from + i, length, n_rows, (vec){ 0 }));
	softmax_columns(turned, turned, length, VEC_LANES, VEC_LANES, log);
	for (size_t i = 0; i < length; i++)
		for (size_t row = 0; row < n_rows; row++)
			to[row * length + i] = turned[i * VEC_LANES + row];
}

/* The last vector, whole or not, stays in a register. */
VEC_INLINE void softmax_row(float *to, const float *from, size_t length, bool log)
{
	size_t body = (length - 1) / VEC_LANES * VEC_LANES, i = 0;
	vec tail = vec_load_filled(from + body, length - body, NOTHING), top = tail, other = tail;

	for (; i + 2 * VEC_LANES <= body; i += 2 * VEC_LANES) {
		top = vec_max(top, vec_load(from + i));
		other = vec_max(other, vec_load(from + i + VEC_LANES));
	}
	if (i < body)
		top = vec_max(top, vec_load(from + i));
	top = vec_across(vec_max, vec_max(top, other), VEC_LANES);

	vec tail_e = vec_exp_negative(tail - top), sum = tail_e;

	for (size_t first = 0; first < body; first += CHUNK) {
		vec part = { 0 };

		for (i = first; i < XNND_MIN(first + CHUNK, body); i += VEC_LANES) {
			vec shifted = vec_load(from + i) - top, e = vec_exp_negative(shifted);

			part += e;
			vec_store(to + i, log ? shifted : e);
		}
		sum += part;
	}
	sum = vec_across(vec_add, sum, VEC_LANES);

	vec term = log ? vec_log(sum) : vec_splat(1 / sum[0]);

	for (i = 0; i < body; i += VEC_LANES)
		vec_store(to + i, log ? vec_load(to + i) - term : vec_load(to + i) * term);
	vec_store_upto(to + body, log ? tail - top - term : tail_e * term, length - body);
}

/* A vector of rows that are no longer than a vector: turned, so that nothing is summed across lanes. */
static void softmax_square(float *to, const float *from, size_t length, bool log)
{
	vec turned[VEC_LANES];

	VEC_UNROLL
	for (size_t row = 0; row < VEC_LANES; row++)
		turned[row] = vec_load_filled(from + row * length, length, (vec){ 0 });
	vec_transpose(turned);
	softmax_columns((float *)turned, (const float *)turned, length, VEC_LANES, VEC_LANES, log);
	vec_transpose(turned);
	VEC_UNROLL
	for (size_t row = 0; row < VEC_LANES; row++)
		vec_store_upto(to + row * length, turned[row], length);
}

VEC_INLINE void softmax_long_rows(float *to, const float *from, size_t length, size_t n_rows, bool log)
{
	size_t row = 0;

	for (; length <= VEC_LANES && row + VEC_LANES <= n_rows; row += VEC_LANES)
		softmax_square(to + row * length, from + row * length, length, log);
	for (; row < n_rows; row++)
		softmax_row(to + row * length, from + row * length, length, log);
}

VEC_INLINE void softmax_rows(float *to, const float *from, size_t length, size_t n_rows, bool log)
{
	if (length == 2)
		softmax_packed(to, from, n_rows * 2, 2, log);
	else if (length == 4)
		softmax_packed(to, from, n_rows * 4, 4, log);
	else if (length == 8 && VEC_LANES >= 8)
		softmax_packed(to, from, n_rows * 8, 8, log);
	else if (length <= SHORT_ROW && n_rows >= 4)
		for (size_t row = 0; row < n_rows; row += VEC_LANES)
			softmax_short_rows(to + row * length, from + row * length, length,
					   XNND_MIN(n_rows - row, VEC_LANES), log);
	else
		softmax_long_rows(to, from, length, n_rows, log);
}

VEC_INLINE void softmax_lines(float *to, const float *from, struct xnnd_lines lines, bool log)
{
	size_t plane = lines.length * lines.inner;

	if (lines.inner == 1) {
		softmax_rows(to + lines.begin * plane, from + lines.begin * plane, plane, lines.end - lines.begin, log);
		return;
	}
	for (size_t at = lines.begin * plane; at < lines.end * plane; at += plane) {
		size_t column = lines.left;

		for (; column + VEC_LANES <= lines.right; column += VEC_LANES)
			softmax_columns(to + at + column, from + at + column, lines.length, lines.inner, VEC_LANES,
					log);
		if (column < lines.right)
			softmax_columns(to + at + column, from + at + column, lines.length, lines.inner,
					lines.right - column, log);
	}
}

static void softmax(float *to, const float *from, const struct xnnd_lines *lines, bool log)
{
	if (log)
		softmax_lines(to, from, *lines, true);
	else
		softmax_lines(to, from, *lines, false);
}

/* Each step of a row waits for the one before, so this many sums grow at once: of as many rows, or parts of one. */
#define SUMS 4

VEC_INLINE vec add_distance(vec sum, vec x, vec centre, bool square)
{
	vec distance = x - centre;

	return sum + (square ? distance * distance : distance);
}

/* For 1 or SUMS rows: the mean of the elements' distances from @centres, or of their squares, in all lanes. */
VEC_INLINE void find_moments(vec *moments, const float *from, size_t length, size_t n_rows, const vec *centres,
			     bool square)
{
	size_t step = SUMS / n_rows * VEC_LANES;
	size_t body = length - length % step;
	vec sums[SUMS] = { { 0 } };

	for (size_t first = 0; first < body; first += CHUNK) {
		vec parts[SUMS] = { { 0 } };

		for (size_t i = first; i < XNND_MIN(first + CHUNK, body); i += step) {
			VEC_UNROLL
			for (size_t k = 0; k < SUMS; k++) {
				vec x = vec_load(from + k % n_rows * length + i + k / n_rows * VEC_LANES);

				parts[k] = add_distance(parts[k], x, centres[k % n_rows], square);
			}
		}
		VEC_UNROLL
		for (size_t k = 0; k < SUMS; k++)
			sums[k % n_rows] += parts[k];
	}
	VEC_UNROLL
	for (size_t r = 0; r < n_rows; r++) {
		for (size_t i = body; i < length; i += VEC_LANES) {
			vec x = vec_load_filled(from + r * length + i, length - i, centres[r]);

			sums[r] = add_distance(sums[r], x, centres[r], square);
		}
		moments[r] = vec_splat(vec_across(vec_add, sums[r], VEC_LANES)[0] / (float)length);
	}
}

/* Normalises @n elements of each row, from column @i on. */
VEC_INLINE void normalise_columns(float *to, const float *from, size_t length, size_t n_rows, size_t i, size_t n,
				  const vec *means, const vec *factors, const struct xnnd_row_norm *norm)
{
	vec scale = norm->scale ? vec_load(norm->scale + i) : vec_splat(1);
	vec bias = norm->bias ? vec_load(norm->bias + i) : vec_splat(-0.0f);

	VEC_UNROLL
	for (size_t r = 0; r < n_rows; r++) {
		vec x = vec_load_filled(from + r * length + i, n, (vec){ 0 });

		vec_store_upto(to + r * length + i, (x - means[r]) * factors[r] * scale + bias, n);
	}
}

VEC_INLINE void normalise_rows(float *to, const float *from, size_t length, size_t n_rows,
			       const struct xnnd_row_norm *norm)
{
	const vec zeros[SUMS] = { { 0 } };
	vec means[SUMS] = { { 0 } };
	vec factors[SUMS];
	size_t i = 0;

	if (!norm->rms)
		find_moments(means, from, length, n_rows, zeros, false);
	find_moments(factors, from, length, n_rows, means, true);
	VEC_UNROLL
	for (size_t r = 0; r < n_rows; r++)
		factors[r] = vec_splat(1 / sqrtf(factors[r][0] + norm->epsilon));
	for (; i + VEC_LANES <= length; i += VEC_LANES)
		normalise_columns(to, from, length, n_rows, i, VEC_LANES, means, factors, norm);
	if (i < length)
		normalise_columns(to, from, length, n_rows, i, length - i, means, factors, norm);
}

static void layer_norm(float *to, const float *from, const struct xnnd_lines *lines,
		       const struct xnnd_row_norm *options)
{
	const struct xnnd_row_norm norm = *options;
	size_t length = lines->length;
	size_t row = lines->begin;

	/* Longer rows would not stay in the first cache together. */
	for (; length <= 512 && row + SUMS <= lines->end; row += SUMS)
		normalise_rows(to + row * length, from + row * length, length, SUMS, &norm);
	for (; row < lines->end; row++)
		normalise_rows(to + row * length, from + row * length, length, 1, &norm);
}

XNND_DEFINE_KERNELS(norm) = { softmax, layer_norm };
