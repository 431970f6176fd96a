/* error.h: the words that go with a negative errno. */
#pragma once

#include <errno.h>
#include <stdarg.h>

#include "lib/base/macros.h"

struct xnnd_error {
	char message[2048];
};

/* Each returns @code, so that a failure is one statement. @err may be NULL. Long messages are cut. */
int xnnd_error_set(struct xnnd_error *err, int code, const char *format, ...) XNND_PRINTF(3, 4);
int xnnd_error_setv(struct xnnd_error *err, int code, const char *format, va_list args) XNND_PRINTF(3, 0);
/* Puts "<place>: " before the message. */
int xnnd_error_prefix(struct xnnd_error *err, int code, const char *format, ...) XNND_PRINTF(3, 4);

static inline int xnnd_error_no_memory(struct xnnd_error *err)
{
	xnnd_error_set(err, -ENOMEM, "out of memory");
	return -ENOMEM;
}
