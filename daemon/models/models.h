/* models.h: the config in force, the models that it gives, and the threads that load and plan them. Thread: loop. */
#pragma once

#include "daemon/models/registry.h"

/* Zero it, and fill in what the resources borrow. */
struct xnnd_models {
	struct xnnd_resources resources;
	struct xnnd_registry registry;
	struct xnnd_config *config; /* a reload replaces it: keep no pointer into it */
	struct xnnd_limits limits;  /* the config's, at an address that stays */
	struct xnnd_dlist changed;  /* observers, told when a load, an unload or a reload has ended */

	/* private */
	struct xnnd_plan_cache plan_cache;
	struct xnnd_task_pool *loader; /* reads and imports files, which may take seconds */
	struct xnnd_dlist changes;     /* the first is under way */
};

/* Takes @config, and lists its models as loading. After a failure, too, @models needs xnnd_models_fini(). */
int xnnd_models_init(struct xnnd_models *models, struct xnnd_config *config, struct xnnd_error *err);
/* The registry must have been cleared, and the loop must have run until nothing held it. */
void xnnd_models_fini(struct xnnd_models *models);
