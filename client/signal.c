#include "client/signal.h"

void xnnd_audio_numbers(const struct xnnd_result *description, int64_t numbers[XNND_N_AUDIO_NUMBERS])
{
	struct xnnd_list list = description->frame.numbers;

	for (size_t i = 0; i < XNND_N_AUDIO_NUMBERS; i++)
		numbers[i] = xnnd_list_number(&list);
}

/* An output's time axis is the input's if that can be, else the last of a block's length, else the only longer one. */
static int find_time(const struct xnnd_shape *shape, int input_rank, int input_axis, int64_t block)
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

static struct xnnd_signal signal_of(size_t index, const struct xnnd_tensor_info *info, int axis, int64_t block)
{
	const struct xnnd_shape *shape = &info->tensor.shape;

	if (axis < 0 || shape->dims[axis] < block || xnnd_shape_count(shape) == 0)
		return (struct xnnd_signal){ 0 };
	return (struct xnnd_signal){
		.index = index,
		.info = info,
		.n_channels = (uint32_t)(xnnd_shape_count(shape) / (size_t)shape->dims[axis]),
		.length = (size_t)shape->dims[axis],
		.inner = xnnd_shape_span(shape, axis + 1, shape->rank),
		.first = (size_t)(shape->dims[axis] - block),
	};
}

void xnnd_signals_find(const struct xnnd_result *description, struct xnnd_signal *in, struct xnnd_signal *out)
{
	const struct xnnd_tensor_info *info;
	int64_t audio[XNND_N_AUDIO_NUMBERS];

	xnnd_audio_numbers(description, audio);

	int64_t block = audio[XNND_AUDIO_BLOCK], axis = audio[XNND_AUDIO_AXIS];

	*in = *out = (struct xnnd_signal){ 0 };
	for (size_t i = 0; block > 0 && (info = xnnd_result_input(description, i)); i++)
		if (info->position == audio[XNND_AUDIO_INPUT] && axis >= 0 && axis < info->tensor.shape.rank)
			*in = signal_of(i, info, (int)axis, block);
	for (size_t i = 0; in->info && (info = xnnd_result_output(description, i)); i++) {
		if (info->position == audio[XNND_AUDIO_OUTPUT])
			*out = signal_of(i, info,
					 find_time(&info->tensor.shape, in->info->tensor.shape.rank, (int)axis, block),
					 block);
	}
}

static size_t first_element(const struct xnnd_signal *signal, uint32_t channel, size_t at)
{
	return (channel / signal->inner * signal->length + signal->first + at) * signal->inner +
	       channel % signal->inner;
}

/* What one step of an element is worth, and which element is silence. Plain integers are PCM. */
static double unit_of(const struct xnnd_tensor_info *info, double *zero)
{
	enum xnnd_dtype dtype = info->tensor.dtype;
	double half_range = (double)(UINT64_C(1) << (8 * xnnd_dtype_size(dtype) - 1));

	*zero = 0;
	if (xnnd_dtype_is_float(dtype))
		return 1;
	*zero = info->scale ? info->zero_point : xnnd_dtype_is_signed(dtype) ? 0 : half_range;
	return info->scale ? info->scale : 1 / half_range;
}

void xnnd_signal_write(const struct xnnd_signal *signal, void *tensor, uint32_t channel, size_t at,
		       const float *samples, size_t step, size_t n_frames)
{
	enum xnnd_dtype dtype = signal->info->tensor.dtype;
	size_t first = first_element(signal, channel, at);

	if (dtype == XNND_F32) {
		for (size_t i = 0; i < n_frames; i++)
			((float *)tensor)[first + i * signal->inner] = samples[i * step];
		return;
	}

	double zero, unit = unit_of(signal->info, &zero), half = xnnd_dtype_is_float(dtype) ? 0 : 0.5;

	for (size_t i = 0; i < n_frames; i++) {
		double value = samples[i * step] / unit + zero;

		xnnd_element_set(dtype, tensor, first + i * signal->inner, value + (value < 0 ? -half : half));
	}
}

void xnnd_signal_read(const struct xnnd_signal *signal, const void *tensor, uint32_t channel, size_t at, float *samples,
		      size_t step, size_t n_frames)
{
	enum xnnd_dtype dtype = signal->info->tensor.dtype;
	size_t first = first_element(signal, channel, at);

	if (dtype == XNND_F32) {
		for (size_t i = 0; i < n_frames; i++)
			samples[i * step] = ((const float *)tensor)[first + i * signal->inner];
		return;
	}

	double zero, unit = unit_of(signal->info, &zero);

	for (size_t i = 0; i < n_frames; i++)
		samples[i * step] = (float)((xnnd_element_get(dtype, tensor, first + i * signal->inner) - zero) * unit);
}
