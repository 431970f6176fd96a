#include "lib/cache/cache.h"

#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <unistd.h>

#include "lib/base/clock.h"
#include "lib/base/hash.h"
#include "lib/cache/identity.h"
#include "lib/cache/lease.h"
#include "lib/cache/stamp.h"

#define WRITER_NICE 10 /* about a tenth of a core that a run wants too */
/* Even at its priority the writer takes a slice of a core when it wakes, so a short first run is left to end. */
#define WRITE_DELAY_NS 30000000
#define CLOSING_NS UINT64_C(3000000000)
#define SYNC_PIECE_BYTES (8 << 20) /* a second of a slow card, for which a daemon that stops may have to wait */

/* Each kind is done only when none of an earlier one waits, since writing is what gives memory back. */
enum chore {
	WRITE,
	STAMP,
	SYNC,
	N_CHORES
};

struct job {
	struct job *next;
	struct xnnd_cache_entry entry;
	int fd;	      /* of the entry, once it has a file. It shares the area's lease. */
	int original; /* as in xnnd_cache_save() */
	uint64_t due_ns;
	const _Atomic uint64_t *deadline_ns; /* of writing it */
};

struct xnnd_cache {
	struct xnnd_folder folder;
	uint64_t identity;
	void (*warn)(const char *folder, int code);
	atomic_bool has_warned;
	pthread_t writer, guard;
	_Atomic uint64_t deadline_ns; /* UINT64_MAX until it closes */

	pthread_mutex_t lock;
	pthread_cond_t changed;
	/* guarded by lock */
	pid_t guard_id;		    /* fixed once xnnd_cache_new() returns */
	struct job *jobs[N_CHORES]; /* oldest first */
	enum chore current;	    /* N_CHORES while the writer is idle */
	const struct xnnd_area *current_area;
	unsigned n_flushing;
};

static const struct xnnd_cache_name secret_name = { XNND_CACHE_SECRET, 0 };

static bool is_closing(const struct xnnd_cache *cache)
{
	return cache->deadline_ns != UINT64_MAX;
}

static void free_job(struct job *job)
{
	if (job->fd >= 0)
		close(job->fd);
	if (job->original >= 0)
		close(job->original);
	xnnd_cache_entry_fini(&job->entry);
	free(job);
}

/* The lock is held. */
static void append(struct xnnd_cache *cache, enum chore chore, struct job *job)
{
	struct job **link = &cache->jobs[chore];

	while (*link)
		link = &(*link)->next;
	job->next = NULL;
	*link = job;
	pthread_cond_broadcast(&cache->changed);
}

/* Takes @job, which ends after the last chore, or if it has no file. */
static void pass_on(struct xnnd_cache *cache, struct job *job, enum chore next)
{
	if (next == N_CHORES || job->fd < 0) {
		free_job(job);
		return;
	}
	pthread_mutex_lock(&cache->lock);
	append(cache, next, job);
	pthread_mutex_unlock(&cache->lock);
}

/* The folder may be new, or may have been emptied. A secret that is there stays, since entries depend on it. */
static int keep_secret(struct xnnd_cache *cache)
{
	struct xnnd_hash_secret secret;

	if (xnnd_folder_read_note(&cache->folder, secret_name, &secret, sizeof(secret)))
		return 0;
	secret = xnnd_hash_fix_secret(NULL);
	return xnnd_folder_write_note(&cache->folder, secret_name, &secret, sizeof(secret));
}

/* Takes @fd, which may be -errno. Returns a descriptor for reading what was written, or -errno. */
static int fill(const struct job *job, int fd)
{
	if (fd < 0)
		return fd;

	int rc = xnnd_cache_entry_write(fd, &job->entry, job->deadline_ns);

	if (!rc)
		rc = xnnd_fd_reopen(fd);
	close(fd);
	return rc;
}

/* A sound entry that has the same bytes already. */
static int open_twin(struct xnnd_cache *cache, const struct xnnd_cache_entry *entry)
{
	struct xnnd_cache_entry twin = { .name = entry->name };
	struct xnnd_contents found;
	int fd = xnnd_cache_entry_open(&cache->folder, &twin, cache->guard_id);

	xnnd_cache_entry_fini(&twin);
	if (fd < 0)
		return fd;

	bool is_known = xnnd_stamp_find(&cache->folder, fd, &found);

	if (!is_known)
		is_known = !xnnd_contents_read(fd, twin.contents.size, NULL, &found);
	if (is_known && found.size == entry->contents.size && found.digest == entry->contents.digest)
		return fd;
	xnnd_lease_close(fd);
	return -EBADMSG;
}

/* A file that cannot be leased gets no name, and so is as safe. */
static int write_to_folder(struct xnnd_cache *cache, const struct job *job, bool *is_leased)
{
	const struct xnnd_cache_entry *entry = &job->entry;
	int rc = keep_secret(cache);
	int fd = rc ? rc : fill(job, xnnd_folder_create(&cache->folder, xnnd_cache_entry_bytes(entry)));

	if (fd < 0)
		return fd;
	*is_leased = !xnnd_lease_take(fd, cache->guard_id);
	xnnd_folder_hold(fd);
	if (*is_leased)
		xnnd_folder_link(&cache->folder, fd, entry->name);
	return fd;
}

static void write_entry(struct xnnd_cache *cache, struct job *job)
{
	struct xnnd_cache_entry *entry = &job->entry;
	bool is_file = entry->name.kind == XNND_CACHE_FILE;
	int fd = is_file ? open_twin(cache, entry) : -ENOENT;
	bool is_leased = fd >= 0;

	if (!is_file)
		entry->contents.digest = xnnd_digest_of(xnnd_area_data(entry->area), entry->contents.size);
	if (fd < 0)
		fd = write_to_folder(cache, job, &is_leased);
	if (!is_leased && fd != -ECANCELED && cache->warn && !atomic_exchange(&cache->has_warned, true))
		cache->warn(cache->folder.path, fd < 0 ? fd : -ENOLCK);
	if (fd < 0 && is_file && *job->deadline_ns == UINT64_MAX) /* with a deadline, the model is going */
		fd = fill(job, xnnd_folder_create_elsewhere(xnnd_cache_entry_bytes(entry)));
	job->fd = fd < 0 ? -1 : fcntl(fd, F_DUPFD_CLOEXEC, 0);

	struct xnnd_backing backing = xnnd_cache_entry_backing(entry, fd, is_leased);

	xnnd_area_end_saving(entry->area, &backing);
}

static void stamp_entry(struct xnnd_cache *cache, struct job *job)
{
	if (!xnnd_lease_is_held(job->fd) || xnnd_clock_ns() > cache->deadline_ns)
		return;
	xnnd_stamp_leased(&cache->folder, job->fd, &job->entry.contents);
	if (job->original >= 0)
		xnnd_stamp_by_reading(&cache->folder, job->original, cache->guard_id);
}

/* Pages that failed to reach the disk would read back as something else, once the kernel has dropped them. */
static void sync_entry(struct xnnd_cache *cache, struct job *job)
{
	unsigned flags = SYNC_FILE_RANGE_WAIT_BEFORE | SYNC_FILE_RANGE_WRITE | SYNC_FILE_RANGE_WAIT_AFTER;
	size_t size = xnnd_cache_entry_bytes(&job->entry);

	for (size_t at = 0; at < size && !is_closing(cache); at += SYNC_PIECE_BYTES) {
		if (sync_file_range(job->fd, (off_t)at, SYNC_PIECE_BYTES, flags) < 0 &&
		    (errno == EIO || errno == ENOSPC)) {
			xnnd_area_detach(job->entry.area);
			xnnd_folder_unlink(&cache->folder, job->entry.name);
			return;
		}
	}
}

/* The lock is held. Waits for a job, and sets the current chore. NULL once it closes and none is left. */
static struct job *take_job(struct xnnd_cache *cache)
{
	for (;;) {
		enum chore chore = WRITE;

		while (chore < N_CHORES && !cache->jobs[chore])
			chore++;

		struct job *job = chore < N_CHORES ? cache->jobs[chore] : NULL;

		if (!job && is_closing(cache))
			return NULL;
		if (!job) {
			pthread_cond_wait(&cache->changed, &cache->lock);
		} else if (xnnd_clock_ns() < job->due_ns && !cache->n_flushing && !is_closing(cache)) {
			struct timespec due = { (time_t)(job->due_ns / 1000000000), (long)(job->due_ns % 1000000000) };

			pthread_cond_timedwait(&cache->changed, &cache->lock, &due);
		} else {
			cache->jobs[chore] = job->next;
			cache->current = chore;
			cache->current_area = job->entry.area;
			return job;
		}
	}
}

static void *run_writer(void *argument)
{
	static void (*const chores[])(struct xnnd_cache *, struct job *) = { write_entry, stamp_entry, sync_entry };
	struct xnnd_cache *cache = argument;

	setpriority(PRIO_PROCESS, (id_t)gettid(), getpriority(PRIO_PROCESS, 0) + WRITER_NICE);
	pthread_mutex_lock(&cache->lock);
	for (struct job *job = take_job(cache); job; job = take_job(cache)) {
		enum chore chore = cache->current;

		pthread_mutex_unlock(&cache->lock);
		chores[chore](cache, job);
		pass_on(cache, job, chore + 1);
		pthread_mutex_lock(&cache->lock);
		cache->current = N_CHORES;
		pthread_cond_broadcast(&cache->changed);
	}
	pthread_mutex_unlock(&cache->lock);
	return NULL;
}

/* It ends only after the writer, which sets its id to 0. */
static void *run_guard(void *argument)
{
	struct xnnd_cache *cache = argument;
	bool goes_on = true;
	sigset_t awaited;

	sigemptyset(&awaited);
	sigaddset(&awaited, XNND_LEASE_SIGNAL);
	pthread_mutex_lock(&cache->lock);
	cache->guard_id = gettid();
	pthread_cond_broadcast(&cache->changed);
	pthread_mutex_unlock(&cache->lock);
	while (goes_on) {
		sigwaitinfo(&awaited, NULL);
		xnnd_areas_rescue();
		pthread_mutex_lock(&cache->lock);
		goes_on = cache->guard_id;
		pthread_mutex_unlock(&cache->lock);
	}
	return NULL;
}

/* With all signals blocked. So a limit on the size of files is an error of write(), and not the end of the process. */
static int start_thread(struct xnnd_cache *cache, pthread_t *thread, const char *name, void *(*run)(void *))
{
	sigset_t all, before;

	sigfillset(&all);
	pthread_sigmask(SIG_BLOCK, &all, &before);

	int rc = -pthread_create(thread, NULL, run, cache);

	pthread_sigmask(SIG_SETMASK, &before, NULL);
	if (!rc)
		pthread_setname_np(*thread, name);
	return rc;
}

static void stop_guard(struct xnnd_cache *cache)
{
	pthread_mutex_lock(&cache->lock);
	cache->guard_id = 0;
	pthread_kill(cache->guard, XNND_LEASE_SIGNAL);
	pthread_mutex_unlock(&cache->lock);
	pthread_join(cache->guard, NULL);
}

static int start_threads(struct xnnd_cache *cache)
{
	int rc = start_thread(cache, &cache->guard, "xnnd-lease", run_guard);

	if (rc)
		return rc;
	pthread_mutex_lock(&cache->lock);
	while (!cache->guard_id)
		pthread_cond_wait(&cache->changed, &cache->lock);
	pthread_mutex_unlock(&cache->lock);
	rc = start_thread(cache, &cache->writer, "xnnd-cache", run_writer);
	if (rc)
		stop_guard(cache);
	return rc;
}

static void destroy(struct xnnd_cache *cache)
{
	pthread_cond_destroy(&cache->changed);
	pthread_mutex_destroy(&cache->lock);
	free(cache->folder.path);
	free(cache);
}

int xnnd_cache_new(const struct xnnd_cache_options *options, struct xnnd_cache **out)
{
	struct xnnd_cache *cache = malloc(sizeof(*cache));
	struct xnnd_hash_secret secret;
	pthread_condattr_t attributes;

	if (!cache)
		return -ENOMEM;
	*cache = (struct xnnd_cache){ .folder = { options->folder ? strdup(options->folder) : NULL,
						  options->limit_bytes },
				      .warn = options->warn,
				      .deadline_ns = UINT64_MAX,
				      .current = N_CHORES };
	pthread_mutex_init(&cache->lock, NULL);
	pthread_condattr_init(&attributes);
	pthread_condattr_setclock(&attributes, CLOCK_MONOTONIC);
	pthread_cond_init(&cache->changed, &attributes);
	if (xnnd_folder_read_note(&cache->folder, secret_name, &secret, sizeof(secret)))
		xnnd_hash_fix_secret(&secret);
	cache->identity = xnnd_identity(options->isa);

	int rc = options->folder && !cache->folder.path ? -ENOMEM : start_threads(cache);

	if (rc)
		destroy(cache);
	else
		*out = cache;
	return rc;
}

void xnnd_cache_free(struct xnnd_cache *cache)
{
	if (!cache)
		return;
	pthread_mutex_lock(&cache->lock);
	cache->deadline_ns = xnnd_clock_ns() + CLOSING_NS;
	pthread_cond_broadcast(&cache->changed);
	pthread_mutex_unlock(&cache->lock);
	pthread_join(cache->writer, NULL);
	stop_guard(cache);
	destroy(cache);
}

void xnnd_cache_flush(struct xnnd_cache *cache)
{
	pthread_mutex_lock(&cache->lock);
	cache->n_flushing++;
	pthread_cond_broadcast(&cache->changed);
	while (cache->jobs[WRITE] || cache->jobs[STAMP] || cache->current < SYNC)
		pthread_cond_wait(&cache->changed, &cache->lock);
	cache->n_flushing--;
	pthread_mutex_unlock(&cache->lock);
}

struct xnnd_cache_name xnnd_cache_name_file(const struct xnnd_contents *file)
{
	return (struct xnnd_cache_name){ XNND_CACHE_FILE, xnnd_hash_keyed(file, sizeof(*file), 0) };
}

struct xnnd_cache_name xnnd_cache_name_packed(const struct xnnd_cache *cache, const struct xnnd_contents *file,
					      unsigned slot)
{
	uint64_t parts[] = { file->digest, cache->identity, slot };

	return (struct xnnd_cache_name){ XNND_CACHE_PACKED, xnnd_hash_keyed(parts, sizeof(parts), 0) };
}

bool xnnd_cache_recognise(struct xnnd_cache *cache, int fd, struct xnnd_contents *out)
{
	return xnnd_stamp_find(&cache->folder, fd, out);
}

/* NULL if memory is out. */
static struct job *new_job(struct xnnd_cache *cache, const struct xnnd_cache_entry *entry)
{
	struct job *job = malloc(sizeof(*job));

	if (!job)
		return NULL;
	*job = (struct job){ .entry = { entry->name, entry->contents, xnnd_area_ref(entry->area) },
			     .fd = -1,
			     .original = -1,
			     .deadline_ns = &cache->deadline_ns,
			     .due_ns = xnnd_clock_ns() + WRITE_DELAY_NS };
	return job;
}

/* Takes @fd. */
static void stamp_later(struct xnnd_cache *cache, const struct xnnd_cache_entry *entry, int fd)
{
	struct job *job = new_job(cache, entry);

	if (!job) {
		close(fd);
		return;
	}
	job->fd = fd;
	pass_on(cache, job, STAMP);
}

bool xnnd_cache_load(struct xnnd_cache *cache, struct xnnd_cache_name name, struct xnnd_cache_entry *out)
{
	struct xnnd_cache_entry entry = { .name = name };
	struct xnnd_contents stamped;
	int fd = xnnd_cache_entry_open(&cache->folder, &entry, cache->guard_id), twin = -1;

	if (fd >= 0) {
		struct xnnd_backing backing = xnnd_cache_entry_backing(&entry, fd, true);
		bool is_stamped = xnnd_stamp_find(&cache->folder, fd, &stamped) && stamped.digest == backing.digest;

		twin = is_stamped ? -1 : fcntl(fd, F_DUPFD_CLOEXEC, 0);
		entry.area = xnnd_area_open(&backing, !is_stamped);
	}
	if (!entry.area) {
		if (twin >= 0)
			close(twin);
		xnnd_cache_entry_fini(&entry);
		return false;
	}
	if (twin >= 0)
		stamp_later(cache, &entry, twin);
	*out = entry;
	return true;
}

bool xnnd_cache_borrow(struct xnnd_cache *cache, int fd, size_t size, struct xnnd_cache_entry *out)
{
	int own = xnnd_stamp_is_possible(fd) ? xnnd_fd_reopen(fd) : -ENOTSUP;
	int rc = own < 0 ? own : xnnd_lease_take(own, cache->guard_id);

	if (!rc)
		rc = xnnd_contents_read(own, size, NULL, &out->contents);
	if (rc) {
		xnnd_lease_close(own);
		return false;
	}
	out->area = xnnd_area_open(&(struct xnnd_backing){ own, size, out->contents.digest, .is_leased = true }, false);
	return out->area;
}

void xnnd_cache_save(struct xnnd_cache *cache, const struct xnnd_cache_entry *entry, int original)
{
	size_t bytes = entry->n_records * sizeof(*entry->records);
	struct xnnd_record *records = malloc(bytes + 1);
	struct job *job = records ? new_job(cache, entry) : NULL;

	if (!job) {
		free(records);
		if (original >= 0)
			close(original);
		return;
	}
	job->entry.records = bytes ? memcpy(records, entry->records, bytes) : records;
	job->entry.n_records = entry->n_records;
	job->original = original;
	xnnd_area_begin_saving(entry->area);
	pthread_mutex_lock(&cache->lock);
	append(cache, WRITE, job);
	pthread_mutex_unlock(&cache->lock);
}

/* The lock is held. NULL if @area does not wait to be written. */
static struct job *withdraw(struct xnnd_cache *cache, const struct xnnd_area *area)
{
	struct job **link = &cache->jobs[WRITE];

	while (*link && (*link)->entry.area != area)
		link = &(*link)->next;

	struct job *job = *link;

	if (job)
		*link = job->next;
	return job;
}

void xnnd_cache_settle(struct xnnd_cache *cache, const struct xnnd_area *area)
{
	pthread_mutex_lock(&cache->lock);
	while (cache->current == WRITE && cache->current_area == area)
		pthread_cond_wait(&cache->changed, &cache->lock);

	struct job *job = withdraw(cache, area);

	pthread_mutex_unlock(&cache->lock);
	if (!job)
		return;

	_Atomic uint64_t deadline_ns = xnnd_clock_ns() + CLOSING_NS;

	job->deadline_ns = &deadline_ns;
	write_entry(cache, job);
	job->deadline_ns = NULL;
	pass_on(cache, job, STAMP);
}
