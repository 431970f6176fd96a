/* manage.c: the commands wait, reload, load and unload. */
#include <stdio.h>

#include "client/cli/commands.h"
#include "client/cli/json.h"

static int run_wait(struct cli *cli)
{
	int rc = cli_check(cli, xnnd_client_wait(cli->client, cli->args, cli->n_args));

	if (rc == 0 && cli->json)
		puts("{\"ready\":true}");
	return rc;
}

static int report_change(struct cli *cli, int rc, char **text)
{
	static const char *const lists[] = { "loaded", "unloaded", "unchanged" };
	const cJSON *item;
	cJSON *change;

	if ((rc = json_parse_reply(cli, rc, text, &change)) < 0)
		return rc;
	for (size_t i = 0; !cli->json && i < XNND_COUNT(lists); i++)
		cJSON_ArrayForEach(item, json_item(change, lists[i]))
			printf("%s %s\n", lists[i], json_string(item));
	cJSON_ArrayForEach(item, json_item(change, "warnings"))
		cli_warn(cli, "%s", json_string(item));
	if (cli->json)
		return json_print(cli, change);
	cJSON_Delete(change);
	return 0;
}

static int run_reload(struct cli *cli)
{
	char *text;

	return report_change(cli, xnnd_client_reload(cli->client, &text), &text);
}

static int run_load(struct cli *cli)
{
	char *text;
	int rc = xnnd_client_load(cli->client, cli->args[0], cli->args[1], cli_option(cli, "sharing"), &text);

	return report_change(cli, rc, &text);
}

static int run_unload(struct cli *cli)
{
	char *text;

	return report_change(cli, xnnd_client_unload(cli->client, cli->args[0], &text), &text);
}

const struct cli_command cli_wait = {
	.name = "wait",
	.usage = "[MODEL...] [--timeout SECONDS]",
	.summary = "return once the daemon has finished loading; fail if a named model did",
	.max_args = SIZE_MAX,
	.run = run_wait,
};

const struct cli_command cli_reload = {
	.name = "reload",
	.usage = "",
	.summary = "apply changes to the config and to model files",
	.run = run_reload,
};

const struct cli_command cli_load = {
	.name = "load",
	.usage = "MODEL FILE [--sharing POLICY]",
	.summary = "serve FILE as MODEL, until the next reload",
	.min_args = 2,
	.max_args = 2,
	.options = { CLI_VALUE("sharing") },
	.run = run_load,
};

const struct cli_command cli_unload = {
	.name = "unload",
	.usage = "MODEL",
	.summary = "stop serving a model, until the next reload",
	.min_args = 1,
	.max_args = 1,
	.run = run_unload,
};
