/* qconv.c: the quantised convolution's definition, its XNNPACK form, and the choice between that and our kernels. */
#include "lib/ops/qconv.h"

#include <cpuinfo.h>
#include <math.h>

#include "lib/ops/elementwise.h"
#include "lib/ops/lower.h"
#include "lib/ops/movement.h"
#include "lib/ops/qelementwise.h"
#include "lib/ops/quantize.h"

#define X XNND_QCONV_X
#define WEIGHTS XNND_QCONV_WEIGHTS
#define BIAS XNND_QCONV_BIAS
#define SCALES XNND_QCONV_SCALES
#define ZEROS XNND_QCONV_ZEROS
#define X_ZERO XNND_QCONV_X_ZERO
#define X_SCALE XNND_QCONV_X_SCALE

/* Below this many operations, the way into XNNPACK costs more than any instruction set can save. */
#define TINY_FLOPS 16384

static const struct xnnd_op *float_op(const struct xnnd_qconv_params *p)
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
	return p->out.dtype == XNND_F32 || (p->in.dtype != XNND_F32 && !in[X_SCALE].dtype);
}

static int infer_qconv(const struct xnnd_call *call, struct xnnd_tensor *out, struct xnnd_error *err)
{
	const struct xnnd_qconv_params *p = call->params;
	struct xnnd_tensor floats[3];
	struct xnnd_call view = float_call(call, floats);
	int rc = float_op(p)->infer(&view, out, err);

	if (!rc && (!input_fits(p, call->in) || !weights_fit(call->in) || !is_side(&p->out)))
		return xnnd_error_set(err, -EINVAL, "the operands do not fit their quantisation");
	out->dtype = p->out.dtype;
	return rc;
}

static int prepare_qconv(const struct xnnd_call *call, struct xnnd_prepared *prepared)
{
	const struct xnnd_tensor *in = call->in;

	prepared->scratch_bytes = XNND_TENSOR_TAIL + sizeof(float) * (count_of(&in[X]) + count_of(&in[WEIGHTS]) +
								      count_of(&in[BIAS]) + count_of(call->out));
	return 0;
}

/* The definition: the float operator, between conversions. */
static const char *run_qconv(const struct xnnd_call *call)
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

	const char *fault = float_op(p)->kernel(&view);

	if (p->out.dtype != XNND_F32)
		kernels->quantize(call->dst[0], y, count_of(call->out), &p->out);
	return fault;
}

static uint64_t count_qconv(const struct xnnd_call *call)
{
	return float_op(call->params)->flops(call);
}

/* The type that XNNPACK needs these weights in: int8 about 0, or uint8 with one scale. Else XNND_DTYPE_NONE. */
static enum xnnd_dtype xnnpack_type(enum xnnd_dtype dtype, const float *scales, const uint8_t *zeros, size_t n)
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
	if (xnnpack_type(dtype, in[SCALES].data, in[ZEROS].data, count_of(&in[BIAS])) != dtype)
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

/*
 * Replaces *bias by one in the steps of the sums. False if XNNPACK's integers cannot hold that or the scales.
 * Trained models have dead channels, with scales below what it takes; those are raised while that changes nothing.
 */
static bool build_integer_bias(struct xnnd_builder *b, const struct xnnd_call *call, uint32_t *bias, uint32_t *scales)
{
	const struct xnnd_qconv_params *p = call->params;
	const float *old_scales = xnnd_build_data(b, *scales), *reals = xnnd_build_data(b, *bias);
	size_t n = count_of(&call->in[BIAS]);
	double largest_sum = 255.0 * 255 * (double)xnnd_shape_span(&call->in[WEIGHTS].shape, 1, 4), unit = p->out.scale;
	int32_t *steps = xnnd_build_alloc(b, n, sizeof(*steps));
	float *raised = xnnd_build_alloc(b, n, sizeof(*raised)),
	      negligible = (float)(unit / 8 / largest_sum / p->in.scale);

	for (size_t o = 0; xnnd_build_ok(b) && o < n; o++) {
		raised[o] = fmaxf(old_scales[o], negligible);

		double step = (double)p->in.scale * raised[o], rounded = rint(reals[o] / step);

		/* Rounding a bias is only harmless if its steps are finer than the output's. */
		if (!(fabs(rounded) < INT32_MAX - largest_sum) || !(step < 255 * unit) || !(step > 0x1p-31 * unit) ||
		    fabs(rounded * step - reals[o]) > unit / 4)
			return false;
		steps[o] = (int32_t)rounded;
	}
	*bias = xnnd_build_constant(b, XNND_I32, &call->in[BIAS].shape, steps);
	*scales = xnnd_build_constant(b, XNND_F32, &call->in[SCALES].shape, raised);
	return true;
}

static uint32_t build_real_input(struct xnnd_builder *b, const struct xnnd_affine *affine, uint32_t x,
				 const uint32_t *in)
{
	uint32_t scale = in[X_SCALE] ? in[X_SCALE] : xnnd_build_scalar(b, XNND_F32, affine->scale);
	uint32_t zero = in[X_ZERO] ? in[X_ZERO] : xnnd_build_scalar(b, affine->dtype, affine->zero);

	return xnnd_build_dequantize(b, x, scale, zero, &(struct xnnd_quant_params){ .dtype = affine->dtype });
}

/*
 * XNNPACK gives floats only from floats, which it quantises by the range of each pixel. With the least and the
 * greatest integer as two more channels, that have no weight, it arrives at the very integers that we have.
 */
static uint32_t build_requantised(struct xnnd_builder *b, const struct xnnd_call *call, const uint32_t *in)
{
	struct xnnd_qconv_params p = *(const struct xnnd_qconv_params *)call->params;
	struct xnnd_shape shape = call->in[X].shape;
	uint32_t ends = xnnd_build_ints(b, p.in.dtype, &XNND_SHAPE(2), (int64_t[]){ p.in.min, p.in.max }), parts[2];

	if (!xnnd_qconv_is_pointwise(&p) || p.conv.groups != 1 || p.transposed ||
	    shape.dims[3] + 2 > XNND_QCONV_MAX_TERMS ||
	    XNND_MAX(count_of(&call->in[X]), count_of(&call->in[WEIGHTS])) > XNND_MAX_ELEMENTS / 3)
		return XNND_NO_VALUE;
	shape.dims[3] = 2;
	parts[0] = in[X];
	parts[1] = xnnd_build_broadcast(b, ends, &shape);

	uint32_t x = build_real_input(b, &p.in, xnnd_build_concat(b, parts, 2, 3), in);

	parts[0] = xnnd_build_retype(b, in[WEIGHTS], XNND_I8);
	parts[1] = xnnd_build_full(b, XNND_I8, &XNND_SHAPE(call->out->shape.dims[3], 1, 1, 2), 0);
	p.in = (struct xnnd_affine){ .dtype = XNND_F32 };
	return XNND_BUILD(b, &xnnd_op_qconv, &p, x, xnnd_build_concat(b, parts, 2, 3), in[BIAS], in[SCALES],
			  xnnd_build_retype(b, in[ZEROS], XNND_I8));
}

/* The node with the types that XNNPACK has kernels for, or XNND_NO_VALUE. */
static uint32_t build_for_xnnpack(struct xnnd_builder *b, const struct xnnd_call *call, const uint32_t *in)
{
	struct xnnd_qconv_params p = *(const struct xnnd_qconv_params *)call->params;
	const float *scales = xnnd_build_data(b, in[SCALES]);
	const uint8_t *zeros = xnnd_build_data(b, in[ZEROS]);
	uint32_t x = in[X], bias = in[BIAS], factors = in[SCALES];

	if (!xnnd_build_ok(b) || !xnnd_conv_can_lower(&p.conv.window, p.transposed))
		return XNND_NO_VALUE;

	enum xnnd_dtype dtype = xnnpack_type(call->in[ZEROS].dtype, scales, zeros, count_of(&call->in[ZEROS]));

	if (p.in.dtype == XNND_F32) {
		if (dtype != XNND_I8 || p.transposed)
			return XNND_NO_VALUE;
	} else if (p.out.dtype == XNND_F32) {
		return dtype == XNND_I8 ? build_requantised(b, call, in) : XNND_NO_VALUE;
	} else {
		if (!dtype || in[X_ZERO] || p.out.min == p.out.max || !build_integer_bias(b, call, &bias, &factors))
			return XNND_NO_VALUE;
		x = xnnd_build_retype(b, x, dtype);
		p.in = xnnd_affine_retype(&p.in, dtype);
		p.out = xnnd_affine_retype(&p.out, dtype);
	}
	x = XNND_BUILD(b, &xnnd_op_qconv, &p, x, xnnd_build_retype(b, in[WEIGHTS], dtype), bias, factors,
		       xnnd_build_retype(b, in[ZEROS], dtype));
	return xnnd_build_retype(b, x, call->out->dtype);
}

static uint32_t build_in_floats(struct xnnd_builder *b, const struct xnnd_call *call, const uint32_t *in)
{
	const struct xnnd_qconv_params *p = call->params;
	struct xnnd_quant_params by_channel = { .dtype = call->in[WEIGHTS].dtype };
	uint32_t weights = xnnd_build_dequantize(b, in[WEIGHTS], in[SCALES], in[ZEROS], &by_channel), x = in[X];

	if (p->in.dtype != XNND_F32)
		x = build_real_input(b, &p->in, x, in);
	x = XNND_BUILD(b, float_op(p), &p->conv, x, weights, in[BIAS]);
	return p->out.dtype == XNND_F32 ? x : xnnd_build_quantize_affine(b, x, &p->out);
}

/* With instructions for dot products of bytes, XNNPACK does several times the work of our 16-bit multiplications. */
static bool gemm_beats_xnnpack(void)
{
	return xnnd_isa() == XNND_ISA_AVX2 && !cpuinfo_has_x86_avxvnni();
}

static bool tune_qconv(struct xnnd_builder *b, const struct xnnd_call *call, const uint32_t *in, uint32_t *out)
{
	bool is_tiny = count_qconv(call) < TINY_FLOPS;

	if (call->in[BIAS].dtype != XNND_F32)
		return false;
	*out = XNND_NO_VALUE;
	if (is_tiny || xnnd_isa() >= XNND_ISA_AVX2)
		*out = xnnd_qconv_build_depthwise(b, call, in);
	if (!*out && !is_tiny && !gemm_beats_xnnpack())
		*out = build_for_xnnpack(b, call, in);
	if (!*out)
		*out = xnnd_qconv_build_winograd(b, call, in);
	if (!*out)
		*out = xnnd_qconv_build_gemm(b, call, in);
	if (!*out)
		*out = build_for_xnnpack(b, call, in);
	if (!*out)
		*out = build_in_floats(b, call, in);
	return true;
}

const struct xnnd_op xnnd_op_qconv = {
	.name = "qconv",
	.min_inputs = X_ZERO,
	.max_inputs = XNND_QCONV_N_INPUTS,
	.params_size = sizeof(struct xnnd_qconv_params),
	.infer = infer_qconv,
	.tune = tune_qconv,
	.lower = lower_qconv,
	.prepare = prepare_qconv,
	.kernel = run_qconv,
	.flops = count_qconv,
};
