#include "daemon/base/inbox.h"

#include <errno.h>
#include <sys/eventfd.h>
#include <unistd.h>

/* Not a uv_async_t: its receiver spins until the sender is back from its system call, which is slow on one core. */
static void on_wake(uv_poll_t *poll, int status XNND_UNUSED, int events XNND_UNUSED)
{
	struct xnnd_inbox *inbox = XNND_CONTAINER(poll, struct xnnd_inbox, poll);
	eventfd_t count;

	eventfd_read(inbox->fd, &count);
	xnnd_inbox_drain(inbox);
	xnnd_waiters_notify(&inbox->woken);
}

int xnnd_inbox_init(struct xnnd_inbox *inbox, uv_loop_t *loop)
{
	xnnd_dlist_init(&inbox->woken);
	inbox->fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
	if (inbox->fd < 0)
		return -errno;

	int r = uv_poll_init(loop, &inbox->poll, inbox->fd);

	if (r < 0) {
		close(inbox->fd);
		return r;
	}
	return uv_poll_start(&inbox->poll, UV_READABLE, on_wake);
}

void xnnd_inbox_fini(struct xnnd_inbox *inbox)
{
	uv_close((uv_handle_t *)&inbox->poll, NULL);
	close(inbox->fd);
}

void xnnd_inbox_post(struct xnnd_inbox *inbox, struct xnnd_event *event)
{
	event->next = atomic_load_explicit(&inbox->newest, memory_order_relaxed);
	while (!atomic_compare_exchange_weak(&inbox->newest, &event->next, event))
		;
}

void xnnd_inbox_wake(struct xnnd_inbox *inbox)
{
	eventfd_write(inbox->fd, 1);
}

void xnnd_inbox_drain(struct xnnd_inbox *inbox)
{
	struct xnnd_event *oldest = NULL, *next;

	if (!atomic_load(&inbox->newest))
		return;
	for (struct xnnd_event *event = atomic_exchange(&inbox->newest, NULL); event; event = next) {
		next = event->next;
		event->next = oldest;
		oldest = event;
	}
	for (; oldest; oldest = next) {
		next = oldest->next;
		oldest->handle(oldest);
	}
}
