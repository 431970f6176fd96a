/* file.h: a model file in memory, and what the methods of one program share. */
#pragma once

#include "daemon/models/resources.h"

struct xnnd_file {
	struct xnnd_resources *resources;
	struct xnnd_source *source; /* NULL until a loader has read it */
	_Atomic size_t charged;

	/* For per_model. */
	struct xnnd_workspace *workspace;
	struct xnnd_trylock *lock;

	/* loop thread */
	unsigned refs;
	struct xnnd_task disposal;
};

/* Thread: loop. NULL if memory is out. */
struct xnnd_file *xnnd_file_new(struct xnnd_resources *resources);
struct xnnd_file *xnnd_file_ref(struct xnnd_file *file);
/* The last reference frees the source off the loop. */
void xnnd_file_unref(struct xnnd_file *file);
/* Brings the budget up to date with the source's size. Call it after making or freeing a plan. Any thread. */
void xnnd_file_account(struct xnnd_file *file);
/* What xnnd_file_account() would add. */
size_t xnnd_file_growth(const struct xnnd_file *file);
