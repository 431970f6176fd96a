/*
 * All atomics here are sequentially consistent, because two handshakes rest on that. The loop fills a slot and then
 * looks for a sleeper, while a worker says that it sleeps and then looks at the slots. And the loop sets `backlog` and
 * then looks for a free slot, while a worker frees a slot and then reads `backlog`.
 */
#include "daemon/workers/dispatcher.h"

#include <stdlib.h>

#include "lib/base/clock.h"

#define SLOTS_PER_WORKER 4

struct xnnd_gate *xnnd_board_add_gate(struct xnnd_board *board)
{
	for (struct xnnd_gate *gate = board->gates; gate < board->gates + XNND_MAX_LANES; gate++) {
		if (!gate->in_use) {
			gate->in_use = true;
			return gate;
		}
	}
	return NULL;
}

struct xnnd_lane *xnnd_board_add_lane(struct xnnd_board *board, struct xnnd_gate *gate, unsigned first_worker,
				      unsigned n_workers)
{
	unsigned index = 0, n_lanes = board->n_lanes;

	while (index < n_lanes && board->lanes[index]->in_use)
		index++;
	if (index == n_lanes) {
		if (index == XNND_MAX_LANES || !(board->lanes[index] = calloc(1, sizeof(struct xnnd_lane))))
			return NULL;
		board->n_lanes = n_lanes + 1;
	}

	struct xnnd_lane *lane = board->lanes[index];

	lane->in_use = true;
	lane->gate = gate;
	lane->first_worker = first_worker;
	lane->n_workers = n_workers;
	lane->n_slots = XNND_MIN(SLOTS_PER_WORKER * (gate ? 1 : n_workers), XNND_LANE_SLOTS);
	lane->backlog = false;
	return lane;
}

void xnnd_board_fini(struct xnnd_board *board)
{
	for (unsigned i = 0; i < board->n_lanes; i++)
		free(board->lanes[i]);
}

static bool may_serve(const struct xnnd_board *board, const struct xnnd_lane *lane, unsigned worker)
{
	return (worker + board->n_workers - lane->first_worker) % board->n_workers < lane->n_workers;
}

static bool is_shut(const struct xnnd_lane *lane)
{
	const struct xnnd_gate *gate = lane->gate;

	return gate && gate->shut;
}

static void mark_blocked(struct xnnd_lane *lane)
{
	if (!lane->blocked_since_ns)
		lane->blocked_since_ns = xnnd_clock_ns();
}

/* Finds @lane a sleeping worker. Behind a shut gate none is needed: whoever opens it looks at the board next. */
static void call_worker(struct xnnd_board *board, struct xnnd_lane *lane)
{
	unsigned first = lane->first_worker, count = lane->n_workers;

	for (unsigned i = 0; i < count; i++) {
		struct xnnd_worker *worker = &board->workers[(first + i) % board->n_workers];

		if (worker->state != XNND_WORKER_ASLEEP)
			continue;
		if (is_shut(lane)) {
			mark_blocked(lane);
			return;
		}
		if (xnnd_worker_wake(worker))
			return;
	}
}

struct xnnd_slot *xnnd_board_offer(struct xnnd_board *board, struct xnnd_lane *lane, struct xnnd_job *job)
{
	for (struct xnnd_slot *slot = lane->slots, *end = slot + lane->n_slots; slot < end; slot++) {
		if (slot->ticket)
			continue;
		atomic_store_explicit(&slot->job, job, memory_order_relaxed);
		if (lane->n_waiting++ == 0)
			atomic_store_explicit(&lane->blocked_since_ns, 0, memory_order_relaxed);
		slot->ticket = ++board->last_ticket;
		call_worker(board, lane);
		return slot;
	}
	return NULL;
}

bool xnnd_board_withdraw(struct xnnd_lane *lane, struct xnnd_slot *slot, const struct xnnd_job *job)
{
	if (slot->job != job || !atomic_exchange(&slot->ticket, 0))
		return false;
	lane->n_waiting--;
	return true;
}

/* NULL if the lane is empty. */
static struct xnnd_slot *oldest_slot(struct xnnd_lane *lane, uint64_t *ticket)
{
	struct xnnd_slot *oldest = NULL;

	if (!lane->n_waiting)
		return NULL;
	for (struct xnnd_slot *slot = lane->slots, *end = slot + lane->n_slots; slot < end; slot++) {
		uint64_t candidate = slot->ticket;

		if (candidate && (!oldest || candidate < *ticket)) {
			oldest = slot;
			*ticket = candidate;
		}
	}
	return oldest;
}

struct choice {
	struct xnnd_lane *lane;
	struct xnnd_slot *slot;
	uint64_t ticket;
};

/* A lane's settings are read after its ticket. If the ticket then still stands, they belong to its job. */
static bool choose(struct xnnd_board *board, unsigned worker, struct choice *best)
{
	*best = (struct choice){ 0 };
	for (unsigned i = 0, n_lanes = board->n_lanes; i < n_lanes; i++) {
		struct choice next = { .lane = board->lanes[i] };

		next.slot = oldest_slot(next.lane, &next.ticket);
		if (next.slot && may_serve(board, next.lane, worker) && !is_shut(next.lane) &&
		    (!best->lane || next.lane->turn < best->lane->turn))
			*best = next;
	}
	return best->lane;
}

static bool try_claim(struct xnnd_board *board, struct choice *choice, struct xnnd_claim *claim)
{
	struct xnnd_lane *lane = choice->lane;

	*claim = (struct xnnd_claim){ .job = choice->slot->job, .lane = lane, .gate = lane->gate };
	if (claim->gate && atomic_exchange(&claim->gate->shut, true))
		return false;
	if (!atomic_compare_exchange_strong(&choice->slot->ticket, &choice->ticket, 0)) {
		xnnd_board_release(claim);
		return false;
	}
	claim->wants_refill = --lane->n_waiting <= lane->n_slots / 2 && lane->backlog;
	claim->blocked_since_ns = claim->gate ? atomic_exchange(&lane->blocked_since_ns, 0) : 0;
	lane->turn = ++board->next_turn;
	return true;
}

bool xnnd_board_take(struct xnnd_board *board, unsigned worker, struct xnnd_claim *claim)
{
	struct choice choice;
	bool found;

	while ((found = choose(board, worker, &choice)) && !try_claim(board, &choice, claim))
		;
	/* This worker may have been woken for another lane than it took, or may have opened a gate. */
	for (unsigned i = 0, n_lanes = board->n_lanes; i < n_lanes; i++) {
		struct xnnd_lane *lane = board->lanes[i];

		if (!lane->n_waiting)
			continue;
		if (found)
			call_worker(board, lane);
		else if (is_shut(lane))
			mark_blocked(lane);
	}
	return found;
}

void xnnd_board_release(const struct xnnd_claim *claim)
{
	if (claim->gate)
		claim->gate->shut = false;
}

bool xnnd_board_has_work(struct xnnd_board *board, unsigned worker)
{
	struct choice choice;

	return choose(board, worker, &choice);
}
