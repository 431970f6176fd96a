/*
 * fft.c: Stockham's self-sorting transform, with Bluestein's algorithm for lengths that have a large prime factor.
 *
 * The rows of a batch are interleaved, so every butterfly works on a contiguous run: at first one element of each
 * row, and longer by the radix with each pass. So one row alone fills the vectors too, after the first passes.
 * Stores are whole vectors in rising order, and what spills past a short run is overwritten by the next.
 */
#include "lib/kernels/fft.h"

#include "lib/base/macros.h"
#include "lib/kernels/vec-lanes.h"

#define MAX_RADIX 13
#define PI 3.14159265358979323846

struct planes {
	float *re, *im;
};

/* The data, and where the next step puts it. */
struct buffers {
	struct planes data, spare;
	size_t batch;
};

struct cvec {
	vec re, im;
};

VEC_INLINE struct cvec load(struct planes from, size_t at)
{
	return (struct cvec){ vec_load(from.re + at), vec_load(from.im + at) };
}

VEC_INLINE void store(struct planes to, size_t at, struct cvec x)
{
	vec_store(to.re + at, x.re);
	vec_store(to.im + at, x.im);
}

VEC_INLINE struct cvec add(struct cvec a, struct cvec b)
{
	return (struct cvec){ a.re + b.re, a.im + b.im };
}

VEC_INLINE struct cvec subtract(struct cvec a, struct cvec b)
{
	return (struct cvec){ a.re - b.re, a.im - b.im };
}

VEC_INLINE struct cvec times(struct cvec x, const float *w)
{
	return (struct cvec){ x.re * w[0] - x.im * w[1], x.re * w[1] + x.im * w[0] };
}

VEC_INLINE struct cvec times_minus_i(struct cvec x)
{
	return (struct cvec){ x.im, -x.re };
}

static void flip(struct buffers *buffers)
{
	*buffers = (struct buffers){ buffers->spare, buffers->data, buffers->batch };
}

/* The forward transform of data with its parts exchanged is the inverse one, with its parts exchanged. */
static void exchange_parts(struct buffers *buffers)
{
	buffers->data = (struct planes){ buffers->data.im, buffers->data.re };
}

/* Opposite inputs pair up, and so do opposite outputs. The radix's own roots are @root_step floats apart. */
VEC_INLINE void odd_butterfly(struct cvec *y, const struct cvec *x, size_t radix, const float *roots, size_t root_step)
{
	y[0] = x[0];
	VEC_UNROLL
	for (size_t k = 1; k <= radix / 2; k++) {
		struct cvec even = x[0], odd = { { 0 }, { 0 } };

		VEC_UNROLL
		for (size_t j = 1; j <= radix / 2; j++) {
			const float *w = roots + j * k % radix * root_step;
			struct cvec sum = add(x[j], x[radix - j]), difference = subtract(x[j], x[radix - j]);

			even = add(even, (struct cvec){ sum.re * w[0], sum.im * w[0] });
			odd = add(odd, (struct cvec){ difference.re * w[1], difference.im * w[1] });
		}
		y[0] = add(y[0], add(x[k], x[radix - k]));
		y[k] = subtract(even, times_minus_i(odd));
		y[radix - k] = add(even, times_minus_i(odd));
	}
}

VEC_INLINE void butterfly(struct cvec *y, const struct cvec *x, size_t radix, const float *roots, size_t root_step)
{
	if (radix == 2) {
		y[0] = add(x[0], x[1]);
		y[1] = subtract(x[0], x[1]);
	} else if (radix == 4) {
		struct cvec a = add(x[0], x[2]), b = subtract(x[0], x[2]);
		struct cvec c = add(x[1], x[3]), d = times_minus_i(subtract(x[1], x[3]));

		y[0] = add(a, c);
		y[1] = add(b, d);
		y[2] = subtract(a, c);
		y[3] = subtract(b, d);
	} else {
		odd_butterfly(y, x, radix, roots, root_step);
	}
}

/* @done is the product of the radices so far. */
VEC_INLINE void pass(const struct xnnd_fft *fft, struct buffers buffers, size_t done, size_t radix)
{
	size_t n = fft->padded / done / radix, run = done * buffers.batch, root_step = 2 * n * done;
	const float *roots = fft->roots;

	for (size_t p = 0; p < n; p++) {
		for (size_t q = 0; q < run; q += VEC_LANES) {
			/* The last vector of a long run overlaps the one before, so that it spills nothing. */
			size_t at = q && q + VEC_LANES > run ? run - VEC_LANES : q;
			struct cvec x[MAX_RADIX], y[MAX_RADIX];

			x[0] = load(buffers.data, at + run * p);
			VEC_UNROLL
			for (size_t j = 1; j < radix; j++)
				x[j] = load(buffers.data, at + run * (p + j * n));
			butterfly(y, x, radix, roots, root_step);
			store(buffers.spare, at + run * radix * p, y[0]);
			VEC_UNROLL
			for (size_t k = 1; k < radix; k++)
				store(buffers.spare, at + run * (radix * p + k), times(y[k], roots + 2 * p * k * done));
		}
	}
}

/* 0 if @n, which is above 1, has no small factor. */
static size_t next_radix(size_t n)
{
	static const uint8_t radices[] = { 4, 2, 3, 5, 7, 11, MAX_RADIX };

	for (size_t i = 0; i < XNND_COUNT(radices); i++)
		if ((uint32_t)n % radices[i] == 0)
			return radices[i];
	return 0;
}

static void transform_padded(const struct xnnd_fft *fft, struct buffers *buffers)
{
	for (size_t done = 1, radix; done < fft->padded; done *= radix) {
		radix = next_radix(fft->padded / done);
		if (radix == 4)
			pass(fft, *buffers, done, 4);
		else if (radix == 2)
			pass(fft, *buffers, done, 2);
		else if (radix == 3)
			pass(fft, *buffers, done, 3);
		else if (radix == 5)
			pass(fft, *buffers, done, 5);
		else if (radix == 7)
			pass(fft, *buffers, done, 7);
		else if (radix == 11)
			pass(fft, *buffers, done, 11);
		else
			pass(fft, *buffers, done, MAX_RADIX);
		flip(buffers);
	}
}

static void multiply(struct buffers *buffers, const float *factors, size_t n)
{
	struct buffers b = *buffers;

	for (size_t k = 0; k < n; k++)
		store(b.spare, k * b.batch, times(load(b.data, k * b.batch), factors + 2 * k));
	flip(buffers);
}

static void transform(const struct xnnd_fft *fft, struct buffers *buffers)
{
	size_t used = fft->points * buffers->batch, rest = (fft->padded - fft->points) * buffers->batch;

	if (!rest) {
		transform_padded(fft, buffers);
		return;
	}
	multiply(buffers, fft->chirp, fft->points);
	memset(buffers->data.re + used, 0, rest * sizeof(float));
	memset(buffers->data.im + used, 0, rest * sizeof(float));
	transform_padded(fft, buffers);
	multiply(buffers, fft->chirp_spectrum, fft->padded);
	exchange_parts(buffers);
	transform_padded(fft, buffers);
	exchange_parts(buffers);
	multiply(buffers, fft->chirp, fft->points);
}

/*
 * A real signal is transformed as a complex one of half the length, with its odd samples for imaginary parts.
 * This turns the spectrum of that into twice the signal's own, or the signal's into twice that.
 */
static void untangle(const struct xnnd_fft *fft, struct buffers *buffers)
{
	struct buffers b = *buffers;
	size_t half = fft->points;
	const float *roots = fft->half_roots;

	if (fft->inverse) {
		memset(b.data.im, 0, b.batch * sizeof(float));
		memset(b.data.im + half * b.batch, 0, b.batch * sizeof(float));
	} else {
		store(b.data, half * b.batch, load(b.data, 0));
	}
	for (size_t k = 0; k <= half; k++) {
		struct cvec x = load(b.data, k * b.batch), mirrored = load(b.data, (half - k) * b.batch);

		mirrored.im = -mirrored.im;
		store(b.spare, k * b.batch, add(add(x, mirrored), times(subtract(x, mirrored), roots + 2 * k)));
	}
	flip(buffers);
}

/* Where float @index of each row goes, if a row's floats alternate between the planes or are all real. */
VEC_INLINE float *place_of(struct planes planes, size_t index, bool alternates, size_t batch)
{
	if (!alternates)
		return planes.re + index * batch;
	return (index % 2 ? planes.im : planes.re) + index / 2 * batch;
}

VEC_INLINE void interleave(struct buffers b, const float *from, size_t row_size, bool alternates)
{
	size_t done = 0;

	for (; b.batch > 1 && done + VEC_LANES <= row_size; done += VEC_LANES) {
		vec block[VEC_LANES];

		VEC_UNROLL
		for (size_t row = 0; row < VEC_LANES; row++)
			block[row] = vec_load(from + XNND_MIN(row, b.batch - 1) * row_size + done);
		vec_transpose(block);
		VEC_UNROLL
		for (size_t i = 0; i < VEC_LANES; i++)
			vec_store(place_of(b.data, i, alternates, b.batch) + done / (1 + alternates) * b.batch,
				  block[i]);
	}
	for (; b.batch == 1 && alternates && done < row_size; done += 2) {
		b.data.re[done / 2] = from[done];
		b.data.im[done / 2] = from[done + 1];
	}
	for (; done < row_size; done++)
		for (size_t row = 0; row < b.batch; row++)
			place_of(b.data, done, alternates, b.batch)[row] = from[row * row_size + done];
}

static void read_rows(const struct xnnd_fft *fft, const float *from, const struct buffers *b)
{
	size_t row_size = fft->in_bins * fft->in_parts;

	if (fft->in_parts == 2 || (fft->points < fft->length && !fft->inverse)) {
		interleave(*b, from, row_size, true);
	} else {
		interleave(*b, from, row_size, false);
		memset(b->data.im, 0, row_size * b->batch * sizeof(float));
	}
}

/* Completes a spectrum of @length from its first @known bins. */
static void mirror(struct buffers *b, size_t known, size_t length)
{
	for (size_t k = known; k < length; k++) {
		for (size_t row = 0; row < b->batch; row++) {
			b->data.re[k * b->batch + row] = b->data.re[(length - k) * b->batch + row];
			b->data.im[k * b->batch + row] = -b->data.im[(length - k) * b->batch + row];
		}
	}
}

VEC_INLINE void separate(float *restrict to, struct buffers b, size_t row_size, bool alternates, float scale)
{
	size_t done = 0;

	for (; b.batch > 1 && done + VEC_LANES <= row_size; done += VEC_LANES) {
		vec block[VEC_LANES];

		VEC_UNROLL
		for (size_t i = 0; i < VEC_LANES; i++)
			block[i] =
				vec_load(place_of(b.data, i, alternates, b.batch) + done / (1 + alternates) * b.batch);
		vec_transpose(block);
		VEC_UNROLL
		for (size_t row = 0; row < VEC_LANES; row++)
			if (row < b.batch)
				vec_store(to + row * row_size + done, block[row] * scale);
	}
	for (; b.batch == 1 && alternates && done < row_size; done += 2) {
		to[done] = b.data.re[done / 2] * scale;
		to[done + 1] = b.data.im[done / 2] * scale;
	}
	for (size_t row = 0; row < b.batch; row++)
		for (size_t i = done; i < row_size; i++)
			to[row * row_size + i] = place_of(b.data, i, alternates, b.batch)[row] * scale;
}

static void write_rows(const struct xnnd_fft *fft, float *to, const struct buffers *b, float scale)
{
	if (fft->out_parts == 2 || (fft->points < fft->length && fft->inverse))
		separate(to, *b, fft->out_bins * fft->out_parts, true, scale);
	else
		separate(to, *b, fft->out_bins, false, scale);
}

/* An odd number of cache lines, so that the planes do not compete for the same ones. */
static size_t plane_size(const struct xnnd_fft *fft)
{
	return XNND_ROUND_UP(XNND_MAX(fft->padded, fft->length) * fft->batch + VEC_LANES, 32) + 16;
}

static struct buffers lay_out(const struct xnnd_fft *fft, float *scratch, size_t batch)
{
	size_t size = plane_size(fft);

	return (struct buffers){ { scratch, scratch + size }, { scratch + 2 * size, scratch + 3 * size }, batch };
}

static void run_batch(const struct xnnd_fft *fft, float *to, const float *from, size_t n_rows, float *scratch)
{
	struct buffers b = lay_out(fft, scratch, n_rows);
	bool halved = fft->points < fft->length;

	read_rows(fft, from, &b);
	if (fft->inverse) {
		if (halved)
			untangle(fft, &b);
		else
			mirror(&b, fft->in_bins, fft->length);
		exchange_parts(&b);
		transform(fft, &b);
		exchange_parts(&b);
	} else {
		transform(fft, &b);
		if (halved) {
			untangle(fft, &b);
			mirror(&b, fft->points + 1, fft->out_bins == fft->length ? fft->length : 0);
		}
	}
	write_rows(fft, to, &b, fft->inverse ? 1 / (float)fft->length : halved ? 0.5f : 1);
}

static bool is_smooth(size_t n)
{
	while (n > 1 && next_radix(n))
		n /= next_radix(n);
	return n == 1;
}

static void measure(struct xnnd_fft *fft, size_t *n_table, size_t *n_scratch)
{
	bool is_real = (fft->inverse ? fft->out_parts : fft->in_parts) == 1;

	fft->batch = XNND_MIN(fft->batch, VEC_LANES);
	fft->points = fft->padded = is_real && fft->length % 2 == 0 ? fft->length / 2 : fft->length;
	if (!is_smooth(fft->points))
		for (fft->padded = 1; fft->padded < 2 * fft->points - 1;)
			fft->padded *= 2;
	*n_table = 2 * (fft->padded + fft->points + 1) + (fft->padded > fft->points) * 2 * (fft->points + fft->padded);
	*n_scratch = 4 * plane_size(fft);
}

static void set_root(float *to, double turns)
{
	to[0] = (float)cos(2 * PI * turns);
	to[1] = (float)sin(2 * PI * turns);
}

static void init_chirp(struct xnnd_fft *fft, float *chirp, float *scratch)
{
	size_t n = fft->points, padded = fft->padded;
	float *spectrum = chirp + 2 * n;
	struct buffers b = lay_out(fft, scratch, 1);

	memset(scratch, 0, 4 * plane_size(fft) * sizeof(float));
	for (size_t k = 0; k < n; k++) {
		set_root(chirp + 2 * k, -(double)(k * k % (2 * n)) / (double)(2 * n));
		b.data.re[k] = b.data.re[k ? padded - k : 0] = chirp[2 * k];
		b.data.im[k] = b.data.im[k ? padded - k : 0] = -chirp[2 * k + 1];
	}
	transform_padded(fft, &b);
	for (size_t k = 0; k < padded; k++) {
		spectrum[2 * k] = b.data.re[k] / (float)padded;
		spectrum[2 * k + 1] = b.data.im[k] / (float)padded;
	}
	fft->chirp = chirp;
	fft->chirp_spectrum = spectrum;
}

static void init(struct xnnd_fft *fft, float *tables, float *scratch)
{
	float *half_roots = tables + 2 * fft->padded;

	for (size_t k = 0; k < fft->padded; k++)
		set_root(tables + 2 * k, -(double)k / (double)fft->padded);
	for (size_t k = 0; k <= fft->points; k++)
		set_root(half_roots + 2 * k, ((double)k / (double)fft->length + 0.25) * (fft->inverse ? 1 : -1));
	/* These two are imaginary, so that a real signal's first and last bins are exactly real. */
	half_roots[0] = half_roots[2 * fft->points] = 0;
	fft->roots = tables;
	fft->half_roots = half_roots;
	if (fft->padded > fft->points)
		init_chirp(fft, half_roots + 2 * (fft->points + 1), scratch);
}

XNND_DEFINE_KERNELS(fft) = { measure, init, run_batch };
