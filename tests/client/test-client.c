/* libxnnd against a scripted peer, which fails in ways that the daemon cannot be asked to. */
#include <fcntl.h>
#include <grp.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "client/companions.h"
#include "client/connection.h"
#include "proto/memory.h"
#include "tests/support/suite.h"

enum act {
	END,
	ECHO,	     /* gives the inputs back as outputs */
	ECHO_AND_GO, /* and then closes the connection, as a daemon that restarts does */
	GRANT,	     /* answers with a mapping */
	ECHO_MAPPED, /* expects the inputs in it, and leaves them there as the outputs */
	ECHO_LOST,   /* likewise, but takes the pages back first */
	BUSY,
	STOPPING,
	TURN_AWAY, /* says why, and closes without reading */
	DIE,	   /* reads the request, and closes */
	IGNORE,
	BABBLE,
};

static char folder[32];
static struct xnnd_client *client;
static int listener, n_requests;
static pthread_t peer;
static uint32_t *mapping;
static size_t mapping_size;

static void send_all(int fd, const void *data, size_t size)
{
	ck_assert_int_eq(send(fd, data, size, MSG_NOSIGNAL), size);
}

static void echo(int fd, struct xnnd_frame *request)
{
	static struct xnnd_wire_tensor tensors[XNND_FRAME_MAX_ITEMS];
	struct xnnd_message reply = { .header = { .id = request->header.id, .time_ns = 42 }, .outputs = tensors };

	reply.header.flags = request->header.flags;
	for (uint16_t *n = &reply.header.n_outputs; xnnd_list_tensor(&request->inputs, &tensors[*n]); ++*n)
		tensors[*n].position = *n;
	ck_assert_int_eq(xnnd_message_measure(&reply), 0);

	void *bytes = malloc(reply.header.size);

	xnnd_message_write(&reply, bytes);
	send_all(fd, bytes, reply.header.size);
	free(bytes);
}

static void grant(int fd, struct xnnd_frame *request)
{
	char bytes[XNND_FRAME_ALIGN];
	struct xnnd_message reply = { .header = { .type = XNND_FRAME_MAP, .id = request->header.id, .n_fds = 1 } };
	void *memory;
	int memfd;

	ck_assert_uint_eq(request->header.type, XNND_FRAME_MAP);
	mapping_size = (size_t)xnnd_list_number(&request->numbers) + XNND_TENSOR_TAIL;
	ck_assert_int_eq(xnnd_memory_create("test", mapping_size, &memory, &memfd), 0);
	mapping = memory;
	*mapping = XNND_MAPPING_LIVE;
	ck_assert_int_eq(xnnd_message_measure(&reply), 0);
	xnnd_message_write(&reply, bytes);
	ck_assert_int_eq(xnnd_socket_send(fd, &(struct iovec){ bytes, sizeof(bytes) }, 1, &memfd, 1), sizeof(bytes));
	close(memfd);
}

static void refuse(int fd, const struct xnnd_header *request, enum xnnd_status status)
{
	char bytes[XNND_FRAME_ALIGN];

	send_all(fd, bytes, xnnd_reply_write(request, status, "not now", bytes, sizeof(bytes)));
}

/* Returns whether the connection stays open. */
static bool perform(int fd, enum act act)
{
	static char bytes[4 << 20];
	struct xnnd_frame frame;
	size_t size = 0;

	if (act == TURN_AWAY) {
		refuse(fd, &(struct xnnd_header){ 0 }, XNND_STATUS_LIMIT);
		return false;
	}
	for (ssize_t n_read; xnnd_frame_decode(bytes, size, &frame, NULL) < 0; size += (size_t)n_read)
		ck_assert_int_gt(n_read = read(fd, bytes + size, sizeof(bytes) - size), 0);
	n_requests++;
	ck_assert_int_eq(!!(frame.header.flags & XNND_FLAG_MAPPED), act == ECHO_MAPPED || act == ECHO_LOST);
	if (act == GRANT)
		grant(fd, &frame);
	if (act == ECHO_LOST)
		memset(mapping, 0, mapping_size);
	if (act == ECHO || act == ECHO_AND_GO || act == ECHO_MAPPED || act == ECHO_LOST)
		echo(fd, &frame);
	if (act == BUSY || act == STOPPING)
		refuse(fd, &frame.header, act == BUSY ? XNND_STATUS_BUSY : XNND_STATUS_STOPPING);
	if (act == BABBLE)
		send_all(fd, bytes + 1, XNND_FRAME_ALIGN);
	if (act == IGNORE)
		ck_assert_int_eq(read(fd, bytes, 1), 0);
	return act == ECHO || act == GRANT || act == ECHO_MAPPED || act == ECHO_LOST || act == BUSY;
}

static void *run_peer(void *script)
{
	int fd = -1;

	for (const enum act *act = script; *act != END; act++) {
		fd = fd < 0 ? accept(listener, NULL, NULL) : fd;
		if (!perform(fd, *act) || act[1] == END) {
			close(fd);
			fd = -1;
		}
	}
	return NULL;
}

#define PLAY(...) \
	static enum act script[] = { __VA_ARGS__, END }; \
	ck_assert_int_eq(pthread_create(&peer, NULL, run_peer, script), 0)

static void expect_requests(int count)
{
	pthread_join(peer, NULL);
	ck_assert_int_eq(n_requests, count);
}

static void set_up(void)
{
	struct sockaddr_un address;

	strcpy(folder, "/tmp/xnnd-XXXXXX");
	ck_assert(mkdtemp(folder) && chdir(folder) == 0 && xnnd_socket_address("sock", &address, NULL) == 0);
	listener = socket(AF_UNIX, SOCK_STREAM, 0);
	ck_assert(bind(listener, (struct sockaddr *)&address, sizeof(address)) == 0 && listen(listener, 4) == 0);
	ck_assert_int_eq(xnnd_client_new("sock", &client), 0);
	n_requests = 0;
}

static void tear_down(void)
{
	xnnd_client_free(client);
	close(listener);
	ck_assert(unlink("sock") == 0 && rmdir(folder) == 0);
}

static int ask(void)
{
	return xnnd_client_infer(client, "m", NULL, 0, NULL);
}

START_TEST(large_tensors_go_through_a_mapping_and_through_the_socket_once_that_is_lost)
{
	static uint8_t data[XNND_MAPPING_WORTHWHILE + 1];
	struct xnnd_input input = { "x", { XNND_U8, XNND_SHAPE(sizeof(data)), data } };
	struct xnnd_result *results[2];

	PLAY(GRANT, ECHO_MAPPED, ECHO_LOST, ECHO);
	for (int i = 0; i < 2; i++) {
		memset(data, 1 + i, sizeof(data));
		ck_assert_int_eq(xnnd_client_infer(client, "m", &input, 1, &results[i]), 0);
	}
	for (int i = 0; i < 2; i++) {
		const void *got = xnnd_result_output(results[i], 0)->tensor.data;

		ck_assert_uint_eq((uintptr_t)got % XNND_FRAME_ALIGN, 0);
		ck_assert_mem_eq(got, memset(data, 1 + i, sizeof(data)), sizeof(data));
		xnnd_result_free(results[i]);
	}
	expect_requests(4);
}
END_TEST

START_TEST(many_large_and_odd_tensors_arrive_whole)
{
	static uint8_t data[1 << 16];
	struct xnnd_input inputs[100];
	struct xnnd_result *result;
	uint64_t seed = 1;

	PLAY(BUSY, ECHO, ECHO); /* there is no mapping, so they go through the socket */
	for (size_t i = 0; i < sizeof(data); i++)
		data[i] = (uint8_t)test_random(&seed);
	for (int i = 0; i < 100; i++)
		inputs[i] = (struct xnnd_input){ i == 5 ? "7" : NULL,
						 { XNND_U8, XNND_SHAPE(i * 601), i ? data + i : NULL } };
	assert_ok(xnnd_client_infer(client, "m", inputs, 100, &result), &client->error);
	for (size_t i = 1; i < 100; i++)
		ck_assert(!memcmp(xnnd_result_output(result, i)->tensor.data, data + i, i * 601));
	ck_assert_uint_eq(xnnd_result_output(result, 99)->size, 99 * 601);
	ck_assert_ptr_null(xnnd_result_output(result, 100));
	ck_assert_ptr_eq(xnnd_result_find_output(result, "7"), xnnd_result_output(result, 5));
	ck_assert_ptr_eq(xnnd_result_find_output(result, "8"), xnnd_result_output(result, 8));
	ck_assert_ptr_null(xnnd_result_find_output(result, "8x"));
	ck_assert_uint_eq(xnnd_result_compute_ns(result), 42);
	xnnd_result_free(result);
	ck_assert_int_eq(ask(), 0);
	expect_requests(3);
}
END_TEST

START_TEST(a_restart_between_calls_goes_unnoticed)
{
	PLAY(ECHO_AND_GO, ECHO, STOPPING, ECHO);
	for (int i = 0; i < 3; i++)
		assert_ok(ask(), &client->error);
	expect_requests(4);
}
END_TEST

START_TEST(a_request_that_may_have_run_is_not_sent_again)
{
	PLAY(ECHO, DIE, ECHO);
	ck_assert_int_eq(ask(), 0);
	ck_assert_int_eq(ask(), -ECONNRESET);
	ck_assert_int_eq(ask(), 0);
	expect_requests(3);
}
END_TEST

START_TEST(each_failure_has_its_errno_and_leaves_the_client_usable)
{
	PLAY(TURN_AWAY, BUSY, BABBLE, IGNORE, ECHO);
	ck_assert_int_eq(ask(), -ENOSPC);
	ck_assert_int_eq(ask(), -EBUSY);
	ck_assert_str_eq(xnnd_client_error(client), "not now");
	ck_assert_int_eq(ask(), -EPROTO);
	xnnd_client_set_timeout(client, 1);
	ck_assert_int_eq(ask(), -ETIMEDOUT);
	xnnd_client_set_timeout(client, UINT64_MAX);
	ck_assert_int_eq(ask(), 0);
	expect_requests(4);
}
END_TEST

START_TEST(a_permission_error_names_the_group)
{
	uid_t user = geteuid();
	gid_t group = user ? getegid() : 1;
	char advice[300];

	/* The owner's bits bind the owner, but nothing binds root. */
	snprintf(advice, sizeof(advice), "join the group \"%s\"", getgrgid(group)->gr_name);
	ck_assert(chmod(".", 0755) == 0 && chown("sock", user, group) == 0 && chmod("sock", 0060) == 0);
	ck_assert(user || seteuid(65534) == 0);

	int rc = ask();

	ck_assert(seteuid(user) == 0);
	ck_assert_int_eq(rc, -EACCES);
	ck_assert_ptr_nonnull(strstr(xnnd_client_error(client), advice));
}
END_TEST

static void write_file(const char *path, const char *text)
{
	FILE *file = fopen(path, "w");

	ck_assert(file && fputs(text, file) >= 0 && fclose(file) == 0);
}

/* Writes the model, and expects just one companion. */
static void expect_companion(const char *bytes, const char *name)
{
	struct xnnd_model_files files;
	struct xnnd_error err;

	write_file("m/model", bytes);
	assert_ok(xnnd_model_files_init(&files, "m/model", &err), &err);
	ck_assert_int_eq(files.count, 2);
	ck_assert_str_eq(files.names[1], name);
	xnnd_model_files_fini(&files);
}

#define LOCATION(name) "\n\10location\22" name

START_TEST(companions_come_from_the_models_folder_only)
{
	static const char *const paths[] = { "m/a.ptd", "m/w..bin", "out", "m/model" };

	ck_assert_int_eq(mkdir("m", 0700), 0);
	for (size_t i = 0; i < XNND_COUNT(paths); i++)
		write_file(paths[i], "data");
	expect_companion("....ET12", "a.ptd");
	expect_companion(LOCATION("\6../out") LOCATION("\6w..bin") LOCATION("\4gone") LOCATION("\6w..bin")
				 LOCATION("\77"),
			 "w..bin");
	/* A name is found wherever it lies, also across the edge of what one read takes. */
	for (size_t at = (1 << 20) - 20; at <= 1 << 20; at++) {
		static char large[(1 << 20) + 32];

		memset(large, '.', at);
		strcpy(large + at, LOCATION("\6w..bin"));
		expect_companion(large, "w..bin");
	}
	for (size_t i = 0; i < XNND_COUNT(paths); i++)
		unlink(paths[i]);
	rmdir("m");
}
END_TEST

void test_suite(TCase *tests)
{
	tcase_add_checked_fixture(tests, set_up, tear_down);
	tcase_add_test(tests, large_tensors_go_through_a_mapping_and_through_the_socket_once_that_is_lost);
	tcase_add_test(tests, many_large_and_odd_tensors_arrive_whole);
	tcase_add_test(tests, a_restart_between_calls_goes_unnoticed);
	tcase_add_test(tests, a_request_that_may_have_run_is_not_sent_again);
	tcase_add_test(tests, each_failure_has_its_errno_and_leaves_the_client_usable);
	tcase_add_test(tests, a_permission_error_names_the_group);
	tcase_add_test(tests, companions_come_from_the_models_folder_only);
}
