/*
 * host URI RATE PERIOD IN OUT COMMAND...: an LV2 host on lilv, with a worker thread, that plays a file of interleaved
 * floats in place, and prints what the plug-in tells it. The table at the end lists the commands.
 */
#include <err.h>
#include <pthread.h>
#include <semaphore.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <lilv/lilv.h>
#include <lv2/atom/forge.h>
#include <lv2/buf-size/buf-size.h>
#include <lv2/options/options.h>
#include <lv2/patch/patch.h>
#include <lv2/state/state.h>
#include <lv2/worker/worker.h>

#include "lib/base/macros.h"
#include "plugin/uris.h"

#ifndef NONBLOCKING /* RealtimeSanitizer's mark */
#define NONBLOCKING
#endif

#define MAX_URIS 256
#define MAX_PORTS 32
#define MAX_FRAMES 8192
#define N_JOBS 4 /* few, so that the plug-in finds the queue full at times */
#define BUFFER_BYTES 8192

static LilvWorld *world;
static const LilvPlugin *plugin;
static LilvInstance *instance;
static FILE *input, *output;
static unsigned n_channels;
static float controls[MAX_PORTS], audio[2][MAX_FRAMES];
static _Alignas(8) uint8_t to_plugin[BUFFER_BYTES], from_plugin[BUFFER_BYTES];
static LV2_Atom_Forge forge;
static LV2_Atom_Forge_Frame sequence;
static bool is_stalled; /* the worker is given no more jobs, as when a host ends with some in its queue */
static bool allocates;	/* a fault on purpose, which shows that the sanitizer is watching */

static char *uris[MAX_URIS];

static LV2_URID map_uri(LV2_URID_Map_Handle handle XNND_UNUSED, const char *uri)
{
	LV2_URID id = 1;

	while (uris[id] && strcmp(uris[id], uri) != 0)
		if (++id == MAX_URIS)
			errx(1, "too many URIs");
	if (!uris[id])
		uris[id] = strdup(uri);
	return id;
}

static const char *unmap_uri(LV2_URID_Unmap_Handle handle XNND_UNUSED, LV2_URID id)
{
	return uris[id];
}

static LV2_URID_Map map = { NULL, map_uri };
static LV2_URID_Unmap unmap = { NULL, unmap_uri };

/* The worker */

static struct {
	uint32_t size;
	char data[BUFFER_BYTES];
} jobs[N_JOBS];
static atomic_uint n_scheduled, n_done;
static unsigned n_posted, n_awaited;
static sem_t posted, done;
static atomic_bool is_ending;

static LV2_Worker_Status schedule_work(LV2_Worker_Schedule_Handle handle XNND_UNUSED, uint32_t size, const void *data)
{
	if (n_scheduled - n_done == N_JOBS || size > BUFFER_BYTES)
		return LV2_WORKER_ERR_NO_SPACE;
	jobs[n_scheduled % N_JOBS].size = size;
	memcpy(jobs[n_scheduled % N_JOBS].data, data, size);
	n_scheduled++;
	return LV2_WORKER_SUCCESS;
}

static void *work(void *unused XNND_UNUSED)
{
	const LV2_Worker_Interface *worker = lilv_instance_get_extension_data(instance, LV2_WORKER__interface);

	while (sem_wait(&posted) == 0 && !is_ending) {
		worker->work(lilv_instance_get_handle(instance), NULL, NULL, jobs[n_done % N_JOBS].size,
			     jobs[n_done % N_JOBS].data);
		n_done++;
		sem_post(&done);
	}
	return NULL;
}

/* Playing */

static void clear_messages(void)
{
	lv2_atom_forge_set_buffer(&forge, to_plugin, sizeof(to_plugin));
	lv2_atom_forge_sequence_head(&forge, &sequence, 0);
}

static void print_messages(void)
{
	LV2_ATOM_SEQUENCE_FOREACH((const LV2_Atom_Sequence *)from_plugin, event)
	{
		const LV2_Atom_Object *message = (const LV2_Atom_Object *)&event->body;
		const LV2_Atom *property = NULL;
		const LV2_Atom *value = NULL;

		lv2_atom_object_get(message, xnnd_lv2_map(&map, LV2_PATCH__property), &property,
				    xnnd_lv2_map(&map, LV2_PATCH__value), &value, 0);
		if (property && value)
			printf("%s %s\n", uris[((const LV2_Atom_URID *)property)->body], (const char *)(value + 1));
		else
			printf("%s\n", uris[message->body.otype]);
	}
}

static void callback(uint32_t n_frames) NONBLOCKING
{
	static void *volatile memory;

	lilv_instance_run(instance, n_frames);
	if (allocates) {
		memory = malloc(1);
		free(memory);
	}
}

static void play_block(uint32_t n_frames)
{
	for (uint32_t i = 0; i < n_frames * n_channels; i++)
		if (fread(&audio[i % n_channels][i / n_channels], sizeof(float), 1, input) != 1)
			errx(1, "the input is too short");
	*(LV2_Atom *)from_plugin = (LV2_Atom){ sizeof(from_plugin) - sizeof(LV2_Atom), forge.Chunk };
	callback(n_frames);
	for (; !is_stalled && n_posted != n_scheduled; n_posted++)
		sem_post(&posted);
	clear_messages();
	print_messages();
	for (uint32_t i = 0; i < n_frames * n_channels; i++)
		fwrite(&audio[i % n_channels][i / n_channels], sizeof(float), 1, output);
}

/* Commands */

static float *find_control(const char *symbol)
{
	LilvNode *name = lilv_new_string(world, symbol);
	const LilvPort *port = lilv_plugin_get_port_by_symbol(plugin, name);

	if (!port)
		errx(1, "there is no port %s", symbol);
	lilv_node_free(name);
	return &controls[lilv_port_get_index(plugin, port)];
}

/* FRAMES BLOCK, where a block of 0 is a new size each time */
static void play(char **words)
{
	static uint32_t seed;
	uint32_t block = (uint32_t)strtoul(words[1], NULL, 10);

	for (uint32_t n_left = (uint32_t)strtoul(words[0], NULL, 10); n_left;) {
		seed = seed * 1664525 + 1013904223;

		uint32_t n_frames = XNND_MIN(n_left, block ? block : seed >> 24);

		play_block(n_frames);
		n_left -= n_frames;
	}
	printf("latency %g\n", *find_control("latency"));
}

/* Delivers the messages, and waits for the work that they bring. */
static void settle(char **words XNND_UNUSED)
{
	play_block(0);
	for (; n_awaited != n_posted; n_awaited++)
		sem_wait(&done);
	play_block(0);
}

/* SYMBOL VALUE */
static void set(char **words)
{
	*find_control(words[0]) = strtof(words[1], NULL);
}

/* PATH */
static void load(char **words)
{
	LV2_Atom_Forge_Frame frame;

	lv2_atom_forge_frame_time(&forge, 0);
	lv2_atom_forge_object(&forge, &frame, 0, xnnd_lv2_map(&map, LV2_PATCH__Set));
	lv2_atom_forge_key(&forge, xnnd_lv2_map(&map, LV2_PATCH__property));
	lv2_atom_forge_urid(&forge, xnnd_lv2_map(&map, XNND_LV2_MODEL));
	lv2_atom_forge_key(&forge, xnnd_lv2_map(&map, LV2_PATCH__value));
	lv2_atom_forge_path(&forge, words[0], (uint32_t)strlen(words[0]));
	lv2_atom_forge_pop(&forge, &frame);
}

static void get(char **words XNND_UNUSED)
{
	LV2_Atom_Forge_Frame frame;

	lv2_atom_forge_frame_time(&forge, 0);
	lv2_atom_forge_object(&forge, &frame, 0, xnnd_lv2_map(&map, LV2_PATCH__Get));
	lv2_atom_forge_pop(&forge, &frame);
}

static const void *get_port(const char *symbol, void *unused XNND_UNUSED, uint32_t *size, uint32_t *type)
{
	*size = sizeof(float);
	*type = forge.Float;
	return find_control(symbol);
}

static void set_port(const char *symbol, void *unused XNND_UNUSED, const void *value, uint32_t size XNND_UNUSED,
		     uint32_t type)
{
	if (type == forge.Float)
		*find_control(symbol) = *(const float *)value;
}

/* FOLDER, which gets state.ttl */
static void save(char **words)
{
	const char *folder = words[0];
	LilvState *state = lilv_state_new_from_instance(plugin, instance, &map, NULL, folder, folder, folder, get_port,
							NULL, LV2_STATE_IS_POD | LV2_STATE_IS_PORTABLE, NULL);

	if (!state || lilv_state_save(world, &map, &unmap, state, NULL, folder, "state.ttl"))
		errx(1, "cannot save the state");
	lilv_state_free(state);
}

/* FILE */
static void restore(char **words)
{
	LilvState *state = lilv_state_new_from_file(world, &map, NULL, words[0]);

	if (!state)
		errx(1, "cannot read the state");
	lilv_state_restore(state, instance, set_port, NULL, 0, NULL);
	lilv_state_free(state);
}

static void restart(char **words XNND_UNUSED)
{
	lilv_instance_deactivate(instance);
	lilv_instance_activate(instance);
}

static void stall(char **words XNND_UNUSED)
{
	is_stalled = true;
}

static void allocate(char **words XNND_UNUSED)
{
	allocates = true;
}

static void run_commands(char **words, int n_words)
{
	static const struct {
		const char *name;
		void (*run)(char **words);
		int n_words;
	} commands[] = {
		{ "allocate", allocate, 0 }, { "get", get, 0 },		{ "load", load, 1 }, { "play", play, 2 },
		{ "restart", restart, 0 },   { "restore", restore, 1 }, { "save", save, 1 }, { "set", set, 2 },
		{ "settle", settle, 0 },     { "stall", stall, 0 },
	};

	for (int at = 0; at < n_words;) {
		size_t i = 0;

		while (i < XNND_COUNT(commands) && strcmp(commands[i].name, words[at]) != 0)
			i++;
		if (i == XNND_COUNT(commands) || at + commands[i].n_words >= n_words)
			errx(2, "bad command: %s", words[at]);
		commands[i].run(words + at + 1);
		at += 1 + commands[i].n_words;
	}
}

/* By what the description says of each port. */
static void connect_ports(void)
{
	LilvNode *atom = lilv_new_uri(world, LV2_ATOM__AtomPort);
	LilvNode *sound = lilv_new_uri(world, LV2_CORE__AudioPort);
	LilvNode *in = lilv_new_uri(world, LV2_CORE__InputPort);
	unsigned n_outputs = 0;

	lilv_plugin_get_port_ranges_float(plugin, NULL, NULL, controls);
	for (uint32_t i = 0; i < lilv_plugin_get_num_ports(plugin); i++) {
		const LilvPort *port = lilv_plugin_get_port_by_index(plugin, i);
		bool is_input = lilv_port_is_a(plugin, port, in);

		if (lilv_port_is_a(plugin, port, atom))
			lilv_instance_connect_port(instance, i, is_input ? to_plugin : from_plugin);
		else if (lilv_port_is_a(plugin, port, sound))
			lilv_instance_connect_port(instance, i, audio[is_input ? n_channels++ : n_outputs++]);
		else
			lilv_instance_connect_port(instance, i, &controls[i]);
	}
	lilv_node_free(in);
	lilv_node_free(sound);
	lilv_node_free(atom);
}

int main(int argc, char **argv)
{
	if (argc < 6 || !(input = fopen(argv[4], "rb")) || !(output = fopen(argv[5], "wb")))
		errx(2, "usage: host URI RATE PERIOD IN OUT COMMAND...");
	world = lilv_world_new();
	lilv_world_load_all(world);
	lv2_atom_forge_init(&forge, &map);
	clear_messages();

	int32_t period = (int32_t)strtol(argv[3], NULL, 10);
	LV2_Options_Option options[2] = {
		{ LV2_OPTIONS_INSTANCE, 0, xnnd_lv2_map(&map, LV2_BUF_SIZE__nominalBlockLength), sizeof(period),
		  forge.Int, &period },
	};
	const LV2_Feature *features[] = {
		&(LV2_Feature){ LV2_URID__map, &map },
		&(LV2_Feature){ LV2_OPTIONS__options, options },
		&(LV2_Feature){ LV2_WORKER__schedule, &(LV2_Worker_Schedule){ NULL, schedule_work } },
		NULL,
	};
	LilvNode *uri = lilv_new_uri(world, argv[1]);
	pthread_t worker;

	plugin = lilv_plugins_get_by_uri(lilv_world_get_all_plugins(world), uri);
	instance = plugin ? lilv_plugin_instantiate(plugin, strtod(argv[2], NULL), features) : NULL;
	if (!instance)
		errx(1, "cannot make an instance of %s", argv[1]);
	connect_ports();
	sem_init(&posted, 0, 0);
	sem_init(&done, 0, 0);
	if (pthread_create(&worker, NULL, work, NULL))
		errx(1, "cannot start the worker");
	lilv_instance_activate(instance);
	run_commands(argv + 6, argc - 6);
	is_ending = true;
	sem_post(&posted);
	pthread_join(worker, NULL);
	lilv_instance_deactivate(instance);
	lilv_instance_free(instance);
	lilv_node_free(uri);
	lilv_world_free(world);
	fclose(input);
	return fclose(output) != 0;
}
