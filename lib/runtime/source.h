/*
 * source.h: a model file, read once into memory that nobody else can change, with the weights derived and packed from
 * it. Models made from one source (the methods of one program) share those weights.
 */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "lib/base/error.h"

struct xnnd_cache;
struct xnnd_source;

/* The path of a model that needs no file. It reads as empty. */
#define XNND_NO_FILE "/dev/null"

/* A file that belongs with a model: a .ptd, or ONNX external data. @name is relative to the model's folder. */
struct xnnd_companion {
	const char *name;
	int fd;
};

/* The cache of the sources that are made from now on, which it outlives; NULL for none. Not while one is being made. */
void xnnd_sources_use_cache(struct xnnd_cache *cache);

/* Companions are read from the folder of @path, when a model first needs them. */
int xnnd_source_open(const char *path, struct xnnd_source **out, struct xnnd_error *err);
/* Reads everything at once, from regular files only. Borrows the descriptors for the call. */
int xnnd_source_read(int fd, const struct xnnd_companion *companions, size_t n_companions, struct xnnd_source **out,
		     struct xnnd_error *err);
/* Copies @data. There are no companions. */
int xnnd_source_copy(const void *data, size_t size, struct xnnd_source **out, struct xnnd_error *err);
struct xnnd_source *xnnd_source_ref(struct xnnd_source *source);
void xnnd_source_unref(struct xnnd_source *source);

/* @path or, if it lies in the model's folder, that file in the folder that was read, whatever links say now. @out has
 * PATH_MAX bytes. */
const char *xnnd_source_locate(struct xnnd_source *source, const char *path, char *out);

/* A hash of the file and of the companions read so far, which names a version. */
uint64_t xnnd_source_hash(struct xnnd_source *source);
/* True if the file or a companion now has other contents, or is gone. Always true unless it was opened by path. */
bool xnnd_source_changed(struct xnnd_source *source);
/* True if @fd has the file's bytes, and @companions those of each companion read so far. Any thread. Slow. */
bool xnnd_source_has_contents(struct xnnd_source *source, int fd, const struct xnnd_companion *companions,
			      size_t n_companions);
/* The files, and the weights that live plans have derived and packed. Any thread; takes no lock. */
size_t xnnd_source_bytes(const struct xnnd_source *source);
/* What is mapped from the cache, with weights that no plan holds at the moment. Any thread; takes no lock. */
size_t xnnd_source_mapped_bytes(const struct xnnd_source *source);
/* After its files have been read: lets the cache have them, so that they are not resident. Planning does this itself.
 */
void xnnd_source_trim(struct xnnd_source *source);
