/*
 * xnnd/engine.h: xnnd's engine inside your own process, for hosts that can afford no added latency.
 * Compile and link with `pkg-config --cflags --libs libxnnd-engine`.
 *
 * Open a model, make an instance of it for each signal, and run the instance in your callback. Functions return 0
 * (or a position) or a negative errno. Those marked RT-safe take no lock and make no heap call and no system call.
 */
#pragma once

#include <stddef.h>

#include "tensor.h"

#ifdef __cplusplus
extern "C" {
#endif

/* A file with its settings and its packed weights. Any thread may use it. */
struct xnnd_engine_model;
/* Tensors, scratch memory and state for one signal. One thread at a time may use it. */
struct xnnd_engine_instance;

/*
 * The settings of the daemon's config that shape a model. Tensors are named by name or by position ("0").
 * @values are row-major, and a single one fills the tensor. A key that the library does not know is -ENOTSUP.
 */
enum xnnd_engine_key {
	XNND_ENGINE_METHOD = 1,	  /* @name is the .pte method or TFLite signature */
	XNND_ENGINE_SHAPE = 2,	  /* input @name has the dimensions @values; those left open are 1 */
	XNND_ENGINE_CONSTANT = 3, /* input @name always has @values */
	XNND_ENGINE_CONTROL = 4,  /* input @name starts with @values */
	XNND_ENGINE_STATE = 5,	  /* output @name is fed back into input @other */
	XNND_ENGINE_AUDIO = 6,	  /* @values: block, history, perhaps axis. Optional: input @name and output @other */
	XNND_ENGINE_QUALITY = 7,  /* @values: one from 0 to 1, which chooses within a slimmable amplifier file */
};

struct xnnd_engine_setting {
	enum xnnd_engine_key key;
	const char *name, *other;
	const double *values;
	size_t n_values;
};

/* A dense, row-major tensor that belongs to an instance. Later versions may add fields at the end. */
struct xnnd_engine_tensor {
	const char *name;
	enum xnnd_dtype dtype;
	struct xnnd_shape shape;
	size_t size; /* in bytes */
	void *data;  /* NULL for constants and state, which the engine keeps */
	float scale; /* unless it is 0, an element q stands for (q - zero_point) * scale */
	int32_t zero_point;
};

/* This thread's last failure, in words. RT-safe functions leave none. */
const char *xnnd_engine_error(void);

/* Reads, plans and packs a model's file. Keeps nothing of its arguments. */
int xnnd_engine_model_open(const char *path, const struct xnnd_engine_setting *settings, size_t n_settings,
			   struct xnnd_engine_model **out);
/*
 * Likewise from JSON: a model's entry as the daemon's config has it, or a whole config with one model.
 * @path names the text in errors, and its folder is where relative paths start; NULL for the working directory.
 */
int xnnd_engine_model_parse(const char *json, const char *path, struct xnnd_engine_model **out);
/* Opens a model's file with no settings, or a .json file that holds what xnnd_engine_model_parse() takes. */
int xnnd_engine_model_load(const char *path, struct xnnd_engine_model **out);
/* Its instances stay usable. */
void xnnd_engine_model_close(struct xnnd_engine_model *model);
/*
 * NULL if its runs are RT-safe. Otherwise why not, such as a size that follows from the data: a run may then plan and
 * allocate, also fails with -ENOTSUP, -ENOSPC or -ENOMEM, and leaves its words in xnnd_engine_error().
 */
const char *xnnd_engine_model_not_realtime(const struct xnnd_engine_model *model);
/* Each returns the position of a tensor. */
int xnnd_engine_model_find_input(const struct xnnd_engine_model *model, const char *name);
int xnnd_engine_model_find_output(const struct xnnd_engine_model *model, const char *name);
/* The position of the @index-th input that is a control, or -ENOENT. */
int xnnd_engine_model_control(const struct xnnd_engine_model *model, unsigned index);
/* The rate of its audio, or 0 if neither its file nor its settings give one. */
unsigned xnnd_engine_model_rate(const struct xnnd_engine_model *model);
/* The loudness that an amplifier's file states, or -ENOENT. */
int xnnd_engine_model_loudness(const struct xnnd_engine_model *model, double *loudness_db);
/* 1 if its file holds several sizes, among which the quality chooses; else 0. */
int xnnd_engine_model_has_quality(const struct xnnd_engine_model *model);

int xnnd_engine_instance_new(struct xnnd_engine_model *model, struct xnnd_engine_instance **out);
void xnnd_engine_instance_free(struct xnnd_engine_instance *instance);
/*
 * RT-safe. NULL past the last position; otherwise it lives as long as @instance.
 * Inputs start as zeros, or a control's starting value, and keep what you write. An audio input is one block long.
 * If an output's size follows from the data, each run sets the shape, size and data of all outputs anew. Before the
 * first run, and after one that failed, their data is NULL.
 */
const struct xnnd_engine_tensor *xnnd_engine_input(const struct xnnd_engine_instance *instance, unsigned position);
const struct xnnd_engine_tensor *xnnd_engine_output(const struct xnnd_engine_instance *instance, unsigned position);
/*
 * RT-safe, unless the model is not_realtime. Computes the outputs and advances the state.
 * Returns 0, -EBUSY (another thread is inside) or -EDOM
 * (the data does not suit the model, such as an index out of range; the state is as it was).
 */
int xnnd_engine_run(struct xnnd_engine_instance *instance);
/* RT-safe. Returns the state to its start. */
void xnnd_engine_reset(struct xnnd_engine_instance *instance);

/* One mono signal through a model with audio settings, at any rate and in any blocks. One thread at a time may use it.
 */
struct xnnd_engine_audio;

/* Resamples if @rate is not the model's. -ENOTSUP unless the model takes one signal and gives one. */
int xnnd_engine_audio_new(struct xnnd_engine_model *model, unsigned rate, struct xnnd_engine_audio **out);
void xnnd_engine_audio_free(struct xnnd_engine_audio *audio);
/* RT-safe. By how many frames the output is late, with the model's own latency. It never changes. */
unsigned xnnd_engine_audio_latency(const struct xnnd_engine_audio *audio);
/* RT-safe. For writing controls and reading other outputs. It belongs to @audio: do not run, reset or free it. */
struct xnnd_engine_instance *xnnd_engine_audio_instance(const struct xnnd_engine_audio *audio);
/* RT-safe. @in and @out may be the same memory. Fails as xnnd_engine_run() does, with silence for that block. */
int xnnd_engine_audio_process(struct xnnd_engine_audio *audio, const float *in, float *out, size_t n_frames);
/* RT-safe. Returns to the start. */
void xnnd_engine_audio_reset(struct xnnd_engine_audio *audio);

#ifdef __cplusplus
}
#endif
