/* file.h: reading whole files, and only those that a model may reach. */
#pragma once

#include "lib/import/import.h"

struct xnnd_file_data {
	const uint8_t *data; /* NULL if it was only identified */
	struct xnnd_contents contents;
	void *allocated; /* for the caller to free. NULL if the data are the store's. */
};

enum xnnd_file_mode {
	XNND_FILE_KEEP,
	XNND_FILE_IDENTIFY
};

/* Reads a regular file from its start. With a @store, a large one goes there, and may not have to be read. */
int xnnd_file_read(struct xnnd_store *store, int fd, enum xnnd_file_mode mode, struct xnnd_file_data *out,
		   struct xnnd_error *err);
int xnnd_file_read_path(struct xnnd_store *store, const char *path, enum xnnd_file_mode mode,
			struct xnnd_file_data *out, struct xnnd_error *err);
/* Returns 0 or -ENOMEM. */
int xnnd_file_copy(const void *data, size_t size, struct xnnd_file_data *out);
/* True if @name is relative and never climbs out of its folder. */
bool xnnd_file_name_is_confined(const char *name);
/*
 * True if links lead @path out of both the folder of @model and the folder that @model itself links into, which is
 * where a model hub's cache keeps its files.
 */
bool xnnd_file_escapes(const char *path, const char *model);
/* True if @fd is a regular file with just these bytes. */
bool xnnd_file_equals(int fd, struct xnnd_bytes bytes);
