#include "daemon/front/systemd.h"

#include <fcntl.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <systemd/sd-daemon.h>
#include <unistd.h>

#include "daemon/base/log.h"
#include "daemon/models/stream-shapes.h"
#include "lib/base/clock.h"

/* A thread is stuck once it has got nothing done for a whole watchdog period. */
#define LOOKS_PER_PERIOD 4

struct xnnd_systemd {
	uv_timer_t timer;
	bool stuck;
	int spare_fd;
};

/* The protocol line for a state that a service manager knows. */
static const char *const announcements[] = {
	[XNND_STARTING] = "",
	[XNND_READY] = "READY=1\n",
	[XNND_RELOADING] = "RELOADING=1\n",
	[XNND_LEAVING] = "STOPPING=1\n",
	[XNND_DRAINING] = "STOPPING=1\n",
};

/* sd_notify() opens a socket each time. A daemon that is out of descriptors must still feed its watchdog. */
XNND_PRINTF(2, 3) static void tell(struct xnnd_daemon *daemon, const char *format, ...)
{
	struct xnnd_error text;
	va_list args;

	if (!daemon->systemd)
		return;
	va_start(args, format);
	xnnd_error_setv(&text, 0, format, args);
	va_end(args);
	if (daemon->systemd->spare_fd >= 0)
		close(daemon->systemd->spare_fd);
	sd_notify(0, text.message);
	daemon->systemd->spare_fd = fcntl(daemon->inbox.fd, F_DUPFD_CLOEXEC, 0);
}

static void describe_models(const struct xnnd_daemon *daemon, struct xnnd_error *text)
{
	const char *first_failed = NULL;
	unsigned n_ready = 0, n_failed = 0;

	XNND_CHAIN_FOR_EACH(struct xnnd_entry, entry, &daemon->registry.entries, link) {
		n_ready += !entry->failed;
		if (entry->failed && n_failed++ == 0)
			first_failed = entry->config->name;
	}
	if (n_failed)
		xnnd_error_set(text, 0, "Models: %u ready, %u failed (%s%s)", n_ready, n_failed, first_failed,
			       n_failed > 1 ? ", ..." : "");
	else
		xnnd_error_set(text, 0, "Models: %u ready", n_ready);
}

/* @lines end in a newline. A model's name has no control characters, so it cannot add a line of its own. */
static void notify(struct xnnd_daemon *daemon, const char *lines)
{
	struct xnnd_error status;

	if (daemon->state == XNND_READY)
		describe_models(daemon, &status);
	else if (daemon->state >= XNND_LEAVING)
		xnnd_error_set(&status, 0, "Stopping");
	else
		xnnd_error_set(&status, 0, daemon->state == XNND_STARTING ? "Loading the models" : "Reloading");
	tell(daemon, "%sMONOTONIC_USEC=%" PRIu64 "\nSTATUS=%s", lines, xnnd_clock_ns() / 1000, status.message);
}

static void announce_state(struct xnnd_daemon *daemon)
{
	notify(daemon, announcements[daemon->state]);
}

static void update_status(struct xnnd_daemon *daemon)
{
	notify(daemon, "");
}

/* Whoever wakes a worker marks it awake, so this also finds one that never got as far as taking its job. */
static bool is_stuck(struct xnnd_worker *worker)
{
	uint64_t turns = atomic_load_explicit(&worker->turns, memory_order_relaxed);

	if (turns != worker->watch.turns || worker->state == XNND_WORKER_ASLEEP)
		worker->watch.n_idle_looks = 0;
	else
		worker->watch.n_idle_looks++;
	worker->watch.turns = turns;
	return worker->watch.n_idle_looks >= LOOKS_PER_PERIOD;
}

/* Looks at every thread, and names one that is stuck. */
static bool find_stuck_thread(struct xnnd_daemon *daemon, struct xnnd_error *name)
{
	bool found = false;

	for (unsigned i = 0; i < daemon->n_workers; i++)
		if (is_stuck(&daemon->workers[i]))
			found = xnnd_error_set(name, -ETIME, "xnnd-work-%u", i);
	XNND_CHAIN_FOR_EACH(struct xnnd_entry, entry, &daemon->registry.entries, link) {
		struct xnnd_stream_model *streaming = entry->version ? entry->version->streaming : NULL;

		if (streaming && streaming->realtime.config && is_stuck(&streaming->realtime.worker))
			found = xnnd_error_set(name, -ETIME, "%s of model \"%s\"", streaming->realtime.name,
					       entry->config->name);
	}
	return found;
}

/* That this runs at all shows that the loop is alive. */
static void on_timer(uv_timer_t *timer)
{
	struct xnnd_daemon *daemon = timer->loop->data;
	bool was_stuck = daemon->systemd->stuck;
	struct xnnd_error name;

	daemon->systemd->stuck = find_stuck_thread(daemon, &name);
	if (!daemon->systemd->stuck) {
		if (was_stuck) {
			xnnd_log(LOG_NOTICE, "all threads are making progress again");
			update_status(daemon);
		}
		tell(daemon, "WATCHDOG=1");
	} else if (!was_stuck) {
		xnnd_log(LOG_ERR, "thread %s is stuck, so the watchdog will end the daemon", name.message);
		tell(daemon, "STATUS=Thread %s is stuck", name.message);
	}
}

static int inherit_socket(struct xnnd_daemon *daemon, struct xnnd_error *err)
{
	int n_sockets = sd_listen_fds(0);

	if (n_sockets == 0)
		return 0;
	if (n_sockets < 0)
		return xnnd_error_set(err, n_sockets, "cannot take the socket from systemd: %s", strerror(-n_sockets));
	if (n_sockets > 1 || sd_is_socket(SD_LISTEN_FDS_START, AF_UNIX, SOCK_STREAM, 1) <= 0)
		return xnnd_error_set(err, -EINVAL,
				      "the socket unit must have exactly one ListenStream=, a path, and Accept=no");
	daemon->inherited_fd = SD_LISTEN_FDS_START;
	xnnd_log(LOG_INFO, "listening on the socket from systemd, with %u workers", daemon->n_workers);
	if (daemon->config->socket || daemon->config->socket_group != (gid_t)-1)
		xnnd_log(LOG_NOTICE, "the socket unit decides the socket's path, mode and group, not the config");
	return 0;
}

static int start(struct xnnd_daemon *daemon, struct xnnd_error *err)
{
	int r = inherit_socket(daemon, err);
	uint64_t period_us;

	if (r < 0 || !getenv("NOTIFY_SOCKET"))
		return r;
	daemon->systemd = calloc(1, sizeof(*daemon->systemd));
	if (!daemon->systemd)
		return xnnd_error_no_memory(err);
	daemon->systemd->spare_fd = -1;
	uv_timer_init(&daemon->loop, &daemon->systemd->timer);
	announce_state(daemon);
	if (sd_watchdog_enabled(0, &period_us) > 0)
		uv_timer_start(&daemon->systemd->timer, on_timer, 0, XNND_MAX(period_us / 1000 / LOOKS_PER_PERIOD, 1));
	return 0;
}

static void on_closed(uv_handle_t *timer)
{
	free(XNND_CONTAINER(timer, struct xnnd_systemd, timer));
}

static void stop(struct xnnd_daemon *daemon)
{
	if (!daemon->systemd)
		return;
	if (daemon->systemd->spare_fd >= 0)
		close(daemon->systemd->spare_fd);
	uv_close((uv_handle_t *)&daemon->systemd->timer, on_closed);
	daemon->systemd = NULL;
}

const struct xnnd_extension xnnd_systemd_extension = {
	.start = start,
	.state_changed = announce_state,
	.models_changed = update_status,
	.stop = stop,
};
