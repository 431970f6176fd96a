/* xnnd's command line. */
#include <fcntl.h>
#include <getopt.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "daemon/base/log.h"
#include "daemon/daemon.h"
#include "daemon/study/study.h"
#include "lib/base/text.h"

#define EXIT_USAGE 2

static const char usage[] =
	"Usage: xnnd --config FILE [--socket PATH] [--check]\n"
	"       xnnd [--socket PATH] [--check] [NAME=]MODEL_FILE...\n"
	"       xnnd --inspect|--profile MODEL_FILE [INPUT=1x3x224x224...]\n"
	"       xnnd --inspect|--profile --config FILE MODEL [INPUT=1x3x224x224...]\n"
	"\n"
	"Serves .onnx, .tflite, .pte and .nam models on a Unix socket, in the foreground.\n"
	"\n"
	"  -c, --config FILE  the JSON config; SIGHUP reads it again\n"
	"  -s, --socket PATH  listen here, whatever the config says\n"
	"      --check        load the config and every model, and exit\n"
	"      --inspect      show a model's inputs, outputs, operators and steps, and all that is unsupported\n"
	"      --profile      show the time of each step. A stateful model from a config runs as a stream\n"
	"  -h, --help\n"
	"      --version\n";

struct arguments {
	const char *config;
	struct xnnd_daemon_options options;
	int (*study)(struct xnnd_study *study, struct xnnd_error *err);
	char **words;
	size_t n_words;
};

XNND_PRINTF(1, 2) static int wrong_usage(const char *format, ...)
{
	struct xnnd_error err;
	va_list args;

	va_start(args, format);
	xnnd_error_setv(&err, 0, format, args);
	va_end(args);
	xnnd_log(LOG_ERR, "%s (see xnnd --help)", err.message);
	return EXIT_USAGE;
}

static int failure(const struct xnnd_error *err)
{
	fflush(stdout);
	xnnd_log(LOG_ERR, "%s", err->message);
	return EXIT_FAILURE;
}

/* "INPUT=1x3x224x224", or "INPUT=" for a scalar. Ends the name in place. */
static bool parse_shape(char *word, struct xnnd_named_shape *out)
{
	char *equals = strrchr(word, '=');

	if (!equals)
		return false;
	for (char *next = equals + 1; *next; next += next[0] == 'x' && next[1]) {
		if (out->shape.rank == XNND_MAX_RANK || *next < '0' || *next > '9')
			return false;
		out->shape.dims[out->shape.rank++] = strtoll(next, &next, 10);
	}
	if (!xnnd_shape_is_valid(&out->shape))
		return false;
	*equals = '\0';
	out->name = word;
	return true;
}

static int run_study(const struct arguments *arguments, const struct xnnd_model_config *config)
{
	static struct xnnd_named_shape shapes[XNND_MAX_PORTS];
	struct xnnd_shape_set given = { shapes, arguments->n_words - 1 };
	struct xnnd_study study = { .config = config, .stream = arguments->config != NULL };
	struct xnnd_error err;

	for (size_t i = 0; i < given.n_inputs; i++)
		if (i == XNND_MAX_PORTS || !parse_shape(arguments->words[i + 1], &shapes[i]))
			return wrong_usage("\"%s\" is not a shape like input=1x3x224x224", arguments->words[i + 1]);
	if (given.n_inputs)
		study.shapes = &given;
	else if (config->n_shapes && !config->options.audio.block)
		study.shapes = config->shapes;

	int r = arguments->study(&study, &err);

	xnnd_study_fini(&study);
	if (r < 0 && !strstr(err.message, config->path))
		xnnd_error_prefix(&err, r, "%s", config->path);
	return r < 0 ? failure(&err) : EXIT_SUCCESS;
}

static int find_model(const struct arguments *arguments, struct xnnd_model_config **out, struct xnnd_error *err)
{
	struct xnnd_nearest nearest = { .wanted = arguments->words[0] };
	struct xnnd_config *config;

	if (!arguments->config)
		return xnnd_model_config_new("model", arguments->words[0], XNND_SHARING_DISABLED, out, err);

	int r = xnnd_config_read(arguments->config, &config, err);

	if (r < 0)
		return r;
	for (size_t i = 0; i < config->n_models; i++)
		xnnd_nearest_consider(&nearest, config->models[i]->name);
	*out = xnnd_config_find(config, nearest.wanted);
	if (*out)
		xnnd_model_config_ref(*out);
	else
		r = xnnd_error_set(err, -ENOENT, "%s has no model \"%s\"; the nearest is \"%s\"", arguments->config,
				   nearest.wanted, nearest.best ? nearest.best : "");
	xnnd_config_free(config);
	return r;
}

static int study(const struct arguments *arguments)
{
	struct xnnd_model_config *config = NULL;
	struct xnnd_error err;

	if (!arguments->n_words)
		return wrong_usage("name a model");
	if (arguments->options.check || arguments->options.socket)
		return wrong_usage("--inspect and --profile go with neither --check nor --socket");
	if (find_model(arguments, &config, &err) < 0)
		return failure(&err);

	int status = run_study(arguments, config);

	xnnd_model_config_unref(config);
	return status;
}

static int serve(const struct arguments *arguments)
{
	struct xnnd_config *config;
	struct xnnd_error err;

	if (!arguments->config == !arguments->n_words)
		return wrong_usage("give either --config FILE or model files");
	if (arguments->config && xnnd_config_read(arguments->config, &config, &err) < 0)
		return failure(&err);
	if (!arguments->config && xnnd_config_from_arguments(arguments->words, arguments->n_words, &config, &err) < 0)
		return wrong_usage("%s", err.message);
	if (arguments->options.check)
		xnnd_log_init(LOG_WARNING);
	return xnnd_daemon_run(config, &arguments->options);
}

/* Otherwise a socket could get the number of stderr, and the log; and libuv aborts when it closes one of the three. */
static void fill_standard_descriptors(void)
{
	int fd;

	do
		fd = open("/dev/null", O_RDWR);
	while (fd >= 0 && fd <= STDERR_FILENO);
	if (fd >= 0)
		close(fd);
}

int main(int argc, char **argv)
{
	static const struct option options[] = {
		{ "config", required_argument, NULL, 'c' }, { "socket", required_argument, NULL, 's' },
		{ "check", no_argument, NULL, 'k' },	    { "inspect", no_argument, NULL, 'i' },
		{ "profile", no_argument, NULL, 'p' },	    { "help", no_argument, NULL, 'h' },
		{ "version", no_argument, NULL, 'V' },	    { 0 },
	};
	struct arguments arguments = { 0 };

	fill_standard_descriptors();
	xnnd_log_init(LOG_INFO);
	for (int option; (option = getopt_long(argc, argv, ":c:s:h", options, NULL)) != -1;) {
		switch (option) {
		case 'c':
			arguments.config = optarg;
			break;
		case 's':
			arguments.options.socket = optarg;
			break;
		case 'k':
			arguments.options.check = true;
			break;
		case 'i':
		case 'p':
			arguments.study = option == 'i' ? xnnd_inspect : xnnd_profile;
			break;
		case 'h':
		case 'V':
			fputs(option == 'h' ? usage : "xnnd " PACKAGE_VERSION "\n", stdout);
			return EXIT_SUCCESS;
		default:
			return wrong_usage(option == ':' ? "%s needs a value" : "unknown option %s", argv[optind - 1]);
		}
	}
	arguments.words = argv + optind;
	arguments.n_words = (size_t)(argc - optind);
	return arguments.study ? study(&arguments) : serve(&arguments);
}
