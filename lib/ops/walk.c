#include "lib/ops/walk.h"

struct xnnd_view xnnd_view_dense(const struct xnnd_shape *shape, int rank)
{
	struct xnnd_view view = { 0 };
	int64_t stride = 1;

	for (int i = shape->rank - 1; i >= 0; i--) {
		view.strides[i + rank - shape->rank] = shape->dims[i] == 1 ? 0 : stride;
		stride *= shape->dims[i];
	}
	return view;
}

static bool continues(const struct xnnd_walk *walk, const struct xnnd_view *views, int axis)
{
	const struct xnnd_walk_axis *inner = &walk->axes[walk->rank - 1];

	for (int i = 0; i < walk->n_operands; i++)
		if (views[i].strides[axis] != inner->strides[i] * inner->length)
			return false;
	return true;
}

void xnnd_walk_init(struct xnnd_walk *walk, const struct xnnd_shape *shape, const struct xnnd_view *views,
		    int n_operands)
{
	*walk = (struct xnnd_walk){ .n_operands = n_operands, .n_planes = 1 };
	for (int i = 0; i < n_operands; i++)
		walk->offsets[i] = views[i].offset;
	for (int axis = shape->rank - 1; axis >= 0; axis--) {
		if (shape->dims[axis] == 1)
			continue;
		if (walk->rank && continues(walk, views, axis)) {
			walk->axes[walk->rank - 1].length *= shape->dims[axis];
			continue;
		}
		walk->axes[walk->rank].length = shape->dims[axis];
		for (int i = 0; i < n_operands; i++)
			walk->axes[walk->rank].strides[i] = views[i].strides[axis];
		walk->rank++;
	}
	while (walk->rank < 2)
		walk->axes[walk->rank++].length = 1;
	for (int axis = 2; axis < walk->rank; axis++)
		walk->n_planes *= (size_t)walk->axes[axis].length;
}
