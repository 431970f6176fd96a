/* top.c: a live view, made from the difference between two stats replies. */
#include <time.h>
#include <unistd.h>

#include "client/cli/commands.h"
#include "client/cli/json.h"
#include "client/cli/table.h"

#define CLEAR_SCREEN "\033[H\033[2J"

/* One object in two replies. @before is NULL if it is new. */
struct pair {
	const cJSON *before, *now;
};

static struct pair member(struct pair pair, const char *key)
{
	return (struct pair){ json_item(pair.before, key), json_item(pair.now, key) };
}

/* A counter that has fallen has started again. */
static double growth(struct pair pair, const char *key)
{
	double before = json_number(pair.before, key), now = json_number(pair.now, key);

	return now < before ? now : now - before;
}

static double ratio(double part, double whole)
{
	return whole > 0 ? part / whole : 0;
}

static double mean_us(struct pair model, const char *key)
{
	return ratio(growth(member(model, key), "sum"), growth(member(model, key), "count"));
}

/* Summed over the streams that are open now. */
static double stream_growth(struct pair model, const char *key)
{
	struct pair streams = member(model, "streams"), stream;
	double total = 0;

	cJSON_ArrayForEach(stream.now, streams.now) {
		cJSON_ArrayForEach(stream.before, streams.before)
			if (json_number(stream.before, "id") == json_number(stream.now, "id"))
				break;
		total += growth(stream, key);
	}
	return total;
}

static void write_model(FILE *rows, struct pair model, double seconds)
{
	fprintf(rows, "%s\t%.1f\t%.0f\t%.0f\t%s\t%s\t%s\t%.0f\n", model.now->string,
		ratio(growth(model, "requests") + stream_growth(model, "blocks"), seconds), growth(model, "errors"),
		json_number(model.now, "queued"), amount_of_us(mean_us(model, "queue_us")).text,
		amount_of_us(mean_us(model, "lock_wait_us")).text, amount_of_us(mean_us(model, "compute_us")).text,
		stream_growth(model, "misses"));
}

static void print_workers(struct pair workers, double elapsed_ns)
{
	static const char bar[] = "####################";
	int width = (int)strlen(bar);

	for (int i = 0; i < cJSON_GetArraySize(workers.now); i++) {
		struct pair worker = { cJSON_GetArrayItem(workers.before, i), cJSON_GetArrayItem(workers.now, i) };
		double load = XNND_MIN(ratio(growth(worker, "busy_ns"), elapsed_ns), 1);

		printf("worker %-3d [%-*.*s] %3.0f%%\n", i, width, (int)(load * width), bar, load * 100);
	}
}

static int show_change(struct cli *cli, struct pair stats)
{
	double elapsed_ns = growth(stats, "uptime_ns");
	struct pair models = member(stats, "models");
	struct table table;
	const cJSON *model;
	int rc = table_init(&table, &cli->err);

	if (rc < 0)
		return rc;
	fputs(isatty(STDOUT_FILENO) ? CLEAR_SCREEN : "\n", stdout);
	fputs("MODEL\tPER SECOND\tERRORS\tQUEUED\tQUEUE\tLOCK WAIT\tCOMPUTE\tMISSES\n", table.rows);
	cJSON_ArrayForEach(model, models.now)
		write_model(table.rows, member(models, model->string), elapsed_ns / 1e9);
	table_finish(&table);
	putchar('\n');
	print_workers(member(stats, "workers"), elapsed_ns);
	return fflush(stdout) != 0 ? xnnd_error_set(&cli->err, -EIO, "cannot write to standard output") : 0;
}

static int run_top(struct cli *cli)
{
	uint64_t interval_ns = 1000000000;
	size_t count = SIZE_MAX;
	cJSON *before = NULL, *now;
	char *text;
	int rc;

	if (cli->json)
		return xnnd_error_set(&cli->err, CLI_USAGE, "top is for people; its figures come from --json stats");
	if ((rc = cli_option_seconds(cli, "interval", &interval_ns)) < 0 ||
	    (rc = cli_option_count(cli, "count", 1, INT32_MAX, &count)) < 0)
		return rc;
	while (rc == 0 && count &&
	       (rc = json_parse_reply(cli, xnnd_client_stats(cli->client, &text), &text, &now)) == 0) {
		if (before) {
			rc = show_change(cli, (struct pair){ before, now });
			count--;
		}
		cJSON_Delete(before);
		before = now;
		if (rc == 0 && count)
			nanosleep(&(struct timespec){ (time_t)(interval_ns / 1000000000),
						      (long)(interval_ns % 1000000000) },
				  NULL);
	}
	cJSON_Delete(before);
	return rc;
}

const struct cli_command cli_top = {
	.name = "top",
	.usage = "[--interval SECONDS] [--count N]",
	.summary = "watch each model's rate, latency, lock wait and misses, and each worker's load",
	.options = { CLI_VALUE("interval"), CLI_VALUE("count") },
	.run = run_top,
};
