/* uris.h: the plug-in's own names, and the numbers that the host gives to those which it uses. */
#pragma once

#include <lv2/urid/urid.h>

#define XNND_LV2_MONO "urn:xnnd:mono"
#define XNND_LV2_STEREO "urn:xnnd:stereo"
#define XNND_LV2_MODEL "urn:xnnd:model"
#define XNND_LV2_STATUS "urn:xnnd:status"
#define XNND_LV2_FORMAT "urn:xnnd:format"
#define XNND_LV2_QUALITY "urn:xnnd:quality"

static inline LV2_URID xnnd_lv2_map(const LV2_URID_Map *map, const char *uri)
{
	return map->map(map->handle, uri);
}
