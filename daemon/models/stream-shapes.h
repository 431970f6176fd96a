/* stream-shapes.h: the shapes of a stream's blocks, as far as its client leaves them to the config. Any thread. */
#pragma once

#include "daemon/config/config.h"
#include "lib/runtime/plan.h"

/*
 * Adds to @inputs, which are by position, what the config says: the first set of `shapes` that agrees with them.
 * -EINVAL if `strict_shapes` forbids them.
 */
int xnnd_stream_shapes_complete(const struct xnnd_model *model, const struct xnnd_model_config *config,
				struct xnnd_tensor *inputs, struct xnnd_error *err);
/* True if the model or @inputs give the shape of every free input. */
bool xnnd_stream_shapes_are_known(const struct xnnd_model_info *info, const struct xnnd_tensor *inputs);
/* True if a client might fix sizes that follow from the data, by giving an input's value when it opens a stream. */
bool xnnd_stream_shapes_may_be_fixed(const struct xnnd_model_info *info);
/* -EINVAL if sizes follow from the data where a stream with this plan needs them fixed. */
int xnnd_stream_shapes_check(const struct xnnd_model *model, const struct xnnd_model_config *config,
			     const struct xnnd_plan_info *planned, struct xnnd_error *err);
