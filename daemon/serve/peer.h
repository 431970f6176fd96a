/* peer.h: who is at the other end of a connection, what they may do, and their share of the limits. Thread: loop. */
#pragma once

#include "daemon/models/registry.h"

/* The user of all peers without credentials. */
#define XNND_UID_ANONYMOUS ((uid_t) - 1)

/* What one user's connections hold together. It lives as long as one of its peers. */
struct xnnd_user {
	struct xnnd_dlist link;
	uid_t uid;
	unsigned n_peers, n_connections, n_streams, n_fds;
	size_t queued_bytes, stream_bytes;
};

struct xnnd_accounts {
	/* Borrowed. */
	const struct xnnd_limits *limits;
	const struct xnnd_registry *registry;
	struct xnnd_budget *budget;
	struct xnnd_block_pool *blocks;

	struct xnnd_dlist users;
	unsigned n_peers;
};

/* One per connection, of any front end. It must outlive its jobs and its buffers. */
struct xnnd_peer {
	struct xnnd_accounts *accounts;
	struct xnnd_user *user;
	pid_t pid;
	gid_t *groups;
	size_t n_groups;
	size_t queued_bytes;
	unsigned n_jobs;
	bool is_copy;
};

/*
 * Counts a connection, with the credentials of @fd if that is a Unix socket. Returns 0, -EBUSY (too many
 * connections; @err names the limit) or -ENOMEM. After a failure there is nothing to finish.
 */
int xnnd_peer_init(struct xnnd_peer *peer, struct xnnd_accounts *accounts, int fd, struct xnnd_error *err);
/* The same credentials, for what outlasts a connection. It does not count as one. Returns 0 or -ENOMEM. */
int xnnd_peer_copy(struct xnnd_peer *copy, const struct xnnd_peer *peer);
void xnnd_peer_fini(struct xnnd_peer *peer);
/* The user at the other end of @fd, if they have all the connections that one user may; else NULL. */
const struct xnnd_user *xnnd_accounts_find_full_user(struct xnnd_accounts *accounts, int fd);

/* Root, or the daemon's own user. */
bool xnnd_peer_is_admin(const struct xnnd_peer *peer);
bool xnnd_peer_may_use(const struct xnnd_peer *peer, const struct xnnd_model_config *config);
/*
 * The version that serves @name, borrowed: take a reference to keep it. Returns 0, -ENOENT, -EACCES, -ENOEXEC (it
 * failed to load; @err says why) or -EINPROGRESS (it is loading: join the registry's `loaded`, and then ask again).
 */
int xnnd_peer_find_version(const struct xnnd_peer *peer, const char *name, struct xnnd_version **out,
			   struct xnnd_error *err);

/* Counts memory held for @peer. Returns 0, -EBUSY (the user's share is spent), or as xnnd_budget_reserve() does. */
int xnnd_peer_charge(struct xnnd_peer *peer, size_t bytes, struct xnnd_error *err);
void xnnd_peer_refund(struct xnnd_peer *peer, size_t bytes);
/* Charges without asking the limits. */
void xnnd_peer_count(struct xnnd_peer *peer, size_t bytes);
