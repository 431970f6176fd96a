#include "daemon/models/models.h"

#include <string.h>

/* Clients wait for these, so they have the workers' priority. Only as many start as there is planning at once. */
#define MAX_PLANNERS 32

static int start_threads(struct xnnd_models *models)
{
	static const struct xnnd_task_pool_options loader = { "xnnd-load", .max_threads = 1, .low_priority = true };
	static const struct xnnd_task_pool_options planner = { "xnnd-plan", .max_threads = MAX_PLANNERS };
	static const struct xnnd_task_pool_options disposer = { "xnnd-free", .max_threads = 1 };
	struct xnnd_resources *resources = &models->resources;
	int r = xnnd_task_pool_new(resources->loop, &loader, &models->loader);

	if (r == 0)
		r = xnnd_task_pool_new(resources->loop, &planner, &resources->planner);
	if (r == 0)
		r = xnnd_task_pool_new(resources->loop, &disposer, &resources->disposer);
	return r;
}

int xnnd_models_init(struct xnnd_models *models, struct xnnd_config *config, struct xnnd_error *err)
{
	models->config = config;
	models->limits = config->limits;
	models->resources.plan_cache = &models->plan_cache;
	pthread_mutex_init(&models->resources.leasing_lock, NULL);
	xnnd_plan_cache_init(&models->plan_cache, &models->resources);
	xnnd_registry_init(&models->registry);
	xnnd_dlist_init(&models->changed);
	xnnd_dlist_init(&models->changes);

	int r = start_threads(models);

	if (r < 0)
		return xnnd_error_set(err, r, "cannot start threads: %s", strerror(-r));
	for (size_t i = 0; i < config->n_models; i++) {
		struct xnnd_entry *entry = xnnd_entry_new(config->models[i]);

		if (!entry)
			return xnnd_error_no_memory(err);
		xnnd_registry_append(&models->registry, entry);
	}
	return 0;
}

void xnnd_models_fini(struct xnnd_models *models)
{
	struct xnnd_resources *resources = &models->resources;

	xnnd_task_pool_free(models->loader);
	xnnd_task_pool_free(resources->planner);
	xnnd_task_pool_free(resources->disposer);
	for (unsigned i = 0; i < XNND_MAX_WORKERS; i++)
		xnnd_workspace_unref(resources->worker_workspaces[i]);
	xnnd_workspace_unref(resources->global_workspace);
	xnnd_config_free(models->config);
}
