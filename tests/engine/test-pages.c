/* What the kernel says of our memory: which pages are locked, and which are resident. */
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include "lib/runtime/workspace.h"
#include "tests/support/suite.h"

#define N_PAGES 12

static size_t page_bytes(void)
{
	return (size_t)sysconf(_SC_PAGESIZE);
}

/* A character for each page. The kernel refuses to discard a page that is locked. */
static void assert_locked(char *memory, const char *expected)
{
	char found[N_PAGES + 1] = "";

	for (size_t i = 0; i < N_PAGES; i++)
		found[i] = madvise(memory + i * page_bytes(), page_bytes(), MADV_DONTNEED) < 0 ? 'L' : '.';
	ck_assert_str_eq(found, expected);
}

START_TEST(a_page_stays_locked_while_any_list_has_it)
{
	size_t page = page_bytes();
	char *memory = mmap(NULL, N_PAGES * page, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	struct xnnd_pages lists[2] = { 0 };

	xnnd_pages_add(&lists[0], memory + 3 * page, 6 * page);
	xnnd_pages_add(&lists[0], memory + page + 1, 2 * page);
	xnnd_pages_add(&lists[1], memory + 2 * page, 1);
	xnnd_pages_add(&lists[1], memory + 6 * page - 1, 2);
	xnnd_pages_add(&lists[1], memory + 8 * page, 3 * page);
	ck_assert_int_eq(xnnd_pages_lock(&lists[0]), 0);
	ck_assert_int_eq(xnnd_pages_lock(&lists[1]), 0);
	assert_locked(memory, ".LLLLLLLLLL.");
	xnnd_pages_fini(&lists[_i]);
	assert_locked(memory, _i ? ".LLLLLLLL..." : "..L..LL.LLL.");
	xnnd_pages_fini(&lists[!_i]);
	assert_locked(memory, "............");
	munmap(memory, N_PAGES * page);
}
END_TEST

static size_t count_resident(void *memory, size_t n_pages)
{
	unsigned char is_resident[N_PAGES];
	size_t count = 0;

	ck_assert_int_eq(mincore(memory, n_pages * page_bytes(), is_resident), 0);
	for (size_t i = 0; i < n_pages; i++)
		count += is_resident[i] & 1;
	return count;
}

/* All of it happens while this thread is inside, so none of it may wait for a run. */
START_TEST(a_workspace_grows_in_place_and_gives_its_end_back)
{
	struct xnnd_workspace_claim small, large;
	struct xnnd_workspace *workspace;
	struct xnnd_lock_cost cost;
	void *memory;

	ck_assert_int_eq(xnnd_workspace_new(false, &workspace), 0);
	ck_assert_int_eq(xnnd_workspace_claim(workspace, &small, 2 * page_bytes()), 0);
	ck_assert_int_eq(xnnd_workspace_acquire(workspace, NULL, &memory, &cost), 0);
	*(char *)memory = 7;
	ck_assert_int_eq(xnnd_workspace_claim(workspace, &large, N_PAGES * page_bytes()), 0);
	ck_assert_uint_eq(count_resident(memory, N_PAGES), 1);
	xnnd_workspace_make_resident(workspace, &large);
	ck_assert_uint_eq(count_resident(memory, N_PAGES), N_PAGES);
	xnnd_workspace_unclaim(workspace, &large);
	ck_assert_uint_eq(count_resident(memory, N_PAGES), 2);
	ck_assert_int_eq(*(char *)memory, 7);
	xnnd_workspace_release(workspace);
	xnnd_workspace_unclaim(workspace, &small);
	xnnd_workspace_unref(workspace);
}
END_TEST

START_TEST(memory_that_a_workspace_moves_from_lasts_as_long_as_the_run_inside)
{
	struct xnnd_workspace_claim claims[3];
	struct xnnd_workspace *workspace;
	struct xnnd_lock_cost cost;
	size_t page = page_bytes();
	void *memory;

	ck_assert_int_eq(xnnd_workspace_new(false, &workspace), 0);
	ck_assert_int_eq(xnnd_workspace_claim(workspace, &claims[0], page), 0);
	ck_assert_int_eq(xnnd_workspace_acquire(workspace, NULL, &memory, &cost), 0);
	*(char *)memory = 7;
	ck_assert_int_eq(xnnd_workspace_claim(workspace, &claims[1], 20 * page), 0);
	ck_assert_int_eq(xnnd_workspace_claim(workspace, &claims[2], 400 * page), 0);
	xnnd_workspace_collect(workspace);
	ck_assert_int_eq(*(char *)memory, 7);
	ck_assert_uint_eq(xnnd_workspace_total_bytes(), 421 * page);
	xnnd_workspace_release(workspace);
	xnnd_workspace_collect(workspace);
	ck_assert_uint_eq(xnnd_workspace_total_bytes(), 400 * page);
	for (int i = 0; i < 3; i++)
		xnnd_workspace_unclaim(workspace, &claims[i]);
	xnnd_workspace_unref(workspace);
	ck_assert_uint_eq(xnnd_workspace_total_bytes(), 0);
}
END_TEST

void test_suite(TCase *tests)
{
	tcase_add_loop_test(tests, a_page_stays_locked_while_any_list_has_it, 0, 2);
	tcase_add_test(tests, a_workspace_grows_in_place_and_gives_its_end_back);
	tcase_add_test(tests, memory_that_a_workspace_moves_from_lasts_as_long_as_the_run_inside);
}
