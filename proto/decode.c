#include <inttypes.h>

#include "proto/frame.h"

bool xnnd_header_counts_fit(const struct xnnd_header *header)
{
	return header->n_fds <= XNND_FRAME_MAX_FDS && header->n_numbers <= XNND_FRAME_MAX_ITEMS &&
	       header->n_strings <= XNND_FRAME_MAX_ITEMS && header->n_inputs <= XNND_FRAME_MAX_ITEMS &&
	       header->n_outputs <= XNND_FRAME_MAX_ITEMS;
}

bool xnnd_wire_tensor_is_valid(const struct xnnd_wire_tensor *t)
{
	const struct xnnd_shape *shape = &t->tensor.shape;

	if (t->has_data)
		return xnnd_dtype_size(t->tensor.dtype) && xnnd_shape_is_valid(shape);
	if ((unsigned)t->tensor.dtype >= XNND_N_DTYPES || shape->rank < XNND_RANK_UNKNOWN ||
	    shape->rank > XNND_MAX_RANK)
		return false;
	for (int i = 0; i < shape->rank; i++)
		if (shape->dims[i] < XNND_DIM_OPEN || shape->dims[i] > XNND_MAX_ELEMENTS)
			return false;
	return true;
}

uint64_t xnnd_wire_tensor_bytes(const struct xnnd_wire_tensor *t)
{
	return t->has_data ? (uint64_t)xnnd_shape_count(&t->tensor.shape) * xnnd_dtype_size(t->tensor.dtype) : 0;
}

int xnnd_header_decode(const void *data, size_t size, struct xnnd_header *out, struct xnnd_error *err)
{
	struct xnnd_reader r = xnnd_reader_of(data, size);
	uint32_t magic = xnnd_reader_u32(&r);

	*out = (struct xnnd_header){ 0 };
	if (!r.failed && magic != XNND_PROTOCOL_MAGIC)
		return xnnd_error_set(err, -EPROTO, "not the xnnd protocol: a frame starts with \"XNND\"");

	unsigned version = xnnd_reader_u8(&r);

	out->n_fds = xnnd_reader_u8(&r);
	out->type = xnnd_reader_u16(&r);
	out->size = xnnd_reader_u32(&r);
	out->status = xnnd_reader_u32(&r);
	out->id = xnnd_reader_u64(&r);
	out->time_ns = xnnd_reader_u64(&r);
	out->stream = xnnd_reader_u32(&r);
	out->flags = xnnd_reader_u32(&r);
	out->n_numbers = xnnd_reader_u16(&r);
	out->n_strings = xnnd_reader_u16(&r);
	out->n_inputs = xnnd_reader_u16(&r);
	out->n_outputs = xnnd_reader_u16(&r);
	if (r.failed)
		return -EAGAIN;
	if (version != XNND_PROTOCOL_VERSION)
		return xnnd_error_set(err, -ENOTSUP, "got protocol version %u, expected %d", version,
				      XNND_PROTOCOL_VERSION);
	if (out->size == 0 || out->size % XNND_FRAME_ALIGN || out->size > XNND_FRAME_MAX_SIZE)
		return xnnd_error_set(err, -EPROTO,
				      "a frame of %" PRIu32 " bytes; expected a multiple of %d, up to 2 GiB", out->size,
				      XNND_FRAME_ALIGN);
	if (!xnnd_header_counts_fit(out))
		return xnnd_error_set(err, -EPROTO, "a frame has at most %d descriptors, and %d items in each list",
				      XNND_FRAME_MAX_FDS, XNND_FRAME_MAX_ITEMS);
	return 0;
}

static const char *read_string(struct xnnd_reader *r)
{
	uint32_t length = xnnd_reader_u32(r);
	const char *text = (const char *)xnnd_reader_take(r, (uint64_t)length + 1);

	r->failed |= text && strnlen(text, (size_t)length + 1) != length;
	return r->failed ? NULL : text;
}

/* Leaves the data, and whatever lies past the highest rank, unread. */
static void read_tensor(struct xnnd_reader *r, struct xnnd_wire_tensor *t)
{
	*t = (struct xnnd_wire_tensor){ .offset = xnnd_reader_u32(r) };
	t->has_data = t->offset != 0;
	t->scale = xnnd_reader_f32(r);
	t->zero_point = xnnd_reader_i32(r);
	t->position = xnnd_reader_u16(r);
	t->role = xnnd_reader_u16(r);
	t->tensor.dtype = xnnd_reader_u16(r);
	t->tensor.shape.rank = (int16_t)xnnd_reader_u16(r);
	if (t->tensor.shape.rank > XNND_MAX_RANK)
		return;
	for (int i = 0; i < t->tensor.shape.rank; i++)
		t->tensor.shape.dims[i] = xnnd_reader_i64(r);
	t->name = read_string(r);
	t->alias = read_string(r);
}

/* Where the payloads seen so far begin and end, and where they must. */
struct extent {
	uint64_t begin, end, limit;
};

static int check_tensors(struct xnnd_reader *r, uint32_t count, struct extent *payloads, struct xnnd_error *err)
{
	for (uint32_t i = 0; i < count; i++) {
		struct xnnd_wire_tensor t;

		read_tensor(r, &t);
		if (r->failed)
			break;
		if (!xnnd_wire_tensor_is_valid(&t))
			return xnnd_error_set(err, -EPROTO,
					      "tensor %" PRIu32
					      " has no valid type and shape (at most %d axes and %d elements)",
					      i, XNND_MAX_RANK, XNND_MAX_ELEMENTS);
		if (!t.has_data)
			continue;
		if (t.offset % XNND_FRAME_ALIGN || t.offset < payloads->end)
			return xnnd_error_set(err, -EPROTO,
					      "tensor %" PRIu32 ": its data is misaligned or out of order", i);
		payloads->begin = XNND_MIN(payloads->begin, t.offset);
		payloads->end = t.offset + xnnd_wire_tensor_bytes(&t);
		if (payloads->end > payloads->limit)
			return xnnd_error_set(err, -EPROTO, "tensor %" PRIu32 ": its data ends after the frame", i);
	}
	return 0;
}

int xnnd_frame_decode(const void *data, size_t size, struct xnnd_frame *out, struct xnnd_error *err)
{
	const struct xnnd_header *header = &out->header;
	int rc = xnnd_header_decode(data, size, &out->header, err);

	if (rc < 0)
		return rc;
	if (size < header->size)
		return -EAGAIN;

	struct xnnd_reader r = xnnd_reader_of(data, header->size);
	bool is_mapped = header->flags & XNND_FLAG_MAPPED;
	uint64_t limit = is_mapped ? XNND_FRAME_MAX_SIZE : header->size;
	struct extent payloads = { .begin = limit, .limit = limit };
	const uint8_t *base = is_mapped ? NULL : data;

	xnnd_reader_seek(&r, XNND_HEADER_SIZE);
	out->numbers = (struct xnnd_list){ .reader = r, .n_left = header->n_numbers };
	xnnd_reader_take(&r, header->n_numbers * sizeof(int64_t));
	out->strings = (struct xnnd_list){ .reader = r, .n_left = header->n_strings };
	for (uint32_t i = 0; i < header->n_strings; i++)
		read_string(&r);
	out->inputs = (struct xnnd_list){ .reader = r, .n_left = header->n_inputs, .payloads = base };
	if ((rc = check_tensors(&r, header->n_inputs, &payloads, err)) < 0)
		return rc;
	out->outputs = (struct xnnd_list){ .reader = r, .n_left = header->n_outputs, .payloads = base };
	if ((rc = check_tensors(&r, header->n_outputs, &payloads, err)) < 0)
		return rc;
	if (r.failed || (!is_mapped && r.pos > payloads.begin))
		return xnnd_error_set(err, -EPROTO,
				      "the frame's lists are cut short, or a string does not end in its only 0");
	out->mapped_begin = is_mapped ? (uint32_t)XNND_MIN(payloads.begin, payloads.end) : 0;
	out->mapped_end = is_mapped ? (uint32_t)payloads.end : 0;
	return 0;
}

void xnnd_frame_attach(struct xnnd_frame *frame, const void *payloads)
{
	frame->inputs.payloads = frame->outputs.payloads = payloads;
	frame->inputs.origin = frame->outputs.origin = frame->mapped_begin;
}

static bool list_next(struct xnnd_list *list)
{
	if (!list->n_left)
		return false;
	list->n_left--;
	return true;
}

int64_t xnnd_list_number(struct xnnd_list *list)
{
	return list_next(list) ? xnnd_reader_i64(&list->reader) : 0;
}

const char *xnnd_list_string(struct xnnd_list *list)
{
	return list_next(list) ? read_string(&list->reader) : NULL;
}

bool xnnd_list_tensor(struct xnnd_list *list, struct xnnd_wire_tensor *out)
{
	if (!list_next(list))
		return false;
	read_tensor(&list->reader, out);
	if (out->has_data && list->payloads)
		out->tensor.data = list->payloads + (out->offset - list->origin);
	return true;
}
