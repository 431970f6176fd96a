#include "lib/settings/keys.h"

#include <ctype.h>
#include <grp.h>
#include <limits.h>
#include <math.h>
#include <pwd.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "lib/base/text.h"

#define NAME_SERVICE_BYTES (1 << 20) /* a group's entry lists all its members */

int xnnd_config_fail(struct xnnd_config_reader *r, const cJSON *item, const char *format, ...)
{
	va_list args;

	va_start(args, format);
	xnnd_error_setv(r->err, -EINVAL, format, args);
	va_end(args);
	if (r->model)
		xnnd_error_prefix(r->err, -EINVAL, "model \"%s\"", r->model);
	return xnnd_error_prefix(r->err, -EINVAL, "%s:%d", r->path, xnnd_config_line(item));
}

int xnnd_config_expected(struct xnnd_config_reader *r, const cJSON *item, const struct xnnd_key *key,
			 const char *expected)
{
	return xnnd_config_fail(r, item, "\"%s\" must be %s", key->name, expected);
}

bool xnnd_config_is_integer(const cJSON *item, double min, double max)
{
	double value = cJSON_IsNumber(item) ? item->valuedouble : NAN;

	return value >= min && value <= max && value == floor(value);
}

char *xnnd_absolute_path(struct xnnd_region *region, const char *path)
{
	char folder[PATH_MAX];

	if (path[0] == '/')
		return xnnd_region_printf(region, "%s", path);
	return getcwd(folder, sizeof(folder)) ? xnnd_region_printf(region, "%s/%s", folder, path) : NULL;
}

static int keep(struct xnnd_config_reader *r, const char *text, void *field)
{
	*(const char **)field = text;
	return text ? 0 : xnnd_error_no_memory(r->err);
}

int xnnd_key_unsigned(struct xnnd_config_reader *r, const cJSON *item, const struct xnnd_key *key, void *field)
{
	if (!xnnd_config_is_integer(item, key->min, key->max))
		return xnnd_config_fail(r, item, "\"%s\" must be a whole number from %.0f to %.0f", key->name, key->min,
					key->max);
	*(unsigned *)field = (unsigned)item->valuedouble;
	return 0;
}

/* "64M", "1.5 GiB" or "512kB"; NAN for anything else. */
static double parse_size(const char *text)
{
	static const char prefixes[] = "KMGT";
	char *unit;
	double value = strtod(text, &unit);

	if (unit == text)
		return NAN;
	unit += *unit == ' ';

	const char *prefix = *unit ? strchr(prefixes, toupper((unsigned char)*unit)) : NULL;

	if (prefix) {
		value = ldexp(value, 10 * (int)(prefix - prefixes + 1));
		unit += unit[1] == 'i' ? 2 : 1;
	}
	return !*unit || strcasecmp(unit, "B") == 0 ? value : NAN;
}

int xnnd_key_size(struct xnnd_config_reader *r, const cJSON *item, const struct xnnd_key *key, void *field)
{
	double max = XNND_MIN(key->max, (double)(SIZE_MAX / 4));
	double value = cJSON_IsString(item) ? parse_size(item->valuestring) : cJSON_GetNumberValue(item);

	if (!(value >= key->min && value <= max))
		return xnnd_config_fail(
			r, item, "\"%s\" must be a number of bytes, or a size like \"64M\", from %s to %s", key->name,
			xnnd_size_text((size_t)key->min).text, xnnd_size_text((size_t)max).text);
	*(size_t *)field = (size_t)value;
	return 0;
}

int xnnd_key_bool(struct xnnd_config_reader *r, const cJSON *item, const struct xnnd_key *key, void *field)
{
	*(bool *)field = cJSON_IsTrue(item);
	return cJSON_IsBool(item) ? 0 : xnnd_config_expected(r, item, key, "true or false");
}

int xnnd_key_string(struct xnnd_config_reader *r, const cJSON *item, const struct xnnd_key *key, void *field)
{
	if (!cJSON_IsString(item) || !item->valuestring[0])
		return xnnd_config_expected(r, item, key, "a string that is not empty");
	return keep(r, xnnd_region_printf(r->region, "%s", item->valuestring), field);
}

int xnnd_key_tensor_name(struct xnnd_config_reader *r, const cJSON *item, const struct xnnd_key *key, void *field)
{
	if (xnnd_config_is_integer(item, 0, XNND_MAX_PORTS))
		return keep(r, xnnd_region_printf(r->region, "%d", (int)item->valuedouble), field);
	if (!cJSON_IsString(item))
		return xnnd_config_expected(r, item, key, "a tensor's name or position");
	return xnnd_key_string(r, item, key, field);
}

int xnnd_key_path(struct xnnd_config_reader *r, const cJSON *item, const struct xnnd_key *key, void *field)
{
	const char *path = cJSON_GetStringValue(item), *slash = strrchr(r->path, '/');

	if (!path || !path[0] || path[0] == '/' || !slash)
		return xnnd_key_string(r, item, key, field);
	return keep(r, xnnd_region_printf(r->region, "%.*s/%s", (int)(slash - r->path), r->path, path), field);
}

int xnnd_key_choice(struct xnnd_config_reader *r, const cJSON *item, const struct xnnd_key *key, void *field)
{
	struct xnnd_nearest nearest = { .wanted = cJSON_IsString(item) ? item->valuestring : "" };
	char all[256] = "one of";

	for (const char *const *word = key->more; *word; word++) {
		xnnd_nearest_consider(&nearest, *word);
		snprintf(all + strlen(all), sizeof(all) - strlen(all), "%s \"%s\"", word == key->more ? "" : ",",
			 *word);
	}
	return nearest.distance ? xnnd_config_expected(r, item, key, all) : keep(r, nearest.best, field);
}

int xnnd_key_sharing(struct xnnd_config_reader *r, const cJSON *item, const struct xnnd_key *key, void *field)
{
	struct xnnd_error cause;

	if (!cJSON_IsString(item))
		return xnnd_config_expected(r, item, key, "a policy's name, such as \"per_worker\"");
	if (xnnd_sharing_parse(item->valuestring, field, &cause) < 0)
		return xnnd_config_fail(r, item, "%s", cause.message);
	return 0;
}

int xnnd_key_object(struct xnnd_config_reader *r, const cJSON *item, const struct xnnd_key *key, void *field)
{
	if (!cJSON_IsObject(item))
		return xnnd_config_expected(r, item, key, "an object");
	return xnnd_config_read_keys(r, item, key->more, field);
}

static int read_id(struct xnnd_config_reader *r, const cJSON *item, const struct xnnd_key *key, bool is_user, id_t *id)
{
	if (xnnd_config_is_integer(item, 0, UINT32_MAX - 1)) {
		*id = (id_t)item->valuedouble;
		return 0;
	}
	if (!cJSON_IsString(item))
		return xnnd_config_expected(r, item, key, "made of names or numbers");

	char *scratch = malloc(NAME_SERVICE_BYTES);
	struct passwd user, *found_user = NULL;
	struct group group, *found_group = NULL;

	if (!scratch)
		return xnnd_error_no_memory(r->err);
	if (is_user)
		getpwnam_r(item->valuestring, &user, scratch, NAME_SERVICE_BYTES, &found_user);
	else
		getgrnam_r(item->valuestring, &group, scratch, NAME_SERVICE_BYTES, &found_group);
	free(scratch);
	if (!found_user && !found_group)
		return xnnd_config_fail(r, item, "\"%s\": there is no %s \"%s\"", key->name, is_user ? "user" : "group",
					item->valuestring);
	*id = is_user ? user.pw_uid : group.gr_gid;
	return 0;
}

int xnnd_key_user(struct xnnd_config_reader *r, const cJSON *item, const struct xnnd_key *key, void *field)
{
	return read_id(r, item, key, true, field);
}

int xnnd_key_group(struct xnnd_config_reader *r, const cJSON *item, const struct xnnd_key *key, void *field)
{
	return read_id(r, item, key, false, field);
}

int xnnd_config_read_each(struct xnnd_config_reader *r, const cJSON *item, const struct xnnd_key *key,
			  xnnd_key_fn *read, size_t size, const void **out, size_t *count)
{
	*count = cJSON_IsArray(item) ? (size_t)cJSON_GetArraySize(item) : 1;

	const cJSON *element = cJSON_IsArray(item) ? item->child : item;
	char *entries = xnnd_region_alloc(r->region, *count, size);
	int result = entries ? 0 : xnnd_error_no_memory(r->err);

	for (size_t i = 0; i < *count && result == 0; i++, element = element->next)
		result = read(r, element, key, entries + i * size);
	*out = entries;
	return result;
}

int xnnd_config_read_named(struct xnnd_config_reader *r, const cJSON *item, const struct xnnd_key *key,
			   xnnd_key_fn *read, size_t size, const void **out, size_t *count)
{
	if (!cJSON_IsObject(item))
		return xnnd_config_expected(r, item, key, key->more);
	*count = (size_t)cJSON_GetArraySize(item);

	char *entry = xnnd_region_alloc(r->region, *count, size);
	int result = entry ? 0 : xnnd_error_no_memory(r->err);

	*out = entry;
	for (const cJSON *member = item->child; member && result == 0; member = member->next, entry += size) {
		const char *name = xnnd_region_printf(r->region, "%s", member->string);

		memcpy(entry, &name, sizeof(name));
		result = name ? read(r, member, key, entry) : xnnd_error_no_memory(r->err);
	}
	return result;
}

bool xnnd_config_flatten(const cJSON *item, double *values, size_t *count)
{
	if (cJSON_IsArray(item)) {
		for (const cJSON *element = item->child; element; element = element->next)
			if (!xnnd_config_flatten(element, values, count))
				return false;
		return true;
	}
	if (values)
		values[*count] = cJSON_IsBool(item) ? cJSON_IsTrue(item) : item->valuedouble;
	++*count;
	return cJSON_IsNumber(item) || cJSON_IsBool(item);
}

int xnnd_key_section(struct xnnd_config_reader *r, const cJSON *item, const struct xnnd_key *key, void *field)
{
	*(bool *)field = true;
	return xnnd_key_object(r, item, key, field);
}

int xnnd_key_double(struct xnnd_config_reader *r, const cJSON *item, const struct xnnd_key *key, void *field)
{
	double value = cJSON_GetNumberValue(item);

	if (!(value >= key->min && value <= key->max))
		return xnnd_config_fail(r, item, "\"%s\" must be a number from %g to %g", key->name, key->min,
					key->max);
	*(double *)field = value;
	return 0;
}

static void find_nearest_key(const struct xnnd_key *keys, struct xnnd_nearest *nearest)
{
	for (const struct xnnd_key *key = keys; key->name; key++) {
		if (key->read)
			xnnd_nearest_consider(nearest, key->name);
		else
			find_nearest_key(key->more, nearest);
	}
}

static int read_table(struct xnnd_config_reader *r, const cJSON *object, const struct xnnd_key *keys, char *base)
{
	for (const struct xnnd_key *key = keys; key->name; key++) {
		const cJSON *item = cJSON_GetObjectItemCaseSensitive(object, key->name);
		int result = 0;

		if (!key->read)
			result = read_table(r, object, key->more, base + key->offset);
		else if (item)
			result = key->read(r, item, key, base + key->offset);
		if (result < 0)
			return result;
	}
	return 0;
}

int xnnd_config_read_keys(struct xnnd_config_reader *r, const cJSON *object, const struct xnnd_key *keys, void *base)
{
	for (const cJSON *item = object->child; item; item = item->next) {
		struct xnnd_nearest nearest = { .wanted = item->string };

		find_nearest_key(keys, &nearest);
		if (!nearest.best)
			return xnnd_config_fail(r, item, "unknown key \"%s\"; this object takes none", item->string);
		if (strcmp(nearest.best, item->string) != 0)
			return xnnd_config_fail(r, item, "unknown key \"%s\"; the nearest valid one is \"%s\"",
						item->string, nearest.best);
	}
	return read_table(r, object, keys, base);
}
