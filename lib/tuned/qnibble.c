#include "lib/tuned/qnibble.h"

#include <string.h>

#include "lib/kernels/qnibble.h"
#include "lib/kernels/quantize.h"
#include "lib/ops/quantize.h"

#define CHUNK XNND_NIBBLE_CHUNK
#define BAND_ROWS 16
#define TASK_FLOPS 200000 /* less is not worth handing to another thread */

enum {
	WEIGHTS,
	SCALES,
	ZEROS,
	BIAS
};

struct params {
	int64_t outputs, terms, columns;
	int64_t block;	/* the terms that share a scale */
	int64_t offset; /* makes the weights unsigned */
	float min, max;
};

static size_t panel_bytes(const struct params *p)
{
	return (size_t)p->columns * (sizeof(float) + (size_t)p->terms / CHUNK * XNND_NIBBLE_CHUNK_BYTES);
}

static size_t n_panels(const struct params *p)
{
	return (size_t)XNND_DIV_UP(p->outputs, p->columns);
}

static int infer_pack(const struct xnnd_call *call, struct xnnd_tensor *out, struct xnnd_error *err XNND_UNUSED)
{
	*out = (struct xnnd_tensor){ XNND_U8, XNND_SHAPE((int64_t)(n_panels(call->params) * panel_bytes(call->params))),
				     NULL };
	return 0;
}

static void pack_column(const struct xnnd_call *call, uint8_t *panel, size_t output)
{
	const struct params *p = call->params;
	size_t columns = (size_t)p->columns, column = output % columns, terms = (size_t)p->terms,
	       block = (size_t)p->block;
	const uint8_t *weights = (const uint8_t *)call->src[WEIGHTS] + output * terms, *zeros = call->src[ZEROS];
	uint8_t *chunk = panel + columns * sizeof(float), offset = (uint8_t)p->offset;
	unsigned shift = column < columns / 2 ? 0 : 4;

	if (call->src[BIAS])
		memcpy(panel + column * sizeof(float), (const float *)call->src[BIAS] + output, sizeof(float));
	for (size_t first = 0; first < terms; first += CHUNK, chunk += columns * XNND_NIBBLE_CHUNK_BYTES) {
		size_t index = output * XNND_DIV_UP(terms, block) + first / block;
		uint8_t *nibbles = chunk + columns * sizeof(float) + column % (columns / 2) * 4;

		memcpy(chunk + column * sizeof(float), (const float *)call->src[SCALES] + index, sizeof(float));
		chunk[columns * (XNND_NIBBLE_CHUNK_BYTES - 1) + column] =
			(uint8_t)((zeros ? zeros[index] : 0) + offset);
		for (size_t i = 0; i < CHUNK; i += 4, nibbles += 2 * columns) {
			uint32_t four, packed;

			memcpy(&four, weights + first + i, sizeof(four));
			memcpy(&packed, nibbles, sizeof(packed));
			packed |= ((four ^ offset * 0x01010101u) & 0x0f0f0f0f) << shift;
			memcpy(nibbles, &packed, sizeof(packed));
		}
	}
}

static const char *run_pack(const struct xnnd_call *call)
{
	const struct params *p = call->params;
	uint8_t *panels = memset(call->dst[0], 0, n_panels(p) * panel_bytes(p));

	for (size_t output = 0; output < (size_t)p->outputs; output++)
		pack_column(call, panels + output / (size_t)p->columns * panel_bytes(p), output);
	return NULL;
}

static const struct xnnd_op pack_op = {
	.name = "qnibble_pack",
	.min_inputs = 2,
	.max_inputs = 4,
	.params_size = sizeof(struct params),
	.infer = infer_pack,
	.kernel = run_pack,
};

static int infer_linear(const struct xnnd_call *call, struct xnnd_tensor *out, struct xnnd_error *err)
{
	const struct params *p = call->params;

	*out = call->in[0];
	if (out->dtype != XNND_F32 || !out->shape.rank || out->shape.dims[out->shape.rank - 1] != p->terms ||
	    xnnd_shape_count(&call->in[1].shape) != n_panels(p) * panel_bytes(p))
		return xnnd_error_set(err, -EINVAL, "the packed weights do not fit the input");
	out->shape.dims[out->shape.rank - 1] = p->outputs;
	return 0;
}

static uint64_t count_linear(const struct xnnd_call *call)
{
	return 2 * xnnd_shape_count(&call->out->shape) * (uint64_t)((const struct params *)call->params)->terms;
}

struct setup {
	size_t rows, n_chunks; /* in each row */
	size_t n_shares;       /* each band's panels are cut into shares, for threads */
};

static int prepare_linear(const struct xnnd_call *call, struct xnnd_prepared *prepared)
{
	const struct params *p = call->params;
	struct setup *s = xnnd_region_alloc(prepared->region, 1, sizeof(*s));

	if (!s)
		return -ENOMEM;
	s->rows = xnnd_shape_count(&call->in->shape) / (size_t)p->terms;
	s->n_chunks = (size_t)p->terms / CHUNK;
	s->n_shares = XNND_MAX(XNND_MIN(call->n_threads, count_linear(call) / TASK_FLOPS), 1);
	prepared->scratch_bytes =
		XNND_MAX(call->n_threads, 1) * BAND_ROWS * s->n_chunks * sizeof(struct xnnd_rounded_chunk);
	prepared->setup = s;
	return 0;
}

static void run_band(const void *context, size_t thread, size_t task)
{
	const struct xnnd_qnibble_kernels *kernels = xnnd_qnibble_kernels();
	const struct xnnd_call *call = context;
	const struct params *p = call->params;
	const struct setup *s = call->setup;
	size_t first = task / s->n_shares * BAND_ROWS, share = task % s->n_shares, outputs = (size_t)p->outputs;
	struct xnnd_rounded_chunk *chunks =
		(struct xnnd_rounded_chunk *)call->scratch + thread * BAND_ROWS * s->n_chunks;
	struct xnnd_qnibble product = {
		chunks, XNND_MIN(BAND_ROWS, s->rows - first), s->n_chunks, NULL, outputs, p->min, p->max
	};

	kernels->round(chunks, (const float *)call->src[0] + first * (size_t)p->terms, product.n_rows * s->n_chunks);
	for (size_t i = share * n_panels(p) / s->n_shares, end = (share + 1) * n_panels(p) / s->n_shares; i < end;
	     i++) {
		product.out = (float *)call->dst[0] + first * outputs + i * kernels->columns;
		kernels->multiply(&product, (const uint8_t *)call->src[1] + i * panel_bytes(p),
				  outputs - i * kernels->columns);
	}
}

static const char *run_linear(const struct xnnd_call *call)
{
	const struct setup *s = call->setup;

	xnnd_call_tasks(call, run_band, call, XNND_DIV_UP(s->rows, BAND_ROWS) * s->n_shares);
	return NULL;
}

static const struct xnnd_op linear_op = {
	.name = "qnibble",
	.min_inputs = 2,
	.max_inputs = 2,
	.params_size = sizeof(struct params),
	.infer = infer_linear,
	.prepare = prepare_linear,
	.kernel = run_linear,
	.flops = count_linear,
};

/* The terms of each row of @weights that share a scale, or 0 if scales do not lie along rows. */
static int64_t block_of(const struct xnnd_builder *b, const struct xnnd_node *weights)
{
	const struct xnnd_quant_params *quant = weights->params;
	const int64_t *dims = xnnd_build_shape(b, weights->inputs[0])->dims;

	if (xnnd_build_count(b, weights->inputs[1]) == 1)
		return dims[0] == 1 ? dims[1] : 0;
	if (quant->axis == 1)
		return quant->block;
	return quant->block ? 0 : dims[1];
}

static bool are_nibbles(struct xnnd_builder *b, uint32_t value, uint8_t offset)
{
	const uint8_t *bytes = xnnd_build_data(b, value);
	uint8_t all = 0;

	for (size_t i = 0, n = bytes ? xnnd_build_count(b, value) : 0; i < n; i++)
		all |= (uint8_t)(bytes[i] + offset);
	return all < 16;
}

uint32_t xnnd_build_nibble_linear(struct xnnd_builder *b, const struct xnnd_matmul_params *params, const uint32_t *in)
{
	const struct xnnd_node *weights = xnnd_build_producer(b, in[1], &xnnd_op_dequantize);

	if (!weights || !xnnd_build_is_constant(b, in[1]) || (in[2] && !xnnd_build_is_constant(b, in[2])))
		return XNND_NO_VALUE;

	const struct xnnd_quant_params *quant = weights->params;
	const int64_t *dims = xnnd_build_shape(b, in[1])->dims;
	struct params p = { dims[0],
			    dims[1],
			    (int64_t)xnnd_qnibble_kernels()->columns,
			    block_of(b, weights),
			    quant->min < 0 ? 8 : 0,
			    params->min,
			    params->max };

	if (!xnnd_is_byte(quant->dtype) || quant->min == quant->max || quant->min < -8 || quant->max + p.offset > 15 ||
	    !p.block || p.block % CHUNK || p.terms % CHUNK || n_panels(&p) * panel_bytes(&p) > XNND_MAX_ELEMENTS ||
	    (weights->inputs[2] && !are_nibbles(b, weights->inputs[2], (uint8_t)p.offset)))
		return XNND_NO_VALUE;
	return XNND_BUILD(
		b, &linear_op, &p, in[0],
		XNND_BUILD(b, &pack_op, &p, weights->inputs[0], weights->inputs[1], weights->inputs[2], in[2]));
}
