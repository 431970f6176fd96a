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

/* Which sanitizer is on, as GCC and clang each say it. */
#ifdef __has_feature
#define XNND_HAS_FEATURE(name) __has_feature(name)
#else
#define XNND_HAS_FEATURE(name) 0
#endif
#if defined(__SANITIZE_THREAD__) || XNND_HAS_FEATURE(thread_sanitizer)
#define XNND_TSAN 1
#endif
#if defined(XNND_TSAN) || defined(__SANITIZE_ADDRESS__) || XNND_HAS_FEATURE(address_sanitizer)
#define XNND_SANITIZED 1
#endif
