/* suite.h: what every C test suite shares. */
#pragma once

#include <check.h>
#include <stdint.h>

#include "lib/base/error.h"

/* Each test program defines this: it adds its tests to @tests. */
void test_suite(TCase *tests);

/* Fails the test, with the error's message, unless @call returns 0. */
#define assert_ok(call, err) ck_assert_msg((call) == 0, "%s: %s", #call, (err)->message)

/* The next number of a repeatable sequence (SplitMix64). */
static inline uint64_t test_random(uint64_t *seed)
{
	uint64_t z = *seed += 0x9e3779b97f4a7c15;

	z = (z ^ z >> 30) * 0xbf58476d1ce4e5b9;
	z = (z ^ z >> 27) * 0x94d049bb133111eb;
	return z ^ z >> 31;
}

/* An integer from @low to @high, both included. */
static inline int test_between(uint64_t *seed, int low, int high)
{
	return low + (int)(test_random(seed) % (uint64_t)(high - low + 1));
}

/* A float from -1 to 1. */
static inline float test_noise(uint64_t *seed)
{
	return (float)(test_random(seed) >> 40) / (1 << 23) - 1;
}
