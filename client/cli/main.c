/* main.c: xnnctl. */
#include "client/cli/commands.h"

static const struct cli_command *const commands[] = {
	&cli_wait,   &cli_models, &cli_info,   &cli_stats, &cli_top,	&cli_infer,
	&cli_stream, &cli_bench,  &cli_reload, &cli_load,  &cli_unload, NULL,
};

static const struct cli_program xnnctl = {
	.name = "xnnctl",
	.usage = "[OPTION...] COMMAND",
	.options = { CLI_FLAG("json"), CLI_VALUE("timeout") },
	.help = "  --json               print JSON in place of tables\n"
		"  --timeout SECONDS    give up on a request after this long\n",
	.commands = commands,
};

int main(int argc, char **argv)
{
	return cli_main(&xnnctl, argc, argv);
}
