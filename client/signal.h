/* signal.h: finds the signals in a stream's description. RT-safe. */
#pragma once

#include "client/result.h"
#include "lib/audio/signal.h"

struct xnnd_stream_signal {
	size_t index; /* among the stream's inputs or outputs */
	struct xnnd_signal layout;
};

/* The audio settings in a reply to describe or stream open. */
void xnnd_audio_numbers(const struct xnnd_result *description, int64_t numbers[XNND_N_AUDIO_NUMBERS]);
/* A signal that is not there has no channels. */
void xnnd_signals_find(const struct xnnd_result *description, struct xnnd_stream_signal *in,
		       struct xnnd_stream_signal *out);
