/* trace.c: follows a tensor back through the nodes that only move its elements, to where they lie. */
#include "lib/ops/copy.h"
#include "lib/ops/index.h"

#define MAX_TRACED 16
#define MIN_RUN 8 /* elements; a copy is slow on shorter runs */

/* A view in which an axis may be the product of several factors, each with a stride of its own. */
struct factors {
	int64_t offset;
	int n; /* past XNND_MAX_RANK if there was no room */
	struct factor {
		int axis;
		int64_t length, stride;
	} at[XNND_MAX_RANK]; /* in row-major order, without those of length 1 */
};

static void add_factor(struct factors *f, int axis, int64_t length, int64_t stride)
{
	if (length == 1 || f->n > XNND_MAX_RANK)
		return;
	if (f->n && f->at[f->n - 1].axis == axis && f->at[f->n - 1].stride == length * stride)
		length *= f->at[--f->n].length;
	if (f->n < XNND_MAX_RANK)
		f->at[f->n] = (struct factor){ axis, length, stride };
	f->n++;
}

static struct factors dense_factors(const struct xnnd_shape *shape)
{
	struct xnnd_view view = xnnd_view_dense(shape, shape->rank);
	struct factors f = { 0 };

	for (int axis = 0; axis < shape->rank; axis++)
		add_factor(&f, axis, shape->dims[axis], view.strides[axis]);
	return f;
}

static void add_axis(struct factors *f, int axis, const struct factors *old, int old_axis)
{
	for (const struct factor *factor = old->at; factor < old->at + old->n; factor++)
		if (factor->axis == old_axis)
			add_factor(f, axis, factor->length, factor->stride);
}

static bool add_reshaped(struct factors *f, const struct factors *old, const struct xnnd_shape *shape)
{
	struct factors runs = { 0 };
	struct factor *run = runs.at;

	for (int i = 0; i < old->n; i++)
		add_factor(&runs, 0, old->at[i].length, old->at[i].stride);
	for (int axis = 0; axis < shape->rank; axis++) {
		for (int64_t left = shape->dims[axis]; left > 1;) {
			int64_t taken = XNND_MIN(left, run->length);

			if (left % taken || run->length % taken)
				return false;
			left /= taken;
			run->length /= taken;
			add_factor(f, axis, taken, run->stride * run->length);
			run += run->length == 1;
		}
	}
	return true;
}

/* A slice may cut only the outermost of an axis's factors. */
static bool add_sliced(struct factors *f, const struct factors *old, int axis, int64_t length,
		       const struct xnnd_slice_params *p)
{
	struct factors own = { 0 };

	add_axis(&own, axis, old, axis);
	if (!own.n)
		return true;

	int64_t inner = length / own.at[0].length;
	int64_t step = p->count[axis] > 1 ? p->step[axis] : 1;

	if (inner > 1 && (step != 1 || p->start[axis] % inner || p->count[axis] % inner))
		return false;
	f->offset += p->start[axis] / inner * own.at[0].stride;
	own.at[0].length = p->count[axis] / inner;
	own.at[0].stride *= step;
	add_axis(f, axis, &own, axis);
	return true;
}

/* Turns the factors of @node's input into those of its output. */
static bool advance(const struct xnnd_graph *graph, const struct xnnd_node *node, struct factors *f)
{
	const struct xnnd_shape *in = &graph->values[node->inputs[0]]->shape;
	const struct xnnd_shape *out = &graph->values[node->outputs[0]]->shape;
	const struct factors old = *f;

	f->n = 0;
	if (node->op == &xnnd_op_reshape)
		return add_reshaped(f, &old, out) && f->n <= XNND_MAX_RANK;
	for (int axis = 0; axis < out->rank; axis++) {
		int old_axis = axis - (out->rank - in->rank);

		if (node->op == &xnnd_op_transpose) {
			add_axis(f, axis, &old, ((const struct xnnd_transpose_params *)node->params)->perm[axis]);
		} else if (node->op == &xnnd_op_slice) {
			if (!add_sliced(f, &old, axis, in->dims[axis], node->params))
				return false;
		} else { /* it repeats each element */
			add_axis(f, axis, &old, old_axis);
			add_factor(f, axis, out->dims[axis] / (old_axis < 0 ? 1 : in->dims[old_axis]), 0);
		}
	}
	return f->n <= XNND_MAX_RANK;
}

/* True for a gather that takes each position in turn, all equally often: enlarging to the nearest pixel. */
static bool is_repetition(const struct xnnd_graph *graph, const struct xnnd_node *gather)
{
	const struct xnnd_index_params *p = gather->params;
	const struct xnnd_shape *shape = &graph->values[gather->inputs[0]]->shape;
	const struct xnnd_value *indices = graph->values[gather->inputs[1]];
	int64_t length = shape->dims[p->axis];

	if (shape->rank == XNND_MAX_RANK) /* there might be no room for one more factor */
		return false;
	if (p->batch_dims || !indices->is_constant || !indices->data || indices->shape.rank != 1 || !length ||
	    indices->shape.dims[0] % length || xnnd_shape_span(shape, p->axis + 1, shape->rank) < MIN_RUN)
		return false;
	for (int64_t i = 0; i < indices->shape.dims[0]; i++)
		if (xnnd_element_get_int(indices->dtype, indices->data, (size_t)i) !=
		    i / (indices->shape.dims[0] / length))
			return false;
	return true;
}

bool xnnd_node_is_strided(const struct xnnd_graph *graph, const struct xnnd_node *node)
{
	if (node->op == &xnnd_op_gather)
		return xnnd_shape_count(&graph->values[node->outputs[0]]->shape) && is_repetition(graph, node);
	return node->op == &xnnd_op_transpose || node->op == &xnnd_op_slice || node->op == &xnnd_op_broadcast;
}

static bool has_one_stride_an_axis(const struct factors *f)
{
	for (int i = 1; i < f->n; i++)
		if (f->at[i].axis == f->at[i - 1].axis)
			return false;
	return true;
}

static bool has_dense_rows(const struct factors *f)
{
	return !f->n || f->at[f->n - 1].stride == 0 || f->at[f->n - 1].stride == 1;
}

static uint32_t trace(const struct xnnd_graph *graph, uint32_t value, unsigned flags, bool may_split, struct factors *f)
{
	const struct xnnd_shape *shape = &graph->values[value]->shape;
	const struct xnnd_node *node = xnnd_shape_count(shape) ? graph->values[value]->producer : NULL;
	bool is_folded = graph->values[value]->is_constant && !(flags & XNND_TRACE_CONSTANTS);
	const struct xnnd_node *path[MAX_TRACED];
	int length = 0;

	/* A constant is folded instead, unless that would blow it up. */
	while (length < MAX_TRACED && node && (node->op == &xnnd_op_reshape || xnnd_node_is_strided(graph, node)) &&
	       (!is_folded || node->op == &xnnd_op_broadcast)) {
		path[length++] = node;
		node = graph->values[node->inputs[0]]->producer;
	}
	for (; length > 0; length--) {
		uint32_t source = path[length - 1]->inputs[0];
		int left = length;

		*f = dense_factors(&graph->values[source]->shape);
		while (left > 0 && advance(graph, path[left - 1], f))
			left--;
		if (left == 0 && (may_split || has_one_stride_an_axis(f)) &&
		    (!(flags & XNND_TRACE_DENSE_ROWS) || has_dense_rows(f)))
			return source;
	}
	*f = dense_factors(shape);
	return value;
}

uint32_t xnnd_trace_view(const struct xnnd_graph *graph, uint32_t value, unsigned flags, struct xnnd_view *view)
{
	struct factors f;
	uint32_t source = trace(graph, value, flags, false, &f);

	*view = (struct xnnd_view){ .offset = f.offset };
	for (int i = 0; i < f.n; i++)
		view->strides[f.at[i].axis] = f.at[i].stride;
	return source;
}

uint32_t xnnd_trace_piece(const struct xnnd_graph *graph, uint32_t value, const struct xnnd_view *to,
			  struct xnnd_piece *piece)
{
	struct factors f;
	uint32_t source = trace(graph, value, 0, true, &f);
	struct xnnd_view next = *to; /* the stride of each axis's next factor, from the innermost out */

	/* A few scattered elements at a time are slower than two copies, as for one half of shuffled channels. */
	if (!has_one_stride_an_axis(&f) && !has_dense_rows(&f) && f.at[f.n - 1].length < MIN_RUN) {
		struct factors whole;
		uint32_t nearer = trace(graph, value, 0, false, &whole);

		if (nearer != value) {
			source = nearer;
			f = whole;
		}
	}
	*piece = (struct xnnd_piece){ .shape.rank = f.n, .from.offset = f.offset, .to.offset = to->offset };
	for (int i = f.n - 1; i >= 0; i--) {
		piece->shape.dims[i] = f.at[i].length;
		piece->from.strides[i] = f.at[i].stride;
		piece->to.strides[i] = next.strides[f.at[i].axis];
		next.strides[f.at[i].axis] *= f.at[i].length;
	}
	return source;
}
