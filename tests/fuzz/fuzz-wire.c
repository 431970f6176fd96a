/* Whatever the decoder accepts can be read whole, and encodes to a frame that is accepted too and no larger. */
#include "proto/frame.h"
#include "tests/fuzz/fuzz.h"

static void read_tensors(struct xnnd_list list, struct xnnd_wire_tensor *tensors)
{
	for (struct xnnd_wire_tensor *t = tensors; xnnd_list_tensor(&list, t); t++)
		FUZZ_EXPECT(t->name && t->alias && t->offset % XNND_FRAME_ALIGN == 0);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	static struct xnnd_wire_tensor inputs[XNND_FRAME_MAX_ITEMS], outputs[XNND_FRAME_MAX_ITEMS];
	static const char *strings[XNND_FRAME_MAX_ITEMS];
	static int64_t numbers[XNND_FRAME_MAX_ITEMS];
	struct xnnd_frame frame;
	struct xnnd_error err;

	if (xnnd_frame_decode(data, size, &frame, &err) < 0)
		return 0;
	for (size_t i = 0; i < frame.header.n_numbers; i++)
		numbers[i] = xnnd_list_number(&frame.numbers);
	for (size_t i = 0; i < frame.header.n_strings; i++)
		FUZZ_EXPECT(strings[i] = xnnd_list_string(&frame.strings));
	read_tensors(frame.inputs, inputs);
	read_tensors(frame.outputs, outputs);

	struct xnnd_message message = { frame.header, numbers, strings, inputs, outputs, 0 };

	FUZZ_EXPECT(xnnd_message_measure(&message) == 0 && message.header.size <= frame.header.size);

	void *again = malloc(message.header.size);

	xnnd_message_write(&message, again);
	FUZZ_EXPECT(xnnd_frame_decode(again, message.header.size, &frame, &err) == 0);
	free(again);
	return 0;
}
