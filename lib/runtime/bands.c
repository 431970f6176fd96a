#include "lib/runtime/bands.h"

#include <math.h>
#include <string.h>

#include "lib/ops/matmul.h"

/* For each thread. One core takes about a millisecond for this in floats. */
#define BAND_FLOPS 50e6
/* A larger table takes longer to fill, for each new shape, than the bands take to set up, and crowds the cache. */
#define BAND_TABLE_BYTES 65536.0
/* XNNPACK's tiles are 4, 5, 6, 7 or 16 rows high. This many leave each of them at most 4% empty. */
#define WHOLE_TILES 96

static size_t row_bytes(const struct xnnd_tensor *tensor, const struct xnnd_shape *image, int axis)
{
	return xnnd_shape_span(image, axis + 1, image->rank) * xnnd_dtype_size(tensor->dtype);
}

/* The rows are shared out evenly, so that the last band is no sliver. */
static void cut(struct xnnd_bands *bands, int axis, double n_wanted, int64_t multiple)
{
	int64_t length = bands->out.dims[axis];
	int64_t n_rows = (int64_t)ceil((double)length / n_wanted);

	bands->axis = axis;
	bands->n_rows = XNND_ROUND_UP(n_rows, multiple);
	bands->n_bands = (size_t)XNND_DIV_UP(length, bands->n_rows);
}

/* Each row of the result comes from one row of the input, so all leading axes count as one. */
static void cut_rows(struct xnnd_bands *bands, double n_wanted, uint32_t n_threads)
{
	int last = bands->in.rank - 1;
	int64_t n_rows = (int64_t)xnnd_shape_span(&bands->in, 0, last);

	bands->in = XNND_SHAPE(n_rows, 1, 1, bands->in.dims[last]);
	bands->out = XNND_SHAPE(n_rows, 1, 1, bands->out.dims[last]);
	cut(bands, 0, n_wanted, WHOLE_TILES * (int64_t)n_threads);
}

/*
 * Every band must read some of the input. A window of one row with padding is left whole, since XNNPACK would pack
 * its weights in another way for the bands that have none.
 */
static bool can_cut_window(const struct xnnd_window *window, int axis)
{
	int64_t extent = xnnd_window_extent(window, axis);

	return window->before[axis] < extent && window->after[axis] < extent;
}

static void cut_images(struct xnnd_bands *bands, const struct xnnd_call *call, double n_wanted, bool keeps_images)
{
	const struct xnnd_window *window = &((const struct xnnd_conv_params *)call->params)->window;
	double n_images = (double)bands->out.dims[0];
	double n_pointers = (double)xnnd_shape_span(&bands->out, 1, 3) * (double)(window->size[0] * window->size[1]);
	double n_for_table = n_pointers * sizeof(void *) / (BAND_TABLE_BYTES * call->n_threads);
	double n_in_image = fmax(n_wanted / n_images, n_for_table);
	/* A band must be one run of memory, so columns can be cut only in an image of one row. */
	int axis = bands->in.dims[1] == 1 && bands->out.dims[1] == 1 ? 2 : 1;

	if (n_in_image < 2 || keeps_images || !can_cut_window(window, axis - 1)) {
		cut(bands, 0, n_wanted, 1);
		return;
	}
	bands->n_images = (size_t)bands->out.dims[0];
	bands->in.dims[0] = 1;
	bands->out.dims[0] = 1;
	bands->in_image_bytes = xnnd_tensor_bytes(call->in[0].dtype, &bands->in);
	bands->out_image_bytes = xnnd_tensor_bytes(call->out[0].dtype, &bands->out);
	cut(bands, axis, floor(n_in_image), axis == 2 ? WHOLE_TILES : 1);
}

struct xnnd_bands xnnd_bands_choose(const struct xnnd_op *op, const struct xnnd_call *call)
{
	struct xnnd_bands bands = { .n_images = 1, .n_bands = 1, .in = call->in[0].shape, .out = call->out[0].shape };
	double n_wanted = fmax(floor((double)xnnd_call_flops(op, call) / (BAND_FLOPS * call->n_threads)), 1);
	const struct xnnd_qconv_params *quantized = op == &xnnd_op_qconv ? call->params : NULL;

	if (call->in[0].data || !xnnd_shape_count(&bands.in) || !xnnd_shape_count(&bands.out))
		return bands;
	if (op == &xnnd_op_linear ||
	    (quantized && xnnd_qconv_is_pointwise(quantized) && quantized->conv.groups == 1 && !quantized->transposed))
		cut_rows(&bands, n_wanted, call->n_threads);
	else if (quantized) /* a float input is quantised by the range of its whole image */
		cut_images(&bands, call, n_wanted, quantized->transposed || quantized->in.dtype == XNND_F32);
	else if (op == &xnnd_op_conv || op == &xnnd_op_deconv)
		cut_images(&bands, call, n_wanted, op == &xnnd_op_deconv);
	return bands;
}

struct xnnd_band xnnd_bands_get(const struct xnnd_bands *bands, const struct xnnd_call *call, size_t index)
{
	int axis = bands->axis;
	struct xnnd_band band = { .in = bands->in, .out = bands->out, .window_axis = axis - 1 };
	int64_t first = (int64_t)index * bands->n_rows;
	int64_t end = XNND_MIN(first + bands->n_rows, bands->out.dims[axis]);
	int64_t in_first = first, in_end = end;

	if (band.window_axis >= 0) {
		const struct xnnd_window *window = &((const struct xnnd_conv_params *)call->params)->window;
		int64_t stride = window->stride[band.window_axis], before = window->before[band.window_axis];

		in_first = first * stride - before;
		in_end = (end - 1) * stride - before + xnnd_window_extent(window, band.window_axis);
		band.before = XNND_MAX(-in_first, 0);
		band.after = XNND_MAX(in_end - bands->in.dims[axis], 0);
		in_first += band.before;
		in_end -= band.after;
	}
	band.in.dims[axis] = in_end - in_first;
	band.out.dims[axis] = end - first;
	band.in_offset = (size_t)in_first * row_bytes(&call->in[0], &bands->in, axis);
	band.out_offset = (size_t)first * row_bytes(&call->out[0], &bands->out, axis);
	return band;
}

bool xnnd_bands_are_alike(const struct xnnd_band *a, const struct xnnd_band *b)
{
	return xnnd_shape_equal(&a->in, &b->in) && xnnd_shape_equal(&a->out, &b->out) && a->before == b->before &&
	       a->after == b->after;
}

void xnnd_band_describe(const struct xnnd_band *band, const struct xnnd_op *op, const struct xnnd_call *whole,
			struct xnnd_band_call *out)
{
	memcpy(out->in, whole->in, whole->n_in * sizeof(out->in[0]));
	out->in[0].shape = band->in;
	out->out = (struct xnnd_tensor){ whole->out[0].dtype, band->out, NULL };
	out->call = *whole;
	out->call.in = out->in;
	out->call.out = &out->out;
	if (band->window_axis < 0)
		return;
	/* A float convolution's parameters are the start of a quantised one's. */
	memcpy(&out->params, whole->params, op->params_size);
	out->params.conv.window.before[band->window_axis] = band->before;
	out->params.conv.window.after[band->window_axis] = band->after;
	out->call.params = &out->params;
}
