/* The pool over the cache of weights, as threads that plan and evict at once use it. Sanitizers see most here. */
#include <fcntl.h>
#include <ftw.h>
#include <glob.h>
#include <pthread.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "lib/base/macros.h"
#include "lib/cache/area.h"
#include "lib/cache/cache.h"
#include "lib/cache/store-private.h"
#include "lib/graph/pool.h"
#include "tests/support/suite.h"

#define FILE_BYTES XNND_MIN_STORED_BYTES
#define WEIGHT_BYTES 40000 /* some whole pages, and enough to be saved */
#define N_KEYS 6
#define N_PLANNERS 3

static char folder[32], model_path[64], cache_path[64];
static struct xnnd_cache *cache;
static uint8_t expected[FILE_BYTES];

/* Not in /tmp, which may be in memory, where no file is borrowed or stamped. */
static void set_up(void)
{
	struct xnnd_cache_options options = { .folder = cache_path, .limit_bytes = 1 << 30, .isa = "test" };
	uint64_t seed = 1;

	strcpy(folder, "test-store-XXXXXX");
	ck_assert_ptr_nonnull(mkdtemp(folder));
	snprintf(model_path, sizeof(model_path), "%s/model", folder);
	snprintf(cache_path, sizeof(cache_path), "%s/cache", folder);
	for (size_t i = 0; i < FILE_BYTES; i++)
		expected[i] = (uint8_t)test_between(&seed, 1, 255);

	int fd = open(model_path, O_WRONLY | O_CREAT | O_CLOEXEC, 0600);

	ck_assert_int_eq(xnnd_write_at(fd, expected, FILE_BYTES, 0), 0);
	close(fd);
	ck_assert_int_eq(xnnd_cache_new(&options, &cache), 0);
}

static int remove_one(const char *path, const struct stat *status XNND_UNUSED, int kind XNND_UNUSED,
		      struct FTW *place XNND_UNUSED)
{
	return remove(path);
}

static void tear_down(void)
{
	xnnd_cache_free(cache);
	ck_assert_int_eq(nftw(folder, remove_one, 4, FTW_DEPTH | FTW_PHYS), 0);
}

static struct xnnd_pool *open_model(const uint8_t **data)
{
	struct xnnd_pool *pool = xnnd_pool_new(cache);
	struct xnnd_contents contents;
	int fd = open(model_path, O_RDONLY | O_CLOEXEC);

	ck_assert_int_eq(xnnd_store_read(xnnd_pool_store(pool), fd, FILE_BYTES, data, &contents), 0);
	close(fd);
	return pool;
}

/* The weights of a key are a piece of the file. */
static struct xnnd_blob *pack(struct xnnd_pool *pool, struct xnnd_segment **segment, const uint8_t *file, uint64_t key)
{
	struct xnnd_blob *blob = xnnd_pool_find(pool, key);

	if (blob)
		return blob;

	void *data = memcpy(xnnd_pool_alloc(pool, segment, WEIGHT_BYTES), file + key * WEIGHT_BYTES, WEIGHT_BYTES);

	return xnnd_pool_add(pool, *segment, key, data, WEIGHT_BYTES);
}

static bool is_intact(const struct xnnd_blob *blob, uint64_t key)
{
	return memcmp(blob->data, expected + key * WEIGHT_BYTES, WEIGHT_BYTES) == 0;
}

static void *release(void *blob)
{
	xnnd_blob_unref(blob);
	return NULL;
}

/* The store's lock holds the release up at its worst moment: the pool has let go, and the memory has yet to. */
START_TEST(weights_that_one_plan_takes_while_another_drops_them_are_whole)
{
	for (int round = 0; round < 20; round++) {
		struct xnnd_segment *segment = NULL;
		const uint8_t *file;
		struct xnnd_pool *pool = open_model(&file);
		struct xnnd_blob *lasting = pack(pool, &segment, file, 0), *dropped = pack(pool, &segment, file, 1);
		pthread_t thread;

		ck_assert_int_eq(xnnd_areas_pin(dropped->data, 1), 0); /* as for a stream, or with a full disk */
		xnnd_segment_seal(segment, true);
		xnnd_cache_flush(cache);
		pthread_mutex_lock(&xnnd_pool_store(pool)->lock);
		ck_assert_int_eq(pthread_create(&thread, NULL, release, dropped), 0);
		while (xnnd_pool_bytes(pool) > WEIGHT_BYTES)
			sched_yield();
		pthread_mutex_unlock(&xnnd_pool_store(pool)->lock);

		struct xnnd_blob *taken = xnnd_pool_find(pool, 1);

		pthread_join(thread, NULL);
		ck_assert(!taken || is_intact(taken, 1));
		xnnd_blob_unref(taken);
		xnnd_blob_unref(lasting);
		xnnd_pool_free(pool);
	}
}
END_TEST

struct planner {
	pthread_t thread;
	struct xnnd_pool *pool;
	const uint8_t *file;
	uint64_t seed;
	int n_wrong;
};

static void *plan_and_evict(void *argument)
{
	struct planner *p = argument;

	for (int i = 0; i < 40; i++) {
		struct xnnd_segment *segment = NULL;
		struct xnnd_blob *blobs[3];
		uint64_t keys[XNND_COUNT(blobs)];

		for (size_t k = 0; k < XNND_COUNT(blobs); k++) {
			keys[k] = test_random(&p->seed) % N_KEYS;
			blobs[k] = pack(p->pool, &segment, p->file, keys[k]);
		}
		xnnd_segment_seal(segment, true);
		xnnd_store_trim(xnnd_pool_store(p->pool));
		if (test_random(&p->seed) % 64 == 0)
			xnnd_areas_pin(blobs[0]->data, 1);
		if (test_random(&p->seed) % 8 == 0)
			xnnd_cache_flush(cache);
		for (size_t k = 0; k < XNND_COUNT(blobs); k++) {
			p->n_wrong += !is_intact(blobs[k], keys[k]);
			xnnd_blob_unref(blobs[k]);
		}
	}
	return NULL;
}

static void truncate_entries(void)
{
	char pattern[96];
	glob_t found = { 0 };

	snprintf(pattern, sizeof(pattern), "%s/*.xnnd-[fp]*", cache_path);
	glob(pattern, 0, NULL, &found);
	for (size_t i = 0; i < found.gl_pathc; i++) {
		int fd = open(found.gl_pathv[i], O_WRONLY | O_TRUNC | O_CLOEXEC);

		if (fd >= 0)
			close(fd);
	}
	globfree(&found);
}

START_TEST(threads_plan_and_evict_while_entries_are_written_and_truncated)
{
	for (uint64_t round = 0; round < 12; round++) {
		struct planner planners[N_PLANNERS];
		const uint8_t *file;
		struct xnnd_pool *pool = open_model(&file);

		for (size_t i = 0; i < N_PLANNERS; i++) {
			planners[i] = (struct planner){ .pool = pool, .file = file, .seed = N_PLANNERS * round + i };
			ck_assert_int_eq(pthread_create(&planners[i].thread, NULL, plan_and_evict, &planners[i]), 0);
		}
		for (size_t i = 0; i < N_PLANNERS; i++) {
			if (round % 3)
				truncate_entries();
			pthread_join(planners[i].thread, NULL);
			ck_assert_int_eq(planners[i].n_wrong, 0);
		}
		ck_assert(memcmp(file, expected, FILE_BYTES) == 0);
		xnnd_pool_free(pool);
	}
}
END_TEST

void test_suite(TCase *tests)
{
	tcase_add_checked_fixture(tests, set_up, tear_down);
	tcase_add_test(tests, weights_that_one_plan_takes_while_another_drops_them_are_whole);
	tcase_add_test(tests, threads_plan_and_evict_while_entries_are_written_and_truncated);
}
