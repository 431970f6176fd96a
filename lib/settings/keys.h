/* keys.h: reading a JSON object into a struct, by a table of its keys. */
#pragma once

#include "lib/settings/json.h"
#include "lib/settings/model.h"

struct xnnd_config_reader {
	const char *path;  /* of the config file */
	const char *model; /* whose keys these are, or NULL */
	struct xnnd_region *region;
	struct xnnd_error *err;
};

struct xnnd_key;
/* @field is the key's place in the struct. */
typedef int xnnd_key_fn(struct xnnd_config_reader *r, const cJSON *item, const struct xnnd_key *key, void *field);

/* A table ends with a zeroed row. Keys are read in the table's order. */
struct xnnd_key {
	const char *name;
	xnnd_key_fn *read;
	size_t offset;
	double min, max;  /* of a number */
	const void *more; /* an object's table, or a choice's NULL-terminated words */
};

/* A row that stands for all the rows of @table, whose struct lies at @offset. */
#define XNND_KEYS_FROM(table, offset) { "", NULL, offset, 0, 0, table }

/* The field is, in this order: unsigned, size_t, bool, four kinds of const char *, enum xnnd_sharing, a struct. */
xnnd_key_fn xnnd_key_unsigned, xnnd_key_size, xnnd_key_bool, xnnd_key_string, xnnd_key_tensor_name, xnnd_key_path,
	xnnd_key_choice, xnnd_key_sharing, xnnd_key_object;
/* The field is a double, from @min to @max. */
xnnd_key_fn xnnd_key_double;
/* As xnnd_key_object(), for a struct that starts with `bool enabled`, which it sets. */
xnnd_key_fn xnnd_key_section;
/* A name or a number, into an id_t. */
xnnd_key_fn xnnd_key_user, xnnd_key_group;

int xnnd_config_read_keys(struct xnnd_config_reader *r, const cJSON *object, const struct xnnd_key *keys, void *base);
/* Reads an array, or a single value in its place, into new entries of @size bytes. */
int xnnd_config_read_each(struct xnnd_config_reader *r, const cJSON *item, const struct xnnd_key *key,
			  xnnd_key_fn *read, size_t size, const void **out, size_t *count);
/* Likewise for an object whose keys are tensors' names. Each entry starts with a pointer to a copy of its key. */
int xnnd_config_read_named(struct xnnd_config_reader *r, const cJSON *item, const struct xnnd_key *key,
			   xnnd_key_fn *read, size_t size, const void **out, size_t *count);
/* Counts the numbers in nested arrays, and stores them unless @values is NULL. False if there is anything else. */
bool xnnd_config_flatten(const cJSON *item, double *values, size_t *count);
/* Returns -EINVAL, with the place of @item before the message. */
int xnnd_config_fail(struct xnnd_config_reader *r, const cJSON *item, const char *format, ...) XNND_PRINTF(3, 4);
/* The same for a value of the wrong kind: "KEY must be @expected". */
int xnnd_config_expected(struct xnnd_config_reader *r, const cJSON *item, const struct xnnd_key *key,
			 const char *expected);
bool xnnd_config_is_integer(const cJSON *item, double min, double max);
/* @path as it is if absolute, else within the working directory. NULL on failure. */
char *xnnd_absolute_path(struct xnnd_region *region, const char *path);

/* A model's entry. The caller drops the reference in *out. */
int xnnd_model_config_read(struct xnnd_config_reader *parent, const char *name, const cJSON *item,
			   enum xnnd_sharing sharing, struct xnnd_model_config **out);
