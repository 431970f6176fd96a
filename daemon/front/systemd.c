#include "daemon/front/systemd.h"

#include <fcntl.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <systemd/sd-daemon.h>
#include <unistd.h>

#include "daemon/base/log.h"
#include "lib/base/clock.h"

/* A thread is stuck once it has got nothing done for a whole watchdog period. */
#define CHECKS_PER_PERIOD 4

/* The protocol line for a state that a service manager knows. */
static const char *const announcements[] = {
	[XNND_STARTING] = "",
	[XNND_READY] = "READY=1\n",
	[XNND_RELOADING] = "RELOADING=1\n",
	[XNND_LEAVING] = "STOPPING=1\n",
	[XNND_DRAINING] = "STOPPING=1\n",
};

/* sd_notify() opens a socket each time. A daemon that is out of descriptors must still feed its watchdog. */
XNND_PRINTF(2, 3) static void tell(struct xnnd_systemd *systemd, const char *format, ...)
{
	struct xnnd_error text;
	va_list args;

	va_start(args, format);
	xnnd_error_setv(&text, 0, format, args);
	va_end(args);
	if (systemd->spare_fd >= 0)
		close(systemd->spare_fd);
	sd_notify(0, text.message);
	systemd->spare_fd = fcntl(systemd->loop->inbox.fd, F_DUPFD_CLOEXEC, 0);
}

static void describe_models(const struct xnnd_systemd *systemd, struct xnnd_error *text)
{
	const char *first_failed = NULL;
	unsigned n_ready = 0, n_failed = 0;

	XNND_DLIST_FOR_EACH(struct xnnd_entry, entry, &systemd->models->registry.entries, link) {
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
static void notify(struct xnnd_systemd *systemd, const char *lines)
{
	struct xnnd_error status;

	if (systemd->loop->phase == XNND_READY)
		describe_models(systemd, &status);
	else if (systemd->loop->phase >= XNND_LEAVING)
		xnnd_error_set(&status, 0, "Stopping");
	else
		xnnd_error_set(&status, 0, systemd->loop->phase == XNND_STARTING ? "Loading the models" : "Reloading");
	tell(systemd, "%sMONOTONIC_USEC=%" PRIu64 "\nSTATUS=%s", lines, xnnd_clock_ns() / 1000, status.message);
}

static void on_phase_changed(struct xnnd_waiter *observer)
{
	struct xnnd_systemd *systemd = XNND_CONTAINER(observer, struct xnnd_systemd, phase_changed);

	notify(systemd, announcements[systemd->loop->phase]);
}

static void on_models_changed(struct xnnd_waiter *observer)
{
	notify(XNND_CONTAINER(observer, struct xnnd_systemd, models_changed), "");
}

/* Whoever wakes a worker marks it awake, so this also finds one that never got as far as taking its job. */
static bool is_stuck(struct xnnd_worker *worker)
{
	uint64_t progress = atomic_load_explicit(&worker->progress, memory_order_relaxed);

	if (progress != worker->watchdog.progress || worker->sleeper.state == XNND_ASLEEP)
		worker->watchdog.n_stalled_checks = 0;
	else
		worker->watchdog.n_stalled_checks++;
	worker->watchdog.progress = progress;
	return worker->watchdog.n_stalled_checks >= CHECKS_PER_PERIOD;
}

/* Looks at every thread, and names one that is stuck. */
static bool find_stuck_thread(struct xnnd_systemd *systemd, struct xnnd_error *name)
{
	struct xnnd_workers *workers = systemd->models->resources.workers;

	name->message[0] = '\0';
	for (unsigned i = 0; i < workers->count; i++)
		if (is_stuck(&workers->all[i]))
			xnnd_error_set(name, 0, "%s", workers->all[i].name);
	XNND_DLIST_FOR_EACH(struct xnnd_entry, entry, &systemd->models->registry.entries, link) {
		struct xnnd_realtime *realtime = entry->version ? entry->version->realtime : NULL;

		if (realtime && realtime->config && is_stuck(&realtime->worker))
			xnnd_error_set(name, 0, "%s of model \"%s\"", realtime->worker.name, entry->config->name);
	}
	return name->message[0];
}

/* That this runs at all shows that the loop is alive. */
static void on_timer(uv_timer_t *timer)
{
	struct xnnd_systemd *systemd = XNND_CONTAINER(timer, struct xnnd_systemd, timer);
	bool was_stuck = systemd->stuck;
	struct xnnd_error name;

	systemd->stuck = find_stuck_thread(systemd, &name);
	if (!systemd->stuck) {
		if (was_stuck) {
			xnnd_log(LOG_NOTICE, "all threads are making progress again");
			notify(systemd, "");
		}
		tell(systemd, "WATCHDOG=1");
	} else if (!was_stuck) {
		xnnd_log(LOG_ERR, "thread %s is stuck, so the watchdog will end the daemon", name.message);
		tell(systemd, "STATUS=Thread %s is stuck", name.message);
	}
}

static int inherit_socket(const struct xnnd_models *models, int *listening_fd, struct xnnd_error *err)
{
	int n_sockets = sd_listen_fds(0);

	if (n_sockets == 0)
		return 0;
	if (n_sockets < 0)
		return xnnd_error_set(err, n_sockets, "cannot take the socket from systemd: %s", strerror(-n_sockets));
	if (n_sockets > 1 || sd_is_socket(SD_LISTEN_FDS_START, AF_UNIX, SOCK_STREAM, 1) <= 0)
		return xnnd_error_set(err, -EINVAL,
				      "the socket unit must have exactly one ListenStream=, a path, and Accept=no");
	*listening_fd = SD_LISTEN_FDS_START;
	xnnd_log(LOG_INFO, "listening on the socket from systemd, with %u workers", models->resources.workers->count);
	if (models->config->socket || models->config->socket_group != (gid_t)-1)
		xnnd_log(LOG_NOTICE, "the socket unit decides the socket's path, mode and group, not the config");
	return 0;
}

int xnnd_systemd_start(struct xnnd_systemd *systemd, struct xnnd_models *models, int *listening_fd,
		       struct xnnd_error *err)
{
	int r = inherit_socket(models, listening_fd, err);
	uint64_t period_us;

	if (r < 0 || !getenv("NOTIFY_SOCKET"))
		return r;
	*systemd = (struct xnnd_systemd){ .models = models, .loop = models->resources.loop, .spare_fd = -1 };
	xnnd_waiters_add(&systemd->loop->phase_changed, &systemd->phase_changed, on_phase_changed);
	xnnd_waiters_add(&models->changed, &systemd->models_changed, on_models_changed);
	uv_timer_init(&systemd->loop->uv, &systemd->timer);
	on_phase_changed(&systemd->phase_changed);
	if (sd_watchdog_enabled(0, &period_us) > 0)
		uv_timer_start(&systemd->timer, on_timer, 0, XNND_MAX(period_us / 1000 / CHECKS_PER_PERIOD, 1));
	return 0;
}

void xnnd_systemd_stop(struct xnnd_systemd *systemd)
{
	if (systemd->models && systemd->spare_fd >= 0)
		close(systemd->spare_fd);
}
