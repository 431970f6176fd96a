/* qconv.c: chooses between XNNPACK, our integer kernels and floats for each quantised convolution. */
#include "lib/tuned/qconv.h"

#include <cpuinfo.h>
#include <math.h>

#include "lib/ops/elementwise.h"
#include "lib/ops/movement.h"
#include "lib/ops/qelementwise.h"
#include "lib/ops/quantize.h"
#include "lib/tuned/tune.h"

#define X XNND_QCONV_X
#define WEIGHTS XNND_QCONV_WEIGHTS
#define BIAS XNND_QCONV_BIAS
#define SCALES XNND_QCONV_SCALES
#define ZEROS XNND_QCONV_ZEROS
#define X_ZERO XNND_QCONV_X_ZERO
#define X_SCALE XNND_QCONV_X_SCALE

/* Below this many operations, the way into XNNPACK costs more than any instruction set can save. */
#define TINY_FLOPS 16384

/*
 * Replaces *bias by one in the steps of the sums. False if XNNPACK's integers cannot hold that or the scales.
 * Trained models have dead channels, with scales below what it takes; those are raised while that changes nothing.
 */
static bool build_integer_bias(struct xnnd_builder *b, const struct xnnd_call *call, uint32_t *bias, uint32_t *scales)
{
	const struct xnnd_qconv_params *p = call->params;
	const float *old_scales = xnnd_build_data(b, *scales), *reals = xnnd_build_data(b, *bias);
	size_t n = xnnd_shape_count(&call->in[BIAS].shape);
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
	    XNND_MAX(xnnd_shape_count(&call->in[X].shape), xnnd_shape_count(&call->in[WEIGHTS].shape)) >
		    XNND_MAX_ELEMENTS / 3)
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

	enum xnnd_dtype dtype =
		xnnd_qconv_xnnpack_type(call->in[ZEROS].dtype, scales, zeros, xnnd_shape_count(&call->in[ZEROS].shape));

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
	x = XNND_BUILD(b, xnnd_qconv_float_op(p), &p->conv, x, weights, in[BIAS]);
	return p->out.dtype == XNND_F32 ? x : xnnd_build_quantize_affine(b, x, &p->out);
}

/* With instructions for dot products of bytes, XNNPACK does several times the work of our 16-bit multiplications. */
static bool gemm_beats_xnnpack(void)
{
	return xnnd_isa() == XNND_ISA_AVX2 && !cpuinfo_has_x86_avxvnni();
}

bool xnnd_tune_qconv(struct xnnd_builder *b, const struct xnnd_call *call, const uint32_t *in, uint32_t *out)
{
	bool is_tiny = xnnd_op_qconv.flops(call) < TINY_FLOPS;

	if (call->in[BIAS].dtype != XNND_F32)
		return false;
	if (call->out->dtype == XNND_I32) { /* only that kernel gives its sums out */
		*out = xnnd_qconv_build_gemm(b, call, in);
		return *out;
	}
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
