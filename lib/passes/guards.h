/*
 * guards.h: where floats below the normal range matter.
 *
 * Arithmetic on denormals is slow, so a run flushes them to zero. That changes a value by less than 1.2e-38, which only
 * shows once a function magnifies it, as in log(max(x, 1e-38)) or x / (x + 1e-38).
 */
#pragma once

#include "lib/graph/builder.h"

/* True if a clamp to these bounds guards with a denormal. It must then stay a node of its own, to be found. */
bool xnnd_clamp_is_guard(float min, float max);

/*
 * For each node of @graph, whether it must keep denormals: it magnifies, it passes a denormal constant on, or it is
 * cheap and leads to one that magnifies. A stream's next state is flushed unless it is guarded, so that it
 * decays to zero. The array lives as long as the graph of @b. After NULL, @b has failed.
 */
const bool *xnnd_find_denormal_nodes(struct xnnd_builder *b, const struct xnnd_graph *graph);
