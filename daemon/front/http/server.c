#include "daemon/front/http/server.h"

#include <netdb.h>
#include <netinet/tcp.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "daemon/base/log.h"
#include "daemon/front/http/connection.h"
#include "daemon/front/http/guard.h"

bool xnnd_http_is_ready(const struct xnnd_daemon *daemon)
{
	if (daemon->state != XNND_READY && daemon->state != XNND_RELOADING)
		return false;
	XNND_CHAIN_FOR_EACH(struct xnnd_entry, entry, &daemon->registry.entries, link)
		if (entry->version)
			return true;
	return xnnd_chain_is_empty(&daemon->registry.entries);
}

/* Returns the socket, or -errno. The sockets that it accepts inherit TCP_NODELAY. */
static int listen_at(const struct addrinfo *address)
{
	int fd = socket(address->ai_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0), on = 1;

	if (fd >= 0 && setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &on, sizeof(on)) == 0 &&
	    setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &on, sizeof(on)) == 0 &&
	    bind(fd, address->ai_addr, address->ai_addrlen) == 0 && listen(fd, SOMAXCONN) == 0)
		return fd;

	int code = -errno;

	if (fd >= 0)
		close(fd);
	return code;
}

/* Names the port that the kernel chose, if the config says 0. */
static void log_port(int fd, const char *listen)
{
	struct sockaddr_storage address;
	socklen_t size = sizeof(address);
	char port[NI_MAXSERV] = "?";

	if (getsockname(fd, (struct sockaddr *)&address, &size) == 0)
		getnameinfo((struct sockaddr *)&address, size, NULL, 0, port, sizeof(port), NI_NUMERICSERV);
	xnnd_log(LOG_INFO, "serving HTTP on %.*s:%s", (int)(strrchr(listen, ':') - listen), listen, port);
}

static int open_tcp(struct xnnd_http *http, const char *listen, struct xnnd_error *err)
{
	struct addrinfo hints = { .ai_family = listen[0] == '[' ? AF_INET6 : AF_INET, .ai_socktype = SOCK_STREAM };
	struct addrinfo *found;
	int r = getaddrinfo(xnnd_http_host(listen).text, strrchr(listen, ':') + 1, &hints, &found);

	if (r != 0)
		return xnnd_error_set(err, -EINVAL, "cannot listen on %s: %s", listen, gai_strerror(r));

	int fd = listen_at(found);

	freeaddrinfo(found);
	if (fd < 0)
		return xnnd_error_set(err, fd, "cannot listen on %s: %s", listen, strerror(-fd));
	log_port(fd, listen);
	return xnnd_listener_adopt(&http->listener, http->daemon, fd, err);
}

static int open_path(struct xnnd_http *http, const char *path, struct xnnd_error *err)
{
	int r = xnnd_listener_open(&http->listener, http->daemon, path, err);

	if (r == 0)
		xnnd_log(LOG_INFO, "serving HTTP on %s", path);
	return r;
}

static int start(struct xnnd_daemon *daemon, struct xnnd_error *err)
{
	static const char *const thread_names[] = { "xnnd-json-0", "xnnd-json-1" };
	static struct xnnd_http http; /* its listener must outlive the loop */
	const char *listen = daemon->config->http.listen;
	int r = 0;

	if (!listen)
		return 0;
	daemon->http = &http;
	http.daemon = daemon;
	http.is_tcp = listen[0] != '/';
	http.listener.accepted = xnnd_http_connection_accept;
	http.listener.refused = xnnd_http_connection_refuse;
	xnnd_chain_init(&http.connections);
	for (size_t i = 0; i < XNND_COUNT(http.converters) && r == 0; i++)
		r = xnnd_loader_new(daemon, thread_names[i], &http.converters[i]);
	if (r < 0)
		return xnnd_error_set(err, r, "cannot start threads: %s", strerror(-r));
	r = http.is_tcp ? open_tcp(&http, listen, err) : open_path(&http, listen, err);
	return r < 0 ? xnnd_error_prefix(err, r, "http") : 0;
}

static void state_changed(struct xnnd_daemon *daemon)
{
	if (!daemon->http || daemon->state != XNND_DRAINING)
		return;
	xnnd_listener_close(&daemon->http->listener);
	xnnd_http_connections_drain(daemon->http);
}

static void stop(struct xnnd_daemon *daemon)
{
	if (!daemon->http)
		return;
	xnnd_listener_close(&daemon->http->listener);
	for (size_t i = 0; i < XNND_COUNT(daemon->http->converters); i++)
		xnnd_loader_free(daemon->http->converters[i]);
	daemon->http = NULL;
}

const struct xnnd_extension xnnd_http_extension = { .start = start, .state_changed = state_changed, .stop = stop };
