/* instructions.h: turns a method's instructions into nodes. */
#pragma once

#include "lib/import/pte/values.h"

void xnnd_pte_import_instructions(struct xnnd_pte_values *values, struct xnnd_fb_table method);
