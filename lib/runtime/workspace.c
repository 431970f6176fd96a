#include "lib/runtime/workspace.h"

#include <errno.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include "lib/base/clock.h"
#include "lib/base/macros.h"

/* Addresses are set aside for this many times the size, so that growth seldom has to move and touch everything anew. */
#define HEADROOM 16
/* A huge page is faulted in several times as fast as the small ones that it stands for. */
#define HUGE_PAGE_BYTES ((size_t)2 << 20)
/* Between the checkpoints of one who waits for the lock. Each costs a wake-up, and its place among the waiters. */
#define LOCK_WAIT_NS 2000000
#define NS_PER_SECOND 1000000000

/* Addresses, of which only a workspace's bytes from `memory` on may be touched. */
struct reservation {
	void *start;
	size_t length;
	char *memory;
	size_t capacity; /* from memory on */
};

/* Memory that a run may have been inside when the workspace moved. It counts until that run has left. */
struct retired {
	struct retired *next;
	struct reservation reservation;
	size_t bytes;
	unsigned epoch;
};

struct xnnd_workspace {
	/* Counts entries and exits, so it is odd while somebody is inside. */
	_Alignas(XNND_CACHE_LINE) atomic_uint epoch;
	_Atomic(void *) memory;
	bool locked;
	pthread_mutex_t lock;

	atomic_uint refs;
	atomic_size_t bytes;
	pthread_mutex_t claims_lock;
	/* guarded by claims_lock */
	struct xnnd_workspace_claim *claims;
	struct reservation reservation;
	_Atomic(struct retired *) retired; /* may be compared with NULL without the lock */
};

static atomic_size_t total_bytes, total_count;

/* Returns 0 or -ENOMEM. */
static int reserve(struct reservation *reservation, size_t capacity)
{
	size_t slack = capacity >= HUGE_PAGE_BYTES ? HUGE_PAGE_BYTES : 0;
	void *start = mmap(NULL, capacity + slack, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	if (start == MAP_FAILED)
		return -ENOMEM;
	*reservation = (struct reservation){ start, capacity + slack, start, capacity };
	if (slack) {
		reservation->memory = (char *)XNND_ROUND_UP((uintptr_t)start, HUGE_PAGE_BYTES);
		madvise(start, reservation->length, MADV_HUGEPAGE); /* only advice, which a kernel may not know */
	}
	return 0;
}

static void give_back(const struct reservation *reservation)
{
	if (reservation->start)
		munmap(reservation->start, reservation->length);
}

/* Gives back the retired memory that nobody is inside any more. */
static void collect(struct xnnd_workspace *workspace)
{
	struct retired *kept = NULL;

	for (struct retired *old = workspace->retired, *next; old; old = next) {
		next = old->next;
		if (old->epoch & 1 && old->epoch == workspace->epoch) {
			old->next = kept;
			kept = old;
		} else {
			give_back(&old->reservation);
			total_bytes -= old->bytes;
			free(old);
		}
	}
	workspace->retired = kept;
}

int xnnd_workspace_new(bool locked, struct xnnd_workspace **out)
{
	struct xnnd_workspace *workspace = aligned_alloc(XNND_CACHE_LINE, sizeof(*workspace));
	pthread_mutexattr_t attributes;

	if (!workspace)
		return -ENOMEM;
	*workspace = (struct xnnd_workspace){ .locked = locked, .refs = 1 };
	pthread_mutexattr_init(&attributes);
	pthread_mutexattr_setprotocol(&attributes, PTHREAD_PRIO_INHERIT);
	if (pthread_mutex_init(&workspace->lock, &attributes)) /* a kernel without priority inheritance */
		pthread_mutex_init(&workspace->lock, NULL);
	pthread_mutexattr_destroy(&attributes);
	pthread_mutex_init(&workspace->claims_lock, NULL);
	total_count++;
	*out = workspace;
	return 0;
}

struct xnnd_workspace *xnnd_workspace_ref(struct xnnd_workspace *workspace)
{
	workspace->refs++;
	return workspace;
}

void xnnd_workspace_unref(struct xnnd_workspace *workspace)
{
	if (!workspace || --workspace->refs)
		return;
	collect(workspace);
	give_back(&workspace->reservation);
	total_bytes -= workspace->bytes;
	total_count--;
	pthread_mutex_destroy(&workspace->lock);
	pthread_mutex_destroy(&workspace->claims_lock);
	free(workspace);
}

/* The holder's run may last a minute, so the waiter's thread must go on showing progress, and serving short work. */
static int take_lock(struct xnnd_workspace *workspace, struct xnnd_checkpoint *checkpoint)
{
	for (;;) {
		struct timespec until;

		clock_gettime(CLOCK_REALTIME, &until); /* the only clock for such a mutex before Linux 5.14 */
		until.tv_nsec += LOCK_WAIT_NS;
		until.tv_sec += until.tv_nsec / NS_PER_SECOND;
		until.tv_nsec %= NS_PER_SECOND;
		if (pthread_mutex_timedlock(&workspace->lock, &until) == 0)
			return 0;

		int rc = xnnd_checkpoint_pass(checkpoint);

		if (rc)
			return rc;
	}
}

int xnnd_workspace_acquire(struct xnnd_workspace *workspace, struct xnnd_checkpoint *checkpoint, void **memory,
			   struct xnnd_lock_cost *cost)
{
	*cost = (struct xnnd_lock_cost){ .locked = workspace->locked };
	if (workspace->locked) {
		uint64_t start_ns = xnnd_clock_ns();
		int rc = take_lock(workspace, checkpoint);

		cost->wait_ns = xnnd_clock_ns() - start_ns;
		if (rc)
			return rc;
	}
	/* Sequentially consistent with move(): either it sees us inside, or we see its new memory. */
	if (atomic_fetch_or(&workspace->epoch, 1) & 1)
		return -EBUSY;
	*memory = workspace->memory;
	return 0;
}

void xnnd_workspace_release(struct xnnd_workspace *workspace)
{
	/* Pairs with the loads in collect() and in the next acquisition. */
	atomic_fetch_add_explicit(&workspace->epoch, 1, memory_order_release);
	if (workspace->locked)
		pthread_mutex_unlock(&workspace->lock);
}

void xnnd_workspace_fault_in(void *memory, size_t bytes)
{
	/* If this fails, the pages come one by one as they are touched. */
	madvise(memory, bytes, MADV_POPULATE_WRITE);
}

/* Takes @reservation in place of the present one. It waits for no run, since the caller itself may be inside. */
static int move(struct xnnd_workspace *workspace, struct reservation reservation)
{
	struct retired *old = malloc(sizeof(*old));

	if (!old)
		return -ENOMEM;
	/* Warm instances expect resident memory. Of a large workspace, the old and the new are not held together. */
	xnnd_workspace_fault_in(reservation.memory, XNND_MIN(workspace->bytes, HUGE_PAGE_BYTES));
	workspace->memory = reservation.memory;
	*old = (struct retired){ workspace->retired, workspace->reservation, workspace->bytes, workspace->epoch };
	total_bytes += old->bytes;
	workspace->retired = old;
	workspace->reservation = reservation;
	collect(workspace);
	xnnd_workspace_fault_in(reservation.memory, workspace->bytes);
	return 0;
}

static int grow(struct xnnd_workspace *workspace, size_t bytes)
{
	struct reservation larger;

	if (bytes <= workspace->reservation.capacity)
		return mprotect(workspace->reservation.memory, bytes, PROT_READ | PROT_WRITE) < 0 ? -ENOMEM : 0;

	int rc = bytes < SIZE_MAX / 2 / HEADROOM ? reserve(&larger, bytes * HEADROOM) : -ENOMEM;

	if (rc) /* addresses may be limited too */
		rc = reserve(&larger, bytes);
	if (rc)
		return rc;
	rc = mprotect(larger.memory, bytes, PROT_READ | PROT_WRITE) < 0 ? -ENOMEM : move(workspace, larger);
	if (rc)
		give_back(&larger);
	return rc;
}

/* Whoever is inside has a claim, and so keeps below @bytes. */
static void shrink(struct xnnd_workspace *workspace, size_t bytes)
{
	char *tail = workspace->reservation.memory + bytes;
	size_t tail_bytes = workspace->bytes - bytes;

	munlock(tail, tail_bytes); /* locked pages would not be given back */
	madvise(tail, tail_bytes, MADV_DONTNEED);
	mprotect(tail, tail_bytes, PROT_NONE);
}

/* Gives the workspace the size of its largest claim. Only growth can fail. */
static int resize(struct xnnd_workspace *workspace)
{
	size_t page = (size_t)sysconf(_SC_PAGESIZE), bytes = 0;
	int rc = 0;

	for (const struct xnnd_workspace_claim *claim = workspace->claims; claim; claim = claim->next)
		bytes = XNND_MAX(bytes, XNND_ROUND_UP(claim->bytes, page));
	if (bytes > workspace->bytes)
		rc = grow(workspace, bytes);
	else if (bytes < workspace->bytes)
		shrink(workspace, bytes);
	collect(workspace);
	if (!rc)
		total_bytes += bytes - atomic_exchange(&workspace->bytes, bytes);
	return rc;
}

int xnnd_workspace_claim(struct xnnd_workspace *workspace, struct xnnd_workspace_claim *claim, size_t bytes)
{
	pthread_mutex_lock(&workspace->claims_lock);
	*claim = (struct xnnd_workspace_claim){ workspace->claims, bytes };
	workspace->claims = claim;

	int rc = resize(workspace);

	if (rc)
		workspace->claims = claim->next;
	pthread_mutex_unlock(&workspace->claims_lock);
	return rc;
}

void xnnd_workspace_unclaim(struct xnnd_workspace *workspace, struct xnnd_workspace_claim *claim)
{
	pthread_mutex_lock(&workspace->claims_lock);
	for (struct xnnd_workspace_claim **link = &workspace->claims; *link; link = &(*link)->next) {
		if (*link == claim) {
			*link = claim->next;
			resize(workspace);
			break;
		}
	}
	pthread_mutex_unlock(&workspace->claims_lock);
}

void xnnd_workspace_make_resident(struct xnnd_workspace *workspace, const struct xnnd_workspace_claim *claim)
{
	pthread_mutex_lock(&workspace->claims_lock);
	collect(workspace);
	xnnd_workspace_fault_in(workspace->reservation.memory, claim->bytes);
	pthread_mutex_unlock(&workspace->claims_lock);
}

void xnnd_workspace_collect(struct xnnd_workspace *workspace)
{
	if (!workspace->retired)
		return;
	pthread_mutex_lock(&workspace->claims_lock);
	collect(workspace);
	pthread_mutex_unlock(&workspace->claims_lock);
}

void xnnd_workspace_list_pages(struct xnnd_workspace *workspace, const struct xnnd_workspace_claim *claim,
			       struct xnnd_pages *pages)
{
	pthread_mutex_lock(&workspace->claims_lock);
	xnnd_pages_add(pages, workspace, sizeof(*workspace));
	xnnd_pages_add(pages, workspace->reservation.memory, claim->bytes);
	pthread_mutex_unlock(&workspace->claims_lock);
}

size_t xnnd_workspace_bytes(const struct xnnd_workspace *workspace)
{
	return workspace->bytes;
}

size_t xnnd_workspace_total_bytes(void)
{
	return total_bytes;
}

size_t xnnd_workspace_count(void)
{
	return total_count;
}
