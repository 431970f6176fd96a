#include "lib/base/unicode.h"

#include <iconv.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>

static bool starts_with(const char *bytes, size_t size, const char *mark)
{
	return size >= strlen(mark) && memcmp(bytes, mark, strlen(mark)) == 0;
}

/* Returns the end of what it wrote, or NULL. */
static char *convert_utf16(const char *bytes, size_t size, char *out, size_t room)
{
	iconv_t converter = iconv_open("UTF-8", "UTF-16");
	char *in = (char *)bytes;

	if (converter == (iconv_t)-1) /* NOLINT(performance-no-int-to-ptr): iconv's own mark of failure */
		return NULL;
	iconv(converter, &in, &size, &out, &room);
	iconv_close(converter);
	return size ? NULL : out;
}

char *xnnd_unicode_to_utf8(const char *bytes, size_t size, size_t *length)
{
	bool is_utf16 = starts_with(bytes, size, "\xff\xfe") || starts_with(bytes, size, "\xfe\xff");
	size_t n_skipped = starts_with(bytes, size, "\xef\xbb\xbf") ? 3 : 0;
	size_t room = is_utf16 ? size / 2 * 3 : size; /* two bytes become at most three */
	char *text = malloc(room + 1);

	if (!text)
		return NULL;

	char *end =
		is_utf16 ? convert_utf16(bytes, size, text, room) : mempcpy(text, bytes + n_skipped, size - n_skipped);

	if (!end) {
		free(text);
		return NULL;
	}
	*end = '\0';
	*length = (size_t)(end - text);
	return text;
}
