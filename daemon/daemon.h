/* daemon.h: wires the layers together, and runs them. */
#pragma once

#include "daemon/config/config.h"

struct xnnd_daemon_options {
	const char *socket; /* overrides the config's, or NULL */
	bool check;	    /* load everything, serve nothing, and stop */
};

/* Takes @config, and runs until it is told to stop. Returns the exit status. Once per process. */
int xnnd_daemon_run(struct xnnd_config *config, const struct xnnd_daemon_options *options);
