/* conv-build.c: brings every layout and number of spatial axes to the two-dimensional, channels-last nodes. */
#include <inttypes.h>
#include <math.h>

#include "lib/ops/conv.h"
#include "lib/ops/elementwise.h"
#include "lib/ops/movement.h"

#define MAX_DEPTH_TAPS 64

struct xnnd_conv_params xnnd_conv_params_from(const struct xnnd_conv_options *options, int first,
					      const struct xnnd_shape *weights)
{
	struct xnnd_conv_params p = { xnnd_window_unit(), (int32_t)options->groups,
				      options->dynamic,	  options->exact,
				      -INFINITY,	  INFINITY };

	for (int axis = first < 0; axis < 2; axis++) {
		p.window.size[axis] = weights->dims[axis + 1];
		p.window.stride[axis] = options->window.stride[first + axis];
		p.window.dilation[axis] = options->window.dilation[first + axis];
		p.window.before[axis] = options->window.before[first + axis];
		p.window.after[axis] = options->window.after[first + axis];
		if (options->transposed)
			p.window.after[axis] -= options->output_padding[first + axis];
	}
	return p;
}

static uint32_t build_planar(struct xnnd_builder *b, uint32_t x, uint32_t weights, uint32_t bias,
			     const struct xnnd_conv_options *options, int first)
{
	struct xnnd_conv_params params = xnnd_conv_params_from(options, first, xnnd_build_shape(b, weights));

	return XNND_BUILD(b, options->transposed ? &xnnd_op_deconv : &xnnd_op_conv, &params, x, weights, bias);
}

/* Adds zeros around @axis, or crops it where an amount is negative. */
static uint32_t extend(struct xnnd_builder *b, uint32_t x, int axis, int64_t before, int64_t after)
{
	struct xnnd_shape shape = *xnnd_build_shape(b, x);
	int64_t length = shape.dims[axis];
	uint32_t parts[3] = { 0, x, 0 };

	for (int side = 0; side <= 2; side += 2) {
		shape.dims[axis] = XNND_MAX(side ? after : before, 0);
		parts[side] = xnnd_build_full(b, xnnd_build_dtype(b, x), &shape, 0);
	}
	return xnnd_build_narrow(b, xnnd_build_concat(b, parts, 3, axis), axis, XNND_MAX(-before, 0),
				 length + before + after);
}

/* Spreads the planes of [N, D, H, W, C] @stride apart, with zeros between. */
static uint32_t spread_depth(struct xnnd_builder *b, uint32_t x, int64_t stride)
{
	struct xnnd_shape shape = *xnnd_build_shape(b, x);

	shape.dims[1] *= stride;
	x = xnnd_build_reshape(b, extend(b, xnnd_build_unsqueeze(b, x, 2), 2, 0, stride - 1), &shape);
	return extend(b, x, 1, 0, 1 - stride);
}

/* A sum of planar convolutions, one for each tap in depth, with the planes as their batch. */
static uint32_t build_volume(struct xnnd_builder *b, uint32_t x, uint32_t weights, uint32_t bias,
			     const struct xnnd_conv_options *options)
{
	struct xnnd_window depth = options->window;
	uint32_t sum = XNND_NO_VALUE;

	depth.size[0] = xnnd_build_shape(b, weights)->dims[1];
	if (!xnnd_window_is_valid(&depth, 1) || depth.size[0] > MAX_DEPTH_TAPS)
		return xnnd_build_fail(b, -ENOTSUP, "the depth of a convolution's window is out of range");

	int64_t reach = xnnd_window_extent(&depth, 0) - 1;

	if (options->transposed) {
		x = extend(b, spread_depth(b, x, depth.stride[0]), 1, reach - depth.before[0],
			   reach - depth.after[0] + options->output_padding[0]);
		depth.stride[0] = 1;
	} else {
		x = extend(b, x, 1, depth.before[0], depth.after[0]);
	}

	const int64_t *dims = xnnd_build_shape(b, x)->dims;

	if (dims[1] <= reach)
		return xnnd_build_fail(b, -EINVAL, "the input is less deep than the convolution's kernel");
	for (int64_t tap = 0; xnnd_build_ok(b) && tap < depth.size[0]; tap++) {
		int64_t start = tap * depth.dilation[0];
		uint32_t planes = xnnd_build_range_of(b, x, 1, start, start + dims[1] - reach, depth.stride[0]);
		int64_t n_planes = xnnd_build_shape(b, planes)->dims[1];
		uint32_t taps =
			xnnd_build_narrow(b, weights, 1, options->transposed ? depth.size[0] - 1 - tap : tap, 1);

		planes = xnnd_build_reshape(b, planes, &XNND_SHAPE(dims[0] * n_planes, dims[2], dims[3], dims[4]));
		planes =
			build_planar(b, planes, xnnd_build_squeeze(b, taps, 1), tap ? XNND_NO_VALUE : bias, options, 1);

		const int64_t *out = xnnd_build_shape(b, planes)->dims;

		planes = xnnd_build_reshape(b, planes, &XNND_SHAPE(dims[0], n_planes, out[1], out[2], out[3]));
		sum = tap ? xnnd_build_binary(b, XNND_ADD, sum, planes) : planes;
	}
	return sum;
}

/* From [C, O / groups, spatial...] to [O, C / groups, spatial...]. */
static uint32_t swap_channels(struct xnnd_builder *b, uint32_t weights, int64_t groups)
{
	struct xnnd_shape shape = *xnnd_build_shape(b, weights);
	int64_t inputs = shape.dims[0] / groups, outputs = shape.dims[1];

	weights = xnnd_build_reshape(
		b, weights, &XNND_SHAPE(groups, inputs, outputs, (int64_t)xnnd_shape_span(&shape, 2, shape.rank)));
	shape.dims[0] = groups * outputs;
	shape.dims[1] = inputs;
	return xnnd_build_reshape(b, xnnd_build_move_axis(b, weights, 1, 2), &shape);
}

static bool is_modest(int64_t number)
{
	return number >= -XNND_MAX_ELEMENTS && number <= XNND_MAX_ELEMENTS;
}

uint32_t xnnd_build_conv(struct xnnd_builder *b, uint32_t x, uint32_t weights, uint32_t bias,
			 const struct xnnd_conv_options *options)
{
	int rank = xnnd_build_rank(b, x);

	if (rank < 3 || rank > 2 + XNND_MAX_SPATIAL || xnnd_build_rank(b, weights) != rank)
		return xnnd_build_fail(b, rank > 2 + XNND_MAX_SPATIAL ? -ENOTSUP : -EINVAL,
				       "a convolution cannot take the input %s with the weights %s",
				       xnnd_shape_text(xnnd_build_shape(b, x)).text,
				       xnnd_shape_text(xnnd_build_shape(b, weights)).text);
	if (options->groups < 1 || !is_modest(options->groups))
		return xnnd_build_fail(b, -EINVAL, "a convolution cannot have %" PRId64 " groups", options->groups);
	for (int axis = 0; options->transposed && axis < rank - 2; axis++)
		if (!is_modest(options->output_padding[axis]) || !is_modest(options->window.after[axis]))
			return xnnd_build_fail(b, -EINVAL, "a convolution's padding is out of range");
	if (options->channels_first) {
		if (options->transposed)
			weights = swap_channels(b, weights, options->groups);
		weights = xnnd_build_move_axis(b, weights, 1, rank - 1);
		x = xnnd_build_move_axis(b, x, 1, rank - 1);
	}
	if (rank == 3)
		x = xnnd_build_squeeze(b,
				       build_planar(b, xnnd_build_unsqueeze(b, x, 1),
						    xnnd_build_unsqueeze(b, weights, 1), bias, options, -1),
				       1);
	else
		x = rank == 4 ? build_planar(b, x, weights, bias, options, 0)
			      : build_volume(b, x, weights, bias, options);
	return options->channels_first ? xnnd_build_move_axis(b, x, rank - 1, 1) : x;
}
