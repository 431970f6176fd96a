/* top.c: a live view, made from the difference between two stats replies. */
#include <time.h>
#include <unistd.h>

#include "client/cli/cli.h"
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

static void add_model(cJSON *view, struct pair model, double seconds)
{
	cJSON *row = cJSON_AddObjectToObject(view, model.now->string);

	cJSON_AddNumberToObject(row, "per_second",
				ratio(growth(model, "requests") + stream_growth(model, "blocks"), seconds));
	cJSON_AddNumberToObject(row, "errors", growth(model, "errors"));
	cJSON_AddNumberToObject(row, "queued", json_number(model.now, "queued"));
	cJSON_AddNumberToObject(row, "queue_us", mean_us(model, "queue_us"));
	cJSON_AddNumberToObject(row, "lock_wait_us", mean_us(model, "lock_wait_us"));
	cJSON_AddNumberToObject(row, "compute_us", mean_us(model, "compute_us"));
	cJSON_AddNumberToObject(row, "misses", stream_growth(model, "misses"));
}

static cJSON *compare(struct pair stats)
{
	double elapsed_ns = growth(stats, "uptime_ns");
	cJSON *view = cJSON_CreateObject(), *models = cJSON_AddObjectToObject(view, "models");
	cJSON *loads = cJSON_AddArrayToObject(view, "worker_load");
	const cJSON *item;
	int index = 0;

	cJSON_ArrayForEach(item, json_item(stats.now, "models"))
		add_model(models, member(member(stats, "models"), item->string), elapsed_ns / 1e9);
	cJSON_ArrayForEach(item, json_item(stats.now, "workers")) {
		struct pair worker = { cJSON_GetArrayItem(json_item(stats.before, "workers"), index++), item };
		double load = ratio(growth(worker, "busy_ns"), elapsed_ns);

		cJSON_AddItemToArray(loads, cJSON_CreateNumber(XNND_MIN(load, 1)));
	}
	return view;
}

static int draw(struct cli *cli, const cJSON *view)
{
	static const char bar[] = "####################";
	struct table table;
	const cJSON *item;
	int index = 0, rc = table_init(&table, &cli->err);

	if (rc < 0)
		return rc;
	fputs(isatty(STDOUT_FILENO) ? CLEAR_SCREEN : "\n", stdout);
	fputs("MODEL\tPER SECOND\tERRORS\tQUEUED\tQUEUE\tLOCK WAIT\tCOMPUTE\tMISSES\n", table.rows);
	cJSON_ArrayForEach(item, json_item(view, "models"))
		fprintf(table.rows, "%s\t%.1f\t%.0f\t%.0f\t%s\t%s\t%s\t%.0f\n", item->string,
			json_number(item, "per_second"), json_number(item, "errors"), json_number(item, "queued"),
			amount_of_us(json_number(item, "queue_us")).text,
			amount_of_us(json_number(item, "lock_wait_us")).text,
			amount_of_us(json_number(item, "compute_us")).text, json_number(item, "misses"));
	table_finish(&table);
	putchar('\n');
	cJSON_ArrayForEach(item, json_item(view, "worker_load")) {
		int width = (int)strlen(bar);

		printf("worker %-3d [%-*.*s] %3.0f%%\n", index++, width, (int)(item->valuedouble * width), bar,
		       item->valuedouble * 100);
	}
	return 0;
}

static int show_change(struct cli *cli, struct pair stats)
{
	cJSON *view = compare(stats);
	int rc = cli->json ? cli_print_json(cli, view) : draw(cli, view);

	if (!cli->json)
		cJSON_Delete(view);
	return rc == 0 && fflush(stdout) != 0 ? xnnd_error_set(&cli->err, -EIO, "cannot write to standard output") : rc;
}

static int run_top(struct cli *cli)
{
	uint64_t interval_ns = 1000000000;
	size_t count = SIZE_MAX;
	cJSON *before = NULL, *now;
	char *text;
	int rc;

	if ((rc = cli_option_seconds(cli, "interval", &interval_ns)) < 0 ||
	    (rc = cli_option_count(cli, "count", INT32_MAX, &count)) < 0)
		return rc;
	while (rc == 0 && count &&
	       (rc = cli_parse_reply(cli, xnnd_client_stats(cli->client, &text), &text, &now)) == 0) {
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
	.options = { "interval", "count" },
	.run = run_top,
};
