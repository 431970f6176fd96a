#include "lib/ops/along.h"

#define MIN_THREAD_WORK 2048 /* less is not worth handing over, even to keep it in the other core's cache */
#define PART_WORK 16384
#define MAX_THREAD_PARTS 8
/* A tenth of a millisecond, or up to a whole one where memory is the limit. Then a checkpoint is due. */
#define MAX_PART_WORK (1 << 18)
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

static size_t count_thread_parts(const struct xnnd_call *call, size_t work)
{
	size_t each = work / XNND_MAX(call->n_threads, 1);

	if (call->n_threads < 2 || work < 2 * MIN_THREAD_WORK)
		return 1;
	if (each < MIN_THREAD_WORK)
		return work / MIN_THREAD_WORK;
	return call->n_threads * XNND_MIN(XNND_DIV_UP(each, PART_WORK), MAX_THREAD_PARTS);
}

size_t xnnd_count_parts(const struct xnnd_call *call, size_t work)
{
	return XNND_MAX(count_thread_parts(call, work), work / MAX_PART_WORK);
}

struct ranges {
	xnnd_range_fn *fn;
	const void *context;
	size_t n_items, unit, n_parts;
};

static size_t start_of(const struct ranges *r, size_t part)
{
	return XNND_MIN(XNND_DIV_UP(r->n_items, r->unit) * part / r->n_parts * r->unit, r->n_items);
}

static void run_range(const void *context, size_t thread, size_t task)
{
	const struct ranges *r = context;

	r->fn(r->context, thread, start_of(r, task), start_of(r, task + 1));
}

static void run_ranges(const struct xnnd_call *call, struct ranges ranges, size_t work)
{
	size_t n_parts = xnnd_count_parts(call, work), n_units = XNND_DIV_UP(ranges.n_items, ranges.unit);

	ranges.n_parts = XNND_MIN(n_parts, n_units);
	xnnd_call_tasks(call, run_range, &ranges, ranges.n_parts);
}

void xnnd_call_ranges(const struct xnnd_call *call, xnnd_range_fn *fn, const void *context, size_t n_items, size_t work)
{
	if (call->parallel && n_items > 1)
		run_ranges(call, (struct ranges){ fn, context, n_items, 1, 0 }, work);
	else
		fn(context, 0, 0, n_items);
}

void xnnd_call_elements(const struct xnnd_call *call, xnnd_range_fn *fn, const void *context, size_t count)
{
	if (call->parallel)
		run_ranges(call, (struct ranges){ fn, context, count, XNND_CACHE_LINE, 0 }, count / 2);
	else
		fn(context, 0, 0, count);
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
	size_t wanted = call->parallel ? xnnd_count_parts(call, lines->end * lines->inner * work) : 1;

	if (wanted < 2) {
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
