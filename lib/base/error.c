#include "lib/base/error.h"

#include <stdio.h>

int xnnd_error_setv(struct xnnd_error *err, int code, const char *format, va_list args)
{
	if (err)
		vsnprintf(err->message, sizeof(err->message), format, args);
	return code;
}

int xnnd_error_set(struct xnnd_error *err, int code, const char *format, ...)
{
	va_list args;

	va_start(args, format);
	xnnd_error_setv(err, code, format, args);
	va_end(args);
	return code;
}

int xnnd_error_prefix(struct xnnd_error *err, int code, const char *format, ...)
{
	if (!err)
		return code;

	struct xnnd_error place, cause = *err;
	va_list args;

	va_start(args, format);
	xnnd_error_setv(&place, code, format, args);
	va_end(args);
	return xnnd_error_set(err, code, "%s: %s", place.message, cause.message);
}
