#include "lib/ops/pooling.h"

#include "lib/kernels/pooling.h"
#include "lib/ops/along.h"
#include "lib/ops/combine.h"
#include "lib/ops/index.h"
#include "lib/ops/movement.h"
#include "lib/ops/resize.h"
#include "lib/ops/rows.h"

/* What one position of a window covers along one axis. */
struct cover {
	size_t first, count; /* of the input */
	size_t padded;	     /* taps that an average with padding counts */
};

/* Neighbouring positions that cover the input alike. */
struct stretch {
	struct cover cover; /* of the first */
	size_t n_positions;
};

struct pool_setup {
	xnnd_pool_run_fn *vector_kernel;
	const struct stretch *stretches; /* along a row */
	size_t n_stretches;
};

/* How many taps of a window that begins at @start lie before @limit. */
static int64_t taps_before(const struct xnnd_window *window, int axis, int64_t start, int64_t limit)
{
	int64_t distance = XNND_MAX(limit - start, 0), dilation = window->dilation[axis];
	int64_t taps = dilation == 1 ? distance : XNND_DIV_UP(distance, dilation);

	return XNND_MIN(taps, window->size[axis]);
}

static struct cover cover_of(const struct xnnd_window *window, int axis, size_t position, int64_t length,
			     int64_t uncounted)
{
	int64_t start = (int64_t)position * window->stride[axis] - window->before[axis];
	int64_t skipped = taps_before(window, axis, start, 0),
		count = taps_before(window, axis, start, length) - skipped;

	return (struct cover){ count ? (size_t)(start + skipped * window->dilation[axis]) : 0, (size_t)count,
			       (size_t)taps_before(window, axis, start, length + window->after[axis] - uncounted) };
}

/* Replaces the @n_axes from @first of *shape with the window's positions. */
static int infer_positions(const struct xnnd_window *window, int first, int n_axes, struct xnnd_shape *shape,
			   struct xnnd_error *err)
{
	struct xnnd_shape in = *shape;

	if (!xnnd_window_is_valid(window, n_axes))
		return xnnd_error_set(err, -EINVAL, "a size, stride, dilation or padding is out of range");
	for (int axis = 0; axis < n_axes; axis++) {
		shape->dims[first + axis] = xnnd_window_positions(window, axis, in.dims[first + axis]);
		if (!shape->dims[first + axis] && in.dims[first + axis])
			return xnnd_error_set(err, -EINVAL, "the window is larger than its padded input %s",
					      xnnd_shape_text(&in).text);
	}
	return 0;
}

static int infer_pool(const struct xnnd_call *call, struct xnnd_tensor *out, struct xnnd_error *err)
{
	const struct xnnd_pool_params *params = call->params;

	*out = (struct xnnd_tensor){ call->in[0].dtype, call->in[0].shape, NULL };
	if (out->shape.rank != 4)
		return xnnd_error_set(err, -EINVAL, "needs 4 axes, not %s", xnnd_shape_text(&out->shape).text);
	if (params->fn < XNND_POOL_MAX || params->fn > XNND_POOL_AVERAGE_PADDED)
		return xnnd_error_set(err, -EINVAL, "there is no such kind of pooling");
	if (params->fn != XNND_POOL_MAX && xnnd_check_float(out, err))
		return -EINVAL;
	for (int axis = 0; axis < 2; axis++)
		if (params->uncounted[axis] < 0 || params->uncounted[axis] > params->window.after[axis])
			return xnnd_error_set(err, -EINVAL, "the padding is out of range");
	return infer_positions(&params->window, 1, 2, &out->shape, err);
}

/* A window that takes each axis whole, or leaves it alone, is a reduction. */
static uint32_t simplify_pool(struct xnnd_builder *b, const struct xnnd_call *call, const uint32_t *in)
{
	const struct xnnd_pool_params *params = call->params;
	const struct xnnd_window *window = &params->window;
	uint32_t axes = 0;

	for (int axis = 0; axis < 2; axis++) {
		if (window->before[axis] || window->after[axis])
			return XNND_NO_VALUE;
		if (window->size[axis] == call->in[0].shape.dims[1 + axis])
			axes |= 2u << axis;
		else if (window->size[axis] != 1 || window->stride[axis] != 1)
			return XNND_NO_VALUE;
	}
	return xnnd_build_reduce(b, params->fn == XNND_POOL_MAX ? XNND_REDUCE_MAX : XNND_REDUCE_MEAN, in[0], axes,
				 true);
}

/* Returns how many there are. @out may be NULL. */
static size_t find_stretches(const struct xnnd_call *call, struct stretch *out)
{
	const struct xnnd_pool_params *params = call->params;
	struct stretch last = { { 0 }, 0 };
	size_t n = 0;

	for (size_t x = 0; x < (size_t)call->out[0].shape.dims[2]; x++) {
		struct cover cover = cover_of(&params->window, 1, x, call->in[0].shape.dims[2], params->uncounted[1]);
		size_t in_step = last.cover.first + last.n_positions * (size_t)params->window.stride[1];

		if (!n || cover.count != last.cover.count || cover.padded != last.cover.padded ||
		    (cover.count && cover.first != in_step)) {
			last = (struct stretch){ cover, 0 };
			n++;
		}
		last.n_positions++;
		if (out)
			out[n - 1] = last;
	}
	return n;
}

static int prepare_pool(const struct xnnd_call *call, struct xnnd_prepared *prepared)
{
	const struct xnnd_pool_params *params = call->params;
	const struct xnnd_pooling_kernels *kernels = xnnd_pooling_kernels();
	struct pool_setup *setup = xnnd_region_alloc(prepared->region, 1, sizeof(*setup));
	struct stretch *stretches = xnnd_region_alloc(prepared->region, find_stretches(call, NULL), sizeof(*stretches));
	enum xnnd_dtype dtype = call->in[0].dtype;

	if (!setup || !stretches)
		return -ENOMEM;
	*setup = (struct pool_setup){ NULL, stretches, find_stretches(call, stretches) };
	if (dtype == XNND_F32)
		setup->vector_kernel = params->fn == XNND_POOL_MAX ? kernels->max : kernels->average;
	else if (dtype == XNND_I8 || dtype == XNND_U8)
		setup->vector_kernel = dtype == XNND_I8 ? kernels->max_signed : kernels->max_unsigned;
	prepared->setup = setup;
	return 0;
}

/* Also for windows that cover only padding: their maximum is the lowest value, and their average 0. */
static void pool_any_type(const struct xnnd_call *call, char *to, const char *from, const struct xnnd_pool_run *run)
{
	bool is_max = ((const struct xnnd_pool_params *)call->params)->fn == XNND_POOL_MAX;
	enum xnnd_reduce_fn fn = is_max ? XNND_REDUCE_MAX : XNND_REDUCE_SUM;
	enum xnnd_dtype dtype = call->in[0].dtype;
	size_t size = xnnd_dtype_size(dtype), count = run->n_pixels * run->channels, taps = run->rows * run->columns;
	xnnd_combine_fn *combine = xnnd_combiner(fn, dtype);

	xnnd_fill_identity(fn, dtype, to, count);
	for (size_t pixel = 0; pixel < run->n_pixels; pixel++) {
		for (size_t tap = 0; tap < taps; tap++) {
			size_t at = tap / run->columns * run->row_step + tap % run->columns * run->column_step;

			combine(to + pixel * run->channels * size, 1, from + (pixel * run->pixel_step + at) * size,
				run->channels);
		}
	}
	for (size_t i = 0; !is_max && taps && i < count; i++)
		xnnd_element_set(dtype, to, i, xnnd_element_get(dtype, to, i) / run->divisor);
}

/* Each line is a row of the output. */
static void pool_rows(const void *context, const struct xnnd_lines *lines)
{
	const struct xnnd_call *call = context;
	const struct xnnd_pool_params *params = call->params;
	const struct pool_setup *setup = call->setup;
	const int64_t *in = call->in[0].shape.dims;
	size_t channels = (size_t)in[3], pixel_bytes = channels * xnnd_dtype_size(call->in[0].dtype);
	size_t height = (size_t)call->out[0].shape.dims[1];
	char *to = (char *)call->dst[0] + lines->begin * lines->length * pixel_bytes;
	struct xnnd_pool_run run = { .channels = channels,
				     .pixel_step = (size_t)params->window.stride[1] * channels,
				     .row_step = (size_t)(params->window.dilation[0] * in[2]) * channels,
				     .column_step = (size_t)params->window.dilation[1] * channels };

	for (size_t row = lines->begin; row < lines->end; row++) {
		struct cover rows = cover_of(&params->window, 0, row % height, in[1], params->uncounted[0]);
		size_t first = (row / height * (size_t)in[1] + rows.first) * (size_t)in[2];

		for (const struct stretch *s = setup->stretches; s < setup->stretches + setup->n_stretches; s++) {
			const char *from = (const char *)call->src[0] + (first + s->cover.first) * pixel_bytes;

			run.n_pixels = s->n_positions;
			run.rows = rows.count;
			run.columns = s->cover.count;
			run.divisor = (double)(params->fn == XNND_POOL_AVERAGE ? run.rows * run.columns
									       : rows.padded * s->cover.padded);
			if (setup->vector_kernel && run.rows && run.columns)
				setup->vector_kernel(to, from, &run);
			else
				pool_any_type(call, to, from, &run);
			to += run.n_pixels * pixel_bytes;
		}
	}
}

static uint64_t count_taps(const struct xnnd_call *call, const struct xnnd_window *window, int first, int n_axes)
{
	uint64_t taps = xnnd_shape_count(&call->out[0].shape);

	for (int axis = 0; axis < n_axes; axis++)
		taps *= (uint64_t)XNND_MIN(window->size[axis], call->in[0].shape.dims[first + axis]);
	return taps;
}

static uint64_t flops_pool(const struct xnnd_call *call)
{
	return count_taps(call, &((const struct xnnd_pool_params *)call->params)->window, 1, 2);
}

static const char *run_pool(const struct xnnd_call *call)
{
	const int64_t *out = call->out[0].shape.dims;
	struct xnnd_lines lines = {
		.length = (size_t)out[2], .inner = 1, .end = (size_t)(out[0] * out[1]), .right = 1
	};

	xnnd_call_lines(call, pool_rows, call, &lines, call->parallel ? flops_pool(call) / lines.end : 0);
	return NULL;
}

static size_t count_rows(const struct xnnd_call *call)
{
	return xnnd_shape_span(&call->out[0].shape, 0, 2);
}

static struct xnnd_range find_reach(const struct xnnd_call *call, uint32_t input, struct xnnd_range rows)
{
	const struct xnnd_pool_params *params = call->params;

	return xnnd_reach_window(&call->in[input], &params->window, (size_t)call->out[0].shape.dims[1], rows);
}

static void run_band(const struct xnnd_call *call, size_t thread XNND_UNUSED, struct xnnd_range rows)
{
	pool_rows(call, &(struct xnnd_lines){ (size_t)call->out[0].shape.dims[2], 1, rows.begin, rows.end, 0, 1 });
}

const struct xnnd_op xnnd_op_pool = {
	.name = "pool",
	.min_inputs = 1,
	.max_inputs = 1,
	.flags = XNND_OP_WIDENS,
	.params_size = sizeof(struct xnnd_pool_params),
	.infer = infer_pool,
	.simplify = simplify_pool,
	.prepare = prepare_pool,
	.kernel = run_pool,
	.rows = &(const struct xnnd_row_op){ count_rows, find_reach, run_band },
	.flops = flops_pool,
};

/* Gives @to_axis of @to the numbers of @axis, with the padding that ceil_mode needs. Returns how much that added. */
static int64_t take_axis(struct xnnd_window *to, int to_axis, const struct xnnd_pool_options *options, int axis,
			 int64_t length)
{
	const struct xnnd_window *from = &options->window;
	int64_t next = xnnd_window_positions(from, axis, length) * from->stride[axis] - from->before[axis];
	int64_t added = next + xnnd_window_extent(from, axis) - (length + from->after[axis]);

	if (!options->ceil_mode || next >= length || added >= from->stride[axis])
		added = 0;
	to->size[to_axis] = from->size[axis];
	to->stride[to_axis] = from->stride[axis];
	to->dilation[to_axis] = from->dilation[axis];
	to->before[to_axis] = from->before[axis];
	to->after[to_axis] = from->after[axis] + added;
	/* In that mode, no last window starts in the padding after the input. */
	if (options->ceil_mode && next - from->stride[axis] >= length)
		to->after[to_axis] = XNND_MAX(from->after[axis] - from->stride[axis], 0);
	return added;
}

/* Returns the number of spatial axes, or 0 after a failure. */
static int count_spatial_axes(struct xnnd_builder *b, uint32_t x, const struct xnnd_window *window)
{
	int n_axes = xnnd_build_rank(b, x) - 2;

	if (n_axes < 1 || n_axes > XNND_MAX_SPATIAL)
		xnnd_build_fail(b, n_axes < 1 ? -EINVAL : -ENOTSUP, "pool: %s does not have one to three spatial axes",
				xnnd_shape_text(xnnd_build_shape(b, x)).text);
	else if (!xnnd_window_is_valid(window, n_axes))
		xnnd_build_fail(b, -EINVAL, "pool: a size, stride, dilation or padding is out of range");
	return xnnd_build_ok(b) ? n_axes : 0;
}

/* Pools @n_axes, one or two, from spatial axis @first of a channels-last @x. */
static uint32_t build_plane(struct xnnd_builder *b, uint32_t x, const struct xnnd_pool_options *options, int first,
			    int n_axes)
{
	struct xnnd_shape shape = *xnnd_build_shape(b, x);
	struct xnnd_lines lines = xnnd_lines_of(&shape, 1 + first, first + n_axes);
	struct xnnd_shape plane = XNND_SHAPE((int64_t)lines.end, 1, 1, (int64_t)lines.inner);
	struct xnnd_pool_params params = { .window = xnnd_window_unit(), .fn = options->fn };

	for (int to = 2 - n_axes, axis = first; to < 2; to++, axis++) {
		plane.dims[1 + to] = shape.dims[1 + axis];
		params.uncounted[to] = take_axis(&params.window, to, options, axis, shape.dims[1 + axis]);
	}
	x = XNND_BUILD(b, &xnnd_op_pool, &params, xnnd_build_reshape(b, x, &plane));
	for (int to = 2 - n_axes, axis = first; to < 2; to++, axis++)
		shape.dims[1 + axis] = xnnd_build_shape(b, x)->dims[1 + to];
	return xnnd_build_reshape(b, x, &shape);
}

uint32_t xnnd_build_pool(struct xnnd_builder *b, uint32_t x, const struct xnnd_pool_options *options)
{
	int n_axes = count_spatial_axes(b, x, &options->window);

	if (!n_axes)
		return XNND_NO_VALUE;
	if (options->channels_first)
		x = xnnd_build_move_axis(b, x, 1, n_axes + 1);
	x = build_plane(b, x, options, 0, XNND_MIN(n_axes, 2));
	if (n_axes == 3)
		x = build_plane(b, x, options, 2, 1);
	return options->channels_first ? xnnd_build_move_axis(b, x, n_axes + 1, 1) : x;
}

/* Its node is channels first, with three spatial axes. */
static int infer_pool_positions(const struct xnnd_call *call, struct xnnd_tensor *out, struct xnnd_error *err)
{
	*out = (struct xnnd_tensor){ XNND_I64, call->in[0].shape, NULL };
	return infer_positions(call->params, 2, 3, &out->shape, err);
}

/* The first of equals, or -1 if the window covers only padding. */
static int64_t find_maximum(const struct xnnd_call *call, size_t plane, const struct cover *covers)
{
	const struct xnnd_window *window = call->params;
	const struct xnnd_shape *shape = &call->in[0].shape;
	size_t first = plane * xnnd_shape_span(shape, 2, 5), taps = covers[0].count * covers[1].count * covers[2].count;
	int64_t position = -1;
	uint64_t best = 0;

	for (size_t tap = 0; tap < taps; tap++) {
		size_t at = 0, step = 1, rest = tap;

		for (int axis = 2; axis >= 0; step *= (size_t)shape->dims[2 + axis--]) {
			at += (covers[axis].first + rest % covers[axis].count * (size_t)window->dilation[axis]) * step;
			rest /= covers[axis].count;
		}

		uint64_t key = xnnd_order_key(call->in[0].dtype, call->src[0], first + at);

		if (position < 0 || key > best) {
			best = key;
			position = (int64_t)at;
		}
	}
	return position;
}

static const char *run_pool_positions(const struct xnnd_call *call)
{
	const struct xnnd_shape *out = &call->out[0].shape;
	size_t count = xnnd_shape_count(out);

	for (size_t i = 0; i < count; i++) {
		struct cover covers[3];
		size_t rest = i;

		for (int axis = 2; axis >= 0; rest /= (size_t)out->dims[2 + axis--])
			covers[axis] = cover_of(call->params, axis, rest % (size_t)out->dims[2 + axis],
						call->in[0].shape.dims[2 + axis], 0);
		((int64_t *)call->dst[0])[i] = find_maximum(call, rest, covers);
	}
	return NULL;
}

static uint64_t flops_pool_positions(const struct xnnd_call *call)
{
	return count_taps(call, call->params, 2, 3);
}

static const struct xnnd_op op_pool_positions = {
	.name = "pool_positions",
	.min_inputs = 1,
	.max_inputs = 1,
	.flags = XNND_OP_WIDENS,
	.params_size = sizeof(struct xnnd_window),
	.infer = infer_pool_positions,
	.kernel = run_pool_positions,
	.flops = flops_pool_positions,
};

uint32_t xnnd_build_pool_positions(struct xnnd_builder *b, uint32_t x, const struct xnnd_pool_options *options)
{
	int n_axes = count_spatial_axes(b, x, &options->window);
	struct xnnd_shape shape = *xnnd_build_shape(b, x), volume = XNND_SHAPE(shape.dims[0], shape.dims[1], 1, 1, 1);
	struct xnnd_window window = xnnd_window_unit();

	if (options->fn != XNND_POOL_MAX || !options->channels_first)
		return xnnd_build_fail(b, -EINVAL, "pool: only channels-first maximum pooling has positions");
	for (int axis = 0; axis < n_axes; axis++) {
		volume.dims[2 + axis] = shape.dims[2 + axis];
		take_axis(&window, axis, options, axis, shape.dims[2 + axis]);
	}
	x = XNND_BUILD(b, &op_pool_positions, &window, xnnd_build_reshape(b, x, &volume));
	for (int axis = 0; axis < n_axes; axis++)
		shape.dims[2 + axis] = xnnd_build_shape(b, x)->dims[2 + axis];
	return xnnd_build_reshape(b, x, &shape);
}

/*
 * Windows of unequal lengths along one axis. The shorter ones repeat their last element, and share its weight:
 * a weight of 0 would turn an infinity into NaN.
 */
static uint32_t build_uneven_pool(struct xnnd_builder *b, enum xnnd_pool_fn fn, uint32_t x, int axis, int64_t size)
{
	int64_t length = xnnd_build_shape(b, x)->dims[axis], taps = XNND_MIN(length / size + 2, length);
	struct xnnd_taps table;

	if (!xnnd_taps_init(b, &table, size, taps))
		return XNND_NO_VALUE;
	for (int64_t i = 0; i < size; i++) {
		int64_t begin = i * length / size, end = XNND_DIV_UP((i + 1) * length, size);
		int64_t n_repeats = taps - (end - begin) + 1;

		for (int64_t tap = 0; tap < taps; tap++) {
			table.positions[i * taps + tap] = (int32_t)XNND_MIN(begin + tap, end - 1);
			table.weights[i * taps + tap] =
				1 / (double)(end - begin) / (double)(begin + tap < end - 1 ? 1 : n_repeats);
		}
	}
	if (fn != XNND_POOL_MAX)
		return xnnd_build_resample(b, x, axis, &table);
	x = xnnd_build_gather(b, x, xnnd_build_constant(b, XNND_I32, &table.shape, table.positions), axis, 0);
	return xnnd_build_reduce(b, XNND_REDUCE_MAX, x, 2u << axis, false);
}

uint32_t xnnd_build_adaptive_pool(struct xnnd_builder *b, enum xnnd_pool_fn fn, uint32_t x, const int64_t *sizes)
{
	struct xnnd_pool_options even = { fn, xnnd_window_unit(), true, false };
	int n_axes = count_spatial_axes(b, x, &even.window);
	struct xnnd_shape shape = *xnnd_build_shape(b, x);

	for (int axis = 0; axis < n_axes; axis++) {
		int64_t length = shape.dims[2 + axis], size = sizes[axis];

		if (size < 0 || size > XNND_MAX_ELEMENTS || !length)
			return xnnd_build_fail(b, -EINVAL, "pool: cannot pool %lld elements to %lld", (long long)length,
					       (long long)size);
		if (!size)
			x = xnnd_build_narrow(b, x, 2 + axis, 0, 0);
		else if (length % size)
			x = build_uneven_pool(b, fn, x, 2 + axis, size);
		else
			even.window.size[axis] = even.window.stride[axis] = length / size;
	}
	return xnnd_build_pool(b, x, &even);
}
