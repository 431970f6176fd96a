/* unicode.h: text files as Windows saves them. */
#pragma once

#include <stddef.h>

/*
 * A copy of a text file in UTF-8, with a zero after its *@length bytes. A byte-order mark is dropped, and decides
 * whether the file is UTF-16. The caller frees it. NULL if the UTF-16 is broken or memory is out, as errno tells.
 */
char *xnnd_unicode_to_utf8(const char *bytes, size_t size, size_t *length);
