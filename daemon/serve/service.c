#include "daemon/serve/service.h"

#include "daemon/base/log.h"

/* So that a denied priority is in the log from the start, and not only when the first stream opens. */
static void start_realtime_threads(struct xnnd_service *service)
{
	struct xnnd_error err;

	XNND_DLIST_FOR_EACH(struct xnnd_entry, entry, &service->models->registry.entries, link) {
		if (!entry->version || !entry->version->realtime)
			continue;
		if (xnnd_version_start_realtime(entry->version, &err) < 0)
			xnnd_log(LOG_ERR, "model \"%s\": %s", entry->config->name, err.message);
	}
}

static void on_models_changed(struct xnnd_waiter *observer)
{
	struct xnnd_service *service = XNND_CONTAINER(observer, struct xnnd_service, models_changed);

	xnnd_streams_close_denied(&service->streams);
	start_realtime_threads(service);
}

int xnnd_service_init(struct xnnd_service *service, struct xnnd_models *models)
{
	*service = (struct xnnd_service){
		.loop = models->resources.loop,
		.models = models,
		.accounts = {
			.limits = &models->limits,
			.registry = &models->registry,
			.budget = models->resources.budget,
			.blocks = models->resources.blocks,
		},
	};
	xnnd_dlist_init(&service->accounts.users);
	xnnd_dlist_init(&service->streams.open);
	xnnd_waiters_add(&models->changed, &service->models_changed, on_models_changed);

	int r = xnnd_jobs_init(&service->jobs, service->loop, models->resources.budget, &models->registry);

	return r < 0 ? r : xnnd_mappings_init(&service->mappings, &models->resources);
}

void xnnd_service_fini(struct xnnd_service *service)
{
	xnnd_mappings_fini(&service->mappings);
	xnnd_jobs_fini(&service->jobs);
}
