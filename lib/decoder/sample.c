#include "lib/decoder/sample.h"

#include <stdlib.h>

#include "lib/graph/cut.h"
#include "lib/ops/index.h"
#include "lib/ops/movement.h"
#include "lib/passes/passes.h"
#include "lib/runtime/model-private.h"
#include "lib/runtime/source-private.h"

/* A table of positions is read a row at a time. A larger lookup is of weights, and is left for the passes. */
#define MAX_LOOKUP_ELEMENTS (1 << 20)
#define DEFAULT_MAX_BYTES ((size_t)2 << 30)

struct xnnd_build_options xnnd_decoder_build_options(const struct xnnd_decoder *decoder,
						     const struct xnnd_decoder_limits *limits)
{
	const struct xnnd_model *model = decoder->later.model;

	return (struct xnnd_build_options){
		.pool = xnnd_source_pool(model->source),
		.stream = true,
		.n_threads = model->n_threads,
		.max_bytes = limits->max_bytes ? XNND_MIN(limits->max_bytes, DEFAULT_MAX_BYTES) : DEFAULT_MAX_BYTES,
		.checkpoint = limits->checkpoint,
	};
}

static uint32_t bind_past(struct xnnd_builder *b, const struct xnnd_sampling *sampling, uint32_t index, int64_t n_past)
{
	const struct xnnd_past *past = &sampling->decoder->pasts[index];
	struct xnnd_shape shape = n_past ? sampling->pasts[index] : past->empty;

	if (!past->is_cross && past->time_axis >= 0)
		shape.dims[past->time_axis] = n_past;

	enum xnnd_dtype held = xnnd_held_dtype(past->dtype);
	uint32_t input = xnnd_build_input(b, held, &shape);

	if (!n_past)
		return xnnd_build_full(b, past->dtype, &shape, 0);
	return held == past->dtype ? input : xnnd_build_implicit_cast(b, input, past->dtype);
}

static uint32_t build_supplied(struct xnnd_builder *b, enum xnnd_dtype dtype, const struct xnnd_supplied *supplied)
{
	const struct xnnd_shape *shape = &supplied->shape;

	if (!supplied->step || !shape->rank)
		return xnnd_build_full(b, dtype, shape, (double)supplied->first);

	uint32_t row = xnnd_build_iota(b, dtype, shape->dims[shape->rank - 1], (double)supplied->first, 1);

	return xnnd_build_broadcast(b, row, shape);
}

/* Adds an input to the graph, and returns what the file's graph is to see for it. */
static uint32_t bind_input(struct xnnd_builder *b, const struct xnnd_sampling *sampling,
			   const struct xnnd_sample *sample, uint32_t position)
{
	const struct xnnd_port *port = &sample->file->model->inputs[position];
	struct xnnd_file_input input = sample->file->inputs[position];

	if (input.use == XNND_INPUT_PAST)
		return bind_past(b, sampling, input.index, sample->span.n_past);
	if (input.use == XNND_INPUT_EXTRA)
		return xnnd_build_input(b, port->dtype, &sampling->extras[input.index].shape);
	if (input.use == XNND_INPUT_SET) {
		xnnd_build_input(b, port->dtype, &port->value.shape);
		return xnnd_build_constant(b, port->dtype, &port->value.shape, port->value.data);
	}

	struct xnnd_supplied supplied = xnnd_decoder_supply(sample->file, position, sample->span);
	uint32_t value = xnnd_build_input(b, port->dtype, &supplied.shape);

	return input.use == XNND_INPUT_TOKENS ? value : build_supplied(b, port->dtype, &supplied);
}

static void expand(struct xnnd_builder *b, const struct xnnd_sampling *sampling, const struct xnnd_sample *sample)
{
	const struct xnnd_decoder_file *file = sample->file;
	const struct xnnd_model_info *info = &file->model->info;
	uint32_t *in = xnnd_build_alloc(b, info->n_inputs + info->n_outputs, sizeof(*in));

	if (!in)
		return;

	uint32_t *out = in + info->n_inputs;

	for (uint32_t i = 0; i < info->n_inputs; i++)
		in[i] = bind_input(b, sampling, sample, i);
	xnnd_build_inline(b, file->model->program.graph, in, out);

	uint32_t logits = out[file->logits];

	if (xnnd_build_ok(b) && xnnd_builder_has_rest(b, out, info->n_outputs))
		xnnd_build_fail(b, -ENOTSUP, "a size or a branch follows from the data");
	/* A slice past the end of a table of positions is empty, and so is all that follows from it. */
	if (!xnnd_build_count(b, logits) || !xnnd_build_rank(b, logits))
		xnnd_build_fail(b, -EINVAL, "output \"%s\" holds no logits", info->outputs[file->logits].name);
	xnnd_build_output(b, logits);
	for (uint32_t i = 0; i < sampling->decoder->n_pasts; i++)
		xnnd_build_output(b, file->presents[i] >= 0 ? out[file->presents[i]] : logits);
}

/* Constants are computed lazily, so a position past the end of a table would otherwise go unnoticed. */
static void check_lookups(struct xnnd_builder *b)
{
	for (uint32_t n = 0; xnnd_build_ok(b) && n < b->graph->n_nodes; n++) {
		const struct xnnd_node *node = b->graph->nodes[n];
		bool looks_up = node->op == &xnnd_op_gather || node->op == &xnnd_op_gather_nd ||
				node->op == &xnnd_op_gather_elements;

		if (looks_up && xnnd_build_is_constant(b, node->outputs[0]) &&
		    xnnd_build_count(b, node->outputs[0]) <= MAX_LOOKUP_ELEMENTS)
			xnnd_build_data(b, node->outputs[0]);
	}
}

int xnnd_sample_init(struct xnnd_sample *sample, const struct xnnd_sampling *sampling, struct xnnd_span span,
		     struct xnnd_error *err)
{
	const struct xnnd_decoder *decoder = sampling->decoder;
	struct xnnd_graph *expanded = NULL;
	struct xnnd_builder b;

	*sample = (struct xnnd_sample){ .file = span.n_past ? &decoder->later : &decoder->first, .span = span };
	xnnd_builder_init(&b, &sampling->options, err);
	expand(&b, sampling, sample);

	int rc = xnnd_builder_finish(&b, &expanded);

	if (rc)
		return rc;
	xnnd_builder_init(&sample->b, &sampling->options, err);
	xnnd_pass_attention(&sample->b, expanded);
	check_lookups(&sample->b);
	xnnd_graph_free(expanded);
	return sample->b.status;
}

void xnnd_sample_fini(struct xnnd_sample *sample)
{
	if (sample->b.graph)
		xnnd_builder_finish(&sample->b, NULL);
}

struct xnnd_shape *xnnd_sample_past_shapes(const struct xnnd_sample *sample, uint32_t n_pasts)
{
	struct xnnd_shape *shapes = calloc(n_pasts + 1, sizeof(*shapes));

	for (uint32_t i = 0; shapes && i < n_pasts; i++)
		shapes[i] = *xnnd_build_shape(&sample->b, xnnd_sample_present(sample, i));
	return shapes;
}
