/* tflite.h: the importer of TensorFlow Lite (LiteRT) files. */
#pragma once

#include "lib/import/import.h"

extern const struct xnnd_importer xnnd_importer_tflite;
