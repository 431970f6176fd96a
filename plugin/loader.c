#include "plugin/loader.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

void xnnd_lv2_loader_init(struct xnnd_lv2_loader *loader, const struct xnnd_lv2_format *format, LV2_Log_Logger logger)
{
	*loader = (struct xnnd_lv2_loader){ .format = *format, .logger = logger, .wanted_quality = 1, .quality = 1 };
	pthread_mutex_init(&loader->lock, NULL);
}

void xnnd_lv2_loader_fini(struct xnnd_lv2_loader *loader)
{
	xnnd_lv2_model_free_list(xnnd_lv2_loader_take(loader));
	xnnd_lv2_loader_collect(loader);
	pthread_mutex_destroy(&loader->lock);
}

/* Takes @model. The lock is held. */
static void deliver(struct xnnd_lv2_loader *loader, struct xnnd_lv2_model *model)
{
	if (!model) {
		lv2_log_error(&loader->logger, "xnnd: out of memory\n");
		return;
	}
	if (model->is_refused) {
		lv2_log_error(&loader->logger, "xnnd: %s\n", model->report.status);
		memcpy(model->report.path, loader->path, sizeof(loader->path));
	} else {
		memcpy(loader->path, model->report.path, sizeof(loader->path));
		loader->quality = model->quality;
		loader->has_quality = model->has_quality;
	}
	model->next = atomic_load(&loader->arrivals);
	while (!atomic_compare_exchange_weak(&loader->arrivals, &model->next, model))
		continue;
}

void xnnd_lv2_loader_choose(struct xnnd_lv2_loader *loader, const char *path)
{
	pthread_mutex_lock(&loader->lock);

	struct xnnd_lv2_model *model = xnnd_lv2_model_load(path, &loader->format, loader->wanted_quality);

	if (model)
		model->is_users_choice = !model->is_refused;
	deliver(loader, model);
	pthread_mutex_unlock(&loader->lock);
}

void xnnd_lv2_loader_restore(struct xnnd_lv2_loader *loader, const char *path, float quality)
{
	xnnd_lv2_loader_collect(loader); /* in a host without a worker, nothing else does */
	pthread_mutex_lock(&loader->lock);
	snprintf(loader->path, sizeof(loader->path), "%s", path);
	loader->quality = quality;
	loader->has_quality = false;
	deliver(loader, xnnd_lv2_model_load(path, &loader->format, quality));
	pthread_mutex_unlock(&loader->lock);
}

void xnnd_lv2_loader_follow_quality(struct xnnd_lv2_loader *loader)
{
	pthread_mutex_lock(&loader->lock);

	/* Reading the newest value here makes one load of the many requests that a drag of the slider sends. */
	float quality = loader->wanted_quality;

	if (loader->has_quality && loader->quality != quality)
		deliver(loader, xnnd_lv2_model_load(loader->path, &loader->format, quality));
	pthread_mutex_unlock(&loader->lock);
}

void xnnd_lv2_loader_refuse(struct xnnd_lv2_loader *loader, const char *why)
{
	struct xnnd_lv2_model *refusal = calloc(1, sizeof(*refusal));

	if (refusal) {
		refusal->is_refused = true;
		snprintf(refusal->report.status, sizeof(refusal->report.status), "%s", why);
	}
	pthread_mutex_lock(&loader->lock);
	deliver(loader, refusal);
	pthread_mutex_unlock(&loader->lock);
}

float xnnd_lv2_loader_get(struct xnnd_lv2_loader *loader, char path[PATH_MAX])
{
	pthread_mutex_lock(&loader->lock);
	memcpy(path, loader->path, sizeof(loader->path));

	float quality = loader->quality;

	pthread_mutex_unlock(&loader->lock);
	return quality;
}

struct xnnd_lv2_model *xnnd_lv2_loader_take(struct xnnd_lv2_loader *loader)
{
	return atomic_exchange(&loader->arrivals, NULL);
}

bool xnnd_lv2_loader_discard(struct xnnd_lv2_loader *loader, struct xnnd_lv2_model *models)
{
	struct xnnd_lv2_model *none = NULL;

	return atomic_compare_exchange_strong(&loader->discarded, &none, models);
}

void xnnd_lv2_loader_collect(struct xnnd_lv2_loader *loader)
{
	xnnd_lv2_model_free_list(atomic_exchange(&loader->discarded, NULL));
}
