/* command-line.c: from words to a command and its options. Nothing calls setlocale(), so numbers read alike. */
#include <stdio.h>
#include <stdlib.h>

#include "client/cli/cli.h"
#include "client/cli/file.h"

struct cli_given {
	const char *name, *value;
};

const char *cli_option_next(const struct cli *cli, const char *name, size_t *cursor)
{
	while (*cursor < cli->n_given) {
		const struct cli_given *given = &cli->given[(*cursor)++];

		if (!strcmp(given->name, name))
			return given->value;
	}
	return NULL;
}

const char *cli_option(const struct cli *cli, const char *name)
{
	const char *last = NULL, *value;

	for (size_t cursor = 0; (value = cli_option_next(cli, name, &cursor));)
		last = value;
	return last;
}

int cli_option_count(struct cli *cli, const char *name, size_t min, size_t max, size_t *value)
{
	const char *text = cli_option(cli, name);
	char *end;

	if (!text)
		return 0;

	long long number = strtoll(text, &end, 10);

	if (*end || end == text || number < (long long)min || (unsigned long long)number > max)
		return xnnd_error_set(&cli->err, CLI_USAGE, "--%s takes a whole number from %zu to %zu, not \"%s\"",
				      name, min, max, text);
	*value = (size_t)number;
	return 0;
}

int cli_option_seconds(struct cli *cli, const char *name, uint64_t *value_ns)
{
	const char *text = cli_option(cli, name);
	char *end;

	if (!text)
		return 0;

	double seconds = strtod(text, &end);

	if (*end || end == text || !(seconds >= 0 && seconds <= 1e9))
		return xnnd_error_set(&cli->err, CLI_USAGE, "--%s takes seconds, such as 2.5, not \"%s\"", name, text);
	*value_ns = XNND_MAX((uint64_t)(seconds * 1e9), 1);
	return 0;
}

int cli_option_folder(struct cli *cli, const char *name, const char *what)
{
	static const char *const endings[] = { ".aif", ".aiff", ".csv", ".flac", ".jpg", ".json", ".mp3",
					       ".npy", ".npz",	".ogg", ".opus", ".png", ".wav" };
	const char *path = cli_option(cli, name);
	bool is_file = path && (!*path || !strcmp(path, "-"));

	for (size_t i = 0; path && i < XNND_COUNT(endings); i++)
		is_file |= path_ends_with(path, endings[i]) && !folder_exists(path);
	return is_file ? xnnd_error_set(&cli->err, CLI_USAGE, "--%s takes %s, not \"%s\"", name, what, path) : 0;
}

static void print_help(const struct cli *cli)
{
	printf("Usage: %s %s\n\n", cli->program->name, cli->program->usage);
	for (const struct cli_command *const *next = cli->program->commands, *command; (command = *next); next++) {
		if (!command->name)
			puts(command->summary);
		else if (!cli->command || cli->command == command)
			printf("  %s%s%s\n        %s\n", command->name, *command->usage ? " " : "", command->usage,
			       command->summary);
	}
	printf("\n%s"
	       "  --socket PATH        default: $XNND_SOCKET, $XDG_RUNTIME_DIR" XNND_USER_SOCKET ", " XNND_SYSTEM_SOCKET
	       "\n"
	       "  --help, --version\n",
	       cli->program->help);
}

static int find_command(struct cli *cli, const char *name)
{
	struct names names = { "" };

	for (const struct cli_command *const *next = cli->program->commands; *next; next++) {
		if (!strcmp((*next)->name, name)) {
			cli->command = *next;
			return 0;
		}
		names_add(&names, (*next)->name);
	}
	return xnnd_error_set(&cli->err, CLI_USAGE, "unknown command \"%s\"; there are %s", name, names.text);
}

static int take_argument(struct cli *cli, const char *word)
{
	if (!cli->command)
		return find_command(cli, word);
	cli->args[cli->n_args++] = word;
	return 0;
}

/* The options that apply so far: a command's own follow its name. @table is zeroed. */
static void list_options(const struct cli *cli, struct option *table)
{
	*table++ = (struct option)CLI_VALUE("socket");
	*table++ = (struct option){ "help", no_argument, NULL, 'h' };
	*table++ = (struct option){ "version", no_argument, NULL, 'V' };
	for (size_t i = 0; i < CLI_MAX_OPTIONS; i++) {
		if (cli->program->options[i].name)
			*table++ = cli->program->options[i];
		if (cli->command && cli->command->options[i].name)
			*table++ = cli->command->options[i];
	}
}

/* Whether @word is "--name" or "--name=VALUE", with the whole name. */
static bool is_named(const char *word, const struct option *option)
{
	size_t length = strlen(option->name);

	return word[1] == '-' && strcspn(word + 2, "=") == length && !strncmp(word + 2, option->name, length);
}

static int refuse_option(struct cli *cli, const char *word, const struct option *table)
{
	for (const struct option *option = table; option->name; option++)
		if (is_named(word, option))
			return xnnd_error_set(&cli->err, CLI_USAGE, "--%s takes no value", option->name);
	return xnnd_error_set(&cli->err, CLI_USAGE, "unknown option %s", word);
}

/* Returns 1 if there is nothing left to do. */
static int read_words(struct cli *cli, int argc, char **argv)
{
	int rc = 0;

	while (rc == 0 && optind < argc) {
		struct option table[2 * CLI_MAX_OPTIONS + 4] = { 0 };
		const char *word = argv[optind];
		int index = -1;

		list_options(cli, table);

		/* The leading "-" keeps the words in order, and ":" leaves the messages to us. */
		int found = getopt_long(argc, argv, "-:h", table, &index);

		/* An abbreviation in a script would change its meaning when we add an option. */
		if (index >= 0 && !is_named(word, &table[index]))
			found = '?';
		switch (found) {
		case -1: /* "--" ends the options */
			while (rc == 0 && optind < argc)
				rc = take_argument(cli, argv[optind++]);
			break;
		case 1:
			rc = take_argument(cli, optarg);
			break;
		case 'h':
			print_help(cli);
			return 1;
		case 'V':
			printf("%s " PACKAGE_VERSION "\n", cli->program->name);
			return 1;
		case ':':
			return xnnd_error_set(&cli->err, CLI_USAGE, "%s needs a value", word);
		case 0:
			cli->given[cli->n_given++] = (struct cli_given){ table[index].name, optarg ? optarg : "" };
			break;
		default:
			return refuse_option(cli, word, table);
		}
	}
	return rc;
}

static int parse(struct cli *cli, int argc, char **argv)
{
	int rc = read_words(cli, argc, argv);

	if (rc != 0)
		return rc;
	if (!cli->command)
		return xnnd_error_set(&cli->err, CLI_USAGE, "a command is missing");
	if (cli->n_args < cli->command->min_args)
		return xnnd_error_set(&cli->err, CLI_USAGE, "an argument is missing");
	if (cli->n_args > cli->command->max_args)
		return xnnd_error_set(&cli->err, CLI_USAGE, "unexpected argument \"%s\"",
				      cli->args[cli->command->max_args]);
	cli->json = cli_option(cli, "json");
	return 0;
}

int cli_main(const struct cli_program *program, int argc, char **argv)
{
	struct cli cli = {
		.program = program,
		.command = program->commands[0]->name ? NULL : program->commands[0],
		.args = calloc((size_t)argc + 1, sizeof(*cli.args)),
		.given = calloc((size_t)argc + 1, sizeof(*cli.given)),
	};
	int rc = cli.args && cli.given ? parse(&cli, argc, argv) : xnnd_error_no_memory(&cli.err);

	if (rc == 0)
		rc = cli_new_client(&cli, &cli.client);
	if (rc == 0)
		rc = cli.command->run(&cli);
	xnnd_client_free(cli.client);
	free(cli.args);
	free(cli.given);
	if ((fflush(stdout) != 0 || ferror(stdout)) && rc >= 0)
		rc = xnnd_error_set(&cli.err, -EIO, "cannot write to standard output");
	if (rc >= 0)
		return EXIT_SUCCESS;
	fprintf(stderr, "%s: %s\n", program->name, cli.err.message);
	if (rc != CLI_USAGE)
		return EXIT_FAILURE;
	if (cli.command && cli.command->name)
		fprintf(stderr, "Usage: %s %s %s\n", program->name, cli.command->name, cli.command->usage);
	else
		fprintf(stderr, "Try %s --help\n", program->name);
	return 2;
}
