/* kernel-call.h: makes the node for a call of a portable operator. */
#pragma once

#include "lib/import/pte/values.h"

/* @args are indices of values. False if there is no such operator, or not for these arguments. */
bool xnnd_pte_import_kernel_call(struct xnnd_pte_values *values, const char *name, struct xnnd_fb_vector args);
