#include "daemon/base/inbox.h"

#include <errno.h>
#include <sys/eventfd.h>
#include <unistd.h>

/* Not a uv_async_t: its receiver spins until the sender is back from its system call, which is slow on one core. */
static void on_ring(uv_poll_t *poll, int status XNND_UNUSED, int events XNND_UNUSED)
{
	struct xnnd_inbox *inbox = XNND_CONTAINER(poll, struct xnnd_inbox, poll);
	eventfd_t count;

	eventfd_read(inbox->fd, &count);
	xnnd_inbox_drain(inbox);
	xnnd_waiters_notify(&inbox->rung);
}

int xnnd_inbox_init(struct xnnd_inbox *inbox, uv_loop_t *loop)
{
	xnnd_chain_init(&inbox->rung);
	inbox->fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
	if (inbox->fd < 0)
		return -errno;

	int r = uv_poll_init(loop, &inbox->poll, inbox->fd);

	if (r < 0) {
		close(inbox->fd);
		return r;
	}
	return uv_poll_start(&inbox->poll, UV_READABLE, on_ring);
}

void xnnd_inbox_fini(struct xnnd_inbox *inbox)
{
	uv_close((uv_handle_t *)&inbox->poll, NULL);
	close(inbox->fd);
}

void xnnd_inbox_post(struct xnnd_inbox *inbox, struct xnnd_letter *letter)
{
	letter->next = atomic_load_explicit(&inbox->newest, memory_order_relaxed);
	while (!atomic_compare_exchange_weak(&inbox->newest, &letter->next, letter))
		;
}

void xnnd_inbox_ring(struct xnnd_inbox *inbox)
{
	eventfd_write(inbox->fd, 1);
}

void xnnd_inbox_drain(struct xnnd_inbox *inbox)
{
	struct xnnd_letter *oldest = NULL, *next;

	if (!atomic_load(&inbox->newest))
		return;
	for (struct xnnd_letter *letter = atomic_exchange(&inbox->newest, NULL); letter; letter = next) {
		next = letter->next;
		letter->next = oldest;
		oldest = letter;
	}
	for (; oldest; oldest = next) {
		next = oldest->next;
		oldest->open(oldest);
	}
}
