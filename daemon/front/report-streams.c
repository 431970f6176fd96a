#include "daemon/serve/stream.h"

void xnnd_stream_add_info(struct xnnd_version *version, struct xnnd_json *json)
{
	struct xnnd_stream_model *streaming = version->streaming;
	cJSON *audio = cJSON_GetObjectItemCaseSensitive(json->root, "audio");
	cJSON *realtime = cJSON_GetObjectItemCaseSensitive(json->root, "realtime");
	struct xnnd_error err;

	if (audio && streaming->prepared) {
		const struct xnnd_plan_info *plan = xnnd_plan_info(streaming->prepared);

		xnnd_json_bool(json, audio, "incremental", plan->incremental);
		xnnd_json_string(json, audio, "whole_window", plan->whole_window);
	}
	if (!realtime)
		return;
	if (xnnd_realtime_start(&streaming->realtime, version->config, &version->daemon->inbox, &err) == 0)
		xnnd_realtime_report(&streaming->realtime, json, realtime);
	else
		xnnd_json_string(json, realtime, "advice", err.message);
}

static double read_counter(const _Atomic uint64_t *counter)
{
	return (double)atomic_load_explicit(counter, memory_order_relaxed);
}

static void describe(const struct xnnd_stream *stream, struct xnnd_json *json, cJSON *object)
{
	const struct xnnd_model_config *config = stream->version->config;
	const struct xnnd_runner *runner = &stream->tenant.runner;
	double n_blocks = read_counter(&runner->stats.blocks);
	double mean_us = n_blocks ? read_counter(&runner->stats.compute_ns) / n_blocks / 1000 : 0;
	double worst_us = read_counter(&runner->stats.worst_ns) / 1000;

	xnnd_json_number(json, object, "id", stream->id);
	xnnd_json_number(json, object, "pid", stream->pid);
	xnnd_json_bool(json, object, "shared", stream->tenant.watch != XNND_WATCH_LOOP);
	xnnd_json_bool(json, object, "stale", stream->version->retired);
	xnnd_json_number(json, object, "blocks", n_blocks);
	xnnd_json_number(json, object, "errors", read_counter(&runner->stats.errors));
	xnnd_json_number(json, object, "misses", read_counter(&runner->ring.shared->misses));
	xnnd_json_number(json, object, "mean_us", mean_us);
	xnnd_json_number(json, object, "worst_us", worst_us);
	if (config->audio_rate) {
		double deadline_us = 1e6 * config->options.audio.block / config->audio_rate;

		xnnd_json_number(json, object, "deadline_us", deadline_us);
		xnnd_json_number(json, object, "mean_share", mean_us / deadline_us);
		xnnd_json_number(json, object, "worst_share", worst_us / deadline_us);
	}
}

static void add_workspace(const struct xnnd_version *version, struct xnnd_json *json)
{
	cJSON *object = xnnd_json_object(json, cJSON_GetObjectItemCaseSensitive(json->root, "workspaces"), NULL);

	xnnd_json_string(json, xnnd_json_array(json, object, "models"), NULL, version->config->name);
	xnnd_json_string(json, object, "sharing", "realtime");
	xnnd_json_number(json, object, "bytes",
			 (double)xnnd_workspace_bytes(version->streaming->realtime_seat.workspace));
}

void xnnd_stream_add_stats(const struct xnnd_peer *peer, struct xnnd_json *json)
{
	cJSON *models = cJSON_GetObjectItemCaseSensitive(json->root, "models"), *model;

	cJSON_ArrayForEach(model, models) {
		const struct xnnd_version *version =
			xnnd_registry_find(&peer->daemon->registry, model->string)->version;

		xnnd_json_array(json, model, "streams");
		if (version && version->config->realtime.enabled)
			add_workspace(version, json);
	}
	XNND_CHAIN_FOR_EACH(struct xnnd_stream, stream, &peer->daemon->streams->open, link) {
		model = cJSON_GetObjectItemCaseSensitive(models, stream->version->config->name);
		if (model)
			describe(stream, json,
				 xnnd_json_object(json, cJSON_GetObjectItemCaseSensitive(model, "streams"), NULL));
	}
}
