/* cli.h: the command line of xnnctl and xnnd-jack, and what their commands share. */
#pragma once

#include <getopt.h>

#include "client/connection.h"

/* What a command returns, in place of an errno, when it was called wrongly. */
#define CLI_USAGE (-4096)
#define CLI_MAX_OPTIONS 8
/* An option that stands alone, and one that takes a value. The name has no dashes. */
#define CLI_FLAG(name) { name, no_argument, NULL, 0 }
#define CLI_VALUE(name) { name, required_argument, NULL, 0 }

struct cli;

struct cli_command {
	const char *name, *usage, *summary;
	size_t min_args, max_args;
	struct option options[CLI_MAX_OPTIONS];
	int (*run)(struct cli *cli); /* 0, -errno or CLI_USAGE */
};

struct cli_program {
	const char *name, *usage;
	struct option options[CLI_MAX_OPTIONS]; /* of all commands */
	const char *help;			/* about those */
	/* Ends with NULL. If the first has no name, it is all that the program does. */
	const struct cli_command *const *commands;
};

struct cli {
	const struct cli_program *program;
	const struct cli_command *command;
	const char **args; /* after the command's name, without options */
	size_t n_args;
	struct cli_given *given; /* the options */
	size_t n_given;
	bool json;
	struct xnnd_client *client;
	struct xnnd_error err; /* it is printed if the command fails */
};

/* Runs the command that @argv names. Returns the exit status. */
int cli_main(const struct cli_program *program, int argc, char **argv);

/* The option's last value ("" if it takes none), or NULL if it is not given. */
const char *cli_option(const struct cli *cli, const char *name);
/* Its next value, or NULL. *@cursor starts at 0. */
const char *cli_option_next(const struct cli *cli, const char *name, size_t *cursor);
/* Each leaves *@value alone if the option is not given, and returns 0 or CLI_USAGE. */
int cli_option_count(struct cli *cli, const char *name, size_t min, size_t max, size_t *value);
int cli_option_seconds(struct cli *cli, const char *name, uint64_t *value_ns);
/* Refuses a name that is plainly a file's, such as result.npy. @what is all that the option takes. */
int cli_option_folder(struct cli *cli, const char *name, const char *what);

/* Returns @rc, which a call on cli->client returned, and keeps the client's message if it is a failure. */
int cli_check(struct cli *cli, int rc);
/* One more client like cli->client. */
int cli_new_client(struct cli *cli, struct xnnd_client **out);
void cli_warn(const struct cli *cli, const char *format, ...) XNND_PRINTF(2, 3);

/* Names for a message, in quotes and with commas between. Zeroed is empty. */
struct names {
	char text[1024];
};
void names_add(struct names *names, const char *name);
