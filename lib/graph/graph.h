/*
 * graph.h: the one graph representation: values, and nodes in the order that they run, joined by ids.
 *
 * An importer fills a graph with its format's operators, and shapes may be open. Specialising it through a builder
 * (builder.h) gives a graph of core operators and concrete shapes, which is what passes and plans work on.
 */
#pragma once

#include "lib/graph/op.h"
#include "lib/graph/pool.h"

#define XNND_NO_VALUE 0 /* an absent operand. It has an entry, so looking it up is safe. */
#define XNND_MAX_NODES 200000
#define XNND_MAX_VALUES (4 * XNND_MAX_NODES)

/* What a constant is worked out from. It has the last of these that any of its operands has. */
enum xnnd_origin {
	XNND_FROM_SHAPES,  /* and a few numbers: it is cheap, and differs from plan to plan */
	XNND_FROM_WEIGHTS, /* only these are kept in the cache */
	XNND_FROM_REQUEST, /* a client's data, which are never written to disk */
};

struct xnnd_value {
	enum xnnd_dtype dtype;
	struct xnnd_shape shape;
	const struct xnnd_node *producer; /* NULL for an input, a state or a stored constant */
	/* It depends on no input. Its data may not have been computed yet: see xnnd_build_data(). */
	bool is_constant;
	bool is_pending; /* a later stage makes it: see later.h */
	enum xnnd_origin origin;
	uint64_t key;		/* of a constant: equal keys mean equal bytes. Secret, as in hash.h. */
	const void *data;	/* aligned to its element, with a readable tail */
	struct xnnd_blob *blob; /* the reference that keeps data alive; NULL if it is borrowed */
};

/* How a node of an imported graph depends on an input. */
enum xnnd_use {
	XNND_USE_DATA,
	XNND_USE_STEERS,  /* expand reads its elements, so unless it is constant the node waits for a later stage */
	XNND_USE_SHAPE,	  /* only its shape and type matter */
	XNND_USE_DECIDES, /* data, from which the node works out a size or a branch */
};

struct xnnd_node {
	const struct xnnd_op *op;
	const void *params;
	const uint32_t *inputs, *outputs;
	uint32_t n_inputs, n_outputs;
	const uint8_t *uses; /* an enum xnnd_use per input; NULL if all are data */
	const char *label;   /* where it is in the file, for messages: "node 12 (Conv)" */
	uint32_t index;
};

/* A value that a stream carries from one run to the next. */
struct xnnd_graph_state {
	uint32_t current, next, initial;
};

struct xnnd_id_list {
	uint32_t *ids;
	uint32_t n, capacity;
};

struct xnnd_graph {
	struct xnnd_region region; /* importers keep parameters and names here too */
	struct xnnd_value **values;
	struct xnnd_node **nodes;
	uint32_t n_values, n_nodes, value_capacity, node_capacity;
	struct xnnd_id_list inputs, outputs;
	struct xnnd_graph_state *states;
	uint32_t n_states, state_capacity;
	struct xnnd_graph *children, *sibling;
	struct xnnd_store *store; /* of the files that an imported graph's constants lie in; may be NULL */
	/* Sticky, so that an importer can add freely and ask xnnd_graph_verify() once. 0, -ENOMEM or -E2BIG. */
	int status;
};

/* NULL if memory is out. With a @parent, it is a branch or a function body, and is freed with that parent. */
struct xnnd_graph *xnnd_graph_new(struct xnnd_graph *parent);
void xnnd_graph_free(struct xnnd_graph *graph);

/* These return XNND_NO_VALUE after a failure. @shape may be open, or NULL if nothing is known. */
uint32_t xnnd_graph_add_value(struct xnnd_graph *graph, enum xnnd_dtype dtype, const struct xnnd_shape *shape);
/*
 * Borrows @data, which outlives the graph, holds the whole tensor and has a readable tail (as a source's files do).
 * Data that is not aligned is copied. @shape must be valid.
 */
uint32_t xnnd_graph_add_constant(struct xnnd_graph *graph, enum xnnd_dtype dtype, const struct xnnd_shape *shape,
				 const void *data);
/* Zeroed memory for a tensor that lives as long as the graph: fill it, then add it as a constant. NULL on failure. */
void *xnnd_graph_alloc_tensor(struct xnnd_graph *graph, enum xnnd_dtype dtype, const struct xnnd_shape *shape);
/* Copies @node with its inputs, outputs and uses. Borrows its params and label. NULL after a failure. */
const struct xnnd_node *xnnd_graph_add_node(struct xnnd_graph *graph, const struct xnnd_node *node);
void xnnd_graph_add_input(struct xnnd_graph *graph, uint32_t value);
void xnnd_graph_add_output(struct xnnd_graph *graph, uint32_t value);
void xnnd_graph_add_state(struct xnnd_graph *graph, struct xnnd_graph_state state);

/*
 * Reports the sticky status, then checks an imported graph's structure: ids in range, operand counts, and each value
 * made once, before it is read. An output of a node may be XNND_NO_VALUE. Returns 0, -EBADMSG, -ENOTSUP or -ENOMEM.
 */
int xnnd_graph_verify(const struct xnnd_graph *graph, struct xnnd_error *err);

/*
 * For a verified graph: how many times each value is read by a node that matters, a result or a state.
 * The caller frees the array; NULL if memory is out.
 */
uint32_t *xnnd_graph_count_reads(const struct xnnd_graph *graph);
bool xnnd_node_is_live(const struct xnnd_node *node, const uint32_t *reads);

/* How a loop feeds a graph's outputs back. */
struct xnnd_feedback {
	bool has_condition; /* output 0 decides whether the loop goes on */
	/* The first @n_carried outputs are the next turn's inputs from @first_carried on. */
	uint32_t first_carried, n_carried;
};

/*
 * For a verified graph: sets @uses[i] to XNND_USE_DECIDES if a size or a branch follows from input i, and leaves the
 * others as they are. @feedback may be NULL. Returns 0 or -ENOMEM.
 */
int xnnd_graph_find_uses(const struct xnnd_graph *graph, const struct xnnd_feedback *feedback, uint8_t *uses);

/* Gives up a constant's data. One that a node makes can be computed again. */
void xnnd_value_drop_data(struct xnnd_value *value);
/* The key of a stored constant. */
uint64_t xnnd_constant_key(enum xnnd_dtype dtype, const struct xnnd_shape *shape, const void *data);

/*
 * Describes a core node for its operator's hooks, with the data of those constants that have it.
 * @region holds the types. False if memory is out.
 */
bool xnnd_node_describe(const struct xnnd_graph *graph, const struct xnnd_node *node, uint32_t n_threads,
			struct xnnd_region *region, struct xnnd_call *call);
uint64_t xnnd_call_flops(const struct xnnd_op *op, const struct xnnd_call *call);
