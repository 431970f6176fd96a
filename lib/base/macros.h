/* macros.h: small helpers for every layer. Arguments may be evaluated twice. */
#pragma once

#include <stddef.h>

#define XNND_COUNT(array) (sizeof(array) / sizeof((array)[0]))
#define XNND_MIN(a, b) ((a) < (b) ? (a) : (b))
#define XNND_MAX(a, b) ((a) > (b) ? (a) : (b))
#define XNND_DIV_UP(n, d) (((n) + (d) - 1) / (d))
#define XNND_ROUND_UP(n, d) (XNND_DIV_UP(n, d) * (d))
#define XNND_CONTAINER(pointer, type, member) ((type *)((char *)(pointer) - offsetof(type, member)))
#define XNND_PRINTF(format_index, first) __attribute__((format(printf, format_index, first)))
#define XNND_UNUSED __attribute__((unused))
#define XNND_CACHE_LINE 64
