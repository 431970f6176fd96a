/* hash.h: a fast 64-bit hash, for tables, the keys of constants and version labels. It is not cryptographic. */
#pragma once

#include <stddef.h>
#include <stdint.h>

/* The same in every process. Anybody can make up data that collide, whatever @seed is. */
uint64_t xnnd_hash(const void *data, size_t size, uint64_t seed);
/*
 * The hash for what a file or a client chooses, if a collision would do harm. @previous is an earlier hash, or any
 * number that tells uses apart. The key is random for each process: never show the result.
 */
uint64_t xnnd_hash_keyed(const void *data, size_t size, uint64_t previous);
