/* fuzz.h: what a libFuzzer target defines. */
#pragma once

#include <stdint.h>
#include <stdlib.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

/* A claim that holds for any input. */
#define FUZZ_EXPECT(claim) ((claim) ? (void)0 : abort())
