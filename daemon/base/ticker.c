#include "daemon/base/ticker.h"

#include <errno.h>
#include <sys/timerfd.h>
#include <unistd.h>

#include "lib/base/macros.h"

static void set_running(struct xnnd_ticker *ticker, bool running)
{
	struct timespec period = { .tv_nsec = running ? ticker->period_ms * 1000000L : 0 };

	ticker->running = running;
	timerfd_settime(ticker->fd, 0, &(struct itimerspec){ .it_interval = period, .it_value = period }, NULL);
}

static void on_readable(uv_poll_t *poll, int status XNND_UNUSED, int events XNND_UNUSED)
{
	struct xnnd_ticker *ticker = XNND_CONTAINER(poll, struct xnnd_ticker, poll);
	uint64_t n_ticks;

	if (read(ticker->fd, &n_ticks, sizeof(n_ticks)) > 0 && !ticker->tick(ticker))
		set_running(ticker, false);
}

int xnnd_ticker_init(struct xnnd_ticker *ticker, uv_loop_t *loop)
{
	ticker->fd = timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC | TFD_NONBLOCK);
	if (ticker->fd < 0)
		return -errno;

	int r = uv_poll_init(loop, &ticker->poll, ticker->fd);

	if (r < 0) {
		close(ticker->fd);
		return r;
	}
	return uv_poll_start(&ticker->poll, UV_READABLE, on_readable);
}

void xnnd_ticker_fini(struct xnnd_ticker *ticker)
{
	if (!uv_is_active((uv_handle_t *)&ticker->poll))
		return;
	uv_close((uv_handle_t *)&ticker->poll, NULL);
	close(ticker->fd);
}

void xnnd_ticker_start(struct xnnd_ticker *ticker)
{
	if (!ticker->running)
		set_running(ticker, true);
}
