/*
 * A request parses alike whole and in slices, and the tensors that it holds come back from our own JSON unchanged. A
 * daemon answers it if it is complete, and never blames itself.
 */
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include "daemon/front/http/codec.h"
#include "daemon/front/http/guard.h"
#include "tests/fuzz/fuzz.h"
#include "tests/fuzz/live.h"

struct parsed {
	struct xnnd_http_message message;
	int status;
	char *body;
	size_t body_size, n_used;
};

static int on_head(struct xnnd_http_message *message, struct xnnd_error *err)
{
	return xnnd_http_guard(message, &(struct xnnd_http_config){ .listen = "name:1" }, err);
}

static int on_body(struct xnnd_http_message *message, const char *data, size_t size, struct xnnd_error *err XNND_UNUSED)
{
	struct parsed *parsed = XNND_CONTAINER(message, struct parsed, message);

	memcpy(parsed->body + parsed->body_size, data, size);
	parsed->body_size += size;
	return 0;
}

static void parse(struct parsed *parsed, const char *data, size_t size, size_t slice)
{
	static const struct xnnd_http_message_ops ops = { on_head, on_body };
	struct xnnd_error err;

	*parsed = (struct parsed){ .body = malloc(size + 1) };
	xnnd_http_message_init(&parsed->message, &ops);
	for (size_t n_used; parsed->n_used < size && !parsed->status && !parsed->message.complete;
	     parsed->n_used += n_used)
		parsed->status = xnnd_http_message_feed(&parsed->message, data + parsed->n_used,
							XNND_MIN(slice, size - parsed->n_used), &n_used, &err);
	FUZZ_EXPECT(parsed->n_used <= size);
}

/* Returns the memory of the tensors, or NULL if the body is refused. */
static uint8_t *decode(const char *text, size_t size, size_t json_size, struct xnnd_region *region,
		       struct xnnd_oip_request *request)
{
	char *body = xnnd_region_alloc(region, size + XNND_TENSOR_TAIL, 1);
	struct xnnd_error err;

	memcpy(body, text, size);
	if (xnnd_oip_scan(body, size, json_size, region, request, &err) < 0) {
		xnnd_oip_free_tree(request);
		return NULL;
	}
	FUZZ_EXPECT(yyjson_doc_get_val_count(request->tree) * sizeof(yyjson_val) <=
		    xnnd_json_tree_bytes(text, json_size));
	FUZZ_EXPECT(request->fill_bytes <= 5 * size);

	uint8_t *memory = aligned_alloc(XNND_CACHE_LINE, XNND_MAX(request->fill_bytes, XNND_CACHE_LINE));

	int r = xnnd_oip_fill(request, memory, &err);

	xnnd_oip_free_tree(request);
	if (r == 0)
		return memory;
	free(memory);
	return NULL;
}

static void expect_equal(const struct xnnd_tensor *a, const struct xnnd_tensor *b)
{
	FUZZ_EXPECT(a->dtype == b->dtype && xnnd_shape_equal(&a->shape, &b->shape));
	for (size_t i = 0; i < xnnd_shape_count(&a->shape); i++) {
		double x = xnnd_element_get(a->dtype, a->data, i), y = xnnd_element_get(b->dtype, b->data, i);

		FUZZ_EXPECT(x == y || (x != x && y != y));
		FUZZ_EXPECT(xnnd_element_get_int(a->dtype, a->data, i) == xnnd_element_get_int(b->dtype, b->data, i));
	}
}

/* A reply reads as a request once its "outputs" are called "inputs". */
static void echo(const struct xnnd_job_input *input, const char *id, struct xnnd_region *region)
{
	struct xnnd_oip_output output = { .name = input->name, .tensor = input->tensor };
	struct xnnd_oip_request reply = { .id = id, .outputs = &output, .n_outputs = 1 }, again;
	char *text = malloc(xnnd_oip_reply_bound(&reply, "m"));
	size_t size = xnnd_oip_reply_write(&reply, "m", text);

	memcpy(strstr(text, "\"outputs\":["), (char[]){ ' ', '"', 'i', 'n' }, 4);

	uint8_t *memory = decode(text, size, size, region, &again);

	FUZZ_EXPECT(memory && again.n_inputs == 1);
	expect_equal(&input->tensor, &again.inputs[0].tensor);
	free(memory);
	free(text);
}

/* The JSON ends at the first zero byte, so that the fuzzer need not keep any length right. */
static void check_body(const char *body, size_t size)
{
	struct xnnd_region region = { 0 };
	struct xnnd_oip_request request;
	uint8_t *memory = decode(body, size, strnlen(body, size), &region, &request);

	for (size_t i = 0; memory && i < request.n_inputs; i++)
		echo(&request.inputs[i], request.id, &region);
	free(memory);
	xnnd_region_fini(&region);
}

/* What looks like a body gets a head. */
static void check_daemon(const char *data, size_t size, bool is_complete)
{
	static char text[1 << 16];
	int fd = live_connect("http");

	if (size && data[0] == '{') {
		live_send(fd, text,
			  (size_t)sprintf(text,
					  "POST /v2/models/plain/infer HTTP/1.1\r\nContent-Length: %zu\r\n"
					  "Inference-Header-Content-Length: %zu\r\n\r\n",
					  size, strnlen(data, size)));
		is_complete = true;
	}
	live_send(fd, data, size);
	shutdown(fd, SHUT_WR);
	if (live_receive(fd, text, strlen("HTTP/1.1 200")))
		FUZZ_EXPECT(memcmp(text, "HTTP/1.1 ", 9) == 0 && memcmp(text + 9, "500", 3) != 0);
	else
		FUZZ_EXPECT(!is_complete);
	while (live_receive(fd, text, sizeof(text)))
		;
	close(fd);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	struct parsed whole, sliced;

	parse(&whole, (const char *)data, size, size);
	parse(&sliced, (const char *)data, size, 1 + size % 7);
	FUZZ_EXPECT(whole.message.complete == sliced.message.complete);
	if (whole.message.complete) {
		FUZZ_EXPECT(whole.n_used == sliced.n_used && strcmp(whole.message.target, sliced.message.target) == 0);
		FUZZ_EXPECT(whole.body_size == sliced.body_size && !memcmp(whole.body, sliced.body, whole.body_size));
		FUZZ_EXPECT(whole.message.chunked || whole.body_size == whole.message.length);
	}
	free(whole.body);
	free(sliced.body);
	check_body((const char *)data, size);
	if (size <= LIVE_MAX_INPUT)
		check_daemon((const char *)data, size, whole.message.complete);
	return 0;
}
