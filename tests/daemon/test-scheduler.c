#include <stdlib.h>

#include "daemon/daemon.h"
#include "lib/base/futex.h"
#include "tests/support/suite.h"

#define N_WORKERS 3
#ifdef XNND_SANITIZED
#define N_ITEMS 50000
#else
#define N_ITEMS 2000000
#endif

static struct xnnd_worker workers[N_WORKERS];
static struct xnnd_daemon owner = { .board = { .workers = workers, .n_workers = N_WORKERS } };
static struct xnnd_board *const board = &owner.board;

/* The board never looks inside a job. */
static struct xnnd_job *job(uintptr_t number)
{
	return (struct xnnd_job *)number;
}

static uintptr_t take(unsigned worker, struct xnnd_claim *claim)
{
	return xnnd_board_take(board, worker, claim) ? (uintptr_t)claim->job : 0;
}

START_TEST(board_serves_lanes_in_turn_and_jobs_in_order)
{
	struct xnnd_lane *flooded = xnnd_board_add_lane(board, NULL, 0, 1),
			 *other = xnnd_board_add_lane(board, NULL, 0, 1);
	static const uintptr_t order[] = { 1, 11, 2, 12, 3, 4, 0 };
	struct xnnd_claim claim;

	for (uintptr_t i = 1; i <= 4; i++)
		ck_assert(xnnd_board_offer(board, flooded, job(i)));
	ck_assert(!xnnd_board_offer(board, flooded, job(5)));
	ck_assert(xnnd_board_offer(board, other, job(11)) && xnnd_board_offer(board, other, job(12)));
	ck_assert_uint_eq(take(1, &claim), 0); /* it holds neither model */
	for (size_t i = 0; i < XNND_COUNT(order); i++)
		ck_assert_uint_eq(take(0, &claim), order[i]);
}
END_TEST

START_TEST(board_passes_over_a_busy_workspace)
{
	struct xnnd_gate *gate = xnnd_board_add_gate(board);
	struct xnnd_lane *lanes[] = { xnnd_board_add_lane(board, gate, 0, N_WORKERS),
				      xnnd_board_add_lane(board, gate, 0, N_WORKERS),
				      xnnd_board_add_lane(board, NULL, 0, N_WORKERS) };
	struct xnnd_claim holder, claim;

	for (uintptr_t i = 0; i < 3; i++)
		xnnd_board_offer(board, lanes[i], job(i + 1));
	ck_assert_uint_eq(take(0, &holder), 1);
	ck_assert_uint_eq(take(1, &claim), 3);
	ck_assert_uint_eq(take(2, &claim), 0);
	xnnd_board_release(&holder);
	ck_assert_uint_eq(take(0, &claim), 2);
	ck_assert(!holder.blocked_since_ns && claim.blocked_since_ns);
}
END_TEST

START_TEST(queue_lets_a_single_request_overtake_a_pipeline)
{
	struct xnnd_job *jobs = calloc(101, sizeof(*jobs));
	struct xnnd_queue queue;
	struct xnnd_claim claim;
	unsigned n_ahead = 0;

	xnnd_chain_init(&owner.inbox.rung);
	xnnd_queue_init(&queue, &owner, xnnd_board_add_lane(board, NULL, 0, 1));
	for (unsigned i = 0; i <= 100; i++) {
		jobs[i].rank = i % 100;
		xnnd_queue_add(&queue, &jobs[i]);
	}
	for (; take(0, &claim) && claim.job != &jobs[100]; n_ahead++)
		if (claim.wants_refill)
			xnnd_waiters_notify(&owner.inbox.rung);
	ck_assert_uint_eq(n_ahead, 4);
	ck_assert_uint_eq(xnnd_queue_length(&queue), 96);
	free(jobs);
}
END_TEST

static _Atomic uint8_t n_times_seen[N_ITEMS + 1];
static _Atomic uint32_t n_done, n_awaited;
static unsigned n_inside_gate; /* only the gate keeps this from being a race */

static void *consume(void *data)
{
	struct xnnd_worker *worker = data;
	struct xnnd_claim claim;

	while (!owner.stopping) {
		if (!xnnd_board_take(board, worker->index, &claim)) {
			xnnd_worker_rest(worker);
			continue;
		}
		if (claim.gate)
			n_inside_gate++;
		n_times_seen[(uintptr_t)claim.job]++;
		xnnd_board_release(&claim);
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

START_TEST(board_hands_over_each_of_millions_exactly_once)
{
	struct xnnd_lane *lanes[16];
	struct xnnd_gate *gate = xnnd_board_add_gate(board);
	unsigned n_gated = 0;
	uint64_t seed = 1;

	for (unsigned i = 0; i < XNND_COUNT(lanes); i++)
		lanes[i] = xnnd_board_add_lane(board, i < 2 ? gate : NULL, i % N_WORKERS, i % 4 == 3 ? 1 : N_WORKERS);
	for (unsigned i = 0; i < N_WORKERS; i++) {
		workers[i].index = i;
		workers[i].daemon = &owner;
		ck_assert_int_eq(pthread_create(&workers[i].thread, NULL, consume, &workers[i]), 0);
	}
	for (uintptr_t item = 1; item <= N_ITEMS; item++) {
		struct xnnd_lane *lane = NULL;
		struct xnnd_slot *slot = NULL;

		for (size_t tried = 0; !slot; tried++) {
			if (tried == XNND_COUNT(lanes))
				await((uint32_t)item - 1);
			lane = lanes[(item + tried) % XNND_COUNT(lanes)];
			slot = xnnd_board_offer(board, lane, job(item));
		}
		if (test_between(&seed, 0, 15) == 0 && xnnd_board_withdraw(lane, slot, job(item))) {
			n_times_seen[item]++;
			n_done++;
		} else {
			n_gated += lane->gate != NULL;
		}
		if (test_between(&seed, 0, 999) == 0) /* a gap, which ends just as the workers go to sleep */
			await((uint32_t)item - (uint32_t)test_between(&seed, 0, 1));
	}
	await(N_ITEMS);
	owner.stopping = true;
	for (unsigned i = 0; i < N_WORKERS; i++) {
		xnnd_worker_wake(&workers[i]);
		pthread_join(workers[i].thread, NULL);
	}
	ck_assert_uint_eq(n_inside_gate, n_gated);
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
	tcase_add_test(tests, board_serves_lanes_in_turn_and_jobs_in_order);
	tcase_add_test(tests, board_passes_over_a_busy_workspace);
	tcase_add_test(tests, queue_lets_a_single_request_overtake_a_pipeline);
	tcase_add_test(tests, board_hands_over_each_of_millions_exactly_once);
	tcase_add_test(tests, percentiles_are_good_to_two_percent);
}
