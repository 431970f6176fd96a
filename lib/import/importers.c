/* importers.c: the formats that we read. ONNX has no magic number, so it is tried last. */
#include "lib/import/import.h"

const struct xnnd_importer *const xnnd_importers[] = {
	NULL,
};
