#include "lib/audio/signal.h"

/* It is the input's if that can be, else the last of a block's length, else the only longer one. */
int xnnd_signal_find_time(const struct xnnd_shape *shape, int input_rank, int input_axis, int64_t block)
{
	int n_longer = 0, longer = -1;

	if (shape->rank == input_rank && shape->dims[input_axis] >= block)
		return input_axis;
	for (int axis = shape->rank; axis-- > 0;) {
		if (shape->dims[axis] == block)
			return axis;
		if (shape->dims[axis] > block) {
			longer = axis;
			n_longer++;
		}
	}
	return n_longer == 1 ? longer : -1;
}

struct xnnd_signal xnnd_signal_of(const struct xnnd_tensor *tensor, float scale, int32_t zero_point, int axis,
				  int64_t block)
{
	const struct xnnd_shape *shape = &tensor->shape;

	if (axis < 0 || axis >= shape->rank || shape->dims[axis] < block || xnnd_shape_count(shape) == 0)
		return (struct xnnd_signal){ 0 };
	return (struct xnnd_signal){
		.dtype = tensor->dtype,
		.scale = scale,
		.zero_point = zero_point,
		.n_channels = (uint32_t)(xnnd_shape_count(shape) / (size_t)shape->dims[axis]),
		.length = (size_t)shape->dims[axis],
		.inner = xnnd_shape_span(shape, axis + 1, shape->rank),
		.first = (size_t)(shape->dims[axis] - block),
	};
}

static size_t first_element(const struct xnnd_signal *signal, uint32_t channel, size_t at)
{
	return (channel / signal->inner * signal->length + signal->first + at) * signal->inner +
	       channel % signal->inner;
}

/* What one step of an element is worth, and which element is silence. Plain integers are PCM. */
static double unit_of(const struct xnnd_signal *signal, double *zero)
{
	enum xnnd_dtype dtype = signal->dtype;
	double half_range = (double)(UINT64_C(1) << (8 * xnnd_dtype_size(dtype) - 1));

	*zero = 0;
	if (xnnd_dtype_is_float(dtype))
		return 1;
	*zero = signal->scale ? signal->zero_point : xnnd_dtype_is_signed(dtype) ? 0 : half_range;
	return signal->scale ? signal->scale : 1 / half_range;
}

void xnnd_signal_write(const struct xnnd_signal *signal, void *tensor, uint32_t channel, size_t at,
		       const float *samples, size_t step, size_t n_frames)
{
	enum xnnd_dtype dtype = signal->dtype;
	size_t first = first_element(signal, channel, at);

	if (dtype == XNND_F32) {
		for (size_t i = 0; i < n_frames; i++)
			((float *)tensor)[first + i * signal->inner] = samples[i * step];
		return;
	}

	double zero, unit = unit_of(signal, &zero), half = xnnd_dtype_is_float(dtype) ? 0 : 0.5;

	for (size_t i = 0; i < n_frames; i++) {
		double value = samples[i * step] / unit + zero;

		xnnd_element_set(dtype, tensor, first + i * signal->inner, value + (value < 0 ? -half : half));
	}
}

void xnnd_signal_read(const struct xnnd_signal *signal, const void *tensor, uint32_t channel, size_t at, float *samples,
		      size_t step, size_t n_frames)
{
	enum xnnd_dtype dtype = signal->dtype;
	size_t first = first_element(signal, channel, at);

	if (dtype == XNND_F32) {
		for (size_t i = 0; i < n_frames; i++)
			samples[i * step] = ((const float *)tensor)[first + i * signal->inner];
		return;
	}

	double zero, unit = unit_of(signal, &zero);

	for (size_t i = 0; i < n_frames; i++)
		samples[i * step] = (float)((xnnd_element_get(dtype, tensor, first + i * signal->inner) - zero) * unit);
}
