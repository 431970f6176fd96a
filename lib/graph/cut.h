/*
 * cut.h: parts what a builder has made into a stage, which can run now, and the rest, which was deferred (later.h).
 *
 * The rest is a graph like an importer's. Its inputs are the tensors that cross the cut, with concrete shapes, and
 * a few of them decide: the next stage is the rest, built with those as constants. The rest has a key, so two runs
 * that leave equal rests and decide alike share their next stage. That is also what closes a loop.
 */
#pragma once

#include "lib/graph/later.h"

#define XNND_NO_SLOT UINT32_MAX
/* In one run. A loop that is not unrolled takes one for each turn, and more if its body has stages of its own. */
#define XNND_MAX_STAGES 1000000
#define XNND_TURNS_REFUSAL "a loop is past the limit of a million turns"

/* Where an input of the rest comes from. The tensors that a stage is given lie in numbered slots. */
struct xnnd_carry {
	/* It is the tensor in this slot, or else output first_output of the stage. */
	uint32_t slot;
	uint32_t first_output;
	/* If not 0, it is the list in the slot, or a new one, with so many outputs appended. */
	uint32_t n_appended;
	size_t list_bytes; /* that the list will reach, if that is known; else 0 */
	bool decides;
};

/* A state whose next value a later stage makes. It became an input of the stage, and an output of the rest. */
struct xnnd_late_state {
	const struct xnnd_value *initial; /* a stored constant of the rest */
};

struct xnnd_cut {
	struct xnnd_graph *rest; /* its region holds the arrays. It has no nodes after the last stage. */
	uint64_t key;
	struct xnnd_carry *carries; /* for each input of the rest */
	uint32_t *slots;	    /* for each input of the stage */
	struct xnnd_late_state *late_states;
	uint32_t n_late_states;
	const char *asker;     /* the label of the first node that waits for a size, or NULL if only branches do */
	const char *unbounded; /* the label of a loop that only data can end, or NULL */
};

/* True if one of @results, a state or an effect waits for a later stage. */
bool xnnd_builder_has_rest(const struct xnnd_builder *b, const uint32_t *results, uint32_t n_results);
/*
 * Makes @results the outputs of the rest, and what the rest needs those of the builder's graph. The caller frees
 * cut->rest, also after a failure of the builder.
 */
void xnnd_builder_cut(struct xnnd_builder *b, const uint32_t *results, uint32_t n_results, struct xnnd_cut *cut);
/*
 * Builds the stage after @before through the empty builder @b, and cuts it. @data has an entry for each input of
 * the rest; only those that decide are read.
 */
void xnnd_builder_resume(struct xnnd_builder *b, const struct xnnd_cut *before, const void *const *data,
			 struct xnnd_cut *cut);
/* The key of that stage. RT-safe. */
uint64_t xnnd_cut_next_key(const struct xnnd_cut *cut, const void *const *data);

static inline bool xnnd_cut_is_last(const struct xnnd_cut *cut)
{
	return cut->rest->n_nodes == 0;
}
