#include "proto/frame.h"

/* With no frame to write to, it only counts. */
struct writer {
	uint8_t *frame;
	uint64_t pos;
};

static void put(struct writer *w, const void *data, size_t size)
{
	if (w->frame && size)
		memcpy(w->frame + w->pos, data, size);
	w->pos += size;
}

#define PUT(w, type, value) put(w, &(type){ (type)(value) }, sizeof(type))

static void pad(struct writer *w)
{
	static const uint8_t zeros[XNND_FRAME_ALIGN];

	put(w, zeros, -w->pos % XNND_FRAME_ALIGN);
}

static void put_text(struct writer *w, const char *text, size_t length)
{
	PUT(w, uint32_t, length);
	put(w, text, length);
	PUT(w, uint8_t, 0);
}

static void put_string(struct writer *w, const char *text)
{
	put_text(w, text ? text : "", text ? strlen(text) : 0);
}

static void put_header(struct writer *w, const struct xnnd_header *header)
{
	PUT(w, uint32_t, XNND_PROTOCOL_MAGIC);
	PUT(w, uint8_t, XNND_PROTOCOL_VERSION);
	PUT(w, uint8_t, header->n_fds);
	PUT(w, uint16_t, header->type);
	PUT(w, uint32_t, header->size);
	PUT(w, uint32_t, header->status);
	PUT(w, uint64_t, header->id);
	PUT(w, uint64_t, header->time_ns);
	PUT(w, uint32_t, header->stream);
	PUT(w, uint32_t, header->flags);
	PUT(w, uint16_t, header->n_numbers);
	PUT(w, uint16_t, header->n_strings);
	PUT(w, uint16_t, header->n_inputs);
	PUT(w, uint16_t, header->n_outputs);
}

static void put_tensor(struct writer *w, const struct xnnd_wire_tensor *t)
{
	PUT(w, uint32_t, t->offset);
	PUT(w, float, t->scale);
	PUT(w, int32_t, t->zero_point);
	PUT(w, uint16_t, t->position);
	PUT(w, uint16_t, t->role);
	PUT(w, uint16_t, t->tensor.dtype);
	PUT(w, int16_t, t->tensor.shape.rank);
	for (int i = 0; i < t->tensor.shape.rank; i++)
		PUT(w, int64_t, t->tensor.shape.dims[i]);
	put_string(w, t->name);
	put_string(w, t->alias);
}

static size_t count_tensors(const struct xnnd_message *message)
{
	return (size_t)message->header.n_inputs + message->header.n_outputs;
}

/* The outputs follow the inputs. */
static struct xnnd_wire_tensor *tensor_at(const struct xnnd_message *message, size_t index)
{
	size_t n_inputs = message->header.n_inputs;

	return index < n_inputs ? &message->inputs[index] : &message->outputs[index - n_inputs];
}

static void put_head(struct writer *w, const struct xnnd_message *message)
{
	put_header(w, &message->header);
	put(w, message->numbers, message->header.n_numbers * sizeof(int64_t));
	for (size_t i = 0; i < message->header.n_strings; i++)
		put_string(w, message->strings[i]);
	for (size_t i = 0; i < count_tensors(message); i++)
		put_tensor(w, tensor_at(message, i));
	pad(w);
}

int xnnd_message_measure(struct xnnd_message *message)
{
	struct xnnd_header *header = &message->header;
	bool is_mapped = header->flags & XNND_FLAG_MAPPED;
	struct writer w = { 0 };

	if (!xnnd_header_counts_fit(header))
		return -EMSGSIZE;
	for (size_t i = 0; i < count_tensors(message); i++)
		if (!xnnd_wire_tensor_is_valid(tensor_at(message, i)))
			return -EINVAL;
	put_head(&w, message);
	message->head_size = (uint32_t)w.pos;
	if (is_mapped)
		w.pos = XNND_MAX(message->mapped_begin, XNND_FRAME_ALIGN);
	for (size_t i = 0; i < count_tensors(message); i++) {
		struct xnnd_wire_tensor *t = tensor_at(message, i);

		t->offset = t->has_data ? (uint32_t)w.pos : 0;
		w.pos += xnnd_wire_tensor_bytes(t);
		pad(&w);
	}
	header->size = is_mapped ? message->head_size : (uint32_t)w.pos;
	message->mapped_end = is_mapped ? (uint32_t)w.pos : 0;
	return w.pos > XNND_FRAME_MAX_SIZE ? -EMSGSIZE : 0;
}

void xnnd_message_write_head(const struct xnnd_message *message, void *frame)
{
	put_head(&(struct writer){ .frame = frame }, message);
}

void xnnd_message_write(const struct xnnd_message *message, void *frame)
{
	struct writer w = { .frame = frame };

	put_head(&w, message);
	if (message->header.flags & XNND_FLAG_MAPPED)
		return;
	for (size_t i = 0; i < count_tensors(message); i++) {
		const struct xnnd_wire_tensor *t = tensor_at(message, i);

		if (t->tensor.data)
			put(&w, t->tensor.data, (size_t)xnnd_wire_tensor_bytes(t));
		else
			w.pos += xnnd_wire_tensor_bytes(t);
		pad(&w);
	}
}

void xnnd_header_write(const struct xnnd_header *header, void *frame)
{
	put_header(&(struct writer){ .frame = frame }, header);
}

size_t xnnd_reply_write(const struct xnnd_header *request, enum xnnd_status status, const char *text, void *frame,
			size_t capacity)
{
	struct writer w = { .frame = frame, .pos = XNND_HEADER_SIZE };

	if (text) {
		size_t usable = XNND_MIN(capacity, XNND_FRAME_MAX_SIZE) / XNND_FRAME_ALIGN * XNND_FRAME_ALIGN;

		put_text(&w, text, strnlen(text, usable - XNND_HEADER_SIZE - sizeof(uint32_t) - 1));
	}
	pad(&w);

	struct xnnd_header header = {
		.size = (uint32_t)w.pos,
		.type = request->type,
		.status = status,
		.id = request->id,
		.stream = request->stream,
		.n_strings = text != NULL,
	};

	xnnd_header_write(&header, frame);
	return header.size;
}
