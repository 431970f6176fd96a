/* daemon.h: the whole of a running daemon, and its life. All of it belongs to the loop unless it says otherwise. */
#pragma once

#include "daemon/base/budget.h"
#include "daemon/front/listener.h"
#include "daemon/models/registry.h"
#include "daemon/serve/buffer.h"
#include "daemon/serve/job.h"

enum xnnd_daemon_state {
	XNND_STARTING, /* listening, while the first config loads */
	XNND_READY,
	XNND_RELOADING,
	XNND_LEAVING,  /* told to stop: no longer ready, but it serves for `drain_ms` more */
	XNND_DRAINING, /* it takes nothing new, and stops when the last hold is released */
};

struct xnnd_daemon_options {
	const char *socket; /* overrides the config's, or NULL */
	bool check;	    /* load everything, serve nothing, and stop */
};

struct xnnd_daemon {
	uv_loop_t loop;
	enum xnnd_daemon_state state;
	struct xnnd_daemon_options options;
	struct xnnd_config *config; /* a reload replaces it: keep no pointer into it */
	uint64_t started_ns;

	/* Any thread. */
	struct xnnd_inbox inbox;
	struct xnnd_budget budget;
	struct xnnd_board board;
	struct xnnd_worker *workers;
	unsigned n_workers;
	_Atomic bool stopping; /* tells the workers to end */
	_Atomic size_t plan_bytes;

	struct xnnd_loader *loader;  /* reads and imports files, which may take seconds */
	struct xnnd_loader *planner; /* makes plans for new shapes, and frees things */
	struct xnnd_registry registry;
	struct xnnd_jobs jobs;
	struct xnnd_chain changes; /* loads and reloads; the first is under way */

	/* The workspaces that models share. */
	struct xnnd_workspace *global_workspace, *worker_workspaces[XNND_MAX_WORKERS];
	struct xnnd_gate *global_gate;
	unsigned next_worker; /* where the next model with few instances goes */

	int inherited_fd; /* a listening socket to use in place of a path, or -1 */
	struct xnnd_listener listener;
	struct xnnd_chain connections, changed_connections, users;
	unsigned n_peers;
	struct xnnd_buffer_pool buffers;

	/* Extensions keep their state here. */
	struct xnnd_streams *streams;
	struct xnnd_http *http;
	struct xnnd_systemd *systemd;

	bool extensions_started;
	unsigned n_holds;
	uv_signal_t signals[3];
	uv_timer_t leave_timer;
	uv_prepare_t before_sleep;
	int status;
};

/* Takes @config, and runs until it is told to stop. Returns the exit status. */
int xnnd_daemon_run(struct xnnd_config *config, const struct xnnd_daemon_options *options);
void xnnd_daemon_set_state(struct xnnd_daemon *daemon, enum xnnd_daemon_state state);
/* A draining daemon waits for whatever holds it: jobs, tasks and connections do. */
void xnnd_daemon_hold(struct xnnd_daemon *daemon);
void xnnd_daemon_release(struct xnnd_daemon *daemon);
/* 0, or -ESHUTDOWN once it is draining. */
int xnnd_daemon_check_open(const struct xnnd_daemon *daemon, struct xnnd_error *err);
