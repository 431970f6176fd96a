/* naive.h: checks an operator against a function that computes one element of the result by its definition. */
#pragma once

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "tests/support/graphs.h"
#include "tests/support/suite.h"

/* A test whose body runs for each `number` from @first to below @end, in one process: a fork costs more than a case. */
#define TEST_CASES(name, first, end) \
	static void name##_case(int number); \
	START_TEST(name) \
	{ \
		for (int number = first; number < (int)(end); number++) \
			name##_case(number); \
	} \
	END_TEST \
	static void name##_case(int number)

/* A test that @build is refused for each of the array @refusals; see test_assert_refused(). */
#define TEST_REFUSALS(name, build, refusals) \
	TEST_CASES(name, 0, XNND_COUNT(refusals)) \
	{ \
		test_assert_refused(build, &(refusals)[number]); \
	}

/* A position in a tensor. */
struct test_at {
	int64_t i[XNND_MAX_RANK];
};

typedef double test_element_fn(const void *context, const struct xnnd_tensor *in, struct test_at at);

/* A graph that must be refused with a message that contains the words. */
struct test_refusal {
	int number;
	const char *words;
};

/* Some axes are long enough to fill vectors, and some have length 1. */
struct xnnd_shape test_random_shape(uint64_t *seed, int rank, size_t max_count);
struct test_at test_position(const struct xnnd_shape *shape, size_t index);
double test_element(const struct xnnd_tensor *tensor, struct test_at at);
/* Integers from @low to @high. The caller frees the data. */
struct xnnd_tensor test_random_ints(uint64_t *seed, enum xnnd_dtype dtype, const struct xnnd_shape *shape, int low,
				    int high);
/* About what a few roundings of @dtype lose. */
double test_tolerance(enum xnnd_dtype dtype);

/*
 * Runs @graph on each instruction set, unoptimised and on three threads, and asserts that its output has @dtype,
 * @shape and the elements that @fn gives for the graph's context and inputs. Then frees the inputs' data.
 */
void test_assert_naive(struct test_graph *graph, enum xnnd_dtype dtype, const struct xnnd_shape *shape,
		       test_element_fn *fn, double tolerance);
/* Calls @build with the refusal's number for context, and float32[2, 3, 4] and int64[2] of { 0, 9 } for inputs. */
void test_assert_refused(test_graph_fn *build, const struct test_refusal *refusal);
