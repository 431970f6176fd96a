/*
 * board.h: where workers find jobs without a lock.
 *
 * Each version has a lane of a few slots, which the loop fills from that version's queue. One compare-and-swap on a
 * slot decides whether a worker starts its job or the loop takes it back. Workers serve the lane that has waited
 * longest, and pass over one whose gate is shut: a gate mirrors a locked workspace, so nobody parks on its mutex.
 *
 * Lanes and gates are reused but never freed while workers run, so a worker may read one that it does not own.
 */
#pragma once

#include "daemon/config/config.h"
#include "daemon/workers/worker.h"

#define XNND_LANE_SLOTS 16
#define XNND_MAX_LANES (4 * XNND_MAX_MODELS) /* old versions keep theirs until they are freed */

struct xnnd_job;

struct xnnd_gate {
	_Atomic bool shut;
	bool in_use; /* loop thread */
};

struct xnnd_slot {
	_Atomic uint64_t ticket; /* 0 if the slot is empty; never the same twice */
	_Atomic(struct xnnd_job *) job;
};

struct xnnd_lane {
	_Atomic unsigned n_waiting;
	_Atomic bool backlog;		   /* the loop has more, and wants to hear of free slots */
	_Atomic uint64_t turn;		   /* the lowest goes first */
	_Atomic uint64_t blocked_since_ns; /* when a free worker first found the gate shut, or 0 */
	/* These change only while the lane is empty. */
	_Atomic(struct xnnd_gate *) gate;
	_Atomic unsigned first_worker, n_workers, n_slots;
	struct xnnd_slot slots[XNND_LANE_SLOTS];
	bool in_use; /* loop thread */
};

struct xnnd_board {
	struct xnnd_worker *workers;
	unsigned n_workers;
	_Atomic uint64_t next_turn;
	_Atomic unsigned n_lanes;
	struct xnnd_lane *lanes[XNND_MAX_LANES];
	struct xnnd_gate gates[XNND_MAX_LANES];
	uint64_t last_ticket; /* loop thread */
};

/* What a worker got. */
struct xnnd_claim {
	struct xnnd_job *job;
	struct xnnd_lane *lane;
	struct xnnd_gate *gate;	   /* shut by this worker, or NULL */
	uint64_t blocked_since_ns; /* or 0 */
	bool wants_refill;
};

/* Thread: loop. NULL if there are none left. */
struct xnnd_gate *xnnd_board_add_gate(struct xnnd_board *board);
/* Workers @first_worker and the next @n_workers - 1, wrapping round, may serve it. @gate may be NULL. */
struct xnnd_lane *xnnd_board_add_lane(struct xnnd_board *board, struct xnnd_gate *gate, unsigned first_worker,
				      unsigned n_workers);
void xnnd_board_fini(struct xnnd_board *board);

/* Thread: loop. Puts @job up and wakes a worker; NULL if the lane is full. */
struct xnnd_slot *xnnd_board_offer(struct xnnd_board *board, struct xnnd_lane *lane, struct xnnd_job *job);
/* Thread: loop. False if a worker has taken @job. */
bool xnnd_board_withdraw(struct xnnd_lane *lane, struct xnnd_slot *slot, const struct xnnd_job *job);

/* Thread: that worker. RT-safe. False if there is nothing that it can run now. */
bool xnnd_board_take(struct xnnd_board *board, unsigned worker, struct xnnd_claim *claim);
/* Opens the claim's gate. The worker must call xnnd_board_take() again before it sleeps. */
void xnnd_board_release(const struct xnnd_claim *claim);
/* The last look of a worker that has said that it sleeps. */
bool xnnd_board_has_work(struct xnnd_board *board, unsigned worker);
