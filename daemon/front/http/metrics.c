/* Prometheus text. It shows what `xnnctl stats` would show the same peer. */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "daemon/front/http/routes.h"
#include "daemon/front/http/server.h"
#include "daemon/front/report.h"

#define NS_PER_SECOND UINT64_C(1000000000)

/* A key of the stats. Names that end in _total are counters. A table ends with a zeroed row. */
struct metric {
	const char *name, *key, *help;
	bool is_ns;
};

static const struct metric daemon_metrics[] = {
	{ "uptime_seconds", "uptime_ns", "Time since the daemon started.", true },
	{ "connections", "connections", "Open connections, native and HTTP.", false },
	{ "workspace_bytes", "workspace_bytes", "Scratch memory of all workspaces.", false },
	{ "memory_bytes", "memory_bytes", "Memory that counts against memory_limit.", false },
	{ "memory_limit_bytes", "memory_limit", "The memory_limit, or 0 without one.", false },
	{ 0 },
};

static const struct metric worker_metrics[] = {
	{ "worker_requests_total", "requests", "Requests that a worker has taken.", false },
	{ "worker_busy_seconds_total", "busy_ns", "Time that a worker has been busy.", true },
	{ 0 },
};

static const struct metric model_metrics[] = {
	{ "requests_total", "requests", "Requests that have ended, well or not.", false },
	{ "errors_total", "errors", "Requests that failed.", false },
	{ "busy_total", "busy", "Requests that were refused as busy.", false },
	{ "timeouts_total", "timeouts", "Requests that timed out before they ran.", false },
	{ "queued_requests", "queued", "Requests that wait for a plan or a worker.", false },
	{ "lock_acquisitions_total", "lock_acquisitions", "Times that a shared workspace was locked.", false },
	{ "plans", "plans", "Input shapes that have a plan.", false },
	{ "plans_made_total", "plans_made", "Plans that have been made.", false },
	{ "weight_bytes", "weight_bytes", "Memory of the model's file and weights.", false },
	{ "streams", "streams", "Open streams.", false },
	{ 0 },
};

static const struct {
	const char *name, *help;
	size_t offset;
} histograms[] = {
	{ "queue_seconds", "Time that requests waited for a worker.", offsetof(struct xnnd_stats, queue) },
	{ "lock_wait_seconds", "Time that requests waited for a shared workspace.",
	  offsetof(struct xnnd_stats, lock_wait) },
	{ "compute_seconds", "Time that the model ran.", offsetof(struct xnnd_stats, compute) },
};

static void write_header(FILE *out, const char *name, const char *type, const char *help)
{
	fprintf(out, "# HELP xnnd_%s %s\n# TYPE xnnd_%s %s\n", name, help, name, type);
}

/* Leaves the braces open, for further labels. */
static void begin_model_sample(FILE *out, const char *name, const char *suffix, const char *model)
{
	fprintf(out, "xnnd_%s%s{model=\"", name, suffix);
	for (; *model; model++) {
		if (*model == '\n' || *model == '"' || *model == '\\')
			fputc('\\', out);
		fputc(*model == '\n' ? 'n' : *model, out);
	}
	fputc('"', out);
}

/* Through integers, since printf() would take a float's decimal point from the locale. */
static void write_seconds(FILE *out, uint64_t ns)
{
	uint64_t fraction = ns % NS_PER_SECOND;
	int n_digits = 9;

	for (; fraction && fraction % 10 == 0; fraction /= 10)
		n_digits--;
	fprintf(out, "%" PRIu64, ns / NS_PER_SECOND);
	if (fraction)
		fprintf(out, ".%0*" PRIu64, n_digits, fraction);
}

static void write_value(FILE *out, const struct metric *metric, const cJSON *object)
{
	const cJSON *item = cJSON_GetObjectItemCaseSensitive(object, metric->key);
	uint64_t value = cJSON_IsArray(item) ? (uint64_t)cJSON_GetArraySize(item) : (uint64_t)item->valuedouble;

	if (metric->is_ns)
		write_seconds(out, value);
	else
		fprintf(out, "%" PRIu64, value);
	fputc('\n', out);
}

/* @items is the stats themselves, or with @labelled their object of models or their array of workers. */
static void write_metrics(FILE *out, const struct metric *table, const cJSON *items, bool labelled)
{
	for (const struct metric *metric = table; metric->name; metric++) {
		unsigned index = 0;

		write_header(out, metric->name, strstr(metric->name, "_total") ? "counter" : "gauge", metric->help);
		if (!labelled) {
			fprintf(out, "xnnd_%s ", metric->name);
			write_value(out, metric, items);
			continue;
		}
		for (const cJSON *item = items->child; item; item = item->next) {
			if (item->string)
				begin_model_sample(out, metric->name, "", item->string);
			else
				fprintf(out, "xnnd_%s{worker=\"%u\"", metric->name, index++);
			fputs("} ", out);
			write_value(out, metric, item);
		}
	}
}

static void write_histogram(FILE *out, const char *name, const char *model, const struct xnnd_histogram *histogram)
{
	static const uint64_t bounds_ns[] = { 10000,	  30000,      100000,	   300000,    1000000,
					      3000000,	  10000000,   30000000,	   100000000, 300000000,
					      1000000000, 3000000000, 10000000000, UINT64_MAX };
	uint64_t counts[XNND_COUNT(bounds_ns)];

	xnnd_histogram_cumulate(histogram, bounds_ns, XNND_COUNT(bounds_ns), counts);
	for (size_t i = 0; i < XNND_COUNT(bounds_ns); i++) {
		begin_model_sample(out, name, "_bucket", model);
		fputs(",le=\"", out);
		if (bounds_ns[i] == UINT64_MAX)
			fputs("+Inf", out);
		else
			write_seconds(out, bounds_ns[i]);
		fprintf(out, "\"} %" PRIu64 "\n", counts[i]);
	}
	begin_model_sample(out, name, "_sum", model);
	fputs("} ", out);
	write_seconds(out, histogram->sum_ns);
	fputc('\n', out);
	begin_model_sample(out, name, "_count", model);
	fprintf(out, "} %" PRIu64 "\n", counts[XNND_COUNT(counts) - 1]);
}

static void write_entries(FILE *out, const struct xnnd_peer *peer)
{
	const struct xnnd_dlist *entries = &peer->accounts->registry->entries;

	write_header(out, "model_ready", "gauge", "1 if the model serves, 0 while it loads or if it failed.");
	XNND_DLIST_FOR_EACH(struct xnnd_entry, entry, entries, link) {
		if (xnnd_peer_may_use(peer, entry->config)) {
			begin_model_sample(out, "model_ready", "", entry->config->name);
			fprintf(out, "} %d\n", entry->version != NULL);
		}
	}
	for (size_t i = 0; i < XNND_COUNT(histograms); i++) {
		write_header(out, histograms[i].name, "histogram", histograms[i].help);
		XNND_DLIST_FOR_EACH(struct xnnd_entry, entry, entries, link)
			if (xnnd_peer_may_use(peer, entry->config))
				write_histogram(out, histograms[i].name, entry->config->name,
						(const void *)((const char *)entry->stats + histograms[i].offset));
	}
}

static void write_all(FILE *out, const struct xnnd_http *http, const struct xnnd_peer *peer, const cJSON *stats)
{
	const uint64_t *n_replies = http->n_replies;

	write_header(out, "ready", "gauge", "1 while a balancer should send requests here.");
	fprintf(out, "xnnd_ready %d\n", xnnd_http_is_ready(http));
	write_metrics(out, daemon_metrics, stats, false);
	write_header(out, "http_responses_total", "counter", "HTTP replies, by status.");
	for (int status = 0; status < XNND_HTTP_N_STATUSES; status++)
		if (n_replies[status] || status == 200)
			fprintf(out, "xnnd_http_responses_total{code=\"%d\"} %" PRIu64 "\n", status, n_replies[status]);
	write_metrics(out, worker_metrics, cJSON_GetObjectItemCaseSensitive(stats, "workers"), true);
	write_metrics(out, model_metrics, cJSON_GetObjectItemCaseSensitive(stats, "models"), true);
	write_entries(out, peer);
}

void xnnd_http_handle_metrics(struct xnnd_http_exchange *exchange)
{
	cJSON *stats = xnnd_report_stats(exchange->http->service, exchange->peer);
	char *text = NULL;
	size_t size;
	FILE *out = stats ? open_memstream(&text, &size) : NULL;

	if (out) {
		write_all(out, exchange->http, exchange->peer, stats);

		bool failed = ferror(out);

		if (fclose(out) != 0 || failed) {
			free(text);
			text = NULL;
		}
	}
	cJSON_Delete(stats);
	xnnd_http_reply_text(exchange, 200, "text/plain; version=0.0.4; charset=utf-8", text);
}
