/* file.h: a model file in memory, and what the methods of one program share. */
#pragma once

#include "daemon/board.h"
#include "lib/runtime/workspace.h"

struct xnnd_file {
	struct xnnd_daemon *daemon;
	struct xnnd_source *source; /* NULL until a loader has read it */
	_Atomic size_t charged;

	/* For per_model. */
	struct xnnd_workspace *workspace;
	struct xnnd_gate *gate;

	unsigned refs; /* loop thread */
};

/* Thread: loop. NULL if memory is out. */
struct xnnd_file *xnnd_file_new(struct xnnd_daemon *daemon);
struct xnnd_file *xnnd_file_ref(struct xnnd_file *file);
/* The last reference frees the source on the planner. */
void xnnd_file_unref(struct xnnd_file *file);
/* Brings the budget up to date with the source's size. Call it after making or freeing a plan. Any thread. */
void xnnd_file_account(struct xnnd_file *file);

/* All of a regular file of at most @max_size bytes, with a zero after it. The caller frees *out. Slow. */
int xnnd_read_text(const char *path, size_t max_size, char **out, size_t *size, struct xnnd_error *err);
