/*
 * outline.h: makes a stretch of the program's nodes a graph of its own, for a branch or a loop's body.
 *
 * Instructions are always read into the program's graph, since a value that one branch reads first, such as a weight
 * or a buffer, may be read again after it. The copy is what runs; the originals stay, and nothing reads them.
 */
#pragma once

#include "lib/import/pte/container.h"

struct xnnd_pte_outline {
	uint32_t first_node; /* the stretch runs from here to the last node so far */
	const uint32_t *outputs;
	uint32_t n_outputs;
	/* Values from before the stretch that are to be the first inputs, whether or not it reads them. */
	const uint32_t *given;
	uint32_t n_given;

	/* Results */
	const struct xnnd_graph *graph;
	uint32_t *inputs; /* for each input of the graph, the program's value. It lasts as long as the import. */
};

/* After false, the import has failed. */
bool xnnd_pte_outline(struct xnnd_pte *pte, struct xnnd_pte_outline *outline);
