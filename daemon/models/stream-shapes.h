/* stream-shapes.h: the shapes of a stream's blocks, as far as its client leaves them to the config. Any thread. */
#pragma once

#include "daemon/config/config.h"

/*
 * Adds to @inputs, which are by position, what the config says: the first set of `shapes` that agrees with them, and
 * the controls that steer. -EINVAL if a value is lacking, or `strict_shapes` forbids them.
 */
int xnnd_stream_shapes_complete(const struct xnnd_model *model, const struct xnnd_model_config *config,
				struct xnnd_tensor *inputs, struct xnnd_error *err);
/* True if the model or @inputs give the shape of every free input. */
bool xnnd_stream_shapes_are_known(const struct xnnd_model_info *info, const struct xnnd_tensor *inputs);
