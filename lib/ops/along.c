#include "lib/ops/along.h"

#define TASK_WORK 32768 /* elements, below which waking a thread costs more than it saves */
#define COLUMN_BLOCK 64

int xnnd_check_axis(const struct xnnd_shape *shape, int axis, struct xnnd_error *err)
{
	if (axis < 0 || axis >= shape->rank)
		return xnnd_error_set(err, -EINVAL, "%s has no axis %d", xnnd_shape_text(shape).text, axis);
	return 0;
}

int xnnd_check_float(const struct xnnd_tensor *tensor, struct xnnd_error *err)
{
	if (!xnnd_dtype_is_float(tensor->dtype))
		return xnnd_error_set(err, -EINVAL, "needs floats, not %s", xnnd_dtype_name(tensor->dtype));
	return 0;
}

struct xnnd_lines xnnd_lines_of(const struct xnnd_shape *shape, int first, int last)
{
	struct xnnd_lines lines = { .length = 1, .inner = 1, .end = 1 };

	for (int axis = 0; axis < shape->rank; axis++) {
		size_t dim = (size_t)shape->dims[axis];

		if (axis < first)
			lines.end *= dim;
		else if (axis <= last)
			lines.length *= dim;
		else
			lines.inner *= dim;
	}
	lines.right = lines.inner;
	return lines;
}

struct division {
	xnnd_lines_fn *fn;
	const void *context;
	const struct xnnd_lines *lines;
	size_t n_tasks;
	bool by_columns;
};

static void run_part(const void *context, size_t thread XNND_UNUSED, size_t task)
{
	const struct division *division = context;
	struct xnnd_lines part = *division->lines;
	size_t n = division->n_tasks, blocks = XNND_DIV_UP(part.inner, COLUMN_BLOCK);

	if (division->by_columns) {
		part.left = blocks * task / n * COLUMN_BLOCK;
		part.right = XNND_MIN(blocks * (task + 1) / n * COLUMN_BLOCK, part.inner);
	} else {
		part.begin = part.end * task / n;
		part.end = part.end * (task + 1) / n;
	}
	division->fn(division->context, &part);
}

void xnnd_call_lines(const struct xnnd_call *call, xnnd_lines_fn *fn, const void *context,
		     const struct xnnd_lines *lines, size_t work)
{
	size_t wanted = XNND_MIN(lines->end * lines->inner * work / TASK_WORK, 2 * (size_t)call->n_threads);

	if (!call->parallel || wanted < 2) {
		fn(context, lines);
		return;
	}

	size_t blocks = XNND_DIV_UP(lines->inner, COLUMN_BLOCK);
	bool by_columns = lines->end < wanted && lines->end < blocks;
	struct division division = { fn, context, lines, XNND_MIN(wanted, by_columns ? blocks : lines->end),
				     by_columns };

	xnnd_call_tasks(call, run_part, &division, division.n_tasks);
}

uint64_t xnnd_flops_of_input(const struct xnnd_call *call)
{
	return xnnd_shape_count(&call->in[0].shape);
}
