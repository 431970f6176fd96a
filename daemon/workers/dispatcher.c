/*
 * All atomics here are sequentially consistent, because two handshakes rest on that. The loop fills a slot and then
 * looks for a sleeper, while a worker says that it sleeps and then looks at the slots. And the loop sets `has_backlog`
 * and then looks for a free slot, while a worker frees a slot and then reads `has_backlog`.
 */
#include "daemon/workers/dispatcher.h"

#include <stdlib.h>

#include "lib/base/clock.h"

/* Enough that the loop refills a queue in batches; few enough that a newcomer finds little ahead of it. */
#define SLOTS_PER_WORKER 4

struct xnnd_trylock *xnnd_dispatcher_add_lock(struct xnnd_dispatcher *dispatcher)
{
	for (struct xnnd_trylock *lock = dispatcher->locks; lock < dispatcher->locks + XNND_MAX_RUN_QUEUES; lock++) {
		if (!lock->in_use) {
			lock->in_use = true;
			return lock;
		}
	}
	return NULL;
}

struct xnnd_run_queue *xnnd_dispatcher_add_queue(struct xnnd_dispatcher *dispatcher, struct xnnd_trylock *lock,
						 unsigned first_worker, unsigned n_workers)
{
	unsigned index = 0, n_queues = dispatcher->n_queues;

	while (index < n_queues && dispatcher->queues[index]->in_use)
		index++;
	if (index == n_queues) {
		if (index == XNND_MAX_RUN_QUEUES)
			return NULL;
		dispatcher->queues[index] = calloc(1, sizeof(struct xnnd_run_queue));
		if (!dispatcher->queues[index])
			return NULL;
		dispatcher->n_queues = n_queues + 1;
	}

	struct xnnd_run_queue *queue = dispatcher->queues[index];

	queue->in_use = true;
	queue->index = index;
	queue->lock = lock;
	queue->first_worker = first_worker;
	queue->n_workers = n_workers;
	queue->n_slots = XNND_MIN(SLOTS_PER_WORKER * (lock ? 1 : n_workers), XNND_RUN_QUEUE_SLOTS);
	queue->has_backlog = false;
	return queue;
}

void xnnd_dispatcher_fini(struct xnnd_dispatcher *dispatcher)
{
	for (unsigned i = 0; i < dispatcher->n_queues; i++)
		free(dispatcher->queues[i]);
}

static bool may_serve(const struct xnnd_dispatcher *dispatcher, const struct xnnd_run_queue *queue, unsigned worker)
{
	return (worker + dispatcher->n_workers - queue->first_worker) % dispatcher->n_workers < queue->n_workers;
}

static bool is_locked(const struct xnnd_run_queue *queue)
{
	const struct xnnd_trylock *lock = queue->lock;

	return lock && lock->held;
}

static void mark_blocked(struct xnnd_run_queue *queue)
{
	if (!queue->blocked_since_ns)
		queue->blocked_since_ns = xnnd_clock_ns();
}

/*
 * Wakes the first free worker for @queue, so that one client's shapes grow only one workspace. While the queue's lock
 * is held none is needed: the holder looks for work when it lets go.
 */
static void wake_worker(struct xnnd_dispatcher *dispatcher, struct xnnd_run_queue *queue)
{
	unsigned first = queue->first_worker, count = queue->n_workers;

	for (unsigned i = 0; i < count; i++) {
		struct xnnd_sleeper *worker = dispatcher->workers[(first + i) % dispatcher->n_workers];

		if (worker->state == XNND_AWAKE)
			continue;
		if (is_locked(queue)) {
			mark_blocked(queue);
			return;
		}
		if (xnnd_sleeper_wake(worker))
			return;
	}
}

/* The first queue from number *index on that may have work, or NULL. Moves *index past it. */
static struct xnnd_run_queue *next_active(const struct xnnd_dispatcher *dispatcher, unsigned *index)
{
	for (unsigned n_queues = dispatcher->n_queues; *index < n_queues; *index = XNND_ROUND_UP(*index + 1, 64)) {
		uint64_t bits = dispatcher->active[*index / 64] >> *index % 64;

		if (bits) {
			*index += (unsigned)__builtin_ctzll(bits) + 1;
			return dispatcher->queues[*index - 1];
		}
	}
	return NULL;
}

/* Also forgets the queues that have run empty. Only the loop fills them, so they stay so. */
static void mark_active(struct xnnd_dispatcher *dispatcher, const struct xnnd_run_queue *filled)
{
	uint64_t bit = UINT64_C(1) << filled->index % 64;
	unsigned index = 0;

	for (struct xnnd_run_queue *queue; (queue = next_active(dispatcher, &index));)
		if (queue != filled && !queue->n_waiting)
			dispatcher->active[queue->index / 64] &= ~(UINT64_C(1) << queue->index % 64);
	if (!(dispatcher->active[filled->index / 64] & bit))
		dispatcher->active[filled->index / 64] |= bit;
}

struct xnnd_slot *xnnd_dispatcher_offer(struct xnnd_dispatcher *dispatcher, struct xnnd_run_queue *queue,
					struct xnnd_work *work, uint64_t expected_ns)
{
	for (struct xnnd_slot *slot = queue->slots, *end = slot + queue->n_slots; slot < end; slot++) {
		if (slot->ticket)
			continue;
		atomic_store_explicit(&slot->work, work, memory_order_relaxed);
		atomic_store_explicit(&slot->expected_ns, expected_ns, memory_order_relaxed);
		mark_active(dispatcher, queue);
		if (queue->n_waiting++ == 0)
			atomic_store_explicit(&queue->blocked_since_ns, 0, memory_order_relaxed);
		slot->ticket = ++dispatcher->last_ticket;
		wake_worker(dispatcher, queue);
		return slot;
	}
	return NULL;
}

bool xnnd_dispatcher_withdraw(struct xnnd_run_queue *queue, struct xnnd_slot *slot, const struct xnnd_work *work)
{
	if (slot->work != work || !atomic_exchange(&slot->ticket, 0))
		return false;
	queue->n_waiting--;
	return true;
}

/* NULL if the queue has nothing that @filter allows. */
static struct xnnd_slot *oldest_slot(struct xnnd_run_queue *queue, const struct xnnd_work_filter *filter,
				     uint64_t *ticket)
{
	struct xnnd_slot *oldest = NULL;

	if (!queue->n_waiting)
		return NULL;
	for (struct xnnd_slot *slot = queue->slots, *end = slot + queue->n_slots; slot < end; slot++) {
		uint64_t candidate = slot->ticket;

		if (!candidate || (oldest && candidate > *ticket))
			continue;

		struct xnnd_work_kind kind = { queue->group, queue->lock != NULL };

		if (xnnd_work_filter_allows(filter, kind, slot->expected_ns)) {
			oldest = slot;
			*ticket = candidate;
		}
	}
	return oldest;
}

struct choice {
	struct xnnd_run_queue *queue;
	struct xnnd_slot *slot;
	uint64_t ticket;
};

/* A queue's settings are read after its ticket. If the ticket then still stands, they belong to its work. */
static bool choose(struct xnnd_dispatcher *dispatcher, unsigned worker, const struct xnnd_work_filter *filter,
		   struct choice *best)
{
	unsigned index = 0;

	*best = (struct choice){ 0 };
	for (struct xnnd_run_queue *queue; (queue = next_active(dispatcher, &index));) {
		struct choice next = { .queue = queue };

		next.slot = oldest_slot(queue, filter, &next.ticket);
		if (!next.slot || !may_serve(dispatcher, queue, worker) || is_locked(queue))
			continue;
		if (!best->queue || queue->last_served < best->queue->last_served)
			*best = next;
	}
	return best->queue;
}

static bool try_claim(struct xnnd_dispatcher *dispatcher, struct choice *choice, struct xnnd_claim *claim)
{
	struct xnnd_run_queue *queue = choice->queue;

	*claim = (struct xnnd_claim){ .work = choice->slot->work, .queue = queue, .lock = queue->lock };
	if (claim->lock && atomic_exchange(&claim->lock->held, true))
		return false;
	if (!atomic_compare_exchange_strong(&choice->slot->ticket, &choice->ticket, 0)) {
		xnnd_dispatcher_release(claim);
		return false;
	}

	unsigned n_left = --queue->n_waiting;

	claim->wants_refill = n_left <= queue->n_slots / 2 && queue->has_backlog;
	claim->blocked_since_ns = claim->lock ? atomic_exchange(&queue->blocked_since_ns, 0) : 0;
	queue->last_served = ++dispatcher->n_served;
	return true;
}

bool xnnd_dispatcher_take(struct xnnd_dispatcher *dispatcher, unsigned worker, const struct xnnd_work_filter *filter,
			  struct xnnd_claim *claim)
{
	struct choice choice;
	bool found = false;
	unsigned index = 0;

	while (!found && choose(dispatcher, worker, filter, &choice))
		found = try_claim(dispatcher, &choice, claim);
	/* This worker may have been woken for another queue than it took, or may have let go of a lock. */
	for (struct xnnd_run_queue *queue; (queue = next_active(dispatcher, &index));) {
		if (!queue->n_waiting)
			continue;
		if (found || filter)
			wake_worker(dispatcher, queue);
		else if (is_locked(queue))
			mark_blocked(queue);
	}
	return found;
}

void xnnd_dispatcher_release(const struct xnnd_claim *claim)
{
	if (claim->lock)
		claim->lock->held = false;
}

bool xnnd_dispatcher_has_work(struct xnnd_dispatcher *dispatcher, unsigned worker)
{
	struct choice choice;

	return choose(dispatcher, worker, NULL, &choice);
}
