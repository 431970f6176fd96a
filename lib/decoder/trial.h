/*
 * trial.h: tries a decoder's static plans against its file. Samples cannot be compared at the start of a sequence:
 * there the builder simplifies them, and an export may have another graph altogether.
 */
#pragma once

#include "lib/decoder/decoder-private.h"

/*
 * Runs a few first steps in place and the general way, with made-up @extras of these shapes. Returns 0 if the logits
 * agree, -ENOTSUP with the step in @err if they do not, or fails as xnnd_plan_new() does. Slow.
 */
int xnnd_decoder_try_plans(struct xnnd_decoder *decoder, const struct xnnd_tensor *extras,
			   const struct xnnd_decoder_limits *limits, struct xnnd_error *err);
