/* labels.h: the names of a model's classes. docs/pictures.md lists the forms that a file of them may have. */
#pragma once

#include "lib/base/region.h"
#include "lib/runtime/model.h"

/* Zeroed is none. */
struct xnnd_labels {
	const char **names; /* by class; NULL where the file's numbers have a gap */
	size_t n_names;
	struct xnnd_region region;
};

/* Reads the file at @path or, if that is NULL, takes any that the model's own file has. Slow. */
int xnnd_labels_read(struct xnnd_labels *labels, const char *path, const struct xnnd_model_info *model,
		     struct xnnd_error *err);
/* True if reading them again would give other names, or fail. Slow. */
bool xnnd_labels_changed(const struct xnnd_labels *labels, const char *path, const struct xnnd_model_info *model);
void xnnd_labels_fini(struct xnnd_labels *labels);
