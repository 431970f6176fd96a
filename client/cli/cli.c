#include "client/cli/cli.h"

#include <stdio.h>
#include <stdlib.h>

const char *cli_option(const struct cli *cli, const char *name)
{
	for (size_t i = 0; i < CLI_MAX_OPTIONS; i++)
		if (cli->command->options[i] && !strcmp(cli->command->options[i], name))
			return cli->values[i];
	return NULL;
}

int cli_option_count(struct cli *cli, const char *name, size_t max, size_t *value)
{
	const char *text = cli_option(cli, name);
	char *end;

	if (!text)
		return 0;

	long long number = strtoll(text, &end, 10);

	if (*end || number < 1 || (unsigned long long)number > max)
		return xnnd_error_set(&cli->err, CLI_USAGE, "--%s takes a whole number from 1 to %zu, not \"%s\"", name,
				      max, text);
	*value = (size_t)number;
	return 0;
}

static int parse_seconds(struct cli *cli, const char *name, const char *text, uint64_t *value_ns)
{
	char *end;

	if (!text)
		return 0;

	double seconds = strtod(text, &end);

	if (*end || end == text || !(seconds >= 0 && seconds <= 1e9))
		return xnnd_error_set(&cli->err, CLI_USAGE, "--%s takes seconds, such as 2.5, not \"%s\"", name, text);
	*value_ns = XNND_MAX((uint64_t)(seconds * 1e9), 1);
	return 0;
}

int cli_option_seconds(struct cli *cli, const char *name, uint64_t *value_ns)
{
	return parse_seconds(cli, name, cli_option(cli, name), value_ns);
}

int cli_check(struct cli *cli, int rc)
{
	return rc < 0 ? xnnd_error_set(&cli->err, rc, "%s", xnnd_client_error(cli->client)) : rc;
}

int cli_new_client(struct cli *cli, struct xnnd_client **out)
{
	uint64_t timeout_ns = 0;
	int rc = parse_seconds(cli, "timeout", cli->timeout, &timeout_ns);

	if (rc < 0)
		return rc;
	if (xnnd_client_new(cli->socket, out) < 0)
		return xnnd_error_no_memory(&cli->err);
	xnnd_client_set_timeout(*out, timeout_ns);
	return 0;
}

int cli_describe(struct cli *cli, struct xnnd_result **out)
{
	int rc = xnnd_client_describe(cli->client, cli->args[0], out);

	if (rc == -EINPROGRESS && (rc = xnnd_client_wait(cli->client, cli->args, 1)) == 0)
		rc = xnnd_client_describe(cli->client, cli->args[0], out);
	return cli_check(cli, rc);
}

int cli_parse_reply(struct cli *cli, int rc, char **text, cJSON **out)
{
	if (rc < 0)
		return cli_check(cli, rc);
	*out = cJSON_Parse(*text);
	free(*text);
	*text = NULL;
	return *out ? 0 : xnnd_error_set(&cli->err, -EPROTO, "the daemon's reply is not JSON");
}

int cli_fetch_info(struct cli *cli, cJSON **out)
{
	char *text;

	return cli_parse_reply(cli, xnnd_client_info(cli->client, cli->args[0], &text), &text, out);
}

int cli_print_json(struct cli *cli, cJSON *json)
{
	char *text = cJSON_PrintUnformatted(json);

	cJSON_Delete(json);
	if (!text)
		return xnnd_error_no_memory(&cli->err);
	puts(text);
	free(text);
	return 0;
}

void cli_warn(const char *format, ...)
{
	struct xnnd_error warning;
	va_list args;

	va_start(args, format);
	xnnd_error_setv(&warning, 0, format, args);
	va_end(args);
	fflush(stdout);
	fprintf(stderr, "xnnctl: warning: %s\n", warning.message);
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
