/* tensors.h: between a model's tensors and those of a frame. */
#pragma once

#include "daemon/models/inputs.h"
#include "daemon/models/version.h"

void xnnd_describe_audio(const struct xnnd_version *version, int64_t numbers[XNND_N_AUDIO_NUMBERS]);

/* Reads the frame's inputs into @given, which has room for all of them. */
void xnnd_frame_inputs(const struct xnnd_frame *frame, struct xnnd_job_input *given);
/* Zeroes @inputs, and does xnnd_inputs_place() for a stream's request. May also return -ENOMEM. */
int xnnd_frame_stream_inputs(const struct xnnd_frame *frame, const struct xnnd_model *model, struct xnnd_tensor *inputs,
			     struct xnnd_error *err);
