#include "daemon/serve/peer.h"

#include <stdlib.h>
#include <sys/socket.h>
#include <unistd.h>

#include "daemon/daemon.h"
#include "daemon/text.h"

/* So that a full daemon can still be asked what is wrong, and be reloaded with higher limits. */
#define ADMIN_RESERVE 8

static bool is_admin(uid_t uid)
{
	return uid == 0 || uid == geteuid();
}

static struct xnnd_user *find_user(struct xnnd_daemon *daemon, uid_t uid)
{
	XNND_CHAIN_FOR_EACH(struct xnnd_user, user, &daemon->users, link)
		if (user->uid == uid)
			return user;
	return NULL;
}

static int check_limits(struct xnnd_daemon *daemon, uid_t uid, struct xnnd_error *err)
{
	const struct xnnd_limits *limits = &daemon->config->limits;
	const struct xnnd_user *user = find_user(daemon, uid);
	unsigned n_own = user ? user->n_connections : 0;

	if (n_own >= limits->connections_per_user)
		return xnnd_error_set(err, -EBUSY,
				      "this user has %u connections, which is the limit (connections_per_user)", n_own);
	if (daemon->n_peers >= limits->connections && !(is_admin(uid) && n_own < ADMIN_RESERVE))
		return xnnd_error_set(err, -EBUSY, "the daemon has %u connections, which is the limit (connections)",
				      daemon->n_peers);
	return 0;
}

static struct ucred read_credentials(int fd)
{
	struct ucred credentials;
	int family;

	if (getsockopt(fd, SOL_SOCKET, SO_DOMAIN, &family, &(socklen_t){ sizeof(family) }) < 0 || family != AF_UNIX ||
	    getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &credentials, &(socklen_t){ sizeof(credentials) }) < 0)
		return (struct ucred){ .uid = XNND_UID_ANONYMOUS };
	return credentials;
}

/* The primary group, and then the supplementary ones as they were when the peer connected. */
static bool read_groups(struct xnnd_peer *peer, int fd, gid_t primary)
{
	socklen_t size = 0;

	getsockopt(fd, SOL_SOCKET, SO_PEERGROUPS, NULL, &size);
	peer->groups = malloc(sizeof(gid_t) + size);
	if (!peer->groups)
		return false;
	peer->groups[peer->n_groups++] = primary;
	if (size && getsockopt(fd, SOL_SOCKET, SO_PEERGROUPS, peer->groups + 1, &size) == 0)
		peer->n_groups += size / sizeof(gid_t);
	return true;
}

int xnnd_peer_init(struct xnnd_peer *peer, struct xnnd_daemon *daemon, int fd, struct xnnd_error *err)
{
	struct ucred credentials = read_credentials(fd);

	if (check_limits(daemon, credentials.uid, err) < 0)
		return -EBUSY;
	*peer = (struct xnnd_peer){ .daemon = daemon,
				    .user = find_user(daemon, credentials.uid),
				    .pid = credentials.pid };
	if (credentials.uid != XNND_UID_ANONYMOUS && !read_groups(peer, fd, credentials.gid))
		return xnnd_error_no_memory(err);
	if (!peer->user) {
		peer->user = calloc(1, sizeof(*peer->user));
		if (!peer->user) {
			free(peer->groups);
			return xnnd_error_no_memory(err);
		}
		peer->user->uid = credentials.uid;
		xnnd_chain_append(&daemon->users, &peer->user->link);
	}
	peer->user->n_connections++;
	daemon->n_peers++;
	return 0;
}

void xnnd_peer_fini(struct xnnd_peer *peer)
{
	peer->daemon->n_peers--;
	if (--peer->user->n_connections == 0) {
		xnnd_chain_remove(&peer->user->link);
		free(peer->user);
	}
	free(peer->groups);
}

bool xnnd_peer_is_admin(const struct xnnd_peer *peer)
{
	return is_admin(peer->user->uid);
}

static bool contains(const id_t *ids, size_t count, id_t id)
{
	for (size_t i = 0; i < count; i++)
		if (ids[i] == id)
			return true;
	return false;
}

bool xnnd_peer_may_use(const struct xnnd_peer *peer, const struct xnnd_model_config *config)
{
	const struct xnnd_access_config *access = &config->access;

	if (!access->restricted || xnnd_peer_is_admin(peer) ||
	    contains(access->users, access->n_users, peer->user->uid))
		return true;
	for (size_t i = 0; i < peer->n_groups; i++)
		if (contains(access->groups, access->n_groups, peer->groups[i]))
			return true;
	return false;
}

static int check_room(const struct xnnd_peer *peer, size_t bytes, struct xnnd_error *err)
{
	struct xnnd_daemon *daemon = peer->daemon;
	size_t limit = daemon->config->limits.queued_bytes_per_user, held = peer->user->queued_bytes;

	if (bytes > limit)
		return xnnd_error_set(err, -ENOSPC,
				      "%s is more than a user may have queued, %s (queued_bytes_per_user)",
				      xnnd_size_text(bytes).text, xnnd_size_text(limit).text);
	if (held > limit - bytes)
		return xnnd_error_set(err, -EBUSY,
				      "busy: this user has %s queued, and the limit is %s (queued_bytes_per_user)",
				      xnnd_size_text(held).text, xnnd_size_text(limit).text);
	if (bytes > xnnd_budget_room(&daemon->budget))
		xnnd_buffer_pool_trim(daemon);
	return xnnd_budget_check(&daemon->budget, bytes, "the request", err);
}

void xnnd_peer_count(struct xnnd_peer *peer, size_t bytes)
{
	peer->queued_bytes += bytes;
	peer->user->queued_bytes += bytes;
	xnnd_budget_charge(&peer->daemon->budget, bytes);
}

int xnnd_peer_charge(struct xnnd_peer *peer, size_t bytes, struct xnnd_error *err)
{
	int r = check_room(peer, bytes, err);

	if (r == 0)
		xnnd_peer_count(peer, bytes);
	return r;
}

void xnnd_peer_refund(struct xnnd_peer *peer, size_t bytes)
{
	peer->queued_bytes -= bytes;
	peer->user->queued_bytes -= bytes;
	xnnd_budget_refund(&peer->daemon->budget, bytes);
}
