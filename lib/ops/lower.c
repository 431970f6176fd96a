#include "lib/ops/lower.h"

#include <cpuinfo.h>

#include "lib/kernels/isa.h"

static uint32_t define(struct xnnd_lowering *lowering, const struct xnnd_tensor *tensor, uint32_t external,
		       uint32_t flags, const struct xnnd_lowered_type *type)
{
	static const struct xnnd_lowered_type plain = { .datatype = xnn_datatype_fp32 };
	const struct xnnd_shape *shape = type && type->shape ? type->shape : &tensor->shape;
	size_t dims[XNN_MAX_TENSOR_DIMS], rank = (size_t)shape->rank;
	uint32_t id = XNN_INVALID_VALUE_ID;

	type = type ? type : &plain;
	if (rank > XNN_MAX_TENSOR_DIMS || !xnnd_shape_count(shape) ||
	    (type->datatype == xnn_datatype_fp32 && tensor->dtype != XNND_F32))
		lowering->status = xnn_status_unsupported_parameter;
	if (lowering->status != xnn_status_success)
		return id;
	for (size_t i = 0; i < rank; i++)
		dims[i] = (size_t)shape->dims[i];
	if (tensor->data)
		flags = 0;
	lowering->defined[external] = !tensor->data;
	if (type->channel_scales)
		lowering->status = xnn_define_channelwise_quantized_tensor_value_v2(
			lowering->subgraph, type->datatype, type->zero_point, type->channel_scales, rank,
			type->channel_axis, dims, tensor->data, external, flags, &id);
	else if (type->scale != 0)
		lowering->status =
			xnn_define_quantized_tensor_value(lowering->subgraph, type->datatype, type->zero_point,
							  type->scale, rank, dims, tensor->data, external, flags, &id);
	else
		lowering->status = xnn_define_tensor_value(lowering->subgraph, type->datatype, rank, dims, tensor->data,
							   external, flags, &id);
	return lowering->status == xnn_status_success ? id : XNN_INVALID_VALUE_ID;
}

uint32_t xnnd_lower_input(struct xnnd_lowering *lowering, uint32_t index, const struct xnnd_lowered_type *type)
{
	const struct xnnd_tensor *tensor = &lowering->call->in[index];

	return tensor->dtype ? define(lowering, tensor, index, XNN_VALUE_FLAG_EXTERNAL_INPUT, type)
			     : XNN_INVALID_VALUE_ID;
}

uint32_t xnnd_lower_output(struct xnnd_lowering *lowering, uint32_t index, const struct xnnd_lowered_type *type)
{
	const struct xnnd_call *call = lowering->call;

	return define(lowering, &call->out[index], call->n_in + index, XNN_VALUE_FLAG_EXTERNAL_OUTPUT, type);
}

bool xnnd_lower_keeps_nan(int64_t n_channels XNND_UNUSED)
{
#ifdef __x86_64__
	/* With fewer channels than its main kernel has columns, it takes a narrow one, which exists for SSE only. */
	return xnnd_isa() >= XNND_ISA_AVX2 && n_channels >= (cpuinfo_has_x86_avx512f() ? 32 : 16);
#else
	return true;
#endif
}
