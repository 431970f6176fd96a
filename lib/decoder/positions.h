/*
 * positions.h: turns a constant that differs between two samples, such as a rotation's angles or a row of a table of
 * positions, into nodes that compute it from the length of the past.
 */
#pragma once

#include "lib/decoder/sample.h"

struct xnnd_positions {
	struct xnnd_builder *b;
	struct xnnd_sample *far, *near; /* the first stands at the end of the context */
	uint32_t *map;			/* for each constant of @far that a node makes, its copy in @b */
	uint32_t n_past;		/* in @b: an int64 scalar */

	/* private: for each constant of @far, its last twin and what came of that */
	struct xnnd_position_memo {
		uint32_t twin, result;
	} *memos;
};

/* Allocates the map and copies the constants into it. False if the builder has failed. */
bool xnnd_positions_init(struct xnnd_positions *p);
/* What is @constant in the far sample and @twin in the near one. XNND_NO_VALUE if there is no telling. */
uint32_t xnnd_positions_relate(struct xnnd_positions *p, uint32_t constant, uint32_t twin);

/* True if the nodes have one operator and equal parameters. */
bool xnnd_nodes_are_alike(const struct xnnd_node *a, const struct xnnd_node *b);
