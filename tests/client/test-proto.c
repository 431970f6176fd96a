#include <fcntl.h>
#include <stdlib.h>
#include <unistd.h>

#include "proto/socket.h"
#include "tests/support/suite.h"

static const float samples[] = { 1, 2, 3, 4, 5, 6 };
static struct xnnd_error err;

/* A frame with some of everything. The caller frees it. */
static uint8_t *make_frame(size_t *size)
{
	struct xnnd_wire_tensor inputs[] = {
		{ .name = "x", .has_data = true, .tensor = { XNND_F32, XNND_SHAPE(2, 3), samples } },
		{ .alias = "open",
		  .position = 1,
		  .role = XNND_ROLE_STATE,
		  .tensor = { XNND_I8, XNND_SHAPE(-1, 4), NULL } },
		{ .has_data = true, .tensor = { XNND_I64, XNND_SHAPE(0, 7), NULL } },
	};
	struct xnnd_wire_tensor output = {
		.scale = 0.5f, .zero_point = -3, .has_data = true, .tensor = { XNND_U8, XNND_SHAPE(3), "abc" }
	};
	struct xnnd_message message = {
		.header = { .type = XNND_FRAME_INFER,
			    .id = UINT64_MAX - 1,
			    .time_ns = 99,
			    .stream = 7,
			    .flags = 5,
			    .n_numbers = 2,
			    .n_strings = 2,
			    .n_inputs = 3,
			    .n_outputs = 1 },
		.numbers = (int64_t[]){ -1, 48000 },
		.strings = (const char *[]){ "model", NULL },
		.inputs = inputs,
		.outputs = &output,
	};

	ck_assert_int_eq(xnnd_message_measure(&message), 0);
	*size = message.header.size;

	uint8_t *frame = aligned_alloc(XNND_FRAME_ALIGN, *size);

	xnnd_message_write(&message, frame);
	return frame;
}

START_TEST(a_frame_survives_a_round_trip)
{
	size_t size;
	uint8_t *bytes = make_frame(&size);
	struct xnnd_frame frame;
	struct xnnd_wire_tensor t;

	assert_ok(xnnd_frame_decode(bytes, size, &frame, &err), &err);
	ck_assert(frame.header.id == UINT64_MAX - 1 && frame.header.time_ns == 99);
	ck_assert(frame.header.stream == 7 && frame.header.flags == 5 && frame.header.size == size);
	ck_assert_int_eq(xnnd_list_number(&frame.numbers), -1);
	ck_assert_int_eq(xnnd_list_number(&frame.numbers), 48000);
	ck_assert_int_eq(xnnd_list_number(&frame.numbers), 0);
	ck_assert_pstr_eq(xnnd_list_string(&frame.strings), "model");
	ck_assert_pstr_eq(xnnd_list_string(&frame.strings), "");
	ck_assert_ptr_null(xnnd_list_string(&frame.strings));

	ck_assert(xnnd_list_tensor(&frame.inputs, &t) && !strcmp(t.name, "x"));
	ck_assert_uint_eq((uintptr_t)t.tensor.data % XNND_FRAME_ALIGN, 0);
	ck_assert_mem_eq(t.tensor.data, samples, sizeof(samples));
	ck_assert(xnnd_list_tensor(&frame.inputs, &t) && !t.has_data && !strcmp(t.alias, "open"));
	ck_assert(t.position == 1 && t.role == XNND_ROLE_STATE &&
		  xnnd_shape_equal(&t.tensor.shape, &XNND_SHAPE(-1, 4)));
	ck_assert(xnnd_list_tensor(&frame.inputs, &t) && t.has_data && t.tensor.dtype == XNND_I64);
	ck_assert(!xnnd_list_tensor(&frame.inputs, &t));
	ck_assert(xnnd_list_tensor(&frame.outputs, &t) && t.scale == 0.5f && t.zero_point == -3);
	ck_assert_mem_eq(t.tensor.data, "abc", 3);
	free(bytes);
}
END_TEST

START_TEST(a_cut_frame_waits_for_more)
{
	size_t size;
	uint8_t *bytes = make_frame(&size);
	struct xnnd_frame frame;

	for (size_t cut = 0; cut < size; cut++)
		ck_assert_int_eq(xnnd_frame_decode(bytes, cut, &frame, &err), -EAGAIN);
	ck_assert_int_eq(xnnd_frame_decode("GET ", 4, &frame, &err), -EPROTO);
	bytes[4] = 2;
	ck_assert_int_eq(xnnd_frame_decode(bytes, size, &frame, &err), -ENOTSUP);
	ck_assert(frame.header.id == UINT64_MAX - 1);
	free(bytes);
}
END_TEST

/* @end is an offset, in the frame or in its mapping. */
static bool lies_within(struct xnnd_list list, size_t end)
{
	struct xnnd_wire_tensor t;

	while (xnnd_list_tensor(&list, &t))
		if (!t.name || !t.alias || (t.has_data && t.offset + xnnd_wire_tensor_bytes(&t) > end))
			return false;
	return true;
}

START_TEST(a_damaged_frame_is_refused_or_stays_in_bounds)
{
	size_t size, n_refused = 0;
	uint8_t *bytes = make_frame(&size);
	struct xnnd_frame frame;

	for (size_t i = 0; i < size * 255; i++) {
		uint8_t change = (uint8_t)(i % 255 + 1);

		bytes[i / 255] ^= change;
		if (xnnd_frame_decode(bytes, size, &frame, &err) < 0) {
			n_refused++;
		} else {
			size_t end = frame.header.flags & XNND_FLAG_MAPPED ? frame.mapped_end : size;

			if (!lies_within(frame.inputs, end) || !lies_within(frame.outputs, end))
				ck_abort_msg("byte %zu ^ %d", i / 255, change);
		}
		bytes[i / 255] ^= change;
	}
	ck_assert_uint_gt(n_refused, 0);
	free(bytes);
}
END_TEST

START_TEST(the_encoder_refuses_what_no_frame_can_hold)
{
	struct xnnd_wire_tensor t = { .has_data = true, .tensor = { XNND_F32, XNND_SHAPE(1 << 30), NULL } };
	struct xnnd_message message = { .header.n_inputs = 1, .inputs = &t };

	ck_assert_int_eq(xnnd_message_measure(&message), -EMSGSIZE);
	t.tensor.shape.dims[0] = XNND_DIM_OPEN;
	ck_assert_int_eq(xnnd_message_measure(&message), -EINVAL);
	t.has_data = false;
	ck_assert_int_eq(xnnd_message_measure(&message), 0);
}
END_TEST

START_TEST(a_reply_is_cut_to_fit)
{
	uint8_t bytes[100];
	struct xnnd_frame frame;
	size_t size = xnnd_reply_write(&(struct xnnd_header){ .id = 3 }, XNND_STATUS_BUSY, "the queue is full", bytes,
				       sizeof(bytes));

	assert_ok(xnnd_frame_decode(bytes, size, &frame, &err), &err);
	ck_assert(frame.header.id == 3 && frame.header.status == XNND_STATUS_BUSY);
	ck_assert_pstr_eq(xnnd_list_string(&frame.strings), "the queue i");
}
END_TEST

START_TEST(every_status_has_its_own_errno)
{
	for (enum xnnd_status status = XNND_STATUS_OK; status <= XNND_STATUS_INTERNAL; status++)
		ck_assert_int_eq(xnnd_status_from_errno(xnnd_status_to_errno(status)), status);
}
END_TEST

START_TEST(descriptors_past_the_limit_are_an_error)
{
	int pair[2], many[XNND_FRAME_MAX_FDS], first;
	struct xnnd_fds fds = { 0 };
	char byte = 0;

	ck_assert_int_eq(socketpair(AF_UNIX, SOCK_STREAM, 0, pair), 0);
	for (size_t i = 0; i < XNND_COUNT(many); i++)
		many[i] = pair[0];
	for (int i = 0; i < 2; i++)
		ck_assert_int_eq(xnnd_socket_send(pair[0], &(struct iovec){ &byte, 1 }, 1, many, XNND_COUNT(many)), 1);
	ck_assert_int_eq(xnnd_socket_receive(pair[1], &byte, 1, 0, &fds), 1);
	ck_assert(xnnd_fds_take(&fds, 1, &first) && !xnnd_fds_take(&fds, XNND_COUNT(many), NULL));
	ck_assert_int_eq(fcntl(first, F_GETFD), FD_CLOEXEC);
	ck_assert_int_eq(xnnd_socket_receive(pair[1], &byte, 1, 0, &fds), -EMFILE);
	xnnd_fds_close(&fds);
	ck_assert_int_eq(dup(first), first + 1);
}
END_TEST

void test_suite(TCase *tests)
{
	tcase_add_test(tests, a_frame_survives_a_round_trip);
	tcase_add_test(tests, a_cut_frame_waits_for_more);
	tcase_add_test(tests, a_damaged_frame_is_refused_or_stays_in_bounds);
	tcase_add_test(tests, the_encoder_refuses_what_no_frame_can_hold);
	tcase_add_test(tests, a_reply_is_cut_to_fit);
	tcase_add_test(tests, every_status_has_its_own_errno);
	tcase_add_test(tests, descriptors_past_the_limit_are_an_error);
}
