#include "lib/import/tflite/flexbuffer.h"

/* A type's byte has the type above two bits for the logarithm of a width. Offsets point backwards. */
enum {
	TYPE_INT = 1,
	TYPE_UINT,
	TYPE_FLOAT,
	TYPE_MAP = 9,
	TYPE_BOOL = 26
};

static uint64_t read_uint(struct xnnd_reader *r, uint64_t pos, uint64_t width)
{
	uint64_t value = 0;

	r->failed |= width < 1 || width > sizeof(value);
	xnnd_reader_seek(r, pos);

	const uint8_t *bytes = xnnd_reader_take(r, width);

	if (bytes)
		memcpy(&value, bytes, width);
	return value;
}

static uint64_t follow(struct xnnd_reader *r, uint64_t pos, uint64_t width)
{
	uint64_t offset = read_uint(r, pos, width);

	r->failed |= offset > pos;
	return pos - offset;
}

struct tfl_flex_map xnnd_tfl_flex_map(const void *data, size_t size)
{
	struct tfl_flex_map map = { .reader = xnnd_reader_of(data, size) };
	struct xnnd_reader *r = &map.reader;
	uint64_t root_width = read_uint(r, (uint64_t)size - 1, 1), type = read_uint(r, (uint64_t)size - 2, 1);
	uint64_t width = map.value_width = 1u << (type & 3);

	map.values = follow(r, (uint64_t)size - 2 - root_width, root_width);
	map.keys = follow(r, map.values - 3 * width, width);
	map.key_width = read_uint(r, map.values - 2 * width, width);
	map.n = read_uint(r, map.values - width, width);
	r->failed |= type >> 2 != TYPE_MAP || map.n > size;
	if (r->failed)
		map.n = 0;
	return map;
}

const char *xnnd_tfl_flex_key(struct tfl_flex_map *map, uint64_t index)
{
	struct xnnd_reader *r = &map->reader;

	xnnd_reader_seek(r, follow(r, map->keys + index * map->key_width, map->key_width));
	r->failed |= r->failed || !memchr(r->data + r->pos, 0, xnnd_reader_left(r));
	return r->failed ? "" : (const char *)r->data + r->pos;
}

double xnnd_tfl_flex_number(struct tfl_flex_map *map, uint64_t index)
{
	struct xnnd_reader *r = &map->reader;
	uint64_t width = map->value_width, pos = map->values + index * width;
	uint64_t type = read_uint(r, map->values + map->n * width + index, 1) >> 2;
	uint64_t bits = read_uint(r, pos, width), sign = UINT64_C(1) << (8 * width - 1);

	if (type == TYPE_INT)
		return (double)(int64_t)((bits ^ sign) - sign);
	if (type == TYPE_UINT || type == TYPE_BOOL)
		return (double)bits;
	r->failed |= type != TYPE_FLOAT || width < sizeof(float);
	xnnd_reader_seek(r, pos);
	return width == sizeof(float) ? xnnd_reader_f32(r) : xnnd_reader_f64(r);
}
