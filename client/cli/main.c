/* main.c: xnnctl's command line. It never calls setlocale(), so numbers read and print alike everywhere. */
#include <stdio.h>
#include <stdlib.h>

#include "client/cli/cli.h"

static const struct cli_command *const commands[] = {
	&cli_wait,   &cli_models, &cli_info,   &cli_stats, &cli_top,	&cli_infer,
	&cli_stream, &cli_bench,  &cli_reload, &cli_load,  &cli_unload,
};

static void print_help(const struct cli_command *only)
{
	puts("Usage: xnnctl [--socket PATH] [--json] COMMAND\n");
	for (size_t i = 0; i < XNND_COUNT(commands); i++)
		if (!only || only == commands[i])
			printf("  %s%s%s\n        %s\n", commands[i]->name, *commands[i]->usage ? " " : "",
			       commands[i]->usage, commands[i]->summary);
	puts("\n  --socket PATH      default: $XNND_SOCKET, $XDG_RUNTIME_DIR" XNND_USER_SOCKET ", " XNND_SYSTEM_SOCKET
	     "\n"
	     "  --json             print JSON in place of tables\n"
	     "  --timeout SECONDS  give up on a request after this long\n"
	     "  --help, --version");
}

static int find_command(struct cli *cli, const char *name)
{
	char names[256] = "";

	for (size_t i = 0; i < XNND_COUNT(commands); i++) {
		if (!strcmp(commands[i]->name, name)) {
			cli->command = commands[i];
			return 0;
		}
		snprintf(names + strlen(names), sizeof(names) - strlen(names), "%s%s", i ? ", " : "",
			 commands[i]->name);
	}
	return xnnd_error_set(&cli->err, CLI_USAGE, "unknown command \"%s\"; there are %s", name, names);
}

static bool is_option(const char *word, const char *name)
{
	size_t length = strcspn(word, "=");

	return name && !strncmp(word, "--", 2) && length == 2 + strlen(name) && !strncmp(word + 2, name, length - 2);
}

/* Takes "--name=VALUE", or "--name VALUE" and advances *@words. */
static int take_option(struct cli *cli, char ***words)
{
	const char *word = **words, *equals = strchr(word, '='), **value = NULL;

	if (is_option(word, "socket"))
		value = &cli->socket;
	if (is_option(word, "timeout"))
		value = &cli->timeout;
	for (size_t i = 0; cli->command && i < CLI_MAX_OPTIONS; i++)
		if (is_option(word, cli->command->options[i]))
			value = &cli->values[i];
	if (!value)
		return xnnd_error_set(&cli->err, CLI_USAGE, "unknown option %s", word);
	if (*value && value != &cli->socket && value != &cli->timeout)
		return xnnd_error_set(&cli->err, CLI_USAGE, "%.*s is given twice", (int)strcspn(word, "="), word);
	*value = equals ? equals + 1 : *++*words;
	return *value ? 0 : xnnd_error_set(&cli->err, CLI_USAGE, "%s needs a value", word);
}

/* Gathers the arguments at the front of @words. Returns 1 if there is nothing left to do. */
static int parse(struct cli *cli, char **words)
{
	char **args = words;
	bool options_ended = false;
	int rc = 0;

	cli->args = (const char *const *)args;
	for (; rc == 0 && *words; words++) {
		char *word = *words;

		if (options_ended || word[0] != '-' || !word[1]) {
			if (cli->command)
				args[cli->n_args++] = word;
			else
				rc = find_command(cli, word);
		} else if (!strcmp(word, "--")) {
			options_ended = true;
		} else if (!strcmp(word, "--json")) {
			cli->json = true;
		} else if (!strcmp(word, "--help") || !strcmp(word, "-h")) {
			print_help(cli->command);
			return 1;
		} else if (!strcmp(word, "--version")) {
			puts("xnnctl " PACKAGE_VERSION);
			return 1;
		} else {
			rc = take_option(cli, &words);
		}
	}
	if (rc < 0)
		return rc;
	if (!cli->command)
		return xnnd_error_set(&cli->err, CLI_USAGE, "a command is missing");
	if (cli->n_args < cli->command->min_args)
		return xnnd_error_set(&cli->err, CLI_USAGE, "an argument is missing");
	if (cli->n_args > cli->command->max_args)
		return xnnd_error_set(&cli->err, CLI_USAGE, "unexpected argument \"%s\"", args[cli->command->max_args]);
	return 0;
}

int main(int argc, char **argv)
{
	struct cli cli = { 0 };
	int rc = parse(&cli, argv + (argc > 0));

	if (rc == 0 && (rc = cli_new_client(&cli, &cli.client)) == 0)
		rc = cli.command->run(&cli);
	xnnd_client_free(cli.client);
	if ((fflush(stdout) != 0 || ferror(stdout)) && rc >= 0)
		rc = xnnd_error_set(&cli.err, -EIO, "cannot write to standard output");
	if (rc >= 0)
		return EXIT_SUCCESS;
	fprintf(stderr, "xnnctl: %s\n", cli.err.message);
	if (rc != CLI_USAGE)
		return EXIT_FAILURE;
	if (cli.command)
		fprintf(stderr, "Usage: xnnctl %s %s\n", cli.command->name, cli.command->usage);
	else
		fputs("Try xnnctl --help\n", stderr);
	return 2;
}
