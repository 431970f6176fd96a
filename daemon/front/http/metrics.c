/*
 * Prometheus text. It shows what `xnnctl stats` would show the same peer. The loop only takes a snapshot: with many
 * models the text has megabytes, and a converter writes it.
 */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "daemon/front/http/routes.h"
#include "daemon/front/http/server.h"
#include "lib/base/clock.h"

#define NS_PER_SECOND UINT64_C(1000000000)
#define MAX_INLINE_MODELS 8 /* about 0.1 ms of writing */
#define MAX_VALUES 12	    /* the longest table */

/* Names that end in _total are counters. A table ends with a zeroed row. */
struct metric {
	const char *name, *help;
	bool is_ns;
};

/* The values of one table, in its order. */
struct sample {
	uint64_t values[MAX_VALUES];
	/* A model's, with a reference on each. Its histograms are read as they are written. */
	struct xnnd_model_config *config;
	struct xnnd_stats *stats;
};

/* It lives in the exchange's region. */
struct snapshot {
	struct xnnd_task task;
	struct xnnd_http_exchange *exchange;
	struct sample daemon, *workers, *models;
	size_t n_workers, n_models;
	uint64_t n_replies[XNND_HTTP_N_STATUSES];
	char *text; /* NULL if memory is out */
};

static const struct metric daemon_metrics[] = {
	{ "ready", "1 while a balancer should send requests here.", false },
	{ "uptime_seconds", "Time since the daemon started.", true },
	{ "connections", "Open connections, native and HTTP.", false },
	{ "workspace_bytes", "Scratch memory of all workspaces.", false },
	{ "memory_bytes", "Memory that counts against memory_limit.", false },
	{ "memory_limit_bytes", "The memory_limit, or 0 without one.", false },
	{ 0 },
};

static struct sample sample_daemon(const struct xnnd_http *http)
{
	const struct xnnd_service *service = http->service;

	return (struct sample){ .values = {
					xnnd_http_is_ready(http),
					xnnd_clock_ns() - service->loop->started_ns,
					service->accounts.n_peers,
					xnnd_workspace_total_bytes(),
					xnnd_budget_used(service->accounts.budget),
					service->models->config->memory_limit,
				} };
}

static const struct metric worker_metrics[] = {
	{ "worker_requests_total", "Requests that a worker has taken.", false },
	{ "worker_busy_seconds_total", "Time that a worker has been busy.", true },
	{ 0 },
};

static struct sample sample_worker(const struct xnnd_worker *worker)
{
	return (struct sample){ .values = { worker->requests, worker->busy_ns } };
}

static const struct metric model_metrics[MAX_VALUES + 1] = {
	{ "requests_total", "Requests that have ended, well or not.", false },
	{ "errors_total", "Requests that failed.", false },
	{ "busy_total", "Requests that were refused as busy.", false },
	{ "timeouts_total", "Requests that timed out before they ran.", false },
	{ "queued_requests", "Requests that wait for a plan or a worker.", false },
	{ "lock_acquisitions_total", "Times that a shared workspace was locked.", false },
	{ "plans", "Input shapes that have a plan.", false },
	{ "plans_made_total", "Plans that have been made.", false },
	{ "weight_bytes", "Memory of the model's file and weights.", false },
	{ "mapped_bytes", "What is mapped from the cache, and resident only while it is used.", false },
	{ "streams", "Open streams.", false },
	{ "model_ready", "1 if the model serves, 0 while it loads or if it failed.", false },
	{ 0 },
};

static struct sample sample_model(const struct xnnd_entry *entry)
{
	const struct xnnd_version *version = entry->version;
	struct xnnd_stats *stats = entry->stats;

	return (struct sample){
		.values = {
			stats->requests,
			stats->errors,
			stats->busy,
			stats->timeouts,
			version ? xnnd_version_n_waiting(version) : 0,
			stats->lock_acquisitions,
			version ? xnnd_plans_count(&version->plans) : 0,
			stats->plans_made,
			version ? xnnd_source_bytes(version->file->source) : 0,
			version ? xnnd_source_mapped_bytes(version->file->source) : 0,
			stats->n_streams,
			version != NULL,
		},
		.config = xnnd_model_config_ref(entry->config),
		.stats = xnnd_stats_ref(stats),
	};
}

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

/* Samples are labelled with their model, or with @by_worker their number, or not at all. */
static void write_metrics(FILE *out, const struct metric *table, const struct sample *samples, size_t n_samples,
			  bool by_worker)
{
	for (const struct metric *metric = table; metric->name; metric++) {
		write_header(out, metric->name, strstr(metric->name, "_total") ? "counter" : "gauge", metric->help);
		for (size_t i = 0; i < n_samples; i++) {
			uint64_t value = samples[i].values[metric - table];

			if (samples[i].config) {
				begin_model_sample(out, metric->name, "", samples[i].config->name);
				fputs("} ", out);
			} else if (by_worker) {
				fprintf(out, "xnnd_%s{worker=\"%zu\"} ", metric->name, i);
			} else {
				fprintf(out, "xnnd_%s ", metric->name);
			}
			if (metric->is_ns)
				write_seconds(out, value);
			else
				fprintf(out, "%" PRIu64, value);
			fputc('\n', out);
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

static void write_all(FILE *out, const struct snapshot *snapshot)
{
	const uint64_t *n_replies = snapshot->n_replies;
	const struct sample *models = snapshot->models;

	write_metrics(out, daemon_metrics, &snapshot->daemon, 1, false);
	write_header(out, "http_responses_total", "counter", "HTTP replies, by status.");
	for (int status = 0; status < XNND_HTTP_N_STATUSES; status++)
		if (n_replies[status] || status == 200)
			fprintf(out, "xnnd_http_responses_total{code=\"%d\"} %" PRIu64 "\n", status, n_replies[status]);
	write_metrics(out, worker_metrics, snapshot->workers, snapshot->n_workers, true);
	write_metrics(out, model_metrics, models, snapshot->n_models, false);
	for (size_t i = 0; i < XNND_COUNT(histograms); i++) {
		write_header(out, histograms[i].name, "histogram", histograms[i].help);
		for (const struct sample *model = models; model < models + snapshot->n_models; model++)
			write_histogram(out, histograms[i].name, model->config->name,
					(const void *)((const char *)model->stats + histograms[i].offset));
	}
}

static void write_text(struct xnnd_task *task)
{
	struct snapshot *snapshot = XNND_CONTAINER(task, struct snapshot, task);
	size_t size;
	FILE *out = open_memstream(&snapshot->text, &size);

	if (!out)
		return;
	write_all(out, snapshot);

	bool failed = ferror(out);

	if (fclose(out) != 0 || failed) {
		free(snapshot->text);
		snapshot->text = NULL;
	}
}

static void send_text(struct xnnd_task *task)
{
	struct snapshot *snapshot = XNND_CONTAINER(task, struct snapshot, task);

	for (size_t i = 0; i < snapshot->n_models; i++) {
		xnnd_model_config_unref(snapshot->models[i].config);
		xnnd_stats_unref(snapshot->models[i].stats);
	}
	xnnd_http_reply_text(snapshot->exchange, 200, "text/plain; version=0.0.4; charset=utf-8", snapshot->text);
}

/* NULL if memory is out. */
static struct snapshot *take_snapshot(struct xnnd_http_exchange *exchange)
{
	const struct xnnd_models *models = exchange->http->service->models;
	const struct xnnd_workers *workers = models->resources.workers;
	struct snapshot *snapshot = xnnd_region_alloc(&exchange->region, 1, sizeof(*snapshot));
	size_t n_entries = 0;

	XNND_DLIST_FOR_EACH(struct xnnd_entry, entry, &models->registry.entries, link)
		n_entries++;

	struct sample *samples = xnnd_region_alloc(&exchange->region, workers->count + n_entries, sizeof(*samples));

	if (!snapshot || !samples)
		return NULL;
	snapshot->task = (struct xnnd_task){ .run = write_text, .done = send_text };
	snapshot->exchange = exchange;
	snapshot->daemon = sample_daemon(exchange->http);
	memcpy(snapshot->n_replies, exchange->http->n_replies, sizeof(snapshot->n_replies));
	snapshot->workers = samples;
	for (unsigned i = 0; i < workers->count; i++)
		snapshot->workers[snapshot->n_workers++] = sample_worker(&workers->all[i]);
	snapshot->models = samples + workers->count;
	XNND_DLIST_FOR_EACH(struct xnnd_entry, entry, &models->registry.entries, link)
		if (xnnd_peer_may_use(exchange->peer, entry->config))
			snapshot->models[snapshot->n_models++] = sample_model(entry);
	return snapshot;
}

void xnnd_http_handle_metrics(struct xnnd_http_exchange *exchange)
{
	struct snapshot *snapshot = take_snapshot(exchange);
	struct xnnd_error err;

	if (!snapshot) {
		xnnd_http_fail(exchange, xnnd_http_status(xnnd_error_no_memory(&err)), &err);
	} else if (snapshot->n_models > MAX_INLINE_MODELS) {
		xnnd_task_submit(exchange->http->converters[0], &snapshot->task);
	} else {
		write_text(&snapshot->task);
		send_text(&snapshot->task);
	}
}
