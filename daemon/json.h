/* json.h: building a cJSON tree without testing each step. Thread: loop. */
#pragma once

#include <cJSON.h>
#include <stdbool.h>

/* Failure is sticky: once memory has run out, the tree is incomplete and xnnd_json_finish() drops it. */
struct xnnd_json {
	cJSON *root;
	bool failed;
};

static inline struct xnnd_json xnnd_json_begin(void)
{
	return (struct xnnd_json){ .root = cJSON_CreateObject() };
}

/* Takes @item and returns it, or NULL. @key is NULL if @parent is an array. */
static inline cJSON *xnnd_json_add(struct xnnd_json *json, cJSON *parent, const char *key, cJSON *item)
{
	if (parent && item && (key ? cJSON_AddItemToObject(parent, key, item) : cJSON_AddItemToArray(parent, item)))
		return item;
	cJSON_Delete(item);
	json->failed = true;
	return NULL;
}

static inline void xnnd_json_number(struct xnnd_json *json, cJSON *parent, const char *key, double value)
{
	xnnd_json_add(json, parent, key, cJSON_CreateNumber(value));
}

static inline void xnnd_json_bool(struct xnnd_json *json, cJSON *parent, const char *key, bool value)
{
	xnnd_json_add(json, parent, key, cJSON_CreateBool(value));
}

/* Adds nothing if @value is NULL. */
static inline void xnnd_json_string(struct xnnd_json *json, cJSON *parent, const char *key, const char *value)
{
	if (value)
		xnnd_json_add(json, parent, key, cJSON_CreateString(value));
}

static inline cJSON *xnnd_json_object(struct xnnd_json *json, cJSON *parent, const char *key)
{
	return xnnd_json_add(json, parent, key, cJSON_CreateObject());
}

static inline cJSON *xnnd_json_array(struct xnnd_json *json, cJSON *parent, const char *key)
{
	return xnnd_json_add(json, parent, key, cJSON_CreateArray());
}

/* The caller deletes the result, which is NULL after a failure. */
static inline cJSON *xnnd_json_finish(struct xnnd_json *json)
{
	if (!json->failed)
		return json->root;
	cJSON_Delete(json->root);
	return NULL;
}
