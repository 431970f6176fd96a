/* peer.h: who is at the other end of a connection, what they may do, and their share of the limits. Thread: loop. */
#pragma once

#include "daemon/base/list.h"
#include "daemon/config/config.h"

/* The user of all peers without credentials. */
#define XNND_UID_ANONYMOUS ((uid_t) - 1)

/* What one user's connections hold together. It lives as long as one of its peers. */
struct xnnd_user {
	struct xnnd_chain link;
	uid_t uid;
	unsigned n_connections, n_streams;
	size_t queued_bytes;
	_Atomic size_t stream_bytes; /* the planner adds to it */
};

/* One per connection, of any front end. It must outlive its jobs and its buffers. */
struct xnnd_peer {
	struct xnnd_daemon *daemon;
	struct xnnd_user *user;
	pid_t pid;
	gid_t *groups;
	size_t n_groups;
	size_t queued_bytes;
	unsigned n_jobs;
};

/*
 * Counts a connection, with the credentials of @fd if that is a Unix socket. Returns 0, -EBUSY (too many
 * connections; @err names the limit) or -ENOMEM. After a failure there is nothing to finish.
 */
int xnnd_peer_init(struct xnnd_peer *peer, struct xnnd_daemon *daemon, int fd, struct xnnd_error *err);
void xnnd_peer_fini(struct xnnd_peer *peer);

/* Root, or the daemon's own user. */
bool xnnd_peer_is_admin(const struct xnnd_peer *peer);
bool xnnd_peer_may_use(const struct xnnd_peer *peer, const struct xnnd_model_config *config);

/* Counts memory held for @peer. Returns 0, -EBUSY (the user's share is spent) or -ENOSPC (memory_limit). */
int xnnd_peer_charge(struct xnnd_peer *peer, size_t bytes, struct xnnd_error *err);
void xnnd_peer_refund(struct xnnd_peer *peer, size_t bytes);
/* Charges without asking the limits. */
void xnnd_peer_count(struct xnnd_peer *peer, size_t bytes);
