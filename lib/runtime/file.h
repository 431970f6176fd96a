/* file.h: reading whole files, and only those that a model may reach. */
#pragma once

#include "lib/import/import.h"

/* Reads a regular file from its start. The caller frees out->data. */
int xnnd_file_read(int fd, struct xnnd_bytes *out, struct xnnd_error *err);
int xnnd_file_read_path(const char *path, struct xnnd_bytes *out, struct xnnd_error *err);
/* True if @name is relative and never climbs out of its folder. */
bool xnnd_file_name_is_confined(const char *name);
/*
 * True if links lead @path out of both the folder of @model and the folder that @model itself links into, which is
 * where a model hub's cache keeps its files.
 */
bool xnnd_file_escapes(const char *path, const char *model);
/* True if @fd is a regular file with just these bytes. */
bool xnnd_file_equals(int fd, struct xnnd_bytes bytes);
