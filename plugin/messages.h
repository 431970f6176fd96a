/* messages.h: the patch messages between the host and the plug-in. All but _init are RT-safe. */
#pragma once

#include <lv2/atom/forge.h>

#include "plugin/model.h"

struct xnnd_lv2_messages {
	LV2_Atom_Forge forge;
	LV2_URID get, set, property, value, state_changed, model, status;
	struct xnnd_lv2_report report;
	bool owes_report, owes_change; /* to the host, as soon as its buffer has room */
};

void xnnd_lv2_messages_init(struct xnnd_lv2_messages *messages, LV2_URID_Map *map);
/*
 * Notes requests for the report. Returns the last path that the host sets, or NULL; that lies in @port, and
 * *length is its length. @port may be NULL.
 */
const char *xnnd_lv2_messages_read(struct xnnd_lv2_messages *messages, const LV2_Atom_Sequence *port, size_t *length);
/* @port may be NULL. */
void xnnd_lv2_messages_write(struct xnnd_lv2_messages *messages, LV2_Atom_Sequence *port);
