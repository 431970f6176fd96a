/*
 * staging.h: runs a plan of stages for one instance. It holds instances of the later stages that it has met, and so
 * takes no lock and makes no heap call on a way that it has gone lately.
 */
#pragma once

#include "lib/runtime/instance.h"

struct xnnd_staging;

/* Borrows @first, and takes a reference on @threads, which may be NULL. NULL if memory is out. */
struct xnnd_staging *xnnd_staging_new(struct xnnd_instance *first, struct xnnd_threads *threads);
void xnnd_staging_free(struct xnnd_staging *staging);

/* These do for the later stages what their namesakes in instance.h do. */
int xnnd_staging_warm_up(struct xnnd_staging *staging, struct xnnd_error *err);
void xnnd_staging_list_pages(const struct xnnd_staging *staging, struct xnnd_pages *pages);
int xnnd_staging_run(struct xnnd_staging *staging, struct xnnd_run *run);

/* In instance.c: runs the instance's own steps, with the inputs and outputs of its graph. */
int xnnd_instance_run_stage(struct xnnd_instance *instance, struct xnnd_run *run);
