#include "lib/tuned/planar.h"

#include "lib/kernels/planar.h"

struct setup {
	void (*kernel)(const struct xnnd_planar_sum *sum);
	struct xnnd_planar_sum sum; /* without its pointers */
	struct source {
		size_t n_channels, stride;
		size_t n_taps, dilation, lag;
		uint32_t n_slots; /* 0 for a block */
	} sources[XNND_PLANAR_SOURCES];
	size_t n_sources;
};

static int infer_sum(const struct xnnd_call *call, struct xnnd_tensor *out, struct xnnd_error *err XNND_UNUSED)
{
	const struct xnnd_planar_params *params = call->params;

	*out = (struct xnnd_tensor){ XNND_F32, XNND_SHAPE(call->in[XNND_PLANAR_BIAS].shape.dims[0], params->n_steps),
				     NULL };
	return 0;
}

static int prepare_sum(const struct xnnd_call *call, struct xnnd_prepared *prepared)
{
	const struct xnnd_planar_params *params = call->params;
	const int64_t *weights = call->in[XNND_PLANAR_WEIGHTS].shape.dims;
	struct setup *setup = xnnd_region_alloc(prepared->region, 1, sizeof(*setup));

	if (!setup)
		return -ENOMEM;
	setup->kernel = xnnd_planar_kernels()->sum;
	setup->sum = (struct xnnd_planar_sum){
		.n_rows = (size_t)weights[0],
		.n_outputs = (size_t)weights[1],
		.n_steps = params->n_steps,
		.slope = params->slope,
		.min = params->min,
		.max = params->max,
	};
	setup->n_sources = params->n_sources;
	for (uint32_t i = 0; i < params->n_sources; i++) {
		const struct xnnd_planar_source *source = &params->sources[i];
		const int64_t *dims = call->in[XNND_PLANAR_SOURCE + i].shape.dims;

		setup->sources[i] = (struct source){
			.n_channels = (size_t)dims[0],
			.stride = (size_t)dims[1],
			.n_taps = source->n_taps,
			.dilation = source->dilation,
			.lag = source->lag,
			.n_slots = source->history ? xnnd_planar_delay_slots(source->history, params->n_steps) : 0,
		};
	}
	prepared->setup = setup;
	prepared->scratch_bytes = setup->sum.n_rows * sizeof(const float *);
	return 0;
}

/* Lists where each channel of each tap starts. Returns the end of the list. */
static const float **list_rows(const float **rows, const struct source *source, const float *data, size_t n_steps,
			       const uint64_t *count)
{
	size_t length = source->n_slots * n_steps;
	size_t start = source->n_slots ? *count % source->n_slots * n_steps + length - source->lag : 0;
	size_t n_channels = source->n_channels;
	size_t stride = source->stride;

	for (size_t tap = 0; tap < source->n_taps; tap++, start += source->dilation) {
		const float *row = data + (start < length ? start : start - length);

		for (size_t channel = 0; channel < n_channels; channel++, row += stride)
			*rows++ = row;
	}
	return rows;
}

static const char *run_sum(const struct xnnd_call *call)
{
	const struct setup *setup = call->setup;
	struct xnnd_planar_sum sum = setup->sum;
	const float **rows = call->scratch;

	sum.rows = rows;
	for (size_t i = 0; i < setup->n_sources; i++)
		rows = list_rows(rows, &setup->sources[i], call->src[XNND_PLANAR_SOURCE + i], sum.n_steps,
				 call->src[XNND_PLANAR_COUNT]);
	sum.weights = call->src[XNND_PLANAR_WEIGHTS];
	sum.bias = call->src[XNND_PLANAR_BIAS];
	sum.addend = call->src[XNND_PLANAR_ADDEND];
	sum.out = call->dst[0];
	setup->kernel(&sum);
	return NULL;
}

static uint64_t count_sum(const struct xnnd_call *call)
{
	return 2 * xnnd_shape_count(&call->out[0].shape) * (uint64_t)call->in[XNND_PLANAR_WEIGHTS].shape.dims[0];
}

const struct xnnd_op xnnd_op_planar_sum = {
	.name = "planar_sum",
	.min_inputs = 2,
	.max_inputs = XNND_PLANAR_N_INPUTS,
	.params_size = sizeof(struct xnnd_planar_params),
	.infer = infer_sum,
	.prepare = prepare_sum,
	.kernel = run_sum,
	.flops = count_sum,
};
