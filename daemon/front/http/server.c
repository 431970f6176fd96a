#include "daemon/front/http/server.h"

#include <netdb.h>
#include <netinet/tcp.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "daemon/base/log.h"
#include "daemon/front/http/connection.h"
#include "daemon/front/http/guard.h"

bool xnnd_http_is_ready(const struct xnnd_http *http)
{
	const struct xnnd_dlist *entries = &http->service->models->registry.entries;
	enum xnnd_phase phase = http->service->loop->phase;

	if (phase != XNND_READY && phase != XNND_RELOADING)
		return false;
	XNND_DLIST_FOR_EACH(struct xnnd_entry, entry, entries, link)
		if (entry->version)
			return true;
	return xnnd_dlist_is_empty(entries);
}

/* Returns the socket, or -errno. The sockets that it accepts inherit TCP_NODELAY. */
static int listen_at(const struct addrinfo *address)
{
	int fd = socket(address->ai_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
	int on = 1;

	if (fd < 0)
		return -errno;

	int r = setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &on, sizeof(on));

	if (r == 0)
		r = setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &on, sizeof(on));
	if (r == 0)
		r = bind(fd, address->ai_addr, address->ai_addrlen);
	if (r == 0)
		r = listen(fd, SOMAXCONN);
	if (r == 0)
		return fd;

	int code = -errno;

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
	return xnnd_listener_adopt(&http->listener, &http->service->loop->uv, fd, err);
}

static int open_path(struct xnnd_http *http, const char *path, struct xnnd_error *err)
{
	int r = xnnd_listener_open(&http->listener, &http->service->loop->uv, http->service->models->config, path, err);

	if (r == 0)
		xnnd_log(LOG_INFO, "serving HTTP on %s", path);
	return r;
}

static void on_phase_changed(struct xnnd_waiter *observer)
{
	struct xnnd_http *http = XNND_CONTAINER(observer, struct xnnd_http, phase_changed);

	if (http->service->loop->phase != XNND_DRAINING)
		return;
	xnnd_listener_close(&http->listener);
	xnnd_http_connections_drain(http);
	xnnd_http_sequences_end_all(&http->sequences);
}

int xnnd_http_start(struct xnnd_http *http, struct xnnd_service *service, struct xnnd_error *err)
{
	static const struct xnnd_task_pool_options converters[XNND_COUNT(http->converters)] = {
		{ "xnnd-json-0", .max_threads = 1 },
		{ "xnnd-json-1", .max_threads = 1 },
	};
	const char *listen = service->models->config->http.listen;
	int r = 0;

	if (!listen)
		return 0;
	http->service = service;
	http->is_tcp = listen[0] != '/';
	http->listener.accepted = xnnd_http_connection_accept;
	http->listener.refused = xnnd_http_connection_refuse;
	xnnd_dlist_init(&http->connections);
	xnnd_http_sequences_init(&http->sequences, service);
	xnnd_waiters_add(&service->loop->phase_changed, &http->phase_changed, on_phase_changed);
	for (size_t i = 0; i < XNND_COUNT(converters) && r == 0; i++)
		r = xnnd_task_pool_new(service->loop, &converters[i], &http->converters[i]);
	if (r < 0)
		return xnnd_error_set(err, r, "cannot start threads: %s", strerror(-r));
	r = http->is_tcp ? open_tcp(http, listen, err) : open_path(http, listen, err);
	return r < 0 ? xnnd_error_prefix(err, r, "http") : 0;
}

void xnnd_http_stop(struct xnnd_http *http)
{
	for (size_t i = 0; i < XNND_COUNT(http->converters); i++)
		xnnd_task_pool_free(http->converters[i]);
}
