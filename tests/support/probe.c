/*
 * Preloaded into xnnd, this counts the lock and heap calls of its worker and real-time threads, and makes a chosen
 * allocation fail. $XNND_PROBE names the file that it shares with the test; probe.py is the other end.
 */
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <malloc.h>
#include <pthread.h>
#include <semaphore.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

/* These run before a sanitizer is ready for them. */
#define BARE __attribute__((no_sanitize("address", "thread", "undefined")))

static struct {
	_Atomic int64_t locks, heap_calls;
	_Atomic int64_t countdown; /* the allocation that takes it from 1 to 0 fails */
} *shared;

__attribute__((constructor)) static void attach(void)
{
	const char *path = getenv("XNND_PROBE");
	int fd = path ? open(path, O_RDWR | O_CLOEXEC) : -1;
	void *memory = mmap(NULL, sizeof(*shared), PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);

	if (memory == MAP_FAILED)
		abort();
	close(fd);
	shared = memory;
}

BARE static bool is_watched(void)
{
	char name[16] = "";

	if (!shared)
		return false;
	syscall(SYS_prctl, PR_GET_NAME, name);
	return strncmp(name, "xnnd-work-", 10) == 0 || strncmp(name, "xnnd-rt-", 8) == 0;
}

BARE static bool lock_call(void)
{
	if (is_watched())
		shared->locks++;
	return true;
}

BARE static bool heap_call(void)
{
	if (is_watched())
		shared->heap_calls++;
	return true;
}

BARE static bool may_allocate(void)
{
	heap_call();
	if (!shared || shared->countdown <= 0 || atomic_fetch_sub(&shared->countdown, 1) != 1)
		return true;
	errno = ENOMEM;
	return false;
}

#define NEXT(name) \
	static __typeof__(name) *_Atomic next; \
	if (!next) \
	next = (__typeof__(name) *)dlsym(RTLD_NEXT, #name)

#define INTERPOSE(type, name, parameters, arguments, allowed, failure) \
	BARE type name parameters \
	{ \
		NEXT(name); \
		return allowed() ? next arguments : (failure); \
	}
#define ALLOCATOR(name, parameters, arguments) INTERPOSE(void *, name, parameters, arguments, may_allocate, NULL)
#define LOCK(name, parameters, arguments) INTERPOSE(int, name, parameters, arguments, lock_call, 0)

/* clang-format off */
ALLOCATOR(malloc, (size_t size), (size))
ALLOCATOR(calloc, (size_t count, size_t size), (count, size))
ALLOCATOR(realloc, (void *old, size_t size), (old, size))
ALLOCATOR(aligned_alloc, (size_t alignment, size_t size), (alignment, size))
ALLOCATOR(memalign, (size_t alignment, size_t size), (alignment, size))
INTERPOSE(int, posix_memalign, (void **out, size_t alignment, size_t size), (out, alignment, size), may_allocate, ENOMEM)
INTERPOSE(void *, mmap, (void *at, size_t size, int protection, int flags, int fd, off_t offset),
	  (at, size, protection, flags, fd, offset), may_allocate, MAP_FAILED)
INTERPOSE(int, munmap, (void *at, size_t size), (at, size), heap_call, 0)
LOCK(pthread_mutex_lock, (pthread_mutex_t *lock), (lock))
LOCK(pthread_mutex_trylock, (pthread_mutex_t *lock), (lock))
LOCK(pthread_mutex_timedlock, (pthread_mutex_t *lock, const struct timespec *until), (lock, until))
LOCK(pthread_rwlock_rdlock, (pthread_rwlock_t *lock), (lock))
LOCK(pthread_rwlock_wrlock, (pthread_rwlock_t *lock), (lock))
LOCK(pthread_spin_lock, (pthread_spinlock_t *lock), (lock))
LOCK(sem_wait, (sem_t *semaphore), (semaphore))

BARE void free(void *memory)
{
	/* Under ASan, dlsym() first frees the message of an earlier failure. That one is left behind. */
	static _Thread_local volatile bool finding __attribute__((tls_model("initial-exec")));

	if (finding)
		return;
	finding = true;
	NEXT(free);
	finding = false;
	heap_call();
	next(memory);
}
/* clang-format on */
