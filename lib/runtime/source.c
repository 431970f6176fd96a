#include <dirent.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "lib/base/hash.h"
#include "lib/base/ptd.h"
#include "lib/runtime/file.h"
#include "lib/runtime/source-private.h"

struct companion {
	struct companion *next;
	struct xnnd_bytes bytes;
	char name[];
};

struct xnnd_source {
	atomic_uint refs;
	atomic_size_t file_bytes;
	_Atomic uint64_t hash;
	struct xnnd_bytes file;
	struct xnnd_pool *pool;
	char *path;				 /* NULL unless it was opened by one */
	size_t folder_length;			 /* of the path, with its last slash */
	_Atomic(struct xnnd_source *) next_part; /* a reference; set once, under the lock of the first of the list */

	pthread_mutex_t lock;
	struct companion *companions; /* guarded by lock */
};

/* Takes @file. */
static int new_source(struct xnnd_bytes file, const char *path, struct xnnd_source **out, struct xnnd_error *err)
{
	struct xnnd_source *source = calloc(1, sizeof(*source));

	if (!source) {
		free((void *)file.data);
		return xnnd_error_no_memory(err);
	}
	pthread_mutex_init(&source->lock, NULL);
	source->refs = 1;
	source->file = file;
	source->file_bytes = file.size;
	source->hash = xnnd_hash(file.data, file.size, 0);
	source->pool = xnnd_pool_new();
	source->path = path ? strdup(path) : NULL;
	source->folder_length = path && strchr(path, '/') ? (size_t)(strrchr(path, '/') - path) + 1 : 0;
	if (!source->pool || (path && !source->path)) {
		xnnd_source_unref(source);
		return xnnd_error_no_memory(err);
	}
	*out = source;
	return 0;
}

/* Takes @bytes. */
static int add_companion(struct xnnd_source *source, const char *name, struct xnnd_bytes bytes, struct xnnd_error *err)
{
	size_t size = strlen(name) + 1;
	struct companion *companion = malloc(sizeof(*companion) + size);

	if (!companion) {
		free((void *)bytes.data);
		return xnnd_error_no_memory(err);
	}
	companion->next = source->companions;
	companion->bytes = bytes;
	memcpy(companion->name, name, size);
	source->companions = companion;
	source->file_bytes += bytes.size;
	source->hash += xnnd_hash(bytes.data, bytes.size, 1); /* a sum, so their order does not matter */
	return 0;
}

int xnnd_source_open(const char *path, struct xnnd_source **out, struct xnnd_error *err)
{
	struct xnnd_bytes file;
	int rc = xnnd_file_read_path(path, &file, err);

	return rc ? rc : new_source(file, path, out, err);
}

int xnnd_source_open_part(struct xnnd_source *source, const char *path, struct xnnd_source **out,
			  struct xnnd_error *err)
{
	struct xnnd_source *last = source, *part = source;
	int rc = 0;

	pthread_mutex_lock(&source->lock);
	while (part && !(part->path && strcmp(part->path, path) == 0)) {
		last = part;
		part = part->next_part;
	}
	if (!part) {
		rc = xnnd_source_open(path, &part, err);
		last->next_part = part;
	}
	pthread_mutex_unlock(&source->lock);
	if (!rc)
		*out = part;
	return rc;
}

int xnnd_source_read(int fd, const struct xnnd_companion *companions, size_t n_companions, struct xnnd_source **out,
		     struct xnnd_error *err)
{
	struct xnnd_source *source = NULL;
	struct xnnd_bytes bytes;
	int rc = xnnd_file_read(fd, &bytes, err);

	if (rc)
		return xnnd_error_prefix(err, rc, "cannot read the model's file");
	rc = new_source(bytes, NULL, &source, err);
	for (size_t i = 0; !rc && i < n_companions; i++)
		if ((rc = xnnd_file_read(companions[i].fd, &bytes, err)))
			xnnd_error_prefix(err, rc, "cannot read %s", companions[i].name);
		else
			rc = add_companion(source, companions[i].name, bytes, err);
	if (rc)
		xnnd_source_unref(source);
	else
		*out = source;
	return rc;
}

int xnnd_source_copy(const void *data, size_t size, struct xnnd_source **out, struct xnnd_error *err)
{
	uint8_t *copy = xnnd_tensor_alloc(size);

	if (!copy)
		return xnnd_error_no_memory(err);
	if (size)
		memcpy(copy, data, size);
	return new_source((struct xnnd_bytes){ copy, size }, NULL, out, err);
}

struct xnnd_source *xnnd_source_ref(struct xnnd_source *source)
{
	source->refs++;
	return source;
}

void xnnd_source_unref(struct xnnd_source *source)
{
	if (!source || --source->refs)
		return;
	while (source->companions) {
		struct companion *companion = source->companions;

		source->companions = companion->next;
		free((void *)companion->bytes.data);
		free(companion);
	}
	xnnd_source_unref(source->next_part);
	xnnd_pool_free(source->pool);
	pthread_mutex_destroy(&source->lock);
	free((void *)source->file.data);
	free(source->path);
	free(source);
}

uint64_t xnnd_source_hash(struct xnnd_source *source)
{
	return source->hash + (source->next_part ? xnnd_source_hash(source->next_part) : 0);
}

size_t xnnd_source_bytes(const struct xnnd_source *source)
{
	size_t bytes = 0;

	for (; source; source = source->next_part)
		bytes += source->file_bytes + xnnd_pool_bytes(source->pool);
	return bytes;
}

struct xnnd_pool *xnnd_source_pool(const struct xnnd_source *source)
{
	return source->pool;
}

static int read_beside(const struct xnnd_source *source, const char *name, struct xnnd_bytes *out,
		       struct xnnd_error *err)
{
	char *path;

	if (asprintf(&path, "%.*s%s", (int)source->folder_length, source->path, name) < 0)
		return xnnd_error_no_memory(err);

	int rc = xnnd_file_escapes(path, source->path)
			 ? xnnd_error_set(err, -EBADMSG, "\"%s\" links to a file that is not beside the model's", name)
			 : xnnd_file_read_path(path, out, err);

	free(path);
	return rc;
}

static bool differs(const struct xnnd_source *source, const char *name, struct xnnd_bytes known)
{
	struct xnnd_bytes now = { 0 };
	bool different = read_beside(source, name, &now, NULL) || now.size != known.size ||
			 memcmp(now.data, known.data, now.size) != 0;

	free((void *)now.data);
	return different;
}

bool xnnd_source_changed(struct xnnd_source *source)
{
	bool changed = !source->path || differs(source, source->path + source->folder_length, source->file);

	pthread_mutex_lock(&source->lock);
	for (const struct companion *companion = source->companions; !changed && companion; companion = companion->next)
		changed = differs(source, companion->name, companion->bytes);
	pthread_mutex_unlock(&source->lock);
	return changed || (source->next_part && xnnd_source_changed(source->next_part));
}

static int open_companion(const struct xnnd_import *import, const char *name, struct xnnd_bytes *out,
			  struct xnnd_error *err)
{
	struct xnnd_source *source = import->context;
	int rc = 0;

	if (!xnnd_file_name_is_confined(name))
		return xnnd_error_set(err, -EBADMSG, "\"%s\" is not beside the model's file", name);
	while (strncmp(name, "./", 2) == 0)
		name += 1 + strspn(name + 1, "/");
	pthread_mutex_lock(&source->lock);

	const struct companion *known = source->companions;

	while (known && strcmp(known->name, name) != 0)
		known = known->next;
	if (known)
		*out = known->bytes;
	else if (!source->path)
		rc = xnnd_error_set(err, -ENOENT, "the file \"%s\" did not come with the model", name);
	else if (!(rc = read_beside(source, name, out, err)))
		rc = add_companion(source, name, *out, err);
	pthread_mutex_unlock(&source->lock);
	return rc;
}

/* Looks for the .ptd file that comes next after `after`: the program's own first, then by the alphabet. */
struct search {
	const char *program;
	struct xnnd_weight_file after, best;
};

static bool comes_before(const struct xnnd_weight_file *a, const struct xnnd_weight_file *b)
{
	return a->is_own != b->is_own ? a->is_own : strcmp(a->name, b->name) < 0;
}

static void consider(struct search *search, const char *name)
{
	enum xnnd_ptd_kind kind = xnnd_ptd_kind(search->program, name);
	struct xnnd_weight_file file = { .is_own = kind == XNND_PTD_OWN };

	if (kind == XNND_PTD_UNRELATED || strlen(name) >= sizeof(file.name))
		return;
	memcpy(file.name, name, strlen(name));
	if ((!search->after.name[0] || comes_before(&search->after, &file)) &&
	    (!search->best.name[0] || comes_before(&file, &search->best)))
		search->best = file;
}

static void consider_all(struct xnnd_source *source, struct search *search)
{
	char *path = source->path ? strndup(source->path, source->folder_length) : NULL;
	DIR *folder = path ? opendir(path[0] ? path : ".") : NULL;

	for (const struct dirent *entry; folder && (entry = readdir(folder));)
		consider(search, entry->d_name);
	if (folder)
		closedir(folder);
	free(path);
	pthread_mutex_lock(&source->lock);
	for (const struct companion *companion = source->companions; companion; companion = companion->next)
		consider(search, companion->name);
	pthread_mutex_unlock(&source->lock);
}

static int open_weights(const struct xnnd_import *import, size_t index, struct xnnd_weight_file *out,
			struct xnnd_error *err)
{
	struct xnnd_source *source = import->context;
	struct search search = { .program = source->path };

	for (size_t i = 0; i <= index; i++) {
		search.after = search.best;
		search.best.name[0] = '\0';
		consider_all(source, &search);
		if (!search.best.name[0])
			return xnnd_error_set(err, -ENOENT, "there is no further .ptd file beside the model");
	}
	*out = search.best;
	return open_companion(import, out->name, &out->bytes, err);
}

const char *xnnd_source_name(const struct xnnd_source *source)
{
	return source->path ? source->path + source->folder_length : NULL;
}

struct xnnd_import xnnd_source_import(struct xnnd_source *source, const char *method)
{
	return (struct xnnd_import){ source->file, method, open_companion, open_weights, source, .quality = 1 };
}
