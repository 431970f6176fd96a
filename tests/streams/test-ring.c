#include <fcntl.h>
#include <pthread.h>
#include <sys/mman.h>

#include "proto/ring.h"
#include "tests/support/suite.h"

#define STRIDE (2 * sizeof(struct xnnd_ring_slot))

static struct xnnd_ring daemon_end, client_end;
static int memfd;

static void open_ring(uint32_t n_slots)
{
	ck_assert_int_eq(xnnd_ring_create(&daemon_end, n_slots, STRIDE, STRIDE, 0, &memfd), 0);
	ck_assert_int_eq(xnnd_ring_map(&client_end, memfd, STRIDE, STRIDE), 0);
}

static void close_ring(void)
{
	xnnd_ring_fini(&client_end);
	xnnd_ring_fini(&daemon_end);
	close(memfd);
}

static uint64_t *payload(struct xnnd_ring_slot *slot)
{
	return (uint64_t *)(slot + 1);
}

START_TEST(ring_keeps_order_across_the_counters_wrap)
{
	open_ring(4);

	uint32_t first = client_end.pushed;

	for (uint64_t round = 0; round < 20; round++) {
		for (uint64_t i = 0; i < 4; i++) {
			*payload(xnnd_ring_input(&client_end, client_end.pushed)) = round * 4 + i;
			xnnd_ring_push(&client_end);
		}
		for (int left = 4; left > 0; left--) {
			ck_assert_int_eq(xnnd_ring_waiting(&daemon_end), left);
			*payload(xnnd_ring_output(&daemon_end, daemon_end.done)) =
				~*payload(xnnd_ring_input(&daemon_end, daemon_end.done));
			xnnd_ring_finish(&daemon_end);
		}
		ck_assert_int_eq(xnnd_ring_ready(&client_end), 4);
		for (uint64_t i = 0; i < 4; i++)
			ck_assert_uint_eq(*payload(xnnd_ring_output(&client_end, client_end.pulled++)),
					  ~(round * 4 + i));
	}
	ck_assert_uint_lt(client_end.pushed, first);
	close_ring();
}
END_TEST

START_TEST(ring_rejects_counters_out_of_range)
{
	open_ring(4);
	client_end.shared->pushed = daemon_end.done + 5;
	ck_assert_int_eq(xnnd_ring_waiting(&daemon_end), -EPROTO);
	client_end.shared->pushed = daemon_end.done - 1;
	ck_assert_int_eq(xnnd_ring_waiting(&daemon_end), -EPROTO);
	daemon_end.shared->done = client_end.pushed + 1;
	ck_assert_int_eq(xnnd_ring_ready(&client_end), -EPROTO);
	ck_assert_int_eq(xnnd_ring_wait(&client_end, XNND_FOREVER), -EPROTO);
	close_ring();
}
END_TEST

START_TEST(ring_cannot_be_resized)
{
	open_ring(4);
	ck_assert_int_lt(ftruncate(memfd, 0), 0);
	ck_assert_int_lt(ftruncate(memfd, 1 << 20), 0);
	close_ring();
}
END_TEST

START_TEST(ring_is_not_mapped_unless_sealed_and_as_described)
{
	struct xnnd_ring other = { 0 };
	int unsealed = memfd_create("unsealed", MFD_CLOEXEC);

	open_ring(4);
	ck_assert_int_eq(write(unsealed, daemon_end.shared, daemon_end.size), (ssize_t)daemon_end.size);
	ck_assert_int_eq(xnnd_ring_map(&other, unsealed, STRIDE, STRIDE), -EPROTO);
	ck_assert_int_eq(xnnd_ring_map(&other, memfd, 2 * STRIDE, STRIDE), -EPROTO);
	daemon_end.shared->n_slots = 8;
	ck_assert_int_eq(xnnd_ring_map(&other, memfd, STRIDE, STRIDE), -EPROTO);
	daemon_end.shared->n_slots = 4;
	daemon_end.shared->version++;
	ck_assert_int_eq(xnnd_ring_map(&other, memfd, STRIDE, STRIDE), -EPROTO);
	close(unsealed);
	close_ring();
}
END_TEST

START_TEST(ring_size_refuses_impossible_geometry)
{
	ck_assert_uint_eq(xnnd_ring_size(2, 128, 192), 640 + 2 * (128 + 192) + 64);
	ck_assert_uint_eq(xnnd_ring_size(0, 64, 64), 0);
	ck_assert_uint_eq(xnnd_ring_size(3, 64, 64), 0);
	ck_assert_uint_eq(xnnd_ring_size(2 * XNND_RING_MAX_SLOTS, 64, 64), 0);
	ck_assert_uint_eq(xnnd_ring_size(4, SIZE_MAX / 4, 64), 0);
}
END_TEST

START_TEST(ring_wait_gives_results_before_the_end)
{
	open_ring(4);
	xnnd_ring_push(&client_end);
	xnnd_ring_push(&client_end);
	ck_assert_int_eq(xnnd_ring_wait(&client_end, 1000000), -ETIMEDOUT);
	xnnd_ring_finish(&daemon_end);
	xnnd_ring_end(&daemon_end, -ESHUTDOWN);
	ck_assert_int_eq(xnnd_ring_wait(&client_end, XNND_FOREVER), 0);
	client_end.pulled++;
	ck_assert_int_eq(xnnd_ring_wait(&client_end, XNND_FOREVER), -ESHUTDOWN);
	close_ring();
}
END_TEST

#define N_EXCHANGES 20000

static void *answer_all(void *argument)
{
	uint64_t seed = 1;

	for (int i = 0; i < N_EXCHANGES; i++) {
		while (xnnd_ring_waiting(&daemon_end) == 0) {
			atomic_store(&daemon_end.shared->daemon_sleeps, 1);
			if (xnnd_ring_waiting(&daemon_end) == 0)
				xnnd_futex_wait(&daemon_end.shared->pushed, daemon_end.done, XNND_FOREVER);
		}
		for (int pauses = test_between(&seed, 0, 30); pauses > 0; pauses--)
			xnnd_spin_pause();
		*payload(xnnd_ring_output(&daemon_end, daemon_end.done)) =
			*payload(xnnd_ring_input(&daemon_end, daemon_end.done));
		xnnd_ring_finish(&daemon_end);
	}
	return argument;
}

/* Neither side has a timeout, so a lost wake-up hangs. */
START_TEST(ring_loses_no_wake_up_in_either_direction)
{
	pthread_t thread;

	/* One mapping, since ThreadSanitizer knows memory by its address. */
	ck_assert_int_eq(xnnd_ring_create(&daemon_end, 2, STRIDE, STRIDE, 0, &memfd), 0);
	client_end = daemon_end;
	ck_assert_int_eq(pthread_create(&thread, NULL, answer_all, NULL), 0);
	for (uint64_t i = 0; i < N_EXCHANGES; i++) {
		*payload(xnnd_ring_input(&client_end, client_end.pushed)) = i;
		xnnd_ring_push(&client_end);
		xnnd_ring_flush(&client_end);
		if (xnnd_ring_wait(&client_end, XNND_FOREVER) < 0 ||
		    *payload(xnnd_ring_output(&client_end, client_end.pulled++)) != i)
			ck_abort_msg("exchange %d went wrong", (int)i);
	}
	pthread_join(thread, NULL);
	xnnd_ring_fini(&daemon_end);
	close(memfd);
}
END_TEST

/* The sleeper has set its flag but is not in the kernel yet, so this wake-up reaches nobody. The next one must come. */
START_TEST(a_late_wake_up_leaves_the_sleeper_flagged)
{
	_Atomic uint32_t sleeps = 1, counter = 0;

	xnnd_ring_wake(&sleeps, &counter);
	ck_assert_uint_eq(sleeps, 1);
}
END_TEST

void test_suite(TCase *tests)
{
	tcase_add_test(tests, a_late_wake_up_leaves_the_sleeper_flagged);
	tcase_add_test(tests, ring_keeps_order_across_the_counters_wrap);
	tcase_add_test(tests, ring_rejects_counters_out_of_range);
	tcase_add_test(tests, ring_loses_no_wake_up_in_either_direction);
	tcase_add_test(tests, ring_cannot_be_resized);
	tcase_add_test(tests, ring_is_not_mapped_unless_sealed_and_as_described);
	tcase_add_test(tests, ring_size_refuses_impossible_geometry);
	tcase_add_test(tests, ring_wait_gives_results_before_the_end);
}
