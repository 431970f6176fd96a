/* json.h: JSON as people write it, with a byte-order mark, comments and trailing commas. */
#pragma once

#include <cJSON.h>

#include "lib/base/error.h"

/* The caller deletes *out. Refuses duplicate keys. Errors start with "@path:LINE". */
int xnnd_config_text_parse(const char *text, size_t size, const char *path, cJSON **out, struct xnnd_error *err);

/* The line of an item's key, or of the nearest key around it. The tree keeps it in a field that we never need. */
static inline int xnnd_config_line(const cJSON *item)
{
	return item->valueint;
}
