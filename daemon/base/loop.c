#include "daemon/base/loop.h"

#include "lib/base/clock.h"

int xnnd_loop_init(struct xnnd_loop *loop)
{
	int r = uv_loop_init(&loop->uv);

	if (r < 0)
		return r;
	xnnd_dlist_init(&loop->phase_changed);
	loop->started_ns = xnnd_clock_ns();
	return xnnd_inbox_init(&loop->inbox, &loop->uv);
}

static void close_handle(uv_handle_t *handle, void *data XNND_UNUSED)
{
	if (!uv_is_closing(handle))
		uv_close(handle, NULL);
}

void xnnd_loop_fini(struct xnnd_loop *loop)
{
	xnnd_inbox_fini(&loop->inbox);
	uv_walk(&loop->uv, close_handle, NULL);
	while (uv_run(&loop->uv, UV_RUN_DEFAULT))
		;
	uv_loop_close(&loop->uv);
}

void xnnd_loop_run(struct xnnd_loop *loop)
{
	while (loop->phase != XNND_DRAINING || loop->n_holds)
		uv_run(&loop->uv, UV_RUN_DEFAULT);
}

void xnnd_loop_set_phase(struct xnnd_loop *loop, enum xnnd_phase phase)
{
	if (loop->phase == phase)
		return;
	/* With nothing else holding a loop that begins to drain, it is this release that stops it. */
	xnnd_loop_hold(loop);
	loop->phase = phase;
	xnnd_observers_notify(&loop->phase_changed);
	xnnd_loop_release(loop);
}

void xnnd_loop_hold(struct xnnd_loop *loop)
{
	loop->n_holds++;
}

void xnnd_loop_release(struct xnnd_loop *loop)
{
	if (--loop->n_holds == 0 && loop->phase == XNND_DRAINING)
		uv_stop(&loop->uv);
}

int xnnd_loop_check_open(const struct xnnd_loop *loop, struct xnnd_error *err)
{
	if (loop->phase == XNND_DRAINING)
		return xnnd_error_set(err, -ESHUTDOWN, "the daemon is shutting down");
	return 0;
}
