#include "daemon/serve/runner.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "daemon/models/inputs.h"
#include "lib/base/clock.h"
#include "lib/base/index-types.h"

/* With @n_channels above 1, the tensor gains a leading axis of that length. */
static int add_port(struct xnnd_runner_side *side, uint32_t position, const struct xnnd_port *port,
		    const struct xnnd_tensor *planned, uint32_t n_channels, struct xnnd_error *err)
{
	struct xnnd_wire_tensor *described = &side->described[side->n_ports];
	struct xnnd_runner_port *added = &side->ports[side->n_ports++];
	struct xnnd_shape *shape = &described->tensor.shape;

	*described = xnnd_describe_port(port, position);
	described->tensor = *planned;
	if (n_channels > 1) {
		if (shape->rank == XNND_MAX_RANK || xnnd_shape_count(shape) > XNND_MAX_ELEMENTS / n_channels)
			return xnnd_error_set(err, -ENOSPC, "\"%s\" of shape %s has no room for an axis of %u channels",
					      port->name, xnnd_shape_text(shape).text, n_channels);
		memmove(shape->dims + 1, shape->dims, (size_t)shape->rank * sizeof(*shape->dims));
		shape->rank++;
		shape->dims[0] = n_channels;
		added->channel_step = xnnd_tensor_bytes(planned->dtype, &planned->shape);
	}
	added->size = xnnd_tensor_bytes(planned->dtype, shape);
	added->model_size = added->size;
	added->offset = xnnd_ring_slot_add(&side->stride, &described->tensor);
	added->is_copied = port->steers || xnnd_dtype_could_be_index(planned->dtype);
	return 0;
}

/* Each channel has its own tensor at position @per_channel, or at all if that is negative. */
static int init_side(struct xnnd_runner_side *side, const struct xnnd_port *ports, const struct xnnd_tensor *planned,
		     uint32_t count, uint32_t n_channels, int per_channel, struct xnnd_error *err)
{
	side->stride = sizeof(struct xnnd_ring_slot);
	side->described = calloc(count + 1, sizeof(*side->described));
	side->ports = calloc(count + 1, sizeof(*side->ports));
	side->pointers = calloc(count + 1, sizeof(*side->pointers));
	if (!side->described || !side->ports || !side->pointers)
		return xnnd_error_no_memory(err);
	for (uint32_t i = 0; i < count; i++) {
		if (ports[i].role == XNND_ROLE_CONSTANT || ports[i].role == XNND_ROLE_STATE)
			continue;

		int status = add_port(side, i, &ports[i], &planned[i],
				      per_channel < 0 || per_channel == (int)i ? n_channels : 1, err);

		if (status < 0)
			return status;
	}
	return 0;
}

int xnnd_runner_init(struct xnnd_runner *runner, struct xnnd_plan *plan, uint32_t n_channels, struct xnnd_error *err)
{
	const struct xnnd_model_info *info = xnnd_model_info(xnnd_plan_model(plan));
	const struct xnnd_plan_info *planned = xnnd_plan_info(plan);

	*runner = (struct xnnd_runner){ .plan = plan, .n_channels = n_channels };

	int status = init_side(&runner->in, info->inputs, planned->inputs, info->n_inputs, n_channels,
			       info->audio_input, err);

	if (status == 0)
		status = init_side(&runner->out, info->outputs, planned->outputs, info->n_outputs, n_channels, -1, err);
	if (status < 0)
		return status;
	for (struct xnnd_wire_tensor *t = runner->in.described; t < runner->in.described + runner->in.n_ports; t++) {
		t->has_data = t->role == XNND_ROLE_CONTROL;
		if (t->has_data)
			t->tensor.data = xnnd_plan_control(plan, t->position);
	}
	return 0;
}

/* The index of the port at the model's @position, which must travel in the slots. */
static uint32_t find_port(const struct xnnd_runner_side *side, int position)
{
	uint32_t index = 0;

	while (side->described[index].position != position)
		index++;
	return index;
}

static struct xnnd_signal signal_of(const struct xnnd_wire_tensor *described, int axis, uint32_t block)
{
	return xnnd_signal_of(&described->tensor, described->scale, described->zero_point, axis, block);
}

static void convert_port(struct xnnd_runner_side *side, uint32_t index, uint32_t n_channels, uint32_t n_frames)
{
	struct xnnd_wire_tensor *described = &side->described[index];

	described->tensor = (struct xnnd_tensor){ XNND_F32, XNND_SHAPE(n_channels, n_frames), NULL };
	described->scale = 0;
	described->zero_point = 0;
	side->ports[index].size = (size_t)n_channels * n_frames * sizeof(float);
	side->ports[index].is_converted = true;
	side->ports[index].is_copied = true;
	side->stride = sizeof(struct xnnd_ring_slot);
	for (uint32_t i = 0; i < side->n_ports; i++)
		side->ports[i].offset = xnnd_ring_slot_add(&side->stride, &side->described[i].tensor);
}

int xnnd_runner_set_rate(struct xnnd_runner *runner, uint32_t rate, struct xnnd_error *err)
{
	const struct xnnd_model_info *info = xnnd_model_info(xnnd_plan_model(runner->plan));

	if (!rate || !info->audio_rate || rate == info->audio_rate)
		return 0;

	uint32_t in = find_port(&runner->in, info->audio_input), out = find_port(&runner->out, info->audio_output);
	const struct xnnd_wire_tensor *input = &runner->in.described[in], *output = &runner->out.described[out];
	int in_axis = info->audio_axis + (runner->n_channels > 1);
	int out_axis =
		xnnd_signal_find_time(&output->tensor.shape, input->tensor.shape.rank, in_axis, info->audio_block);
	struct xnnd_converter_format format = {
		.host_rate = rate,
		.model_rate = info->audio_rate,
		.block = info->audio_block,
		.model_latency = info->audio_latency,
		.in = signal_of(input, in_axis, info->audio_block),
		.out = signal_of(output, out_axis, info->audio_block),
	};
	int status = xnnd_converter_check(&format, err);

	if (status < 0)
		return status;
	format.step = (uint32_t)XNND_MAX((uint64_t)format.block * rate / format.model_rate, 1);
	if ((uint64_t)format.step * XNND_MAX(format.in.n_channels, format.out.n_channels) > XNND_MAX_ELEMENTS)
		return xnnd_error_set(err, -ENOSPC, "at %u Hz a block has more than %d samples", rate,
				      XNND_MAX_ELEMENTS);
	runner->conversion = format;
	convert_port(&runner->in, in, format.in.n_channels, format.step);
	if (format.out.n_channels)
		convert_port(&runner->out, out, format.out.n_channels, format.step);
	/* A slot in which no block falls due repeats the last one's other results. */
	for (uint32_t i = 0; i < runner->out.n_ports; i++)
		runner->out.ports[i].is_copied = true;
	return 0;
}

static bool allocate_copies(struct xnnd_runner_side *side)
{
	for (struct xnnd_runner_port *port = side->ports; port < side->ports + side->n_ports; port++) {
		if (!port->is_copied)
			continue;
		port->staging = xnnd_tensor_alloc(port->model_size);
		if (!port->staging)
			return false;
		memset(port->staging, 0, port->model_size);
	}
	return true;
}

int xnnd_runner_allocate(struct xnnd_runner *runner, struct xnnd_error *err)
{
	if (!allocate_copies(&runner->in) || !allocate_copies(&runner->out))
		return xnnd_error_no_memory(err);
	runner->states = calloc(runner->n_channels, sizeof(*runner->states));
	if (!runner->states)
		return xnnd_error_no_memory(err);
	for (uint32_t i = 0; i < runner->n_channels; i++)
		if (xnnd_state_new(runner->plan, &runner->states[i]) < 0)
			return xnnd_error_no_memory(err);
	return runner->conversion.host_rate ? xnnd_converter_new(&runner->conversion, &runner->converter, err) : 0;
}

static void fini_side(struct xnnd_runner_side *side)
{
	for (uint32_t i = 0; i < side->n_ports; i++)
		free(side->ports[i].staging);
	free(side->described);
	free(side->ports);
	free(side->pointers);
}

void xnnd_runner_fini(struct xnnd_runner *runner)
{
	xnnd_ring_fini(&runner->ring);
	for (uint32_t i = 0; runner->states && i < runner->n_channels; i++)
		xnnd_state_free(runner->states[i]);
	free(runner->states);
	xnnd_converter_free(runner->converter);
	fini_side(&runner->in);
	fini_side(&runner->out);
	*runner = (struct xnnd_runner){ 0 };
}

static size_t staging_bytes(const struct xnnd_runner_side *side)
{
	size_t bytes = 0;

	for (uint32_t i = 0; i < side->n_ports; i++)
		bytes += side->ports[i].is_copied ? side->ports[i].model_size : 0;
	return bytes;
}

size_t xnnd_runner_bytes(const struct xnnd_runner *runner, uint32_t n_slots)
{
	size_t ring_bytes = xnnd_ring_size(n_slots, runner->in.stride, runner->out.stride);

	if (ring_bytes == 0)
		return SIZE_MAX;
	return ring_bytes + runner->n_channels * xnnd_plan_info(runner->plan)->state_bytes +
	       staging_bytes(&runner->in) + staging_bytes(&runner->out) +
	       (runner->conversion.host_rate ? xnnd_converter_bytes(&runner->conversion) : 0);
}

static void list_side_pages(const struct xnnd_runner_side *side, uint32_t n_positions, struct xnnd_pages *pages)
{
	xnnd_pages_add(pages, side->described, side->n_ports * sizeof(*side->described));
	xnnd_pages_add(pages, side->ports, side->n_ports * sizeof(*side->ports));
	xnnd_pages_add(pages, side->pointers, n_positions * sizeof(*side->pointers));
	for (uint32_t i = 0; i < side->n_ports; i++)
		xnnd_pages_add(pages, side->ports[i].staging, side->ports[i].model_size);
}

void xnnd_runner_list_pages(const struct xnnd_runner *runner, struct xnnd_pages *pages)
{
	const struct xnnd_model_info *info = xnnd_model_info(xnnd_plan_model(runner->plan));

	list_side_pages(&runner->in, info->n_inputs, pages);
	list_side_pages(&runner->out, info->n_outputs, pages);
	xnnd_pages_add(pages, runner->states, runner->n_channels * sizeof(*runner->states));
	for (uint32_t i = 0; i < runner->n_channels; i++)
		xnnd_state_list_pages(runner->states[i], pages);
	xnnd_instance_list_pages(runner->instance, pages);
	if (runner->converter) {
		size_t bytes;
		const void *memory = xnnd_converter_memory(runner->converter, &bytes);

		xnnd_pages_add(pages, memory, bytes);
	}
}

static void point_at(const struct xnnd_runner_side *side, struct xnnd_ring_slot *slot, uint32_t channel)
{
	for (uint32_t i = 0; i < side->n_ports; i++) {
		const struct xnnd_runner_port *port = &side->ports[i];
		char *data = port->staging ? port->staging : (char *)slot + port->offset;

		side->pointers[side->described[i].position] = data + channel * port->channel_step;
	}
}

/* With one writer, a load and a store are enough, and cheaper than an atomic addition. */
static void count(_Atomic uint64_t *counter, uint64_t amount)
{
	atomic_store_explicit(counter, atomic_load_explicit(counter, memory_order_relaxed) + amount,
			      memory_order_relaxed);
}

/* One pair of slots, as it is being served. */
struct work {
	struct xnnd_runner *runner;
	struct xnnd_ring_slot *input, *output;
	uint64_t compute_ns;
};

/* A stage's words do not outlast the next run, so they are copied, unless the loop has yet to read the last copy. */
static void keep_fault(struct xnnd_runner *runner, const char *fault)
{
	if (!fault || !xnnd_plan_info(runner->plan)->not_realtime) {
		runner->fault = fault;
	} else if (runner->fault != runner->fault_text) {
		snprintf(runner->fault_text, sizeof(runner->fault_text), "%s", fault);
		runner->fault = runner->fault_text;
	}
}

static int run_channels(void *context)
{
	struct work *work = context;
	struct xnnd_runner *runner = work->runner;

	for (uint32_t channel = 0; channel < runner->n_channels; channel++) {
		struct xnnd_run run = {
			.inputs = (const void *const *)runner->in.pointers,
			.outputs = runner->out.pointers,
			.state = runner->states[channel],
			.checkpoint = runner->checkpoint,
			.max_bytes = runner->max_bytes,
		};

		point_at(&runner->in, work->input, channel);
		point_at(&runner->out, work->output, channel);

		int status = xnnd_instance_run(runner->instance, &run);

		work->compute_ns += run.compute_ns;
		if (run.lock.locked) {
			xnnd_count(&runner->model_stats->lock_acquisitions, 1);
			xnnd_histogram_add(&runner->model_stats->lock_wait, run.lock.wait_ns);
		}
		if (status < 0) {
			keep_fault(runner, run.fault);
			return status;
		}
	}
	return 0;
}

static int convert(struct work *work)
{
	const struct xnnd_runner *runner = work->runner;
	const struct xnnd_model_info *info = xnnd_model_info(xnnd_plan_model(runner->plan));
	const struct xnnd_runner_port *in = &runner->in.ports[find_port(&runner->in, info->audio_input)];
	const struct xnnd_runner_port *out = &runner->out.ports[find_port(&runner->out, info->audio_output)];
	struct xnnd_converter_model model = { in->staging, out->staging, run_channels, work };
	uint64_t start_ns = xnnd_clock_ns();
	int status =
		xnnd_converter_process(runner->converter, &model, (const float *)((char *)work->input + in->offset),
				       (float *)((char *)work->output + out->offset), runner->conversion.step);

	work->compute_ns = xnnd_clock_ns() - start_ns; /* the resampling counts against the deadline too */
	return status;
}

static int compute(struct work *work)
{
	struct xnnd_runner *runner = work->runner;

	for (const struct xnnd_runner_port *port = runner->in.ports; port < runner->in.ports + runner->in.n_ports;
	     port++)
		if (port->staging && !port->is_converted)
			memcpy(port->staging, (char *)work->input + port->offset, port->size);

	int status = runner->converter ? convert(work) : run_channels(work);

	if (status < 0)
		return status;
	for (const struct xnnd_runner_port *port = runner->out.ports; port < runner->out.ports + runner->out.n_ports;
	     port++)
		if (port->staging && !port->is_converted)
			memcpy((char *)work->output + port->offset, port->staging, port->size);
	return 0;
}

static void reset(struct xnnd_runner *runner)
{
	for (uint32_t channel = 0; channel < runner->n_channels; channel++)
		xnnd_state_reset(runner->states[channel]);
	if (!runner->converter)
		return;
	xnnd_converter_reset(runner->converter);
	for (uint32_t i = 0; i < runner->out.n_ports; i++)
		memset(runner->out.ports[i].staging, 0, runner->out.ports[i].model_size);
}

void xnnd_runner_count_block(struct xnnd_runner *runner, int status, uint64_t compute_ns)
{
	count(&runner->stats.blocks, 1);
	count(&runner->stats.errors, status < 0);
	count(&runner->stats.compute_ns, compute_ns);
	if (compute_ns > atomic_load_explicit(&runner->stats.worst_ns, memory_order_relaxed))
		atomic_store_explicit(&runner->stats.worst_ns, compute_ns, memory_order_relaxed);
}

int xnnd_runner_run(struct xnnd_runner *runner)
{
	int n_waiting = xnnd_ring_waiting(&runner->ring);

	if (n_waiting <= 0)
		return n_waiting;

	struct xnnd_ring_slot *input = xnnd_ring_input(&runner->ring, runner->ring.done);
	struct xnnd_ring_slot *output = xnnd_ring_output(&runner->ring, runner->ring.done);
	struct work work = { runner, input, output, 0 };

	if (atomic_load_explicit(&input->flags, memory_order_relaxed) & XNND_RING_RESET)
		reset(runner);

	int status = compute(&work);
	uint64_t compute_ns = work.compute_ns;

	xnnd_runner_count_block(runner, status, compute_ns);
	atomic_store_explicit(&output->status, status, memory_order_relaxed);
	atomic_store_explicit(&output->compute_ns, compute_ns, memory_order_relaxed);
	xnnd_ring_finish(&runner->ring);
	return 1;
}
