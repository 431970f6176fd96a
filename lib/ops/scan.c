/* scan.c: the running reductions of reduce.h. */
#include <string.h>

#include "lib/ops/along.h"
#include "lib/ops/blocks.h"
#include "lib/ops/combine.h"

struct scan_params {
	enum xnnd_reduce_fn fn;
	int axis, exclusive, reverse;
};

static int infer_scan(const struct xnnd_call *call, struct xnnd_tensor *out, struct xnnd_error *err)
{
	const struct scan_params *params = call->params;

	if ((unsigned)params->fn > XNND_REDUCE_MIN || params->fn == XNND_REDUCE_MEAN)
		return xnnd_error_set(err, -EINVAL, "there is no running reduction %d", params->fn);
	*out = (struct xnnd_tensor){ call->in[0].dtype, call->in[0].shape, NULL };
	return xnnd_check_axis(&out->shape, params->axis, err);
}

static void scan_lines(const void *context, const struct xnnd_lines *lines)
{
	const struct xnnd_call *call = context;
	const struct scan_params *params = call->params;
	enum xnnd_dtype dtype = call->in[0].dtype;
	xnnd_combine_fn *combine = xnnd_combiner(params->fn, dtype);
	size_t size = xnnd_dtype_size(dtype), width = lines->right - lines->left;
	ptrdiff_t step = (ptrdiff_t)(lines->inner * size) * (params->reverse ? -1 : 1);

	for (size_t outer = lines->begin; outer < lines->end; outer++) {
		size_t first = (outer * lines->length + (params->reverse ? lines->length - 1 : 0)) * lines->inner;
		char *to = (char *)call->dst[0] + (first + lines->left) * size;
		const char *from = (const char *)call->src[0] + (first + lines->left) * size;

		if (params->exclusive)
			xnnd_fill_identity(params->fn, dtype, to, width);
		else
			memcpy(to, from, width * size);
		if (!params->reverse && width == lines->inner) { /* the rest is one run, which feeds itself */
			memcpy(to + step, from + (params->exclusive ? 0 : step), (lines->length - 1) * width * size);
			combine(to + step, 1, to, (lines->length - 1) * width);
			continue;
		}
		for (ptrdiff_t i = 1; i < (ptrdiff_t)lines->length; i++) {
			xnnd_copy_block(to + i * step, from + (i - params->exclusive) * step, width * size);
			combine(to + i * step, 1, to + (i - 1) * step, width);
		}
	}
}

static const char *run_scan(const struct xnnd_call *call)
{
	const struct scan_params *params = call->params;
	struct xnnd_lines lines = xnnd_lines_of(&call->in[0].shape, params->axis, params->axis);

	xnnd_call_lines(call, scan_lines, call, &lines, lines.length);
	return NULL;
}

static const struct xnnd_op op_scan = {
	.name = "scan",
	.min_inputs = 1,
	.max_inputs = 1,
	.flags = XNND_OP_WIDENS,
	.params_size = sizeof(struct scan_params),
	.infer = infer_scan,
	.kernel = run_scan,
};

uint32_t xnnd_build_scan(struct xnnd_builder *b, enum xnnd_reduce_fn fn, uint32_t x, int axis, bool exclusive,
			 bool reverse)
{
	struct scan_params params = { fn, axis, exclusive, reverse };

	return XNND_BUILD(b, &op_scan, &params, x);
}
