/*
 * change.h: changes to the set of models, one at a time. New versions load and warm up off the loop, and then all
 * take over at once; if one fails, nothing changes. Thread: loop.
 */
#pragma once

#include <cJSON.h>

#include "daemon/models/models.h"

enum xnnd_change_kind {
	XNND_CHANGE_START, /* the first config: each model serves, or fails, by itself */
	XNND_CHANGE_RELOAD,
	XNND_CHANGE_LOAD,
	XNND_CHANGE_UNLOAD,
	XNND_CHANGE_HOLD,  /* finds the model that has a file's contents, or else loads that */
	XNND_CHANGE_SWEEP, /* only what every change does: unloads the transient models that nobody holds */
};

/* What it points to is borrowed until done(). */
struct xnnd_change_request {
	enum xnnd_change_kind kind;
	const char *name; /* to load or unload */

	/* To load or hold. */
	const char *path;    /* only shown; NULL for the other kinds */
	const char *sharing; /* "" or NULL for the configured one */
	int fd;
	const struct xnnd_companion *companions;
	size_t n_companions;

	/* To hold. */
	struct xnnd_hold *hold;
	bool (*may_use)(void *data, const struct xnnd_model_config *config); /* Thread: loader */
	bool may_load;
	unsigned n_threads; /* if it is loaded */

	/* Optional. Called once the old versions that nobody uses are gone. Takes @report, which is NULL on failure. */
	void (*done)(void *data, int code, const struct xnnd_error *err, cJSON *report);
	void *data;
};

/* Returns 0, or -ENOMEM without calling done(). */
int xnnd_change_submit(struct xnnd_models *models, const struct xnnd_change_request *request);
/* @hold may be one that holds nothing. */
void xnnd_hold_release(struct xnnd_hold *hold, struct xnnd_models *models);
