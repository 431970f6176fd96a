/* weights-cache.h: the cache of lib/cache/, where the config or the environment puts it. */
#pragma once

#include "daemon/config/config.h"

struct xnnd_cache;

/* Before the first model is read. NULL if the config wants none, or if it cannot start, which is logged. */
struct xnnd_cache *xnnd_weights_cache_open(const struct xnnd_config *config);
/* After the last model has been freed. */
void xnnd_weights_cache_close(struct xnnd_cache *cache);
