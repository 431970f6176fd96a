#include "lib/import/amp/network.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

#include "lib/import/amp/operators.h"
#include "lib/ops/norm.h"

#define DEFAULT_BLOCK 64 /* what guitarists set their interfaces to, and long enough to fill the kernels' tiles */
#define KNOB_START 0.5	 /* the trainers scale a knob's travel to between 0 and 1 */
#define MAX_OPERANDS 7

/*
 * A few bytes of a file can ask for a layer of any reach, and for any number of layers. A plug-in's host has no budget
 * that would stop them, so the whole network has limits too, far above what can play in real time.
 */
#define MAX_OPERATIONS 8192
#define MAX_RECURRENT 64	 /* each takes a step for every sample of the warm-up, however small it is */
#define MAX_REMEMBERED (1 << 25) /* 128 MiB */

const int amp_lstm_gate_order[4] = { 0, 3, 1, 2 };

void amp_fail(struct amp_network *net, int code, const char *format, ...)
{
	va_list args;

	if (!amp_ok(net))
		return;
	va_start(args, format);
	net->status = xnnd_error_setv(net->err, code, format, args);
	va_end(args);
	if (net->place)
		xnnd_error_prefix(net->err, code, "%s", net->place);
}

/* Fails the network if @memory is NULL, and returns it. */
static void *check_memory(struct amp_network *net, void *memory)
{
	if (!memory)
		amp_fail(net, -ENOMEM, "out of memory");
	return memory;
}

static struct xnnd_region *region_of(const struct amp_network *net)
{
	return &net->program->graph->region;
}

void amp_enter(struct amp_network *net, const char *outer, const char *kind, size_t index)
{
	char *place =
		xnnd_region_printf(region_of(net), "%s%s%s %zu", outer ? outer : "", outer ? ", " : "", kind, index);

	net->place = check_memory(net, place);
}

float *amp_alloc(struct amp_network *net, int64_t count)
{
	if (!amp_ok(net))
		return NULL;
	return check_memory(net, xnnd_graph_alloc_tensor(net->program->graph, XNND_F32, &XNND_SHAPE(count)));
}

/* A constant, as an operand beside signals. It is absent if @data is NULL. */
static struct amp_signal constant(struct amp_network *net, const float *data, struct xnnd_shape shape)
{
	if (!data || !amp_ok(net))
		return (struct amp_signal){ 0 };

	uint32_t value = xnnd_graph_add_constant(net->program->graph, XNND_F32, &shape, data);

	return (struct amp_signal){ value, value, 0 };
}

/* One layer. Its parameters are copied. */
struct layer {
	const struct xnnd_op *op;
	const void *params;
	const void *silent_params; /* NULL if they are the same */
	size_t params_size;
	struct amp_signal in[MAX_OPERANDS];
	uint32_t n_in;
	int64_t n_channels; /* of its result */
};

static uint32_t add_node(struct amp_network *net, const struct layer *layer, bool is_silent)
{
	struct xnnd_graph *graph = net->program->graph;
	const void *params = is_silent && layer->silent_params ? layer->silent_params : layer->params;
	uint32_t inputs[MAX_OPERANDS];
	uint32_t output = xnnd_graph_add_value(graph, XNND_F32, &XNND_SHAPE(XNND_DIM_OPEN, layer->n_channels));
	struct xnnd_node node = {
		.op = layer->op,
		.inputs = inputs,
		.n_inputs = layer->n_in,
		.outputs = &output,
		.n_outputs = 1,
		.label = net->place,
	};

	for (uint32_t i = 0; i < layer->n_in; i++)
		inputs[i] = is_silent ? layer->in[i].silent : layer->in[i].value;
	if (params)
		node.params = check_memory(net, xnnd_region_copy(&graph->region, params, 1, layer->params_size));
	if (!xnnd_graph_add_node(graph, &node))
		amp_fail(net, graph->status, "the graph cannot grow"); /* the graph's own status words it better */
	return output;
}

static struct amp_signal add_layer(struct amp_network *net, const struct layer *layer)
{
	struct amp_signal result = { 0 };

	if (++net->n_operations > MAX_OPERATIONS)
		amp_fail(net, -ENOTSUP, "the layers have more operations than the limit of %d", MAX_OPERATIONS);
	if (!amp_ok(net))
		return result;
	result.value = add_node(net, layer, false);
	result.silent = add_node(net, layer, true);
	result.n_channels = layer->n_channels;
	return result;
}

struct amp_signal amp_input(struct amp_network *net, int64_t n_channels)
{
	struct xnnd_graph *graph = net->program->graph;
	struct amp_signal input = constant(net, amp_alloc(net, n_channels), XNND_SHAPE(1, n_channels));

	input.value = xnnd_graph_add_value(graph, XNND_F32, &XNND_SHAPE(XNND_DIM_OPEN, n_channels));
	input.n_channels = n_channels;
	xnnd_graph_add_input(graph, input.value);
	return input;
}

struct amp_signal amp_append_knobs(struct amp_network *net, struct amp_signal x, int64_t n_knobs)
{
	struct xnnd_graph *graph = net->program->graph;
	struct xnnd_file_control *controls = xnnd_region_alloc(&graph->region, AMP_MAX_KNOBS, sizeof(*controls));
	float *start = amp_alloc(net, 1);

	if (n_knobs > AMP_MAX_KNOBS)
		amp_fail(net, -ENOTSUP, "it has %" PRId64 " knobs, and the limit is %d", n_knobs, AMP_MAX_KNOBS);
	if (!check_memory(net, controls) || !amp_ok(net))
		return x;
	*start = KNOB_START;
	for (int64_t i = 0; i < n_knobs; i++) {
		struct amp_signal knob = constant(net, start, XNND_SHAPE(1));

		knob.value = xnnd_graph_add_value(graph, XNND_F32, &XNND_SHAPE(1));
		controls[i] = (struct xnnd_file_control){ graph->inputs.n, KNOB_START };
		xnnd_graph_add_input(graph, knob.value);
		x = add_layer(net, &(struct layer){ &amp_op_append, .in = { x, knob }, 2, x.n_channels + 1 });
	}
	net->settings.controls = controls;
	net->settings.n_controls = (uint32_t)n_knobs;
	return x;
}

static void name_ports(struct amp_network *net)
{
	struct xnnd_program *program = net->program;
	uint32_t n_inputs = 1 + net->settings.n_controls;
	struct xnnd_program_port *ports = xnnd_region_alloc(region_of(net), n_inputs + 1, sizeof(*ports));

	if (!check_memory(net, ports))
		return;
	program->inputs = ports;
	program->outputs = ports + n_inputs;
	program->inputs[0].name = "input";
	program->outputs[0].name = "output";
	for (uint32_t i = 1; i < n_inputs; i++)
		program->inputs[i].name = check_memory(net, xnnd_region_printf(region_of(net), "knob%u", i));
}

void amp_finish(struct amp_network *net, struct amp_signal output, uint32_t default_rate)
{
	struct xnnd_file_audio *audio = &net->settings.audio;

	if (!amp_ok(net))
		return;
	xnnd_graph_add_output(net->program->graph, output.value);
	name_ports(net);
	if (!audio->rate)
		audio->rate = default_rate;
	audio->block = DEFAULT_BLOCK;
	audio->is_causal = true;
	/*
	 * One step of silence does not say where a recurrent layer comes to rest, nor where knobs that the user has set
	 * put the others. Half a second is what NeuralAmpModelerCore allows for that.
	 */
	audio->n_silent = net->n_recurrent || net->settings.n_controls ? audio->rate / 2 : 0;
	net->program->settings =
		check_memory(net, xnnd_region_copy(region_of(net), &net->settings, 1, sizeof(net->settings)));
}

bool amp_check_conv(struct amp_network *net, int64_t n_inputs, const struct amp_conv *conv)
{
	if (!amp_ok(net))
		return false;
	if (n_inputs % conv->groups || conv->n_outputs % conv->groups)
		amp_fail(net, -EBADMSG, "%" PRId64 " groups do not divide %" PRId64 " inputs and %" PRId64 " outputs",
			 conv->groups, n_inputs, conv->n_outputs);
	if ((conv->n_taps - 1) * conv->dilation > AMP_MAX_REACH)
		amp_fail(net, -ENOTSUP, "a convolution looks back further than the limit of %d samples", AMP_MAX_REACH);
	return amp_ok(net);
}

struct amp_signal amp_conv(struct amp_network *net, struct amp_signal x, const struct amp_conv *conv)
{
	if (!amp_check_conv(net, x.n_channels, conv))
		return (struct amp_signal){ 0 };
	net->n_remembered += (conv->n_taps - 1) * conv->dilation * x.n_channels;
	if (net->n_remembered > MAX_REMEMBERED)
		amp_fail(net, -ENOTSUP, "the convolutions together keep more past samples than the limit of %d",
			 MAX_REMEMBERED);

	struct amp_signal before_start = { x.silent, x.silent, x.n_channels };
	struct amp_signal weights =
		constant(net, conv->weights, XNND_SHAPE(conv->n_outputs, conv->n_taps, x.n_channels / conv->groups));
	struct amp_signal bias = constant(net, conv->bias, XNND_SHAPE(conv->n_outputs));
	struct layer layer = {
		.op = &amp_op_conv,
		.params = &(struct amp_conv_params){ conv->dilation, conv->groups },
		.silent_params = &(struct amp_conv_params){ 1, conv->groups }, /* all of silence is alike */
		.params_size = sizeof(struct amp_conv_params),
		.in = { x, before_start, weights, bias },
		.n_in = 4,
		.n_channels = conv->n_outputs,
	};

	xnnd_program_count(net->program, conv->n_taps > 1 ? "Conv1D" : "Dense");
	return add_layer(net, &layer);
}

/* The array @from, which has @width numbers for each unit of each gate, with its gates in our order. */
static const float *order_gates(struct amp_network *net, const struct amp_recurrent *layer, const float *from,
				int64_t width)
{
	int n_gates = xnnd_cell_gates(layer->cell);
	int64_t size = layer->n_units * width;
	float *ordered = from ? amp_alloc(net, n_gates * size) : NULL;

	for (int gate = 0; ordered && gate < n_gates; gate++)
		memcpy(ordered + gate * size, from + layer->gate_order[gate] * size, (size_t)size * sizeof(float));
	return ordered;
}

struct amp_signal amp_recurrent(struct amp_network *net, struct amp_signal x, const struct amp_recurrent *layer)
{
	int64_t n_units = layer->n_units;
	int64_t n_rows = xnnd_cell_gates(layer->cell) * n_units;
	const float *zeros = amp_alloc(net, n_units);
	struct layer added = {
		.op = &amp_op_recurrent,
		.params = &(struct amp_recurrent_params){ layer->cell, true },
		.silent_params = &(struct amp_recurrent_params){ layer->cell, false },
		.params_size = sizeof(struct amp_recurrent_params),
		.in = { x },
		.n_in = 7,
		.n_channels = n_units,
	};

	added.in[1] =
		constant(net, order_gates(net, layer, layer->weights, x.n_channels), XNND_SHAPE(n_rows, x.n_channels));
	added.in[2] = constant(net, order_gates(net, layer, layer->recurrence, n_units), XNND_SHAPE(n_rows, n_units));
	added.in[3] = constant(net, order_gates(net, layer, layer->bias, 1), XNND_SHAPE(n_rows));
	added.in[4] = constant(net, order_gates(net, layer, layer->recurrence_bias, 1), XNND_SHAPE(n_rows));
	added.in[5] = constant(net, layer->first_h ? layer->first_h : zeros, XNND_SHAPE(1, n_units));
	added.in[6] = constant(net, layer->first_c ? layer->first_c : zeros, XNND_SHAPE(1, n_units));
	if (++net->n_recurrent > MAX_RECURRENT)
		amp_fail(net, -ENOTSUP, "there are more recurrent layers than the limit of %d", MAX_RECURRENT);
	xnnd_program_count(net->program, layer->cell == XNND_CELL_LSTM ? "LSTM" : "GRU");
	return add_layer(net, &added);
}

struct amp_signal amp_batch_norm(struct amp_network *net, struct amp_signal x, const struct amp_batch_norm *norm)
{
	float *scale = amp_alloc(net, x.n_channels);
	float *shift = amp_alloc(net, x.n_channels);

	for (int64_t i = 0; amp_ok(net) && i < x.n_channels; i++) {
		double factor = (norm->scale ? norm->scale[i] : 1) / sqrt(norm->variance[i] + norm->epsilon);

		if (!isfinite(factor))
			amp_fail(net, -EBADMSG, "a batch norm has a variance that is not positive");
		scale[i] = (float)factor;
		shift[i] = (float)((norm->shift ? norm->shift[i] : 0) - factor * norm->mean[i]);
	}
	xnnd_program_count(net->program, "BatchNorm");
	x = amp_binary_channels(net, XNND_MUL, x, scale);
	return amp_binary_channels(net, XNND_ADD, x, shift);
}

struct amp_signal amp_softmax(struct amp_network *net, struct amp_signal x)
{
	struct xnnd_softmax_params params = { .axis = 1 };

	return add_layer(net,
			 &(struct layer){ &xnnd_op_softmax, &params, NULL, sizeof(params), { x }, 1, x.n_channels });
}

struct amp_signal amp_part(struct amp_network *net, struct amp_signal x, int64_t first, int64_t count)
{
	struct amp_part_params params = { first, count };

	return add_layer(net, &(struct layer){ &amp_op_part, &params, NULL, sizeof(params), { x }, 1, count });
}

struct amp_signal amp_unary(struct amp_network *net, struct amp_signal x, struct xnnd_unary_params params)
{
	return add_layer(net, &(struct layer){ &xnnd_op_unary, &params, NULL, sizeof(params), { x }, 1, x.n_channels });
}

static struct amp_signal add_binary(struct amp_network *net, enum xnnd_binary_fn fn, struct amp_signal x,
				    struct amp_signal y)
{
	struct xnnd_binary_params params = { fn };

	return add_layer(net,
			 &(struct layer){ &xnnd_op_binary, &params, NULL, sizeof(params), { x, y }, 2, x.n_channels });
}

struct amp_signal amp_binary(struct amp_network *net, enum xnnd_binary_fn fn, struct amp_signal x, struct amp_signal y)
{
	if (x.n_channels != y.n_channels)
		amp_fail(net, -EBADMSG, "a signal of %" PRId64 " channels meets one of %" PRId64, x.n_channels,
			 y.n_channels);
	return add_binary(net, fn, x, y);
}

struct amp_signal amp_binary_channels(struct amp_network *net, enum xnnd_binary_fn fn, struct amp_signal x,
				      const float *numbers)
{
	return add_binary(net, fn, x, constant(net, numbers, XNND_SHAPE(x.n_channels)));
}

struct amp_signal amp_binary_scalar(struct amp_network *net, enum xnnd_binary_fn fn, struct amp_signal x, double y)
{
	float *number = amp_alloc(net, 1);

	if (number)
		*number = (float)y;
	return add_binary(net, fn, x, constant(net, number, (struct xnnd_shape){ 0 }));
}
