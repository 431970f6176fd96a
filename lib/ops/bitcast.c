#include "lib/ops/bitcast.h"

#include <string.h>

struct xnnd_bitcast_params xnnd_bitcast_to(enum xnnd_dtype dtype, const struct xnnd_shape *shape)
{
	struct xnnd_bitcast_params params = { .dtype = (int32_t)dtype, .rank = shape->rank };

	for (int i = 0; i < shape->rank; i++)
		params.dims[i] = shape->dims[i];
	return params;
}

static int infer_bitcast(const struct xnnd_call *call, struct xnnd_tensor *out, struct xnnd_error *err)
{
	const struct xnnd_bitcast_params *params = call->params;

	*out = (struct xnnd_tensor){ .dtype = (enum xnnd_dtype)params->dtype, .shape.rank = params->rank };
	memcpy(out->shape.dims, params->dims, sizeof(params->dims));
	if (!xnnd_dtype_size(out->dtype) || !xnnd_shape_is_valid(&out->shape) ||
	    xnnd_tensor_bytes(out->dtype, &out->shape) != xnnd_tensor_bytes(call->in[0].dtype, &call->in[0].shape))
		return xnnd_error_set(err, -EINVAL, "%s and %s differ in size", xnnd_dtype_name(call->in[0].dtype),
				      xnnd_dtype_name(out->dtype));
	return 0;
}

static const char *run_bitcast(const struct xnnd_call *call)
{
	memcpy(call->dst[0], call->src[0], xnnd_tensor_bytes(call->out[0].dtype, &call->out[0].shape));
	return NULL;
}

const struct xnnd_op xnnd_op_bitcast = {
	.name = "bitcast",
	.min_inputs = 1,
	.max_inputs = 1,
	.params_size = sizeof(struct xnnd_bitcast_params),
	.infer = infer_bitcast,
	.kernel = run_bitcast,
};
