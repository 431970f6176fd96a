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

enum xnnd_watch xnnd_host_choose_watch(const struct xnnd_host *host)
{
	/* An old kernel or a seccomp filter gives another error. */
	bool has_waitv = waitv(NULL, 0) < 0 && errno == EINVAL;

	return has_waitv && host->n_direct < WAITV_MAX - 1 ? XNND_WATCH_DIRECT : XNND_WATCH_RELAY;
}

void xnnd_host_admit(struct xnnd_tenant *tenant)
{
	struct xnnd_host *host = tenant->host;

	host->n_direct += tenant->watch == XNND_WATCH_DIRECT;
	tenant->next = atomic_load(&host->arrivals);
	while (!atomic_compare_exchange_weak(&host->arrivals, &tenant->next, tenant))
		;
	xnnd_worker_wake(host->worker);
}

void xnnd_host_evict(struct xnnd_tenant *tenant, int reason)
{
	if (atomic_compare_exchange_strong(&tenant->evicted, &(int){ 0 }, reason))
		xnnd_worker_wake(tenant->host->worker);
}

void xnnd_host_forget(struct xnnd_tenant *tenant)
{
	tenant->host->n_direct -= tenant->watch == XNND_WATCH_DIRECT;
}

static void take_arrivals(struct xnnd_host *host)
{
	if (!atomic_load_explicit(&host->arrivals, memory_order_relaxed))
		return;
	for (struct xnnd_tenant *tenant = atomic_exchange(&host->arrivals, NULL), *next; tenant; tenant = next) {
		next = tenant->next;
		tenant->next = host->tenants;
		host->tenants = tenant;
	}
}

static void tell_loop(struct xnnd_host *host, struct xnnd_letter *letter)
{
	xnnd_inbox_post(host->inbox, letter);
	xnnd_inbox_ring(host->inbox);
}

/* One block of each stream in turn, so that none waits long for another. */
static bool serve(struct xnnd_guest *guest)
{
	struct xnnd_host *host = XNND_CONTAINER(guest, struct xnnd_host, guest);
	bool worked = false;

	take_arrivals(host);
	for (struct xnnd_tenant **link = &host->tenants, *tenant; (tenant = *link);) {
		int status = atomic_load(&tenant->evicted);

		if (status == 0)
			status = xnnd_runner_run(&tenant->runner);
		if (status < 0) {
			*link = tenant->next;
			atomic_store(&tenant->evicted, status);
			xnnd_ring_end(&tenant->runner.ring, status);
			tell_loop(host, &tenant->left);
			continue;
		}
		link = &tenant->next;
		if (status == 0)
			continue;
		worked = true;
		tenant->n_idle_wakes = 0;
		if (tenant->watch == XNND_WATCH_LOOP)
			tell_loop(host, &tenant->stepped);
	}
	return worked;
}

static void sleep_on_all(struct xnnd_guest *guest, _Atomic uint32_t *word, uint32_t asleep)
{
	struct xnnd_host *host = XNND_CONTAINER(guest, struct xnnd_host, guest);
	struct waitv_entry entries[WAITV_MAX];
	struct xnnd_tenant *watched[WAITV_MAX];
	size_t n_entries = 1;
	bool has_news = atomic_load(&host->arrivals);

	entries[0] = waitv_entry(word, asleep);
	for (struct xnnd_tenant *tenant = host->tenants; tenant && !has_news; tenant = tenant->next) {
		struct xnnd_ring *ring = &tenant->runner.ring;

		atomic_store(&ring->shared->daemon_sleeps, 1);
		has_news = xnnd_ring_waiting(ring) != 0 || atomic_load(&tenant->evicted);
		if (tenant->watch == XNND_WATCH_DIRECT) {
			watched[n_entries] = tenant;
			entries[n_entries++] = waitv_entry(&ring->shared->pushed, ring->done);
		}
	}
	if (!has_news && n_entries == 1) {
		xnnd_futex_wait(word, asleep, XNND_FOREVER);
	} else if (!has_news) {
		long woken = waitv(entries, n_entries);

		if (woken > 0 && ++watched[woken]->n_idle_wakes > XNND_MAX_IDLE_WAKES)
			atomic_store(&watched[woken]->evicted, -EPROTO);
	}
	for (struct xnnd_tenant *tenant = host->tenants; tenant; tenant = tenant->next)
		atomic_store_explicit(&tenant->runner.ring.shared->daemon_sleeps, 0, memory_order_relaxed);
}

void xnnd_host_init(struct xnnd_host *host, struct xnnd_worker *worker, struct xnnd_inbox *inbox)
{
	*host = (struct xnnd_host){ .guest = { .serve = serve, .sleep = sleep_on_all },
				    .worker = worker,
				    .inbox = inbox };
}
