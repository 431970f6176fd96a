/* libxnnd's streams against a real daemon, and libxnnd-engine. test_streams.py runs it among support/stream_models.py.
 */
#include <math.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/wait.h>

#include "client/stream.h"
#include "include/xnnd/engine.h"
#include "lib/base/clock.h"
#include "tests/support/suite.h"

#define BLOCK 64
#define SECOND_NS UINT64_C(1000000000)
#define PATIENCE_NS (30 * SECOND_NS)
#define LENGTH 20000

#define ECHO(file, block) \
	"\"path\": \"" file "\", \"controls\": { \"gain\": 2 }, \"realtime\": {}, " \
	"\"audio\": { \"rate\": 48000, \"block\": " #block ", \"history\": 3, \"channels\": 2 }"
#define SUMS "\"path\": \"sums.onnx\", \"state\": { \"z_out\": \"a\", \"b_out\": \"z\" }"

static pid_t daemon_pid;
static struct xnnd_client *client;
static struct xnnd_stream *stream;
static float dry[2][LENGTH], wet[2][LENGTH];

/* The daemon has one model, "m". */
static void configure(const char *settings)
{
	FILE *file = fopen("config.json", "w");

	fprintf(file, "{ \"workers\": 1, \"models\": { \"m\": { %s } } }", settings);
	fclose(file);
}

static void start_daemon(void)
{
	char path[4096];

	snprintf(path, sizeof(path), "%s/xnnd", getenv("XNND_BUILD"));
	if ((daemon_pid = fork()) == 0) {
		prctl(PR_SET_PDEATHSIG, SIGKILL);
		execl(path, path, "--config", "config.json", "--socket", "sock", NULL);
		_exit(127);
	}
	assert_ok(xnnd_client_wait(client, &(const char *){ "m" }, 1), &client->error);
}

static int signal_daemon(int signal)
{
	int status;

	kill(daemon_pid, signal);
	ck_assert_int_eq(waitpid(daemon_pid, &status, WUNTRACED), daemon_pid);
	return status;
}

static void begin(const char *settings, struct xnnd_stream_options options)
{
	uint64_t seed = 1;

	for (size_t t = 0; t < LENGTH; t++)
		for (int channel = 0; channel < 2; channel++)
			wet[channel][t] = dry[channel][t] = test_noise(&seed);
	ck_assert_int_eq(xnnd_client_new("sock", &client), 0);
	xnnd_client_set_timeout(client, PATIENCE_NS);
	configure(settings);
	start_daemon();
	assert_ok(xnnd_stream_open(client, "m", &options, &stream), &client->error);
}

static void end(void)
{
	xnnd_stream_close(stream);
	xnnd_client_free(client);
	ck_assert_int_eq(signal_daemon(SIGTERM), 0);
}

/* Stands for the time between two callbacks, on a machine that keeps up. */
static void let_daemon_finish(void)
{
	const struct xnnd_ring *ring = &stream->push_link->ring;

	while (atomic_load(&ring->shared->done) != ring->pushed)
		sched_yield();
}

/* In place, on the frames of `wet` from @t. */
static int process(size_t t, uint32_t n_frames, uint32_t flags)
{
	float *channels[] = { wet[0] + t, wet[1] + t };

	return xnnd_stream_process(stream, (const float *const *)channels, channels, n_frames, flags);
}

/* Checks the output for the input frames from @from to @to. */
static void expect(size_t from, size_t to, float gain, float echo)
{
	size_t latency = stream->audio.latency;

	for (int channel = 0; channel < 2; channel++)
		for (size_t t = from; t < to && t + latency < LENGTH; t++) {
			float want = gain * (dry[channel][t] + (t < 3 ? 0 : echo * dry[channel][t - 3]));

			if (!(fabsf(wet[channel][t + latency] - want) < 1e-5f))
				ck_abort_msg("channel %d, frame %zu: %g, not %g", channel, t, wet[channel][t + latency],
					     want);
		}
}

static const struct {
	uint32_t max_frames, extra_frames, flags, latency;
} hosts[] = {
	{ 1, 0, XNND_STREAM_FIXED_FRAMES, 127 },
	{ 16, 0, XNND_STREAM_FIXED_FRAMES, 112 },
	{ 64, 0, XNND_STREAM_FIXED_FRAMES, 64 },
	{ 64, 7, XNND_STREAM_FIXED_FRAMES, 71 },
	{ 100, 0, XNND_STREAM_FIXED_FRAMES, 160 },
	{ 4096, 0, XNND_STREAM_FIXED_FRAMES, 4096 },
	{ 17, 0, 0, 131 },
	{ 1000, 0, 0, 1063 },
};

START_TEST(process_gives_the_offline_result_late_by_its_latency)
{
	uint32_t most = hosts[_i].max_frames;
	uint64_t seed = 2;
	size_t t = 0;

	begin(ECHO("echo.onnx", 64), (struct xnnd_stream_options){ .flags = hosts[_i].flags,
								   .max_frames = most,
								   .extra_frames = hosts[_i].extra_frames });
	ck_assert_uint_eq(xnnd_stream_audio(stream)->latency, hosts[_i].latency);
	for (uint32_t n; t + most <= LENGTH / (most < 1000 ? 8 : 1); t += n) {
		n = hosts[_i].flags ? most : (uint32_t)test_between(&seed, 0, (int)most);
		ck_assert_int_eq(process(t, n, 0), 0);
		let_daemon_finish();
	}
	for (size_t i = 0; i < hosts[_i].latency; i++)
		ck_assert(wet[0][i] == 0 && wet[1][i] == 0);
	expect(0, t - hosts[_i].latency, 2, 0.5f);
	end();
}
END_TEST

START_TEST(process_falls_back_while_the_daemon_is_stopped_and_stays_aligned)
{
	uint32_t flags = _i ? XNND_PROCESS_DRY : 0;
	char *stats;

	begin(ECHO("echo.onnx", 64),
	      (struct xnnd_stream_options){ .flags = XNND_STREAM_FIXED_FRAMES, .max_frames = BLOCK });
	for (size_t block = 0; block < 100; block++) {
		if (block == 10)
			signal_daemon(SIGSTOP);
		ck_assert_int_eq(process(block * BLOCK, BLOCK, flags), block > 10 && block <= 50 ? -EAGAIN : 0);
		if (block == 49)
			kill(daemon_pid, SIGCONT);
		if (block < 10 || block >= 49)
			let_daemon_finish();
	}
	expect(0, 10 * BLOCK, 2, 0.5f);
	expect(10 * BLOCK, 50 * BLOCK, (float)_i, 0);
	expect(50 * BLOCK + 3, 99 * BLOCK, 2, 0.5f);
	ck_assert_uint_eq(xnnd_stream_misses(stream), 40);
	assert_ok(xnnd_client_stats(client, &stats), &client->error);
	ck_assert_ptr_nonnull(strstr(stats, "\"misses\":40"));
	free(stats);
	end();
}
END_TEST

static _Atomic size_t n_played;
static _Atomic bool is_reopened;

/* Plays the same second over and over until the stream is reopened, and then once more to be checked. */
static void *play_on(void *argument)
{
	for (bool last = false; !last; n_played++) {
		last = is_reopened;
		memcpy(wet, dry, sizeof(wet));
		for (size_t t = 0; t < LENGTH; t += 100)
			process(t, 100, last ? XNND_PROCESS_WAIT : 0);
		usleep(1000);
	}
	return argument;
}

START_TEST(stream_outlives_its_daemon_and_is_reopened_from_another_thread)
{
	pthread_t thread;

	begin(ECHO("echo.onnx", 64), (struct xnnd_stream_options){ .max_frames = 100 });
	ck_assert_int_eq(xnnd_stream_set_control(stream, "gain", &(double){ 3 }, 1), 0);
	ck_assert_int_eq(pthread_create(&thread, NULL, play_on, NULL), 0);
	signal_daemon(SIGKILL);
	for (size_t goal = n_played + 3; n_played < goal;)
		usleep(1000);
	ck_assert_uint_gt(xnnd_stream_misses(stream), 2 * LENGTH / BLOCK - 2);
	ck_assert_int_eq(xnnd_stream_check(stream), -EPIPE);
	ck_assert_int_eq(xnnd_stream_reopen(stream, client), -ECONNREFUSED);
	start_daemon();
	assert_ok(xnnd_stream_reopen(stream, client), &client->error);
	is_reopened = true;
	pthread_join(thread, NULL);
	expect(40 * BLOCK, LENGTH, 3, 0.5f);
	ck_assert_int_eq(xnnd_stream_check(stream), 0);
	ck_assert_ptr_eq(stream->oldest, stream->newest);
	end();
}
END_TEST

START_TEST(reopening_after_a_reload_misses_no_block)
{
	begin(ECHO("echo.onnx", 64), (struct xnnd_stream_options){ .max_frames = 1000 });
	ck_assert_int_eq(process(0, 100 * BLOCK, XNND_PROCESS_WAIT), 0);
	configure(ECHO("echo.onnx", 32));
	assert_ok(xnnd_client_reload(client, NULL), &client->error);
	ck_assert_int_eq(xnnd_stream_check(stream), -ESTALE);
	ck_assert_int_eq(xnnd_stream_reopen(stream, client), -EXDEV);
	ck_assert_int_eq(process(100 * BLOCK, 100 * BLOCK, XNND_PROCESS_WAIT), 0);
	configure(ECHO("louder-echo.onnx", 64));
	assert_ok(xnnd_client_reload(client, NULL), &client->error);
	assert_ok(xnnd_stream_reopen(stream, client), &client->error);
	ck_assert_int_eq(process(200 * BLOCK, LENGTH - 200 * BLOCK, XNND_PROCESS_WAIT), 0);
	expect(0, 200 * BLOCK, 2, 0.5f);
	expect(200 * BLOCK + 3, LENGTH, 2, 1);
	end();
}
END_TEST

START_TEST(process_without_an_output_leaves_results_to_pull)
{
	float block[2][BLOCK];

	begin(ECHO("echo.onnx", 64), (struct xnnd_stream_options){ .max_frames = 100 });
	ck_assert_int_eq(xnnd_stream_set_control(stream, "x", &(double){ 1 }, 1), -ENOENT);
	ck_assert_int_eq(xnnd_stream_set_control(stream, "gain", (double[]){ 1, 2 }, 2), -EINVAL);
	ck_assert_int_eq(process(0, 100, XNND_PROCESS_WAIT << 1), -ENOTSUP);
	ck_assert_int_eq(xnnd_stream_process(stream, (const float *[]){ dry[0], dry[1] }, NULL, 100, 0), 0);
	ck_assert_int_eq(xnnd_stream_wait(stream, PATIENCE_NS), 0);
	ck_assert_int_eq(xnnd_stream_pull(stream, &(void *){ block }, NULL), 0);
	ck_assert_float_eq_tol(block[1][5], 2 * dry[1][5] + dry[1][2], 1e-5);
	ck_assert_int_eq(xnnd_stream_wait(stream, PATIENCE_NS), -ENODATA);
	end();
}
END_TEST

static int push_value(float value)
{
	return xnnd_stream_push(stream, &(const void *){ (float[]){ value, value, value, value } });
}

static float pull_value(void)
{
	float row[4];

	if (xnnd_stream_wait(stream, PATIENCE_NS) < 0 || xnnd_stream_pull(stream, &(void *){ row }, NULL) < 0)
		ck_abort_msg("no result came");
	return row[3];
}

START_TEST(blocks_go_by_copy_or_in_place_and_reset_between_any_two)
{
	struct xnnd_stream *other;
	const void *output;
	uint64_t compute_ns = 0;
	void *input;

	begin(SUMS, (struct xnnd_stream_options){ .n_slots = 3 });
	ck_assert_int_eq(xnnd_stream_peek(stream, &output, NULL), -EAGAIN);
	ck_assert_int_eq(process(0, 1, 0), -ENOTSUP);
	ck_assert_int_eq(xnnd_stream_open(client, "m", &(struct xnnd_stream_options){ .max_frames = 1 }, &other),
			 -ENOTSUP);
	ck_assert_int_eq(xnnd_stream_open(client, "other", NULL, &other), -ENOENT);
	ck_assert_int_eq(push_value(1), 0);
	ck_assert_int_eq(push_value(2), 0);
	xnnd_stream_reset(stream);
	ck_assert_int_eq(push_value(5), 0);
	ck_assert_int_eq(xnnd_stream_begin(stream, &input), 0);
	memcpy(input, (float[]){ 6, 7, 8, 9 }, 4 * sizeof(float));
	xnnd_stream_commit(stream);
	ck_assert_int_eq(push_value(0), -EAGAIN);
	ck_assert_float_eq(pull_value(), 1);
	ck_assert_float_eq(pull_value(), 103);
	ck_assert_float_eq(pull_value(), 5);
	ck_assert_int_eq(xnnd_stream_wait(stream, PATIENCE_NS), 0);
	ck_assert_int_eq(xnnd_stream_peek(stream, &output, &compute_ns), 0);
	ck_assert_mem_eq(output, ((float[]){ 511, 512, 513, 514 }), 4 * sizeof(float));
	ck_assert_uint_gt(compute_ns, 0);
	xnnd_stream_release(stream);
	end();
}
END_TEST

START_TEST(a_bad_index_fails_one_block)
{
	float value;

	begin("\"path\": \"lookup.onnx\"", (struct xnnd_stream_options){ 0 });
	for (int64_t index = 8; index >= 7; index--) {
		ck_assert_int_eq(xnnd_stream_push(stream, &(const void *){ &index }), 0);
		ck_assert_int_eq(xnnd_stream_wait(stream, PATIENCE_NS), 0);
		ck_assert_int_eq(xnnd_stream_pull(stream, &(void *){ &value }, NULL), index == 8 ? -EDOM : 0);
	}
	ck_assert_float_eq(value, 70);
	end();
}
END_TEST

START_TEST(waiting_ends_when_the_daemon_is_stopped_or_killed)
{
	begin(SUMS, (struct xnnd_stream_options){ 0 });
	signal_daemon(SIGSTOP);
	ck_assert_int_eq(push_value(1), 0);
	ck_assert_int_eq(xnnd_stream_wait(stream, SECOND_NS / 100), -ETIMEDOUT);
	signal_daemon(SIGKILL);
	ck_assert_int_eq(xnnd_stream_wait(stream, UINT64_MAX), 0);
	ck_assert_int_eq(xnnd_stream_pull(stream, &(void *){ NULL }, NULL), -EPIPE);
	ck_assert_int_eq(xnnd_stream_pull(stream, &(void *){ NULL }, NULL), -EAGAIN);
	ck_assert_int_eq(push_value(1), -EPIPE);
	start_daemon();
	end();
}
END_TEST

#ifdef XNND_SANITIZED
#define N_NUMBERED 50000
#else
#define N_NUMBERED 1000000
#endif

/* Each burst starts within a few microseconds of the moment when the daemon runs dry and goes to sleep. */
START_TEST(no_numbered_block_is_lost_around_the_daemons_sleep)
{
	uint64_t seed = 3;

	begin(_i ? "\"path\": \"affine.onnx\", \"realtime\": {}" : "\"path\": \"affine.onnx\"",
	      (struct xnnd_stream_options){ .n_slots = 256 });
	for (int n_pushed = 0, n_pulled = 0; n_pushed < N_NUMBERED;) {
		for (int burst = test_between(&seed, 0, 1) ? 1 : test_between(&seed, 2, 256); burst > 0; burst--)
			if (push_value((float)n_pushed++) < 0)
				ck_abort_msg("block %d was refused", n_pushed);
		for (uint64_t until_ns = xnnd_clock_ns() + 20000;
		     xnnd_ring_ready(&stream->pull_link->ring) < n_pushed - n_pulled && xnnd_clock_ns() < until_ns;)
			;
		for (; n_pulled < n_pushed; n_pulled++)
			if (pull_value() != (float)(2 * n_pulled + 1))
				ck_abort_msg("block %d is wrong", n_pulled);
		for (uint64_t until_ns = xnnd_clock_ns() + (uint64_t)test_between(&seed, 0, 2000);
		     xnnd_clock_ns() < until_ns;)
			;
	}
	end();
}
END_TEST

START_TEST(a_polling_daemon_is_never_woken_while_it_is_busy)
{
	begin("\"path\": \"affine.onnx\", \"realtime\": { \"poll_us\": 1000000 }", (struct xnnd_stream_options){ 0 });
	for (int i = 0; i < 50; i++) {
		ck_assert_int_eq(push_value(1), 0);
		usleep(100);
		ck_assert_float_eq(pull_value(), 3);
		/* These two flags are what makes either side call the kernel. */
		ck_assert(!stream->push_link->ring.shared->daemon_sleeps &&
			  !stream->push_link->ring.shared->client_sleeps);
	}
	end();
}
END_TEST

static float *samples_of(const struct xnnd_engine_tensor *tensor)
{
	return tensor->data;
}

START_TEST(engine_keeps_state_per_instance)
{
	const struct xnnd_engine_setting settings[] = {
		{ .key = XNND_ENGINE_STATE, .name = "z_out", .other = "a" },
		{ .key = XNND_ENGINE_STATE, .name = "b_out", .other = "z" },
	};
	struct xnnd_engine_instance *instances[2];
	struct xnnd_engine_model *model;

	ck_assert_msg(xnnd_engine_model_open("sums.onnx", settings, 2, &model) == 0, "%s", xnnd_engine_error());
	ck_assert_int_eq(xnnd_engine_model_find_input(model, "z"), 2);
	ck_assert_int_eq(xnnd_engine_model_find_output(model, "y"), 1);
	ck_assert_int_eq(xnnd_engine_model_find_output(model, "x"), -ENOENT);
	for (int i = 0; i < 2; i++)
		ck_assert_int_eq(xnnd_engine_instance_new(model, &instances[i]), 0);
	xnnd_engine_model_close(model);
	for (int step = 0; step < 6; step++) {
		struct xnnd_engine_instance *instance = instances[step % 2];

		if (step == 5)
			xnnd_engine_reset(instance);
		samples_of(xnnd_engine_input(instance, 0))[0] = (float)step + 1;
		ck_assert_int_eq(xnnd_engine_run(instance), 0);
		ck_assert_float_eq(samples_of(xnnd_engine_output(instance, 1))[0],
				   ((float[]){ 1, 2, 104, 206, 309, 6 })[step]);
	}
	ck_assert_ptr_null(xnnd_engine_input(instances[0], 1)->data);
	ck_assert_ptr_null(xnnd_engine_input(instances[0], 3));
	xnnd_engine_instance_free(instances[0]);
	xnnd_engine_instance_free(instances[1]);
}
END_TEST

START_TEST(engine_takes_shapes_and_constants)
{
	const struct xnnd_engine_setting settings[] = {
		{ .key = XNND_ENGINE_SHAPE, .name = "x", .values = (double[]){ 1, 1, 5 }, .n_values = 3 },
		{ .key = XNND_ENGINE_CONSTANT, .name = "gain", .values = (double[]){ 4 }, .n_values = 1 },
	};
	struct xnnd_engine_instance *instance;
	struct xnnd_engine_model *model;

	ck_assert_msg(xnnd_engine_model_open("echo.onnx", settings, 2, &model) == 0, "%s", xnnd_engine_error());
	ck_assert_int_eq(xnnd_engine_instance_new(model, &instance), 0);
	memcpy(xnnd_engine_input(instance, 0)->data, (float[]){ 1, 2, 3, 4, 5 }, 5 * sizeof(float));
	ck_assert_int_eq(xnnd_engine_run(instance), 0);
	ck_assert_uint_eq(xnnd_engine_output(instance, 0)->size, 2 * sizeof(float));
	ck_assert_mem_eq(xnnd_engine_output(instance, 0)->data, ((float[]){ 18, 24 }), 2 * sizeof(float));
	xnnd_engine_instance_free(instance);
	xnnd_engine_model_close(model);
}
END_TEST

static void expect_alike(const struct xnnd_engine_tensor *tensor, const struct xnnd_tensor_info *info)
{
	ck_assert(info->scale > 0 && tensor->scale == info->scale && tensor->zero_point == info->zero_point);
	ck_assert_uint_eq(info->size, xnnd_shape_count(&tensor->shape));
	ck_assert_uint_eq(tensor->size, info->size);
}

START_TEST(engine_and_stream_describe_a_quantized_model_alike)
{
	struct xnnd_engine_instance *instance;
	struct xnnd_engine_model *model;

	begin("\"path\": \"quantized.tflite\"", (struct xnnd_stream_options){ 0 });
	ck_assert_msg(xnnd_engine_model_open("quantized.tflite", NULL, 0, &model) == 0, "%s", xnnd_engine_error());
	ck_assert_int_eq(xnnd_engine_instance_new(model, &instance), 0);
	expect_alike(xnnd_engine_input(instance, 0), xnnd_result_find_input(xnnd_stream_description(stream), "0"));
	expect_alike(xnnd_engine_output(instance, 0), xnnd_result_output(xnnd_stream_description(stream), 0));
	xnnd_engine_instance_free(instance);
	xnnd_engine_model_close(model);
	end();
}
END_TEST

START_TEST(engine_fills_a_control_of_any_shape)
{
	const struct xnnd_engine_setting settings[] = {
		{ .key = XNND_ENGINE_SHAPE, .name = "x", .values = (double[]){ 1000 }, .n_values = 1 },
		{ .key = XNND_ENGINE_CONTROL, .name = "x", .values = (double[]){ 4 }, .n_values = 1 },
	};
	struct xnnd_engine_instance *instance;
	struct xnnd_engine_model *model;

	ck_assert_msg(xnnd_engine_model_open("open.onnx", settings, 2, &model) == 0, "%s", xnnd_engine_error());
	ck_assert_int_eq(xnnd_engine_instance_new(model, &instance), 0);
	ck_assert_float_eq(samples_of(xnnd_engine_input(instance, 0))[999], 4);
	xnnd_engine_instance_free(instance);
	xnnd_engine_model_close(model);
}
END_TEST

START_TEST(engine_sizes_outputs_after_each_run)
{
	const float blocks[][4] = { { 1, -2, 3, 4 }, { -1, -2, -3, -4 }, { -1, 7, 0, 0 } };
	const float kept[][3] = { { 1, 3, 4 }, { 0 }, { 7 } };
	const size_t counts[] = { 3, 0, 1 };
	struct xnnd_engine_instance *instance;
	struct xnnd_engine_model *model;

	ck_assert_msg(xnnd_engine_model_load("positives.onnx", &model) == 0, "%s", xnnd_engine_error());
	ck_assert_ptr_nonnull(strstr(xnnd_engine_model_not_realtime(model), "a size follows from the data"));
	ck_assert_int_eq(xnnd_engine_instance_new(model, &instance), 0);
	for (size_t i = 0; i < XNND_COUNT(blocks); i++) {
		memcpy(xnnd_engine_input(instance, 0)->data, blocks[i], sizeof(blocks[i]));
		ck_assert_int_eq(xnnd_engine_run(instance), 0);

		const struct xnnd_engine_tensor *output = xnnd_engine_output(instance, 0);

		ck_assert_uint_eq(xnnd_shape_count(&output->shape), counts[i]);
		ck_assert_uint_eq(output->size, counts[i] * sizeof(float));
		ck_assert_mem_eq(output->data, kept[i], output->size);
	}
	xnnd_engine_instance_free(instance);
	xnnd_engine_model_close(model);
}
END_TEST

START_TEST(engine_explains_wrong_settings)
{
	const struct {
		const char *path, *words;
		struct xnnd_engine_setting setting;
	} cases[] = {
		{ "absent.onnx", "absent.onnx", { .key = XNND_ENGINE_METHOD, .name = "forward" } },
		{ "echo.onnx", "key 99", { .key = 99, .name = "x" } },
		{ "echo.onnx", "missing", { .key = XNND_ENGINE_STATE, .name = "y" } },
		{ "echo.onnx", "block", { .key = XNND_ENGINE_AUDIO, .values = (double[]){ 0.5, 3 }, .n_values = 2 } },
		{ "echo.onnx",
		  "volume",
		  { .key = XNND_ENGINE_CONTROL, .name = "volume", .values = &(double){ 1 }, .n_values = 1 } },
		{ "echo.onnx",
		  "whole",
		  { .key = XNND_ENGINE_SHAPE, .name = "x", .values = &(double){ NAN }, .n_values = 1 } },
	};
	struct xnnd_engine_model *model;

	for (size_t i = 0; i < XNND_COUNT(cases); i++) {
		ck_assert_int_lt(xnnd_engine_model_open(cases[i].path, &cases[i].setting, 1, &model), 0);
		ck_assert_msg(strstr(xnnd_engine_error(), cases[i].words), "%s", xnnd_engine_error());
	}
}
END_TEST

START_TEST(engine_takes_an_entry_in_json)
{
	struct xnnd_engine_instance *instance;
	struct xnnd_engine_model *model;

	configure(ECHO("echo.onnx", 4));

	int status = _i ? xnnd_engine_model_load("config.json", &model)
			: xnnd_engine_model_parse("{ " ECHO("echo.onnx", 4) " } // a comment", NULL, &model);

	ck_assert_msg(status == 0, "%s", xnnd_engine_error());
	ck_assert_int_eq(xnnd_engine_instance_new(model, &instance), 0);
	memcpy(xnnd_engine_input(instance, 0)->data, (float[]){ 1, 2, 3, 4 }, 4 * sizeof(float));
	ck_assert_int_eq(xnnd_engine_run(instance), 0);
	ck_assert_mem_eq(xnnd_engine_output(instance, 0)->data, ((float[]){ 2, 4, 6, 9 }), 4 * sizeof(float));
	xnnd_engine_instance_free(instance);
	xnnd_engine_model_close(model);
}
END_TEST

START_TEST(engine_explains_a_wrong_entry)
{
	static const char *const cases[][2] = {
		{ "{\n\"paht\": 1 }", "/x/a.json:2: model \"model\": unknown key \"paht\"" },
		{ "{ \"path\": \"m.onnx\" }", "/x/m.onnx" },
		{ "{ \"models\": {} }", "exactly one model" },
		{ "{", "not valid JSON" },
	};
	struct xnnd_engine_model *model;

	for (size_t i = 0; i < XNND_COUNT(cases); i++) {
		ck_assert_int_lt(xnnd_engine_model_parse(cases[i][0], "/x/a.json", &model), 0);
		ck_assert_msg(strstr(xnnd_engine_error(), cases[i][1]), "%s", xnnd_engine_error());
	}
	ck_assert_int_eq(xnnd_engine_model_load("absent.json", &model), -ENOENT);
	ck_assert_int_eq(xnnd_engine_model_load("affine.onnx", &model), 0);
	xnnd_engine_model_close(model);
}
END_TEST

START_TEST(engine_loads_a_json_model_that_settings_could_not_be)
{
	struct xnnd_engine_model *model;
	FILE *file = fopen("amp.json", "w");

	fputs("{ \"in_shape\": [null, null, 1], \"metadata\": { \"esr\": NaN, \"made_ns\": 1700000000000000001 },"
	      "  \"layers\": [{ \"type\": \"dense\", \"shape\": [null, null, 1], \"weights\": [[[2]], [0]] }] }",
	      file);
	fclose(file);
	ck_assert_msg(xnnd_engine_model_load("amp.json", &model) == 0, "%s", xnnd_engine_error());
	xnnd_engine_model_close(model);

	configure("\"path\" \"echo.onnx\"");
	ck_assert_int_eq(xnnd_engine_model_load("config.json", &model), -EINVAL);
	ck_assert_msg(strstr(xnnd_engine_error(), "config.json:1: not valid JSON"), "%s", xnnd_engine_error());
}
END_TEST

#define SAME "\"path\": \"same.onnx\", \"audio\": { \"rate\": 16000, \"block\": 256 }"

static const unsigned rates[] = { 48000, 44100, 16000 };

static void make_tone(unsigned rate)
{
	for (size_t t = 0; t < LENGTH; t++)
		wet[0][t] = dry[0][t] = (float)sin(2 * M_PI * 5000 * (double)t / rate);
}

/* The tone's abrupt start rings for a while. */
static void expect_tone(size_t latency, size_t end)
{
	ck_assert_uint_lt(latency + 5000, end);
	for (size_t t = latency + 1000; t < end; t++)
		if (!(fabsf(wet[0][t] - dry[0][t - latency]) < 1e-4f))
			ck_abort_msg("frame %zu: %g, not %g", t, wet[0][t], dry[0][t - latency]);
}

START_TEST(process_plays_a_tone_at_any_rate)
{
	begin(SAME, (struct xnnd_stream_options){ .flags = XNND_STREAM_RATE, .max_frames = 500, .rate = rates[_i] });

	const struct xnnd_stream_audio *audio = xnnd_stream_audio(stream);

	ck_assert_uint_eq(audio->rate, rates[_i]);
	ck_assert_uint_eq(audio->block_latency, ((unsigned[]){ 384, 1058, 0 })[_i]);
	ck_assert_uint_eq(audio->block, 256 * rates[_i] / 16000);
	make_tone(rates[_i]);
	for (size_t t = 0; t < LENGTH; t += 500)
		ck_assert_int_eq(process(t, 500, XNND_PROCESS_WAIT), 0);
	expect_tone(audio->latency, LENGTH);
	end();
}
END_TEST

START_TEST(the_dry_signal_is_as_late_as_a_resampled_one)
{
	begin(SAME, (struct xnnd_stream_options){ .flags = XNND_STREAM_RATE, .max_frames = 500, .rate = 44100 });
	ck_assert_uint_gt(xnnd_stream_audio(stream)->block_latency, 0);
	signal_daemon(SIGSTOP);
	make_tone(44100);
	for (size_t t = 0; t < LENGTH; t += 500)
		process(t, 500, XNND_PROCESS_DRY);
	expect_tone(xnnd_stream_audio(stream)->latency, LENGTH);
	kill(daemon_pid, SIGCONT);
	end();
}
END_TEST

START_TEST(engine_plays_a_tone_at_any_rate_in_any_blocks)
{
	struct xnnd_engine_model *model;
	struct xnnd_engine_audio *audio;
	uint64_t seed = 1;

	ck_assert_msg(xnnd_engine_model_parse("{" SAME "}", NULL, &model) == 0, "%s", xnnd_engine_error());
	ck_assert_msg(xnnd_engine_audio_new(model, rates[_i], &audio) == 0, "%s", xnnd_engine_error());
	xnnd_engine_model_close(model);
	for (int round = 0; round < 2; round++) {
		make_tone(rates[_i]);
		for (size_t t = 0, count; t < LENGTH; t += count) {
			count = (size_t)test_between(&seed, 0, 900);
			count = XNND_MIN(count, LENGTH - t);
			ck_assert_int_eq(xnnd_engine_audio_process(audio, wet[0] + t, wet[0] + t, count), 0);
		}
		expect_tone(xnnd_engine_audio_latency(audio), LENGTH);
		xnnd_engine_audio_reset(audio);
	}
	ck_assert_str_eq(xnnd_engine_input(xnnd_engine_audio_instance(audio), 0)->name, "x");
	xnnd_engine_audio_free(audio);
}
END_TEST

START_TEST(engine_says_why_a_model_plays_no_signal)
{
	static const struct {
		const char *entry, *words;
		unsigned rate;
	} cases[] = {
		{ "{ \"path\": \"same.onnx\" }", "no \"audio\" settings", 48000 },
		{ "{ \"path\": \"echo.onnx\", \"audio\": { \"block\": 8, \"history\": 3 } }", "\"gain\"", 48000 },
		{ "{" SAME "}", "cannot convert", 10 },
		{ "{" SAME "}", "rate is 0", 0 },
	};
	struct xnnd_engine_model *model;
	struct xnnd_engine_audio *audio;

	for (size_t i = 0; i < XNND_COUNT(cases); i++) {
		ck_assert_msg(xnnd_engine_model_parse(cases[i].entry, NULL, &model) == 0, "%s", xnnd_engine_error());
		ck_assert_int_lt(xnnd_engine_audio_new(model, cases[i].rate, &audio), 0);
		ck_assert_msg(strstr(xnnd_engine_error(), cases[i].words), "%s", xnnd_engine_error());
		xnnd_engine_model_close(model);
	}
}
END_TEST

void test_suite(TCase *tests)
{
	tcase_set_timeout(tests, 120);
	tcase_add_loop_test(tests, process_gives_the_offline_result_late_by_its_latency, 0, XNND_COUNT(hosts));
	tcase_add_loop_test(tests, process_falls_back_while_the_daemon_is_stopped_and_stays_aligned, 0, 2);
	tcase_add_test(tests, stream_outlives_its_daemon_and_is_reopened_from_another_thread);
	tcase_add_test(tests, reopening_after_a_reload_misses_no_block);
	tcase_add_test(tests, process_without_an_output_leaves_results_to_pull);
	tcase_add_test(tests, blocks_go_by_copy_or_in_place_and_reset_between_any_two);
	tcase_add_test(tests, a_bad_index_fails_one_block);
	tcase_add_test(tests, waiting_ends_when_the_daemon_is_stopped_or_killed);
	tcase_add_loop_test(tests, no_numbered_block_is_lost_around_the_daemons_sleep, 0, 2);
	tcase_add_test(tests, a_polling_daemon_is_never_woken_while_it_is_busy);
	tcase_add_test(tests, engine_keeps_state_per_instance);
	tcase_add_test(tests, engine_takes_shapes_and_constants);
	tcase_add_test(tests, engine_and_stream_describe_a_quantized_model_alike);
	tcase_add_test(tests, engine_fills_a_control_of_any_shape);
	tcase_add_test(tests, engine_sizes_outputs_after_each_run);
	tcase_add_test(tests, engine_explains_wrong_settings);
	tcase_add_loop_test(tests, engine_takes_an_entry_in_json, 0, 2);
	tcase_add_test(tests, engine_explains_a_wrong_entry);
	tcase_add_test(tests, engine_loads_a_json_model_that_settings_could_not_be);
	tcase_add_loop_test(tests, engine_plays_a_tone_at_any_rate_in_any_blocks, 0, XNND_COUNT(rates));
	tcase_add_loop_test(tests, process_plays_a_tone_at_any_rate, 0, XNND_COUNT(rates));
	tcase_add_test(tests, the_dry_signal_is_as_late_as_a_resampled_one);
	tcase_add_test(tests, engine_says_why_a_model_plays_no_signal);
}
