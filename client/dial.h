/* dial.h: finding the daemon's socket and connecting to it. */
#pragma once

#include <stdint.h>

#include "lib/base/error.h"

/*
 * Connects to @path or, if that is NULL, to the first of the usual places that answers. @timeout_ns (0 for none) bounds
 * the wait for a daemon that does not accept. Returns a descriptor, -ECONNREFUSED (nobody listens) or another -errno.
 */
int xnnd_dial(const char *path, uint64_t timeout_ns, struct xnnd_error *err);
