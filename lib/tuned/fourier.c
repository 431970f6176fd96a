/* fourier.c: a short-time Fourier transform that was exported as a convolution, computed by the FFT. */
#include <math.h>
#include <string.h>

#include "lib/kernels/spectral.h"
#include "lib/ops/along.h"
#include "lib/ops/pad.h"
#include "lib/ops/signal.h"
#include "lib/tuned/fourier-fit.h"
#include "lib/tuned/packed.h"
#include "lib/tuned/spectral.h"

#define MAX_TAPS 16384
/* A frame of n samples takes as long as this many times n log2 n multiply-adds of a product. */
#define FFT_COST 14
#define BLUESTEIN_COST 5 /* times that */

/* The inputs of packed.h, so that xnnd_finish_of() applies. The weights are plain, for frames that are not finite. */
enum {
	FIT = XNND_PACKED_N_INPUTS,
	N_INPUTS
};

struct params {
	struct xnnd_finish_params finish;
	struct xnnd_shape_params shape; /* of the result */
	int64_t stride, length;
};

struct setup {
	const struct xnnd_spectral_kernels *kernels;
	struct xnnd_fft_plan plan;
	size_t n_taps, n_outputs, n_frames, frames_per_row, row_length;
	size_t spectra_offset, fft_offset, thread_floats;
};

static struct xnnd_fft describe_fft(size_t length, size_t n_frames)
{
	return (struct xnnd_fft){ length, length, length / 2 + 1, .in_parts = 1, .out_parts = 2, .batch = n_frames };
}

static size_t count_work(const struct xnnd_fft *fft)
{
	return fft->length * (size_t)(64 - __builtin_clzll(fft->length - 1));
}

static int infer_fourier(const struct xnnd_call *call, struct xnnd_tensor *out, struct xnnd_error *err XNND_UNUSED)
{
	const struct params *p = call->params;

	*out = (struct xnnd_tensor){ XNND_F32, xnnd_shape_of_params(&p->shape), NULL };
	return 0;
}

static int prepare_fourier(const struct xnnd_call *call, struct xnnd_prepared *prepared)
{
	const size_t line = XNND_CACHE_LINE / sizeof(float);
	const struct params *p = call->params;
	struct setup *s = xnnd_region_alloc(prepared->region, 1, sizeof(*s));

	if (!s)
		return -ENOMEM;
	*s = (struct setup){ xnnd_spectral_kernels(),
			     .n_taps = (size_t)call->in[XNND_PACKED_WEIGHTS].shape.dims[1],
			     .n_outputs = (size_t)p->shape.dims[3],
			     .n_frames = xnnd_shape_span(&call->out[0].shape, 0, 3),
			     .frames_per_row = (size_t)p->shape.dims[2],
			     .row_length = (size_t)call->in[XNND_PACKED_X].shape.dims[2] };
	s->plan.fft = describe_fft((size_t)p->length, s->n_frames);
	if (xnnd_fft_plan_init(&s->plan, prepared->region))
		return -ENOMEM;

	const struct xnnd_fft *fft = &s->plan.fft;

	s->spectra_offset = XNND_ROUND_UP(fft->batch * fft->length, line);
	s->fft_offset = s->spectra_offset + XNND_ROUND_UP(fft->batch * 2 * fft->out_bins, line);
	s->thread_floats = s->fft_offset + s->plan.n_scratch;
	prepared->scratch_bytes = s->thread_floats * sizeof(float) * XNND_MAX(call->n_threads, 1);
	prepared->setup = s;
	return 0;
}

static const float *find_frame(const struct xnnd_call *call, size_t frame)
{
	const struct params *p = call->params;
	const struct setup *s = call->setup;
	const float *x = call->src[XNND_PACKED_X];

	return x + frame / s->frames_per_row * s->row_length + frame % s->frames_per_row * (size_t)p->stride;
}

/* The FFT would turn an infinite sum into NaN. */
static void sum_plainly(const struct xnnd_call *call, const struct xnnd_finish *finish, const float *frame)
{
	const struct setup *s = call->setup;
	const float *weights = call->src[XNND_PACKED_WEIGHTS];

	for (size_t i = 0; i < s->n_outputs; i++, weights += s->n_taps) {
		float sum = (finish->bias ? finish->bias[i] : 0) + s->kernels->dot(frame, weights, s->n_taps);

		finish->out[i] = sum < finish->min ? finish->min : sum > finish->max ? finish->max : sum;
	}
}

static void run_batch(const struct xnnd_call *call, float *scratch, size_t first, size_t n_frames)
{
	const struct setup *s = call->setup;
	const struct xnnd_fft *fft = &s->plan.fft;
	struct xnnd_fourier_fit fit = xnnd_fourier_fit_of(call->src[FIT], s->n_outputs, s->n_taps);
	float energies[XNND_FFT_MAX_BATCH], *spectra = scratch + s->spectra_offset;

	for (size_t i = 0; i < n_frames; i++) {
		float *row = scratch + i * fft->length;

		energies[i] = s->kernels->window(row, find_frame(call, first + i), fit.window, s->n_taps);
		memset(row + s->n_taps, 0, (fft->length - s->n_taps) * sizeof(float));
	}
	s->plan.kernels->run(fft, spectra, scratch, n_frames, scratch + s->fft_offset);
	for (size_t i = 0; i < n_frames; i++) {
		struct xnnd_finish finish = xnnd_finish_of(call, (first + i) * s->n_outputs, 0);

		if (energies[i] < INFINITY)
			s->kernels->pick(&finish, spectra + i * 2 * fft->out_bins, fit.places, fit.scales,
					 s->n_outputs);
		else
			sum_plainly(call, &finish, find_frame(call, first + i));
	}
}

static void run_batches(const void *context, size_t thread, size_t first, size_t end)
{
	const struct xnnd_call *call = context;
	const struct setup *s = call->setup;
	const size_t batch = s->plan.fft.batch;

	for (size_t frame = first * batch; frame < end * batch; frame += batch)
		run_batch(call, (float *)call->scratch + thread * s->thread_floats, frame,
			  XNND_MIN(batch, s->n_frames - frame));
}

static const char *run_fourier(const struct xnnd_call *call)
{
	const struct setup *s = call->setup;

	xnnd_call_ranges(call, run_batches, call, XNND_DIV_UP(s->n_frames, s->plan.fft.batch),
			 s->n_frames * count_work(&s->plan.fft) / 2);
	return NULL;
}

static uint64_t count_fourier(const struct xnnd_call *call)
{
	const struct params *p = call->params;
	struct xnnd_fft fft = describe_fft((size_t)p->length, 1);

	return 3 * xnnd_shape_span(&call->out[0].shape, 0, 3) * count_work(&fft);
}

static const struct xnnd_op op_fourier = {
	.name = "fourier",
	.min_inputs = 2,
	.max_inputs = N_INPUTS,
	.params_size = sizeof(struct params),
	.infer = infer_fourier,
	.prepare = prepare_fourier,
	.kernel = run_fourier,
	.flops = count_fourier,
};

static bool beats_product(size_t length, size_t n_weights)
{
	struct xnnd_fft fft = describe_fft(length, 1);
	size_t n_table, n_scratch;

	xnnd_fft_kernels()->measure(&fft, &n_table, &n_scratch);
	return FFT_COST * count_work(&fft) * (fft.padded > fft.points ? BLUESTEIN_COST : 1) < n_weights;
}

uint32_t xnnd_build_fourier(struct xnnd_builder *b, const struct xnnd_conv_params *p, const uint32_t *in,
			    const struct xnnd_shape *result)
{
	const struct xnnd_window *w = &p->window;
	const struct xnnd_shape *x = xnnd_build_shape(b, in[0]);
	size_t n_taps = (size_t)w->size[1], n_outputs = (size_t)result->dims[3];

	if (x->dims[3] != 1 || w->size[0] != 1 || w->stride[0] != 1 || w->before[0] || w->after[0] ||
	    w->dilation[1] != 1 || n_taps < XNND_FOURIER_MIN_SIZE || n_taps > MAX_TAPS ||
	    n_outputs < XNND_FOURIER_MIN_SIZE || w->before[1] + w->after[1] > 2 * w->size[1] ||
	    (double)xnnd_shape_span(x, 0, 2) * (double)(x->dims[2] + 2 * w->size[1]) > XNND_MAX_ELEMENTS)
		return XNND_NO_VALUE;

	uint32_t weights = xnnd_build_reshape(b, in[1], &XNND_SHAPE(result->dims[3], w->size[1]));
	uint32_t fit = xnnd_build_fourier_fit(b, weights);
	const void *data = xnnd_build_data(b, fit);
	size_t length = data ? xnnd_fourier_fit_of(data, n_outputs, n_taps).length : 0;

	if (!length || !beats_product(length, n_taps * n_outputs))
		return XNND_NO_VALUE;

	struct params params = { xnnd_finish_clamp(p->min, p->max), xnnd_params_of_shape(result), w->stride[1],
				 (int64_t)length };
	struct xnnd_pad_params pad = { XNND_PAD_CONSTANT, .before[2] = w->before[1], .after[2] = w->after[1] };
	uint32_t inputs[N_INPUTS] = { xnnd_build_pad(b, in[0], &pad, XNND_NO_VALUE), weights, in[2], [FIT] = fit };

	return xnnd_build_op(b, &op_fourier, &params, inputs, N_INPUTS);
}
