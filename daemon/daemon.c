#include "daemon/daemon.h"

#include <malloc.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <unistd.h>

#include "daemon/base/log.h"
#include "daemon/base/thread.h"
#include "daemon/front/http/server.h"
#include "daemon/front/socket/server.h"
#include "daemon/front/systemd.h"
#include "daemon/models/change.h"
#include "daemon/models/weights-cache.h"
#include "daemon/workers/cores.h"

static const int loop_signals[] = XNND_LOOP_SIGNALS;

/* The layers, from the lowest. Each is handed those that it needs, and none sees this struct. */
struct daemon {
	struct xnnd_loop loop;
	struct xnnd_budget budget;
	struct xnnd_block_pool blocks;
	struct xnnd_workers workers;
	struct xnnd_cache *cache;
	struct xnnd_models models;
	struct xnnd_service service;
	struct xnnd_systemd systemd;
	struct xnnd_http http;
	struct xnnd_socket_server socket;

	struct xnnd_daemon_options options;
	uv_signal_t signals[XNND_COUNT(loop_signals)];
	uv_timer_t leave_timer;
	int status;
};

static void on_leave_timer(uv_timer_t *timer)
{
	xnnd_loop_set_phase(&XNND_CONTAINER(timer, struct daemon, leave_timer)->loop, XNND_DRAINING);
}

static void on_signal(uv_signal_t *handle, int number)
{
	struct daemon *daemon = handle->data;

	if (daemon->loop.phase >= XNND_LEAVING) {
		if (number == SIGINT) /* somebody at a terminal will not wait */
			_exit(EXIT_FAILURE);
	} else if (number == SIGHUP) {
		xnnd_log(LOG_INFO, "reloading");
		if (xnnd_change_submit(&daemon->models, &(struct xnnd_change_request){ .kind = XNND_CHANGE_RELOAD }) <
		    0)
			xnnd_log(LOG_ERR, "cannot reload: out of memory");
	} else {
		xnnd_log(LOG_INFO, "stopping");
		xnnd_loop_set_phase(&daemon->loop, XNND_LEAVING);
		uv_timer_start(&daemon->leave_timer, on_leave_timer, daemon->models.config->drain_ms, 0);
	}
}

static void watch_signals(struct daemon *daemon)
{
	uv_timer_init(&daemon->loop.uv, &daemon->leave_timer);
	for (size_t i = 0; i < XNND_COUNT(loop_signals); i++) {
		uv_signal_init(&daemon->loop.uv, &daemon->signals[i]);
		daemon->signals[i].data = daemon;
		uv_signal_start(&daemon->signals[i], on_signal, loop_signals[i]);
	}
}

static void on_started(void *data, int code XNND_UNUSED, const struct xnnd_error *err XNND_UNUSED, cJSON *report)
{
	struct daemon *daemon = data;
	unsigned n_ready = 0, n_failed = 0;

	cJSON_Delete(report);
	XNND_DLIST_FOR_EACH(struct xnnd_entry, entry, &daemon->models.registry.entries, link) {
		n_ready += !entry->failed;
		n_failed += entry->failed;
		if (daemon->options.check)
			printf("%s: %s\n", entry->config->name, entry->failed ? "failed" : "ok");
	}
	xnnd_log(LOG_INFO, "loading has finished: %u ready, %u failed", n_ready, n_failed);
	if (daemon->options.check) {
		daemon->status = n_failed ? EXIT_FAILURE : EXIT_SUCCESS;
		xnnd_loop_set_phase(&daemon->loop, XNND_DRAINING);
	}
}

static int open_to_clients(struct daemon *daemon, struct xnnd_error *err)
{
	const char *path = daemon->options.socket ? daemon->options.socket : daemon->models.config->socket;
	struct rlimit files;
	int inherited_fd = -1;

	if (getrlimit(RLIMIT_NOFILE, &files) == 0) {
		files.rlim_cur = files.rlim_max;
		setrlimit(RLIMIT_NOFILE, &files);
	}
	watch_signals(daemon);

	int r = xnnd_service_init(&daemon->service, &daemon->models);

	if (r < 0)
		return xnnd_error_set(err, r, "cannot make a timer: %s", strerror(-r));
#ifdef HAVE_SYSTEMD
	r = xnnd_systemd_start(&daemon->systemd, &daemon->models, &inherited_fd, err);
#endif
#ifdef HAVE_LLHTTP
	if (r == 0)
		r = xnnd_http_start(&daemon->http, &daemon->service, err);
#endif
	if (r == 0)
		r = xnnd_socket_server_start(&daemon->socket, &daemon->service, inherited_fd, path, err);
	return r;
}

static int start(struct daemon *daemon, struct xnnd_config *config, struct xnnd_error *err)
{
	struct xnnd_change_request first = { .kind = XNND_CHANGE_START, .done = on_started, .data = daemon };
	unsigned n_workers = config->workers ? config->workers : xnnd_usable_cores();

	xnnd_block_pool_init(&daemon->blocks, &daemon->budget);
	daemon->models.resources = (struct xnnd_resources){
		.tries_models = daemon->options.check,
		.loop = &daemon->loop,
		.budget = &daemon->budget,
		.blocks = &daemon->blocks,
		.workers = &daemon->workers,
	};

	int r = xnnd_models_init(&daemon->models, config, err);

	if (r < 0)
		return r;
	r = xnnd_workers_start(&daemon->workers, XNND_MIN(n_workers, XNND_MAX_WORKERS), &daemon->loop.inbox);
	if (r < 0)
		return xnnd_error_set(err, r, "cannot start threads: %s", strerror(-r));
	/* A check is often run by another user, whose files would be in the real daemon's way. */
	if (!daemon->options.check) {
		daemon->cache = xnnd_weights_cache_open(config);
		r = open_to_clients(daemon, err);
	}
	if (r < 0)
		return r;
	return xnnd_change_submit(&daemon->models, &first) < 0 ? xnnd_error_no_memory(err) : 0;
}

/* This works however far start() got. */
static void stop(struct daemon *daemon)
{
	sigset_t all;

	xnnd_registry_clear(&daemon->models.registry);
	xnnd_loop_run(&daemon->loop);
#ifdef HAVE_SYSTEMD
	xnnd_systemd_stop(&daemon->systemd);
#endif
#ifdef HAVE_LLHTTP
	xnnd_http_stop(&daemon->http);
#endif
	xnnd_service_fini(&daemon->service);
	xnnd_workers_stop(&daemon->workers);
	xnnd_models_fini(&daemon->models);
	/* Closing the signal handles restores the default actions, and a late signal must not spoil our status. */
	sigfillset(&all);
	pthread_sigmask(SIG_BLOCK, &all, NULL);
	xnnd_loop_fini(&daemon->loop);
	xnnd_weights_cache_close(daemon->cache);
	xnnd_block_pool_trim(&daemon->blocks);
}

int xnnd_daemon_run(struct xnnd_config *config, const struct xnnd_daemon_options *options)
{
	static struct daemon daemon; /* one per process, like its signal handlers and its workspaces' total */
	struct xnnd_error err;

	daemon.options = *options;
	signal(SIGPIPE, SIG_IGN);
	signal(SIGXFSZ, SIG_IGN); /* a limit on the size of files only fails a write to the cache */
#ifdef __GLIBC__
	/* Left alone, these grow to 32 and 64 MiB, and each thread's arena keeps that much of what a load has freed. */
	mallopt(M_MMAP_THRESHOLD, 1 << 18);
	mallopt(M_TRIM_THRESHOLD, 1 << 19);
#endif

	int r = xnnd_loop_init(&daemon.loop);

	if (r < 0) {
		xnnd_log(LOG_ERR, "cannot start the event loop: %s", uv_strerror(r));
		xnnd_config_free(config);
		return EXIT_FAILURE;
	}
	if (start(&daemon, config, &err) < 0) {
		xnnd_log(LOG_ERR, "%s", err.message);
		daemon.status = EXIT_FAILURE;
		xnnd_loop_set_phase(&daemon.loop, XNND_DRAINING);
	}
	xnnd_loop_run(&daemon.loop);
	stop(&daemon);
	return daemon.status;
}
