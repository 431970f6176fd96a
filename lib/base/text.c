#include "lib/base/text.h"

#include <ctype.h>
#include <fcntl.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define MAX_COMPARED 128

/* Fills @text, which has room for @capacity bytes. Returns the size or -errno. */
static ssize_t read_up_to(const char *path, char *text, size_t capacity)
{
	int fd = open(path, O_RDONLY | O_CLOEXEC | O_NOCTTY | O_NONBLOCK); /* a FIFO without a writer reads as empty */
	ssize_t size = 0, n_read = 1;

	if (fd < 0)
		return -errno;
	fcntl(fd, F_SETFL, 0);
	while (n_read > 0 && (size_t)size < capacity) {
		n_read = TEMP_FAILURE_RETRY(read(fd, text + size, capacity - (size_t)size));
		size = n_read < 0 ? -errno : size + n_read;
	}
	close(fd);
	return size;
}

int xnnd_read_text(const char *path, size_t max_size, char **out, size_t *size, struct xnnd_error *err)
{
	char *text = malloc(max_size + 1); /* pages that are never touched cost nothing */

	if (!text)
		return xnnd_error_no_memory(err);

	ssize_t n_read = read_up_to(path, text, max_size + 1);

	if (n_read < 0 || (size_t)n_read > max_size) {
		free(text);
		if (n_read < 0)
			return xnnd_error_set(err, (int)n_read, "%s: %s", path, strerror((int)-n_read));
		return xnnd_error_set(err, -EFBIG, "%s: larger than the limit of %s", path,
				      xnnd_size_text(max_size).text);
	}
	text[n_read] = '\0';

	char *shrunk = realloc(text, (size_t)n_read + 1);

	*out = shrunk ? shrunk : text;
	*size = (size_t)n_read;
	return 0;
}

size_t xnnd_utf8_length(const char *text)
{
	static const uint32_t lowest[] = { [2] = 0x80, [3] = 0x800, [4] = 0x10000 };
	const uint8_t *bytes = (const uint8_t *)text;

	if (bytes[0] < 0x80)
		return 1;
	if (bytes[0] < 0xc0 || bytes[0] >= 0xf8)
		return 0;

	size_t length = bytes[0] < 0xe0 ? 2 : bytes[0] < 0xf0 ? 3 : 4;
	uint32_t code = bytes[0] & (0x7fu >> length);

	for (size_t i = 1; i < length; i++) {
		if ((bytes[i] & 0xc0) != 0x80)
			return 0;
		code = code << 6 | (bytes[i] & 0x3f);
	}
	return code < lowest[length] || code > 0x10ffff || (code >= 0xd800 && code < 0xe000) ? 0 : length;
}

void xnnd_utf8_repair(char *text)
{
	while (*text) {
		size_t length = xnnd_utf8_length(text);

		if (length)
			text += length;
		else
			*text++ = '?';
	}
}

/* Insertions, deletions and changes, ignoring case. */
static unsigned edit_distance(const char *a, const char *b)
{
	size_t n_a = strnlen(a, MAX_COMPARED), n_b = strnlen(b, MAX_COMPARED);
	unsigned row[MAX_COMPARED + 1];

	for (unsigned j = 0; j <= n_b; j++)
		row[j] = j;
	for (size_t i = 0; i < n_a; i++) {
		unsigned diagonal = row[0]++;

		for (size_t j = 0; j < n_b; j++) {
			unsigned changed = diagonal + (tolower((uint8_t)a[i]) != tolower((uint8_t)b[j]));

			diagonal = row[j + 1];
			row[j + 1] = XNND_MIN(changed, XNND_MIN(row[j], diagonal) + 1);
		}
	}
	return row[n_b];
}

void xnnd_nearest_consider(struct xnnd_nearest *nearest, const char *candidate)
{
	unsigned distance = edit_distance(nearest->wanted, candidate);

	if (!nearest->best || distance < nearest->distance) {
		nearest->best = candidate;
		nearest->distance = distance;
	}
}

struct xnnd_size_text xnnd_size_text(size_t bytes)
{
	static const char *const units[] = { "bytes", "KiB", "MiB", "GiB", "TiB" };
	struct xnnd_size_text out;
	double value = (double)bytes;
	size_t unit = 0;

	for (; value >= 1024 && unit + 1 < XNND_COUNT(units); unit++)
		value /= 1024;
	snprintf(out.text, sizeof(out.text), "%.*f %s", unit > 0, value, units[unit]);
	return out;
}
