#include "lib/ops/window.h"

struct xnnd_window xnnd_window_unit(void)
{
	return (struct xnnd_window){ .size = { 1, 1, 1 }, .stride = { 1, 1, 1 }, .dilation = { 1, 1, 1 } };
}

static bool is_within(int64_t number, int64_t least)
{
	return number >= least && number <= XNND_MAX_ELEMENTS;
}

static bool slides(const struct xnnd_window *window, int axis)
{
	return is_within(window->size[axis], 1) && is_within(window->stride[axis], 1) &&
	       is_within(window->dilation[axis], 1);
}

bool xnnd_window_is_valid(const struct xnnd_window *window, int n_axes)
{
	for (int axis = 0; axis < n_axes; axis++)
		if (!slides(window, axis) || !is_within(window->before[axis], 0) || !is_within(window->after[axis], 0))
			return false;
	return true;
}

int64_t xnnd_window_extent(const struct xnnd_window *window, int axis)
{
	return (window->size[axis] - 1) * window->dilation[axis] + 1;
}

int64_t xnnd_window_positions(const struct xnnd_window *window, int axis, int64_t length)
{
	int64_t slack = length + window->before[axis] + window->after[axis] - xnnd_window_extent(window, axis);

	return slack < 0 ? 0 : slack / window->stride[axis] + 1;
}

void xnnd_window_pad_same(struct xnnd_window *window, int axis, int64_t length, bool lower)
{
	if (!slides(window, axis))
		return;

	int64_t stride = window->stride[axis];
	int64_t total =
		XNND_MAX((XNND_DIV_UP(length, stride) - 1) * stride + xnnd_window_extent(window, axis) - length, 0);

	window->before[axis] = lower ? total - total / 2 : total / 2;
	window->after[axis] = total - window->before[axis];
}
