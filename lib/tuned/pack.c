/* pack.c: lays matrices out in the panels that the gemm kernel reads. Of constants, that is done once for all plans. */
#include <string.h>

#include "lib/kernels/balance.h"
#include "lib/kernels/gemm.h"
#include "lib/kernels/transpose.h"
#include "lib/ops/copy.h"
#include "lib/tuned/packed.h"

struct pack_params {
	int64_t offset, n_channels, depth;
	int64_t channel_stride, depth_stride; /* one of them is 1 */
	struct xnnd_grid groups;
	int64_t isa; /* the panels depend on it */
	int64_t balances;
};

struct pack_setup {
	const struct xnnd_gemm_kernels *gemm;
	const struct xnnd_transpose_kernels *copy;
	const struct xnnd_balance_kernels *balance;
};

static int infer_pack(const struct xnnd_call *call, struct xnnd_tensor *out, struct xnnd_error *err XNND_UNUSED)
{
	const struct pack_params *p = call->params;
	int64_t lanes = (int64_t)xnnd_gemm_kernels()->lanes;

	*out = (struct xnnd_tensor){
		XNND_F32, XNND_SHAPE(xnnd_grid_count(&p->groups), XNND_ROUND_UP(p->n_channels, lanes), p->depth), NULL
	};
	if (p->balances)
		out->shape =
			XNND_SHAPE(1, (int64_t)xnnd_balance_kernels()->count((size_t)p->n_channels, (size_t)p->depth));
	return 0;
}

static int prepare_pack(const struct xnnd_call *call XNND_UNUSED, struct xnnd_prepared *prepared)
{
	struct pack_setup setup = { xnnd_gemm_kernels(), xnnd_transpose_kernels(), xnnd_balance_kernels() };

	prepared->setup = xnnd_region_copy(prepared->region, &setup, 1, sizeof(setup));
	return prepared->setup ? 0 : -ENOMEM;
}

static void pack_group(const void *context, size_t thread XNND_UNUSED, size_t group)
{
	const struct xnnd_call *call = context;
	const struct pack_params *p = call->params;
	const struct pack_setup *s = call->setup;
	size_t n_channels = (size_t)p->n_channels, depth = (size_t)p->depth;
	const float *matrix = (const float *)call->src[0] + (p->offset + xnnd_grid_offset(&p->groups, (int64_t)group));
	float *panel = (float *)call->dst[0] + group * (size_t)call->out[0].shape.dims[1] * depth;

	for (size_t channel = 0, width; channel < n_channels; channel += width, panel += width * depth) {
		width = s->gemm->panel_width(n_channels - channel);

		size_t used = XNND_MIN(width, n_channels - channel);
		const float *from = matrix + (int64_t)channel * p->channel_stride;

		if (used < width)
			memset(panel, 0, width * depth * sizeof(float));
		if (p->channel_stride == 1)
			s->copy->rows(panel, from, depth, used * sizeof(float), (ptrdiff_t)(width * sizeof(float)),
				      p->depth_stride * (ptrdiff_t)sizeof(float));
		else
			s->copy->words(panel, from, depth, used, (ptrdiff_t)width, p->channel_stride);
	}
	if (p->balances)
		s->balance->balance(call->dst[0], n_channels, depth);
}

static const char *run_pack(const struct xnnd_call *call)
{
	xnnd_call_tasks(call, pack_group, call, (size_t)call->out[0].shape.dims[0]);
	return NULL;
}

static const struct xnnd_op op_pack = {
	.name = "pack",
	.min_inputs = 1,
	.max_inputs = 1,
	.params_size = sizeof(struct pack_params),
	.infer = infer_pack,
	.prepare = prepare_pack,
	.kernel = run_pack,
};

bool xnnd_grid_of(struct xnnd_grid *grid, const struct xnnd_shape *shape, const struct xnnd_view *view, int n_axes)
{
	struct xnnd_shape leading = *shape;
	struct xnnd_walk walk;

	leading.rank = n_axes;
	xnnd_walk_init(&walk, &leading, view, 1);
	for (int i = 0; i < 3; i++) {
		grid->counts[2 - i] = i < walk.rank ? walk.axes[i].length : 1;
		grid->strides[2 - i] = walk.axes[i].strides[0];
	}
	return walk.rank <= 3;
}

static bool describe(struct pack_params *p, const struct xnnd_shape *shape, const struct xnnd_view *view)
{
	int rank = shape->rank;

	*p = (struct pack_params){ view->offset,
				   shape->dims[rank - 2],
				   shape->dims[rank - 1],
				   view->strides[rank - 2],
				   view->strides[rank - 1],
				   .isa = xnnd_isa() };
	if (p->n_channels == 1)
		p->channel_stride = 1;
	return xnnd_grid_of(&p->groups, shape, view, rank - 2) &&
	       (p->channel_stride == 1 || p->depth_stride == 1 || p->depth == 1);
}

static uint32_t build_pack(struct xnnd_builder *b, uint32_t weights, bool balances)
{
	const struct xnnd_shape *shape = xnnd_build_shape(b, weights);
	struct pack_params params;
	struct xnnd_view view;

	if (!xnnd_build_ok(b))
		return XNND_NO_VALUE;

	uint32_t source = xnnd_trace_view(b->graph, weights, XNND_TRACE_CONSTANTS, &view);

	if (!describe(&params, shape, &view)) {
		source = weights;
		view = xnnd_view_dense(shape, shape->rank);
		describe(&params, shape, &view);
	}
	params.balances = balances;
	return XNND_BUILD(b, &op_pack, &params, source);
}

uint32_t xnnd_build_pack(struct xnnd_builder *b, uint32_t weights)
{
	return build_pack(b, weights, false);
}

uint32_t xnnd_build_balanced(struct xnnd_builder *b, uint32_t weights)
{
	return build_pack(b, weights, true);
}

struct groups_params {
	int64_t lanes;
};

static int infer_groups(const struct xnnd_call *call, struct xnnd_tensor *out, struct xnnd_error *err XNND_UNUSED)
{
	int64_t lanes = ((const struct groups_params *)call->params)->lanes;
	const int64_t *dims = call->in[0].shape.dims;

	*out = (struct xnnd_tensor){ XNND_F32,
				     XNND_SHAPE(XNND_DIV_UP(dims[0], lanes), dims[1] * dims[2], dims[3], lanes), NULL };
	return 0;
}

static const char *run_groups(const struct xnnd_call *call)
{
	const int64_t *dims = call->out[0].shape.dims;
	int64_t n_channels = call->in[0].shape.dims[0], n_taps = dims[1], group = dims[2], lanes = dims[3];
	const float *weights = call->src[0];
	float *to = call->dst[0];

	for (int64_t first = 0; first < n_channels; first += lanes)
		for (int64_t tap = 0; tap < n_taps; tap++)
			for (int64_t j = 0; j < group; j++)
				for (int64_t i = first; i < first + lanes; i++)
					*to++ = i < n_channels ? weights[((i ^ j) * n_taps + tap) * group + i % group]
							       : 0;
	return NULL;
}

static const struct xnnd_op op_pack_groups = {
	.name = "pack_groups",
	.min_inputs = 1,
	.max_inputs = 1,
	.params_size = sizeof(struct groups_params),
	.infer = infer_groups,
	.kernel = run_groups,
};

uint32_t xnnd_build_pack_groups(struct xnnd_builder *b, uint32_t weights)
{
	struct groups_params params = { (int64_t)xnnd_gemm_kernels()->lanes };

	return XNND_BUILD(b, &op_pack_groups, &params, weights);
}
