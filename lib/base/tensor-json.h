/* tensor-json.h: a tensor's elements to and from JSON, without loss, and alike in every locale. Any thread. */
#pragma once

#include <yyjson.h>

#include "lib/base/error.h"
#include "lib/base/tensor.h"

/* How to parse a document that holds tensors. Numbers stay text until the type that they must fit is known. */
#define XNND_JSON_READ_FLAGS (YYJSON_READ_NUMBER_AS_RAW | YYJSON_READ_ALLOW_INF_AND_NAN)

/* The most memory that yyjson fills when it parses @text in place. It reserves more, but does not touch that. */
size_t xnnd_json_tree_bytes(const char *text, size_t size);

/* Stores @value as element @index of @data. Floats are rounded, but integers never are. Returns 0 or -EINVAL. */
int xnnd_json_read_element(yyjson_val *value, enum xnnd_dtype dtype, void *data, size_t index, struct xnnd_error *err);
/*
 * Reads one flat list, or lists that are nested just as @shape says. Returns 0 or -EINVAL. *@last, unless that is
 * NULL, becomes the last element that was read, which tells where a failure is.
 */
int xnnd_json_read_tensor(yyjson_val *value, enum xnnd_dtype dtype, const struct xnnd_shape *shape, void *data,
			  yyjson_val **last, struct xnnd_error *err);

/* The room that each of the two below needs. It is a little more than they write. */
size_t xnnd_json_list_room(enum xnnd_dtype dtype, size_t count);
size_t xnnd_json_string_room(const char *text);
/*
 * Each returns the end of its text, where it has put a zero. Neither allocates. Floats read back bit for bit; those
 * that are not finite become NaN, Infinity and -Infinity, or null if the JSON must be @strict.
 */
char *xnnd_json_write_list(char *out, enum xnnd_dtype dtype, const void *data, size_t count, bool strict);
char *xnnd_json_write_string(char *out, const char *text);
