/* scalar.h: the elementwise operators on any type, by their definitions. Floats have faster kernels in chain.h. */
#pragma once

#include "lib/ops/elementwise.h"

int xnnd_scalar_prepare(const struct xnnd_call *call, struct xnnd_prepared *prepared);
const char *xnnd_scalar_run_unary(const struct xnnd_call *call);
const char *xnnd_scalar_run_binary(const struct xnnd_call *call);
const char *xnnd_scalar_run_select(const struct xnnd_call *call);
const char *xnnd_scalar_run_cast(const struct xnnd_call *call);

/* One float. Predicates give 0 or 1. */
double xnnd_unary_apply(const struct xnnd_unary_params *params, double x);
