/* instructions.h: turns a method's instructions into nodes. */
#pragma once

#include "lib/import/pte/values.h"

void xnnd_pte_import_instructions(struct xnnd_pte_values *values, struct xnnd_fb_table method);
/* Stands in for a call that is not supported: whatever among @args has no value yet counts as its result. */
void xnnd_pte_skip_call(struct xnnd_pte_values *values, struct xnnd_fb_vector args);
