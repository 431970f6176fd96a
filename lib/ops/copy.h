/* copy.h: strided copies. Transposes, slices, broadcasts and concatenations all run as these. */
#pragma once

#include "lib/ops/movement.h"
#include "lib/ops/walk.h"

/* A box of an input, and where it goes in the result. */
struct xnnd_piece {
	struct xnnd_shape_params shape;
	struct xnnd_view from, to;
};

/* With a piece for each of the call's first @n_pieces inputs. Borrows @pieces for as long as the plan lives. */
int xnnd_copy_prepare(const struct xnnd_call *call, const struct xnnd_piece *pieces, uint32_t n_pieces,
		      struct xnnd_prepared *prepared);
const char *xnnd_copy_run(const struct xnnd_call *call);
extern const struct xnnd_row_op xnnd_copy_rows;
/* True if @view lays @shape out in row-major order without gaps. */
bool xnnd_view_is_dense(const struct xnnd_view *view, const struct xnnd_shape *shape);

/* Turns @view, of the input of a transpose, slice or broadcast, into the view of its output. */
struct xnnd_view xnnd_movement_view(const struct xnnd_op *op, const void *params, const struct xnnd_shape *in,
				    const struct xnnd_shape *out, const struct xnnd_view *view);
/* Gives a view of @old as one of @new, which has as many elements. False if no strides can say that. */
bool xnnd_view_reshape(struct xnnd_view *view, const struct xnnd_shape *old, const struct xnnd_shape *new);

enum xnnd_trace_flag {
	/* Go only as far as leaves the innermost axis that is longer than 1 with a stride of 0 or 1. */
	XNND_TRACE_DENSE_ROWS = 1 << 0,
	/* Follow constants too, which are otherwise left to be folded. */
	XNND_TRACE_CONSTANTS = 1 << 1,
};

/* True for a transpose, a slice, a broadcast, and a gather that only repeats. */
bool xnnd_node_is_strided(const struct xnnd_graph *graph, const struct xnnd_node *node);
/*
 * Follows @value back through those and reshapes for as long as one view can say where its elements are. Returns the
 * tensor that they are in.
 */
uint32_t xnnd_trace_view(const struct xnnd_graph *graph, uint32_t value, unsigned flags, struct xnnd_view *view);
/* The same for a copy of @value to the view @to. It gets further, since the piece may split an axis in several. */
uint32_t xnnd_trace_piece(const struct xnnd_graph *graph, uint32_t value, const struct xnnd_view *to,
			  struct xnnd_piece *piece);
/*
 * The concatenation of @parts, which has @shape, as one copy from the tensors that they are views of.
 * @parts belong to @old, and @map gives its values' ids in @b.
 */
uint32_t xnnd_build_assemble(struct xnnd_builder *b, const struct xnnd_graph *old, uint32_t *map, const uint32_t *parts,
			     uint32_t n_parts, int axis, const struct xnnd_shape *shape);
