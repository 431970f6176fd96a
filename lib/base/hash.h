/* hash.h: fast 64-bit hashes, for tables, the keys of constants and version labels. They are not cryptographic. */
#pragma once

#include <stddef.h>
#include <stdint.h>

struct xnnd_hash_secret {
	uint64_t words[2];
};

/* The same in every process. Anybody can make up data that collide, whatever @seed is. */
uint64_t xnnd_hash(const void *data, size_t size, uint64_t seed);
/*
 * The hash for what a file or a client chooses, if a collision would do harm. @previous is an earlier hash, or any
 * number that tells uses apart. It is under the process's secret: never show the result to a client.
 */
uint64_t xnnd_hash_keyed(const void *data, size_t size, uint64_t previous);
/*
 * The process's secret, which the first call of this or of xnnd_hash_keyed() fixes for good: as @proposed, or if that
 * is NULL at random.
 */
struct xnnd_hash_secret xnnd_hash_fix_secret(const struct xnnd_hash_secret *proposed);
