/* operator.h: how a TFLite operator is described. Each family's file has a table of them; a new one is a row there. */
#pragma once

#include "lib/import/composite.h"
#include "lib/import/flatbuffer.h"
#include "lib/ops/quantize.h"
#include "lib/ops/window.h"

#define TFL_ANY UINT16_MAX /* inputs or outputs */
#define TFL_MAX_OPTIONS 8
#define TFL_ALL_TYPES UINT64_MAX
#define TFL_BIT(i) (UINT64_C(1) << (i))

struct tfl_scope;
struct tfl_step;

struct tfl_quantization {
	const struct xnnd_value *scales, *zero_points; /* NULL if it is not quantised; NULL if all are zero */
	struct xnnd_quant_params params;
	float scale; /* if there is only one; else 0 */
	int32_t zero_point;
};

/* What the file declares. A complex tensor is a float one with a last axis of 2. */
struct tfl_tensor {
	const char *name;
	enum xnnd_dtype dtype;
	struct xnnd_shape shape, default_shape; /* the second has no open dimensions */
	bool is_complex, is_variable, is_resource;
	const void *data; /* dense, a byte or more to each element; NULL if it has none */
	struct tfl_quantization quantization;
};

enum tfl_padding {
	TFL_SAME,
	TFL_VALID
};

enum tfl_activation {
	TFL_NO_ACTIVATION,
	TFL_RELU,
	TFL_RELU_N1_TO_1,
	TFL_RELU6,
	TFL_TANH
};

/* The options of all operators. Spatial ones end with the width, so that two axes use the last two entries. */
struct tfl_options {
	int32_t activation; /* applied to output 0 once the operator has expanded */
	int32_t cell_activation, time_major, merge_outputs;
	int32_t padding, stride[XNND_MAX_SPATIAL], dilation[XNND_MAX_SPATIAL], size[XNND_MAX_SPATIAL];
	int32_t axis, batch_axis, count, keep_dims, mode, exclusive, reverse, transposed[2];
	int32_t begin_mask, end_mask, ellipsis_mask, new_axis_mask, shrink_mask, end_is_offset;
	int32_t align_corners, half_pixel, subgraphs[2];
	float alpha, beta, bias, min, max, cell_clip, projection_clip;
	struct tfl_list {
		const uint8_t *data; /* 32-bit elements at any alignment; NULL if it is absent */
		uint32_t n;
	} list;
};

enum tfl_option_kind {
	TFL_OPTION_UNKNOWN, /* refused if it is present */
	TFL_OPTION_IMPLIED, /* it repeats what the tensors say, or only tells a kernel how to round */
	TFL_OPTION_INT,
	TFL_OPTION_FLOAT,
	TFL_OPTION_BOOL,
	TFL_OPTION_ENUM, /* a byte, refused above `most` */
	TFL_OPTION_LIST,
};

struct tfl_option {
	enum tfl_option_kind kind;
	const char *name;
	size_t offset; /* in struct tfl_options */
	int32_t fallback, most;
};

#define TFL_OPTION(kind, member, fallback, most) { kind, #member, offsetof(struct tfl_options, member), fallback, most }
#define TFL_INT(member) TFL_OPTION(TFL_OPTION_INT, member, 0, 0)
#define TFL_FLOAT(member) TFL_OPTION(TFL_OPTION_FLOAT, member, 0, 0)
#define TFL_BOOL(member) TFL_OPTION(TFL_OPTION_BOOL, member, 0, 0)
#define TFL_ENUM(member, most) TFL_OPTION(TFL_OPTION_ENUM, member, 0, most)
#define TFL_LIST TFL_OPTION(TFL_OPTION_LIST, list, 0, 0)
#define TFL_ACTIVATION TFL_ENUM(activation, TFL_RELU6)
#define TFL_IMPLIED { .kind = TFL_OPTION_IMPLIED }
#define TFL_ONLY_ZERO(option) { .kind = TFL_OPTION_ENUM, .name = (option) }

/* A table of the schema: its number in the options union, and its fields in order. */
struct tfl_layout {
	unsigned type;
	struct tfl_option fields[TFL_MAX_OPTIONS];
};

#define TFL_SECOND_UNION 256 /* added to a number in BuiltinOptions2 */
#define TFL_LAYOUT(type, ...) (&(const struct tfl_layout){ type, { __VA_ARGS__ } })

/* What an operator's expand function sees of quantised and complex tensors. */
enum tfl_treatment {
	TFL_REAL,     /* real values: inputs are dequantised before it, and outputs are quantised after it */
	TFL_ORDERED,  /* the stored integers if all are quantised alike, else real values */
	TFL_WEIGHTED, /* it dequantises inputs itself, and makes real values */
	TFL_MOVES,    /* the stored elements; it runs once for the real and once for the imaginary parts */
	TFL_STORED,   /* the stored elements */
};

/* An operator in a file: the parameters of its node. */
struct tfl_node {
	const struct tfl_operator *op;
	struct tfl_options options;
	const struct tfl_tensor **inputs, **outputs; /* no entry is NULL */
	uint32_t n_inputs, n_outputs;
	const void *extra; /* from its import function */
};

struct tfl_call {
	struct xnnd_builder *b;
	const struct tfl_node *node;
	const struct tfl_options *options;
	const uint32_t *in; /* max_inputs of them, unless that is TFL_ANY */
	uint32_t *out;
	const struct xnnd_window *window; /* if not NULL, a convolution uses it in place of its own */
};

struct tfl_operator {
	const char *name;
	void (*expand)(const struct tfl_call *c);
	uint16_t min_inputs, max_inputs; /* the first min_inputs must be present */
	enum tfl_treatment treatment;
	int variant;	    /* for an expand function that several operators share */
	uint16_t n_outputs; /* 0 counts as 1 */
	bool takes_complex; /* with its last axis */
	/* A bit for each type whose inputs LiteRT reads with the output's scale and zero point, whatever their own. */
	uint64_t ignores_scales;
	/* A bit for each input: expand reads its elements; works out a size from them; needs only its shape. */
	uint64_t steers, decides, by_shape;
	uint64_t states; /* Likewise for variables to update. Their new values are outputs, after the file's own. */
	const struct tfl_layout *layout;
	/* Optional: runs at import in place of xnnd_tfl_add_node(), which it may call. Returns 0 or -errno. */
	int (*import)(struct tfl_scope *scope, struct tfl_step *step);
};

/* The start of a row. */
#define TFL_OPERATOR(op_name, function, least, most) \
	.name = (op_name), .expand = (function), .min_inputs = (least), .max_inputs = (most)

/* Each ends with a row without a name. A custom operator's name starts with "CUSTOM:". */
extern const struct tfl_operator xnnd_tfl_control[], xnnd_tfl_convolution[], xnnd_tfl_counted[], xnnd_tfl_detection[],
	xnnd_tfl_dilation[], xnnd_tfl_elementwise[], xnnd_tfl_index[], xnnd_tfl_matmul[], xnnd_tfl_movement[],
	xnnd_tfl_random[], xnnd_tfl_recurrent[], xnnd_tfl_reduction[], xnnd_tfl_resampling[], xnnd_tfl_shapes[],
	xnnd_tfl_signal[], xnnd_tfl_variables[];

/* NULL if there is none. */
const char *xnnd_tfl_builtin_name(int32_t code);
const struct tfl_operator *xnnd_tfl_find_operator(const char *name);
void xnnd_tfl_list_operators(void (*visit)(const char *name, void *context), void *context);

/* The operator of every node whose parameters are a struct tfl_node. */
extern const struct xnnd_op xnnd_tfl_op;
/* Expands @c's node, with the treatment of its tensors and its fused activation. */
void xnnd_tfl_expand(const struct tfl_call *c);

/* For expand functions. All of these fail through the builder. */

bool xnnd_tfl_is_quantized(const struct tfl_tensor *tensor);
bool xnnd_tfl_same_quantization(const struct tfl_tensor *a, const struct tfl_tensor *b);
/* Between the stored and the real values of @tensor. They return @x if it has no scale. */
uint32_t xnnd_tfl_dequantize(struct xnnd_builder *b, const struct tfl_tensor *tensor, uint32_t x);
uint32_t xnnd_tfl_quantize(struct xnnd_builder *b, const struct tfl_tensor *tensor, uint32_t x);
/* Whether input @weights is quantised while input @x is not. */
bool xnnd_tfl_is_hybrid(const struct tfl_call *c, uint32_t x, uint32_t weights);
/* The real values of input @weights, which multiplies input @x, after an optional transposition. */
uint32_t xnnd_tfl_weights(const struct tfl_call *c, uint32_t x, uint32_t weights, const int *perm);
/* The real values of the optional input @bias, which is added to products of inputs @x and @weights. */
uint32_t xnnd_tfl_bias(const struct tfl_call *c, uint32_t x, uint32_t weights, uint32_t bias);
uint32_t xnnd_tfl_activate(struct xnnd_builder *b, enum tfl_activation activation, uint32_t x);

/* Reads an input that steers. Numbers saturate at XNND_MAX_ELEMENTS either way, so two can be multiplied. */
int xnnd_tfl_read_list(const struct tfl_call *c, uint32_t input, int64_t *out, int max);
bool xnnd_tfl_read_exactly(const struct tfl_call *c, uint32_t input, int64_t *out, int n);
int64_t xnnd_tfl_read_int(const struct tfl_call *c, uint32_t input);
struct xnnd_shape xnnd_tfl_read_shape(const struct tfl_call *c, uint32_t input);
/* A list of axes of input 0, as a mask. A scalar has none, whatever the list says. */
uint32_t xnnd_tfl_read_axes(const struct tfl_call *c, uint32_t input);
/* The list among the options. */
int xnnd_tfl_option_list(const struct tfl_call *c, int64_t out[XNND_MAX_RANK]);
/* The shape of an input, or NULL unless its rank is from @least to @most. */
const struct xnnd_shape *xnnd_tfl_input_shape(const struct tfl_call *c, uint32_t input, int least, int most);

/* The window of a CONV_2D or DEPTHWISE_CONV_2D whose input and weights have four axes. */
struct xnnd_window xnnd_tfl_conv_window(const struct tfl_call *c);
/* Pads with @c's output's zero point, or with @value if there is one. @amounts has two entries for each axis. */
uint32_t xnnd_tfl_pad(const struct tfl_call *c, uint32_t x, const int64_t *amounts, int mode, uint32_t value);
