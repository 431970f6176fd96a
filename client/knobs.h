/* knobs.h: --set, as xnnctl and xnnd-jack take it. */
#pragma once

#include "include/xnnd/stream.h"
#include "lib/base/error.h"

/* @text is CONTROL=VALUE, or several with commas between. A control of several elements takes as many values. */
int knobs_set(struct xnnd_stream *stream, const char *text, struct xnnd_error *err);
