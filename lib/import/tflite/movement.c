/* movement.c: operators that cut, join, pad and reorder. */
#include "lib/ops/movement.h"
#include "lib/ops/counted.h"

#include <inttypes.h>

#include "lib/import/tflite/scope.h"
#include "lib/ops/elementwise.h"
#include "lib/ops/index.h"
#include "lib/ops/pad.h"

#define MAX_SLICE_ENTRIES (2 * XNND_MAX_RANK)
#define MIRRORED 1

static void expand_transpose(const struct tfl_call *c)
{
	int rank = xnnd_build_rank(c->b, c->in[0]), perm[XNND_MAX_RANK] = { 0 };
	int64_t axes[XNND_MAX_RANK];

	if (!xnnd_tfl_read_exactly(c, 1, axes, rank))
		return;
	for (int i = 0; i < rank; i++)
		perm[i] = xnnd_build_axis(c->b, axes[i], rank);
	c->out[0] = xnnd_build_transpose(c->b, c->in[0], perm);
}

static void expand_concatenation(const struct tfl_call *c)
{
	int rank = xnnd_build_rank(c->b, c->in[0]);
	bool stacks = c->node->op->variant || rank == 0;
	int axis = xnnd_build_axis(c->b, c->options->axis, rank + stacks);

	if (c->node->op->variant && (uint32_t)c->options->count != c->node->n_inputs)
		xnnd_build_fail(c->b, -EINVAL, "it has %u inputs, not %d", c->node->n_inputs, c->options->count);
	c->out[0] = (stacks ? xnnd_build_stack : xnnd_build_concat)(c->b, c->in, c->node->n_inputs, axis);
}

/* Cuts @x into the outputs. One of @sizes may be -1, for the rest; without @sizes, the parts are equal. */
static void split(const struct tfl_call *c, uint32_t x, int axis, const int64_t *sizes)
{
	uint32_t n = c->node->n_outputs;
	int64_t length = xnnd_build_shape(c->b, x)->dims[axis], rest = length;
	int64_t *lengths = xnnd_build_alloc(c->b, n, sizeof(*lengths));

	if (!n || (uint32_t)c->options->count != n)
		xnnd_build_fail(c->b, -EINVAL, "it has %u outputs, not %d", n, c->options->count);
	for (uint32_t k = 0; sizes && k < n; k++)
		rest -= sizes[k] == -1 ? 0 : sizes[k];
	for (uint32_t k = 0; lengths && k < n; k++)
		lengths[k] = !sizes ? length / n : sizes[k] == -1 ? rest : sizes[k];
	xnnd_build_split(c->b, x, axis, lengths, n, c->out);
}

static void expand_split(const struct tfl_call *c)
{
	split(c, c->in[1], xnnd_build_axis(c->b, xnnd_tfl_read_int(c, 0), xnnd_build_rank(c->b, c->in[1])), NULL);
}

static void expand_split_v(const struct tfl_call *c)
{
	int64_t *sizes = xnnd_build_alloc(c->b, c->node->n_outputs, sizeof(*sizes));

	if (sizes && xnnd_tfl_read_exactly(c, 1, sizes, (int)c->node->n_outputs))
		split(c, c->in[0], xnnd_build_axis(c->b, xnnd_tfl_read_int(c, 2), xnnd_build_rank(c->b, c->in[0])),
		      sizes);
}

static void expand_unpack(const struct tfl_call *c)
{
	int axis = xnnd_build_axis(c->b, c->options->axis, xnnd_build_rank(c->b, c->in[0]));

	split(c, c->in[0], axis, NULL);
	for (uint32_t k = 0; k < c->node->n_outputs; k++)
		c->out[k] = xnnd_build_squeeze(c->b, c->out[k], axis);
}

/* For a start that is only known at run time. A position outside the axis is a fault in the data. */
static uint32_t slice_anywhere(const struct tfl_call *c, const struct xnnd_shape *shape, const int64_t *sizes)
{
	struct xnnd_builder *b = c->b;
	uint32_t x = c->in[0], starts = xnnd_build_reshape(b, c->in[1], &XNND_SHAPE(shape->rank));

	starts = xnnd_build_cast(b, starts, XNND_I64);
	for (int axis = 0; axis < shape->rank; axis++) {
		if (sizes[axis] == shape->dims[axis])
			continue;

		uint32_t start = xnnd_build_narrow(b, starts, 0, axis, 1);
		uint32_t is_negative = xnnd_build_binary_scalar(b, XNND_LESS, start, 0);

		start = xnnd_build_select(b, is_negative, xnnd_build_scalar(b, XNND_I64, XNND_MAX_ELEMENTS), start);
		x = xnnd_build_gather(
			b, x, xnnd_build_binary(b, XNND_ADD, xnnd_build_iota(b, XNND_I64, sizes[axis], 0, 1), start),
			axis, 0);
	}
	return x;
}

static void expand_slice(const struct tfl_call *c)
{
	const struct xnnd_shape *shape = xnnd_build_shape(c->b, c->in[0]);
	struct xnnd_slice_params slice = { 0 };

	if (!xnnd_tfl_read_exactly(c, 2, slice.count, shape->rank))
		return;
	if (!xnnd_build_is_constant(c->b, c->in[1])) {
		c->out[0] = slice_anywhere(c, shape, slice.count);
		return;
	}
	xnnd_tfl_read_exactly(c, 1, slice.start, shape->rank);
	for (int axis = 0; axis < shape->rank; axis++) {
		slice.step[axis] = 1;
		if (slice.count[axis] == -1)
			slice.count[axis] = shape->dims[axis] - slice.start[axis];
	}
	c->out[0] = xnnd_build_slice(c->b, c->in[0], &slice);
}

/* If the file fixes every size, one plan serves all starts. */
static int import_slice(struct tfl_scope *scope, struct tfl_step *step)
{
	const struct tfl_tensor *sizes = step->node->inputs[2];
	size_t n = xnnd_shape_count(&sizes->default_shape);
	struct xnnd_reader r = xnnd_reader_of(sizes->data, n * sizeof(int32_t));
	bool is_fixed = sizes->data && sizes->dtype == XNND_I32 && n <= XNND_MAX_RANK;

	while (is_fixed && xnnd_reader_left(&r))
		is_fixed = xnnd_reader_i32(&r) >= 0;
	if (is_fixed)
		step->uses[1] = XNND_USE_DATA;
	return xnnd_tfl_add_node(scope, step);
}

/* The entries of x[...], as in Python. */
struct subscript {
	int n;
	int64_t begin[MAX_SLICE_ENTRIES], end[MAX_SLICE_ENTRIES], step[MAX_SLICE_ENTRIES];
};

static bool is_set(int32_t mask, int entry)
{
	return (uint32_t)mask >> entry & 1;
}

static int64_t clamp_position(int64_t position, int64_t length, int64_t step)
{
	position += position < 0 ? length : 0;
	return step > 0 ? XNND_MAX(XNND_MIN(position, length), 0) : XNND_MAX(XNND_MIN(position, length - 1), -1);
}

static void slice_axis(const struct tfl_call *c, const struct subscript *s, int entry, int axis,
		       struct xnnd_slice_params *slice)
{
	const struct tfl_options *o = c->options;
	int64_t length = slice->count[axis], step = s->step[entry], begin, end;

	if (!step) {
		xnnd_build_fail(c->b, -EINVAL, "a stride is 0");
		return;
	}
	begin = is_set(o->begin_mask, entry) ? (step > 0 ? 0 : length - 1)
					     : clamp_position(s->begin[entry], length, step);
	end = clamp_position(s->end[entry] + (o->end_is_offset ? begin : 0), length, step);
	if (is_set(o->end_mask, entry))
		end = step > 0 ? length : -1;
	if (is_set(o->shrink_mask, entry)) {
		step = 1;
		end = begin + 1;
	}
	slice->count[axis] = XNND_MAX((end - begin + step + (step > 0 ? -1 : 1)) / step, 0);
	slice->start[axis] = slice->count[axis] ? begin : 0;
	slice->step[axis] = step;
}

static void append_axis(struct xnnd_builder *b, struct xnnd_shape *shape, int64_t length)
{
	if (shape->rank < XNND_MAX_RANK)
		shape->dims[shape->rank++] = length;
	else
		xnnd_build_fail(b, -ENOTSUP, "the result has more than %d axes", XNND_MAX_RANK);
}

/* True if the entry gives one element, a new axis or whole axes, whatever its bounds are. */
static bool has_fixed_size(const struct tfl_options *o, int entry)
{
	return is_set((o->begin_mask & o->end_mask) | o->shrink_mask | o->new_axis_mask | o->ellipsis_mask, entry);
}

/* Cuts @axis of @x, which may be pending, between the computed bounds of @entry. */
static uint32_t cut_by_data(const struct tfl_call *c, uint32_t x, int axis, int64_t length, int entry, int64_t step)
{
	uint32_t begin = xnnd_build_pick(c->b, c->in[1], 0, entry);
	uint32_t end = xnnd_build_pick(c->b, c->in[2], 0, entry);

	if (is_set(c->options->begin_mask, entry))
		begin = xnnd_build_scalar(c->b, XNND_I64, step > 0 ? 0 : -1);
	if (is_set(c->options->end_mask, entry))
		end = xnnd_build_scalar(c->b, XNND_I64, (double)(step > 0 ? length : -length - 1));
	return xnnd_build_computed_range(c->b, x, axis, length, begin, end, step);
}

static void expand_strided_slice(const struct tfl_call *c)
{
	const struct tfl_options *o = c->options;
	const struct xnnd_shape *from = xnnd_build_shape(c->b, c->in[0]);
	struct xnnd_slice_params slice = xnnd_slice_whole(from);
	struct xnnd_shape to = { 0 };
	struct subscript s = { 0 };
	bool is_constant = xnnd_build_is_constant(c->b, c->in[1]) && xnnd_build_is_constant(c->b, c->in[2]);
	uint32_t x = c->in[0];
	int axis = 0, n_spare = from->rank; /* the axes that no entry names */
	int cut_entries[XNND_MAX_RANK], cut_axes[XNND_MAX_RANK], n_cuts = 0;

	s.n = xnnd_tfl_read_list(c, 3, s.step, MAX_SLICE_ENTRIES);
	if (is_constant && (!xnnd_tfl_read_exactly(c, 1, s.begin, s.n) || !xnnd_tfl_read_exactly(c, 2, s.end, s.n)))
		return;
	for (int entry = 0; entry < s.n; entry++)
		n_spare -= !is_set(o->ellipsis_mask | o->new_axis_mask, entry);
	if (n_spare < 0)
		xnnd_build_fail(c->b, -EINVAL, "it slices more axes than %s has", xnnd_shape_text(from).text);
	for (int entry = 0; xnnd_build_ok(c->b) && entry <= s.n; entry++) {
		if (entry == s.n || is_set(o->ellipsis_mask, entry)) {
			for (; n_spare > 0; n_spare--)
				append_axis(c->b, &to, from->dims[axis++]);
		} else if (is_set(o->new_axis_mask, entry)) {
			append_axis(c->b, &to, 1);
		} else if (!is_constant && !has_fixed_size(o, entry)) {
			cut_entries[n_cuts] = entry;
			cut_axes[n_cuts++] = to.rank;
			append_axis(c->b, &to, from->dims[axis++]);
		} else {
			slice_axis(c, &s, entry, axis, &slice);
			if (!is_set(o->shrink_mask, entry))
				append_axis(c->b, &to, slice.count[axis]);
			else if (!is_constant &&
				 !is_set(o->begin_mask, entry)) /* the slice then takes element 0 of 1 */
				x = xnnd_build_gather(c->b, x, xnnd_build_narrow(c->b, c->in[1], 0, entry, 1), axis, 0);
			axis++;
		}
	}
	x = xnnd_build_reshape(c->b, xnnd_build_slice(c->b, x, &slice), &to);
	for (int i = 0; xnnd_build_ok(c->b) && i < n_cuts; i++)
		x = cut_by_data(c, x, cut_axes[i], to.dims[cut_axes[i]], cut_entries[i], s.step[cut_entries[i]]);
	c->out[0] = x;
}

/* One plan serves all positions: of x[:, i] with no stage, and of x[i:j] for each length. */
static int import_strided_slice(struct tfl_scope *scope, struct tfl_step *step)
{
	const struct tfl_options *o = &step->node->options;
	const struct tfl_tensor *steps = step->node->inputs[3];
	size_t n_entries = xnnd_shape_count(&steps->default_shape);
	bool has_steps = steps->data && n_entries <= MAX_SLICE_ENTRIES;
	bool is_fixed = has_steps;

	for (int entry = 0; is_fixed && (size_t)entry < n_entries; entry++)
		is_fixed = has_fixed_size(o, entry);
	if (is_fixed)
		step->uses[1] = step->uses[2] = XNND_USE_DATA;
	else if (has_steps && !o->end_is_offset)
		step->uses[1] = step->uses[2] = XNND_USE_DECIDES;
	return xnnd_tfl_add_node(scope, step);
}

static void expand_reverse(const struct tfl_call *c)
{
	c->out[0] = xnnd_build_flip(c->b, c->in[0], xnnd_tfl_read_axes(c, 1));
}

uint32_t xnnd_tfl_pad(const struct tfl_call *c, uint32_t x, const int64_t *amounts, int mode, uint32_t value)
{
	const struct tfl_tensor *y = c->node->outputs[0];
	struct xnnd_pad_params params = { .mode = mode };

	for (int axis = 0; axis < xnnd_build_rank(c->b, x); axis++) {
		params.before[axis] = *amounts++;
		params.after[axis] = *amounts++;
		if (params.before[axis] < 0 || params.after[axis] < 0)
			return xnnd_build_fail(c->b, -EINVAL, "the padding of axis %d is negative", axis);
	}
	if (!value && mode == XNND_PAD_CONSTANT && xnnd_tfl_is_quantized(y) && y->quantization.zero_point)
		value = xnnd_build_scalar(c->b, y->dtype, y->quantization.zero_point);
	return xnnd_build_pad(c->b, x, &params, value);
}

static void expand_pad(const struct tfl_call *c)
{
	int64_t amounts[2 * XNND_MAX_RANK];

	if (!xnnd_tfl_read_exactly(c, 1, amounts, 2 * xnnd_build_rank(c->b, c->in[0])))
		return;
	if (c->node->op->variant == MIRRORED)
		c->out[0] = xnnd_tfl_pad(c, c->in[0], amounts, c->options->mode ? XNND_PAD_SYMMETRIC : XNND_PAD_REFLECT,
					 XNND_NO_VALUE);
	else
		c->out[0] = xnnd_tfl_pad(c, c->in[0], amounts, XNND_PAD_CONSTANT, c->in[2]);
}

static void expand_tile(const struct tfl_call *c)
{
	int64_t repeats[XNND_MAX_RANK];

	if (xnnd_tfl_read_exactly(c, 1, repeats, xnnd_build_rank(c->b, c->in[0])))
		c->out[0] = xnnd_build_tile(c->b, c->in[0], repeats);
}

/* With the batch and the rows as one axis, and a block's row as another, both directions swap the same two axes. */
static void expand_depth_and_space(const struct tfl_call *c)
{
	static const int perm[] = { 0, 2, 1, 3 };
	const struct xnnd_shape *shape = xnnd_tfl_input_shape(c, 0, 4, 4);
	int64_t block = c->options->count;
	bool to_depth = c->node->op->variant;

	if (!shape)
		return;

	int64_t n = shape->dims[0], h = shape->dims[1], w = shape->dims[2], channels = shape->dims[3];

	if (block < 1 || (to_depth ? h % block || w % block : channels % (block * block)) || !xnnd_shape_count(shape)) {
		xnnd_build_fail(c->b, -EINVAL, "blocks of %" PRId64 " do not divide %s", block,
				xnnd_shape_text(shape).text);
		return;
	}

	struct xnnd_shape parts = to_depth ? XNND_SHAPE(n * h / block, block, w / block, block * channels)
					   : XNND_SHAPE(n * h, w, block, channels / block);
	struct xnnd_shape to = to_depth ? XNND_SHAPE(n, h / block, w / block, channels * block * block)
					: XNND_SHAPE(n, h * block, w * block, channels / block / block);

	c->out[0] = xnnd_build_reshape(
		c->b, xnnd_build_transpose(c->b, xnnd_build_reshape(c->b, c->in[0], &parts), perm), &to);
}

#define MOVES(name, function, least, most) TFL_OPERATOR(name, function, least, most), .treatment = TFL_MOVES

const struct tfl_operator xnnd_tfl_movement[] = {
	{ TFL_OPERATOR("CONCATENATION", expand_concatenation, 1, TFL_ANY), .treatment = TFL_ORDERED,
	  .ignores_scales = TFL_BIT(XNND_I16), .layout = TFL_LAYOUT(10, TFL_INT(axis), TFL_ACTIVATION) },
	{ MOVES("PACK", expand_concatenation, 1, TFL_ANY), .variant = true,
	  .layout = TFL_LAYOUT(59, TFL_INT(count), TFL_INT(axis)) },
	{ MOVES("UNPACK", expand_unpack, 1, 1), .n_outputs = TFL_ANY,
	  .layout = TFL_LAYOUT(64, TFL_INT(count), TFL_INT(axis)) },
	{ MOVES("SPLIT", expand_split, 2, 2), .n_outputs = TFL_ANY, .steers = TFL_BIT(0),
	  .layout = TFL_LAYOUT(35, TFL_INT(count)) },
	{ MOVES("SPLIT_V", expand_split_v, 3, 3), .n_outputs = TFL_ANY, .steers = TFL_BIT(1) | TFL_BIT(2),
	  .layout = TFL_LAYOUT(79, TFL_INT(count)) },
	{ MOVES("SLICE", expand_slice, 3, 3), .steers = TFL_BIT(1) | TFL_BIT(2), .import = import_slice },
	{ MOVES("STRIDED_SLICE", expand_strided_slice, 4, 4), .import = import_strided_slice,
	  .steers = TFL_BIT(1) | TFL_BIT(2) | TFL_BIT(3),
	  .layout = TFL_LAYOUT(32, TFL_INT(begin_mask), TFL_INT(end_mask), TFL_INT(ellipsis_mask),
			       TFL_INT(new_axis_mask), TFL_INT(shrink_mask), TFL_BOOL(end_is_offset)) },
	{ MOVES("TRANSPOSE", expand_transpose, 2, 2), .steers = TFL_BIT(1) },
	{ MOVES("REVERSE_V2", expand_reverse, 2, 2), .steers = TFL_BIT(1) },
	{ MOVES("PAD", expand_pad, 2, 3), .steers = TFL_BIT(1) },
	{ MOVES("PADV2", expand_pad, 2, 3), .steers = TFL_BIT(1) },
	{ MOVES("MIRROR_PAD", expand_pad, 2, 2), .steers = TFL_BIT(1), .variant = MIRRORED,
	  .layout = TFL_LAYOUT(77, TFL_ENUM(mode, 1)) },
	{ MOVES("TILE", expand_tile, 2, 2), .steers = TFL_BIT(1) },
	{ MOVES("DEPTH_TO_SPACE", expand_depth_and_space, 1, 1), .layout = TFL_LAYOUT(94, TFL_INT(count)) },
	{ MOVES("SPACE_TO_DEPTH", expand_depth_and_space, 1, 1), .variant = true,
	  .layout = TFL_LAYOUT(19, TFL_INT(count)) },
	{ 0 },
};
