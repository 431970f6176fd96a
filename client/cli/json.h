/* json.h: the daemon's JSON replies. */
#pragma once

#include <cJSON.h>
#include <stdio.h>

#include "client/cli/cli.h"

/* Takes *@text, the answer of a call on cli->client that returned @rc. The caller passes *@out to cJSON_Delete(). */
int json_parse_reply(struct cli *cli, int rc, char **text, cJSON **out);
/* Prints @json on a line, and deletes it. */
int json_print(struct cli *cli, cJSON *json);

/* Members: NULL, 0 and "" if they are missing. */
const cJSON *json_item(const cJSON *object, const char *key);
double json_number(const cJSON *object, const char *key);
const char *json_text(const cJSON *object, const char *key);
const char *json_string(const cJSON *item);
/* From an array of dimensions; anything else has an unknown rank. */
struct xnnd_shape json_shape(const cJSON *dims);
/* Ends a line with the "label" of a result, or else with its "class". */
void json_print_label(FILE *to, const cJSON *result);
