/* depthwise.c: the depthwise node, whose weights are [height, width, channels]. */
#include "lib/kernels/depthwise.h"

#include "lib/ops/along.h"
#include "lib/ops/rows.h"
#include "lib/tuned/packed.h"

struct depthwise_setup {
	const struct xnnd_depthwise_kernels *kernels;
	struct xnnd_depthwise job;
	size_t n_rows, work;
};

static int infer_depthwise(const struct xnnd_call *call, struct xnnd_tensor *out, struct xnnd_error *err XNND_UNUSED)
{
	const struct xnnd_depthwise_params *p = call->params;

	*out = call->in[XNND_PACKED_X];
	for (int axis = 0; axis < 2; axis++)
		out->shape.dims[axis + 1] = xnnd_window_positions(&p->window, axis, out->shape.dims[axis + 1]);
	return 0;
}

static uint64_t count_depthwise(const struct xnnd_call *call)
{
	return 2 * xnnd_shape_span(&call->out[0].shape, 0, 3) * xnnd_shape_count(&call->in[XNND_PACKED_WEIGHTS].shape);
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
	s->n_rows = (size_t)(out[0] * out[1]);
	s->work = count_depthwise(call) / 16;
	prepared->setup = s;
	return 0;
}

static void run_rows(const void *context, size_t thread XNND_UNUSED, size_t first, size_t end)
{
	const struct xnnd_call *call = context;
	const struct depthwise_setup *s = call->setup;
	size_t height = (size_t)call->out[0].shape.dims[1];
	struct xnnd_depthwise job = s->job;

	job.weights = call->src[XNND_PACKED_WEIGHTS];
	for (size_t image = first / height, top = image * height; top < end; image++, top += height) {
		job.x = (const float *)call->src[XNND_PACKED_X] +
			image * (size_t)(job.in[0] * job.in[1] * job.n_channels);
		job.finish = xnnd_finish_of(call, top * (size_t)(job.out_width * job.n_channels), 0);
		s->kernels->convolve(&job, (ptrdiff_t)(XNND_MAX(first, top) - top),
				     (ptrdiff_t)XNND_MIN(end - top, height));
	}
}

static const char *run_depthwise(const struct xnnd_call *call)
{
	const struct depthwise_setup *s = call->setup;

	xnnd_call_ranges(call, run_rows, call, s->n_rows, s->work);
	return NULL;
}

static size_t count_rows(const struct xnnd_call *call)
{
	return ((const struct depthwise_setup *)call->setup)->n_rows;
}

static struct xnnd_range find_reach(const struct xnnd_call *call, uint32_t input, struct xnnd_range rows)
{
	const struct xnnd_depthwise_params *p = call->params;

	if (input == XNND_PACKED_X)
		return xnnd_reach_window(&call->in[input], &p->window, (size_t)call->out[0].shape.dims[1], rows);
	if (input == XNND_PACKED_RESIDUAL)
		return xnnd_reach_alike(&call->in[input], count_rows(call), rows);
	return xnnd_reach_all(&call->in[input]);
}

static void run_band(const struct xnnd_call *call, size_t thread, struct xnnd_range rows)
{
	run_rows(call, thread, rows.begin, rows.end);
}

const struct xnnd_op xnnd_op_depthwise = {
	.name = "depthwise",
	.min_inputs = 2,
	.max_inputs = XNND_PACKED_N_INPUTS,
	.params_size = sizeof(struct xnnd_depthwise_params),
	.infer = infer_depthwise,
	.prepare = prepare_depthwise,
	.kernel = run_depthwise,
	.rows = &(const struct xnnd_row_op){ count_rows, find_reach, run_band },
	.flops = count_depthwise,
};
