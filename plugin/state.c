#include "plugin/state.h"

#include <stdlib.h>
#include <string.h>

#include <lv2/atom/atom.h>
#include <lv2/core/lv2_util.h>

#include "plugin/uris.h"

#define FORMAT 1
#define FLAGS (LV2_STATE_IS_POD | LV2_STATE_IS_PORTABLE)

static void free_hosts_path(const LV2_Feature *const *features, char *path)
{
	const LV2_State_Free_Path *freeing = lv2_features_data(features, LV2_STATE__freePath);

	if (freeing && path)
		freeing->free_path(freeing->handle, path);
	else
		free(path);
}

LV2_State_Status xnnd_lv2_state_save(struct xnnd_lv2_loader *loader, const LV2_URID_Map *map,
				     LV2_State_Store_Function store, LV2_State_Handle handle,
				     const LV2_Feature *const *features)
{
	const LV2_State_Map_Path *paths = lv2_features_data(features, LV2_STATE__mapPath);
	char path[PATH_MAX];
	float quality = xnnd_lv2_loader_get(loader, path);
	int32_t format = FORMAT;
	LV2_State_Status status = store(handle, xnnd_lv2_map(map, XNND_LV2_FORMAT), &format, sizeof(format),
					xnnd_lv2_map(map, LV2_ATOM__Int), FLAGS);

	if (status != LV2_STATE_SUCCESS || !path[0])
		return status;
	status = store(handle, xnnd_lv2_map(map, XNND_LV2_QUALITY), &quality, sizeof(quality),
		       xnnd_lv2_map(map, LV2_ATOM__Float), FLAGS);
	if (status != LV2_STATE_SUCCESS)
		return status;

	char *abstract = paths ? paths->abstract_path(paths->handle, path) : NULL;
	const char *stored = abstract ? abstract : path;

	status = store(handle, xnnd_lv2_map(map, XNND_LV2_MODEL), stored, strlen(stored) + 1,
		       xnnd_lv2_map(map, LV2_ATOM__Path), FLAGS);
	free_hosts_path(features, abstract);
	return status;
}

/* A state that is being read. */
struct source {
	const LV2_URID_Map *map;
	LV2_State_Retrieve_Function retrieve;
	LV2_State_Handle handle;
};

struct property {
	const void *data; /* NULL if the state lacks it */
	size_t size;
	LV2_URID type;
};

static struct property find(const struct source *source, const char *key)
{
	struct property property = { 0 };
	uint32_t flags;

	property.data = source->retrieve(source->handle, xnnd_lv2_map(source->map, key), &property.size, &property.type,
					 &flags);
	return property;
}

/* Sets *out if the state has @key, with that @type and @size. */
static void read_number(const struct source *source, const char *key, const char *type, void *out, size_t size)
{
	struct property property = find(source, key);

	if (property.data && property.type == xnnd_lv2_map(source->map, type) && property.size == size)
		memcpy(out, property.data, size);
}

static void restore_path(struct xnnd_lv2_loader *loader, const char *stored, float quality,
			 const LV2_Feature *const *features)
{
	const LV2_State_Map_Path *paths = lv2_features_data(features, LV2_STATE__mapPath);
	char *absolute = paths && stored[0] ? paths->absolute_path(paths->handle, stored) : NULL;
	const char *path = absolute ? absolute : stored;
	/* Hosts link a file into the session's folder, but the paths within an entry start at the entry's own. */
	char *target = realpath(path, NULL);

	xnnd_lv2_loader_restore(loader, target ? target : path, quality);
	free(target);
	free_hosts_path(features, absolute);
}

LV2_State_Status xnnd_lv2_state_restore(struct xnnd_lv2_loader *loader, const LV2_URID_Map *map,
					LV2_State_Retrieve_Function retrieve, LV2_State_Handle handle,
					const LV2_Feature *const *features)
{
	struct source source = { map, retrieve, handle };
	int32_t format = FORMAT;
	float quality = 1;

	read_number(&source, XNND_LV2_FORMAT, LV2_ATOM__Int, &format, sizeof(format));
	read_number(&source, XNND_LV2_QUALITY, LV2_ATOM__Float, &quality, sizeof(quality));
	if (!(quality >= 0 && quality <= 1))
		quality = 1;
	if (format > FORMAT) {
		xnnd_lv2_loader_refuse(loader, "this state was saved by a later release of xnnd");
		return LV2_STATE_ERR_UNKNOWN;
	}

	struct property model = find(&source, XNND_LV2_MODEL);
	bool is_text =
		model.type == xnnd_lv2_map(map, LV2_ATOM__Path) || model.type == xnnd_lv2_map(map, LV2_ATOM__String);

	if (model.data && !is_text) {
		xnnd_lv2_loader_refuse(loader, "the model in this state is not a path");
		return LV2_STATE_ERR_BAD_TYPE;
	}

	char *stored = model.data ? strndup(model.data, model.size) : strdup("");

	if (!stored)
		return LV2_STATE_ERR_NO_SPACE;
	restore_path(loader, stored, quality, features);
	free(stored);
	return LV2_STATE_SUCCESS;
}
