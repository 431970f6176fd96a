#include "daemon/base/json.h"

#include <math.h>
#include <stdio.h>

#include "lib/base/text.h"

struct xnnd_json xnnd_json_begin(void)
{
	return (struct xnnd_json){ .root = cJSON_CreateObject() };
}

cJSON *xnnd_json_add(struct xnnd_json *json, cJSON *parent, const char *key, cJSON *item)
{
	if (parent && item && (key ? cJSON_AddItemToObject(parent, key, item) : cJSON_AddItemToArray(parent, item)))
		return item;
	cJSON_Delete(item);
	json->failed = true;
	return NULL;
}

void xnnd_json_number(struct xnnd_json *json, cJSON *parent, const char *key, double value)
{
	char digits[24];

	if (!(fabs(value) >= 1e15 && fabs(value) < 1e20)) {
		xnnd_json_add(json, parent, key, cJSON_CreateNumber(value));
		return;
	}
	/* cJSON would give some of these an exponent, so that a count of nanoseconds turns into a float after 12 days.
	 */
	snprintf(digits, sizeof(digits), "%.0f", value);

	cJSON *item = xnnd_json_add(json, parent, key, cJSON_CreateRaw(digits));

	if (item)
		item->valuedouble = value;
}

void xnnd_json_bool(struct xnnd_json *json, cJSON *parent, const char *key, bool value)
{
	xnnd_json_add(json, parent, key, cJSON_CreateBool(value));
}

void xnnd_json_string(struct xnnd_json *json, cJSON *parent, const char *key, const char *value)
{
	if (value)
		xnnd_json_add(json, parent, key, cJSON_CreateString(value));
}

cJSON *xnnd_json_object(struct xnnd_json *json, cJSON *parent, const char *key)
{
	return xnnd_json_add(json, parent, key, cJSON_CreateObject());
}

cJSON *xnnd_json_array(struct xnnd_json *json, cJSON *parent, const char *key)
{
	return xnnd_json_add(json, parent, key, cJSON_CreateArray());
}

cJSON *xnnd_json_finish(struct xnnd_json *json)
{
	if (!json->failed)
		return json->root;
	cJSON_Delete(json->root);
	return NULL;
}

char *xnnd_json_print(cJSON *json)
{
	char *text = json ? cJSON_PrintUnformatted(json) : NULL;

	cJSON_Delete(json);
	if (text)
		xnnd_utf8_repair(text);
	return text;
}
