/* source-private.h: a source, as the rest of the runtime uses it. */
#pragma once

#include "lib/import/import.h"
#include "lib/runtime/source.h"

struct xnnd_pool *xnnd_source_pool(const struct xnnd_source *source);
/* The file's name within its folder; NULL unless it was opened by a path. */
const char *xnnd_source_name(const struct xnnd_source *source);
/*
 * The source of another file that a model of @source needs, which is read on first use. It lives as long as @source,
 * and counts in its hash, its size and whether it has changed.
 */
int xnnd_source_open_part(struct xnnd_source *source, const char *path, struct xnnd_source **out,
			  struct xnnd_error *err);
/* What an importer reads. It borrows @source and @method. */
struct xnnd_import xnnd_source_import(struct xnnd_source *source, const char *method);
