/* qconv-depthwise.c: a quantised convolution with one channel in each group, on the kernels of qdepthwise.h. */
#include <string.h>

#include "lib/kernels/qdepthwise.h"
#include "lib/ops/along.h"
#include "lib/tuned/qconv.h"

#define MAX_TAPS 1024

struct setup {
	struct xnnd_qdepthwise conv;
	xnnd_qdepthwise_fn *rows;
	size_t out_height, n_rows, unit_rows, work;
};

static size_t taps_of(const struct xnnd_qconv_packed *packed)
{
	return (size_t)(packed->params.conv.window.size[0] * packed->params.conv.window.size[1]);
}

static size_t packed_bytes(const struct xnnd_qconv_packed *packed)
{
	size_t channels = (size_t)XNND_ROUND_UP(packed->outputs, packed->lanes * XNND_QDEPTHWISE_BLOCKS);

	return channels * (1 + taps_of(packed)) * sizeof(float);
}

static bool slides(const struct xnnd_qconv_packed *packed)
{
	const struct xnnd_window *w = &packed->params.conv.window;

	return (w->size[0] == 3 || w->size[0] == 5) && w->size[1] == w->size[0] && w->stride[1] <= 2 &&
	       w->stride[0] == w->stride[1] && w->dilation[0] == 1 && w->dilation[1] == 1 &&
	       packed->outputs >= packed->lanes;
}

static int infer_pack(const struct xnnd_call *call, struct xnnd_tensor *out, struct xnnd_error *err XNND_UNUSED)
{
	return xnnd_qconv_infer_pack(packed_bytes(call->params), out);
}

static const char *run_pack(const struct xnnd_call *call)
{
	const struct xnnd_qconv_packed *packed = call->params;
	size_t lanes = (size_t)packed->lanes, channels = (size_t)packed->outputs, taps = taps_of(packed);
	float *block = memset(call->dst[0], 0, packed_bytes(packed));

	for (size_t start = 0; start < channels; start += lanes, block += (1 + taps) * lanes) {
		size_t first = slides(packed) ? XNND_MIN(start, channels - lanes) : start;

		for (size_t lane = 0; lane < lanes && first + lane < channels; lane++) {
			struct xnnd_qconv_channel channel = xnnd_qconv_channel_at(call, first + lane);

			for (size_t tap = 0; tap < taps; tap++) {
				float weight = (float)(((channel.weights[tap] ^ channel.flip) - channel.offset) *
						       channel.scale);

				block[(1 + tap) * lanes + lane] = weight;
				channel.bias -= (double)weight * packed->params.in.zero;
			}
			block[lane] = (float)channel.bias;
		}
	}
	return NULL;
}

static const struct xnnd_op pack_op = {
	.name = "qdepthwise_pack",
	.min_inputs = 4,
	.max_inputs = 4,
	.params_size = sizeof(struct xnnd_qconv_packed),
	.infer = infer_pack,
	.kernel = run_pack,
};

static int infer_depthwise(const struct xnnd_call *call, struct xnnd_tensor *out, struct xnnd_error *err)
{
	return xnnd_qconv_infer_packed(call, packed_bytes(call->params), out, err);
}

static int prepare_depthwise(const struct xnnd_call *call, struct xnnd_prepared *prepared)
{
	const struct xnnd_qdepthwise_kernels *kernels = xnnd_qdepthwise_kernels();
	const struct xnnd_qconv_packed *packed = call->params;
	const struct xnnd_window *w = &packed->params.conv.window;
	const struct xnnd_shape *in = &call->in[0].shape, *out = &call->out->shape;
	/* The kernels are quickest along rows, so an image that is one column is laid down. */
	int turn = in->dims[2] == 1 && out->dims[2] == 1 && w->size[1] == 1;
	size_t blank_bytes = (size_t)(in->dims[2 - turn] * in->dims[3]) + XNND_TENSOR_TAIL;
	struct setup *setup = xnnd_region_alloc(prepared->region, 1, sizeof(*setup));
	uint8_t *blank = xnnd_region_alloc(prepared->region, blank_bytes, 1);

	if (!setup || !blank)
		return -ENOMEM;
	setup->conv = (struct xnnd_qdepthwise){ .weights = call->in[1].data,
						.blank = memset(blank, packed->params.in.zero, blank_bytes),
						.channels = (size_t)packed->outputs,
						.out_width = (size_t)out->dims[2 - turn],
						.in = packed->params.in,
						.out = packed->params.out };
	for (int axis = 0; axis < 2; axis++) {
		setup->conv.extent[axis ^ turn] = (size_t)in->dims[1 + axis];
		setup->conv.size[axis ^ turn] = (size_t)w->size[axis];
		setup->conv.stride[axis ^ turn] = (size_t)w->stride[axis];
		setup->conv.dilation[axis ^ turn] = (size_t)w->dilation[axis];
		setup->conv.before[axis ^ turn] = (size_t)w->before[axis];
	}
	setup->rows = slides(packed) ? kernels->slide[w->size[0] == 5][w->stride[1] == 2] : kernels->any_window;
	setup->out_height = (size_t)out->dims[1 + turn];
	setup->n_rows = (size_t)out->dims[0] * setup->out_height;
	setup->unit_rows = setup->n_rows < 4 * (size_t)call->n_threads ? 1 : 2; /* the kernels like pairs */
	setup->work = xnnd_qconv_count_packed(call) / 16;
	prepared->setup = setup;
	return 0;
}

static void run_rows(const void *context, size_t thread XNND_UNUSED, size_t first_unit, size_t end_unit)
{
	const struct xnnd_call *call = context;
	const struct setup *setup = call->setup;
	const struct xnnd_qdepthwise *conv = &setup->conv;
	size_t row = first_unit * setup->unit_rows, end = XNND_MIN(end_unit * setup->unit_rows, setup->n_rows);
	size_t image_bytes = conv->extent[0] * conv->extent[1] * conv->channels;

	while (row < end) {
		size_t image = row / setup->out_height, y = row % setup->out_height;
		size_t n = row + 1 < end && y + 1 < setup->out_height ? 2 : 1;

		setup->rows(conv, (uint8_t *)call->dst[0] + row * conv->out_width * conv->channels,
			    (const uint8_t *)call->src[0] + image * image_bytes, y, n);
		row += n;
	}
}

static const char *run_depthwise(const struct xnnd_call *call)
{
	const struct setup *setup = call->setup;

	if (setup->n_rows == 1)
		setup->rows(&setup->conv, call->dst[0], call->src[0], 0, 1);
	else
		xnnd_call_ranges(call, run_rows, call, XNND_DIV_UP(setup->n_rows, setup->unit_rows), setup->work);
	return NULL;
}

static const struct xnnd_op depthwise_op = {
	.name = "qdepthwise",
	.min_inputs = 2,
	.max_inputs = 2,
	.params_size = sizeof(struct xnnd_qconv_packed),
	.infer = infer_depthwise,
	.prepare = prepare_depthwise,
	.kernel = run_depthwise,
	.flops = xnnd_qconv_count_packed,
};

uint32_t xnnd_qconv_build_depthwise(struct xnnd_builder *b, const struct xnnd_call *call, const uint32_t *in)
{
	struct xnnd_qconv_packed packed = xnnd_qconv_packed_from(call, xnnd_qdepthwise_kernels()->lanes);
	const struct xnnd_qconv_params *p = &packed.params;

	if (p->transposed || packed.depth != 1 || packed.outputs != p->conv.groups || p->out.dtype == XNND_F32 ||
	    in[XNND_QCONV_X_ZERO] || taps_of(&packed) > MAX_TAPS || packed_bytes(&packed) > XNND_MAX_ELEMENTS)
		return XNND_NO_VALUE;
	return XNND_BUILD(b, &depthwise_op, &packed, in[XNND_QCONV_X], xnnd_qconv_build_pack(b, &pack_op, &packed, in));
}
