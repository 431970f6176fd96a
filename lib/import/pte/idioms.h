/* idioms.h: puts back together what the exporter has decomposed around a `where`. */
#pragma once

#include "lib/graph/builder.h"

/* condition ? x : y, by cheaper operators if it is the end of a known decomposition. */
uint32_t xnnd_pte_build_where(struct xnnd_builder *b, uint32_t condition, uint32_t x, uint32_t y);
