/* loader.h: which file is chosen, and the way of models to the audio thread and back. */
#pragma once

#include <pthread.h>
#include <stdatomic.h>

#include <lv2/log/logger.h>

#include "plugin/model.h"

struct xnnd_lv2_loader {
	struct xnnd_lv2_format format;
	LV2_Log_Logger logger;
	_Atomic float wanted_quality;		  /* the audio thread writes it */
	struct xnnd_lv2_model *_Atomic arrivals;  /* the newest first; the audio thread takes them all at once */
	struct xnnd_lv2_model *_Atomic discarded; /* a list that the audio thread has left here to be freed */

	pthread_mutex_t lock; /* never taken by the audio thread */
	/* guarded by lock */
	char path[PATH_MAX];
	float quality;
	bool has_quality;
};

void xnnd_lv2_loader_init(struct xnnd_lv2_loader *loader, const struct xnnd_lv2_format *format, LV2_Log_Logger logger);
void xnnd_lv2_loader_fini(struct xnnd_lv2_loader *loader);

/* These are slow, and for any thread but the audio thread. Each result, even a refusal, becomes an arrival. */

/* The user's choice. If it is refused, the last one stays. */
void xnnd_lv2_loader_choose(struct xnnd_lv2_loader *loader, const char *path);
/* A session's choice. It is kept even if it is refused, so that saving the session again does not lose it. */
void xnnd_lv2_loader_restore(struct xnnd_lv2_loader *loader, const char *path, float quality);
/* Loads the chosen file again, if the wanted quality may change it. */
void xnnd_lv2_loader_follow_quality(struct xnnd_lv2_loader *loader);
/* Says why something other than a file was refused. */
void xnnd_lv2_loader_refuse(struct xnnd_lv2_loader *loader, const char *why);
/* Copies the choice out. Returns its quality. */
float xnnd_lv2_loader_get(struct xnnd_lv2_loader *loader, char path[PATH_MAX]);

/* Frees what has been discarded. Not for the audio thread either. */
void xnnd_lv2_loader_collect(struct xnnd_lv2_loader *loader);

/* The list of arrivals since the last call, which the caller takes. RT-safe. */
struct xnnd_lv2_model *xnnd_lv2_loader_take(struct xnnd_lv2_loader *loader);
/* Takes the list @models, unless the last one has not been collected yet. RT-safe. */
bool xnnd_lv2_loader_discard(struct xnnd_lv2_loader *loader, struct xnnd_lv2_model *models);
