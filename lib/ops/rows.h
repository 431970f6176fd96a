/*
 * rows.h: computing some rows of a result alone, so that the runtime can take several steps down an image together.
 *
 * What a row is, each operator decides. The rows of a result are equally large, and follow each other in memory.
 */
#pragma once

#include "lib/ops/walk.h"
#include "lib/ops/window.h"

struct xnnd_range {
	size_t begin, end;
};

/* The hooks get a prepared call, and at least one row. */
struct xnnd_row_op {
	/* The rows of the only result, or 0 if this node cannot be computed in parts. */
	size_t (*count)(const struct xnnd_call *call);
	/*
	 * The bytes of a present @input that @rows depend on, or more; fewer rows never reach further. It may be empty.
	 * What lies outside may be loaded as a tensor's tail may, but holds anything.
	 */
	struct xnnd_range (*reach)(const struct xnnd_call *call, uint32_t input, struct xnnd_range rows);
	/*
	 * RT-safe. Writes @rows and nothing else, with the scratch of @thread. The call has no threads. Its tensors are
	 * addressed as if they were whole, though only the reach of each input may exist.
	 */
	void (*run)(const struct xnnd_call *call, size_t thread, struct xnnd_range rows);
};

/* The usual rows: those of all images, channels last. In other shapes, the positions of all axes but the last. */
size_t xnnd_count_rows(const struct xnnd_shape *shape);

/* Reaches, for an input that is read whole; and for one with a row for each of the result's @n_rows. */
struct xnnd_range xnnd_reach_all(const struct xnnd_tensor *input);
struct xnnd_range xnnd_reach_alike(const struct xnnd_tensor *input, size_t n_rows, struct xnnd_range rows);
/* For images, channels last, under a @window that has @height positions down each. Rows count through all images. */
struct xnnd_range xnnd_reach_window(const struct xnnd_tensor *input, const struct xnnd_window *window, size_t height,
				    struct xnnd_range rows);
/* For a @view of @input as @shape, of whose elements those in @positions are read, counted in row-major order. */
struct xnnd_range xnnd_reach_view(const struct xnnd_tensor *input, const struct xnnd_shape *shape,
				  const struct xnnd_view *view, struct xnnd_range positions);

/*
 * Of an operator that takes [outer, length, inner] to [outer, size, inner]: the @taps positions that each of the
 * @size is made from. A row is one position of the result's first two axes.
 */
struct xnnd_row_table {
	const uint32_t *positions;
	size_t length, size, taps, inner_bytes;
};

/* True if the taps are in order, and never step back from one row to the next. Only such a table has a reach. */
bool xnnd_row_table_ascends(const struct xnnd_row_table *table);
struct xnnd_range xnnd_reach_table(const struct xnnd_row_table *table, struct xnnd_range rows);
