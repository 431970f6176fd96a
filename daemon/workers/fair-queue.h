/*
 * fair-queue.h: waiting requests, in an order that is fair among clients. Thread: loop.
 *
 * An item's round is the queue's present one plus the number of requests that its client has under way. So a client
 * that sends one at a time goes ahead of the hundreds that another has pipelined, and yet each of those gets its turn.
 */
#pragma once

#include <stdint.h>

#include "daemon/base/list.h"

struct xnnd_fair_item {
	const unsigned *n_pending; /* its client's count of requests under way, which also tells clients apart */
	unsigned rank;		   /* that count when this one came */

	/* private */
	struct xnnd_dlist link;
	uint64_t round;
};

struct xnnd_fair_queue {
	struct xnnd_dlist items; /* by round */
	unsigned length;
	uint64_t round; /* its owner sets it to that of each item whose turn has come */
};

void xnnd_fair_queue_init(struct xnnd_fair_queue *queue);
void xnnd_fair_queue_add(struct xnnd_fair_queue *queue, struct xnnd_fair_item *item);
void xnnd_fair_queue_remove(struct xnnd_fair_queue *queue, struct xnnd_fair_item *item);
/* The queue must not be empty. */
struct xnnd_fair_item *xnnd_fair_queue_first(const struct xnnd_fair_queue *queue);
/* The item that should give way to @newcomer, because its own client has far more under way; or NULL. */
struct xnnd_fair_item *xnnd_fair_queue_find_greedy(const struct xnnd_fair_queue *queue,
						   const struct xnnd_fair_item *newcomer);
