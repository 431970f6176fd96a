/* importers.c: the formats that we read. ONNX has no magic number, so it is tried last. */
#include "lib/import/amp/amp.h"
#include "lib/import/import.h"
#include "lib/import/onnx/onnx.h"
#include "lib/import/pte/pte.h"
#include "lib/import/tflite/tflite.h"

const struct xnnd_importer *const xnnd_importers[] = {
	&xnnd_importer_pte, &xnnd_importer_tflite, &xnnd_importer_amp, &xnnd_importer_onnx, NULL,
};
