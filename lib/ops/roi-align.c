/*
 * The node works channels-last. Bilinear weights are a product of one for the row and one for the column, so a bin's
 * mean is one weighted sum over the box of pixels that its samples touch, and each of those is read once.
 */
#include "lib/ops/roi-align.h"

#include <math.h>
#include <string.h>

#include "lib/kernels/resample.h"
#include "lib/ops/along.h"
#include "lib/ops/elementwise.h"
#include "lib/ops/movement.h"

#define FARTHEST 0x1p24f /* pixels from the origin: beyond it, a float cannot tell one from the next */

enum {
	X,
	REGIONS,
	PICTURES
};

/* One axis of a region. */
struct span {
	int64_t length; /* of the picture */
	float start, bin_size;
	int64_t n_samples; /* in each bin */
};

/* A sample's two neighbours along an axis, with their shares. */
struct sample {
	int64_t pixels[2];
	float shares[2];
};

/* What the samples of one bin take from each pixel along an axis. */
struct profile {
	int64_t first, count;
	float *weights;
};

static int infer_roi_align(const struct xnnd_call *call, struct xnnd_tensor *out, struct xnnd_error *err)
{
	const struct xnnd_roi_align_params *params = call->params;
	const struct xnnd_tensor *x = &call->in[X], *regions = &call->in[REGIONS], *pictures = &call->in[PICTURES];
	int64_t n_regions = regions->shape.dims[0];

	if (x->dtype != XNND_F32 || regions->dtype != XNND_F32)
		return xnnd_error_set(err, -ENOTSUP, "takes float32, not %s and %s", xnnd_dtype_name(x->dtype),
				      xnnd_dtype_name(regions->dtype));
	if (x->shape.rank != 4 || !x->shape.dims[1] || !x->shape.dims[2])
		return xnnd_error_set(err, -EINVAL, "needs a batch of pictures that are not empty");
	if (!xnnd_shape_equal(&regions->shape, &XNND_SHAPE(n_regions, 4)) || pictures->dtype != XNND_I64 ||
	    !xnnd_shape_equal(&pictures->shape, &XNND_SHAPE(n_regions)))
		return xnnd_error_set(err, -EINVAL, "needs four numbers and a batch index for each region");
	if (params->bins[0] < 1 || params->bins[1] < 1 || params->samples < 0 || params->samples > XNND_MAX_ROI_SAMPLES)
		return xnnd_error_set(err, -EINVAL, "needs at least one bin, with up to %d samples along each axis",
				      XNND_MAX_ROI_SAMPLES);
	*out = (struct xnnd_tensor){ XNND_F32,
				     XNND_SHAPE(n_regions, params->bins[0], params->bins[1], x->shape.dims[3]), NULL };
	return 0;
}

/* For each thread: two profiles, then a weight and a position for each pixel, since one bin may cover them all. */
static size_t scratch_per_thread(const struct xnnd_call *call)
{
	size_t height = (size_t)call->in[X].shape.dims[1], width = (size_t)call->in[X].shape.dims[2];

	return XNND_ROUND_UP((height + width + 2 * height * width) * sizeof(float), XNND_CACHE_LINE);
}

static int prepare_roi_align(const struct xnnd_call *call, struct xnnd_prepared *prepared)
{
	prepared->setup = xnnd_resample_kernels();
	prepared->scratch_bytes = call->n_threads * scratch_per_thread(call);
	return 0;
}

/* Axis 0 runs down, and a region lists the other first. */
static struct span span_of(const struct xnnd_call *call, const float *region, int axis)
{
	const struct xnnd_roi_align_params *params = call->params;
	float shift = params->half_pixel ? 0.5f : 0;
	float start = region[1 - axis] * params->scale - shift;
	float size = region[3 - axis] * params->scale - shift - start;
	float bin_size = (params->half_pixel ? size : fmaxf(size, 1)) / (float)params->bins[axis];
	int64_t n_samples = params->samples ? params->samples : (int64_t)fmaxf(ceilf(bin_size), 0);

	return (struct span){ call->in[X].shape.dims[1 + axis], start, bin_size, n_samples };
}

/* Sets @range to the samples of @bin that may touch the picture, so that a huge region costs no more than that. */
static void find_samples(const struct span *span, int64_t bin, int64_t range[2])
{
	range[0] = 0;
	range[1] = span->n_samples;
	if (span->n_samples <= XNND_MAX_ROI_SAMPLES)
		return;

	double start = (double)span->start + (double)bin * span->bin_size;
	double spacing = (double)span->bin_size / (double)span->n_samples;
	double margin = 8; /* pixels, for the rounding of positions in float32 */

	range[0] = (int64_t)fmax((-margin - start) / spacing, 0);
	range[1] = (int64_t)fmin(((double)span->length + margin - start) / spacing, (double)span->n_samples);
}

/* False for a sample that is more than a pixel outside the picture, which counts as 0. */
static bool locate(const struct span *span, int64_t bin, int64_t index, struct sample *sample)
{
	float within = ((float)index + 0.5f) * span->bin_size / (float)span->n_samples;
	float at = span->start + (float)bin * span->bin_size + within;

	if (at < -1 || at > (float)span->length)
		return false;
	at = fmaxf(at, 0);

	int64_t low = XNND_MIN((int64_t)at, span->length - 1), high = XNND_MIN(low + 1, span->length - 1);
	float share = low < high ? at - (float)low : 0;

	*sample = (struct sample){ { low, high }, { 1 - share, share } };
	return true;
}

static void make_profile(const struct span *span, int64_t bin, struct profile *profile)
{
	int64_t range[2];
	struct sample sample;

	profile->count = 0;
	find_samples(span, bin, range);
	for (int64_t i = range[0]; i < range[1]; i++) {
		/* A region may be upside down, and the profile grows towards higher pixels. */
		if (!locate(span, bin, span->bin_size < 0 ? range[1] - 1 - i : i, &sample))
			continue;
		if (!profile->count)
			profile->first = sample.pixels[0];
		while (profile->first + profile->count <= sample.pixels[1])
			profile->weights[profile->count++] = 0;
		for (int k = 0; k < 2; k++)
			profile->weights[sample.pixels[k] - profile->first] +=
				sample.shares[k] / (float)span->n_samples;
	}
}

/* One region of one picture, as a thread works on it. */
struct region_work {
	const struct xnnd_call *call;
	const float *picture;
	size_t n_channels;
	struct span down, across;
	float *scratch;
};

static void average_bin(const struct region_work *work, int64_t bin_row, int64_t bin_column, float *to)
{
	const struct xnnd_resample_kernels *kernels = work->call->setup;
	int64_t height = work->down.length, width = work->across.length;
	struct profile rows = { .weights = work->scratch }, columns = { .weights = work->scratch + height };
	float *weights = columns.weights + width;
	int32_t *positions = (int32_t *)(weights + height * width);
	size_t n_taps = 0;

	make_profile(&work->down, bin_row, &rows);
	make_profile(&work->across, bin_column, &columns);
	for (int64_t row = 0; row < rows.count; row++) {
		for (int64_t column = 0; column < columns.count; column++) {
			/* Few samples in a large bin leave gaps, and what lies there must not count even as NaN. */
			if (rows.weights[row] == 0 || columns.weights[column] == 0)
				continue;
			weights[n_taps] = rows.weights[row] * columns.weights[column];
			positions[n_taps++] = (int32_t)((rows.first + row) * width + columns.first + column);
		}
	}

	struct xnnd_lines pixels = { (size_t)(height * width), work->n_channels, 0, 1, 0, work->n_channels };

	if (n_taps)
		kernels->resample(to, work->picture, &pixels,
				  &(struct xnnd_resampling){ positions, weights, 1, n_taps });
	else
		memset(to, 0, work->n_channels * sizeof(*to));
}

static void raise_to_sample(const struct region_work *work, const struct sample *y, const struct sample *x, float *to)
{
	for (int corner = 0; corner < 4; corner++) {
		int64_t pixel = y->pixels[corner / 2] * work->across.length + x->pixels[corner % 2];
		const float *from = work->picture + (size_t)pixel * work->n_channels;
		float weight = y->shares[corner / 2] * x->shares[corner % 2];

		for (size_t c = 0; c < work->n_channels; c++)
			to[c] = XNND_MAX(to[c], weight * from[c]);
	}
}

static void maximise_bin(const struct region_work *work, int64_t bin_row, int64_t bin_column, float *to)
{
	int64_t rows[2], columns[2], n_inside = 0;
	struct sample y, x;

	find_samples(&work->down, bin_row, rows);
	find_samples(&work->across, bin_column, columns);
	for (size_t c = 0; c < work->n_channels; c++)
		to[c] = -INFINITY;
	for (int64_t row = rows[0]; row < rows[1]; row++) {
		for (int64_t column = columns[0]; column < columns[1]; column++) {
			if (!locate(&work->down, bin_row, row, &y) || !locate(&work->across, bin_column, column, &x))
				continue;
			raise_to_sample(work, &y, &x, to);
			n_inside++;
		}
	}
	if (!n_inside || n_inside < work->down.n_samples * work->across.n_samples)
		for (size_t c = 0; c < work->n_channels; c++)
			to[c] = XNND_MAX(to[c], 0);
}

static void pool_regions(const void *context, size_t thread, size_t first, size_t end)
{
	const struct xnnd_call *call = context;
	const struct xnnd_roi_align_params *params = call->params;
	const int64_t *pictures = call->src[PICTURES];
	size_t picture_size = xnnd_shape_span(&call->in[X].shape, 1, 4);
	float *to = (float *)call->dst[0] + first * xnnd_shape_span(&call->out[0].shape, 1, 4);

	for (size_t n = first; n < end; n++) {
		const float *region = (const float *)call->src[REGIONS] + 4 * n;
		struct region_work work = {
			.call = call,
			.picture = (const float *)call->src[X] + (size_t)pictures[n] * picture_size,
			.n_channels = (size_t)call->in[X].shape.dims[3],
			.down = span_of(call, region, 0),
			.across = span_of(call, region, 1),
			.scratch = (float *)((char *)call->scratch + thread * scratch_per_thread(call)),
		};

		for (int64_t row = 0; row < params->bins[0]; row++)
			for (int64_t column = 0; column < params->bins[1]; column++, to += work.n_channels)
				(params->takes_max ? maximise_bin : average_bin)(&work, row, column, to);
	}
}

/* The usual two samples along each axis touch up to 16 pixels, with a multiplication and an addition for each. */
static uint64_t flops_roi_align(const struct xnnd_call *call)
{
	return 32 * (uint64_t)xnnd_shape_count(&call->out[0].shape);
}

static const char *run_roi_align(const struct xnnd_call *call)
{
	const struct xnnd_roi_align_params *params = call->params;
	const float *corners = call->src[REGIONS];
	const int64_t *pictures = call->src[PICTURES];
	size_t n_regions = (size_t)call->out[0].shape.dims[0];

	for (size_t n = 0; n < n_regions; n++)
		if (pictures[n] < 0 || pictures[n] >= call->in[X].shape.dims[0])
			return "a region's batch index is out of range";
	for (size_t i = 0; i < 4 * n_regions; i++)
		if (!(fabsf(corners[i] * params->scale) <= FARTHEST))
			return "a region's corner is not a number, or is millions of pixels away";
	xnnd_call_ranges(call, pool_regions, call, n_regions, 4 * xnnd_shape_count(&call->out[0].shape));
	return NULL;
}

static const struct xnnd_op op_roi_align = {
	.name = "roi_align",
	.min_inputs = 3,
	.max_inputs = 3,
	.flags = XNND_OP_WIDENS,
	.params_size = sizeof(struct xnnd_roi_align_params),
	.infer = infer_roi_align,
	.prepare = prepare_roi_align,
	.kernel = run_roi_align,
	.flops = flops_roi_align,
};

uint32_t xnnd_build_roi_align(struct xnnd_builder *b, uint32_t x, uint32_t regions, uint32_t pictures,
			      const struct xnnd_roi_align_params *params)
{
	uint32_t channels_last = xnnd_build_move_axis(b, x, 1, 3);
	uint32_t y =
		XNND_BUILD(b, &op_roi_align, params, channels_last, regions, xnnd_build_cast(b, pictures, XNND_I64));

	return xnnd_build_move_axis(b, y, 3, 1);
}
