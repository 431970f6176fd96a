#include "daemon/front/http/routes.h"

#include <stdlib.h>
#include <string.h>

#include "daemon/front/http/codec.h"

/* Nothing here changes the daemon: loading and reloading are for the native socket. */
static const struct route {
	const char *path; /* for a model, what follows its name and its version */
	void (*handle)(struct xnnd_http_exchange *exchange);
	bool of_model, posted;
} routes[] = {
	{ "/infer", xnnd_http_handle_infer, .of_model = true, .posted = true },
	{ "", xnnd_http_handle_model, .of_model = true },
	{ "/ready", xnnd_http_handle_model_ready, .of_model = true },
	{ "/config", xnnd_http_handle_model_config, .of_model = true },
	{ "/v2", xnnd_http_handle_server, .of_model = false },
	{ "/v2/health/live", xnnd_http_handle_live, .of_model = false },
	{ "/v2/health/ready", xnnd_http_handle_ready, .of_model = false },
	{ "/metrics", xnnd_http_handle_metrics, .of_model = false },
};

/* What follows @start in @text, or NULL. */
static char *after(char *text, const char *start)
{
	return strncmp(text, start, strlen(start)) == 0 ? text + strlen(start) : NULL;
}

/* Cuts @target down to its path, without a slash at the end. */
static char *path_of(char *target)
{
	char *authority = after(target, "http://"), *end = target + strcspn(target, "?#");

	if (end > target + 1 && end[-1] == '/')
		end--;
	*end = '\0';
	return authority && authority <= end ? strchrnul(authority, '/') : target;
}

/* Copies one segment of a path without its percent escapes. Returns the rest, or NULL for a bad escape. */
static char *read_segment(char *path, char *out)
{
	for (; *path && *path != '/'; out++) {
		*out = *path++;
		if (*out != '%')
			continue;
		if (strspn(path, "0123456789abcdefABCDEF") < 2)
			return NULL;
		*out = (char)strtoul((char[]){ path[0], path[1], '\0' }, NULL, 16);
		if (!*out)
			return NULL;
		path += 2;
	}
	*out = '\0';
	return path;
}

/* Returns 0 or an HTTP status. */
static int find_route(struct xnnd_http_exchange *exchange, const struct route **out, struct xnnd_error *err)
{
	char *path = path_of(exchange->message.target), *name = after(path, "/v2/models/");
	char *rest = name ? read_segment(name, exchange->model) : path;

	if (!rest)
		return xnnd_error_set(err, 400, "the model's name has a bad percent escape");
	if (name && after(rest, "/versions/")) {
		rest = after(rest, "/versions/" XNND_OIP_VERSION);
		if (!rest || (*rest && *rest != '/'))
			return xnnd_error_set(err, 404, "a model's only version is " XNND_OIP_VERSION);
	}
	for (*out = routes; *out < routes + XNND_COUNT(routes); (*out)++)
		if ((*out)->of_model == (name != NULL) && strcmp(rest, (*out)->path) == 0)
			return 0;
	return xnnd_error_set(err, 404, "there is nothing at %s; try /v2/models/NAME, /v2/health/ready or /metrics",
			      path);
}

void xnnd_http_dispatch(struct xnnd_http_exchange *exchange)
{
	llhttp_method_t method = exchange->message.method;
	const struct route *route = routes;
	struct xnnd_error err;
	int status = find_route(exchange, &route, &err);

	if (!status && (route->posted ? method != HTTP_POST : method != HTTP_GET && method != HTTP_HEAD)) {
		exchange->allow = route->posted ? "POST" : "GET, HEAD";
		status =
			xnnd_error_set(&err, 405, "this takes %s, not %s", exchange->allow, llhttp_method_name(method));
	}
	if (status)
		xnnd_http_fail(exchange, status, &err);
	else
		route->handle(exchange);
}
