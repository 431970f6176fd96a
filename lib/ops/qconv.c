/* qconv.c: the quantised convolution's definition, and its XNNPACK form. */
#include "lib/ops/qconv.h"

#include <math.h>

#include "lib/ops/along.h"
#include "lib/ops/lower.h"
#include "lib/ops/qelementwise.h"

#define X XNND_QCONV_X
#define WEIGHTS XNND_QCONV_WEIGHTS
#define BIAS XNND_QCONV_BIAS
#define SCALES XNND_QCONV_SCALES
#define ZEROS XNND_QCONV_ZEROS
#define X_ZERO XNND_QCONV_X_ZERO
#define X_SCALE XNND_QCONV_X_SCALE

const struct xnnd_op *xnnd_qconv_float_op(const struct xnnd_qconv_params *p)
{
	return p->transposed ? &xnnd_op_deconv : &xnnd_op_conv;
}

/* The call as the float operator sees it. Its operands go in @in. */
static struct xnnd_call float_call(const struct xnnd_call *call, struct xnnd_tensor in[3])
{
	struct xnnd_call view = *call;

	for (int i = X; i <= BIAS; i++)
		in[i] = (struct xnnd_tensor){ XNND_F32, call->in[i].shape, NULL };
	view.in = in;
	view.n_in = 3;
	return view;
}

static bool is_side(const struct xnnd_affine *affine)
{
	return affine->dtype == XNND_F32 || xnnd_affine_is_valid(affine);
}

static size_t count_of(const struct xnnd_tensor *tensor)
{
	return xnnd_shape_count(&tensor->shape);
}

static bool weights_fit(const struct xnnd_tensor *in)
{
	return xnnd_is_byte(in[WEIGHTS].dtype) && in[ZEROS].dtype == in[WEIGHTS].dtype &&
	       in[SCALES].dtype == XNND_F32 && (in[BIAS].dtype == XNND_F32 || in[BIAS].dtype == XNND_I32) &&
	       xnnd_shape_equal(&in[SCALES].shape, &in[BIAS].shape) &&
	       xnnd_shape_equal(&in[ZEROS].shape, &in[BIAS].shape) &&
	       xnnd_shape_span(&in[WEIGHTS].shape, 1, 4) <= XNND_QCONV_MAX_TERMS;
}

static bool input_fits(const struct xnnd_qconv_params *p, const struct xnnd_tensor *in)
{
	if (in[X].dtype != p->in.dtype || !is_side(&p->in) || !count_of(&in[X]))
		return false;
	if (in[X_ZERO].dtype && (in[X_ZERO].dtype != in[X].dtype || count_of(&in[X_ZERO]) != 1))
		return false;
	if (in[X_SCALE].dtype &&
	    (in[X_SCALE].dtype != XNND_F32 || count_of(&in[X_SCALE]) != 1 || !in[X_ZERO].dtype || p->in.scale != 1))
		return false;
	if (p->out.dtype == XNND_I32 && p->transposed)
		return false;
	return p->out.dtype == XNND_F32 || (p->in.dtype != XNND_F32 && !in[X_SCALE].dtype);
}

static int infer_qconv(const struct xnnd_call *call, struct xnnd_tensor *out, struct xnnd_error *err)
{
	const struct xnnd_qconv_params *p = call->params;
	struct xnnd_tensor floats[3];
	struct xnnd_call view = float_call(call, floats);
	int rc = xnnd_qconv_float_op(p)->infer(&view, out, err);

	if (!rc &&
	    (!input_fits(p, call->in) || !weights_fit(call->in) || !(p->out.dtype == XNND_I32 || is_side(&p->out))))
		return xnnd_error_set(err, -EINVAL, "the operands do not fit their quantisation");
	out->dtype = p->out.dtype;
	return rc;
}

static int prepare_qconv(const struct xnnd_call *call, struct xnnd_prepared *prepared)
{
	const struct xnnd_tensor *in = call->in;

	if (call->out->dtype == XNND_I32)
		return 0;
	prepared->scratch_bytes = XNND_TENSOR_TAIL + sizeof(float) * (count_of(&in[X]) + count_of(&in[WEIGHTS]) +
								      count_of(&in[BIAS]) + count_of(call->out));
	return 0;
}

static int32_t zero_of(const struct xnnd_call *call, int input, size_t index)
{
	return (int32_t)xnnd_element_get_int(call->in[input].dtype, call->src[input], index);
}

/* Of @n bytes of the input and of the weights of @output, from these offsets on, each less its zero point. */
static int32_t sum_products(const struct xnnd_call *call, size_t output, int64_t x_offset, int64_t offset, int64_t n)
{
	const struct xnnd_qconv_params *p = call->params;
	const uint8_t *x = (const uint8_t *)call->src[X] + x_offset,
		      *weights = (const uint8_t *)call->src[WEIGHTS] + offset;
	int32_t x_flip = xnnd_affine_flip(&p->in), flip = call->in[WEIGHTS].dtype == XNND_I8 ? 128 : 0;
	int32_t x_zero = x_flip + (call->src[X_ZERO] ? zero_of(call, X_ZERO, 0) : p->in.zero);
	int32_t zero = flip + zero_of(call, ZEROS, output), sum = 0;

	for (int64_t i = 0; i < n; i++)
		sum += ((x[i] ^ x_flip) - x_zero) * ((weights[i] ^ flip) - zero);
	return sum;
}

static int32_t sum_window(const struct xnnd_call *call, int64_t pixel, int64_t output)
{
	const struct xnnd_conv_params *p = call->params;
	const struct xnnd_window *w = &p->window;
	const int64_t *in = call->in[X].shape.dims, *out = call->out->shape.dims;
	int64_t image = pixel / out[2] / out[1], depth = in[3] / p->groups, group = output / (out[3] / p->groups);
	int32_t sum = 0;

	for (int64_t i = 0; i < w->size[0]; i++) {
		for (int64_t j = 0; j < w->size[1]; j++) {
			int64_t y = pixel / out[2] % out[1] * w->stride[0] + i * w->dilation[0] - w->before[0];
			int64_t x = pixel % out[2] * w->stride[1] + j * w->dilation[1] - w->before[1];

			if (y >= 0 && y < in[1] && x >= 0 && x < in[2])
				sum += sum_products(call, (size_t)output,
						    ((image * in[1] + y) * in[2] + x) * in[3] + group * depth,
						    ((output * w->size[0] + i) * w->size[1] + j) * depth, depth);
		}
	}
	return sum;
}

static void sum_exactly(const void *context, size_t thread XNND_UNUSED, size_t first, size_t end)
{
	const struct xnnd_call *call = context;
	int64_t n_outputs = call->out->shape.dims[3];
	int32_t *sums = call->dst[0];

	for (size_t i = first; i < end; i++)
		sums[i] = sum_window(call, (int64_t)i / n_outputs, (int64_t)i % n_outputs);
}

/* The float operator, between conversions. */
static const char *run_in_floats(const struct xnnd_call *call)
{
	const struct xnnd_quantize_kernels *kernels = xnnd_quantize_kernels();
	const struct xnnd_qconv_params *p = call->params;
	const struct xnnd_tensor *in = call->in;
	const float *scales = call->src[SCALES];
	size_t outputs = count_of(&in[BIAS]), terms = count_of(&in[WEIGHTS]) / outputs;
	float *x = call->scratch, *weights = x + count_of(&in[X]), *bias = weights + outputs * terms,
	      *y = bias + outputs;
	struct xnnd_affine affine = p->in;
	struct xnnd_tensor floats[3];
	struct xnnd_call view = float_call(call, floats);

	if (call->src[X_ZERO])
		affine.zero = (int32_t)xnnd_element_get_int(affine.dtype, call->src[X_ZERO], 0);
	if (call->src[X_SCALE])
		affine.scale = *(const float *)call->src[X_SCALE];
	if (affine.dtype != XNND_F32)
		kernels->dequantize(x, call->src[X], count_of(&in[X]), &affine);
	for (size_t o = 0; o < outputs; o++) {
		int32_t zero = (int32_t)xnnd_element_get_int(in[ZEROS].dtype, call->src[ZEROS], o);

		affine = xnnd_affine_of(in[ZEROS].dtype, scales[o], zero);
		kernels->dequantize(weights + o * terms, (const uint8_t *)call->src[WEIGHTS] + o * terms, terms,
				    &affine);
		bias[o] = (float)xnnd_element_get(in[BIAS].dtype, call->src[BIAS], o) *
			  (in[BIAS].dtype == XNND_I32 ? p->in.scale * scales[o] : 1);
	}
	view.src = (const void *[]){ p->in.dtype == XNND_F32 ? call->src[X] : x, weights, bias };
	view.dst = (void *[]){ p->out.dtype == XNND_F32 ? call->dst[0] : y };

	const char *fault = xnnd_qconv_float_op(p)->kernel(&view);

	if (p->out.dtype != XNND_F32)
		kernels->quantize(call->dst[0], y, count_of(call->out), &p->out);
	return fault;
}

static uint64_t count_qconv(const struct xnnd_call *call)
{
	return xnnd_qconv_float_op(call->params)->flops(call);
}

static const char *run_qconv(const struct xnnd_call *call)
{
	if (call->out->dtype != XNND_I32)
		return run_in_floats(call);
	xnnd_call_ranges(call, sum_exactly, call, count_of(call->out), count_qconv(call));
	return NULL;
}

enum xnnd_dtype xnnd_qconv_xnnpack_type(enum xnnd_dtype dtype, const float *scales, const uint8_t *zeros, size_t n)
{
	bool is_symmetric = true, is_uniform = true;

	for (size_t o = 0; o < n; o++) {
		if (!isnormal(scales[o]) || scales[o] < 0)
			return XNND_DTYPE_NONE;
		is_symmetric &= zeros[o] == (dtype == XNND_I8 ? 0 : 128);
		is_uniform &= zeros[o] == zeros[0] && scales[o] == scales[0];
	}
	return is_symmetric ? XNND_I8 : is_uniform ? XNND_U8 : XNND_DTYPE_NONE;
}

static struct xnnd_lowered_type lowered(const struct xnnd_affine *affine)
{
	if (affine->dtype == XNND_F32)
		return (struct xnnd_lowered_type){ .datatype = xnn_datatype_fp32 };
	return (struct xnnd_lowered_type){ .datatype =
						   affine->dtype == XNND_I8 ? xnn_datatype_qint8 : xnn_datatype_quint8,
					   .scale = affine->scale,
					   .zero_point = affine->zero };
}

/* Has XNNPACK quantise the float input @x: each pixel by itself, or each image. */
static uint32_t lower_dynamic(struct xnnd_lowering *l, uint32_t x, bool by_pixel)
{
	const int64_t *in = l->call->in[X].shape.dims;
	size_t dims[] = { (size_t)in[0], (size_t)in[1], (size_t)in[2], (size_t)in[3] };
	uint32_t id = XNN_INVALID_VALUE_ID;

	if (XNND_LOWER(l, xnn_define_dynamically_quantized_tensor_value(l->subgraph, xnn_datatype_qdint8, 4,
									by_pixel ? 1 : 3, dims, XNN_INVALID_VALUE_ID, 0,
									&id)))
		(void)XNND_LOWER(l, xnn_define_unary(l->subgraph, xnn_unary_convert, NULL, x, id, 0));
	return id;
}

/* True for a node as tune leaves it for XNNPACK. */
static bool is_lowerable(const struct xnnd_call *call)
{
	const struct xnnd_qconv_params *p = call->params;
	const struct xnnd_tensor *in = call->in;
	enum xnnd_dtype dtype = in[WEIGHTS].dtype;

	if (!in[WEIGHTS].data || !in[BIAS].data || !in[SCALES].data || !in[ZEROS].data || in[X_ZERO].dtype)
		return false;
	if (xnnd_qconv_xnnpack_type(dtype, in[SCALES].data, in[ZEROS].data, count_of(&in[BIAS])) != dtype)
		return false;
	if (p->in.dtype == XNND_F32)
		return dtype == XNND_I8 && in[BIAS].dtype == XNND_F32;
	return p->in.dtype == dtype && p->out.dtype == dtype && in[BIAS].dtype == XNND_I32;
}

static bool lower_qconv(const struct xnnd_call *call, struct xnnd_lowering *l)
{
	if (!is_lowerable(call))
		return false;

	const struct xnnd_qconv_params *p = call->params;
	const float *scales = call->in[SCALES].data;
	const int64_t *dims = call->in[WEIGHTS].shape.dims;
	bool is_linear = xnnd_qconv_is_pointwise(p) && p->conv.groups == 1;
	struct xnnd_lowered_type x = lowered(&p->in), y = lowered(&p->out);
	struct xnnd_lowered_type weights = { .datatype = xnn_datatype_qcint8, .channel_scales = scales };
	/* XNNPACK does not look at a bias's scale. */
	struct xnnd_lowered_type bias = { .datatype = xnn_datatype_qcint32, .channel_scales = scales };
	struct xnnd_shape matrix = XNND_SHAPE(dims[0], dims[3]);
	struct xnnd_conv_params conv = p->conv;

	if (call->in[WEIGHTS].dtype == XNND_U8) {
		weights = lowered(
			&(struct xnnd_affine){ XNND_U8, scales[0], *(const uint8_t *)call->in[ZEROS].data, 0, 0 });
		bias = (struct xnnd_lowered_type){ .datatype = xnn_datatype_qint32, .scale = scales[0] * x.scale };
	}
	if (p->out.dtype != XNND_F32) {
		conv.min = (float)(p->out.min - p->out.zero) * p->out.scale;
		conv.max = (float)(p->out.max - p->out.zero) * p->out.scale;
	}
	weights.shape = is_linear ? &matrix : NULL;

	uint32_t ids[] = { xnnd_lower_input(l, X, &x), xnnd_lower_input(l, WEIGHTS, &weights),
			   xnnd_lower_input(l, BIAS, p->in.dtype == XNND_F32 ? NULL : &bias),
			   xnnd_lower_output(l, 0, &y) };

	if (p->in.dtype == XNND_F32)
		ids[0] = lower_dynamic(l, ids[0], is_linear);
	if (is_linear)
		return XNND_LOWER(l, xnn_define_fully_connected(l->subgraph, conv.min, conv.max, ids[0], ids[1], ids[2],
								ids[3], 0));
	return xnnd_conv_define(l, &conv, p->transposed, ids);
}

const struct xnnd_op xnnd_op_qconv = {
	.name = "qconv",
	.min_inputs = X_ZERO,
	.max_inputs = XNND_QCONV_N_INPUTS,
	.params_size = sizeof(struct xnnd_qconv_params),
	.infer = infer_qconv,
	.lower = lower_qconv,
	.prepare = prepare_qconv,
	.kernel = run_qconv,
	.flops = count_qconv,
};
