/*
 * bands.h: cuts a large convolution or linear layer into bands of rows, for XNNPACK to run one after another.
 *
 * XNNPACK cannot be interrupted, so a band is about a millisecond of work. Bands of one size share a runtime, which
 * also keeps its table of pointers as small as one band, however large the picture is.
 */
#pragma once

#include "lib/ops/qconv.h"

/* Input 0 and the result are each n_images images, of which every one is cut along the same axis. */
struct xnnd_bands {
	size_t n_images, n_bands;
	size_t in_image_bytes, out_image_bytes;

	/* private */
	struct xnnd_shape in, out; /* of one image */
	int axis;
	int64_t n_rows; /* of the result, in each band but the last */
};

/* A band as a node of its own. What is not here is as in the whole node. */
struct xnnd_band {
	size_t in_offset, out_offset; /* in bytes, from the start of an image */
	struct xnnd_shape in, out;
	int window_axis;       /* the axis of the convolution's window that is cut, or -1 */
	int64_t before, after; /* the band's padding along that */
};

/* A node that is small, or cannot be cut, is one band of one image. */
struct xnnd_bands xnnd_bands_choose(const struct xnnd_op *op, const struct xnnd_call *call);
struct xnnd_band xnnd_bands_get(const struct xnnd_bands *bands, const struct xnnd_call *call, size_t index);
/* True if one runtime serves both. */
bool xnnd_bands_are_alike(const struct xnnd_band *a, const struct xnnd_band *b);

/* A call for one band, with room for what differs from the whole node's. */
struct xnnd_band_call {
	struct xnnd_call call;
	struct xnnd_tensor in[XNND_QCONV_N_INPUTS], out;
	struct xnnd_qconv_params params;
};

/* For a node that was cut. */
void xnnd_band_describe(const struct xnnd_band *band, const struct xnnd_op *op, const struct xnnd_call *whole,
			struct xnnd_band_call *out);
