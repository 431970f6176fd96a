#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "lib/base/hash.h"
#include "lib/base/ptd.h"
#include "lib/runtime/file.h"
#include "lib/runtime/source-private.h"

struct companion {
	struct companion *next;
	struct xnnd_file_data file;
	char name[];
};

/*
 * Where the file was when it was read. Links to its folder are resolved, since an update may point them at another
 * version before the companions are read. A link to the file itself stays: a hub's cache has them beside that link.
 */
struct origin {
	char path[2 * PATH_MAX];
	size_t folder_length; /* with its last slash */
	struct stat status;
};

struct xnnd_source {
	atomic_uint refs;
	atomic_size_t file_bytes;
	_Atomic uint64_t hash;
	struct xnnd_file_data file;
	struct xnnd_pool *pool;
	bool is_part;				 /* then it borrows the pool of the first of the list */
	char *path;				 /* NULL unless it was opened by one */
	size_t folder_length;			 /* of the path, with its last slash */
	_Atomic(struct xnnd_source *) next_part; /* a reference; set once, under the lock of the first of the list */

	pthread_mutex_t lock;
	/* guarded by lock */
	struct companion *companions;
	struct origin origin; /* if it has a path */
	bool has_chosen_ptd;
	struct xnnd_ptd_name ptd;
};

static struct xnnd_cache *process_cache;

void xnnd_sources_use_cache(struct xnnd_cache *cache)
{
	process_cache = cache;
}

static struct xnnd_store *store_of(const struct xnnd_source *source)
{
	return xnnd_pool_store(source->pool);
}

static struct xnnd_bytes bytes_of(const struct xnnd_file_data *file)
{
	return (struct xnnd_bytes){ file->data, file->contents.size };
}

/* One without its file. Any argument may be NULL. NULL if memory is out. */
static struct xnnd_source *new_source(const char *path, const struct xnnd_source *whole, struct xnnd_cache *cache)
{
	struct xnnd_source *source = calloc(1, sizeof(*source));

	if (!source)
		return NULL;
	pthread_mutex_init(&source->lock, NULL);
	source->refs = 1;
	source->is_part = whole;
	source->pool = whole ? whole->pool : xnnd_pool_new(cache);
	source->path = path ? strdup(path) : NULL;
	source->folder_length = path && strchr(path, '/') ? (size_t)(strrchr(path, '/') - path) + 1 : 0;
	if (source->pool && (!path || source->path))
		return source;
	xnnd_source_unref(source);
	return NULL;
}

/* Takes @source, whose files have been read unless @rc is a failure. */
static int hand_over(struct xnnd_source *source, int rc, struct xnnd_source **out)
{
	if (rc) {
		xnnd_source_unref(source);
		return rc;
	}
	source->file_bytes += source->file.contents.size;
	source->hash += source->file.contents.label;
	*out = source;
	return 0;
}

/* Takes @file. */
static int add_companion(struct xnnd_source *source, const char *name, struct xnnd_file_data file,
			 struct xnnd_error *err)
{
	size_t size = strlen(name) + 1;
	struct companion *companion = malloc(sizeof(*companion) + size);

	if (!companion) {
		free(file.allocated);
		return xnnd_error_no_memory(err);
	}
	companion->next = source->companions;
	companion->file = file;
	memcpy(companion->name, name, size);
	source->companions = companion;
	source->file_bytes += file.contents.size;
	/* A sum, so their order does not matter. */
	source->hash += xnnd_hash(&file.contents.label, sizeof(file.contents.label), 1);
	return 0;
}

static void find_origin(const char *path, struct origin *origin)
{
	const char *name = strrchr(path, '/') ? strrchr(path, '/') + 1 : path;
	char folder[PATH_MAX];

	*origin = (struct origin){ 0 };
	snprintf(origin->path, sizeof(origin->path), "%.*s.", (int)(name - path), path);
	if (realpath(origin->path, folder))
		snprintf(origin->path, sizeof(origin->path), "%s/%s", folder, name);
	if (stat(origin->path, &origin->status) < 0 || !S_ISREG(origin->status.st_mode))
		snprintf(origin->path, sizeof(origin->path), "%s", path); /* reading it says why, in the user's words */
	origin->folder_length =
		strrchr(origin->path, '/') ? (size_t)(strrchr(origin->path, '/') + 1 - origin->path) : 0;
}

static int open_path(const char *path, const struct xnnd_source *whole, struct xnnd_source **out,
		     struct xnnd_error *err)
{
	struct xnnd_source *source = new_source(path, whole, process_cache);

	if (!source)
		return xnnd_error_no_memory(err);
	find_origin(path, &source->origin);

	int rc = xnnd_file_read_path(store_of(source), source->origin.path, XNND_FILE_KEEP, &source->file, err);

	return hand_over(source, rc, out);
}

int xnnd_source_open(const char *path, struct xnnd_source **out, struct xnnd_error *err)
{
	return open_path(path, NULL, out, err);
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
		rc = open_path(path, source, &part, err);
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
	struct xnnd_source *source = new_source(NULL, NULL, process_cache);
	struct xnnd_file_data file;

	if (!source)
		return xnnd_error_no_memory(err);

	int rc = xnnd_file_read(store_of(source), fd, XNND_FILE_KEEP, &source->file, err);

	if (rc)
		xnnd_error_prefix(err, rc, "cannot read the model's file");
	for (size_t i = 0; !rc && i < n_companions; i++) {
		rc = xnnd_file_read(store_of(source), companions[i].fd, XNND_FILE_KEEP, &file, err);
		if (rc)
			xnnd_error_prefix(err, rc, "cannot read %s", companions[i].name);
		else
			rc = add_companion(source, companions[i].name, file, err);
	}
	return hand_over(source, rc, out);
}

int xnnd_source_copy(const void *data, size_t size, struct xnnd_source **out, struct xnnd_error *err)
{
	struct xnnd_source *source = new_source(NULL, NULL, NULL);
	int rc = source ? xnnd_file_copy(data, size, &source->file) : -ENOMEM;

	return hand_over(source, rc ? xnnd_error_no_memory(err) : 0, out);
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
		free(companion->file.allocated);
		free(companion);
	}
	xnnd_source_unref(source->next_part);
	if (!source->is_part)
		xnnd_pool_free(source->pool);
	pthread_mutex_destroy(&source->lock);
	free(source->file.allocated);
	free(source->path);
	free(source);
}

uint64_t xnnd_source_hash(struct xnnd_source *source)
{
	return source->hash + (source->next_part ? xnnd_source_hash(source->next_part) : 0);
}

size_t xnnd_source_bytes(const struct xnnd_source *source)
{
	size_t bytes = xnnd_pool_bytes(source->pool);

	for (; source; source = source->next_part)
		bytes += source->file_bytes;
	return bytes;
}

size_t xnnd_source_mapped_bytes(const struct xnnd_source *source)
{
	return xnnd_store_mapped_bytes(store_of(source));
}

void xnnd_source_trim(struct xnnd_source *source)
{
	xnnd_store_save(store_of(source));
	xnnd_store_trim(store_of(source));
}

struct xnnd_pool *xnnd_source_pool(const struct xnnd_source *source)
{
	return source->pool;
}

static int read_beside(const struct xnnd_source *source, const struct origin *origin, const char *name,
		       enum xnnd_file_mode mode, struct xnnd_file_data *out, struct xnnd_error *err)
{
	char *path;

	if (asprintf(&path, "%.*s%s", (int)origin->folder_length, origin->path, name) < 0)
		return xnnd_error_no_memory(err);

	int rc = xnnd_file_escapes(path, origin->path)
			 ? xnnd_error_set(err, -EBADMSG, "\"%s\" links to a file that is not beside the model's", name)
			 : xnnd_file_read_path(store_of(source), path, mode, out, err);

	free(path);
	return rc;
}

static bool have_same_contents(const struct xnnd_file_data *a, const struct xnnd_file_data *b)
{
	return a->contents.size == b->contents.size && a->contents.digest == b->contents.digest;
}

static bool differs(const struct xnnd_source *source, const struct origin *origin, const char *name,
		    const struct xnnd_file_data *known)
{
	struct xnnd_file_data now = { 0 };
	bool different =
		read_beside(source, origin, name, XNND_FILE_IDENTIFY, &now, NULL) || !have_same_contents(&now, known);

	free(now.allocated);
	return different;
}

bool xnnd_source_changed(struct xnnd_source *source)
{
	struct origin now;

	if (!source->path)
		return true;
	find_origin(source->path, &now);

	bool changed = differs(source, &now, now.path + now.folder_length, &source->file);

	pthread_mutex_lock(&source->lock);
	for (const struct companion *companion = source->companions; !changed && companion; companion = companion->next)
		changed = differs(source, &now, companion->name, &companion->file);
	if (!changed && source->has_chosen_ptd)
		changed = strcmp(xnnd_ptd_choose(now.path).text, source->ptd.text) != 0;
	if (!changed)
		source->origin = now; /* the old folder may go, and another method may need further companions */
	pthread_mutex_unlock(&source->lock);
	return changed || (source->next_part && xnnd_source_changed(source->next_part));
}

const char *xnnd_source_locate(struct xnnd_source *source, const char *path, char *out)
{
	if (!path || !source->folder_length || strncmp(path, source->path, source->folder_length) != 0)
		return path;
	pthread_mutex_lock(&source->lock);

	int length = snprintf(out, PATH_MAX, "%.*s%s", (int)source->origin.folder_length, source->origin.path,
			      path + source->folder_length);

	pthread_mutex_unlock(&source->lock);
	return length < PATH_MAX ? out : path;
}

/* True if the model's file is no longer the one that was read, as when a new folder has been moved into place. */
static bool is_replaced(const struct origin *origin)
{
	const struct stat *then = &origin->status;
	struct stat now;

	return stat(origin->path, &now) < 0 || now.st_dev != then->st_dev || now.st_ino != then->st_ino ||
	       now.st_mtim.tv_sec != then->st_mtim.tv_sec || now.st_mtim.tv_nsec != then->st_mtim.tv_nsec;
}

/* The lock is held. */
static int read_companion(struct xnnd_source *source, const char *name, struct xnnd_bytes *out, struct xnnd_error *err)
{
	struct xnnd_file_data file = { 0 };
	int rc = read_beside(source, &source->origin, name, XNND_FILE_KEEP, &file, err);

	if (rc)
		return rc;
	*out = bytes_of(&file);
	if (!is_replaced(&source->origin))
		return add_companion(source, name, file, err);
	free(file.allocated);
	return xnnd_error_set(err, -EBADMSG, "the model's file was replaced before \"%s\" had been read; load it again",
			      name);
}

/* The lock is held. */
static const struct companion *find_companion(const struct xnnd_source *source, const char *name)
{
	for (const struct companion *known = source->companions; known; known = known->next) {
		bool is_spare = !source->path && strncmp(known->name, XNND_SPARE_PTD, strlen(XNND_SPARE_PTD)) == 0;

		if (strcmp(known->name, name) == 0 ||
		    (is_spare && strcmp(known->name + strlen(XNND_SPARE_PTD), name) == 0))
			return known;
	}
	return NULL;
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

	const struct companion *known = find_companion(source, name);

	if (known)
		*out = bytes_of(&known->file);
	else if (!source->path)
		rc = xnnd_error_set(err, -ENOENT, "the file \"%s\" did not come with the model", name);
	else
		rc = read_companion(source, name, out, err);
	pthread_mutex_unlock(&source->lock);
	return rc;
}

/* Among files that came as descriptors: the one that is marked as the program's own, or else the only one. */
static struct xnnd_ptd_name choose_passed_ptd(const struct xnnd_source *source)
{
	struct xnnd_ptd_name chosen = { "" };
	size_t count = 0;

	if (find_companion(source, XNND_OWN_PTD))
		return (struct xnnd_ptd_name){ XNND_OWN_PTD };
	for (const struct companion *companion = source->companions; companion; companion = companion->next) {
		if (xnnd_ptd_has_ending(companion->name) && !strchr(companion->name, '/')) {
			snprintf(chosen.text, sizeof(chosen.text), "%s", companion->name);
			count++;
		}
	}
	return count == 1 ? chosen : (struct xnnd_ptd_name){ "" };
}

/* The choice is kept, so that all methods agree, and so that a reload can tell whether a restart would choose another.
 */
static const char *choose_ptd(struct xnnd_source *source)
{
	pthread_mutex_lock(&source->lock);
	if (!source->has_chosen_ptd)
		source->ptd = source->path ? xnnd_ptd_choose(source->origin.path) : choose_passed_ptd(source);
	source->has_chosen_ptd = true;
	pthread_mutex_unlock(&source->lock);
	return source->ptd.text;
}

static int open_weights(const struct xnnd_import *import, size_t index, struct xnnd_weight_file *out,
			struct xnnd_error *err)
{
	const char *name = "";

	if (index < import->n_weights)
		name = import->weights[index];
	else if (index == 0)
		name = choose_ptd(import->context);
	if (!*name)
		return xnnd_error_set(err, -ENOENT, "there is no further .ptd file");
	snprintf(out->name, sizeof(out->name), "%s", name);

	int rc = open_companion(import, name, &out->bytes, err);

	return rc == -ENOENT ? -EINVAL : rc; /* a missing file is a failure, and not the end of the list */
}

const char *xnnd_source_name(const struct xnnd_source *source)
{
	return source->path ? source->path + source->folder_length : NULL;
}

struct xnnd_import xnnd_source_import(struct xnnd_source *source, const char *method)
{
	return (struct xnnd_import){
		.file = bytes_of(&source->file),
		.method = method,
		.open = open_companion,
		.open_weights = open_weights,
		.context = source,
		.quality = 1,
		.store = store_of(source),
	};
}

static bool is_among(const struct companion *known, const struct xnnd_companion *companions, size_t n_companions)
{
	for (size_t i = 0; i < n_companions; i++)
		if (strcmp(companions[i].name, known->name) == 0)
			return xnnd_file_equals(companions[i].fd, bytes_of(&known->file));
	return false;
}

bool xnnd_source_has_contents(struct xnnd_source *source, int fd, const struct xnnd_companion *companions,
			      size_t n_companions)
{
	bool same = xnnd_file_equals(fd, bytes_of(&source->file));

	pthread_mutex_lock(&source->lock);

	const struct companion *known = source->companions;

	pthread_mutex_unlock(&source->lock); /* the list only grows at its head */
	for (; same && known; known = known->next)
		same = is_among(known, companions, n_companions);
	xnnd_store_trim(store_of(source));
	return same;
}
