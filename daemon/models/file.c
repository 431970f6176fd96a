#include "daemon/models/file.h"

#include <stdlib.h>

struct xnnd_file *xnnd_file_new(struct xnnd_resources *resources)
{
	struct xnnd_file *file = calloc(1, sizeof(*file));

	if (!file)
		return NULL;
	file->resources = resources;
	return xnnd_file_ref(file);
}

struct xnnd_file *xnnd_file_ref(struct xnnd_file *file)
{
	file->refs++;
	return file;
}

static void dispose(struct xnnd_task *task)
{
	struct xnnd_file *file = XNND_CONTAINER(task, struct xnnd_file, disposal);

	xnnd_source_unref(file->source);
	xnnd_workspace_unref(file->workspace);
	xnnd_budget_refund(file->resources->budget, file->charged);
}

static void disposed(struct xnnd_task *task)
{
	free(XNND_CONTAINER(task, struct xnnd_file, disposal));
}

void xnnd_file_unref(struct xnnd_file *file)
{
	if (!file || --file->refs)
		return;
	if (file->lock)
		file->lock->in_use = false;
	file->disposal = (struct xnnd_task){ .run = dispose, .done = disposed };
	xnnd_task_submit(file->resources->disposer, &file->disposal);
}

void xnnd_file_account(struct xnnd_file *file)
{
	size_t bytes = xnnd_source_bytes(file->source);
	size_t before = atomic_exchange(&file->charged, bytes);

	/* The difference may be negative, and then wraps round. */
	xnnd_budget_charge(file->resources->budget, bytes - before);
}

size_t xnnd_file_growth(const struct xnnd_file *file)
{
	size_t bytes = xnnd_source_bytes(file->source), charged = file->charged;

	return bytes - XNND_MIN(charged, bytes);
}
