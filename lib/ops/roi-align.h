/* roi-align.h: pools each region of interest of a picture into a fixed grid of bins, as two-stage detectors do. */
#pragma once

#include "lib/graph/builder.h"

#define XNND_MAX_ROI_SAMPLES 64 /* along each axis of a bin, where the file fixes the number */

struct xnnd_roi_align_params {
	int32_t bins[2];    /* down, and across */
	int32_t samples;    /* along each axis of a bin; 0 for about one to a pixel */
	int32_t half_pixel; /* a pixel's centre is at 0.5. Otherwise it is at 0, and a region has at least one pixel */
	int32_t takes_max;  /* of the weighted corners of all samples, as ONNX has it; otherwise the samples' mean */
	float scale;	    /* from the regions' units to pixels */
};

/*
 * @x is [batch, channels, height, width]. @regions is [n, 4]: left, top, right and bottom. @pictures is [n]: which of
 * the batch each lies in. The result is [n, channels, bins down, bins across].
 */
uint32_t xnnd_build_roi_align(struct xnnd_builder *b, uint32_t x, uint32_t regions, uint32_t pictures,
			      const struct xnnd_roi_align_params *params);
