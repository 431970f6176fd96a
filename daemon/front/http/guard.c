#include "daemon/front/http/guard.h"

#include <arpa/inet.h>
#include <stdio.h>
#include <string.h>
#include <strings.h>
#include <unistd.h>

struct xnnd_http_host xnnd_http_host(const char *authority)
{
	struct xnnd_http_host host = { "" };
	bool bracketed = authority[0] == '[';
	const char *start = authority + bracketed, *end = strchrnul(start, bracketed ? ']' : ':');

	if (bracketed && !*end)
		return host;

	const char *port = end + bracketed;

	if (!port[0] || (port[0] == ':' && !port[1 + strspn(port + 1, "0123456789")]))
		snprintf(host.text, sizeof(host.text), "%.*s", (int)(end - start), start);
	return host;
}

/* A page's owner can point the page's own name at this machine, but cannot make that name one of these. */
static bool is_our_name(const char *host, const struct xnnd_http_config *config)
{
	struct in6_addr address;
	char machine[256];

	if (inet_pton(AF_INET, host, &address) == 1 || inet_pton(AF_INET6, host, &address) == 1 ||
	    strcasecmp(host, "localhost") == 0)
		return true;
	for (size_t i = 0; i < config->n_hosts; i++)
		if (strcmp(config->hosts[i], "*") == 0 || strcasecmp(config->hosts[i], host) == 0)
			return true;
	return (config->listen && strcasecmp(host, xnnd_http_host(config->listen).text) == 0) ||
	       (gethostname(machine, sizeof(machine)) == 0 && strcasecmp(host, machine) == 0);
}

static bool starts_with(const char *text, const char *start)
{
	return strncasecmp(text, start, strlen(start)) == 0;
}

/* Browsers send text/plain and the two types of a form without asking first, and old ones without an Origin. */
static bool may_be_form(const char *type)
{
	return !starts_with(type, "application/") || starts_with(type, "application/x-www-form-urlencoded");
}

int xnnd_http_guard(const struct xnnd_http_message *message, const struct xnnd_http_config *config,
		    struct xnnd_error *err)
{
	const char *host = xnnd_http_message_field(message, XNND_HTTP_HOST);
	const char *site = xnnd_http_message_field(message, XNND_HTTP_FETCH_SITE);
	const char *type = xnnd_http_message_field(message, XNND_HTTP_CONTENT_TYPE);

	/* "none" is an address that the user typed. We serve no pages, so there is no origin to allow. */
	if (xnnd_http_message_field(message, XNND_HTTP_ORIGIN) || (site && strcmp(site, "none") != 0))
		return xnnd_error_set(err, 403, "requests from web pages are refused (Origin, Sec-Fetch-Site)");
	if (config && host && !is_our_name(xnnd_http_host(host).text, config))
		return xnnd_error_set(err, 403, "Host \"%s\" is not a name of this daemon; add it to http.hosts", host);
	if (message->method == HTTP_POST && type && may_be_form(type))
		return xnnd_error_set(err, 415,
				      "Content-Type must be application/json or application/octet-stream, not \"%s\"",
				      type);
	return 0;
}
