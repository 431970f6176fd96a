/* blocks.h: copying and filling runs of bytes that are often too short to be worth a call. */
#pragma once

#include <stdint.h>
#include <string.h>

#define XNND_BLOCK_INLINE static inline __attribute__((always_inline))

/* For @bytes from @size to twice that. */
XNND_BLOCK_INLINE void xnnd_copy_ends(char *to, const char *from, size_t bytes, size_t size)
{
	memcpy(to, from, size);
	memcpy(to + bytes - size, from + bytes - size, size);
}

/* For up to 64 @bytes. */
XNND_BLOCK_INLINE void xnnd_copy_short(char *to, const char *from, size_t bytes)
{
	if (bytes > 32)
		xnnd_copy_ends(to, from, bytes, 32);
	else if (bytes > 16)
		xnnd_copy_ends(to, from, bytes, 16);
	else if (bytes > 8)
		xnnd_copy_ends(to, from, bytes, 8);
	else if (bytes >= 4)
		xnnd_copy_ends(to, from, bytes, 4);
	else if (bytes >= 2)
		xnnd_copy_ends(to, from, bytes, 2);
	else if (bytes)
		*to = *from;
}

/* memcpy(). */
XNND_BLOCK_INLINE void xnnd_copy_block(char *to, const char *from, size_t bytes)
{
	if (bytes <= 64)
		xnnd_copy_short(to, from, bytes);
	else if (bytes <= 128)
		xnnd_copy_ends(to, from, bytes, 64);
	else
		memcpy(to, from, bytes);
}

/* One element, over and over. */
struct xnnd_pattern {
	uint64_t words[8];
};

static inline struct xnnd_pattern xnnd_pattern_of(const void *element, size_t size)
{
	uint64_t word = 0;

	memcpy(&word, element, size);
	for (; size && size < sizeof(word); size *= 2)
		word |= word << 8 * size;
	return (struct xnnd_pattern){ { word, word, word, word, word, word, word, word } };
}

/* @bytes is a whole number of elements. */
XNND_BLOCK_INLINE void xnnd_fill_block(char *to, const struct xnnd_pattern *pattern, size_t bytes)
{
	if (!bytes)
		return;
	if (bytes > sizeof(*pattern) && pattern->words[0] == (pattern->words[0] & 0xff) * 0x0101010101010101) {
		memset(to, (int)(pattern->words[0] & 0xff), bytes);
		return;
	}
	for (; bytes > sizeof(*pattern); bytes -= sizeof(*pattern), to += sizeof(*pattern))
		memcpy(to, pattern, sizeof(*pattern));
	xnnd_copy_short(to, (const char *)pattern, bytes);
}
