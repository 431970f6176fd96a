/* rtneural.h: the two kinds of JSON that programs built on RTNeural load. Inputs after the first are knobs. */
#pragma once

#include "lib/import/amp/fields.h"

/* A list of Keras layers, as RTNeural's own exporter and AIDA-X's trainer write it. */
void rtneural_read_layers(struct amp_network *net, yyjson_val *root);
/* The PyTorch state of recurrent layers and a linear one, as GuitarML's trainers write it. */
void rtneural_read_state_dict(struct amp_network *net, yyjson_val *root);
