#include "lib/base/hash.h"

#include <pthread.h>
#include <stdlib.h>
#include <string.h>

/* Compiled in, because the client library shares this folder and links nothing but libc. */
#define XXH_INLINE_ALL
#define XXH_NO_INLINE_HINTS 1 /* GCC cannot obey them under -Og */
#include <xxhash.h>

#include "lib/base/macros.h"

/*
 * XXH3 hashes up to 240 bytes with 64-bit products. Beyond that it sums 32-bit ones, and then a few hundred thousand
 * masks of zeros and ones collide under any seed or secret. So longer data is first shortened, block by block, by NH
 * (Black et al., "UMAC", 1999) on 64-bit words: two blocks of one length collide under one key in 2^64.
 */
#define MAX_SHORT_BYTES 240
#define BLOCK_BYTES 2048 /* long enough that chaining the blocks costs little, and its key stays in the first cache */
#define ROUND_BYTES 32

static struct xnnd_hash_secret secret;
static uint64_t short_key[XXH3_SECRET_DEFAULT_SIZE / sizeof(uint64_t)], block_key[BLOCK_BYTES / sizeof(uint64_t)];
static pthread_once_t secret_once = PTHREAD_ONCE_INIT;
static _Thread_local const struct xnnd_hash_secret *proposal;

uint64_t xnnd_hash(const void *data, size_t size, uint64_t seed)
{
	return XXH3_64bits_withSeed(data, size, seed);
}

static void make_keys(void)
{
	if (proposal)
		secret = *proposal;
	else
		arc4random_buf(&secret, sizeof(secret));
	/* Not XXH3_generateSecret(), whose arguments differ between versions 0.8.0 and 0.8.1. */
	for (size_t i = 0; i < XNND_COUNT(short_key); i++)
		short_key[i] = xnnd_hash(&secret, sizeof(secret), i);
	for (size_t i = 0; i < XNND_COUNT(block_key); i++)
		block_key[i] = xnnd_hash(&secret, sizeof(secret), XNND_COUNT(short_key) + i);
}

struct xnnd_hash_secret xnnd_hash_fix_secret(const struct xnnd_hash_secret *proposed)
{
	proposal = proposed;
	pthread_once(&secret_once, make_keys);
	proposal = NULL;
	return secret;
}

static uint64_t hash_short(const void *data, size_t size)
{
	return XXH3_64bits_withSecret(data, size, short_key, sizeof(short_key));
}

static unsigned __int128 multiply_pair(const uint8_t *data, const uint64_t *key)
{
	uint64_t words[2];

	memcpy(words, data, sizeof(words));
	return (unsigned __int128)(words[0] + key[0]) * (words[1] + key[1]);
}

/* @size is whole rounds. Two sums keep the carries of one product from holding up the next. */
static uint64_t hash_block(const uint8_t *data, size_t size, uint64_t previous)
{
	unsigned __int128 even = 0, odd = 0;
	const uint64_t *key = block_key;

	for (const uint8_t *end = data + size; data < end; data += ROUND_BYTES, key += 4) {
		even += multiply_pair(data, key);
		odd += multiply_pair(data + ROUND_BYTES / 2, key + 2);
	}

	uint64_t parts[] = { previous, (uint64_t)(even + odd), (uint64_t)((even + odd) >> 64) };

	return hash_short(parts, sizeof(parts));
}

uint64_t xnnd_hash_keyed(const void *data, size_t size, uint64_t previous)
{
	const uint8_t *next = data;
	uint64_t hash = previous + size;

	pthread_once(&secret_once, make_keys);
	while (size > MAX_SHORT_BYTES) {
		size_t block_size = XNND_MIN(size - size % ROUND_BYTES, BLOCK_BYTES);

		hash = hash_block(next, block_size, hash);
		next += block_size;
		size -= block_size;
	}

	uint64_t pair[] = { hash, hash_short(next, size) };

	return hash_short(pair, sizeof(pair));
}
