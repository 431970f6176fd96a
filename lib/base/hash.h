/* hash.h: a fast 64-bit hash, for tables and version labels. It does not resist forgery. */
#pragma once

#include <stddef.h>
#include <stdint.h>

uint64_t xnnd_hash(const void *data, size_t size, uint64_t seed);
