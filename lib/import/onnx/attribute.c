/* attribute.c: checks a node's attributes against its operator's list, so that none is ever ignored. */
#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <strings.h>

#include "lib/import/onnx/context.h"

#define MAX_ATTRIBUTES 256

/* A letter of an operator's list, by the number that the file has for that type of attribute. */
static const char letters[] = "?fistgFIS";

/* One entry of an operator's list: "name:i!" or "name:s=a|b". */
struct rule {
	const char *name, *choices, *end;
	int name_length;
	char letter;
	bool required;
};

static bool next_rule(const char **list, struct rule *rule)
{
	const char *start = *list + strspn(*list, " "), *colon = strchr(start, ':');

	if (!colon)
		return false;
	*list = colon + strcspn(colon, " ");
	*rule = (struct rule){ .name = start,
			       .name_length = (int)(colon - start),
			       .letter = colon[1],
			       .required = colon[2] == '!',
			       .choices = memchr(colon, '=', (size_t)(*list - colon)),
			       .end = *list };
	return true;
}

static bool names(const struct rule *rule, const char *name)
{
	return !strncmp(rule->name, name, (size_t)rule->name_length) && !name[rule->name_length];
}

/* The position of @value among the rule's choices, or -1. */
static int64_t find_choice(const struct rule *rule, const char *value)
{
	int64_t position = 0;

	for (const char *at = rule->choices; at < rule->end; position++) {
		size_t length = strcspn(++at, "| ");

		if (!strncasecmp(at, value, length) && !value[length])
			return position;
		at += length;
	}
	return -1;
}

const OnnxPb__Attribute *onnx_find_argument(const struct onnx_arguments *arguments, const char *name)
{
	for (size_t i = 0; arguments && i < arguments->n; i++)
		if (!strcmp(arguments->attributes[i]->name, name))
			return arguments->attributes[i];
	return NULL;
}

struct onnx_arguments onnx_unpack_attributes(struct onnx_scope *scope, const ProtobufCBinaryData *fields, size_t n)
{
	struct onnx_context *context = scope->context;
	struct onnx_arguments list = { onnx_scratch(context, n, sizeof(void *)), 0 };

	if (n > MAX_ATTRIBUTES)
		onnx_fail(context, -EBADMSG, "%zu attributes are too many", n);
	for (size_t i = 0; onnx_ok(context) && i < n; i++) {
		OnnxPb__Attribute *attribute = ONNX_UNPACK(context, attribute, fields[i]);

		if (!attribute || !attribute->name || onnx_find_argument(&list, attribute->name)) {
			onnx_fail(context, -EBADMSG, "an attribute has no name, or is given twice");
			break;
		}
		if (*onnx_or_empty(attribute->reference)) {
			const OnnxPb__Attribute *argument = onnx_find_argument(scope->arguments, attribute->reference);
			char *name = attribute->name;

			if (!scope->arguments)
				onnx_fail(context, -EBADMSG, "attribute %s refers to a function's, outside one", name);
			if (!argument)
				continue;
			*attribute = *argument;
			attribute->name = name;
		}
		list.attributes[list.n++] = attribute;
	}
	return list;
}

struct converter {
	struct onnx_scope *scope;
	const char *title;
	struct rule rule;
	const OnnxPb__Attribute *from;
};

static void refuse_value(const struct converter *c, const char *value)
{
	xnnd_program_refuse(c->scope->context->program, "%s with %s=%s", c->title, c->from->name, value);
}

static int64_t choose(const struct converter *c, const char *value)
{
	int64_t position = c->rule.choices ? find_choice(&c->rule, value) : 0;

	if (position < 0)
		refuse_value(c, value);
	return position;
}

static void check_integer(const struct converter *c)
{
	const struct onnx_type *type = onnx_type_of(c->from->integer);
	char text[24];

	snprintf(text, sizeof(text), "%" PRId64, c->from->integer);
	choose(c, text);
	if ((c->rule.letter == 'T' && (!type->dtype || type->kind != ONNX_PLAIN)) ||
	    (c->rule.letter == 'Q' && !type->dtype && c->from->integer))
		refuse_value(c, type->name);
}

static void convert(const struct converter *c, struct onnx_attribute *to)
{
	struct onnx_context *context = c->scope->context;
	const OnnxPb__Attribute *from = c->from;
	int64_t *choices;

	switch (c->rule.letter) {
	case 'f':
		to->real = from->real;
		break;
	case 's':
		to->text = onnx_keep_text(context, from->text);
		to->integer = choose(c, to->text);
		break;
	case 't':
		to->tensor = onnx_load_attribute(c->scope, ONNX_UNPACK(context, tensor, from->tensor));
		break;
	case 'F':
		to->count = from->n_reals;
		to->reals = onnx_keep(context, from->reals, to->count, sizeof(float));
		break;
	case 'I':
		to->count = from->n_integers;
		to->integers = onnx_keep(context, from->integers, to->count, sizeof(int64_t));
		break;
	case 'S':
		to->count = from->n_texts;
		to->integers = choices = onnx_keep(context, NULL, to->count, sizeof(int64_t));
		for (size_t i = 0; choices && i < to->count; i++)
			choices[i] = choose(c, from->texts[i]);
		break;
	case 'g':
		break;
	default:
		to->integer = from->integer;
		check_integer(c);
	}
}

static void read_attribute(struct converter *c, const char *list, struct onnx_attribute *to)
{
	char letter = letters[(uint32_t)c->from->type < strlen(letters) ? c->from->type : 0];

	while (next_rule(&list, &c->rule)) {
		if (!names(&c->rule, c->from->name))
			continue;
		if (letter != (c->rule.letter == 'T' || c->rule.letter == 'Q' ? 'i' : c->rule.letter) ||
		    (letter == 'g' && !c->from->has_graph))
			onnx_fail(c->scope->context, -EBADMSG, "attribute %s has the wrong type", c->from->name);
		else
			convert(c, to);
		return;
	}
	xnnd_program_refuse(c->scope->context->program, "%s's attribute %s", c->title, c->from->name);
}

static void check_required(struct onnx_context *context, const struct onnx_arguments *given, const char *list)
{
	for (struct rule rule; next_rule(&list, &rule);) {
		bool found = !rule.required;

		for (size_t i = 0; !found && i < given->n; i++)
			found = names(&rule, given->attributes[i]->name);
		if (!found)
			onnx_fail(context, -EBADMSG, "attribute %.*s is missing", rule.name_length, rule.name);
	}
}

struct onnx_attribute *onnx_read_attributes(struct onnx_scope *scope, const struct onnx_arguments *given,
					    const char *title, struct onnx_node *node)
{
	struct onnx_attribute *all = onnx_keep(scope->context, NULL, given->n, sizeof(*all));

	if (!all)
		return NULL;
	node->attributes = all;
	node->n_attributes = (uint32_t)given->n;
	for (size_t i = 0; i < given->n; i++) {
		struct converter c = { .scope = scope, .title = title, .from = given->attributes[i] };

		all[i].name = onnx_keep_text(scope->context, c.from->name);
		if (node->op)
			read_attribute(&c, onnx_or_empty(node->op->attributes), &all[i]);
	}
	if (node->op)
		check_required(scope->context, given, onnx_or_empty(node->op->attributes));
	return all;
}
