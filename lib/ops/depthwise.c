/* depthwise.c: the depthwise node, whose weights are [height, width, channels]. */
#include "lib/kernels/depthwise.h"

#include "lib/ops/packed.h"

#define ELEMENTS_PER_TASK 8192

struct depthwise_setup {
	const struct xnnd_depthwise_kernels *kernels;
	struct xnnd_depthwise job;
	size_t band_rows, n_bands;
};

static int infer_depthwise(const struct xnnd_call *call, struct xnnd_tensor *out, struct xnnd_error *err XNND_UNUSED)
{
	const struct xnnd_depthwise_params *p = call->params;

	*out = call->in[XNND_PACKED_X];
	for (int axis = 0; axis < 2; axis++)
		out->shape.dims[axis + 1] = xnnd_window_positions(&p->window, axis, out->shape.dims[axis + 1]);
	return 0;
}

static int prepare_depthwise(const struct xnnd_call *call, struct xnnd_prepared *prepared)
{
	const struct xnnd_window *window = &((const struct xnnd_depthwise_params *)call->params)->window;
	const int64_t *out = call->out[0].shape.dims;
	struct depthwise_setup *s = xnnd_region_alloc(prepared->region, 1, sizeof(*s));

	if (!s)
		return -ENOMEM;
	s->kernels = xnnd_depthwise_kernels();
	s->job.n_channels = out[3];
	s->job.out_width = out[2];
	for (int axis = 0; axis < 2; axis++) {
		s->job.in[axis] = call->in[XNND_PACKED_X].shape.dims[axis + 1];
		s->job.size[axis] = window->size[axis];
		s->job.stride[axis] = window->stride[axis];
		s->job.dilation[axis] = window->dilation[axis];
		s->job.before[axis] = window->before[axis];
	}
	s->band_rows = (size_t)(call->n_threads > 1 ? XNND_DIV_UP(ELEMENTS_PER_TASK, out[2] * out[3]) : out[1]);
	s->n_bands = XNND_DIV_UP((size_t)out[1], s->band_rows);
	prepared->setup = s;
	return 0;
}

static void run_band(const void *context, size_t thread XNND_UNUSED, size_t task)
{
	const struct xnnd_call *call = context;
	const struct depthwise_setup *s = call->setup;
	size_t image = task / s->n_bands, first = task % s->n_bands * s->band_rows;
	struct xnnd_depthwise job = s->job;

	job.x = (const float *)call->src[XNND_PACKED_X] + image * (size_t)(job.in[0] * job.in[1] * job.n_channels);
	job.weights = call->src[XNND_PACKED_WEIGHTS];
	job.finish = xnnd_finish_of(call, image * xnnd_shape_span(&call->out[0].shape, 1, 4), 0);
	s->kernels->convolve(&job, (ptrdiff_t)first,
			     XNND_MIN((ptrdiff_t)(first + s->band_rows), call->out[0].shape.dims[1]));
}

static const char *run_depthwise(const struct xnnd_call *call)
{
	const struct depthwise_setup *s = call->setup;

	xnnd_call_tasks(call, run_band, call, (size_t)call->out[0].shape.dims[0] * s->n_bands);
	return NULL;
}

static uint64_t count_depthwise(const struct xnnd_call *call)
{
	return 2 * xnnd_shape_span(&call->out[0].shape, 0, 3) * xnnd_shape_count(&call->in[XNND_PACKED_WEIGHTS].shape);
}

const struct xnnd_op xnnd_op_depthwise = {
	.name = "depthwise",
	.min_inputs = 2,
	.max_inputs = XNND_PACKED_N_INPUTS,
	.params_size = sizeof(struct xnnd_depthwise_params),
	.infer = infer_depthwise,
	.prepare = prepare_depthwise,
	.kernel = run_depthwise,
	.flops = count_depthwise,
};
