/* text.h: text files, and words that people read. */
#pragma once

#include "lib/base/error.h"

#define XNND_BYTE_ORDER_MARK "\xef\xbb\xbf"

/* All of a file or pipe of at most @max_size bytes, with a zero after it. The caller frees *out. Slow. */
int xnnd_read_text(const char *path, size_t max_size, char **out, size_t *size, struct xnnd_error *err);

/* The length of the UTF-8 character that starts @text, or 0 if there is no valid one. */
size_t xnnd_utf8_length(const char *text);
/* Replaces each byte that is not part of a UTF-8 character with '?'. */
void xnnd_utf8_repair(char *text);

/* Finds the valid name that a misspelt one is closest to. Set @wanted, and consider each candidate. */
struct xnnd_nearest {
	const char *wanted;
	const char *best; /* NULL if there was no candidate */
	unsigned distance;
};
void xnnd_nearest_consider(struct xnnd_nearest *nearest, const char *candidate);

/* "1.5 MiB", for use within one expression. */
struct xnnd_size_text {
	char text[32];
};
struct xnnd_size_text xnnd_size_text(size_t bytes);
