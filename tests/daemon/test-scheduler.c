#include <stdlib.h>

#include "daemon/models/stats.h"
#include "daemon/workers/worker.h"
#include "tests/support/suite.h"

#define N_WORKERS 3
#ifdef XNND_SANITIZED
#define N_ITEMS 50000
#else
#define N_ITEMS 2000000
#endif

static struct xnnd_worker workers[N_WORKERS];
static struct xnnd_dispatcher shared = { .workers = { &workers[0].sleeper, &workers[1].sleeper, &workers[2].sleeper },
					 .n_workers = N_WORKERS };
static struct xnnd_dispatcher *const dispatcher = &shared;
static struct xnnd_inbox inbox;

/* The dispatcher never looks inside its work. */
static struct xnnd_work *work(uintptr_t number)
{
	return (struct xnnd_work *)number;
}

static uintptr_t take(unsigned worker, struct xnnd_claim *claim)
{
	return xnnd_dispatcher_take(dispatcher, worker, NULL, claim) ? (uintptr_t)claim->work : 0;
}

START_TEST(dispatcher_serves_queues_in_turn_and_work_in_order)
{
	struct xnnd_run_queue *flooded = xnnd_dispatcher_add_queue(dispatcher, NULL, 0, 1),
			      *other = xnnd_dispatcher_add_queue(dispatcher, NULL, 0, 1);
	static const uintptr_t order[] = { 1, 11, 2, 12, 3, 4, 0 };
	struct xnnd_claim claim;

	for (uintptr_t i = 1; i <= 4; i++)
		ck_assert(xnnd_dispatcher_offer(dispatcher, flooded, work(i), 0));
	ck_assert(!xnnd_dispatcher_offer(dispatcher, flooded, work(5), 0));
	ck_assert(xnnd_dispatcher_offer(dispatcher, other, work(11), 0) &&
		  xnnd_dispatcher_offer(dispatcher, other, work(12), 0));
	ck_assert_uint_eq(take(1, &claim), 0); /* it holds neither model */
	for (size_t i = 0; i < XNND_COUNT(order); i++)
		ck_assert_uint_eq(take(0, &claim), order[i]);
}
END_TEST

START_TEST(dispatcher_passes_over_a_busy_workspace)
{
	struct xnnd_trylock *lock = xnnd_dispatcher_add_lock(dispatcher);
	struct xnnd_run_queue *queues[] = { xnnd_dispatcher_add_queue(dispatcher, lock, 0, N_WORKERS),
					    xnnd_dispatcher_add_queue(dispatcher, lock, 0, N_WORKERS),
					    xnnd_dispatcher_add_queue(dispatcher, NULL, 0, N_WORKERS) };
	struct xnnd_claim holder, claim;

	for (uintptr_t i = 0; i < 3; i++)
		xnnd_dispatcher_offer(dispatcher, queues[i], work(i + 1), 0);
	ck_assert_uint_eq(take(0, &holder), 1);
	ck_assert_uint_eq(take(1, &claim), 3);
	ck_assert_uint_eq(take(2, &claim), 0);
	xnnd_dispatcher_release(&holder);
	ck_assert_uint_eq(take(0, &claim), 2);
	ck_assert(!holder.blocked_since_ns && claim.blocked_since_ns);
}
END_TEST

START_TEST(queue_lets_a_single_request_overtake_a_pipeline)
{
	struct xnnd_work *jobs = calloc(101, sizeof(*jobs));
	struct xnnd_queue queue;
	struct xnnd_claim claim;
	unsigned n_ahead = 0;

	xnnd_dlist_init(&inbox.woken);
	xnnd_queue_init(&queue, dispatcher, &inbox, xnnd_dispatcher_add_queue(dispatcher, NULL, 0, 1));
	for (unsigned i = 0; i <= 100; i++) {
		jobs[i].item.rank = i % 100;
		xnnd_queue_add(&queue, &jobs[i]);
	}
	for (; take(0, &claim) && claim.work != &jobs[100]; n_ahead++)
		if (claim.wants_refill)
			xnnd_waiters_notify(&inbox.woken);
	ck_assert_uint_eq(n_ahead, 4);
	ck_assert_uint_eq(xnnd_queue_length(&queue), 96);
	free(jobs);
}
END_TEST

static _Atomic uint8_t n_times_seen[N_ITEMS + 1];
static _Atomic uint32_t n_done, n_awaited;
static unsigned n_inside_lock; /* only the lock keeps this from being a race */

static void *consume(void *data)
{
	struct xnnd_worker *worker = data;
	struct xnnd_claim claim;

	while (!worker->stopping) {
		if (!xnnd_dispatcher_take(dispatcher, worker->index, NULL, &claim)) {
			xnnd_worker_sleep(worker);
			continue;
		}
		if (claim.lock)
			n_inside_lock++;
		n_times_seen[(uintptr_t)claim.work]++;
		xnnd_dispatcher_release(&claim);
		if (++n_done == n_awaited)
			xnnd_futex_wake(&n_done);
	}
	return NULL;
}

/* A lost wake-up shows as a time-out here. */
static void await(uint32_t count)
{
	n_awaited = count;
	for (uint32_t seen; (seen = n_done) < count;)
		if (xnnd_futex_wait(&n_done, seen, 30000000000) < 0)
			ck_abort_msg("stuck at item %u of %u", seen, count);
}

START_TEST(dispatcher_hands_over_each_of_millions_exactly_once)
{
	struct xnnd_run_queue *queues[16];
	struct xnnd_trylock *lock = xnnd_dispatcher_add_lock(dispatcher);
	unsigned n_locked = 0;
	uint64_t seed = 1;

	for (unsigned i = 0; i < XNND_COUNT(queues); i++)
		queues[i] = xnnd_dispatcher_add_queue(dispatcher, i < 2 ? lock : NULL, i % N_WORKERS,
						      i % 4 == 3 ? 1 : N_WORKERS);
	for (unsigned i = 0; i < N_WORKERS; i++) {
		xnnd_worker_init(&workers[i], &inbox);
		workers[i].index = i;
		workers[i].dispatcher = dispatcher;
		ck_assert_int_eq(pthread_create(&workers[i].thread, NULL, consume, &workers[i]), 0);
	}
	for (uintptr_t item = 1; item <= N_ITEMS; item++) {
		struct xnnd_run_queue *queue = NULL;
		struct xnnd_slot *slot = NULL;

		for (size_t tried = 0; !slot; tried++) {
			if (tried == XNND_COUNT(queues))
				await((uint32_t)item - 1);
			queue = queues[(item + tried) % XNND_COUNT(queues)];
			slot = xnnd_dispatcher_offer(dispatcher, queue, work(item), 0);
		}
		if (test_between(&seed, 0, 15) == 0 && xnnd_dispatcher_withdraw(queue, slot, work(item))) {
			n_times_seen[item]++;
			n_done++;
		} else {
			n_locked += queue->lock != NULL;
		}
		if (test_between(&seed, 0, 999) == 0) /* a gap, which ends just as the workers go to sleep */
			await((uint32_t)item - (uint32_t)test_between(&seed, 0, 1));
	}
	await(N_ITEMS);
	for (unsigned i = 0; i < N_WORKERS; i++)
		xnnd_worker_stop(&workers[i]);
	ck_assert_uint_eq(n_inside_lock, n_locked);
	for (size_t item = 1; item <= N_ITEMS; item++)
		if (n_times_seen[item] != 1)
			ck_abort_msg("item %zu was seen %d times", item, n_times_seen[item]);
}
END_TEST

START_TEST(percentiles_are_good_to_two_percent)
{
	static struct xnnd_histogram histogram;

	ck_assert_uint_eq(xnnd_histogram_percentile(&histogram, 0.5), 0);
	for (uint64_t i = 1; i <= 1000; i++)
		xnnd_histogram_add(&histogram, i * i * i);
	for (uint64_t i = 1; i <= 1000; i++) {
		double exact = (double)(i * i * i);

		ck_assert_double_eq_tol((double)xnnd_histogram_percentile(&histogram, ((double)i - 0.5) / 1000), exact,
					exact * 0.02);
	}
	xnnd_histogram_add(&histogram, UINT64_MAX);
	ck_assert_uint_eq(histogram.buckets[XNND_HISTOGRAM_BUCKETS - 1], 1);
}
END_TEST

void test_suite(TCase *tests)
{
	tcase_add_test(tests, dispatcher_serves_queues_in_turn_and_work_in_order);
	tcase_add_test(tests, dispatcher_passes_over_a_busy_workspace);
	tcase_add_test(tests, queue_lets_a_single_request_overtake_a_pipeline);
	tcase_add_test(tests, dispatcher_hands_over_each_of_millions_exactly_once);
	tcase_add_test(tests, percentiles_are_good_to_two_percent);
}
