/* change-private.h: what the steps of a change share. Each step belongs to one thread, the loop or the loader. */
#pragma once

#include <sys/stat.h>

#include "daemon/models/change.h"

/* A model as it will be. */
struct xnnd_change_item {
	struct xnnd_model_config *config;
	enum xnnd_sharing sharing;
	struct xnnd_entry *entry;     /* in no list yet if the name is new */
	struct stat identity, folder; /* of its file; zeroed if unknown */
	bool same_settings, same_file;
	bool keep; /* the entry stays as it is */
	struct xnnd_version *version;
	uint64_t load_ns; /* when loading began, and then how long it took */
};

struct xnnd_change {
	struct xnnd_dlist link;
	struct xnnd_models *models;
	struct xnnd_change_request request;
	struct xnnd_task task;
	struct xnnd_waiter phase_changed;
	struct xnnd_checkpoint checkpoint;
	_Atomic bool abandoned;	    /* the daemon stops, and nobody waits for this */
	struct xnnd_config *config; /* a new one, or NULL */
	struct xnnd_change_item *items;
	size_t n_items, next_item;
	struct xnnd_entry *found; /* for a hold, the model that has its contents already */
	cJSON *report;
	int code;
	struct xnnd_error err;
};

/* Thread: loader, which may read the registry because only changes write it. Reads the config and makes the items. */
int xnnd_change_survey(struct xnnd_change *change, struct xnnd_error *err);
/* Its parts for a hold, and for the request's file under @name. */
int xnnd_change_survey_hold(struct xnnd_change *change, struct xnnd_error *err);
int xnnd_change_survey_load(struct xnnd_change *change, const char *name, struct xnnd_error *err);
/* Thread: loop. Gives @item a version, on a file that it may share. */
int xnnd_change_begin_item(struct xnnd_change *change, struct xnnd_change_item *item, struct xnnd_error *err);
/* Thread: loader. */
int xnnd_change_load_item(struct xnnd_change *change, struct xnnd_change_item *item, struct xnnd_error *err);
