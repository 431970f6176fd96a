#include "lib/base/hash.h"

#include <stdatomic.h>
#include <sys/auxv.h>

/* Compiled in, because the client library shares this folder and links nothing but libc. */
#define XXH_INLINE_ALL
#include <xxhash.h>

#define AT_RANDOM_BYTES 16

uint64_t xnnd_hash(const void *data, size_t size, uint64_t seed)
{
	return XXH3_64bits_withSeed(data, size, seed);
}

uint64_t xnnd_hash_secret(void)
{
	static _Atomic uint64_t known;
	uint64_t secret = atomic_load_explicit(&known, memory_order_relaxed);

	if (!secret) {
		secret = xnnd_hash((const void *)getauxval(AT_RANDOM), AT_RANDOM_BYTES, 0);
		atomic_store_explicit(&known, secret, memory_order_relaxed);
	}
	return secret;
}
