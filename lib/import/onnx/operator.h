/*
 * operator.h: ONNX's operators. Each is a function that builds core operators, and a row in its family's table.
 *
 * A row lists every input and attribute that the function honours. The importer refuses a node with any other.
 */
#pragma once

#include "lib/import/composite.h"
#include "lib/import/onnx/types.h"
#include "lib/ops/movement.h"

#define ONNX_LAST_OPSET 27
#define ONNX_MIN_OPERANDS 16

/* A branch, or a loop's body. Its inputs are the declared ones, then the values that it captures. */
struct onnx_body {
	const struct xnnd_graph *graph;
	const uint8_t *kinds;		    /* an enum onnx_kind for each output */
	uint32_t first_capture, n_captures; /* among the node's inputs */
};

struct onnx_attribute {
	const char *name;
	int64_t integer; /* of a string, its position among the row's choices */
	float real;
	const char *text;
	size_t count;
	const int64_t *integers; /* of strings, their positions */
	const float *reals;
	const struct xnnd_value *tensor;
	struct onnx_body body;
};

/* The parameters of an imported node. */
struct onnx_node {
	const struct onnx_operator *op;
	int opset;
	const struct onnx_attribute *attributes;
	const struct onnx_traits *operands;
	uint32_t n_attributes, n_operands, n_results;
};

/* A node being expanded. Both arrays have at least ONNX_MIN_OPERANDS entries; absent inputs are XNND_NO_VALUE. */
struct onnx_call {
	const struct onnx_node *node;
	const uint32_t *in;
	uint32_t *out;
	const uint32_t *wanted; /* the node's own outputs */
	int code;		/* the row's */
};

/* Returns output 0, and stores any others in c->out. */
typedef uint32_t onnx_build_fn(struct xnnd_builder *b, const struct onnx_call *c);

struct onnx_operator {
	const char *name; /* after "domain::", unless that is the default one */
	/*
	 * A letter for each input: d is data; s steers (its elements are read); from c, the function works
	 * out a size or a branch; of h, only shape and type matter;
	 * n is data that may be narrow integers; q is a sequence, and Q one of which only the length matters; a is
	 * anything; x is refused. Those after '|' are optional, and '*' repeats the last.
	 */
	const char *inputs;
	onnx_build_fn *build;
	/*
	 * "name:letter", apart by spaces: i, f, s, t or g for an integer, float, string, tensor or graph; I, F or S for
	 * a list; T for an element type, and Q for one that may be narrow. Then '!' if it is required, and "=a|b" if
	 * only those values are supported.
	 */
	const char *attributes;
	int code;	    /* tells apart the rows that share a function */
	uint32_t n_outputs; /* at most; 0 counts as 1 */
	int since;	    /* the first opset, if earlier ones meant something else */
	/* Optional: the kind of output @index, if it may be other than a plain tensor. */
	enum onnx_kind (*kind)(const struct onnx_node *node, uint32_t index);
	/* Optional, at import: checks the node further, and may change @uses. Returns 0 or -errno. */
	int (*check)(const struct onnx_node *node, uint8_t *uses, struct xnnd_error *err);
};

/* The columns that every row has. Others follow by name. */
#define ONNX_ROW(row_name, row_inputs, function, row_attributes) \
	.name = (row_name), .inputs = (row_inputs), .build = (function), .attributes = (row_attributes)
#define ONNX_CONTRIB(name, inputs, function, attributes) ONNX_ROW("com.microsoft::" name, inputs, function, attributes)

/* Each table ends with a row that has no name. */
extern const struct onnx_operator onnx_attention_operators[], onnx_blockwise_operators[], onnx_control_operators[],
	onnx_conv_operators[], onnx_counted_operators[], onnx_einsum_operators[], onnx_elementwise_operators[],
	onnx_generator_operators[], onnx_grid_operators[], onnx_index_operators[], onnx_loss_operators[],
	onnx_matmul_operators[], onnx_movement_operators[], onnx_norm_operators[], onnx_pool_operators[],
	onnx_quantized_operators[], onnx_random_operators[], onnx_recurrent_operators[], onnx_reduce_operators[],
	onnx_resize_operators[], onnx_sequence_operators[], onnx_shape_operators[], onnx_signal_operators[];

/* The operator of every imported node. Its parameters are a struct onnx_node. */
extern const struct xnnd_op onnx_op;

const struct onnx_operator *onnx_find_operator(const char *name);
void onnx_list_operators(void (*visit)(const char *name, void *context), void *context);

/* Attributes. The getters return @fallback for an absent one. */
const struct onnx_attribute *onnx_attribute(const struct onnx_node *node, const char *name);
int64_t onnx_int(const struct onnx_call *c, const char *name, int64_t fallback);
float onnx_float(const struct onnx_call *c, const char *name, float fallback);
enum xnnd_dtype onnx_dtype(const struct onnx_call *c, const char *name, enum xnnd_dtype fallback);
/* An integer from 1 to XNND_MAX_ELEMENTS. Otherwise it fails, and returns 1. */
int64_t onnx_positive(struct xnnd_builder *b, const struct onnx_call *c, const char *name, int64_t fallback);
/* The attribute "axis", as an axis of input 0. */
int onnx_axis(struct xnnd_builder *b, const struct onnx_call *c, int64_t fallback);

struct onnx_list {
	int n;
	bool given;
	int64_t at[2 * XNND_MAX_RANK];
};

/* The integers of attribute @name or of the constant @value, whichever is there. Either may be NULL or absent. */
struct onnx_list onnx_list(struct xnnd_builder *b, const struct onnx_call *c, const char *name, uint32_t value);
/* Makes @axes distinct axes of a tensor of @rank; all of them, if none were given. Returns a bit for each. */
uint32_t onnx_resolve_axes(struct xnnd_builder *b, struct onnx_list *axes, int rank);

/* Fails the builder with -EINVAL unless @condition holds. True if all is still well. */
#define ONNX_REQUIRE(b, condition, ...) \
	((condition) ? xnnd_build_ok(b) : (xnnd_build_fail(b, -EINVAL, __VA_ARGS__), false))
bool onnx_require_rank(struct xnnd_builder *b, uint32_t x, int least, int most);
bool onnx_wants(const struct onnx_call *c, uint32_t output);

/* The length of an axis, counted from the end if negative. */
int64_t onnx_dim(struct xnnd_builder *b, uint32_t x, int axis);
/* The constant @value as a shape, whose lengths are not negative. */
struct xnnd_shape onnx_read_shape(struct xnnd_builder *b, uint32_t value);
/* Merges the axes before @axis into one, and the others into a second. */
uint32_t onnx_flatten(struct xnnd_builder *b, uint32_t x, int axis);
/* Widens 16-bit floats to float32, for steps that would overflow or round in them. */
uint32_t onnx_widen(struct xnnd_builder *b, uint32_t x);

#define ONNX_RESHAPE(b, x, ...) xnnd_build_reshape(b, x, &XNND_SHAPE(__VA_ARGS__))
#define ONNX_TRANSPOSE(b, x, ...) xnnd_build_transpose(b, x, (const int[XNND_MAX_RANK]){ __VA_ARGS__ })
