/* operators.c: the schema's names for operators, and the families that implement them. */
#include "lib/import/tflite/operator.h"

/* clang-format off */
static const char *const builtin_names[] = {
	[0] = "ADD", "AVERAGE_POOL_2D", "CONCATENATION",
	[3] = "CONV_2D", "DEPTHWISE_CONV_2D", "DEPTH_TO_SPACE",
	[6] = "DEQUANTIZE", "EMBEDDING_LOOKUP", "FLOOR",
	[9] = "FULLY_CONNECTED", "HASHTABLE_LOOKUP", "L2_NORMALIZATION",
	[12] = "L2_POOL_2D", "LOCAL_RESPONSE_NORMALIZATION", "LOGISTIC",
	[15] = "LSH_PROJECTION", "LSTM", "MAX_POOL_2D",
	[18] = "MUL", "RELU", "RELU_N1_TO_1",
	[21] = "RELU6", "RESHAPE", "RESIZE_BILINEAR",
	[24] = "RNN", "SOFTMAX", "SPACE_TO_DEPTH",
	[27] = "SVDF", "TANH", "CONCAT_EMBEDDINGS",
	[30] = "SKIP_GRAM", "CALL", "CUSTOM",
	[33] = "EMBEDDING_LOOKUP_SPARSE", "PAD", "UNIDIRECTIONAL_SEQUENCE_RNN",
	[36] = "GATHER", "BATCH_TO_SPACE_ND", "SPACE_TO_BATCH_ND",
	[39] = "TRANSPOSE", "MEAN", "SUB",
	[42] = "DIV", "SQUEEZE", "UNIDIRECTIONAL_SEQUENCE_LSTM",
	[45] = "STRIDED_SLICE", "BIDIRECTIONAL_SEQUENCE_RNN", "EXP",
	[48] = "TOPK_V2", "SPLIT", "LOG_SOFTMAX",
	[51] = "DELEGATE", "BIDIRECTIONAL_SEQUENCE_LSTM", "CAST",
	[54] = "PRELU", "MAXIMUM", "ARG_MAX",
	[57] = "MINIMUM", "LESS", "NEG",
	[60] = "PADV2", "GREATER", "GREATER_EQUAL",
	[63] = "LESS_EQUAL", "SELECT", "SLICE",
	[66] = "SIN", "TRANSPOSE_CONV", "SPARSE_TO_DENSE",
	[69] = "TILE", "EXPAND_DIMS", "EQUAL",
	[72] = "NOT_EQUAL", "LOG", "SUM",
	[75] = "SQRT", "RSQRT", "SHAPE",
	[78] = "POW", "ARG_MIN", "FAKE_QUANT",
	[81] = "REDUCE_PROD", "REDUCE_MAX", "PACK",
	[84] = "LOGICAL_OR", "ONE_HOT", "LOGICAL_AND",
	[87] = "LOGICAL_NOT", "UNPACK", "REDUCE_MIN",
	[90] = "FLOOR_DIV", "REDUCE_ANY", "SQUARE",
	[93] = "ZEROS_LIKE", "FILL", "FLOOR_MOD",
	[96] = "RANGE", "RESIZE_NEAREST_NEIGHBOR", "LEAKY_RELU",
	[99] = "SQUARED_DIFFERENCE", "MIRROR_PAD", "ABS",
	[102] = "SPLIT_V", "UNIQUE", "CEIL",
	[105] = "REVERSE_V2", "ADD_N", "GATHER_ND",
	[108] = "COS", "WHERE", "RANK",
	[111] = "ELU", "REVERSE_SEQUENCE", "MATRIX_DIAG",
	[114] = "QUANTIZE", "MATRIX_SET_DIAG", "ROUND",
	[117] = "HARD_SWISH", "IF", "WHILE",
	[120] = "NON_MAX_SUPPRESSION_V4", "NON_MAX_SUPPRESSION_V5", "SCATTER_ND",
	[123] = "SELECT_V2", "DENSIFY", "SEGMENT_SUM",
	[126] = "BATCH_MATMUL", "PLACEHOLDER_FOR_GREATER_OP_CODES", "CUMSUM",
	[129] = "CALL_ONCE", "BROADCAST_TO", "RFFT2D",
	[132] = "CONV_3D", "IMAG", "REAL",
	[135] = "COMPLEX_ABS", "HASHTABLE", "HASHTABLE_FIND",
	[138] = "HASHTABLE_IMPORT", "HASHTABLE_SIZE", "REDUCE_ALL",
	[141] = "CONV_3D_TRANSPOSE", "VAR_HANDLE", "READ_VARIABLE",
	[144] = "ASSIGN_VARIABLE", "BROADCAST_ARGS", "RANDOM_STANDARD_NORMAL",
	[147] = "BUCKETIZE", "RANDOM_UNIFORM", "MULTINOMIAL",
	[150] = "GELU", "DYNAMIC_UPDATE_SLICE", "RELU_0_TO_1",
	[153] = "UNSORTED_SEGMENT_PROD", "UNSORTED_SEGMENT_MAX", "UNSORTED_SEGMENT_SUM",
	[156] = "ATAN2", "UNSORTED_SEGMENT_MIN", "SIGN",
	[159] = "BITCAST", "BITWISE_XOR", "RIGHT_SHIFT",
	[162] = "STABLEHLO_LOGISTIC", "STABLEHLO_ADD", "STABLEHLO_DIVIDE",
	[165] = "STABLEHLO_MULTIPLY", "STABLEHLO_MAXIMUM", "STABLEHLO_RESHAPE",
	[168] = "STABLEHLO_CLAMP", "STABLEHLO_CONCATENATE", "STABLEHLO_BROADCAST_IN_DIM",
	[171] = "STABLEHLO_CONVOLUTION", "STABLEHLO_SLICE", "STABLEHLO_CUSTOM_CALL",
	[174] = "STABLEHLO_REDUCE", "STABLEHLO_ABS", "STABLEHLO_AND",
	[177] = "STABLEHLO_COSINE", "STABLEHLO_EXPONENTIAL", "STABLEHLO_FLOOR",
	[180] = "STABLEHLO_LOG", "STABLEHLO_MINIMUM", "STABLEHLO_NEGATE",
	[183] = "STABLEHLO_OR", "STABLEHLO_POWER", "STABLEHLO_REMAINDER",
	[186] = "STABLEHLO_RSQRT", "STABLEHLO_SELECT", "STABLEHLO_SUBTRACT",
	[189] = "STABLEHLO_TANH", "STABLEHLO_SCATTER", "STABLEHLO_COMPARE",
	[192] = "STABLEHLO_CONVERT", "STABLEHLO_DYNAMIC_SLICE", "STABLEHLO_DYNAMIC_UPDATE_SLICE",
	[195] = "STABLEHLO_PAD", "STABLEHLO_IOTA", "STABLEHLO_DOT_GENERAL",
	[198] = "STABLEHLO_REDUCE_WINDOW", "STABLEHLO_SORT", "STABLEHLO_WHILE",
	[201] = "STABLEHLO_GATHER", "STABLEHLO_TRANSPOSE", "DILATE",
	[204] = "STABLEHLO_RNG_BIT_GENERATOR", "REDUCE_WINDOW", "STABLEHLO_COMPOSITE",
	[207] = "STABLEHLO_SHIFT_LEFT", "STABLEHLO_CBRT", "STABLEHLO_CASE",
};
/* clang-format on */

static const struct tfl_operator *const families[] = {
	xnnd_tfl_convolution, xnnd_tfl_elementwise, xnnd_tfl_shapes,	xnnd_tfl_movement,
	xnnd_tfl_matmul,      xnnd_tfl_reduction,   xnnd_tfl_index,	xnnd_tfl_resampling,
	xnnd_tfl_dilation,    xnnd_tfl_recurrent,   xnnd_tfl_signal,	xnnd_tfl_variables,
	xnnd_tfl_control,     xnnd_tfl_counted,	    xnnd_tfl_detection, xnnd_tfl_random,
};

const char *xnnd_tfl_builtin_name(int32_t code)
{
	return code >= 0 && (size_t)code < XNND_COUNT(builtin_names) ? builtin_names[code] : NULL;
}

const struct tfl_operator *xnnd_tfl_find_operator(const char *name)
{
	for (size_t i = 0; i < XNND_COUNT(families); i++)
		for (const struct tfl_operator *op = families[i]; op->name; op++)
			if (strcmp(op->name, name) == 0)
				return op;
	return NULL;
}

void xnnd_tfl_list_operators(void (*visit)(const char *name, void *context), void *context)
{
	for (size_t i = 0; i < XNND_COUNT(families); i++)
		for (const struct tfl_operator *op = families[i]; op->name; op++)
			visit(op->name, context);
}
