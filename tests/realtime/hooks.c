/* Linked into xnnd with --wrap, this puts each pass of a thread over its streams under RealtimeSanitizer. */
#if __has_include(<sanitizer/rtsan_interface.h>)
#include <sanitizer/rtsan_interface.h>
#else /* the linter is an older clang */
void __rtsan_disable(void), __rtsan_enable(void);
#endif

#include "daemon/workers/rings.h"

__typeof__(xnnd_host_init) __real_xnnd_host_init, __wrap_xnnd_host_init;
__typeof__(xnnd_inbox_ring) __real_xnnd_inbox_ring, __wrap_xnnd_inbox_ring;

static bool (*_Atomic serve)(struct xnnd_guest *guest);

static bool serve_checked(struct xnnd_guest *guest) NONBLOCKING
{
	return serve(guest);
}

void __wrap_xnnd_host_init(struct xnnd_host *host, struct xnnd_worker *worker, struct xnnd_inbox *inbox)
{
	__real_xnnd_host_init(host, worker, inbox);
	serve = host->guest.serve;
	host->guest.serve = serve_checked;
}

/* When a stream ends, the loop is told through an eventfd that cannot block. The sanitizer objects to every write. */
void __wrap_xnnd_inbox_ring(struct xnnd_inbox *inbox)
{
	__rtsan_disable();
	__real_xnnd_inbox_ring(inbox);
	__rtsan_enable();
}
