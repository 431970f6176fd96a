/* Linked into xnnd with --wrap, this puts each pass of a thread over its streams under RealtimeSanitizer. */
#if __has_include(<sanitizer/rtsan_interface.h>)
#include <sanitizer/rtsan_interface.h>
#else /* the linter is an older clang */
void __rtsan_disable(void), __rtsan_enable(void);
#endif

#include "daemon/workers/rings.h"

__typeof__(xnnd_ring_set_run) __real_xnnd_ring_set_run, __wrap_xnnd_ring_set_run;
__typeof__(xnnd_inbox_wake) __real_xnnd_inbox_wake, __wrap_xnnd_inbox_wake;

static bool run_checked(struct xnnd_ring_set *set, const struct xnnd_work_filter *filter) NONBLOCKING
{
	return __real_xnnd_ring_set_run(set, filter);
}

bool __wrap_xnnd_ring_set_run(struct xnnd_ring_set *set, const struct xnnd_work_filter *filter)
{
	return run_checked(set, filter);
}

/* When a stream ends, the loop is told through an eventfd that cannot block. The sanitizer objects to every write. */
void __wrap_xnnd_inbox_wake(struct xnnd_inbox *inbox)
{
	__rtsan_disable();
	__real_xnnd_inbox_wake(inbox);
	__rtsan_enable();
}
