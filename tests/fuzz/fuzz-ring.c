/* A stream's memory, changed by the input between the daemon's steps; and then as a client would be handed it. */
#include "daemon/serve/runner.h"
#include "tests/fuzz/fuzz.h"

#define N_SLOTS 4

static struct xnnd_runner *stereo_overdrive(void)
{
	static struct xnnd_runner runner;
	struct xnnd_model_options options = {
		.controls = &(struct xnnd_input_value){ "drive", &(double){ 0.5 }, 1 },
		.n_controls = 1,
		.audio = { .block = 4, .history = 63 },
	};
	struct xnnd_workspace *workspace;
	struct xnnd_source *source;
	struct xnnd_model *model;
	struct xnnd_plan *plan;

	if (runner.instance)
		return &runner;
	FUZZ_EXPECT(xnnd_source_open(EXAMPLES "/overdrive/overdrive.onnx", &source, NULL) == 0 &&
		    xnnd_model_new(source, &options, &model, NULL) == 0);
	FUZZ_EXPECT(xnnd_plan_new(model, &(struct xnnd_plan_request){ .stream = true }, &plan, NULL) == 0);
	FUZZ_EXPECT(xnnd_workspace_new(false, &workspace) == 0 && xnnd_runner_init(&runner, plan, 2, NULL) == 0);
	FUZZ_EXPECT(xnnd_runner_allocate(&runner, NULL) == 0);
	FUZZ_EXPECT(xnnd_instance_new(plan, workspace, NULL, &runner.instance, NULL) == 0);
	return &runner;
}

/* Each three bytes are an offset and what to add there. */
int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	struct xnnd_runner *runner = stereo_overdrive();
	struct xnnd_ring *ring = &runner->ring, client = { 0 };
	int fd, status = 0;

	FUZZ_EXPECT(xnnd_ring_create(ring, N_SLOTS, runner->in.stride, runner->out.stride, 0, &fd) == 0);
	for (; size >= 3 && status >= 0; data += 3, size -= 3) {
		((uint8_t *)ring->shared)[(data[0] | (size_t)data[1] << 8) % ring->size] += data[2];
		for (int n_blocks = 0; (status = xnnd_runner_run(runner)) > 0;)
			FUZZ_EXPECT(++n_blocks <= N_SLOTS);
	}
	if (xnnd_ring_map(&client, fd, runner->in.stride, runner->out.stride) == 0) {
		FUZZ_EXPECT(client.n_slots == N_SLOTS);
		xnnd_ring_push(&client);
		FUZZ_EXPECT(xnnd_ring_ready(&client) <= 1 && xnnd_ring_wait(&client, 0) <= 0);
	}
	xnnd_ring_fini(&client);
	xnnd_ring_fini(ring);
	close(fd);
	return 0;
}
