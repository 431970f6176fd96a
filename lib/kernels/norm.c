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
		for (size_t row = 0; row < n_rows; row++)
			softmax_row(to + row * length, from + row * length, length, log);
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

/* The mean of the elements' distances from @centre, or of their squares. */
VEC_INLINE float moment(const float *from, size_t length, vec centre, bool square)
{
	size_t body = length - length % (4 * VEC_LANES);
	vec sum = { 0 };

	for (size_t first = 0; first < body; first += CHUNK) {
		vec part[4] = { { 0 } };

		for (size_t i = first; i < XNND_MIN(first + CHUNK, body); i += 4 * VEC_LANES) {
			VEC_UNROLL
			for (size_t v = 0; v < 4; v++) {
				vec d = vec_load(from + i + v * VEC_LANES) - centre;

				part[v] += square ? d * d : d;
			}
		}
		sum += (part[0] + part[1]) + (part[2] + part[3]);
	}
	for (size_t i = body; i < length; i += VEC_LANES) {
		vec d = vec_load_filled(from + i, length - i, centre) - centre;

		sum += square ? d * d : d;
	}
	return vec_across(vec_add, sum, VEC_LANES)[0] / (float)length;
}

VEC_INLINE void normalise_row(float *to, const float *from, size_t length, float mean, float factor,
			      const struct xnnd_row_norm *norm)
{
	for (size_t i = 0; i < length; i += VEC_LANES) {
		vec y = (vec_load_filled(from + i, length - i, (vec){ 0 }) - mean) * factor;

		if (norm->scale)
			y *= vec_load(norm->scale + i);
		if (norm->bias)
			y += vec_load(norm->bias + i);
		vec_store_upto(to + i, y, length - i);
	}
}

static void layer_norm(float *to, const float *from, const struct xnnd_lines *lines,
		       const struct xnnd_row_norm *options)
{
	const struct xnnd_row_norm norm = *options;
	size_t length = lines->length, group = length <= 512 ? 4 : 1;
	float mean[4], factor[4];

	/* Each step of a short row waits for the one before, so several rows take each step together. */
	for (size_t row = lines->begin; row < lines->end; row += group) {
		size_t n = XNND_MIN(group, lines->end - row);
		const float *x = from + row * length;

		for (size_t r = 0; r < n; r++)
			mean[r] = norm.rms ? 0 : moment(x + r * length, length, (vec){ 0 }, false);
		for (size_t r = 0; r < n; r++)
			factor[r] = 1 / sqrtf(moment(x + r * length, length, vec_splat(mean[r]), true) + norm.epsilon);
		for (size_t r = 0; r < n; r++)
			normalise_row(to + (row + r) * length, x + r * length, length, mean[r], factor[r], &norm);
	}
}

XNND_DEFINE_KERNELS(norm) = { softmax, layer_norm };
