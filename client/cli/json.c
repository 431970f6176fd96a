#include "client/cli/json.h"

#include <stdio.h>
#include <stdlib.h>

int json_parse_reply(struct cli *cli, int rc, char **text, cJSON **out)
{
	if (rc < 0)
		return cli_check(cli, rc);
	*out = cJSON_Parse(*text);
	free(*text);
	*text = NULL;
	return *out ? 0 : xnnd_error_set(&cli->err, -EPROTO, "the daemon's reply is not JSON");
}

int json_print(struct cli *cli, cJSON *json)
{
	char *text = cJSON_PrintUnformatted(json);

	cJSON_Delete(json);
	if (!text)
		return xnnd_error_no_memory(&cli->err);
	puts(text);
	free(text);
	return 0;
}

const cJSON *json_item(const cJSON *object, const char *key)
{
	return cJSON_GetObjectItemCaseSensitive(object, key);
}

double json_number(const cJSON *object, const char *key)
{
	const cJSON *item = json_item(object, key);

	return cJSON_IsNumber(item) ? item->valuedouble : 0;
}

const char *json_string(const cJSON *item)
{
	return cJSON_IsString(item) ? item->valuestring : "";
}

const char *json_text(const cJSON *object, const char *key)
{
	return json_string(json_item(object, key));
}

struct xnnd_shape json_shape(const cJSON *dims)
{
	struct xnnd_shape shape = { 0 };
	const cJSON *dim;

	if (!cJSON_IsArray(dims) || cJSON_GetArraySize(dims) > XNND_MAX_RANK)
		return (struct xnnd_shape){ .rank = XNND_RANK_UNKNOWN };
	cJSON_ArrayForEach(dim, dims)
		shape.dims[shape.rank++] = dim->valueint;
	return shape;
}

void json_print_label(FILE *to, const cJSON *result)
{
	if (json_item(result, "label"))
		fprintf(to, "%s\n", json_text(result, "label"));
	else
		fprintf(to, "class %.0f\n", json_number(result, "class"));
}
