/* The table of a pipeline's built-in stages. */
#include "lib/pipeline/op.h"

#define EACH_OP(X) \
	X(boxes) \
	X(ifft) \
	X(istft) \
	X(log) \
	X(magnitude) \
	X(mask) \
	X(mel) \
	X(overlap_add) \
	X(scale) \
	X(stft) \
	X(transpose) \
	X(window)

#define DECLARE(name) extern const struct xnnd_pipeline_op xnnd_pipeline_op_##name;
#define LIST(name) &xnnd_pipeline_op_##name,

EACH_OP(DECLARE)

const struct xnnd_pipeline_op *const xnnd_pipeline_ops[] = { EACH_OP(LIST) NULL };
