#include "daemon/workers/rings.h"

/* From Linux 5.16, for builds against older headers. The call has this number on every architecture. */
#define WAITV_CALL 449
#define WAITV_MAX 128
#define WAITV_32_BITS 2

struct waitv_entry {
	uint64_t value, address;
	uint32_t flags, reserved;
};

static struct waitv_entry waitv_entry(_Atomic uint32_t *word, uint32_t expected)
{
	return (struct waitv_entry){ .value = expected, .address = (uintptr_t)word, .flags = WAITV_32_BITS };
}

/* The index of an entry that was woken, or -1. */
static long waitv(struct waitv_entry *entries, size_t n_entries)
{
	return syscall(WAITV_CALL, entries, n_entries, 0, NULL, CLOCK_MONOTONIC);
}

enum xnnd_watch xnnd_ring_set_choose_watch(const struct xnnd_ring_set *set)
{
	/* An old kernel or a seccomp filter gives another error. */
	bool has_waitv = waitv(NULL, 0) < 0 && errno == EINVAL;

	return has_waitv && set->n_direct < WAITV_MAX - 1 ? XNND_WATCH_DIRECT : XNND_WATCH_RELAY;
}

void xnnd_served_ring_add(struct xnnd_served_ring *served)
{
	struct xnnd_ring_set *set = served->set;

	set->n_direct += served->watch == XNND_WATCH_DIRECT;
	served->next = atomic_load(&set->arrivals);
	while (!atomic_compare_exchange_weak(&set->arrivals, &served->next, served))
		;
	xnnd_sleeper_wake(set->sleeper);
}

void xnnd_served_ring_end(struct xnnd_served_ring *served, int code)
{
	if (atomic_compare_exchange_strong(&served->end_code, &(int){ 0 }, code))
		xnnd_sleeper_wake(served->set->sleeper);
}

void xnnd_served_ring_forget(struct xnnd_served_ring *served)
{
	served->set->n_direct -= served->watch == XNND_WATCH_DIRECT;
}

static void take_arrivals(struct xnnd_ring_set *set)
{
	if (!atomic_load_explicit(&set->arrivals, memory_order_relaxed))
		return;
	for (struct xnnd_served_ring *served = atomic_exchange(&set->arrivals, NULL), *next; served; served = next) {
		next = served->next;
		served->next = set->rings;
		set->rings = served;
	}
}

static void tell_loop(struct xnnd_ring_set *set, struct xnnd_event *event)
{
	xnnd_inbox_post(set->inbox, event);
	xnnd_inbox_wake(set->inbox);
}

/* As served->run(). Meanwhile, a nested pass may add and remove any ring but this one. */
static int run_block(struct xnnd_served_ring *served, const struct xnnd_work_filter *filter)
{
	int status = xnnd_ring_waiting(served->ring);

	if (status <= 0)
		return status;
	if (!xnnd_work_filter_allows(filter, served->kind, served->expected_ns))
		return 0;
	/* Without the try-lock, a block waits for the mutex, which it must not do with another run in suspense. */
	served->holds_trylock = served->lock && !atomic_exchange(&served->lock->held, true);
	if (served->lock && !served->holds_trylock && filter)
		return 0;
	served->running = true;
	status = served->run(served);
	served->running = false;
	if (served->holds_trylock)
		served->lock->held = false;
	return status;
}

bool xnnd_ring_set_run(struct xnnd_ring_set *set, const struct xnnd_work_filter *filter)
{
	bool worked = false;

	take_arrivals(set);
	for (struct xnnd_served_ring **link = &set->rings; *link;) {
		struct xnnd_served_ring *served = *link;
		int status = served->running ? 0 : atomic_load(&served->end_code);

		if (status == 0 && !served->running)
			status = run_block(served, filter);
		if (status < 0) {
			*link = served->next;
			atomic_store(&served->end_code, status);
			xnnd_ring_end(served->ring, status);
			tell_loop(set, &served->removed);
			continue;
		}
		link = &served->next;
		if (status == 0)
			continue;
		worked = true;
		served->n_idle_wakes = 0;
		if (served->watch == XNND_WATCH_LOOP)
			tell_loop(set, &served->stepped);
	}
	return worked;
}

void xnnd_ring_set_sleep(struct xnnd_ring_set *set)
{
	struct waitv_entry entries[WAITV_MAX];
	struct xnnd_served_ring *watched[WAITV_MAX];
	size_t n_entries = 1;
	bool has_news = atomic_load(&set->arrivals);

	entries[0] = waitv_entry(&set->sleeper->state, XNND_ASLEEP);
	entries[0].flags |= FUTEX_PRIVATE_FLAG;
	for (struct xnnd_served_ring *served = set->rings; served && !has_news; served = served->next) {
		struct xnnd_ring *ring = served->ring;

		atomic_store(&ring->shared->daemon_sleeps, 1);
		has_news = xnnd_ring_waiting(ring) != 0 || atomic_load(&served->end_code);
		if (served->watch == XNND_WATCH_DIRECT) {
			watched[n_entries] = served;
			entries[n_entries++] = waitv_entry(&ring->shared->pushed, ring->done);
		}
	}
	if (!has_news && n_entries == 1) {
		xnnd_sleeper_wait(set->sleeper);
	} else if (!has_news) {
		long woken = waitv(entries, n_entries);

		if (woken > 0 && ++watched[woken]->n_idle_wakes > XNND_MAX_IDLE_WAKES)
			atomic_store(&watched[woken]->end_code, -EPROTO);
	}
	for (struct xnnd_served_ring *served = set->rings; served; served = served->next)
		atomic_store_explicit(&served->ring->shared->daemon_sleeps, 0, memory_order_relaxed);
}
