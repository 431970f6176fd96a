/* model.h: an imported graph with its settings. Immutable, so any thread may use it. */
#pragma once

#include "lib/base/error.h"
#include "lib/base/tensor.h"
#include "lib/runtime/source.h"

#define XNND_MAX_PORTS 1024 /* inputs, or outputs, of one model */

struct xnnd_file_settings;
struct xnnd_model;
struct xnnd_pipeline_stage;

/* Tensors are named as xnnd_model_find_input() and _find_output() take them. */
struct xnnd_input_value {
	const char *name;
	const double *values; /* row-major; a single value fills the tensor */
	size_t n_values;
};

struct xnnd_state_pair {
	const char *output, *input;
};

struct xnnd_audio_options {
	uint32_t block;		    /* 0: the file's own; without that, the model has no audio settings */
	uint32_t history;	    /* 0: none, unless the model cannot run without */
	uint32_t rate;		    /* 0: the file's own, if it has one */
	uint32_t latency;	    /* samples by which the model's output is late */
	const char *input, *output; /* NULL: the first free one */
	bool has_axis;
	int axis;
};

/* Zero is the default for every field. Nothing is kept after xnnd_model_new(). */
struct xnnd_model_options {
	const char *method;
	const char *const *weights; /* .ptd files, relative to the program's folder */
	size_t n_weights;
	const struct xnnd_input_value *constants, *controls;
	size_t n_constants, n_controls;
	const struct xnnd_state_pair *state;
	size_t n_state;
	struct xnnd_audio_options audio;
	const struct xnnd_pipeline_stage *stages; /* if there are any, it is a pipeline: see pipeline.h */
	size_t n_stages;
	bool has_quality;
	double quality; /* from 0 to 1: chooses within a file that holds several sizes of its model */
	bool has_seed;	/* then each request, and each stream from its start, draws the same random numbers */
	uint64_t seed;
	unsigned threads;	/* the size of the pools that its instances will be given */
	bool allow_unsupported; /* for inspection: succeed anyway, and let xnnd_model_info() say what is missing */
};

/* An input or an output. */
struct xnnd_port {
	const char *name;
	const char *alias;	 /* its name in a TFLite signature, or NULL */
	enum xnnd_dtype dtype;	 /* an output's may be XNND_DTYPE_NONE until there is a plan */
	struct xnnd_shape shape; /* as declared: dimensions, and even the rank, may be open */
	float scale;		 /* 0 unless it is quantised */
	int32_t zero_point;
	enum xnnd_role role;
	bool steers;		  /* a size or a branch follows from this input's value */
	struct xnnd_tensor value; /* of a constant or a control */
};

struct xnnd_operator_use {
	const char *name; /* as the file's format spells it */
	uint32_t count;
};

struct xnnd_model_info {
	const char *format; /* "onnx", "tflite", "pte", "nam", "rtneural" or "pipeline" */
	const char *method; /* NULL if the format has none */
	const struct xnnd_port *inputs, *outputs;
	uint32_t n_inputs, n_outputs;
	const struct xnnd_operator_use *operators;
	uint32_t n_operators;
	const char *unsupported;		   /* NULL if it can run */
	bool stateful;				   /* it has state pairs, variables, mutable buffers or audio history */
	bool has_default_shape;			   /* only leading batch axes are open: it can be planned unasked */
	int audio_input, audio_output, audio_axis; /* -1 without audio settings */
	/* As the options give them, or else the file, or as they were worked out. 0 if there is none. */
	unsigned audio_rate, audio_block, audio_history, audio_latency;
	bool audio_causal;		       /* no output sample depends on a later input */
	const struct xnnd_file_settings *file; /* what the file itself says (lib/import/file-settings.h); never NULL */
};

/*
 * Takes a reference on @source. Returns 0, -EBADMSG (corrupt), -ENOTSUP (@err lists all that is missing),
 * -EINVAL (the options do not fit the model) or -ENOMEM. Slow. Any thread, also several at once on one source.
 */
int xnnd_model_new(struct xnnd_source *source, const struct xnnd_model_options *options, struct xnnd_model **out,
		   struct xnnd_error *err);
struct xnnd_model *xnnd_model_ref(struct xnnd_model *model);
void xnnd_model_unref(struct xnnd_model *model);

/* Lives as long as @model. */
const struct xnnd_model_info *xnnd_model_info(const struct xnnd_model *model);
/* By name, else by alias, else by position ("0"). Returns the position, or -ENOENT with the valid names in @err. */
int xnnd_model_find_input(const struct xnnd_model *model, const char *name, struct xnnd_error *err);
int xnnd_model_find_output(const struct xnnd_model *model, const char *name, struct xnnd_error *err);
/*
 * Checks a tensor's type and shape against what input @index declares; -EINVAL says what was expected.
 * With @stream, the audio input is one block long.
 */
int xnnd_model_check_input(const struct xnnd_model *model, uint32_t index, const struct xnnd_tensor *tensor,
			   bool stream, struct xnnd_error *err);
