/* aten-layers.c: matrix products, softmax and the norms. The statistics that norms save for training are not made. */
#include "lib/import/pte/aten.h"
#include "lib/ops/elementwise.h"
#include "lib/ops/matmul.h"
#include "lib/ops/movement.h"
#include "lib/ops/norm.h"
#include "lib/ops/reduce.h"

static uint32_t matmul(const struct xnnd_aten *c)
{
	return xnnd_build_matmul(c->b, xnnd_aten_widened(c, 0), xnnd_aten_widened(c, 1));
}

static uint32_t linear(const struct xnnd_aten *c)
{
	return xnnd_build_linear(c->b, xnnd_aten_widened(c, 0), xnnd_aten_widened(c, 1), xnnd_aten_widened(c, 2),
				 false);
}

static uint32_t addmm(const struct xnnd_aten *c)
{
	uint32_t bias = xnnd_aten_widened(c, 0), x = xnnd_aten_widened(c, 1), y = xnnd_aten_widened(c, 2);

	return xnnd_build_affine(c->b, x, y, false, bias, xnnd_aten_double(c, 4, 1), xnnd_aten_double(c, 3, 1));
}

/* The product of three tensors, each with new axes where its list says, summed over a fourth list: nn.Bilinear. */
static uint32_t trilinear(const struct xnnd_aten *c)
{
	uint32_t product = XNND_NO_VALUE;

	for (uint32_t i = 0; i < 3; i++) {
		struct xnnd_shape added = xnnd_aten_shape(c, 3 + i);
		uint32_t x = xnnd_aten_widened(c, i);
		int rank = xnnd_build_rank(c->b, x) + added.rank;

		for (int k = 0; k < added.rank; k++)
			x = xnnd_build_unsqueeze(c->b, x, xnnd_build_axis(c->b, added.dims[k], rank));
		product = i ? xnnd_build_binary(c->b, XNND_MUL, product, x) : x;
	}
	return xnnd_build_reduce(c->b, XNND_REDUCE_SUM, product, xnnd_aten_axes(c, 6, product), false);
}

static uint32_t softmax(const struct xnnd_aten *c)
{
	uint32_t x = xnnd_aten_widened(c, 0);

	return xnnd_build_softmax(c->b, x, xnnd_aten_axis(c, 1, x), c->variant);
}

static uint32_t layer_norm(const struct xnnd_aten *c)
{
	uint32_t x = xnnd_aten_widened(c, 0);
	struct xnnd_layer_norm_params params = {
		.axis = xnnd_build_axis(c->b, -xnnd_aten_shape(c, 1).rank, xnnd_build_rank(c->b, x)),
		.epsilon = (float)xnnd_aten_double(c, 4, 0),
	};

	return xnnd_build_layer_norm(c->b, x, &params, xnnd_aten_widened(c, 2), xnnd_aten_widened(c, 3));
}

static uint32_t group_norm(const struct xnnd_aten *c)
{
	return xnnd_build_group_norm(c->b, xnnd_aten_widened(c, 0), xnnd_aten_int(c, 6, 0),
				     (float)xnnd_aten_double(c, 7, 0), xnnd_aten_widened(c, 1),
				     xnnd_aten_widened(c, 2));
}

static uint32_t batch_norm(const struct xnnd_aten *c)
{
	float epsilon = (float)xnnd_aten_double(c, c->n_args - 1, 0);

	xnnd_aten_need(c, !xnnd_aten_int(c, 5, 0), "evaluation mode: call eval() before the export");
	return xnnd_build_batch_norm(c->b, xnnd_aten_widened(c, 0), xnnd_aten_widened(c, 3), xnnd_aten_widened(c, 4),
				     epsilon, xnnd_aten_widened(c, 1), xnnd_aten_widened(c, 2));
}

/* With the batch's own statistics. Instance norm arrives as this, over a batch of one. */
static uint32_t batch_norm_without_statistics(const struct xnnd_aten *c)
{
	uint32_t x = xnnd_build_unsqueeze(c->b, xnnd_build_move_axis(c->b, xnnd_aten_widened(c, 0), 1, 0), 0);
	uint32_t y =
		xnnd_build_group_norm(c->b, x, xnnd_build_shape(c->b, x)->dims[1], (float)xnnd_aten_double(c, 5, 0),
				      xnnd_aten_widened(c, 1), xnnd_aten_widened(c, 2));

	return xnnd_build_move_axis(c->b, xnnd_build_squeeze(c->b, y, 0), 0, 1);
}

const struct xnnd_aten_op xnnd_aten_layers[] = {
	{ "aten::_log_softmax.out", "Tn_", softmax, true },
	{ "aten::_native_batch_norm_legit.no_stats_out", "Ttt__n", batch_norm_without_statistics, 0 },
	{ "aten::_native_batch_norm_legit.out", "TttTTn_n", batch_norm, 0 },
	{ "aten::_native_batch_norm_legit_no_training.out", "TttTT_n", batch_norm, 0 },
	{ "aten::_softmax.out", "Tn_", softmax, false },
	{ "aten::_trilinear.out", "TTTNNNN_", trilinear, 0 },
	{ "aten::addmm.out", "TTTnn", addmm, 0 },
	{ "aten::bmm.out", "TT", matmul, 0 },
	{ "aten::linear.out", "TTt", linear, 0 },
	{ "aten::mm.out", "TT", matmul, 0 },
	{ "aten::native_group_norm.out", "Ttt___nn", group_norm, 0 },
	{ "aten::native_layer_norm.out", "TNttn", layer_norm, 0 },
	{ 0 },
};
