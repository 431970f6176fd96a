#include "lib/ops/copy.h"

#include <string.h>

#include "lib/kernels/transpose.h"

enum {
	FROM,
	TO
};

enum copy_kind {
	COPY_ROWS,	/* the innermost axis is dense on both sides */
	COPY_TRANSPOSE, /* elements of four bytes or one, whose second axis is dense in the source */
	COPY_ELEMENTS,
};

struct copy {
	enum copy_kind kind;
	size_t flat_bytes; /* if it is one run */
	struct xnnd_walk walk;
};

struct copy_setup {
	const struct xnnd_transpose_kernels *kernels;
	size_t element_size;
	uint32_t n_copies;
	struct copy copies[];
};

bool xnnd_view_is_dense(const struct xnnd_view *view, const struct xnnd_shape *shape)
{
	struct xnnd_view dense = xnnd_view_dense(shape, shape->rank);

	for (int i = 0; i < shape->rank; i++)
		if (shape->dims[i] > 1 && view->strides[i] != dense.strides[i])
			return false;
	return true;
}

static void swap_axes(struct xnnd_walk *walk, int a, int b)
{
	struct xnnd_walk_axis kept = walk->axes[a];

	walk->axes[a] = walk->axes[b];
	walk->axes[b] = kept;
	walk->n_planes = 1;
	for (int axis = 2; axis < walk->rank; axis++)
		walk->n_planes *= (size_t)walk->axes[axis].length;
}

static void plan_copy(struct copy *copy, const struct xnnd_piece *piece, size_t element_size)
{
	struct xnnd_shape shape = xnnd_shape_of_params(&piece->shape);
	struct xnnd_walk *walk = &copy->walk;
	const struct xnnd_walk_axis *inner = &walk->axes[0];

	xnnd_walk_init(walk, &shape, (struct xnnd_view[]){ piece->from, piece->to }, 2);
	if (!xnnd_shape_count(&shape)) {
		walk->n_planes = 0;
		return;
	}
	copy->kind = inner->length == 1 || (inner->strides[FROM] == 1 && inner->strides[TO] == 1) ? COPY_ROWS
												  : COPY_ELEMENTS;
	if (copy->kind == COPY_ROWS && walk->axes[1].length == 1)
		copy->flat_bytes = (size_t)inner->length * element_size;
	for (int axis = 1; copy->kind == COPY_ELEMENTS && axis < walk->rank; axis++) {
		if ((element_size == 4 || element_size == 1) && inner->strides[TO] == 1 &&
		    walk->axes[axis].strides[FROM] == 1) {
			swap_axes(walk, 1, axis);
			copy->kind = COPY_TRANSPOSE;
		}
	}
	/* The kernels' own loop should be a long one. */
	int looped = copy->kind == COPY_ROWS;

	for (int axis = looped + 1; copy->kind != COPY_TRANSPOSE && axis < walk->rank; axis++)
		if (walk->axes[looped].length < 8 && walk->axes[axis].length > walk->axes[looped].length)
			swap_axes(walk, looped, axis);
}

int xnnd_copy_prepare(const struct xnnd_call *call, const struct xnnd_piece *pieces, uint32_t n_pieces,
		      struct xnnd_prepared *prepared)
{
	struct copy_setup *s = xnnd_region_alloc(prepared->region, 1, sizeof(*s) + n_pieces * sizeof(struct copy));

	if (!s)
		return -ENOMEM;
	s->kernels = xnnd_transpose_kernels();
	s->element_size = xnnd_dtype_size(call->out[0].dtype);
	s->n_copies = n_pieces;
	for (uint32_t i = 0; i < n_pieces; i++)
		plan_copy(&s->copies[i], &pieces[i], s->element_size);
	prepared->setup = s;
	return 0;
}

static void copy_plane(const struct copy_setup *s, const struct copy *copy, char *to, const char *from)
{
	const struct xnnd_walk_axis *across = &copy->walk.axes[0], *down = &copy->walk.axes[1];
	size_t rows = (size_t)down->length, columns = (size_t)across->length;
	int64_t size = (int64_t)s->element_size;

	if (copy->kind == COPY_ROWS)
		s->kernels->rows(to, from, rows, columns * s->element_size, down->strides[TO] * size,
				 down->strides[FROM] * size);
	else if (copy->kind == COPY_TRANSPOSE)
		(size == 1 ? s->kernels->bytes : s->kernels->words)(to, from, rows, columns, down->strides[TO],
								    across->strides[FROM]);
	else
		for (int64_t row = 0; row < down->length; row++)
			s->kernels->rows(to + row * down->strides[TO] * size, from + row * down->strides[FROM] * size,
					 columns, s->element_size, across->strides[TO] * size,
					 across->strides[FROM] * size);
}

const char *xnnd_copy_run(const struct xnnd_call *call)
{
	const struct copy_setup *s = call->setup;
	int64_t size = (int64_t)s->element_size, offsets[XNND_WALK_OPERANDS];

	for (uint32_t i = 0; i < s->n_copies; i++) {
		const struct copy *copy = &s->copies[i];

		for (size_t plane = 0; plane < copy->walk.n_planes; plane++) {
			xnnd_walk_locate(&copy->walk, plane, offsets);

			const char *from = (const char *)call->src[i] + offsets[FROM] * size;
			char *to = (char *)call->dst[0] + offsets[TO] * size;

			if (!copy->flat_bytes)
				copy_plane(s, copy, to, from);
			else if (to != from) /* else its maker wrote it in place */
				memcpy(to, from, copy->flat_bytes);
		}
	}
	return NULL;
}
