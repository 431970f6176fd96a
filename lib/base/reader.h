/* reader.h: the cursor through which foreign bytes pass. Failure is sticky: read a record, then test `failed`. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

struct xnnd_reader {
	const uint8_t *data;
	size_t size, pos; /* pos <= size always holds */
	bool failed;
};

static inline struct xnnd_reader xnnd_reader_of(const void *data, size_t size)
{
	return (struct xnnd_reader){ .data = data, .size = size };
}

static inline size_t xnnd_reader_left(const struct xnnd_reader *r)
{
	return r->size - r->pos;
}

static inline void xnnd_reader_seek(struct xnnd_reader *r, uint64_t pos)
{
	r->failed |= pos > r->size;
	if (!r->failed)
		r->pos = (size_t)pos;
}

/* The next @size bytes, or NULL. */
static inline const uint8_t *xnnd_reader_take(struct xnnd_reader *r, uint64_t size)
{
	r->failed |= size > xnnd_reader_left(r);
	if (r->failed || !r->data)
		return NULL;
	r->pos += (size_t)size;
	return r->data + (r->pos - size);
}

/* Little-endian numbers at any alignment; 0 after a failure. */
#define XNND_READER_NUMBER(name, type) \
	static inline type xnnd_reader_##name(struct xnnd_reader *r) \
	{ \
		const uint8_t *bytes = xnnd_reader_take(r, sizeof(type)); \
		type value = 0; \
		if (bytes) \
			memcpy(&value, bytes, sizeof(value)); \
		return value; \
	}
XNND_READER_NUMBER(u8, uint8_t)
XNND_READER_NUMBER(u16, uint16_t)
XNND_READER_NUMBER(u32, uint32_t)
XNND_READER_NUMBER(u64, uint64_t)
XNND_READER_NUMBER(i32, int32_t)
XNND_READER_NUMBER(i64, int64_t)
XNND_READER_NUMBER(f32, float)
XNND_READER_NUMBER(f64, double)
#undef XNND_READER_NUMBER
