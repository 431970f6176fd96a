#include "daemon/daemon.h"

#include <limits.h>
#include <malloc.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <unistd.h>

#include "daemon/base/log.h"
#include "daemon/base/thread.h"
#include "daemon/extension.h"
#include "daemon/front/socket/connection.h"
#include "daemon/models/change.h"
#include "daemon/workers/cores.h"
#include "lib/base/clock.h"

void xnnd_daemon_hold(struct xnnd_daemon *daemon)
{
	daemon->n_holds++;
}

void xnnd_daemon_release(struct xnnd_daemon *daemon)
{
	if (--daemon->n_holds == 0 && daemon->state == XNND_DRAINING)
		uv_stop(&daemon->loop);
}

int xnnd_daemon_check_open(const struct xnnd_daemon *daemon, struct xnnd_error *err)
{
	return daemon->state == XNND_DRAINING ? xnnd_error_set(err, -ESHUTDOWN, "the daemon is shutting down") : 0;
}

void xnnd_daemon_set_state(struct xnnd_daemon *daemon, enum xnnd_daemon_state state)
{
	if (daemon->state == state)
		return;
	daemon->state = state;
	XNND_FOR_EACH_EXTENSION(extension)
		if (extension->state_changed && daemon->extensions_started)
			extension->state_changed(daemon);
}

static void drain(struct xnnd_daemon *daemon)
{
	xnnd_daemon_hold(daemon);
	xnnd_listener_close(&daemon->listener);
	xnnd_daemon_set_state(daemon, XNND_DRAINING);
	XNND_CHAIN_FOR_EACH(struct xnnd_connection, connection, &daemon->connections, link)
		xnnd_connection_update(connection);
	xnnd_daemon_release(daemon);
}

static void on_leave_timer(uv_timer_t *timer)
{
	drain(XNND_CONTAINER(timer, struct xnnd_daemon, leave_timer));
}

static void on_signal(uv_signal_t *handle, int number)
{
	struct xnnd_daemon *daemon = handle->loop->data;

	if (daemon->state >= XNND_LEAVING) {
		if (number == SIGINT) /* somebody at a terminal will not wait */
			_exit(EXIT_FAILURE);
	} else if (number == SIGHUP) {
		xnnd_log(LOG_INFO, "reloading");
		if (xnnd_change_submit(daemon, &(struct xnnd_change_request){ .kind = XNND_CHANGE_RELOAD }) < 0)
			xnnd_log(LOG_ERR, "cannot reload: out of memory");
	} else {
		xnnd_log(LOG_INFO, "stopping");
		xnnd_daemon_set_state(daemon, XNND_LEAVING);
		uv_timer_start(&daemon->leave_timer, on_leave_timer, daemon->config->drain_ms, 0);
	}
}

static void on_before_sleep(uv_prepare_t *handle)
{
	struct xnnd_daemon *daemon = handle->loop->data;

	xnnd_inbox_drain(&daemon->inbox);
	xnnd_connections_serve(daemon);
}

static void on_started(void *data, int code XNND_UNUSED, const struct xnnd_error *err XNND_UNUSED, cJSON *report)
{
	struct xnnd_daemon *daemon = data;
	unsigned n_ready = 0, n_failed = 0;

	cJSON_Delete(report);
	XNND_CHAIN_FOR_EACH(struct xnnd_entry, entry, &daemon->registry.entries, link) {
		n_ready += !entry->failed;
		n_failed += entry->failed;
		if (daemon->options.check)
			printf("%s: %s\n", entry->config->name, entry->failed ? "failed" : "ok");
	}
	xnnd_log(LOG_INFO, "loading has finished: %u ready, %u failed", n_ready, n_failed);
	if (daemon->options.check) {
		daemon->status = n_failed ? EXIT_FAILURE : EXIT_SUCCESS;
		drain(daemon);
	}
}

static int open_socket(struct xnnd_daemon *daemon, struct xnnd_error *err)
{
	const char *path = daemon->options.socket ? daemon->options.socket : daemon->config->socket;
	const char *from_environment = getenv("XNND_SOCKET"), *runtime_dir = getenv("XDG_RUNTIME_DIR");
	char in_runtime_dir[PATH_MAX];

	daemon->listener.accepted = xnnd_connection_accept;
	daemon->listener.refused = xnnd_connection_refuse;
	if (daemon->inherited_fd >= 0)
		return xnnd_listener_adopt(&daemon->listener, daemon, daemon->inherited_fd, err);
	if (!path && from_environment && from_environment[0])
		path = from_environment;
	if (!path && runtime_dir && runtime_dir[0]) {
		snprintf(in_runtime_dir, sizeof(in_runtime_dir), "%s" XNND_USER_SOCKET, runtime_dir);
		path = in_runtime_dir;
	}

	int r = xnnd_listener_open(&daemon->listener, daemon, path ? path : XNND_SYSTEM_SOCKET, err);

	if (r == 0)
		xnnd_log(LOG_INFO, "listening on %s, with %u workers", daemon->listener.address.sun_path,
			 daemon->n_workers);
	return r;
}

static int open_to_clients(struct xnnd_daemon *daemon, struct xnnd_error *err)
{
	static const int numbers[XNND_COUNT(daemon->signals)] = XNND_LOOP_SIGNALS;
	struct rlimit files;
	int r = 0;

	if (getrlimit(RLIMIT_NOFILE, &files) == 0) {
		files.rlim_cur = files.rlim_max;
		setrlimit(RLIMIT_NOFILE, &files);
	}
	for (size_t i = 0; i < XNND_COUNT(numbers); i++)
		uv_signal_start(&daemon->signals[i], on_signal, numbers[i]);
	XNND_FOR_EACH_EXTENSION(extension)
		if (r == 0 && extension->start)
			r = extension->start(daemon, err);
	daemon->extensions_started = r == 0;
	return r < 0 ? r : open_socket(daemon, err);
}

static int start_threads(struct xnnd_daemon *daemon)
{
	int r = xnnd_workers_start(daemon);

	if (r == 0)
		r = xnnd_loader_new(daemon, "xnnd-load", &daemon->loader);
	if (r == 0)
		r = xnnd_loader_new(daemon, "xnnd-plan", &daemon->planner);
	return r;
}

static int start(struct xnnd_daemon *daemon, struct xnnd_error *err)
{
	struct xnnd_change_request first = { .kind = XNND_CHANGE_START, .done = on_started, .data = daemon };
	int r = start_threads(daemon);

	if (r < 0)
		return xnnd_error_set(err, r, "cannot start threads: %s", strerror(-r));
	for (size_t i = 0; i < daemon->config->n_models; i++) {
		struct xnnd_entry *entry = xnnd_entry_new(daemon->config->models[i]);

		if (!entry)
			return xnnd_error_no_memory(err);
		xnnd_chain_append(&daemon->registry.entries, &entry->link);
	}
	if (!daemon->options.check && (r = open_to_clients(daemon, err)) < 0)
		return r;
	return xnnd_change_submit(daemon, &first) < 0 ? xnnd_error_no_memory(err) : 0;
}

/* Everything here can be finished whether or not start() got anywhere. */
static int init(struct xnnd_daemon *daemon)
{
	unsigned n_workers = daemon->config->workers ? daemon->config->workers : xnnd_usable_cores();
	int r = uv_loop_init(&daemon->loop);

	if (r < 0 || (r = xnnd_inbox_init(&daemon->inbox, &daemon->loop)) < 0)
		return r;
	daemon->loop.data = daemon;
	daemon->started_ns = xnnd_clock_ns();
	daemon->n_workers = XNND_MIN(n_workers, XNND_MAX_WORKERS);
	daemon->inherited_fd = -1;
	xnnd_chain_init(&daemon->changes);
	xnnd_chain_init(&daemon->connections);
	xnnd_chain_init(&daemon->changed_connections);
	xnnd_chain_init(&daemon->users);
	xnnd_registry_init(&daemon->registry);
	xnnd_jobs_init(daemon);
	for (size_t i = 0; i < XNND_COUNT(daemon->signals); i++)
		uv_signal_init(&daemon->loop, &daemon->signals[i]);
	uv_timer_init(&daemon->loop, &daemon->leave_timer);
	uv_prepare_init(&daemon->loop, &daemon->before_sleep);
	return uv_prepare_start(&daemon->before_sleep, on_before_sleep);
}

static void run_while_held(struct xnnd_daemon *daemon)
{
	while (daemon->state != XNND_DRAINING || daemon->n_holds)
		uv_run(&daemon->loop, UV_RUN_DEFAULT);
}

static void close_handle(uv_handle_t *handle, void *data XNND_UNUSED)
{
	if (!uv_is_closing(handle))
		uv_close(handle, NULL);
}

static void fini(struct xnnd_daemon *daemon)
{
	xnnd_registry_clear(&daemon->registry);
	run_while_held(daemon);
	xnnd_workers_stop(daemon);
	XNND_FOR_EACH_EXTENSION(extension)
		if (extension->stop && !daemon->options.check)
			extension->stop(daemon);
	run_while_held(daemon);
	xnnd_loader_free(daemon->loader);
	xnnd_loader_free(daemon->planner);
	xnnd_inbox_fini(&daemon->inbox);

	/* Closing the signal handles restores the default actions, and a late signal must not spoil our status. */
	sigset_t all;

	sigfillset(&all);
	pthread_sigmask(SIG_BLOCK, &all, NULL);
	uv_walk(&daemon->loop, close_handle, NULL);
	while (uv_run(&daemon->loop, UV_RUN_DEFAULT))
		;
	uv_loop_close(&daemon->loop);
	for (unsigned i = 0; i < XNND_MAX_WORKERS; i++)
		xnnd_workspace_unref(daemon->worker_workspaces[i]);
	xnnd_workspace_unref(daemon->global_workspace);
	xnnd_buffer_pool_trim(daemon);
	xnnd_board_fini(&daemon->board);
	free(daemon->workers);
}

static int run(struct xnnd_daemon *daemon)
{
	struct xnnd_error err;
	int r = init(daemon);

	if (r < 0) {
		xnnd_log(LOG_ERR, "cannot start the event loop: %s", uv_strerror(r));
		return EXIT_FAILURE;
	}
	if (start(daemon, &err) < 0) {
		xnnd_log(LOG_ERR, "%s", err.message);
		daemon->status = EXIT_FAILURE;
		drain(daemon);
	}
	run_while_held(daemon);
	fini(daemon);
	return daemon->status;
}

int xnnd_daemon_run(struct xnnd_config *config, const struct xnnd_daemon_options *options)
{
	static struct xnnd_daemon daemon; /* one per process, like its signal handlers and its workspaces' total */

	daemon.config = config;
	daemon.options = *options;
	signal(SIGPIPE, SIG_IGN);
#ifdef __GLIBC__
	/* Left alone, these grow to 32 and 64 MiB, and each thread's arena keeps that much of what a load has freed. */
	mallopt(M_MMAP_THRESHOLD, 1 << 20);
	mallopt(M_TRIM_THRESHOLD, 1 << 19);
#endif

	int status = run(&daemon);

	xnnd_config_free(daemon.config);
	return status;
}
