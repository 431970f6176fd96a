#include "daemon/stream.h"

void xnnd_stream_add_info(struct xnnd_version *version, cJSON *info)
{
	struct xnnd_stream_model *streaming = version->streaming;
	cJSON *audio = cJSON_GetObjectItemCaseSensitive(info, "audio");
	cJSON *realtime = cJSON_GetObjectItemCaseSensitive(info, "realtime");
	struct xnnd_error err;

	if (audio && streaming->prepared) {
		const struct xnnd_plan_info *plan = xnnd_plan_info(streaming->prepared);

		cJSON_AddBoolToObject(audio, "incremental", plan->incremental);
		if (plan->whole_window)
			cJSON_AddStringToObject(audio, "whole_window", plan->whole_window);
	}
	if (!realtime)
		return;
	if (xnnd_realtime_start(&streaming->realtime, version->config, &version->daemon->inbox, &err) == 0)
		xnnd_realtime_report(&streaming->realtime, realtime);
	else
		cJSON_AddStringToObject(realtime, "advice", err.message);
}

static double read_counter(const _Atomic uint64_t *counter)
{
	return (double)atomic_load_explicit(counter, memory_order_relaxed);
}

static void describe(const struct xnnd_stream *stream, cJSON *object)
{
	const struct xnnd_model_config *config = stream->version->config;
	const struct xnnd_runner *runner = &stream->tenant.runner;
	double n_blocks = read_counter(&runner->stats.blocks);
	double mean_us = n_blocks ? read_counter(&runner->stats.compute_ns) / n_blocks / 1000 : 0;
	double worst_us = read_counter(&runner->stats.worst_ns) / 1000;

	cJSON_AddNumberToObject(object, "id", stream->id);
	cJSON_AddNumberToObject(object, "pid", stream->pid);
	cJSON_AddBoolToObject(object, "shared", stream->tenant.watch != XNND_WATCH_LOOP);
	cJSON_AddBoolToObject(object, "stale", stream->version->retired);
	cJSON_AddNumberToObject(object, "blocks", n_blocks);
	cJSON_AddNumberToObject(object, "errors", read_counter(&runner->stats.errors));
	cJSON_AddNumberToObject(object, "misses", read_counter(&runner->ring.shared->misses));
	cJSON_AddNumberToObject(object, "mean_us", mean_us);
	cJSON_AddNumberToObject(object, "worst_us", worst_us);
	if (config->audio_rate) {
		double deadline_us = 1e6 * config->options.audio.block / config->audio_rate;

		cJSON_AddNumberToObject(object, "deadline_us", deadline_us);
		cJSON_AddNumberToObject(object, "mean_share", mean_us / deadline_us);
		cJSON_AddNumberToObject(object, "worst_share", worst_us / deadline_us);
	}
}

void xnnd_stream_add_stats(const struct xnnd_peer *peer, cJSON *stats)
{
	cJSON *models = cJSON_GetObjectItemCaseSensitive(stats, "models"), *model;

	cJSON_ArrayForEach(model, models)
		cJSON_AddArrayToObject(model, "streams");
	XNND_CHAIN_FOR_EACH(struct xnnd_stream, stream, &peer->daemon->streams->open, link) {
		model = cJSON_GetObjectItemCaseSensitive(models, stream->version->config->name);

		cJSON *streams = cJSON_GetObjectItemCaseSensitive(model, "streams");
		cJSON *object = streams ? cJSON_CreateObject() : NULL;

		if (cJSON_AddItemToArray(streams, object))
			describe(stream, object);
	}
}
