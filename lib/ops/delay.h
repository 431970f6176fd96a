/* delay.h: a stream's sliding window, which costs a copy of the new block only. */
#pragma once

#include "lib/graph/builder.h"

struct xnnd_delay_params {
	int64_t history;
};

/*
 * (block [n, ...], constant row [1, ...]) -> [history + n, ...]: the last rows of all blocks so far, with the
 * constant row before the first. Its result lives in a ring in the stream's state, which the runtime provides.
 */
extern const struct xnnd_op xnnd_op_delay;

/*
 * The ring is stored twice over, and each block is written to both halves, so that a window is always contiguous.
 * In run k it starts at byte first + (k % n_slots) * block_bytes.
 */
struct xnnd_delay_ring {
	size_t row_bytes, block_bytes, n_slots, first, bytes;
};

struct xnnd_delay_ring xnnd_delay_ring_of(const struct xnnd_call *call);

/* Puts @history earlier elements before @block along @axis. @before_start has length 1 there. */
uint32_t xnnd_build_delay(struct xnnd_builder *b, uint32_t block, int axis, int64_t history, uint32_t before_start);
