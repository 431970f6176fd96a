#include "daemon/models/labels.h"

#include <stdlib.h>
#include <string.h>

#include "lib/base/text.h"

#define MAX_LABELS_BYTES (4 << 20)

int xnnd_labels_read(struct xnnd_labels *labels, const char *path, struct xnnd_error *err)
{
	size_t size, n_lines = 1;

	*labels = (struct xnnd_labels){ 0 };
	if (!path)
		return 0;

	int r = xnnd_read_text(path, MAX_LABELS_BYTES, &labels->text, &size, err);

	if (r < 0)
		return xnnd_error_prefix(err, r, "labels");
	if (strlen(labels->text) != size) {
		xnnd_labels_fini(labels);
		return xnnd_error_set(err, -EINVAL, "labels: %s: not UTF-8 text", path);
	}
	while (size && strchr(" \t\r\n", labels->text[size - 1]))
		labels->text[--size] = '\0';
	for (size_t i = 0; i < size; i++)
		n_lines += labels->text[i] == '\n' || labels->text[i] == '\r';
	labels->names = calloc(n_lines, sizeof(*labels->names));
	if (!labels->names) {
		xnnd_labels_fini(labels);
		return xnnd_error_no_memory(err);
	}

	char *rest = labels->text + (strncmp(labels->text, XNND_BYTE_ORDER_MARK, 3) == 0 ? 3 : 0);

	while (*rest) {
		char *end = rest + strcspn(rest, "\r\n");
		const char *name = rest;

		labels->names[labels->n_names++] = name;
		rest = end + (strncmp(end, "\r\n", 2) == 0 ? 2 : *end != '\0');
		/* A lone space is a class of its own in an alphabet. */
		while (end - name > 1 && (end[-1] == ' ' || end[-1] == '\t'))
			end--;
		*end = '\0';
	}
	if (labels->n_names)
		return 0;
	xnnd_labels_fini(labels);
	return xnnd_error_set(err, -EINVAL, "labels: %s: the file is empty", path);
}

bool xnnd_labels_changed(const struct xnnd_labels *labels, const char *path)
{
	struct xnnd_labels now;
	bool changed = xnnd_labels_read(&now, path, NULL) < 0 || now.n_names != labels->n_names;

	for (size_t i = 0; i < now.n_names && !changed; i++)
		changed = strcmp(now.names[i], labels->names[i]) != 0;
	xnnd_labels_fini(&now);
	return changed;
}

void xnnd_labels_fini(struct xnnd_labels *labels)
{
	free(labels->names);
	free(labels->text);
	*labels = (struct xnnd_labels){ 0 };
}
