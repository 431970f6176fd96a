/* pte.h: the importer of ExecuTorch programs. */
#pragma once

#include "lib/import/import.h"

extern const struct xnnd_importer xnnd_importer_pte;
