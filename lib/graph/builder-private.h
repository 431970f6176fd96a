/* builder-private.h: what the builder's files share. */
#pragma once

#include "lib/graph/builder.h"

/* Bounds the time that one builder may take, in rough arithmetic operations. Only the fuzzer changes it. */
extern uint64_t xnnd_max_build_work;

/* Each returns xnnd_build_ok(). The first turns a failure of the graph into one of the builder. */
bool xnnd_builder_check_graph(struct xnnd_builder *b);
bool xnnd_builder_spend(struct xnnd_builder *b, uint64_t work);
/* A value that no node makes, once its type and shape are checked. */
uint32_t xnnd_builder_add_value(struct xnnd_builder *b, enum xnnd_dtype dtype, const struct xnnd_shape *shape);
uint32_t xnnd_builder_add_pending(struct xnnd_builder *b);
/* Counts @bytes of new constants, and allocates them for the pool. After NULL, the builder has failed. */
void *xnnd_builder_alloc_constant(struct xnnd_builder *b, size_t bytes, bool is_cached);
/* Takes @data, and makes it that of @value. */
bool xnnd_builder_store(struct xnnd_builder *b, struct xnnd_value *value, void *data);
/* True if @value has its data, perhaps because the pool had it. */
bool xnnd_builder_recall(struct xnnd_builder *b, struct xnnd_value *value);

/* The marker whose input is the list that @value is the rows of, or NULL. */
const struct xnnd_node *xnnd_builder_rows_node(const struct xnnd_builder *b, uint32_t value);

/* The table of what has been built: a hash leads to a stored constant, or to a node's first output. */
uint32_t xnnd_builder_look_up(const struct xnnd_builder *b, uint64_t hash);
void xnnd_builder_remember(struct xnnd_builder *b, uint64_t hash, uint32_t value);
