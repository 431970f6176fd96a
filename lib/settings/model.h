/* model.h: one model's settings, checked and immutable. docs/config.md describes the keys. */
#pragma once

#include <sys/types.h>

#include "lib/base/region.h"
#include "lib/runtime/model.h"

#define XNND_MAX_WORKERS 256
#define XNND_MAX_MODEL_NAME 128
#define XNND_MAX_CONFIG_BYTES (4 << 20)

enum xnnd_sharing {
	XNND_SHARING_DISABLED,
	XNND_SHARING_PER_MODEL,
	XNND_SHARING_GLOBAL,
	XNND_SHARING_PER_WORKER,
};

struct xnnd_named_shape {
	const char *name;
	struct xnnd_shape shape;
};

struct xnnd_shape_set {
	const struct xnnd_named_shape *inputs;
	size_t n_inputs;
};

struct xnnd_realtime_config {
	bool enabled;
	unsigned priority; /* 0: the ordinary scheduler */
	const unsigned *cpus;
	size_t n_cpus;
	unsigned poll_us;
};

struct xnnd_decoder_config {
	bool enabled;
	unsigned context; /* 0: the default */
};

struct xnnd_image_config {
	bool enabled;
	bool is_normalised; /* the mean or the scale is given */
	double mean[3], scale[3];
	const char *channels; /* NULL if not given */
	const char *resize;
};

struct xnnd_access_config {
	bool restricted;
	const id_t *users, *groups;
	size_t n_users, n_groups;
	const char *advice; /* who may use the model, for the error */
};

struct xnnd_model_config {
	const char *name;
	const char *path;	 /* absolute; of a pipeline, its first file or XNND_NO_FILE */
	const char *labels_path; /* or NULL */
	const char *settings;	 /* its keys as text: equal text, path and policy mean an equal config */
	enum xnnd_sharing sharing;
	unsigned instances; /* 0: all workers */
	unsigned queue, plans;
	const struct xnnd_shape_set *shapes;
	size_t n_shapes;
	bool strict_shapes;
	bool is_lazy; /* no key sets it: no shape is guessed, and only a worker that runs a plan gets an instance */
	struct xnnd_model_options options;
	unsigned audio_channels;
	struct xnnd_realtime_config realtime;
	struct xnnd_decoder_config decoder;
	struct xnnd_image_config image;
	struct xnnd_access_config access;

	_Atomic unsigned refs;
	struct xnnd_region region;
};

/* A model with every default. */
int xnnd_model_config_new(const char *name, const char *path, enum xnnd_sharing sharing, struct xnnd_model_config **out,
			  struct xnnd_error *err);
struct xnnd_model_config *xnnd_model_config_ref(struct xnnd_model_config *config);
void xnnd_model_config_unref(struct xnnd_model_config *config);
/* -EINVAL, with the reason, if the model is real-time and @sharing or its threads would take locks. */
int xnnd_model_config_check_realtime(const struct xnnd_model_config *config, enum xnnd_sharing sharing,
				     struct xnnd_error *err);

/* The "image" settings, with what the model's file says in place of those that are not given. */
struct xnnd_image_config xnnd_model_config_image(const struct xnnd_model_config *config,
						 const struct xnnd_model_info *info);

/* The "format" of the "boxes" stage that the model ends in, or NULL. */
const char *xnnd_model_config_boxes(const struct xnnd_model_config *config);

const char *xnnd_sharing_name(enum xnnd_sharing sharing);
/* Also takes ExecuTorch's spelling, such as "PerModel". */
int xnnd_sharing_parse(const char *text, enum xnnd_sharing *out, struct xnnd_error *err);

static inline bool xnnd_sharing_locks(enum xnnd_sharing sharing)
{
	return sharing == XNND_SHARING_PER_MODEL || sharing == XNND_SHARING_GLOBAL;
}

/* Sets the type and shape of each of @inputs, by the model's positions, that @set names. 0 or -errno. */
int xnnd_shape_set_apply(const struct xnnd_shape_set *set, const struct xnnd_model *model, bool stream,
			 struct xnnd_tensor *inputs, struct xnnd_error *err);
