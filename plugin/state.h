/*
 * state.h: what a session stores beside the ports' values. docs/plugin.md describes the format.
 * Every format that has been released stays readable. Both functions may be called while audio runs.
 */
#pragma once

#include <lv2/state/state.h>

#include "plugin/loader.h"

LV2_State_Status xnnd_lv2_state_save(struct xnnd_lv2_loader *loader, const LV2_URID_Map *map,
				     LV2_State_Store_Function store, LV2_State_Handle handle,
				     const LV2_Feature *const *features);
LV2_State_Status xnnd_lv2_state_restore(struct xnnd_lv2_loader *loader, const LV2_URID_Map *map,
					LV2_State_Retrieve_Function retrieve, LV2_State_Handle handle,
					const LV2_Feature *const *features);
