/* graphs.h: builds a small graph in memory, and runs it through the whole engine. */
#pragma once

#include "lib/graph/builder.h"
#include "lib/kernels/isa.h"
#include "lib/runtime/plan.h"

#define TEST_MAX_PORTS 8

/* Builds a graph's nodes. It is called once for each plan. */
typedef void test_graph_fn(struct xnnd_builder *b, const void *context, const uint32_t *in, uint32_t *out);

struct test_graph {
	test_graph_fn *build;
	const void *context;
	struct xnnd_tensor inputs[TEST_MAX_PORTS]; /* up to the first without a type; the data needs no tail */
	uint32_t n_outputs;			   /* 0 counts as 1 */
	uint32_t n_threads;
	bool unoptimised; /* no optional pass and no XNNPACK: each operator's own kernel */
};

struct test_outcome {
	struct xnnd_tensor outputs[TEST_MAX_PORTS];
	char steps[4096]; /* a line for each step: "xnnpack conv float32[1, 4, 4, 8]" or "kernel ..." */
	struct xnnd_error err;
};

/* A loop that selects each instruction set that the processor has, from the lowest, and ends with the best selected. */
#define TEST_FOR_EACH_ISA \
	for (enum xnnd_isa best_ = xnnd_isa(), isa_ = 0; \
	     (isa_ < XNND_N_ISAS && xnnd_isa_select(isa_)) || !xnnd_isa_select(best_); isa_++)

/* Returns what planning or running returned. Fails the test if a kernel wrote past an output. */
int test_graph_run(const struct test_graph *graph, struct test_outcome *result);
void test_outcome_fini(struct test_outcome *result);
/* Frees the data of @graph's inputs. */
void test_graph_free_inputs(struct test_graph *graph);
/* Fails the test unless @graph runs, and each output is close to its element of @want. */
void test_assert_gives(const struct test_graph *graph, const struct xnnd_tensor *want, double tolerance);
/* Fails the test unless the types and shapes are equal, and each element is within @tolerance * (1 + |want|). */
void test_assert_close(const struct xnnd_tensor *got, const struct xnnd_tensor *want, double tolerance);
/* Runs @graph unoptimised, and optimised on each instruction set, and asserts that they agree. */
void test_assert_optimised_agrees(const struct test_graph *graph, double tolerance);
/* The model behind test_graph_run(), for tests of plans and instances. Borrows @graph. */
struct xnnd_model *test_graph_model(const struct test_graph *graph, const struct xnnd_model_options *options);

/* Floats from -1 to 1, or any integers. The caller frees the data. */
struct xnnd_tensor test_random_tensor(uint64_t *seed, enum xnnd_dtype dtype, const struct xnnd_shape *shape);
/* The same as a constant, always equal for one @seed. */
uint32_t test_build_random(struct xnnd_builder *b, uint64_t seed, enum xnnd_dtype dtype,
			   const struct xnnd_shape *shape);
