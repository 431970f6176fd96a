#include "daemon/base/json.h"
#include "daemon/extension.h"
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

static void add_model(struct xnnd_json *json, cJSON *models, const struct xnnd_entry *entry)
{
	const struct xnnd_version *version = entry->version;
	const struct xnnd_stats *stats = entry->stats;
	cJSON *object = xnnd_json_object(json, models, entry->config->name);

	xnnd_json_string(json, object, "state", xnnd_entry_state(entry));
	xnnd_json_string(json, object, "sharing", xnnd_sharing_name(xnnd_entry_sharing(entry)));
	xnnd_json_number(json, object, "requests", (double)stats->requests);
	xnnd_json_number(json, object, "errors", (double)stats->errors);
	xnnd_json_number(json, object, "busy", (double)stats->busy);
	xnnd_json_number(json, object, "timeouts", (double)stats->timeouts);
	xnnd_json_number(json, object, "queued", version ? xnnd_version_n_waiting(version) : 0);
	xnnd_json_number(json, object, "lock_acquisitions", (double)stats->lock_acquisitions);
	xnnd_json_number(json, object, "lock_wait_ns", (double)stats->lock_wait.sum_ns);
	xnnd_json_number(json, object, "plans", version ? version->plans.n_prepared + version->plans.n_cached : 0);
	xnnd_json_number(json, object, "plans_made", (double)stats->plans_made);
	xnnd_json_number(json, object, "weight_bytes", version ? (double)xnnd_source_bytes(version->file->source) : 0);
	add_times(json, object, "queue_us", &stats->queue);
	add_times(json, object, "lock_wait_us", &stats->lock_wait);
	add_times(json, object, "compute_us", &stats->compute);
}

/* The version that @entry serves to @peer, if that runs on @workspace when it is on @worker. */
static const struct xnnd_version *tenant(const struct xnnd_peer *peer, const struct xnnd_entry *entry, unsigned worker,
					 const struct xnnd_workspace *workspace)
{
	const struct xnnd_seat *seat = entry->version ? xnnd_version_seat(entry->version, worker) : NULL;

	return seat && seat->workspace == workspace && xnnd_peer_may_use(peer, entry->config) ? entry->version : NULL;
}

/* A workspace is listed where the first model on it is met. */
static void add_workspace(struct xnnd_json *json, cJSON *array, const struct xnnd_peer *peer,
			  const struct xnnd_version *version, unsigned seat)
{
	const struct xnnd_workspace *workspace = version->seats[seat].workspace;
	unsigned worker = (version->first_worker + seat) % peer->daemon->n_workers;
	cJSON *object = NULL, *names = NULL;

	XNND_CHAIN_FOR_EACH(struct xnnd_entry, entry, &peer->daemon->registry.entries, link) {
		const struct xnnd_version *other = tenant(peer, entry, worker, workspace);

		if (other && !object && other != version)
			return;
		if (other == version) {
			object = xnnd_json_object(json, array, NULL);
			names = xnnd_json_array(json, object, "models");
		}
		xnnd_json_string(json, names, NULL, other ? other->config->name : NULL);
	}
	xnnd_json_string(json, object, "sharing", xnnd_sharing_name(version->sharing));
	xnnd_json_number(json, object, "bytes", (double)xnnd_workspace_bytes(workspace));
	if (!xnnd_sharing_locks(version->sharing))
		xnnd_json_number(json, object, "worker", worker);
}

static void add_workers(struct xnnd_json *json, const struct xnnd_daemon *daemon)
{
	cJSON *array = xnnd_json_array(json, json->root, "workers");

	for (unsigned i = 0; i < daemon->n_workers; i++) {
		cJSON *object = xnnd_json_object(json, array, NULL);

		xnnd_json_number(json, object, "requests", (double)daemon->workers[i].requests);
		xnnd_json_number(json, object, "busy_ns", (double)daemon->workers[i].busy_ns);
	}
}

cJSON *xnnd_report_stats(const struct xnnd_peer *peer)
{
	struct xnnd_daemon *daemon = peer->daemon;
	struct xnnd_json json = xnnd_json_begin();

	xnnd_json_number(&json, json.root, "uptime_ns", (double)(xnnd_clock_ns() - daemon->started_ns));
	xnnd_json_number(&json, json.root, "connections", daemon->n_peers);
	xnnd_json_number(&json, json.root, "workspace_bytes", (double)xnnd_workspace_total_bytes());
	xnnd_json_number(&json, json.root, "memory_bytes", (double)xnnd_budget_used(&daemon->budget));
	xnnd_json_number(&json, json.root, "memory_limit", (double)daemon->config->memory_limit);
	add_workers(&json, daemon);

	cJSON *workspaces = xnnd_json_array(&json, json.root, "workspaces");
	cJSON *models = xnnd_json_object(&json, json.root, "models");

	XNND_CHAIN_FOR_EACH(struct xnnd_entry, entry, &daemon->registry.entries, link) {
		if (!xnnd_peer_may_use(peer, entry->config))
			continue;
		add_model(&json, models, entry);
		for (unsigned seat = 0; entry->version && seat < entry->version->n_seats; seat++)
			add_workspace(&json, workspaces, peer, entry->version, seat);
	}
	XNND_FOR_EACH_EXTENSION(extension)
		if (extension->add_stats && !json.failed)
			extension->add_stats(peer, &json);
	return xnnd_json_finish(&json);
}
