/* random.h: random numbers. Each node that runs takes the next sequence of its run's struct xnnd_draw. */
#pragma once

#include "lib/graph/builder.h"

/* A node's own seed, which takes the place of the run's. Zeroed, there is none. */
struct xnnd_seed {
	uint64_t is_given, value;
};

/* These two give any float type. Uniform numbers lie from @low up to, but without, @high. */
uint32_t xnnd_build_uniform(struct xnnd_builder *b, enum xnnd_dtype dtype, const struct xnnd_shape *shape, double low,
			    double high, struct xnnd_seed seed);
uint32_t xnnd_build_normal(struct xnnd_builder *b, enum xnnd_dtype dtype, const struct xnnd_shape *shape, double mean,
			   double deviation, struct xnnd_seed seed);
/* Positive float32 numbers of mean 1. */
uint32_t xnnd_build_exponential(struct xnnd_builder *b, const struct xnnd_shape *shape, struct xnnd_seed seed);
/* Booleans of @shape, each true with its @probability, which broadcasts to that. */
uint32_t xnnd_build_bernoulli(struct xnnd_builder *b, uint32_t probability, const struct xnnd_shape *shape,
			      struct xnnd_seed seed);
/* Zeroes each element with the probability @ratio, and scales the rest up. @out receives that, and which were kept. */
void xnnd_build_dropout(struct xnnd_builder *b, uint32_t x, double ratio, struct xnnd_seed seed, uint32_t out[2]);
/* For each row of @weights [rows, classes], @n_samples int64 classes, drawn with replacement in proportion to them. */
uint32_t xnnd_build_multinomial(struct xnnd_builder *b, uint32_t weights, int64_t n_samples, struct xnnd_seed seed);
