/* amp.h: amplifier models in JSON: Neural Amp Modeler's .nam files, and RTNeural's. */
#pragma once

#include "lib/import/import.h"

extern const struct xnnd_importer xnnd_importer_amp;
