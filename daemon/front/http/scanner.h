/*
 * scanner.h: a cursor over JSON text that builds no tree. cJSON would keep each element of a tensor as a node of 64
 * bytes, and as a double, which loses the low bits of 64-bit integers.
 */
#pragma once

#include "daemon/front/http/number.h"
#include "lib/base/error.h"
#include "lib/base/region.h"

/* Failure is sticky: the first one is worded in @err, and after it every loop ends and every value is empty. */
struct xnnd_scanner {
	const char *start, *pos, *end;
	struct xnnd_region *region; /* for strings */
	struct xnnd_error *err;
	int code; /* 0, -EINVAL or -ENOMEM */
};

/* A member's name. One that is longer than this is left empty. */
struct xnnd_scanner_key {
	char text[32];
};

void xnnd_scanner_fail(struct xnnd_scanner *s, const char *format, ...) XNND_PRINTF(2, 3);
/* The next character that is not white space, which stays unread; 0 at the end. */
char xnnd_scanner_peek(struct xnnd_scanner *s);
/* for (size_t i = 0; xnnd_scanner_element(s, i); i++) reads an array, if the body reads one value. */
bool xnnd_scanner_element(struct xnnd_scanner *s, size_t index);
/* The same for an object. */
bool xnnd_scanner_member(struct xnnd_scanner *s, size_t index, struct xnnd_scanner_key *key);
/* Never NULL. */
const char *xnnd_scanner_string(struct xnnd_scanner *s);
bool xnnd_scanner_bool(struct xnnd_scanner *s);
/* Reads a value into element @index of @data. */
void xnnd_scanner_store(struct xnnd_scanner *s, enum xnnd_dtype dtype, void *data, size_t index);
/* Checks a value, and passes over it. */
void xnnd_scanner_skip(struct xnnd_scanner *s);
/* Fails unless only white space is left. */
void xnnd_scanner_finish(struct xnnd_scanner *s);
