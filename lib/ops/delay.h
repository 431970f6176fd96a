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
 * The same for floats with time along each row, as lib/tuned/planar.h reads them:
 * (block [channels, n], a constant for each channel, the int64 number of earlier blocks) -> [channels, stride].
 * The result is the ring itself. Block k lies at (k % slots) * n in each row, and slot 0 again after the last slot,
 * so that n steps from anywhere are contiguous.
 */
extern const struct xnnd_op xnnd_op_planar_delay;

static inline uint32_t xnnd_planar_delay_slots(uint32_t history, uint32_t n_steps)
{
	return XNND_DIV_UP(history, n_steps) + 1;
}

static inline bool xnnd_op_has_ring(const struct xnnd_op *op)
{
	return op == &xnnd_op_delay || op == &xnnd_op_planar_delay;
}

/* In run k, the node's result starts at byte first + (k % n_slots) * block_bytes of its ring. */
struct xnnd_delay_ring {
	size_t block_bytes, n_slots, first, bytes;
	/* Before the first run, each plane of it is full of its own row of the node's constant. */
	size_t n_planes, plane_bytes, row_bytes;
};

struct xnnd_delay_ring xnnd_delay_ring_of(const struct xnnd_op *op, const struct xnnd_call *call);
/* Puts the ring at @memory as it is before the first run. RT-safe. */
void xnnd_delay_ring_fill(const struct xnnd_delay_ring *ring, char *memory, const char *constant);

/* Puts @history earlier elements before @block along @axis. @before_start has length 1 there. */
uint32_t xnnd_build_delay(struct xnnd_builder *b, uint32_t block, int axis, int64_t history, uint32_t before_start);
