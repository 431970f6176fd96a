/* identity.h: all that packed weights depend on, apart from the model. */
#pragma once

#include <stdint.h>

/* A hash of this code, of XNNPACK's, of the processor and of the instruction set that @isa names. */
uint64_t xnnd_identity(const char *isa);
