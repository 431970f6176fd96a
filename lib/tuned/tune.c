#include "lib/tuned/tune.h"

#include "lib/ops/conv.h"
#include "lib/ops/matmul.h"
#include "lib/ops/qconv.h"
#include "lib/ops/recurrent.h"

static const struct {
	const struct xnnd_op *op;
	xnnd_tune_fn *tune;
} tuners[] = {
	{ .op = &xnnd_op_conv, .tune = xnnd_tune_conv },     { .op = &xnnd_op_deconv, .tune = xnnd_tune_deconv },
	{ .op = &xnnd_op_linear, .tune = xnnd_tune_linear }, { .op = &xnnd_op_matmul, .tune = xnnd_tune_matmul },
	{ .op = &xnnd_op_qconv, .tune = xnnd_tune_qconv },   { .op = &xnnd_op_recurrent, .tune = xnnd_tune_recurrent },
};

xnnd_tune_fn *xnnd_tuner_of(const struct xnnd_op *op)
{
	for (size_t i = 0; i < XNND_COUNT(tuners); i++)
		if (tuners[i].op == op)
			return tuners[i].tune;
	return NULL;
}
