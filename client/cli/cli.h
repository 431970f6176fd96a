/* cli.h: what xnnctl's commands share. */
#pragma once

#include <cJSON.h>

#include "client/connection.h"

/* What a command returns, in place of an errno, when it was called wrongly. */
#define CLI_USAGE (-4096)
#define CLI_MAX_OPTIONS 8

struct cli {
	const struct cli_command *command;
	const char *socket; /* NULL for the usual places */
	const char *timeout;
	bool json;
	const char *const *args; /* after the command's name, without options */
	size_t n_args;
	const char *values[CLI_MAX_OPTIONS]; /* of the command's options */
	struct xnnd_client *client;
	struct xnnd_error err; /* main() prints it if the command fails */
};

struct cli_command {
	const char *name, *usage, *summary;
	size_t min_args, max_args;
	const char *options[CLI_MAX_OPTIONS]; /* without the dashes; each takes a value. */
	int (*run)(struct cli *cli);	      /* 0, -errno or CLI_USAGE */
};

extern const struct cli_command cli_bench, cli_infer, cli_info, cli_load, cli_models, cli_reload, cli_stats, cli_stream,
	cli_top, cli_unload, cli_wait;

/* The option's value, or NULL. */
const char *cli_option(const struct cli *cli, const char *name);
/* A whole number from 1 to @max. Each leaves *@value alone if the option is not given, and returns 0 or CLI_USAGE. */
int cli_option_count(struct cli *cli, const char *name, size_t max, size_t *value);
int cli_option_seconds(struct cli *cli, const char *name, uint64_t *value_ns);

/* Returns @rc, which a call on cli->client returned, and keeps the client's message if it is a failure. */
int cli_check(struct cli *cli, int rc);
/* One more client like cli->client. */
int cli_new_client(struct cli *cli, struct xnnd_client **out);
/* Describes the model that the first argument names, once it has loaded. */
int cli_describe(struct cli *cli, struct xnnd_result **out);
/* Takes *@text, the answer of a call on cli->client that returned @rc. The caller passes *@out to cJSON_Delete(). */
int cli_parse_reply(struct cli *cli, int rc, char **text, cJSON **out);
/* The info of the model that the first argument names. */
int cli_fetch_info(struct cli *cli, cJSON **out);
/* Prints @json on a line, and deletes it. NULL stands for a failed allocation. */
int cli_print_json(struct cli *cli, cJSON *json);
void cli_warn(const char *format, ...) XNND_PRINTF(1, 2);

/* Members of the daemon's replies: NULL, 0 and "" if they are missing. */
const cJSON *json_item(const cJSON *object, const char *key);
double json_number(const cJSON *object, const char *key);
const char *json_text(const cJSON *object, const char *key);
const char *json_string(const cJSON *item);
/* From an array of dimensions; anything else has an unknown rank. */
struct xnnd_shape json_shape(const cJSON *dims);
