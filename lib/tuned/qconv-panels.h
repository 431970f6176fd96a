/*
 * qconv-panels.h: packs weights into the panels of qgemm.h.
 *
 * What an output pixel reads is a number of equally long runs of neighbouring elements. Each is rounded up to whole
 * steps, with weights of zero.
 */
#pragma once

#include "lib/kernels/qgemm.h"
#include "lib/tuned/qconv.h"

static inline size_t xnnd_panels_terms(const struct xnnd_qconv_packed *packed)
{
	return (size_t)(packed->params.conv.window.size[0] * packed->params.conv.window.size[1] * packed->depth);
}

/* The bytes of one element of the band. */
static inline size_t xnnd_panels_element_size(const struct xnnd_qconv_packed *packed)
{
	return packed->form == XNND_QGEMM_BYTES ? 1 : 2;
}

static inline size_t xnnd_panels_run_steps(const struct xnnd_qconv_packed *packed)
{
	return XNND_DIV_UP((size_t)packed->run * xnnd_panels_element_size(packed), 4);
}

size_t xnnd_panels_steps(const struct xnnd_qconv_packed *packed);
size_t xnnd_panels_per_group(const struct xnnd_qconv_packed *packed);
size_t xnnd_panel_bytes(const struct xnnd_qconv_packed *packed);
size_t xnnd_panels_bytes(const struct xnnd_qconv_packed *packed);

extern const struct xnnd_op xnnd_op_pack_panels;
/*
 * For the form of bytes, and the same inputs: an int32 scalar with the most extra steps that a panel needs, or -1 if
 * that is more than the parameters' max_extras.
 */
extern const struct xnnd_op xnnd_op_count_extras;
