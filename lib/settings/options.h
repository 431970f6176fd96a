/* options.h: the parts of a model's table of keys. */
#pragma once

#include "lib/settings/keys.h"

/* Into a struct xnnd_model_options. */
extern const struct xnnd_key xnnd_option_keys[];
/* Into a struct xnnd_audio_options. */
extern const struct xnnd_key xnnd_audio_keys[];
/* The field is a struct xnnd_model_config. */
xnnd_key_fn xnnd_key_pipeline, xnnd_key_shapes;
