/*
 * vec-winograd.h: Winograd's three transforms along one axis, for a number of points that the compiler knows, and
 * where an image's pixels lie.
 *
 * The points are pairs of opposite numbers, then 0 if their number is even, and last infinity. A pair shares the even
 * and the odd half of each polynomial. All constants fold.
 */
#pragma once

#include "lib/kernels/vec.h"
#include "lib/kernels/winograd.h"

#define VEC_WINOGRAD_MAX_PAIRS 3

/* The place may be past the end of the array, where no pointer may point. */
/* NOLINTBEGIN(performance-no-int-to-ptr) */
#define FETCH_NEAR(floats, offset, is_written, nearness) \
	__builtin_prefetch((const void *)((uintptr_t)(floats) + (uintptr_t)(offset) * sizeof(float)), is_written, \
			   nearness)
/* NOLINTEND(performance-no-int-to-ptr) */
#define FETCH(floats, offset, is_written) FETCH_NEAR(floats, offset, is_written, 3)

/* Hides a pointer's value, or GCC would give each point a pointer of its own, and keep most of them on the stack. */
#define STEP(pointer, floats) __asm__("" : "=r"(pointer) : "0"((pointer) + (floats)))

VEC_INLINE void load_points(vec *points, const float *from, ptrdiff_t step, int n_points)
{
	VEC_UNROLL
	for (int i = 0; i < n_points; i++) {
		if (i > 0)
			STEP(from, step);
		points[i] = vec_load(from);
	}
}

VEC_INLINE void store_points(float *to, ptrdiff_t step, const vec *points, int n_points)
{
	VEC_UNROLL
	for (int i = 0; i < n_points; i++) {
		if (i > 0)
			STEP(to, step);
		vec_store(to, points[i]);
	}
}

VEC_INLINE const float *image_of(const struct xnnd_winograd *w, const float *x, const struct xnnd_winograd_tile *tile)
{
	return x + tile->image * w->axes[0].in_length * w->axes[1].in_length * w->in_step;
}

/* Where @tap of @output lies along the axis, which may be in the padding. */
VEC_INLINE ptrdiff_t find_input(const struct xnnd_winograd_axis *axis, ptrdiff_t output, ptrdiff_t tap)
{
	return output * axis->stride + tap * axis->dilation - axis->before;
}

VEC_INLINE bool is_inside(const struct xnnd_winograd_axis *axis, ptrdiff_t position)
{
	return (size_t)position < (size_t)axis->in_length;
}

VEC_INLINE const float *find_pixel(const struct xnnd_winograd *w, const float *image, ptrdiff_t y, ptrdiff_t x)
{
	if (!is_inside(&w->axes[0], y) || !is_inside(&w->axes[1], x))
		return w->zeros;
	return image + (y * w->axes[1].in_length + x) * w->in_step;
}

/* Of the multiples of an eighth, whose powers floats hold exactly, these magnify rounding errors least. */
VEC_INLINE float vec_winograd_place(int n_points, int pair)
{
	static const float places[XNND_WINOGRAD_MAX_POINTS + 1][VEC_WINOGRAD_MAX_PAIRS] = {
		[4] = { 1 },	      [5] = { 0.375f, 1.25f }, [6] = { 0.625f, 1.5f }, [7] = { 0.25f, 0.875f, 1.75f },
		[8] = { 0.5f, 1, 2 },
	};

	return places[n_points][pair];
}

VEC_INLINE float vec_winograd_power(float x, int exponent)
{
	float power = 1;

	VEC_UNROLL
	for (int i = 0; i < exponent; i++)
		power *= x;
	return power;
}

/* The coefficient of x^(2 * @degree) in the product of x^2 - place^2 over all pairs but @skipped. */
VEC_INLINE float vec_winograd_coefficient(int n_points, int skipped, int degree)
{
	float c[VEC_WINOGRAD_MAX_PAIRS + 1] = { 1 };

	VEC_UNROLL
	for (int pair = 0; pair < (n_points - 1) / 2; pair++) {
		float square = vec_winograd_power(vec_winograd_place(n_points, pair), 2);

		if (pair == skipped)
			continue;
		c[3] = c[2] - square * c[3];
		c[2] = c[1] - square * c[2];
		c[1] = c[0] - square * c[1];
		c[0] = -square * c[0];
	}
	return c[degree];
}

/* That polynomial's coefficients, of which the highest is 1, times every other one of @x. */
VEC_INLINE vec vec_winograd_apply(const vec *x, int n_points, int skipped)
{
	const int top = (n_points - 1) / 2 - (skipped >= 0);
	vec sum = x[2 * top];

	VEC_UNROLL
	for (int degree = 0; degree < top; degree++)
		sum += vec_winograd_coefficient(n_points, skipped, degree) * x[2 * degree];
	return sum;
}

VEC_INLINE void vec_winograd_inputs(vec *points, const vec *x, int n_points)
{
	const int has_zero = n_points % 2 == 0;

	VEC_UNROLL
	for (int pair = 0; pair < (n_points - 1) / 2; pair++) {
		vec even = vec_winograd_apply(x + has_zero, n_points, pair);
		vec odd = vec_winograd_apply(x + has_zero + 1, n_points, pair);

		points[2 * pair] = odd + vec_winograd_place(n_points, pair) * even;
		points[2 * pair + 1] = odd + -vec_winograd_place(n_points, pair) * even;
	}
	if (has_zero)
		points[n_points - 2] = vec_winograd_apply(x, n_points, -1);
	points[n_points - 1] = vec_winograd_apply(x + has_zero, n_points, -1);
}

/* The weights are only evaluated. Their divisors are left to the outputs, where they cost nothing. */
VEC_INLINE void vec_winograd_weights(vec *points, const vec *taps, int n_points, int n_taps)
{
	VEC_UNROLL
	for (int pair = 0; pair < (n_points - 1) / 2; pair++) {
		const float place = vec_winograd_place(n_points, pair);
		vec even = taps[0], odd = taps[1];

		VEC_UNROLL
		for (int tap = 2; tap < n_taps; tap++) {
			if (tap % 2)
				odd += vec_winograd_power(place, tap - 1) * taps[tap];
			else
				even += vec_winograd_power(place, tap) * taps[tap];
		}
		points[2 * pair] = even + place * odd;
		points[2 * pair + 1] = even + -place * odd;
	}
	if (n_points % 2 == 0)
		points[n_points - 2] = taps[0];
	points[n_points - 1] = taps[n_taps - 1];
}

/* What vec_winograd_weights() multiplies @tap by for @point, where the compiler knows neither. */
static inline float vec_winograd_weight_factor(int n_points, int n_taps, int point, int tap)
{
	if (point == n_points - 1)
		return tap == n_taps - 1;
	if (point == n_points - 2 && n_points % 2 == 0)
		return tap == 0;

	float place = vec_winograd_place(n_points, point / 2), factor = 1;

	while (tap--)
		factor *= point % 2 ? -place : place;
	return factor;
}

/* The product of the distances from a pair's positive place to all other finite ones. */
VEC_INLINE double vec_winograd_divisor(int n_points, int pair)
{
	const double place = vec_winograd_place(n_points, pair);
	double divisor = 2 * place * (n_points % 2 == 0 ? place : 1);

	VEC_UNROLL
	for (int other = 0; other < (n_points - 1) / 2; other++)
		if (other != pair)
			divisor *= place * place - vec_winograd_power(vec_winograd_place(n_points, other), 2);
	return divisor;
}

VEC_INLINE void vec_winograd_outputs(vec *y, const vec *points, int n_points, int n_outputs)
{
	const int has_zero = n_points % 2 == 0;

	y[n_outputs - 1] = points[n_points - 1];
	VEC_UNROLL
	for (int pair = 0; pair < (n_points - 1) / 2; pair++) {
		vec sum = points[2 * pair] + points[2 * pair + 1], difference = points[2 * pair] - points[2 * pair + 1];

		VEC_UNROLL
		for (int i = 0; i < n_outputs; i++) {
			float factor = (float)(vec_winograd_power(vec_winograd_place(n_points, pair), i) /
					       vec_winograd_divisor(n_points, pair));
			vec term = factor * (i % 2 == has_zero ? difference : sum);

			y[i] = pair == 0 && i < n_outputs - 1 ? term : y[i] + term;
		}
	}
	if (has_zero)
		y[0] += 1 / vec_winograd_coefficient(n_points, -1, 0) * points[n_points - 2];
}
