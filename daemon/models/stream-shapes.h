/* model.h: what the streams of one version share: their plans, and perhaps a real-time thread. */
#pragma once

#include "daemon/models/version.h"
#include "daemon/workers/realtime.h"

struct xnnd_stream_model {
	/* Only for a real-time model. */
	struct xnnd_realtime realtime;
	struct xnnd_seat realtime_seat;

	/* The plan for a stream that gives no shapes, made ahead for audio and real-time models; or NULL. Fixed. */
	struct xnnd_plan *prepared;

	/* The loader's until the version serves, and then the planner's. */
	struct xnnd_stream_plan *plans;
};

/* Sets version->streaming, also if it fails. Thread: loader. */
int xnnd_stream_model_new(struct xnnd_version *version, struct xnnd_error *err);
/* No stream may be left. Slow. */
void xnnd_stream_model_free(struct xnnd_version *version);

/*
 * Adds to @inputs, which are by position, what the config says: the first set of `shapes` that agrees with them, and
 * the controls that steer. -EINVAL if a value is lacking, or `strict_shapes` forbids them. Any thread.
 */
int xnnd_stream_model_complete(const struct xnnd_version *version, struct xnnd_tensor *inputs, struct xnnd_error *err);
/* Finds or makes the plan for blocks like @inputs, and lends it until it is put back. Thread: planner. */
int xnnd_stream_model_get_plan(struct xnnd_version *version, const struct xnnd_tensor *inputs, struct xnnd_plan **out,
			       struct xnnd_error *err);
/* @plan may be NULL. Free its instances and states first. Thread: planner. */
void xnnd_stream_model_put_plan(struct xnnd_version *version, struct xnnd_plan *plan);
