/* extension.h: how a part that the core does not know, such as a front end, joins the daemon's life. */
#pragma once

#include "daemon/base/json.h"
#include "daemon/daemon.h"

/* Every function is optional, and runs on the loop unless it says otherwise. */
struct xnnd_extension {
	/* Before the socket is opened and models load, so it may set daemon->inherited_fd. Not called for --check. */
	int (*start)(struct xnnd_daemon *daemon, struct xnnd_error *err);
	/* daemon->state has changed. At XNND_DRAINING, finish up; xnnd_daemon_hold() gives time for that. */
	void (*state_changed)(struct xnnd_daemon *daemon);
	/* A load, an unload or a reload has ended, and daemon->config may be a new one. */
	void (*models_changed)(struct xnnd_daemon *daemon);
	/* The workers have been joined. Close all libuv handles. Also called if a start() failed or never ran. */
	void (*stop)(struct xnnd_daemon *daemon);
	/* Thread: loader. The last step of loading a version, also for --check. An error fails the load. */
	int (*check_version)(struct xnnd_version *version, struct xnnd_error *err);
	/* Thread: planner. The first step of freeing a version, also if check_version() failed or never ran. */
	void (*free_version)(struct xnnd_version *version);
	/* These add keys to a reply. */
	void (*add_info)(struct xnnd_version *version, struct xnnd_json *info);
	void (*add_stats)(const struct xnnd_peer *peer, struct xnnd_json *stats);
};

/* In extensions.c; ends with NULL. */
extern const struct xnnd_extension *const xnnd_extensions[];

#define XNND_FOR_EACH_EXTENSION(extension) \
	for (const struct xnnd_extension *const *extension##_row = xnnd_extensions, *(extension); \
	     ((extension) = *extension##_row); extension##_row++)
