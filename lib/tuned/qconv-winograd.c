/* qconv-winograd.c: a quantised 3 by 3 convolution on the kernel of qwinograd.h. */
#include <string.h>

#include "lib/kernels/qwinograd.h"
#include "lib/tuned/qconv.h"

#define PRODUCTS XNND_QWINOGRAD_PRODUCTS
#define MIN_CHANNELS 16	  /* with fewer, the transforms cost what they save */
#define MIN_TILES 12	  /* with fewer, fetching the weights does */
#define MAX_FILTERS 65536 /* the packed weights take three and a half times the memory */

struct setup {
	struct xnnd_qwinograd conv;
	size_t n_tiles, n_tasks, thread_bytes;
};

static size_t panel_bytes(const struct xnnd_qconv_packed *packed)
{
	return (size_t)packed->lanes *
	       (2 * sizeof(float) + PRODUCTS * (size_t)XNND_ROUND_UP(packed->depth, 2) * sizeof(int16_t));
}

static size_t packed_bytes(const struct xnnd_qconv_packed *packed)
{
	return (size_t)XNND_DIV_UP(packed->outputs, packed->lanes) * panel_bytes(packed);
}

static int infer_pack(const struct xnnd_call *call, struct xnnd_tensor *out, struct xnnd_error *err XNND_UNUSED)
{
	return xnnd_qconv_infer_pack(packed_bytes(call->params), out);
}

/* Twice the usual transform of three taps. */
static void spread(int *to, size_t step, int a, int b, int c)
{
	to[0] = 2 * a;
	to[step] = a + b + c;
	to[2 * step] = a - b + c;
	to[3 * step] = 2 * c;
}

static void pack_column(const struct xnnd_qconv_packed *packed, float *panel, size_t column,
			struct xnnd_qconv_channel channel)
{
	size_t columns = (size_t)packed->lanes, depth = (size_t)packed->depth;
	int16_t *weights = (int16_t *)(panel + 2 * columns) + 2 * column;

	panel[column] = (float)(channel.scale / 4);
	panel[columns + column] = (float)channel.bias;
	for (size_t c = 0; c < depth; c++) {
		int taps[9], rows[3][4], products[PRODUCTS];

		for (size_t tap = 0; tap < 9; tap++)
			taps[tap] = (channel.weights[tap * depth + c] ^ channel.flip) - channel.offset;
		for (size_t y = 0; y < 3; y++)
			spread(rows[y], 1, taps[3 * y], taps[3 * y + 1], taps[3 * y + 2]);
		for (size_t x = 0; x < 4; x++)
			spread(products + x, 4, rows[0][x], rows[1][x], rows[2][x]);
		for (size_t i = 0; i < PRODUCTS; i++)
			weights[(i * XNND_ROUND_UP(depth, 2) + c / 2 * 2) * columns + c % 2] = (int16_t)products[i];
	}
}

static const char *run_pack(const struct xnnd_call *call)
{
	const struct xnnd_qconv_packed *packed = call->params;
	float *panels = memset(call->dst[0], 0, packed_bytes(packed));
	size_t columns = (size_t)packed->lanes;

	for (size_t o = 0; o < (size_t)packed->outputs; o++)
		pack_column(packed, panels + o / columns * panel_bytes(packed) / sizeof(float), o % columns,
			    xnnd_qconv_channel_at(call, o));
	return NULL;
}

static const struct xnnd_op pack_op = {
	.name = "qwinograd_pack",
	.min_inputs = 4,
	.max_inputs = 4,
	.params_size = sizeof(struct xnnd_qconv_packed),
	.infer = infer_pack,
	.kernel = run_pack,
};

static int infer_winograd(const struct xnnd_call *call, struct xnnd_tensor *out, struct xnnd_error *err)
{
	return xnnd_qconv_infer_packed(call, packed_bytes(call->params), out, err);
}

static size_t tiles_of(const struct xnnd_shape *out)
{
	return (size_t)(out->dims[0] * XNND_DIV_UP(out->dims[1], 2) * XNND_DIV_UP(out->dims[2], 2));
}

static int prepare_winograd(const struct xnnd_call *call, struct xnnd_prepared *prepared)
{
	const struct xnnd_qconv_packed *packed = call->params;
	size_t blank_bytes = (size_t)packed->depth + XNND_TENSOR_TAIL, threads = XNND_MAX(call->n_threads, 1);
	struct setup *s = xnnd_region_alloc(prepared->region, 1, sizeof(*s));
	uint8_t *blank = xnnd_region_alloc(prepared->region, blank_bytes, 1);

	if (!s || !blank)
		return -ENOMEM;
	s->conv = (struct xnnd_qwinograd){ .panels = call->in[1].data,
					   .panel_bytes = panel_bytes(packed),
					   .blank = memset(blank, packed->params.in.zero, blank_bytes),
					   .channels = (size_t)packed->depth,
					   .outputs = (size_t)packed->outputs,
					   .in = packed->params.in,
					   .out = packed->params.out };
	for (int axis = 0; axis < 2; axis++) {
		s->conv.extent[axis] = (size_t)call->in->shape.dims[1 + axis];
		s->conv.out_extent[axis] = (size_t)call->out->shape.dims[1 + axis];
		s->conv.before[axis] = (size_t)packed->params.conv.window.before[axis];
	}
	s->n_tiles = tiles_of(&call->out->shape);
	s->n_tasks = XNND_ROUND_UP(XNND_DIV_UP(s->n_tiles, XNND_QWINOGRAD_TILES), threads);
	s->thread_bytes = XNND_ROUND_UP(xnnd_qwinograd_kernels()->scratch_bytes(s->conv.channels), XNND_CACHE_LINE);
	prepared->scratch_bytes = threads * s->thread_bytes;
	prepared->setup = s;
	return 0;
}

/* The tasks are as equal as they can be in sixes of tiles, which is how many the kernel multiplies at once. */
static size_t first_tile(const struct setup *s, size_t task)
{
	return XNND_MIN(task * XNND_DIV_UP(s->n_tiles, 6) / s->n_tasks * 6, s->n_tiles);
}

static void run_tiles(const void *context, size_t thread, size_t task)
{
	const struct xnnd_call *call = context;
	const struct setup *s = call->setup;
	size_t first = first_tile(s, task);

	xnnd_qwinograd_kernels()->convolve(&s->conv, call->dst[0], call->src[0], first, first_tile(s, task + 1) - first,
					   (uint8_t *)call->scratch + thread * s->thread_bytes);
}

static const char *run_winograd(const struct xnnd_call *call)
{
	xnnd_call_tasks(call, run_tiles, call, ((const struct setup *)call->setup)->n_tasks);
	return NULL;
}

static const struct xnnd_op winograd_op = {
	.name = "qwinograd",
	.min_inputs = 2,
	.max_inputs = 2,
	.params_size = sizeof(struct xnnd_qconv_packed),
	.infer = infer_winograd,
	.prepare = prepare_winograd,
	.kernel = run_winograd,
	.flops = xnnd_qconv_count_packed,
};

uint32_t xnnd_qconv_build_winograd(struct xnnd_builder *b, const struct xnnd_call *call, const uint32_t *in)
{
	struct xnnd_qconv_packed packed = xnnd_qconv_packed_from(call, xnnd_qwinograd_kernels()->columns);
	const struct xnnd_qconv_params *p = &packed.params;
	const struct xnnd_window *w = &p->conv.window;
	size_t tiles = tiles_of(&call->out->shape);

	for (int axis = 0; axis < 2; axis++)
		if (w->size[axis] != 3 || w->stride[axis] != 1 || w->dilation[axis] != 1)
			return XNND_NO_VALUE;
	if (p->transposed || p->conv.groups != 1 || p->out.dtype == XNND_F32 || in[XNND_QCONV_X_ZERO] ||
	    packed.depth < MIN_CHANNELS || packed.depth > XNND_QWINOGRAD_MAX_CHANNELS ||
	    packed.outputs < MIN_CHANNELS || packed.depth * packed.outputs > MAX_FILTERS || tiles < MIN_TILES ||
	    3 * tiles > xnnd_shape_span(&call->out->shape, 0, 3))
		return XNND_NO_VALUE;
	return XNND_BUILD(b, &winograd_op, &packed, in[XNND_QCONV_X], xnnd_qconv_build_pack(b, &pack_op, &packed, in));
}
