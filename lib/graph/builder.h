/*
 * builder.h: makes a graph of core operators, verifying each node and inferring its shape as it is added.
 *
 * Failure is sticky. After one, every call does nothing and returns XNND_NO_VALUE, whose type is XNND_DTYPE_NONE
 * and whose shape is a scalar's. So build freely, and test xnnd_build_ok() only before trusting a shape or data.
 *
 * Equal nodes are made once. Constants are folded lazily: a node whose inputs are all constant stays in the graph,
 * where passes can see it, and is computed only when somebody asks for its data.
 */
#pragma once

#include "lib/base/checkpoint.h"
#include "lib/graph/graph.h"

#define XNND_MAX_NESTING 32

struct xnnd_build_options {
	struct xnnd_pool *pool;
	bool stream;	    /* states are real; otherwise each is its initial value */
	bool sizes_vary;    /* it is a stage whose sizes follow from the data, so the next run's will differ */
	uint32_t n_threads; /* that the plan will run on; 0 counts as 1 */
	size_t max_bytes;   /* of constants computed through this builder; 0 for no limit */
	struct xnnd_checkpoint *checkpoint; /* passed as the work goes on; may be NULL */
};

struct xnnd_builder {
	struct xnnd_graph *graph;
	struct xnnd_build_options options;
	int status;
	struct xnnd_error *err;
	const char *unbounded; /* the label of a loop that only data can end */

	/* private */
	const char *label;
	unsigned depth;
	bool has_deferred;
	bool runs_layers; /* in a later stage, whose constants may follow from a request: layers are not folded */
	uint64_t work;
	size_t folded_bytes;
	struct xnnd_segment *segment; /* of the weights that it has packed, or NULL */
	struct xnnd_build_entry *table;
	uint32_t table_size, table_used;
};

/* Borrows @err until the end. */
void xnnd_builder_init(struct xnnd_builder *b, const struct xnnd_build_options *options, struct xnnd_error *err);
/* Ends the builder and returns its status. If that is 0 and @out is not NULL, the caller takes the graph. */
int xnnd_builder_finish(struct xnnd_builder *b, struct xnnd_graph **out);

static inline bool xnnd_build_ok(const struct xnnd_builder *b)
{
	return b->status == 0;
}

/* Keeps the first failure, with the label of the node being expanded before it. Returns XNND_NO_VALUE. */
uint32_t xnnd_build_fail(struct xnnd_builder *b, int code, const char *format, ...) XNND_PRINTF(3, 4);
void xnnd_build_no_memory(struct xnnd_builder *b);
/* Passes the checkpoint, which may fail the builder. Building nodes does so by itself. Returns xnnd_build_ok(). */
bool xnnd_build_goes_on(struct xnnd_builder *b);
/* Tells the caller of planning that @bytes of weights are about to be allocated. Returns xnnd_build_ok(). */
bool xnnd_build_make_room(struct xnnd_builder *b, size_t bytes);
/* Zeroed memory that lives as long as the graph. After NULL, the builder has failed. */
void *xnnd_build_alloc(struct xnnd_builder *b, size_t count, size_t size);

/* Looking at values. The pointers stay valid as long as the graph. */
const struct xnnd_value *xnnd_build_value(const struct xnnd_builder *b, uint32_t value);

static inline const struct xnnd_shape *xnnd_build_shape(const struct xnnd_builder *b, uint32_t value)
{
	return &xnnd_build_value(b, value)->shape;
}

static inline enum xnnd_dtype xnnd_build_dtype(const struct xnnd_builder *b, uint32_t value)
{
	return xnnd_build_value(b, value)->dtype;
}

static inline int xnnd_build_rank(const struct xnnd_builder *b, uint32_t value)
{
	return xnnd_build_shape(b, value)->rank;
}

static inline size_t xnnd_build_count(const struct xnnd_builder *b, uint32_t value)
{
	return xnnd_shape_count(xnnd_build_shape(b, value));
}

static inline bool xnnd_build_is_constant(const struct xnnd_builder *b, uint32_t value)
{
	return xnnd_build_value(b, value)->is_constant;
}

/* The node that makes @value if its operator is @op, else NULL. */
const struct xnnd_node *xnnd_build_producer(const struct xnnd_builder *b, uint32_t value, const struct xnnd_op *op);
/* An axis of a tensor of @rank, counted from the end if negative. Out of range, it fails and returns 0. */
int xnnd_build_axis(struct xnnd_builder *b, int64_t axis, int rank);

/* Reading constants. Each fails the builder if @value is not one. */
const void *xnnd_build_data(struct xnnd_builder *b, uint32_t value);
/* The same for data that a plan keeps, to read on each run. Weights then lie where the cache can take them. */
const void *xnnd_build_keep(struct xnnd_builder *b, uint32_t value);
/* Returns the number of elements, converted into @out; fails, and returns 0, if there are more than @max. */
size_t xnnd_build_read_ints(struct xnnd_builder *b, uint32_t value, int64_t *out, size_t max);
size_t xnnd_build_read_doubles(struct xnnd_builder *b, uint32_t value, double *out, size_t max);
/* The only element. */
int64_t xnnd_build_read_int(struct xnnd_builder *b, uint32_t value);
double xnnd_build_read_double(struct xnnd_builder *b, uint32_t value);

/* True if @value is a constant of one element, which goes to *out. Never fails for another kind of value. */
bool xnnd_build_match_scalar(struct xnnd_builder *b, uint32_t value, double *out);

/* Making values. */
uint32_t xnnd_build_input(struct xnnd_builder *b, enum xnnd_dtype dtype, const struct xnnd_shape *shape);
void xnnd_build_output(struct xnnd_builder *b, uint32_t value);
/* Copies @data. */
uint32_t xnnd_build_constant(struct xnnd_builder *b, enum xnnd_dtype dtype, const struct xnnd_shape *shape,
			     const void *data);
/* The same for what came with a request. */
uint32_t xnnd_build_given(struct xnnd_builder *b, enum xnnd_dtype dtype, const struct xnnd_shape *shape,
			  const void *data);
uint32_t xnnd_build_scalar(struct xnnd_builder *b, enum xnnd_dtype dtype, double value);
/* A constant of @dtype and @shape from as many integers. */
uint32_t xnnd_build_ints(struct xnnd_builder *b, enum xnnd_dtype dtype, const struct xnnd_shape *shape,
			 const int64_t *values);
/* A stored constant of another graph. If that graph borrowed the data, so does this one. */
uint32_t xnnd_build_adopt(struct xnnd_builder *b, const struct xnnd_value *constant);
/* What @map has for @value of @graph. A stored constant is adopted, and entered there, when it is first asked for. */
uint32_t xnnd_build_mapped(struct xnnd_builder *b, const struct xnnd_graph *graph, uint32_t *map, uint32_t value);
/* A value that is the constant @initial in a stream's first run, and then what _set_state() was last given. */
uint32_t xnnd_build_state(struct xnnd_builder *b, uint32_t initial);
void xnnd_build_set_state(struct xnnd_builder *b, uint32_t state, uint32_t next);

/* Adds a core node, and copies @params. @out receives @n_out values: as many as the operator has. */
void xnnd_build_node(struct xnnd_builder *b, const struct xnnd_op *op, const void *params, const uint32_t *in,
		     uint32_t n_in, uint32_t *out, uint32_t n_out);
/* The same for one output, which it returns. */
uint32_t xnnd_build_op(struct xnnd_builder *b, const struct xnnd_op *op, const void *params, const uint32_t *in,
		       uint32_t n_in);
#define XNND_BUILD(b, op, params, ...) \
	xnnd_build_op(b, op, params, (const uint32_t[]){ __VA_ARGS__ }, \
		      sizeof((const uint32_t[]){ __VA_ARGS__ }) / sizeof(uint32_t))

/*
 * Builds the nodes of the verified @graph that matter, expanding each, with @in for its inputs; sets @out to its
 * outputs. This specialises a model, and takes a branch or calls a function from within an expand hook.
 */
void xnnd_build_inline(struct xnnd_builder *b, const struct xnnd_graph *graph, const uint32_t *in, uint32_t *out);

/* What XNND_OP_WIDENS puts around a node. A narrowing that is widened again is left out. */
extern const struct xnnd_op xnnd_op_implicit_cast;
uint32_t xnnd_build_implicit_cast(struct xnnd_builder *b, uint32_t x, enum xnnd_dtype dtype);

/* For importers: (initial) -> current; and (current, next) -> nothing, at most once for each state. */
extern const struct xnnd_op xnnd_op_read_state, xnnd_op_write_state;
