/* onnx.h: the importer of ONNX files. To add an operator, see operator.h. */
#pragma once

#include "lib/import/import.h"

extern const struct xnnd_importer xnnd_importer_onnx;
