/*
 * Whatever the decoder accepts can be read whole, and encodes to a frame that is accepted too and no larger. A daemon
 * answers each frame once, with a valid frame.
 */
#include <fcntl.h>
#include <unistd.h>

#include "proto/socket.h"
#include "tests/fuzz/fuzz.h"
#include "tests/fuzz/live.h"

static void read_tensors(struct xnnd_list list, struct xnnd_wire_tensor *tensors)
{
	for (struct xnnd_wire_tensor *t = tensors; xnnd_list_tensor(&list, t); t++)
		FUZZ_EXPECT(t->name && t->alias && t->offset % XNND_FRAME_ALIGN == 0);
}

static void check_codec(const uint8_t *data, size_t size)
{
	static struct xnnd_wire_tensor inputs[XNND_FRAME_MAX_ITEMS], outputs[XNND_FRAME_MAX_ITEMS];
	static const char *strings[XNND_FRAME_MAX_ITEMS];
	static int64_t numbers[XNND_FRAME_MAX_ITEMS];
	struct xnnd_frame frame;
	struct xnnd_error err;

	if (xnnd_frame_decode(data, size, &frame, &err) < 0)
		return;
	for (size_t i = 0; i < frame.header.n_numbers; i++)
		numbers[i] = xnnd_list_number(&frame.numbers);
	for (size_t i = 0; i < frame.header.n_strings; i++)
		FUZZ_EXPECT(strings[i] = xnnd_list_string(&frame.strings));
	read_tensors(frame.inputs, inputs);
	read_tensors(frame.outputs, outputs);

	struct xnnd_message message = { frame.header, numbers, strings, inputs, outputs, 0, 0, 0 };

	FUZZ_EXPECT(xnnd_message_measure(&message) == 0 && message.header.size <= frame.header.size);

	void *again = malloc(message.header.size);

	xnnd_message_write(&message, again);
	FUZZ_EXPECT(xnnd_frame_decode(again, message.header.size, &frame, &err) == 0);
	free(again);
}

/* False once the daemon has hung up. */
static bool receive_reply(int fd, struct xnnd_header *header)
{
	uint8_t head[XNND_HEADER_SIZE];
	struct xnnd_frame frame;

	if (!live_receive(fd, head, sizeof(head)))
		return false;
	FUZZ_EXPECT(xnnd_header_decode(head, sizeof(head), header, NULL) == 0 &&
		    header->status != XNND_STATUS_INTERNAL);

	uint8_t *whole = memcpy(malloc(header->size), head, sizeof(head));
	size_t size = sizeof(head) + live_receive(fd, whole + sizeof(head), header->size - sizeof(head));

	FUZZ_EXPECT(xnnd_frame_decode(whole, size, &frame, NULL) == 0);
	free(whole);
	return true;
}

/* Gives the frames the number of @stream, which no input could guess. Returns how many replies are due. */
static unsigned address_frames(uint8_t *data, size_t size, uint32_t stream)
{
	for (unsigned count = 0;; count++) {
		struct xnnd_frame frame;
		int r = xnnd_frame_decode(data, size, &frame, NULL);

		if (r == -EAGAIN)
			return count + (size >= XNND_HEADER_SIZE && frame.header.size > LIVE_REQUEST_BYTES);
		if (r < 0)
			return count + 1;
		frame.header.stream ^= stream;
		xnnd_header_write(&frame.header, data);
		data += frame.header.size;
		size -= frame.header.size;
	}
}

static void ask_to_reload(void)
{
	uint8_t frame[XNND_FRAME_ALIGN] = { 0 };
	struct xnnd_header header = { .size = sizeof(frame), .type = XNND_FRAME_RELOAD };
	int fd = live_connect("native");

	xnnd_header_write(&header, frame);
	live_send(fd, frame, sizeof(frame));
	FUZZ_EXPECT(receive_reply(fd, &header) && header.status == XNND_STATUS_OK);
	close(fd);
}

/* A hold gets descriptors: of a served model, or if its id is odd of one that it has to load. */
static void send_first(int fd, const uint8_t *data, const struct xnnd_header *header)
{
	int file = open(header->id % 2 ? EXAMPLES "/../tests/data/onnx/einsum.onnx" : EXAMPLES "/digits/digits.onnx",
			O_RDONLY);
	size_t n_fds = header->type == XNND_FRAME_HOLD ? header->n_fds : 0;
	int fds[XNND_FRAME_MAX_FDS];

	FUZZ_EXPECT(file >= 0);
	for (size_t i = 0; i < n_fds; i++)
		fds[i] = file;
	xnnd_socket_send(fd, &(struct iovec){ (void *)data, header->size }, 1, fds, n_fds);
	close(file);
}

/* The requests whose answer the frames after them need. */
static bool sets_up(uint16_t type)
{
	return type == XNND_FRAME_STREAM_OPEN || type == XNND_FRAME_MAP || type == XNND_FRAME_HOLD;
}

static void check_daemon(const uint8_t *data, size_t size)
{
	static uint8_t copy[LIVE_MAX_INPUT];
	struct xnnd_header reply = { 0 };
	struct xnnd_frame first;
	int fd = live_connect("native");
	bool has_unloaded = false;

	if (xnnd_frame_decode(data, size, &first, NULL) == 0 && sets_up(first.header.type)) {
		send_first(fd, data, &first.header);
		FUZZ_EXPECT(receive_reply(fd, &reply));
		data += first.header.size;
		size -= first.header.size;
	}

	unsigned n_due = address_frames(memcpy(copy, data, size), size, reply.stream);

	live_send(fd, copy, size);
	shutdown(fd, SHUT_WR);
	for (; receive_reply(fd, &reply); n_due--)
		has_unloaded |= reply.type == XNND_FRAME_UNLOAD && reply.status == XNND_STATUS_OK;
	FUZZ_EXPECT(n_due == 0);
	close(fd);
	if (has_unloaded)
		ask_to_reload();
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	check_codec(data, size);
	check_daemon(data, XNND_MIN(size, LIVE_MAX_INPUT));
	return 0;
}
