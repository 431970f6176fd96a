#include "daemon/serve/peer.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include "lib/base/text.h"

/* So that a full daemon can still be asked what is wrong, and be reloaded with higher limits. */
#define ADMIN_RESERVE 8

static bool is_admin(uid_t uid)
{
	return uid == 0 || uid == geteuid();
}

static struct xnnd_user *find_user(struct xnnd_accounts *accounts, uid_t uid)
{
	XNND_DLIST_FOR_EACH(struct xnnd_user, user, &accounts->users, link)
		if (user->uid == uid)
			return user;
	return NULL;
}

static int check_limits(struct xnnd_accounts *accounts, uid_t uid, struct xnnd_error *err)
{
	const struct xnnd_limits *limits = accounts->limits;
	const struct xnnd_user *user = find_user(accounts, uid);
	unsigned n_own = user ? user->n_connections : 0;

	if (n_own >= limits->connections_per_user)
		return xnnd_error_set(err, -EBUSY,
				      "this user has %u connections, which is the limit (connections_per_user)", n_own);
	if (accounts->n_peers >= limits->connections && !(is_admin(uid) && n_own < ADMIN_RESERVE))
		return xnnd_error_set(err, -EBUSY, "the daemon has %u connections, which is the limit (connections)",
				      accounts->n_peers);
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

int xnnd_peer_init(struct xnnd_peer *peer, struct xnnd_accounts *accounts, int fd, struct xnnd_error *err)
{
	struct ucred credentials = read_credentials(fd);

	if (check_limits(accounts, credentials.uid, err) < 0)
		return -EBUSY;
	*peer = (struct xnnd_peer){ .accounts = accounts,
				    .user = find_user(accounts, credentials.uid),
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
		xnnd_dlist_append(&accounts->users, &peer->user->link);
	}
	peer->user->n_peers++;
	peer->user->n_connections++;
	accounts->n_peers++;
	return 0;
}

int xnnd_peer_copy(struct xnnd_peer *copy, const struct xnnd_peer *peer)
{
	gid_t *groups = calloc(peer->n_groups + 1, sizeof(*groups));

	if (!groups)
		return -ENOMEM;
	if (peer->n_groups)
		memcpy(groups, peer->groups, peer->n_groups * sizeof(*groups));
	*copy = (struct xnnd_peer){ peer->accounts, peer->user, peer->pid, groups, peer->n_groups, .is_copy = true };
	copy->user->n_peers++;
	return 0;
}

void xnnd_peer_fini(struct xnnd_peer *peer)
{
	if (!peer->is_copy) {
		peer->accounts->n_peers--;
		peer->user->n_connections--;
	}
	if (--peer->user->n_peers == 0) {
		xnnd_dlist_remove(&peer->user->link);
		free(peer->user);
	}
	free(peer->groups);
}

const struct xnnd_user *xnnd_accounts_find_full_user(struct xnnd_accounts *accounts, int fd)
{
	const struct xnnd_user *user = find_user(accounts, read_credentials(fd).uid);

	return user && user->n_connections >= accounts->limits->connections_per_user ? user : NULL;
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

/* Returns -ENOENT, with the names that @peer could have meant. */
static int not_found(const struct xnnd_peer *peer, const char *name, struct xnnd_error *err)
{
	struct xnnd_nearest nearest = { .wanted = name };
	char names[1024] = "";
	size_t length = 0;

	XNND_DLIST_FOR_EACH(struct xnnd_entry, entry, &peer->accounts->registry->entries, link) {
		if (!xnnd_peer_may_use(peer, entry->config))
			continue;
		xnnd_nearest_consider(&nearest, entry->config->name);
		if (length + XNND_MAX_MODEL_NAME + 8 < sizeof(names))
			length += (size_t)sprintf(names + length, "%s%s", length ? ", " : "", entry->config->name);
		else
			sprintf(names + length, ", ...");
	}
	if (!nearest.best)
		return xnnd_error_set(err, -ENOENT, "there is no model \"%.200s\", nor any other", name);
	return xnnd_error_set(err, -ENOENT, "there is no model \"%.200s\"; the nearest is \"%s\" (all: %s)", name,
			      nearest.best, names);
}

int xnnd_peer_find_version(const struct xnnd_peer *peer, const char *name, struct xnnd_version **out,
			   struct xnnd_error *err)
{
	const struct xnnd_entry *entry = xnnd_registry_find(peer->accounts->registry, name);

	if (!entry)
		return not_found(peer, name, err);
	if (!xnnd_peer_may_use(peer, entry->config))
		return xnnd_error_set(err, -EACCES, "permission denied: model \"%s\" is only for %s", name,
				      entry->config->access.advice);
	if (entry->failed)
		return xnnd_error_set(err, -ENOEXEC, "model \"%s\" failed to load: %s", name, xnnd_entry_error(entry));
	if (!entry->version)
		return xnnd_error_set(err, -EINPROGRESS, "model \"%s\" is still loading", name);
	*out = entry->version;
	return 0;
}

static int check_room(const struct xnnd_peer *peer, size_t bytes, struct xnnd_error *err)
{
	struct xnnd_accounts *accounts = peer->accounts;
	size_t limit = accounts->limits->queued_bytes_per_user, held = peer->user->queued_bytes;

	if (bytes > limit)
		return xnnd_error_set(err, -ENOSPC,
				      "%s is more than a user may have queued, %s (queued_bytes_per_user)",
				      xnnd_size_text(bytes).text, xnnd_size_text(limit).text);
	if (held > limit - bytes)
		return xnnd_error_set(err, -EBUSY,
				      "busy: this user has %s queued, and the limit is %s (queued_bytes_per_user)",
				      xnnd_size_text(held).text, xnnd_size_text(limit).text);
	return xnnd_budget_check(accounts->budget, bytes, "the request", err);
}

void xnnd_peer_count(struct xnnd_peer *peer, size_t bytes)
{
	peer->queued_bytes += bytes;
	peer->user->queued_bytes += bytes;
	xnnd_budget_charge(peer->accounts->budget, bytes);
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
	xnnd_budget_refund(peer->accounts->budget, bytes);
}
