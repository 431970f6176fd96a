/* config.h: the settings, checked and immutable. docs/config.md describes the keys. */
#pragma once

#include "lib/settings/model.h"

#define XNND_MAX_MODELS 1024

struct xnnd_limits {
	unsigned connections, connections_per_user;
	unsigned streams, streams_per_user;
	unsigned pipeline; /* unanswered requests of one connection */
	unsigned stall_ms; /* for a request to arrive whole, or a reply to be read */
	size_t request_bytes, queued_bytes_per_user, stream_bytes_per_user, plan_bytes, cache_bytes;
};

struct xnnd_http_config {
	const char *listen; /* "HOST:PORT", an absolute path, or NULL */
	const char **hosts; /* further names that a Host header may have */
	size_t n_hosts;
	unsigned idle_ms, sequence_idle_ms;
};

struct xnnd_config {
	const char *path;   /* NULL if it came from the command line */
	const char *socket; /* NULL if not given */
	unsigned socket_mode;
	gid_t socket_group; /* (gid_t)-1 if not given */
	unsigned workers;   /* 0 if not given */
	unsigned drain_ms;
	enum xnnd_sharing sharing;
	size_t memory_limit; /* 0: none */
	const char *cache;   /* NULL if not given, and empty for no cache */
	size_t cache_limit;
	struct xnnd_limits limits;
	struct xnnd_http_config http;
	struct xnnd_model_config **models;
	size_t n_models;

	struct xnnd_region region;
};

/* These may be slow, since they look users up. They return 0, -EINVAL (@err gives the line), or another -errno. */
int xnnd_config_read(const char *path, struct xnnd_config **out, struct xnnd_error *err);
/* @path must be absolute. It names the text in errors, and its folder is where relative paths start. */
int xnnd_config_parse(const char *text, size_t size, const char *path, struct xnnd_config **out,
		      struct xnnd_error *err);
/* Each of @arguments is [NAME=]MODEL_FILE. */
int xnnd_config_from_arguments(char *const *arguments, size_t n_arguments, struct xnnd_config **out,
			       struct xnnd_error *err);
void xnnd_config_free(struct xnnd_config *config);
/* NULL if there is none. */
struct xnnd_model_config *xnnd_config_find(const struct xnnd_config *config, const char *name);
