#include "daemon/base/json.h"
#include "daemon/front/report.h"
#include "lib/base/clock.h"

static void add_times(struct xnnd_json *json, cJSON *parent, const char *key, const struct xnnd_histogram *histogram)
{
	cJSON *object = xnnd_json_object(json, parent, key);

	xnnd_json_number(json, object, "count", (double)histogram->count);
	xnnd_json_number(json, object, "sum", (double)histogram->sum_ns / 1e3);
	xnnd_json_number(json, object, "p50", (double)xnnd_histogram_percentile(histogram, 0.5) / 1e3);
	xnnd_json_number(json, object, "p90", (double)xnnd_histogram_percentile(histogram, 0.9) / 1e3);
	xnnd_json_number(json, object, "p99", (double)xnnd_histogram_percentile(histogram, 0.99) / 1e3);
	xnnd_json_number(json, object, "max", (double)histogram->max_ns / 1e3);
}

static void add_model(struct xnnd_json *json, cJSON *models, const struct xnnd_entry *entry, const char *state)
{
	const struct xnnd_version *version = entry->version;
	const struct xnnd_stats *stats = entry->stats;
	cJSON *object = xnnd_json_object(json, models, entry->config->name);

	xnnd_json_string(json, object, "state", state);
	xnnd_json_string(json, object, "sharing", xnnd_sharing_name(xnnd_entry_sharing(entry)));
	xnnd_json_number(json, object, "requests", (double)stats->requests);
	xnnd_json_number(json, object, "errors", (double)stats->errors);
	xnnd_json_number(json, object, "busy", (double)stats->busy);
	xnnd_json_number(json, object, "timeouts", (double)stats->timeouts);
	xnnd_json_number(json, object, "queued", version ? xnnd_version_n_waiting(version) : 0);
	xnnd_json_number(json, object, "lock_acquisitions", (double)stats->lock_acquisitions);
	xnnd_json_number(json, object, "lock_wait_ns", (double)stats->lock_wait.sum_ns);
	xnnd_json_number(json, object, "plans", version ? xnnd_plans_count(&version->plans) : 0);
	xnnd_json_number(json, object, "plans_made", (double)stats->plans_made);
	xnnd_json_number(json, object, "weight_bytes", version ? (double)xnnd_source_bytes(version->file->source) : 0);
	add_times(json, object, "queue_us", &stats->queue);
	add_times(json, object, "lock_wait_us", &stats->lock_wait);
	add_times(json, object, "compute_us", &stats->compute);
	xnnd_json_array(json, object, "streams");
}

/* A workspace that several models may share, and has been listed. */
struct listed_workspace {
	const struct xnnd_workspace *workspace;
	cJSON *names;
};

struct workspace_list {
	cJSON *array;
	struct listed_workspace shared[XNND_MAX_WORKERS + XNND_MAX_MODELS + 1];
	size_t n_shared;
};

/* A workspace is listed where the first model on it is met. */
static void add_workspace(struct xnnd_json *json, struct workspace_list *list, const struct xnnd_version *version,
			  unsigned replica)
{
	const struct xnnd_workspace *workspace = version->replicas[replica].workspace;
	bool is_shared = version->sharing != XNND_SHARING_DISABLED;

	for (size_t i = 0; is_shared && i < list->n_shared; i++) {
		if (list->shared[i].workspace == workspace) {
			xnnd_json_string(json, list->shared[i].names, NULL, version->config->name);
			return;
		}
	}

	cJSON *object = xnnd_json_object(json, list->array, NULL);
	cJSON *names = xnnd_json_array(json, object, "models");

	if (is_shared)
		list->shared[list->n_shared++] = (struct listed_workspace){ workspace, names };
	xnnd_json_string(json, names, NULL, version->config->name);
	xnnd_json_string(json, object, "sharing", xnnd_sharing_name(version->sharing));
	xnnd_json_number(json, object, "bytes", (double)xnnd_workspace_bytes(workspace));
	if (!xnnd_sharing_locks(version->sharing))
		xnnd_json_number(json, object, "worker",
				 (version->first_worker + replica) % version->resources->workers->count);
}

static void add_workers(struct xnnd_json *json, const struct xnnd_workers *workers)
{
	cJSON *array = xnnd_json_array(json, json->root, "workers");

	for (unsigned i = 0; i < workers->count; i++) {
		cJSON *object = xnnd_json_object(json, array, NULL);

		xnnd_json_number(json, object, "requests", (double)workers->all[i].requests);
		xnnd_json_number(json, object, "busy_ns", (double)workers->all[i].busy_ns);
	}
}

static double read_counter(const _Atomic uint64_t *counter)
{
	return (double)atomic_load_explicit(counter, memory_order_relaxed);
}

static void add_stream(const struct xnnd_stream *stream, struct xnnd_json *json, cJSON *object)
{
	const struct xnnd_model_info *info = xnnd_model_info(stream->version->model);
	const struct xnnd_runner *runner = &stream->runner;
	double n_blocks = read_counter(&runner->stats.blocks);
	double mean_us = n_blocks ? read_counter(&runner->stats.compute_ns) / n_blocks / 1000 : 0;
	double worst_us = read_counter(&runner->stats.worst_ns) / 1000;

	xnnd_json_number(json, object, "id", stream->id);
	xnnd_json_number(json, object, "pid", stream->pid);
	xnnd_json_bool(json, object, "shared", stream->shared);
	xnnd_json_bool(json, object, "stale", stream->version->retired);
	xnnd_json_number(json, object, "blocks", n_blocks);
	xnnd_json_number(json, object, "errors", read_counter(&runner->stats.errors));
	xnnd_json_number(json, object, "misses", read_counter(&runner->ring.shared->misses));
	xnnd_json_number(json, object, "mean_us", mean_us);
	xnnd_json_number(json, object, "worst_us", worst_us);
	if (stream->decoding)
		xnnd_json_number(json, object, "bytes", (double)stream->charged);
	if (info->audio_rate) {
		double deadline_us = 1e6 * info->audio_block / info->audio_rate;

		xnnd_json_number(json, object, "deadline_us", deadline_us);
		xnnd_json_number(json, object, "mean_share", mean_us / deadline_us);
		xnnd_json_number(json, object, "worst_share", worst_us / deadline_us);
	}
}

/* A model that has been unloaded is listed for as long as streams go on with it. */
static void add_streams(struct xnnd_json *json, cJSON *models, const struct xnnd_streams *streams,
			const struct xnnd_peer *peer)
{
	XNND_DLIST_FOR_EACH(struct xnnd_stream, stream, &streams->open, link) {
		struct xnnd_version *version = stream->version;
		const char *name = version->config->name;
		struct xnnd_entry gone = { .config = version->config, .version = version, .stats = version->stats };

		if (!xnnd_registry_find(peer->accounts->registry, name) && xnnd_peer_may_use(peer, version->config) &&
		    !cJSON_GetObjectItemCaseSensitive(models, name))
			add_model(json, models, &gone, "unloaded");

		const cJSON *model = cJSON_GetObjectItemCaseSensitive(models, name);
		cJSON *array = cJSON_GetObjectItemCaseSensitive(model, "streams");

		if (array)
			add_stream(stream, json, xnnd_json_object(json, array, NULL));
	}
}

static void add_realtime_workspace(struct xnnd_json *json, cJSON *array, const struct xnnd_version *version)
{
	cJSON *object = xnnd_json_object(json, array, NULL);

	xnnd_json_string(json, xnnd_json_array(json, object, "models"), NULL, version->config->name);
	xnnd_json_string(json, object, "sharing", "realtime");
	xnnd_json_number(json, object, "bytes", (double)xnnd_workspace_bytes(version->realtime_replica.workspace));
}

cJSON *xnnd_report_stats(const struct xnnd_service *service, const struct xnnd_peer *peer)
{
	const struct xnnd_resources *resources = &service->models->resources;
	struct xnnd_json json = xnnd_json_begin();

	xnnd_json_number(&json, json.root, "uptime_ns", (double)(xnnd_clock_ns() - service->loop->started_ns));
	xnnd_json_number(&json, json.root, "connections", service->accounts.n_peers);
	xnnd_json_number(&json, json.root, "workspace_bytes", (double)xnnd_workspace_total_bytes());
	xnnd_json_number(&json, json.root, "memory_bytes", (double)xnnd_budget_used(resources->budget));
	xnnd_json_number(&json, json.root, "memory_limit", (double)service->models->config->memory_limit);
	add_workers(&json, resources->workers);

	struct workspace_list workspaces = { .array = xnnd_json_array(&json, json.root, "workspaces") };
	cJSON *models = xnnd_json_object(&json, json.root, "models");

	XNND_DLIST_FOR_EACH(struct xnnd_entry, entry, &service->models->registry.entries, link) {
		if (!xnnd_peer_may_use(peer, entry->config))
			continue;
		add_model(&json, models, entry, xnnd_entry_state(entry));
		for (unsigned replica = 0; entry->version && replica < entry->version->n_replicas; replica++)
			add_workspace(&json, &workspaces, entry->version, replica);
		if (entry->version && entry->version->realtime)
			add_realtime_workspace(&json, workspaces.array, entry->version);
	}
	add_streams(&json, models, &service->streams, peer);
	return xnnd_json_finish(&json);
}
