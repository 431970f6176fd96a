/*
 * fourier-fit.c: tries the orders in which exporters list a transform's rows, and the lengths that it may have.
 *
 * For each guess, a few rows give the window, each row then gives its own scale, and every weight must be what those
 * two make it. A wrong guess fails at its first row.
 */
#include "lib/tuned/fourier-fit.h"

#include <math.h>
#include <string.h>

#include "lib/kernels/fft.h"

#define MAX_OVERSAMPLING 4 /* of the length over the taps */
#define WINDOW_ROWS 32

/*
 * Weights may differ from the fit by a few roundings of their window's value, so that the transform changes a result
 * no more than the order of a sum does. Where a sine is 0, doubles have left noise far below that of the whole row.
 */
#define TOLERANCE 3e-7
#define NOISE 1e-9

enum order {
	COSINES,
	SINES,
	COSINES_THEN_SINES,
	SINES_THEN_COSINES,
	ALTERNATING,
	N_ORDERS
};

struct guess {
	const float *weights;
	size_t n_outputs, n_taps, length, first_bin;
	enum order order;
	const double *waves; /* a period of the cosine, and one of the negated sine */
	double *window;
};

struct row {
	const float *weights;
	const double *wave;
	size_t bin;
	bool is_sine;
};

static size_t count_bins(const struct guess *g)
{
	return g->order <= SINES ? g->n_outputs : g->n_outputs / 2;
}

static struct row find_row(const struct guess *g, size_t output)
{
	size_t n_bins = count_bins(g), index = g->order == ALTERNATING ? output / 2 : output % n_bins;
	bool is_second = g->order == ALTERNATING ? output % 2 : output >= n_bins;
	bool is_sine = is_second != (g->order == SINES || g->order == SINES_THEN_COSINES);

	return (struct row){ g->weights + output * g->n_taps, g->waves + is_sine * g->length,
			     (g->first_bin + index) % g->length, is_sine };
}

static size_t next_phase(const struct guess *g, const struct row *row, size_t phase)
{
	return phase + row->bin < g->length ? phase + row->bin : phase + row->bin - g->length;
}

/* By least squares, from consecutive rows of one kind. The first two may have scales of their own, as may the last. */
static void fit_window(const struct guess *g)
{
	double *norms = g->window + g->n_taps;
	size_t n_rows = XNND_MIN(WINDOW_ROWS, count_bins(g) / 2 - 2);

	memset(g->window, 0, 2 * g->n_taps * sizeof(double));
	for (size_t index = 2; index < 2 + n_rows; index++) {
		struct row row = find_row(g, g->order == ALTERNATING	      ? 2 * index
					     : g->order == SINES_THEN_COSINES ? count_bins(g) + index
									      : index);

		for (size_t n = 0, phase = 0; n < g->n_taps; n++, phase = next_phase(g, &row, phase)) {
			g->window[n] += row.weights[n] * row.wave[phase];
			norms[n] += row.wave[phase] * row.wave[phase];
		}
	}
	for (size_t n = 0; n < g->n_taps; n++)
		g->window[n] = norms[n] > NOISE ? g->window[n] / norms[n] : 0;
}

/* False if no scale fits. @peak is the window's. */
static bool fit_row(const struct guess *g, const struct row *row, double peak, double *scale)
{
	double sum = 0, norm = 0;

	for (size_t n = 0, phase = 0; n < g->n_taps; n++, phase = next_phase(g, row, phase)) {
		double basis = g->window[n] * row->wave[phase];

		sum += row->weights[n] * basis;
		norm += basis * basis;
	}
	*scale = norm > NOISE * peak * peak ? sum / norm : 0;
	for (size_t n = 0, phase = 0; n < g->n_taps; n++, phase = next_phase(g, row, phase)) {
		double size = *scale * g->window[n];

		if (!(fabs(row->weights[n] - size * row->wave[phase]) <= TOLERANCE * fabs(size) + NOISE * peak))
			return false;
	}
	return true;
}

struct xnnd_fourier_fit xnnd_fourier_fit_of(const void *data, size_t n_outputs, size_t n_taps)
{
	const uint32_t *words = data;

	return (struct xnnd_fourier_fit){ words[0], (const float *)(words + 1), (const float *)(words + 1 + n_taps),
					  words + 1 + n_taps + n_outputs };
}

/* Writes the constant to @words, whose length stays 0 unless the guess is right. */
static bool try_guess(const struct guess *g, uint32_t *words)
{
	float *window = (float *)(words + 1), *scales = window + g->n_taps;
	uint32_t *places = words + 1 + g->n_taps + g->n_outputs;
	double peak = 0, scale;

	fit_window(g);
	for (size_t n = 0; n < g->n_taps; n++) {
		peak = fmax(peak, fabs(g->window[n]));
		window[n] = (float)g->window[n];
	}
	if (!(peak > 1e-15 && peak < 1e15))
		return false;
	for (size_t output = 0; output < g->n_outputs; output++) {
		struct row row = find_row(g, output);
		bool is_mirrored = 2 * row.bin > g->length;

		if (!fit_row(g, &row, peak, &scale) || fabs(scale) > 1e3)
			return false;
		scales[output] = (float)(is_mirrored && row.is_sine ? -scale : scale);
		places[output] = (uint32_t)(2 * (is_mirrored ? g->length - row.bin : row.bin) + row.is_sine);
	}
	words[0] = (uint32_t)g->length;
	return true;
}

static bool try_length(struct guess *g, size_t length, double *waves, uint32_t *words)
{
	if (length < g->n_taps || length > MAX_OVERSAMPLING * g->n_taps)
		return false;
	g->length = length;
	g->waves = waves;
	for (size_t n = 0; n < length; n++) {
		waves[n] = cos(2 * M_PI * (double)n / (double)length);
		waves[length + n] = -sin(2 * M_PI * (double)n / (double)length);
	}
	for (g->order = 0; g->order < (g->n_outputs % 2 ? COSINES_THEN_SINES : N_ORDERS); g->order++)
		for (g->first_bin = 0; g->first_bin < 2; g->first_bin++)
			if (try_guess(g, words))
				return true;
	return false;
}

static int infer_fit(const struct xnnd_call *call, struct xnnd_tensor *out, struct xnnd_error *err XNND_UNUSED)
{
	const int64_t *dims = call->in[0].shape.dims;

	*out = (struct xnnd_tensor){ XNND_U32, XNND_SHAPE(1 + dims[1] + 2 * dims[0] + XNND_FFT_MAX_BATCH), NULL };
	return 0;
}

static int prepare_fit(const struct xnnd_call *call, struct xnnd_prepared *prepared)
{
	prepared->scratch_bytes = 2 * (1 + MAX_OVERSAMPLING) * (size_t)call->in[0].shape.dims[1] * sizeof(double);
	return 0;
}

static const char *run_fit(const struct xnnd_call *call)
{
	size_t n_outputs = (size_t)call->in[0].shape.dims[0], n_taps = (size_t)call->in[0].shape.dims[1], power = 1;
	struct guess g = { call->src[0], n_outputs, n_taps, .window = call->scratch };

	while (power < n_taps)
		power *= 2;

	/* A short window may stand in a longer transform: the next power of two, or one that the bins tell. */
	const size_t lengths[] = { n_taps, power, n_outputs - 2, 2 * n_outputs - 2, n_outputs, 2 * n_outputs };

	memset(call->dst[0], 0, xnnd_shape_count(&call->out[0].shape) * sizeof(uint32_t));
	for (size_t i = 0; i < XNND_COUNT(lengths); i++)
		if ((i == 0 || lengths[i] != n_taps) && try_length(&g, lengths[i], g.window + 2 * n_taps, call->dst[0]))
			break;
	return NULL;
}

static const struct xnnd_op op_fit = {
	.name = "fourier_fit",
	.min_inputs = 1,
	.max_inputs = 1,
	.infer = infer_fit,
	.prepare = prepare_fit,
	.kernel = run_fit,
};

uint32_t xnnd_build_fourier_fit(struct xnnd_builder *b, uint32_t weights)
{
	return xnnd_build_op(b, &op_fit, NULL, &weights, 1);
}
