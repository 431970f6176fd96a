#include "lib/ops/copy.h"

#include <string.h>

#include "lib/kernels/transpose.h"
#include "lib/ops/along.h"
#include "lib/ops/rows.h"

enum {
	FROM,
	TO
};

/* What is divided among threads. */
enum cut {
	COLUMNS,
	ROWS,
	PLANES,
	N_CUTS
};

enum copy_kind {
	COPY_RUN,	/* it is all one run */
	COPY_ROWS,	/* the innermost axis is dense on both sides */
	COPY_TRANSPOSE, /* elements of up to four bytes, whose second axis is dense in the source */
	COPY_ELEMENTS,
};

struct copy {
	enum copy_kind kind;
	enum cut cut;
	struct xnnd_walk walk;
};

struct copy_setup {
	const struct xnnd_transpose_kernels *kernels;
	size_t element_size, n_parts;
	const struct xnnd_piece *pieces;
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
	if (copy->kind == COPY_ROWS && walk->axes[1].length == 1) {
		copy->kind = COPY_RUN;
		return;
	}
	for (int axis = 1; copy->kind == COPY_ELEMENTS && axis < walk->rank; axis++) {
		if (element_size <= 4 && inner->strides[TO] == 1 && walk->axes[axis].strides[FROM] == 1) {
			swap_axes(walk, 1, axis);
			copy->kind = COPY_TRANSPOSE;
		}
	}
	/* In a pixel shuffle the transposes would be slivers, whose few columns are not even stored together. */
	bool is_sliver =
		copy->kind == COPY_TRANSPOSE && inner->length < 4 && walk->axes[1].strides[TO] > 2 * inner->length;

	for (int axis = 2; is_sliver && axis < walk->rank; axis++) {
		if (walk->axes[axis].length >= 8) {
			swap_axes(walk, 0, axis);
			copy->kind = COPY_ELEMENTS;
			return;
		}
	}
	/* The kernels' own loop should be a long one. */
	int looped = copy->kind == COPY_ROWS;

	for (int axis = looped + 1; copy->kind != COPY_TRANSPOSE && axis < walk->rank; axis++)
		if (walk->axes[looped].length < 8 && walk->axes[axis].length > walk->axes[looped].length)
			swap_axes(walk, looped, axis);
}

/* The outermost that is long enough; but of a transpose the longer side, which is an image's pixels. */
static enum cut choose_cut(const struct copy *copy, size_t n_parts)
{
	size_t columns = (size_t)copy->walk.axes[0].length, rows = (size_t)copy->walk.axes[1].length;

	if (copy->walk.n_planes >= n_parts)
		return PLANES;
	return rows >= columns || (copy->kind == COPY_ROWS && rows >= n_parts) ? ROWS : COLUMNS;
}

int xnnd_copy_prepare(const struct xnnd_call *call, const struct xnnd_piece *pieces, uint32_t n_pieces,
		      struct xnnd_prepared *prepared)
{
	struct copy_setup *s = xnnd_region_alloc(prepared->region, 1, sizeof(*s) + n_pieces * sizeof(struct copy));

	if (!s)
		return -ENOMEM;
	s->kernels = xnnd_transpose_kernels();
	s->element_size = xnnd_dtype_size(call->out[0].dtype);
	s->pieces = pieces;
	s->n_copies = n_pieces;
	s->n_parts = xnnd_count_parts(call, xnnd_shape_count(&call->out[0].shape) / 2);
	for (uint32_t i = 0; i < n_pieces; i++) {
		plan_copy(&s->copies[i], &pieces[i], s->element_size);
		s->copies[i].cut = choose_cut(&s->copies[i], s->n_parts);
	}
	prepared->setup = s;
	return 0;
}

/* Some planes of a copy, or some rows or columns of each. */
struct box {
	size_t first[N_CUTS], end[N_CUTS];
};

static void copy_plane(const struct copy_setup *s, const struct copy *copy, char *to, const char *from,
		       const struct box *box)
{
	const struct xnnd_walk_axis *across = &copy->walk.axes[0], *down = &copy->walk.axes[1];
	size_t rows = box->end[ROWS] - box->first[ROWS], columns = box->end[COLUMNS] - box->first[COLUMNS];
	int64_t size = (int64_t)s->element_size, top = (int64_t)box->first[ROWS], left = (int64_t)box->first[COLUMNS];

	from += (top * down->strides[FROM] + left * across->strides[FROM]) * size;
	to += (top * down->strides[TO] + left * across->strides[TO]) * size;
	if (copy->kind == COPY_RUN) {
		if (to != from) /* else its maker wrote it in place */
			memcpy(to, from, columns * s->element_size);
	} else if (copy->kind == COPY_ROWS) {
		s->kernels->rows(to, from, rows, columns * s->element_size, down->strides[TO] * size,
				 down->strides[FROM] * size);
	} else if (copy->kind == COPY_TRANSPOSE) {
		(size == 1   ? s->kernels->bytes
		 : size == 2 ? s->kernels->halves
			     : s->kernels->words)(to, from, rows, columns, down->strides[TO], across->strides[FROM]);
	} else {
		for (int64_t row = 0; row < (int64_t)rows; row++)
			s->kernels->rows(to + row * down->strides[TO] * size, from + row * down->strides[FROM] * size,
					 columns, s->element_size, across->strides[TO] * size,
					 across->strides[FROM] * size);
	}
}

static struct box whole_box(const struct copy *copy)
{
	return (struct box){ .end = { (size_t)copy->walk.axes[0].length, (size_t)copy->walk.axes[1].length,
				      copy->walk.n_planes } };
}

static void copy_box(const struct xnnd_call *call, uint32_t input, const struct copy *copy, const struct box *box)
{
	const struct copy_setup *s = call->setup;
	int64_t size = (int64_t)s->element_size, offsets[XNND_WALK_OPERANDS];

	for (size_t plane = box->first[PLANES]; plane < box->end[PLANES]; plane++) {
		xnnd_walk_locate(&copy->walk, plane, offsets);
		copy_plane(s, copy, (char *)call->dst[0] + offsets[TO] * size,
			   (const char *)call->src[input] + offsets[FROM] * size, box);
	}
}

/* Makes one of the parts of each copy. */
static void copy_part(const void *context, size_t thread XNND_UNUSED, size_t part)
{
	const struct xnnd_call *call = context;
	const struct copy_setup *s = call->setup;

	for (uint32_t i = 0; i < s->n_copies; i++) {
		const struct copy *copy = &s->copies[i];
		struct box box = whole_box(copy);

		if (s->n_parts > 1) {
			box.first[copy->cut] = box.end[copy->cut] * part / s->n_parts;
			box.end[copy->cut] = box.end[copy->cut] * (part + 1) / s->n_parts;
			if (box.first[copy->cut] == box.end[copy->cut])
				continue;
		}
		copy_box(call, i, copy, &box);
	}
}

const char *xnnd_copy_run(const struct xnnd_call *call)
{
	xnnd_call_tasks(call, copy_part, call, ((const struct copy_setup *)call->setup)->n_parts);
	return NULL;
}

/* The outermost that is longer than 1, or else the last. */
static int find_row_axis(const struct xnnd_piece *piece)
{
	int axis = 0;

	while (axis + 1 < piece->shape.rank && piece->shape.dims[axis] == 1)
		axis++;
	return axis;
}

static size_t common_divisor(size_t a, size_t b)
{
	return b ? common_divisor(b, a % b) : a;
}

/* The outermost axis of each piece must run through the whole result. A row is a few positions of each. */
static size_t count_rows(const struct xnnd_call *call)
{
	const struct copy_setup *s = call->setup;
	size_t n_rows = 0;

	for (uint32_t i = 0; i < s->n_copies; i++) {
		const struct xnnd_piece *piece = &s->pieces[i];
		int axis = find_row_axis(piece);

		if (!s->copies[i].walk.n_planes ||
		    piece->shape.dims[axis] * piece->to.strides[axis] != (int64_t)xnnd_shape_count(&call->out[0].shape))
			return 0;
		n_rows = common_divisor(n_rows, (size_t)piece->shape.dims[axis]);
	}
	return n_rows;
}

static struct xnnd_range find_reach(const struct xnnd_call *call, uint32_t input, struct xnnd_range rows)
{
	const struct copy_setup *s = call->setup;

	if (input >= s->n_copies)
		return xnnd_reach_all(&call->in[input]);

	struct xnnd_shape shape = xnnd_shape_of_params(&s->pieces[input].shape);
	size_t row_size = xnnd_shape_count(&shape) / count_rows(call);

	return xnnd_reach_view(&call->in[input], &shape, &s->pieces[input].from,
			       (struct xnnd_range){ rows.begin * row_size, rows.end * row_size });
}

static void run_band(const struct xnnd_call *call, size_t thread XNND_UNUSED, struct xnnd_range rows)
{
	const struct copy_setup *s = call->setup;
	int64_t n_rows = (int64_t)count_rows(call);

	for (uint32_t i = 0; i < s->n_copies; i++) {
		struct xnnd_piece piece = s->pieces[i];
		int axis = find_row_axis(&piece);
		int64_t per_row = piece.shape.dims[axis] / n_rows, first = (int64_t)rows.begin * per_row;
		struct copy copy;

		piece.shape.dims[axis] = (int64_t)rows.end * per_row - first;
		piece.from.offset += first * piece.from.strides[axis];
		piece.to.offset += first * piece.to.strides[axis];
		plan_copy(&copy, &piece, s->element_size);

		struct box box = whole_box(&copy);

		copy_box(call, i, &copy, &box);
	}
}

const struct xnnd_row_op xnnd_copy_rows = { count_rows, find_reach, run_band };
