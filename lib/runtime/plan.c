/* plan.c: a plan's life: specialise, optimise, partition, place. */
#include <stdlib.h>
#include <string.h>

#include "lib/cache/area.h"
#include "lib/runtime/denormals.h"
#include "lib/runtime/plan-private.h"
#include "lib/runtime/source-private.h"
#include "lib/runtime/stages.h"

#define DEFAULT_MAX_BYTES ((size_t)XNND_MIN(8ull << 30, SIZE_MAX / 2))

static bool skips_passes(const struct xnnd_plan_request *request)
{
	const char *setting = getenv("XNND_UNOPTIMISED");

	return request->unoptimised || (setting && strcmp(setting, "1") == 0);
}

static int optimise(struct xnnd_plan *plan, struct xnnd_graph **graph, const struct xnnd_build_options *options,
		    struct xnnd_error *err)
{
	const struct xnnd_model *model = plan->model;
	bool has_window = options->stream && (model->history || model->has_window) && plan->n_ports;
	struct xnnd_tensor *controls = has_window ? calloc((*graph)->inputs.n, sizeof(*controls)) : NULL;

	if (has_window && !controls)
		return xnnd_error_no_memory(err);
	for (uint32_t i = 0; controls && i < model->info.n_inputs; i++)
		if (model->inputs[i].role == XNND_ROLE_CONTROL &&
		    xnnd_shape_equal(&model->inputs[i].value.shape, &(*graph)->values[(*graph)->inputs.ids[i]]->shape))
			controls[i] = model->inputs[i].value;

	int rc = xnnd_optimise(graph, options, controls, &plan->report, err);

	free(controls);
	return rc;
}

/* Takes @graph. */
static int build_graph(struct xnnd_plan *plan, struct xnnd_graph *graph, const struct xnnd_build_options *options,
		       struct xnnd_error *err)
{
	struct xnnd_builder b;
	int rc = plan->unoptimised ? 0 : optimise(plan, &graph, options, err);

	if (!rc) {
		xnnd_builder_init(&b, options, err);
		xnnd_rewrite_graph(&b, graph, NULL, NULL); /* a copy without what no longer matters */
		xnnd_plan_make_steps(plan, &b);
		rc = xnnd_builder_finish(&b, &plan->graph);
	}
	xnnd_graph_free(graph);
	return rc;
}

static struct xnnd_tensor *describe_tensors(struct xnnd_graph *graph, const struct xnnd_id_list *ids)
{
	struct xnnd_tensor *tensors = xnnd_region_alloc(&graph->region, ids->n, sizeof(*tensors));

	for (uint32_t i = 0; tensors && i < ids->n; i++)
		tensors[i] = (struct xnnd_tensor){ graph->values[ids->ids[i]]->dtype, graph->values[ids->ids[i]]->shape,
						   NULL };
	return tensors;
}

/* What input @index is if a run leaves it out: a control's starting value, or else silence. */
static const void *make_default(const struct xnnd_plan *plan, uint32_t index)
{
	const struct xnnd_port *port = &plan->model->inputs[index];
	const struct xnnd_shape *shape = &plan->info.inputs[index].shape;
	void *data = xnnd_graph_alloc_tensor(plan->graph, port->dtype, shape);
	size_t n_given = port->value.data ? xnnd_shape_count(&port->value.shape) : 0;

	for (size_t i = 0; data && (n_given || port->zero_point) && i < xnnd_shape_count(shape); i++)
		xnnd_element_set(port->dtype, data, i,
				 n_given ? xnnd_element_get(port->dtype, port->value.data, i % n_given)
					 : port->zero_point);
	return data;
}

static bool describe_ports(struct xnnd_plan *plan, const struct xnnd_plan_request *request)
{
	const struct xnnd_model *model = plan->model;
	struct xnnd_region *region = &plan->graph->region;

	if (!(plan->info.inputs = describe_tensors(plan->graph, &plan->graph->inputs)) ||
	    !(plan->info.outputs = describe_tensors(plan->graph, &plan->graph->outputs)) ||
	    !(plan->pinned = xnnd_region_alloc(region, plan->graph->inputs.n, sizeof(void *))) ||
	    !(plan->defaults = xnnd_region_alloc(region, plan->graph->inputs.n, sizeof(void *))))
		return false;
	for (uint32_t i = 0; i < plan->n_ports; i++) {
		struct xnnd_tensor input = xnnd_model_complete_input(model, request, i);
		enum xnnd_role role = model->inputs[i].role;

		if (plan->has_pins && xnnd_model_can_pin(model, request, i) &&
		    !(plan->pinned[i] =
			      xnnd_region_copy(region, input.data, xnnd_tensor_bytes(input.dtype, &input.shape), 1)))
			return false;
		if ((role == XNND_ROLE_CONTROL || (role == XNND_ROLE_STATE && !request->stream)) &&
		    !(plan->defaults[i] = make_default(plan, i)))
			return false;
	}
	return true;
}

static double count_operations(const struct xnnd_plan *plan)
{
	double count = 0;

	for (uint32_t i = 0; i < plan->info.n_steps; i++)
		count += (double)plan->steps[i].info.flops;
	return count;
}

/* A block of sound cannot wait for the disk, so its weights are never those that the kernel may drop. */
static int pin_weights(const struct xnnd_plan *plan)
{
	int rc = 0;

	for (uint32_t id = 0; !rc && id < plan->graph->n_values; id++)
		if (plan->graph->values[id]->data)
			rc = xnnd_areas_pin(plan->graph->values[id]->data, 1);
	for (const struct xnnd_step *step = plan->steps; step < plan->steps + plan->info.n_steps; step++)
		for (int k = 0; !rc && k < XNND_MAX_PACKED && step->packed[k]; k++)
			rc = xnnd_areas_pin(step->packed[k]->data, 1);
	return rc;
}

/* Takes @graph. */
static int build_plan(struct xnnd_plan *plan, struct xnnd_graph *graph, const struct xnnd_plan_request *request,
		      const struct xnnd_build_options *options, struct xnnd_error *err)
{
	const struct xnnd_model *model = plan->model;
	size_t weights_before = xnnd_pool_bytes(options->pool);
	struct xnnd_plan_info *info = &plan->info;
	int rc = build_graph(plan, graph, options, err);

	xnnd_source_trim(model->source);
	if (rc)
		return rc;
	if (xnnd_plan_place_tensors(plan))
		return xnnd_error_no_memory(err);
	info->table_bytes += xnnd_instance_own_bytes(plan);

	size_t weights = xnnd_pool_bytes(options->pool);
	size_t needed = info->scratch_bytes + info->table_bytes + info->state_bytes + weights -
			XNND_MIN(weights, weights_before);

	if (needed > options->max_bytes)
		return xnnd_error_set(err, -ENOSPC, "these shapes need %zu bytes, and the memory limit leaves %zu",
				      needed, options->max_bytes);
	if (count_operations(plan) > XNND_MAX_OPERATIONS)
		return xnnd_error_set(err, -ENOSPC,
				      "these shapes need %.1e operations, and the limit for one run is %.0e",
				      count_operations(plan), XNND_MAX_OPERATIONS);
	if (options->stream && model->block && pin_weights(plan))
		return xnnd_error_no_memory(err);
	if (!describe_ports(plan, request))
		return xnnd_error_no_memory(err);
	info->own_bytes = sizeof(*plan) + plan->graph->region.total + info->n_steps * sizeof(*plan->steps) +
			  ((size_t)plan->graph->value_capacity + plan->graph->node_capacity) * sizeof(void *);
	info->stream = request->stream;
	/* A causal model without a window keeps each layer's past itself. */
	info->incremental = plan->report.incremental ||
			    (request->stream && model->info.audio_causal && !model->history && !model->has_window);
	if (request->stream && (model->history || model->has_window) && !info->incremental)
		info->whole_window = plan->unoptimised ? "the optional passes are off" : plan->report.whole_window;
	return 0;
}

static struct xnnd_plan *new_plan(struct xnnd_model *model, bool unoptimised)
{
	struct xnnd_plan *plan = calloc(1, sizeof(*plan));

	if (plan) {
		plan->refs = 1;
		plan->model = xnnd_model_ref(model);
		plan->unoptimised = unoptimised;
	}
	return plan;
}

static int plan_model(struct xnnd_plan *plan, const struct xnnd_plan_request *request, struct xnnd_error *err)
{
	const struct xnnd_model *model = plan->model;
	struct xnnd_build_options options = {
		.pool = xnnd_source_pool(model->source),
		.stream = request->stream,
		.n_threads = model->n_threads,
		.max_bytes = request->max_bytes ? XNND_MIN(request->max_bytes, SIZE_MAX / 2) : DEFAULT_MAX_BYTES,
		.checkpoint = request->checkpoint,
	};
	struct xnnd_specialised first;
	int rc = xnnd_model_specialise(model, request, &options, &first, err);

	if (rc)
		return rc;
	plan->n_ports = model->info.n_inputs;
	plan->has_pins = first.has_pins;
	plan->unwanted_outputs = request->unwanted_outputs;
	plan->stages = first.stages;
	rc = build_plan(plan, first.graph, request, &options, err);
	if (!rc && plan->stages && xnnd_stages_describe(plan->stages, plan))
		return xnnd_error_no_memory(err);
	return rc;
}

int xnnd_plan_new(struct xnnd_model *model, const struct xnnd_plan_request *request, struct xnnd_plan **out,
		  struct xnnd_error *err)
{
	struct xnnd_plan *plan = new_plan(model, skips_passes(request));
	uint64_t mode = xnnd_denormals_set(true); /* an audio host flushes them, which would spoil constants */
	int rc = plan ? plan_model(plan, request, err) : xnnd_error_no_memory(err);

	xnnd_denormals_restore(mode);
	if (!rc)
		rc = xnnd_plan_settle(plan, request->checkpoint, err);
	if (rc)
		xnnd_plan_unref(plan);
	else
		*out = plan;
	return rc;
}

int xnnd_plan_new_stage(const struct xnnd_plan *first, struct xnnd_graph *graph,
			const struct xnnd_build_options *options, struct xnnd_plan **out, struct xnnd_error *err)
{
	struct xnnd_plan *plan = new_plan(first->model, first->unoptimised);

	if (!plan) {
		xnnd_graph_free(graph);
		return xnnd_error_no_memory(err);
	}

	int rc = build_plan(plan, graph, &(struct xnnd_plan_request){ 0 }, options, err);

	if (!rc && plan->info.state_bytes)
		rc = xnnd_error_set(err, -ENOTSUP, XNND_LATE_STATE_REFUSAL);
	if (rc)
		xnnd_plan_unref(plan);
	else
		*out = plan;
	return rc;
}

struct xnnd_plan *xnnd_plan_ref(struct xnnd_plan *plan)
{
	plan->refs++;
	return plan;
}

void xnnd_plan_unref(struct xnnd_plan *plan)
{
	if (!plan || --plan->refs)
		return;
	for (uint32_t i = 0; i < plan->info.n_steps; i++) {
		xnnd_delegate_free(plan->steps[i].spare);
		xnnd_blob_unref(plan->steps[i].packed_mark);
		for (int k = 0; k < XNND_MAX_PACKED; k++)
			xnnd_blob_unref(plan->steps[i].packed[k]);
	}
	free(plan->steps);
	xnnd_stages_free(plan->stages);
	xnnd_graph_free(plan->graph);
	xnnd_model_unref(plan->model);
	free(plan);
}

static void add_pages(void *pages, const void *block, size_t bytes)
{
	xnnd_pages_add(pages, block, bytes);
}

void xnnd_plan_list_pages(const struct xnnd_plan *plan, struct xnnd_pages *pages)
{
	const struct xnnd_model *model = plan->model;

	xnnd_pages_add(pages, plan, sizeof(*plan));
	xnnd_region_visit(&plan->graph->region, add_pages, pages);
	xnnd_pages_add(pages, model, sizeof(*model));
	xnnd_pages_add(pages, model->inputs, model->info.n_inputs * sizeof(*model->inputs));
	for (uint32_t i = 0; i < model->info.n_inputs; i++) {
		const struct xnnd_tensor *value = &model->inputs[i].value;

		if (value->data)
			xnnd_pages_add(pages, value->data, xnnd_tensor_bytes(value->dtype, &value->shape));
	}
	for (uint32_t id = 0; id < plan->graph->n_values; id++) {
		const struct xnnd_value *value = plan->graph->values[id];

		if (value->data)
			xnnd_pages_add(pages, value->data, xnnd_tensor_bytes(value->dtype, &value->shape));
	}
}

const struct xnnd_plan_info *xnnd_plan_info(const struct xnnd_plan *plan)
{
	return &plan->info;
}

const struct xnnd_step_info *xnnd_plan_step(const struct xnnd_plan *plan, uint32_t index)
{
	return &plan->steps[index].info;
}

struct xnnd_model *xnnd_plan_model(const struct xnnd_plan *plan)
{
	return plan->model;
}

const void *xnnd_plan_control(const struct xnnd_plan *plan, uint32_t position)
{
	return plan->pinned[position] ? plan->pinned[position] : plan->defaults[position];
}

bool xnnd_plan_matches(const struct xnnd_plan *plan, const struct xnnd_plan_request *request)
{
	if (request->stream != plan->info.stream || (request->unoptimised && !plan->unoptimised))
		return false;
	if (plan->unwanted_outputs & ~request->unwanted_outputs)
		return false;
	for (uint32_t i = 0; i < plan->model->info.n_inputs; i++) {
		struct xnnd_tensor input = xnnd_model_complete_input(plan->model, request, i);

		if (input.dtype != plan->info.inputs[i].dtype ||
		    !xnnd_shape_equal(&input.shape, &plan->info.inputs[i].shape))
			return false;

		/* Its value might give the stream the fixed sizes that this plan lacks. */
		if (!plan->pinned[i] && (plan->has_pins || !xnnd_stages_are_settled(plan->stages)) &&
		    plan->model->inputs[i].role == XNND_ROLE_FREE && xnnd_model_can_pin(plan->model, request, i))
			return false;

		size_t bytes = plan->pinned[i] ? xnnd_tensor_bytes(input.dtype, &input.shape) : 0;

		if (bytes && (!input.data || memcmp(input.data, plan->pinned[i], bytes) != 0))
			return false;
	}
	return true;
}
