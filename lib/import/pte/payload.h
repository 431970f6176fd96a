/* payload.h: takes the graph inside an XNNPACK delegate into ours, node by node. */
#pragma once

#include "lib/import/pte/values.h"

/* @args are the indices of the call's inputs and outputs. If anything is unsupported, the outputs stay unwritten. */
void xnnd_pte_import_payload(struct xnnd_pte_values *values, struct xnnd_bytes blob, struct xnnd_fb_vector args);
