/*
 * message.c: decodes with protobuf-c, but without its copy of every bytes field.
 *
 * A message is first rewritten: unknown fields are dropped, and each bytes field's contents give way to a struct
 * xnnd_bytes that points at them. So weights stay in the file, and nothing nests.
 */
#include "lib/base/reader.h"
#include "lib/import/onnx/context.h"

enum wire_type {
	WIRE_VARINT = 0,
	WIRE_64_BITS = 1,
	WIRE_SIZED = 2,
	WIRE_32_BITS = 5,
};

struct field {
	uint32_t number;
	struct xnnd_bytes whole, contents;
};

static uint64_t read_varint(struct xnnd_reader *r)
{
	uint64_t value = 0;

	for (int shift = 0; shift < 64; shift += 7) {
		uint8_t byte = xnnd_reader_u8(r);

		value |= (uint64_t)(byte & 0x7f) << shift;
		if (byte < 0x80)
			return value;
	}
	r->failed = true;
	return 0;
}

static struct field read_field(struct xnnd_reader *r)
{
	size_t start = r->pos;
	uint64_t tag = read_varint(r), size = 0;

	switch (tag & 7) {
	case WIRE_VARINT:
		read_varint(r);
		break;
	case WIRE_64_BITS:
		size = 8;
		break;
	case WIRE_SIZED:
		size = read_varint(r);
		break;
	case WIRE_32_BITS:
		size = 4;
		break;
	default:
		r->failed = true;
	}
	r->failed |= tag < 8 || tag > UINT32_MAX;

	const uint8_t *contents = xnnd_reader_take(r, size);

	return (struct field){ (uint32_t)(tag >> 3), { r->data + start, r->pos - start }, { contents, (size_t)size } };
}

/* Our schema's field numbers all fit a tag of two bytes. */
static size_t write_reference(const struct field *field, uint8_t *out)
{
	uint32_t tag = field->number << 3 | WIRE_SIZED;
	size_t size = 0;

	out[size++] = (uint8_t)(tag < 0x80 ? tag : tag | 0x80);
	if (tag >= 0x80)
		out[size++] = (uint8_t)(tag >> 7);
	out[size++] = sizeof(field->contents);
	memcpy(out + size, &field->contents, sizeof(field->contents));
	return size + sizeof(field->contents);
}

/* Returns the size of the rewritten message, or SIZE_MAX if it is malformed. @out may be NULL. */
static size_t rewrite(const ProtobufCMessageDescriptor *type, struct xnnd_bytes bytes, uint8_t *out)
{
	struct xnnd_reader r = xnnd_reader_of(bytes.data, bytes.size);
	uint8_t reference[3 + sizeof(struct xnnd_bytes)];
	size_t size = 0;

	while (xnnd_reader_left(&r)) {
		struct field field = read_field(&r);

		if (r.failed)
			return SIZE_MAX;

		const ProtobufCFieldDescriptor *known = protobuf_c_message_descriptor_get_field(type, field.number);

		if (!known)
			continue;
		if (known->type == PROTOBUF_C_TYPE_BYTES)
			field.whole = (struct xnnd_bytes){ reference, write_reference(&field, reference) };
		if (out)
			memcpy(out + size, field.whole.data, field.whole.size);
		size += field.whole.size;
	}
	return size;
}

static void *allocate(void *context, size_t size)
{
	return onnx_scratch(context, size, 1);
}

static void release(void *context XNND_UNUSED, void *memory XNND_UNUSED)
{
}

void *onnx_unpack(struct onnx_context *context, const ProtobufCMessageDescriptor *type, struct xnnd_bytes bytes)
{
	ProtobufCAllocator allocator = { allocate, release, context };
	size_t size = onnx_spend(context, bytes.size) ? rewrite(type, bytes, NULL) : SIZE_MAX;
	uint8_t *light = size < INT32_MAX ? onnx_scratch(context, size, 1) : NULL;
	void *message = light ? protobuf_c_message_unpack(type, &allocator, rewrite(type, bytes, light), light) : NULL;

	if (!message)
		onnx_fail(context, -EBADMSG, "the ONNX file is cut short or corrupt (in a %s message)",
			  type->short_name);
	return message;
}

struct xnnd_bytes onnx_span(ProtobufCBinaryData field)
{
	struct xnnd_bytes bytes = { 0 };

	if (field.len == sizeof(bytes))
		memcpy(&bytes, field.data, sizeof(bytes));
	return bytes;
}
