/* blocks.h: copying and filling runs of bytes that are often too short to be worth a call. */
#pragma once

#include <stdint.h>
#include <string.h>

/* For @bytes from @size to twice that. */
static inline __attribute__((always_inline)) void xnnd_copy_ends(char *to, const char *from, size_t bytes, size_t size)
{
	memcpy(to, from, size);
	memcpy(to + bytes - size, from + bytes - size, size);
}

/* memcpy(). */
static inline __attribute__((always_inline)) void xnnd_copy_block(char *to, const char *from, size_t bytes)
{
	if (bytes > 64)
		memcpy(to, from, bytes);
	else if (bytes > 32)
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

/* One element, over and over. */
struct xnnd_pattern {
	uint64_t words[8];
};

static inline struct xnnd_pattern xnnd_pattern_of(const void *element, size_t size)
{
	uint64_t word = 0;

	xnnd_copy_block((char *)&word, element, size < sizeof(word) ? size : sizeof(word));
	for (; size && size < sizeof(word); size *= 2)
		word |= word << 8 * size;
	return (struct xnnd_pattern){ { word, word, word, word, word, word, word, word } };
}

/* @bytes is a whole number of elements. */
static inline void xnnd_fill_block(char *to, const struct xnnd_pattern *pattern, size_t bytes)
{
	if (bytes > sizeof(*pattern) && pattern->words[0] == (pattern->words[0] & 0xff) * 0x0101010101010101) {
		memset(to, (int)(pattern->words[0] & 0xff), bytes);
		return;
	}
	for (; bytes > sizeof(*pattern); bytes -= sizeof(*pattern), to += sizeof(*pattern))
		memcpy(to, pattern, sizeof(*pattern));
	xnnd_copy_block(to, (const char *)pattern, bytes);
}
