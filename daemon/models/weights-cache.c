#include "daemon/models/weights-cache.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "daemon/base/log.h"
#include "lib/cache/cache.h"
#include "lib/kernels/isa.h"
#include "lib/runtime/source.h"

static const char *absolute_variable(const char *name)
{
	const char *value = getenv(name);

	return value && value[0] == '/' ? value : NULL;
}

/* NULL if there is none. The user's has a subfolder, since the scripts that build xnnd keep things there too. */
static const char *default_folder(struct xnnd_region *region)
{
	const char *systemd = absolute_variable("CACHE_DIRECTORY"), *xdg = absolute_variable("XDG_CACHE_HOME");
	const char *home = absolute_variable("HOME");

	if (systemd)
		return xnnd_region_string(region, systemd, strcspn(systemd, ":"));
	if (xdg)
		return xnnd_region_printf(region, "%s/xnnd/weights", xdg);
	return home ? xnnd_region_printf(region, "%s/.cache/xnnd/weights", home) : NULL;
}

static const char *reason_for(int code, char *buffer, size_t size)
{
	if (code == -EDQUOT)
		return "they are past \"cache_limit\", or a quota";
	if (code == -ENOLCK)
		return "its file system gives no leases";
	return strerror_r(-code, buffer, size);
}

static void warn(const char *folder, int code)
{
	char buffer[128];

	if (folder)
		xnnd_log(LOG_WARNING, "cannot keep weights in %s, so the next start packs them again: %s", folder,
			 reason_for(code, buffer, sizeof(buffer)));
	else
		xnnd_log(LOG_WARNING, "there is no folder for packed weights, so each start packs them; set \"cache\"");
}

struct xnnd_cache *xnnd_weights_cache_open(const struct xnnd_config *config)
{
	struct xnnd_region region = { 0 };
	struct xnnd_cache *cache = NULL;

	if (config->cache && !config->cache[0])
		return NULL;

	struct xnnd_cache_options options = { .folder = config->cache ? config->cache : default_folder(&region),
					      .limit_bytes = config->cache_limit,
					      .isa = xnnd_isa_name(xnnd_isa()),
					      .warn = warn };
	int r = xnnd_cache_new(&options, &cache);

	if (r < 0)
		xnnd_log(LOG_WARNING, "cannot start the cache of weights: %s", strerror(-r));
	xnnd_sources_use_cache(cache);
	xnnd_region_fini(&region);
	return cache;
}

void xnnd_weights_cache_close(struct xnnd_cache *cache)
{
	xnnd_sources_use_cache(NULL);
	xnnd_cache_free(cache);
}
