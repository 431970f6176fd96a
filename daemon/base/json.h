/* json.h: building a cJSON tree without testing each step. Thread: loop. */
#pragma once

#include <cJSON.h>
#include <stdbool.h>

/* Failure is sticky: once memory has run out, the tree is incomplete and xnnd_json_finish() drops it. */
struct xnnd_json {
	cJSON *root;
	bool failed;
};

struct xnnd_json xnnd_json_begin(void);
/* Takes @item and returns it, or NULL. @key is NULL if @parent is an array. */
cJSON *xnnd_json_add(struct xnnd_json *json, cJSON *parent, const char *key, cJSON *item);
/* The item has @value as its valuedouble, but is not always cJSON_IsNumber(). */
void xnnd_json_number(struct xnnd_json *json, cJSON *parent, const char *key, double value);
void xnnd_json_bool(struct xnnd_json *json, cJSON *parent, const char *key, bool value);
/* Adds nothing if @value is NULL. */
void xnnd_json_string(struct xnnd_json *json, cJSON *parent, const char *key, const char *value);
cJSON *xnnd_json_object(struct xnnd_json *json, cJSON *parent, const char *key);
cJSON *xnnd_json_array(struct xnnd_json *json, cJSON *parent, const char *key);
/* The caller deletes the result, which is NULL after a failure. */
cJSON *xnnd_json_finish(struct xnnd_json *json);
/* Takes @json, which may be NULL. Returns valid UTF-8, for free(), or NULL if memory is out. */
char *xnnd_json_print(cJSON *json);
