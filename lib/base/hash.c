#include "lib/base/hash.h"

#include <pthread.h>
#include <sys/auxv.h>

/* Compiled in, because the client library shares this folder and links nothing but libc. */
#define XXH_INLINE_ALL
#define XXH_NO_INLINE_HINTS 1 /* GCC cannot obey them under -Og */
#include <xxhash.h>

#define AT_RANDOM_BYTES 16
/*
 * XXH3 hashes up to 240 bytes with 64-bit products. Beyond that it sums 32-bit ones, and then a few hundred thousand
 * masks of zeros and ones collide under any seed or secret. So longer data is hashed in pieces.
 */
#define PIECE_BYTES 240

static uint64_t secret[XXH3_SECRET_DEFAULT_SIZE / sizeof(uint64_t)];
static pthread_once_t secret_once = PTHREAD_ONCE_INIT;

uint64_t xnnd_hash(const void *data, size_t size, uint64_t seed)
{
	return XXH3_64bits_withSeed(data, size, seed);
}

static void make_secret(void)
{
	/* Not XXH3_generateSecret(), whose arguments differ between versions 0.8.0 and 0.8.1. */
	for (size_t i = 0; i < sizeof(secret) / sizeof(secret[0]); i++)
		secret[i] = xnnd_hash((const void *)getauxval(AT_RANDOM), AT_RANDOM_BYTES, i);
}

uint64_t xnnd_hash_keyed(const void *data, size_t size, uint64_t previous)
{
	const uint8_t *next = data;
	uint64_t hash = previous + size;

	pthread_once(&secret_once, make_secret);
	for (;; next += PIECE_BYTES, size -= PIECE_BYTES) {
		size_t piece_size = size < PIECE_BYTES ? size : PIECE_BYTES;
		uint64_t pair[] = { hash, XXH3_64bits_withSecret(next, piece_size, secret, sizeof(secret)) };

		hash = XXH3_64bits_withSecret(pair, sizeof(pair), secret, sizeof(secret));
		if (size == piece_size)
			return hash;
	}
}
