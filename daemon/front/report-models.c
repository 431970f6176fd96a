#include <inttypes.h>
#include <stdio.h>

#include "daemon/base/json.h"
#include "daemon/front/report.h"
#include "lib/import/file-settings.h"

#define MAX_SHOWN_VALUES 64

static void add_summary(struct xnnd_json *json, cJSON *object, const struct xnnd_entry *entry)
{
	const struct xnnd_version *version = entry->version;
	char hash[17];

	xnnd_json_string(json, object, "state", xnnd_entry_state(entry));
	xnnd_json_string(json, object, "sharing", xnnd_sharing_name(xnnd_entry_sharing(entry)));
	xnnd_json_string(json, object, "path", version ? version->path : entry->config->path);
	xnnd_json_string(json, object, "error", entry->failed ? xnnd_entry_error(entry) : NULL);
	if (entry->is_transient)
		xnnd_json_bool(json, object, "transient", true);
	if (!version)
		return;
	snprintf(hash, sizeof(hash), "%016" PRIx64, version->hash);
	xnnd_json_string(json, object, "format", xnnd_model_info(version->model)->format);
	xnnd_json_string(json, object, "version", hash);
	xnnd_json_number(json, object, "generation", (double)version->generation);
}

cJSON *xnnd_report_models(const struct xnnd_service *service, const struct xnnd_peer *peer)
{
	struct xnnd_json json = xnnd_json_begin();

	xnnd_json_bool(&json, json.root, "ready", service->loop->phase != XNND_STARTING);

	cJSON *models = xnnd_json_object(&json, json.root, "models");

	XNND_DLIST_FOR_EACH(struct xnnd_entry, entry, &service->models->registry.entries, link)
		if (xnnd_peer_may_use(peer, entry->config))
			add_summary(&json, xnnd_json_object(&json, models, entry->config->name), entry);
	return xnnd_json_finish(&json);
}

static void add_shape(struct xnnd_json *json, cJSON *parent, const char *key, const struct xnnd_shape *shape)
{
	cJSON *dims = xnnd_json_add(json, parent, key, shape->rank < 0 ? cJSON_CreateNull() : cJSON_CreateArray());

	for (int i = 0; i < shape->rank; i++)
		xnnd_json_number(json, dims, NULL, (double)shape->dims[i]);
}

static void add_port(struct xnnd_json *json, cJSON *array, const struct xnnd_port *port)
{
	cJSON *object = xnnd_json_object(json, array, NULL);

	xnnd_json_string(json, object, "name", port->name);
	xnnd_json_string(json, object, "alias", port->alias);
	xnnd_json_string(json, object, "type", xnnd_dtype_name(port->dtype));
	add_shape(json, object, "shape", &port->shape);
	xnnd_json_string(json, object, "role", xnnd_role_name(port->role));
	if (port->scale != 0) {
		xnnd_json_number(json, object, "scale", port->scale);
		xnnd_json_number(json, object, "zero_point", port->zero_point);
	}
	if (port->value.data && xnnd_shape_count(&port->value.shape) <= MAX_SHOWN_VALUES) {
		cJSON *values = xnnd_json_array(json, object, "value");

		for (size_t i = 0; i < xnnd_shape_count(&port->value.shape); i++)
			xnnd_json_number(json, values, NULL, xnnd_element_get(port->value.dtype, port->value.data, i));
	}
	if (port->steers)
		xnnd_json_bool(json, object, "steers", true);
}

static void add_ports(struct xnnd_json *json, const struct xnnd_version *version)
{
	const struct xnnd_model_info *info = xnnd_model_info(version->model);
	cJSON *inputs = xnnd_json_array(json, json->root, "inputs");
	cJSON *outputs = xnnd_json_array(json, json->root, "outputs");

	for (uint32_t i = 0; i < info->n_inputs; i++)
		add_port(json, inputs, &info->inputs[i]);
	for (uint32_t i = 0; i < info->n_outputs; i++) {
		struct xnnd_port port = xnnd_version_output(version, i);

		add_port(json, outputs, &port);
	}
}

static void add_plans(struct xnnd_json *json, const struct xnnd_version *version)
{
	const struct xnnd_model_info *info = xnnd_model_info(version->model);
	cJSON *shapes = xnnd_json_array(json, json->root, "shapes");
	size_t scratch_bytes = xnnd_plan_cache_summarise(version->plans.cache, &version->plans.set).max_scratch_bytes;

	XNND_DLIST_FOR_EACH(struct xnnd_cached_plan, cached, &version->plans.set.prepared, set_link) {
		const struct xnnd_plan_info *plan = xnnd_plan_info(cached->plan);

		if (plan->stream)
			continue;

		cJSON *set = xnnd_json_object(json, shapes, NULL);

		for (uint32_t i = 0; i < info->n_inputs; i++)
			if (info->inputs[i].role != XNND_ROLE_CONSTANT)
				add_shape(json, set, info->inputs[i].name, &plan->inputs[i].shape);
		scratch_bytes = XNND_MAX(scratch_bytes, plan->scratch_bytes);
	}
	xnnd_json_number(json, json->root, "weight_bytes", (double)xnnd_source_bytes(version->file->source));
	xnnd_json_number(json, json->root, "mapped_bytes", (double)xnnd_source_mapped_bytes(version->file->source));
	xnnd_json_number(json, json->root, "scratch_bytes", (double)scratch_bytes);
}

static void add_labels(struct xnnd_json *json, const struct xnnd_labels *labels)
{
	cJSON *array = xnnd_json_array(json, json->root, "labels");

	for (size_t i = 0; i < labels->n_names; i++)
		xnnd_json_add(json, array, NULL,
			      labels->names[i] ? cJSON_CreateString(labels->names[i]) : cJSON_CreateNull());
}

static void add_image(struct xnnd_json *json, const struct xnnd_image_config *image)
{
	cJSON *object = xnnd_json_object(json, json->root, "image");

	xnnd_json_add(json, object, "mean", cJSON_CreateDoubleArray(image->mean, XNND_COUNT(image->mean)));
	xnnd_json_add(json, object, "scale", cJSON_CreateDoubleArray(image->scale, XNND_COUNT(image->scale)));
	if (!image->is_normalised)
		xnnd_json_bool(json, object, "unscaled", true);
	xnnd_json_string(json, object, "channels", image->channels);
	xnnd_json_string(json, object, "resize", image->resize);
}

static void add_audio(struct xnnd_json *json, const struct xnnd_version *version)
{
	const struct xnnd_model_config *config = version->config;
	const struct xnnd_model_info *info = xnnd_model_info(version->model);
	const struct xnnd_plan_info *plan = xnnd_plans_example(&version->plans, true);
	cJSON *object = xnnd_json_object(json, json->root, "audio");

	xnnd_json_number(json, object, "rate", info->audio_rate);
	xnnd_json_number(json, object, "block", info->audio_block);
	xnnd_json_number(json, object, "history", info->audio_history);
	xnnd_json_number(json, object, "latency", info->audio_latency);
	xnnd_json_number(json, object, "channels", config->audio_channels);
	xnnd_json_number(json, object, "axis", info->audio_axis);
	xnnd_json_number(json, object, "input", info->audio_input);
	xnnd_json_number(json, object, "output", info->audio_output);
	if (info->file->audio.has_loudness)
		xnnd_json_number(json, object, "loudness_db", info->file->audio.loudness_db);
	if (plan) {
		xnnd_json_bool(json, object, "incremental", plan->incremental);
		xnnd_json_string(json, object, "whole_window", plan->whole_window);
	}
}

static void add_decoder(struct xnnd_json *json, const struct xnnd_decoder_info *decoder)
{
	cJSON *object = xnnd_json_object(json, json->root, "decoder");

	xnnd_json_number(json, object, "context", decoder->context);
	xnnd_json_bool(json, object, "in_place", !decoder->obstacle);
	xnnd_json_string(json, object, "obstacle", decoder->obstacle);
	if (!decoder->obstacle)
		xnnd_json_number(json, object, "token_bytes", (double)decoder->token_bytes);
}

static void add_realtime(struct xnnd_json *json, struct xnnd_version *version)
{
	const struct xnnd_realtime_config *config = &version->config->realtime;
	const struct xnnd_realtime *realtime = version->realtime;
	cJSON *object = xnnd_json_object(json, json->root, "realtime");
	cJSON *cpus = xnnd_json_array(json, object, "cpu");
	struct xnnd_error advice;

	for (size_t i = 0; i < config->n_cpus; i++)
		xnnd_json_number(json, cpus, NULL, config->cpus[i]);
	xnnd_json_number(json, object, "priority", config->priority);
	xnnd_json_number(json, object, "poll_us", config->poll_us);
	if (xnnd_version_start_realtime(version, &advice) < 0) {
		xnnd_json_string(json, object, "advice", advice.message);
		return;
	}
	xnnd_json_string(json, object, "thread", realtime->worker.name);
	xnnd_json_bool(json, object, "priority_granted", config->priority && !realtime->priority_error);
	xnnd_json_bool(json, object, "memory_locked", atomic_load(&realtime->memory_error) == 0);
	if (xnnd_realtime_advise(realtime, &advice))
		xnnd_json_string(json, object, "advice", advice.message);
}

static const char *why_not_realtime(const struct xnnd_version *version)
{
	const struct xnnd_plan_info *prepared = xnnd_plans_example(&version->plans, false);

	if (prepared && prepared->not_realtime)
		return prepared->not_realtime;
	if (version->not_realtime)
		return version->not_realtime;
	if (xnnd_sharing_locks(version->sharing))
		return "its sharing policy takes a lock";
	return version->config->options.threads > 1 ? "it runs on a pool of threads" : NULL;
}

cJSON *xnnd_report_info(const struct xnnd_entry *entry)
{
	struct xnnd_version *version = entry->version;
	const struct xnnd_model_config *config = version->config;
	const struct xnnd_model_info *info = xnnd_model_info(version->model);
	struct xnnd_image_config image = xnnd_model_config_image(config, info);
	struct xnnd_json json = xnnd_json_begin();

	xnnd_json_string(&json, json.root, "name", config->name);
	add_summary(&json, json.root, entry);
	xnnd_json_string(&json, json.root, "method", info->method);
	add_ports(&json, version);
	xnnd_json_number(&json, json.root, "instances", version->n_replicas);
	xnnd_json_number(&json, json.root, "threads", config->options.threads);
	xnnd_json_bool(&json, json.root, "stateful", info->stateful);
	xnnd_json_bool(&json, json.root, "realtime_safe", !why_not_realtime(version));
	xnnd_json_string(&json, json.root, "not_realtime", why_not_realtime(version));
	xnnd_json_bool(&json, json.root, "strict_shapes", config->strict_shapes);
	add_plans(&json, version);
	if (version->labels.n_names)
		add_labels(&json, &version->labels);
	xnnd_json_string(&json, json.root, "boxes", xnnd_model_config_boxes(config));
	if (image.enabled)
		add_image(&json, &image);
	if (info->audio_block)
		add_audio(&json, version);
	if (version->decoder)
		add_decoder(&json, xnnd_decoder_info(version->decoder));
	if (config->realtime.enabled)
		add_realtime(&json, version);
	return xnnd_json_finish(&json);
}
