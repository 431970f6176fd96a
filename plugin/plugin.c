/* plugin.c: the LV2 entry points, the ports, and the jobs that the audio thread gives to the host's worker. */
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include <lv2/buf-size/buf-size.h>
#include <lv2/core/lv2_util.h>
#include <lv2/options/options.h>
#include <lv2/worker/worker.h>

#include "lib/base/macros.h"
#include "plugin/messages.h"
#include "plugin/player.h"
#include "plugin/state.h"
#include "plugin/uris.h"

#define MAX_GAIN_DB 40

/* As in xnnd.ttl. */
enum port {
	PORT_CONTROL,
	PORT_NOTIFY,
	PORT_LATENCY,
	PORT_INPUT_GAIN,
	PORT_OUTPUT_GAIN,
	PORT_NORMALIZE,
	PORT_QUALITY,
	PORT_KNOBS,
	PORT_AUDIO = PORT_KNOBS + XNND_LV2_KNOBS, /* an input and an output for each channel */
	N_PORTS = PORT_AUDIO + 2 * XNND_LV2_MAX_CHANNELS
};

enum job_kind {
	JOB_LOAD,
	JOB_FOLLOW_QUALITY,
	JOB_COLLECT
};

/* Only as much of the path is sent as is used. It has room for one that is too long, so that the loader refuses it. */
struct job {
	enum job_kind kind;
	char path[PATH_MAX + 1];
};

struct plugin {
	LV2_URID_Map *map;
	struct xnnd_lv2_loader loader;

	/* audio thread */
	void *ports[N_PORTS];
	const LV2_Worker_Schedule *worker; /* NULL if the host has none */
	struct xnnd_lv2_player player;
	struct xnnd_lv2_messages messages;
	struct job load;      /* the newest that the host has asked for */
	bool owes_load;	      /* the worker has not taken that yet */
	bool owes_collection; /* the worker has not been told of what is discarded */
	float known_quality;  /* the last that the worker was told of */
};

/* The host's usual number of frames in a call, or else its largest; 0 if it gives neither. */
static unsigned find_period(const LV2_URID_Map *map, const LV2_Options_Option *options)
{
	int32_t period = 0;

	for (const LV2_Options_Option *option = options; option && option->key; option++) {
		bool is_nominal = option->key == xnnd_lv2_map(map, LV2_BUF_SIZE__nominalBlockLength);
		bool is_largest = option->key == xnnd_lv2_map(map, LV2_BUF_SIZE__maxBlockLength);

		if (option->type == xnnd_lv2_map(map, LV2_ATOM__Int) && (is_nominal || (is_largest && !period)))
			period = *(const int32_t *)option->value;
	}
	return (unsigned)XNND_MAX(period, 0);
}

static LV2_Handle instantiate(const LV2_Descriptor *descriptor, double rate, const char *bundle XNND_UNUSED,
			      const LV2_Feature *const *features)
{
	LV2_URID_Map *map = lv2_features_data(features, LV2_URID__map);
	LV2_Log_Logger logger = { 0 };

	lv2_log_logger_init(&logger, map, lv2_features_data(features, LV2_LOG__log));
	if (!map || !(rate >= 1 && rate <= INT32_MAX)) {
		lv2_log_error(&logger, "xnnd: the host gives no <%s>, or no sample rate\n", LV2_URID__map);
		return NULL;
	}

	struct xnnd_lv2_format format = {
		.rate = (unsigned)lround(rate),
		.n_channels = strcmp(descriptor->URI, XNND_LV2_STEREO) == 0 ? 2 : 1,
		.period = find_period(map, lv2_features_data(features, LV2_OPTIONS__options)),
	};
	struct plugin *plugin = calloc(1, sizeof(*plugin));
	struct xnnd_lv2_model *dry = xnnd_lv2_model_load("", &format, 1);
	const char *first_path = secure_getenv("XNND_LV2_MODEL"); /* for hosts that can set no parameter */

	if (!plugin || !dry) {
		xnnd_lv2_model_free_list(dry);
		free(plugin);
		return NULL;
	}
	plugin->map = map;
	plugin->worker = lv2_features_data(features, LV2_WORKER__schedule);
	plugin->known_quality = 1;
	xnnd_lv2_loader_init(&plugin->loader, &format, logger);
	xnnd_lv2_player_init(&plugin->player, &format, dry);
	xnnd_lv2_messages_init(&plugin->messages, map);
	plugin->messages.report = dry->report;
	if (first_path)
		xnnd_lv2_loader_restore(&plugin->loader, first_path, 1);
	return plugin;
}

static void cleanup(LV2_Handle handle)
{
	struct plugin *plugin = handle;

	xnnd_lv2_player_fini(&plugin->player);
	xnnd_lv2_loader_fini(&plugin->loader);
	free(plugin);
}

static void connect_port(LV2_Handle handle, uint32_t port, void *data)
{
	struct plugin *plugin = handle;

	if (port < N_PORTS)
		plugin->ports[port] = data;
}

static void activate(LV2_Handle handle)
{
	xnnd_lv2_player_restart(&((struct plugin *)handle)->player);
}

/* Hosts need not keep a control in its range. A NaN gives @low. */
static float read_control(const struct plugin *plugin, unsigned port, float low, float high)
{
	float value = *(const float *)plugin->ports[port];

	return value >= low ? XNND_MIN(value, high) : low;
}

static float read_gain(const struct plugin *plugin, enum port port)
{
	return powf(10, read_control(plugin, port, -MAX_GAIN_DB, MAX_GAIN_DB) / 20);
}

static struct xnnd_lv2_levels read_levels(const struct plugin *plugin)
{
	struct xnnd_lv2_levels levels = {
		.input_gain = read_gain(plugin, PORT_INPUT_GAIN),
		.output_gain = read_gain(plugin, PORT_OUTPUT_GAIN),
		.normalising = read_control(plugin, PORT_NORMALIZE, 0, 1) > 0,
	};

	for (unsigned i = 0; i < XNND_LV2_KNOBS; i++)
		levels.knobs[i] = read_control(plugin, PORT_KNOBS + i, 0, 1);
	return levels;
}

/* False if the worker has no room for now. */
static bool schedule(const struct plugin *plugin, const struct job *job)
{
	size_t size = offsetof(struct job, path) + strlen(job->path) + 1;

	return plugin->worker &&
	       plugin->worker->schedule_work(plugin->worker->handle, (uint32_t)size, job) == LV2_WORKER_SUCCESS;
}

static bool schedule_without_path(const struct plugin *plugin, enum job_kind kind)
{
	struct job job;

	memset(&job, 0, offsetof(struct job, path) + 1);
	job.kind = kind;
	return schedule(plugin, &job);
}

static void ask_for_models(struct plugin *plugin)
{
	size_t length = 0;
	const char *path = xnnd_lv2_messages_read(&plugin->messages, plugin->ports[PORT_CONTROL], &length);
	float quality = read_control(plugin, PORT_QUALITY, 0, 1);

	plugin->loader.wanted_quality = quality;
	if (path) {
		length = XNND_MIN(length, sizeof(plugin->load.path) - 1);
		memcpy(plugin->load.path, path, length);
		plugin->load.path[length] = '\0';
		plugin->load.kind = JOB_LOAD;
		plugin->owes_load = true;
	}
	if (plugin->owes_load)
		plugin->owes_load = !schedule(plugin, &plugin->load);
	if (quality != plugin->known_quality && schedule_without_path(plugin, JOB_FOLLOW_QUALITY))
		plugin->known_quality = quality;
}

/* Reports the newest arrival, and plays the newest that is not a refusal. */
static void take_arrivals(struct plugin *plugin)
{
	struct xnnd_lv2_model *model = xnnd_lv2_loader_take(&plugin->loader);
	bool has_offered = false;

	if (model) {
		plugin->messages.report = model->report;
		plugin->messages.owes_report = true;
	}
	while (model) {
		struct xnnd_lv2_model *older = model->next;

		plugin->messages.owes_change |= model->is_users_choice;
		if (model->is_refused || has_offered) {
			xnnd_lv2_player_retire(&plugin->player, model);
		} else {
			plugin->known_quality = model->quality; /* a restored one may differ from the port's */
			xnnd_lv2_player_offer(&plugin->player, model);
			has_offered = true;
		}
		model = older;
	}
}

/* The models stay with the loader and not in the job, since a host may drop its jobs when it removes the plug-in. */
static void discard_retired(struct plugin *plugin)
{
	if (plugin->player.retired && xnnd_lv2_loader_discard(&plugin->loader, plugin->player.retired)) {
		plugin->player.retired = NULL;
		plugin->owes_collection = true;
	}
	if (plugin->owes_collection)
		plugin->owes_collection = !schedule_without_path(plugin, JOB_COLLECT);
}

static void run(LV2_Handle handle, uint32_t n_frames)
{
	struct plugin *plugin = handle;
	struct xnnd_lv2_player *player = &plugin->player;
	struct xnnd_lv2_levels levels = read_levels(plugin);
	const float *in[XNND_LV2_MAX_CHANNELS];
	float *out[XNND_LV2_MAX_CHANNELS];

	for (unsigned channel = 0; channel < XNND_LV2_MAX_CHANNELS; channel++) {
		in[channel] = plugin->ports[PORT_AUDIO + 2 * channel];
		out[channel] = plugin->ports[PORT_AUDIO + 2 * channel + 1];
	}
	/* In this order, since a host that renders offline does a job at once. */
	ask_for_models(plugin);
	take_arrivals(plugin);
	xnnd_lv2_player_process(player, &levels, in, out, n_frames);
	discard_retired(plugin);
	if (plugin->ports[PORT_LATENCY])
		*(float *)plugin->ports[PORT_LATENCY] = (float)player->playing->latency;
	xnnd_lv2_messages_write(&plugin->messages, plugin->ports[PORT_NOTIFY]);
}

/* What it loads reaches the audio thread through the loader, as what a restore loads does, so it never responds. */
static LV2_Worker_Status work(LV2_Handle handle, LV2_Worker_Respond_Function respond XNND_UNUSED,
			      LV2_Worker_Respond_Handle respond_handle XNND_UNUSED, uint32_t size, const void *data)
{
	struct plugin *plugin = handle;
	struct job job;

	memcpy(&job, data, XNND_MIN(size, sizeof(job))); /* the host's copy need not be aligned */
	if (job.kind == JOB_LOAD)
		xnnd_lv2_loader_choose(&plugin->loader, job.path);
	else if (job.kind == JOB_FOLLOW_QUALITY)
		xnnd_lv2_loader_follow_quality(&plugin->loader);
	else
		xnnd_lv2_loader_collect(&plugin->loader);
	return LV2_WORKER_SUCCESS;
}

static LV2_Worker_Status take_response(LV2_Handle handle XNND_UNUSED, uint32_t size XNND_UNUSED,
				       const void *data XNND_UNUSED)
{
	return LV2_WORKER_SUCCESS;
}

static LV2_State_Status save(LV2_Handle handle, LV2_State_Store_Function store, LV2_State_Handle state,
			     uint32_t flags XNND_UNUSED, const LV2_Feature *const *features)
{
	struct plugin *plugin = handle;

	return xnnd_lv2_state_save(&plugin->loader, plugin->map, store, state, features);
}

static LV2_State_Status restore(LV2_Handle handle, LV2_State_Retrieve_Function retrieve, LV2_State_Handle state,
				uint32_t flags XNND_UNUSED, const LV2_Feature *const *features)
{
	struct plugin *plugin = handle;

	return xnnd_lv2_state_restore(&plugin->loader, plugin->map, retrieve, state, features);
}

static const void *extension_data(const char *uri)
{
	static const LV2_State_Interface state = { save, restore };
	static const LV2_Worker_Interface worker = { work, take_response, NULL };

	if (strcmp(uri, LV2_STATE__interface) == 0)
		return &state;
	return strcmp(uri, LV2_WORKER__interface) == 0 ? &worker : NULL;
}

LV2_SYMBOL_EXPORT const LV2_Descriptor *lv2_descriptor(uint32_t index)
{
	static const LV2_Descriptor descriptors[] = {
		{ XNND_LV2_MONO, instantiate, connect_port, activate, run, NULL, cleanup, extension_data },
		{ XNND_LV2_STEREO, instantiate, connect_port, activate, run, NULL, cleanup, extension_data },
	};

	return index < XNND_COUNT(descriptors) ? &descriptors[index] : NULL;
}
