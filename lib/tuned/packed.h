/* packed.h: the nodes that tuning puts in place of convolutions and products. Their parameters are trusted. */
#pragma once

#include "lib/kernels/gemm.h"
#include "lib/ops/movement.h"
#include "lib/ops/walk.h"
#include "lib/ops/window.h"

/* As struct xnnd_finish. Bias and slope have an element for each position of the result's last axis. */
enum {
	XNND_PACKED_X,
	XNND_PACKED_WEIGHTS,
	XNND_PACKED_BIAS,
	XNND_PACKED_RESIDUAL,
	XNND_PACKED_SLOPE,
	XNND_PACKED_N_INPUTS
};

/* The first member of each node's parameters. */
struct xnnd_finish_params {
	int32_t activation, unused;
	float min, max;
};

/* Positions of a few axes in a tensor, outermost first. */
struct xnnd_grid {
	int64_t counts[3], strides[3];
};

/* Padding that is not stored. The product's rows are then the pixels of its result, and its taps those of the window.
 */
struct xnnd_border {
	struct xnnd_window window;
	int64_t image[2], positions[2]; /* down and across, of the input and of the result; 0 if there is no border */
};

struct xnnd_gemm_params {
	struct xnnd_finish_params finish;
	struct xnnd_shape_params shape; /* of the result */
	int64_t offset;			/* in x */
	struct xnnd_grid groups;	/* each has weights of its own */
	struct xnnd_grid rows, taps;
	int64_t depth, n_channels; /* of a tap, and of a group */
	int64_t side_by_side;	   /* the groups share each row of the result, instead of following each other */
	int64_t form;		   /* enum xnnd_gemm_form */
	int64_t has_gaps;	   /* a weight of -0 is no tap of its channel: see mend in lib/kernels/gemm.h */
	int64_t keeps_denormals;
	struct xnnd_border border;
};

struct xnnd_depthwise_params {
	struct xnnd_finish_params finish;
	struct xnnd_window window;
};

struct xnnd_winograd_params {
	struct xnnd_finish_params finish;
	struct xnnd_shape_params shape; /* of the result */
	struct xnnd_window window;
	int64_t groups;
	int32_t forms[2]; /* down and across, as indices into XNND_WINOGRAD_FORMS */
};

extern const struct xnnd_op xnnd_op_gemm, xnnd_op_depthwise, xnnd_op_winograd;

struct xnnd_finish_params xnnd_finish_clamp(float min, float max);
/* For a call whose result, or whose channels, start at @offset or @channel. */
struct xnnd_finish xnnd_finish_of(const struct xnnd_call *call, size_t offset, size_t channel);
/* The first @n_axes of @shape as @view sees them. False if they cannot be merged into three. */
bool xnnd_grid_of(struct xnnd_grid *grid, const struct xnnd_shape *shape, const struct xnnd_view *view, int n_axes);

static inline int64_t xnnd_grid_count(const struct xnnd_grid *grid)
{
	return grid->counts[0] * grid->counts[1] * grid->counts[2];
}

static inline int64_t xnnd_grid_offset(const struct xnnd_grid *grid, int64_t index)
{
	if (!index)
		return 0;
	return index % grid->counts[2] * grid->strides[2] +
	       index / grid->counts[2] % grid->counts[1] * grid->strides[1] +
	       index / grid->counts[2] / grid->counts[1] * grid->strides[0];
}

/* Packs @weights, [groups..., channels, depth], for the gemm node. */
uint32_t xnnd_build_pack(struct xnnd_builder *b, uint32_t weights);
/* The same, and balanced for the paired kernel. There is one group. */
uint32_t xnnd_build_balanced(struct xnnd_builder *b, uint32_t weights);
/* Packs @weights, [channels, height, width, channels of a group], for the grouped kernel. */
uint32_t xnnd_build_pack_groups(struct xnnd_builder *b, uint32_t weights);
/* Roughly the time that a row takes, in multiply-adds of one vector, with the best kernel for constants. */
double xnnd_gemm_cost(int64_t n_taps, int64_t depth, int64_t n_channels);
/* The share of that time that is left when padding is skipped. */
double xnnd_border_share(const struct xnnd_border *border);
/* Completes @params, whose shape and geometry are set, and packs @weights, [groups..., channels, taps * depth]. */
uint32_t xnnd_build_gemm(struct xnnd_builder *b, struct xnnd_gemm_params *params, uint32_t x, uint32_t weights,
			 uint32_t bias);

/* The sizes of a product with constant weights, or of one group of a convolution. */
struct xnnd_product {
	int64_t n_rows, n_taps, depth, n_channels;
};

/* False if XNNPACK would take less time over @product than the @row_cost of ours. */
bool xnnd_gemm_wins(const struct xnnd_call *call, const struct xnnd_product *product, double row_cost);
/* For tests: plans made from now on leave to XNNPACK each plain product that it computes correctly. */
void xnnd_gemm_prefer_xnnpack(bool prefers);
/* The convolution node of @p and @in, or XNND_NO_VALUE if it cannot be done so within the cost of @budget. */
struct xnnd_conv_params;
uint32_t xnnd_build_winograd(struct xnnd_builder *b, const struct xnnd_conv_params *p, const uint32_t *in,
			     const struct xnnd_shape *result, double budget);
/* The time that it would take, in multiply-adds of one vector. Infinite if no tile suits the window. */
double xnnd_winograd_cost(const struct xnnd_conv_params *p, const struct xnnd_shape *x,
			  const struct xnnd_shape *result);
