#include "plugin/messages.h"

#include <string.h>

#include <lv2/atom/util.h>
#include <lv2/patch/patch.h>
#include <lv2/state/state.h>

#include "plugin/uris.h"

#define FRAMING_BYTES 256 /* more than a sequence of three events takes around their texts */

void xnnd_lv2_messages_init(struct xnnd_lv2_messages *messages, LV2_URID_Map *map)
{
	*messages = (struct xnnd_lv2_messages){
		.get = xnnd_lv2_map(map, LV2_PATCH__Get),
		.set = xnnd_lv2_map(map, LV2_PATCH__Set),
		.property = xnnd_lv2_map(map, LV2_PATCH__property),
		.value = xnnd_lv2_map(map, LV2_PATCH__value),
		.state_changed = xnnd_lv2_map(map, LV2_STATE__StateChanged),
		.model = xnnd_lv2_map(map, XNND_LV2_MODEL),
		.status = xnnd_lv2_map(map, XNND_LV2_STATUS),
	};
	lv2_atom_forge_init(&messages->forge, map);
}

/* The value of @message, if that sets the model to a path; else NULL. */
static const LV2_Atom *find_path(const struct xnnd_lv2_messages *messages, const LV2_Atom_Object *message)
{
	const LV2_Atom *property = NULL;
	const LV2_Atom *value = NULL;

	if (message->body.otype != messages->set)
		return NULL;
	lv2_atom_object_get(message, messages->property, &property, messages->value, &value, 0);
	if (!property || property->type != messages->forge.URID ||
	    ((const LV2_Atom_URID *)property)->body != messages->model)
		return NULL;
	return value && (value->type == messages->forge.Path || value->type == messages->forge.String) ? value : NULL;
}

const char *xnnd_lv2_messages_read(struct xnnd_lv2_messages *messages, const LV2_Atom_Sequence *port, size_t *length)
{
	const char *path = NULL;

	if (!port || port->atom.type != messages->forge.Sequence)
		return NULL;
	LV2_ATOM_SEQUENCE_FOREACH(port, event)
	{
		const LV2_Atom_Object *message = (const LV2_Atom_Object *)&event->body;

		if (!lv2_atom_forge_is_object_type(&messages->forge, message->atom.type))
			continue;

		const LV2_Atom *value = find_path(messages, message);

		messages->owes_report |= message->body.otype == messages->get;
		if (value) {
			path = LV2_ATOM_BODY_CONST(value);
			*length = strnlen(path, value->size);
		}
	}
	return path;
}

static void write_set(struct xnnd_lv2_messages *messages, LV2_URID property, LV2_URID type, const char *text)
{
	LV2_Atom_Forge *forge = &messages->forge;
	LV2_Atom_Forge_Frame frame;

	lv2_atom_forge_frame_time(forge, 0);
	lv2_atom_forge_object(forge, &frame, 0, messages->set);
	lv2_atom_forge_key(forge, messages->property);
	lv2_atom_forge_urid(forge, property);
	lv2_atom_forge_key(forge, messages->value);
	lv2_atom_forge_typed_string(forge, type, text, (uint32_t)strlen(text));
	lv2_atom_forge_pop(forge, &frame);
}

static void write_report(struct xnnd_lv2_messages *messages)
{
	LV2_Atom_Forge_Frame frame;

	write_set(messages, messages->model, messages->forge.Path, messages->report.path);
	write_set(messages, messages->status, messages->forge.String, messages->report.status);
	if (messages->owes_change) {
		lv2_atom_forge_frame_time(&messages->forge, 0);
		lv2_atom_forge_object(&messages->forge, &frame, 0, messages->state_changed);
		lv2_atom_forge_pop(&messages->forge, &frame);
	}
	messages->owes_report = false;
	messages->owes_change = false;
}

void xnnd_lv2_messages_write(struct xnnd_lv2_messages *messages, LV2_Atom_Sequence *port)
{
	const struct xnnd_lv2_report *report = &messages->report;
	size_t capacity = port ? port->atom.size : 0;
	LV2_Atom_Forge_Frame frame;

	/* PipeWire connects no real buffer. */
	if (capacity < sizeof(*port))
		return;
	lv2_atom_forge_set_buffer(&messages->forge, (uint8_t *)port, capacity);
	lv2_atom_forge_sequence_head(&messages->forge, &frame, 0);
	if (messages->owes_report && strlen(report->path) + strlen(report->status) + FRAMING_BYTES <= capacity)
		write_report(messages);
	lv2_atom_forge_pop(&messages->forge, &frame);
}
