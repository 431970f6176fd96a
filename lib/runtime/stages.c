#include "lib/runtime/stages.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "lib/runtime/denormals.h"

/* Enough for one run of a detector, which has the most stages of the models in common use. */
#define N_RECENT 16
/* Past these, looking ahead gives up: a loop's tensors grow, or the branches do not meet again. */
#define MAX_ROUTES 256
#define MAX_EXPLORED_NODES 400000
/* Stages that are found ahead get their memory at once, and a loop that doubles a tensor has few but takes all. */
#define MAX_EXPLORED_GROWTH (16 << 20)

static void free_stage(struct xnnd_stage *stage)
{
	xnnd_plan_unref(stage->plan);
	xnnd_graph_free(stage->cut.rest);
	free(stage->failure);
	free(stage);
}

void xnnd_stage_unref(struct xnnd_stage *stage)
{
	if (!stage || --stage->refs)
		return;
	stage->owner->bytes -= stage->bytes;
	free_stage(stage);
}

static const struct xnnd_value *result_of(const struct xnnd_cut *cut, uint32_t index)
{
	return cut->rest->values[cut->rest->outputs.ids[index]];
}

static double bytes_of_values(const struct xnnd_graph *graph, const struct xnnd_id_list *list)
{
	double bytes = 0;

	for (uint32_t i = 0; i < list->n; i++) {
		const struct xnnd_value *value = graph->values[list->ids[i]];

		bytes += (double)xnnd_tensor_bytes(value->dtype, &value->shape);
	}
	return bytes;
}

static void check_late_states(struct xnnd_builder *b, const struct xnnd_cut *first, const struct xnnd_cut *last)
{
	for (uint32_t i = 0; i < first->n_late_states; i++) {
		const struct xnnd_value *old = first->late_states[i].initial;
		const struct xnnd_value *new = result_of(last, last->rest->outputs.n - first->n_late_states + i);

		if (old->dtype != new->dtype || !xnnd_shape_equal(&old->shape, &new->shape))
			xnnd_build_fail(b, -EINVAL, "a state of %s%s cannot become %s%s", xnnd_dtype_name(old->dtype),
					xnnd_shape_text(&old->shape).text, xnnd_dtype_name(new->dtype),
					xnnd_shape_text(&new->shape).text);
	}
}

static bool is_models_fault(int code)
{
	return code == -EINVAL || code == -ENOTSUP || code == -EBADMSG;
}

/* Makes a stage without its plan. *graph is what to plan, unless the stage is a failure. */
static int expand_stage(struct xnnd_stages *stages, const struct xnnd_stage_request *request,
			const struct xnnd_build_options *options, struct xnnd_stage **out, struct xnnd_graph **graph,
			struct xnnd_error *err)
{
	struct xnnd_stage *stage = calloc(1, sizeof(*stage));
	struct xnnd_error reason;
	struct xnnd_builder b;

	if (!stage)
		return xnnd_error_no_memory(err);
	stage->refs = 1;
	stage->owner = stages;
	stage->key = xnnd_cut_next_key(&request->before->cut, request->data);
	xnnd_builder_init(&b, options, &reason);
	xnnd_builder_resume(&b, &request->before->cut, request->data, &stage->cut);
	if (xnnd_build_ok(&b) && xnnd_cut_is_last(&stage->cut))
		check_late_states(&b, &stages->first.cut, &stage->cut);
	stage->code = xnnd_builder_finish(&b, graph);
	if (is_models_fault(stage->code))
		stage->failure = strdup(reason.message);
	if (stage->code && !stage->failure) {
		int rc = xnnd_error_set(err, stage->code, "%s", reason.message);

		free_stage(stage);
		return rc;
	}
	*out = stage;
	return 0;
}

static size_t cut_bytes(const struct xnnd_cut *cut)
{
	const struct xnnd_graph *rest = cut->rest;

	return rest ? rest->region.total + ((size_t)rest->value_capacity + rest->node_capacity) * sizeof(void *) : 0;
}

/* Before the stage is planned, since a few numbers in a request can ask for gigabytes of folded constants. */
static int check_sizes(const struct xnnd_stage_request *request, const struct xnnd_cut *cut, struct xnnd_error *err)
{
	double bytes = xnnd_cut_is_last(cut) ? bytes_of_values(cut->rest, &cut->rest->outputs) : 0;

	if (request->max_result_bytes && bytes > (double)request->max_result_bytes)
		return xnnd_error_set(err, -EMSGSIZE, "its outputs would take %.0f bytes, and a reply can hold %zu",
				      bytes, request->max_result_bytes);
	return 0;
}

static int make_stage(struct xnnd_stages *stages, const struct xnnd_stage_request *request, struct xnnd_stage **out,
		      struct xnnd_error *err)
{
	struct xnnd_build_options options = stages->options;
	struct xnnd_graph *graph = NULL;
	struct xnnd_stage *stage = NULL;

	options.max_bytes = request->max_bytes;
	options.checkpoint = request->checkpoint;
	options.sizes_vary = !stages->n_routes;

	int rc = expand_stage(stages, request, &options, &stage, &graph, err);

	if (rc)
		return rc;
	if (graph)
		rc = check_sizes(request, &stage->cut, err);
	if (rc)
		xnnd_graph_free(graph);
	else if (graph)
		rc = xnnd_plan_new_stage(stages->first.plan, graph, &options, &stage->plan, err);
	if (rc) {
		free_stage(stage);
		return rc;
	}
	stage->bytes = sizeof(*stage) + cut_bytes(&stage->cut) + (stage->plan ? stage->plan->info.own_bytes : 0);
	stages->bytes += stage->bytes;
	*out = stage;
	return 0;
}

static struct xnnd_stage *find_recent(struct xnnd_stages *stages, uint64_t key)
{
	struct xnnd_stage *found = NULL;

	pthread_mutex_lock(&stages->lock);
	for (uint32_t i = 0; !found && i < stages->n_recent; i++)
		if (stages->recent[i] && stages->recent[i]->key == key)
			found = stages->recent[i];
	if (found)
		found->refs++;
	pthread_mutex_unlock(&stages->lock);
	return found;
}

static void add_recent(struct xnnd_stages *stages, struct xnnd_stage *stage)
{
	stage->refs++;
	pthread_mutex_lock(&stages->lock);

	struct xnnd_stage *oldest = stages->recent[stages->next_recent];

	stages->recent[stages->next_recent] = stage;
	stages->next_recent = (stages->next_recent + 1) % stages->n_recent;
	pthread_mutex_unlock(&stages->lock);
	xnnd_stage_unref(oldest);
}

int xnnd_stages_get(struct xnnd_stages *stages, const struct xnnd_stage_request *request, struct xnnd_stage **out,
		    struct xnnd_error *err)
{
	struct xnnd_stage *stage = find_recent(stages, xnnd_cut_next_key(&request->before->cut, request->data));

	if (!stage) {
		uint64_t mode = xnnd_denormals_set(true); /* as for any plan */
		int rc = make_stage(stages, request, &stage, err);

		xnnd_denormals_restore(mode);
		if (rc)
			return rc;
		add_recent(stages, stage);
	}
	*out = stage;
	return 0;
}

void xnnd_route_decide(const struct xnnd_route *route, const struct xnnd_stage *before, const void **data)
{
	for (uint32_t i = 0; i < before->cut.rest->inputs.n; i++)
		data[i] = &route->flag;
}

/* Follows both sides of every branch, by expanding alone. */
struct explorer {
	struct xnnd_stages *stages;
	const struct xnnd_model *model;
	struct xnnd_stage *found[MAX_ROUTES]; /* by route */
	size_t n_nodes;
	bool is_open; /* there are stages that it has not found */
	const struct xnnd_stage *end, *failure;
};

static void give_up(struct explorer *e, const char *place, const char *reason)
{
	e->is_open = true;
	snprintf(e->stages->not_realtime, sizeof(e->stages->not_realtime), "%.150s%s%s", place, *place ? ": " : "",
		 reason);
}

static int add_route(struct explorer *e, const struct xnnd_route *route, const struct xnnd_stage_request *request,
		     struct xnnd_error *err)
{
	struct xnnd_stages *stages = e->stages;
	uint64_t key = xnnd_cut_next_key(&request->before->cut, request->data);
	struct xnnd_graph *graph = NULL;

	for (uint32_t i = 1; i < stages->n_routes; i++)
		if (e->found[i]->key == key)
			return 0;
	if (stages->n_routes == MAX_ROUTES || e->n_nodes > MAX_EXPLORED_NODES) {
		give_up(e, "", "its branches and loops lead to too many different sizes to plan ahead");
		return 0;
	}

	int rc = expand_stage(stages, request, &stages->options, &e->found[stages->n_routes], &graph, err);

	if (rc)
		return rc;
	stages->routes[stages->n_routes++] = *route;
	e->n_nodes += request->before->cut.rest->n_nodes + (graph ? graph->n_nodes : 0);
	xnnd_graph_free(graph);
	return 0;
}

static int follow(struct explorer *e, struct xnnd_route route, struct xnnd_error *err)
{
	const struct xnnd_stage *before = e->found[route.from];
	const void **data = calloc(before->cut.rest->inputs.n + 1, sizeof(*data));

	if (!data)
		return xnnd_error_no_memory(err);
	xnnd_route_decide(&route, before, data);

	int rc = add_route(e, &route, &(struct xnnd_stage_request){ .before = before, .data = data }, err);

	free(data);
	return rc;
}

static bool end_alike(const struct xnnd_cut *a, const struct xnnd_cut *b)
{
	for (uint32_t k = 0; k < a->rest->outputs.n; k++)
		if (result_of(a, k)->dtype != result_of(b, k)->dtype ||
		    !xnnd_shape_equal(&result_of(a, k)->shape, &result_of(b, k)->shape))
			return false;
	return true;
}

/* How many more bytes a stage passes on than the first. */
static double growth_at(const struct explorer *e, uint32_t index)
{
	const struct xnnd_graph *rest = e->found[index]->cut.rest;
	const struct xnnd_graph *first = e->stages->first.cut.rest;

	return bytes_of_values(rest, &rest->inputs) - bytes_of_values(first, &first->inputs);
}

static int visit(struct explorer *e, uint32_t index, struct xnnd_error *err)
{
	struct xnnd_stages *stages = e->stages;
	const struct xnnd_stage *stage = e->found[index];

	if (stage->failure) {
		e->failure = stage;
		if (stage->code == -ENOTSUP)
			snprintf(stages->unsupported, sizeof(stages->unsupported), "%s", stage->failure);
		return 0;
	}
	if (stage->cut.unbounded)
		snprintf(stages->not_realtime, sizeof(stages->not_realtime), "%.150s: only the data ends this loop",
			 stage->cut.unbounded);
	if (stage->cut.asker) {
		give_up(e, stage->cut.asker, "a size follows from the data, and is planned for during the run");
		return 0;
	}
	if (xnnd_cut_is_last(&stage->cut)) {
		stages->sized_late |= e->end && !end_alike(&e->end->cut, &stage->cut);
		e->end = stage;
		return 0;
	}
	if (growth_at(e, index) > MAX_EXPLORED_GROWTH) {
		give_up(e, "", "its branches and loops lead to sizes too large to plan ahead");
		return 0;
	}

	int rc = follow(e, (struct xnnd_route){ index, false }, err);

	return rc ? rc : follow(e, (struct xnnd_route){ index, true }, err);
}

static void describe_outputs(const struct explorer *e)
{
	struct xnnd_stages *stages = e->stages;

	stages->sized_late |= e->is_open || !e->end;
	for (uint32_t k = 0; k < e->model->info.n_outputs; k++) {
		const struct xnnd_port *port = &e->model->outputs[k];

		if (stages->sized_late)
			stages->outputs[k] = (struct xnnd_tensor){ port->dtype, port->shape, NULL };
		else
			stages->outputs[k] = (struct xnnd_tensor){ result_of(&e->end->cut, k)->dtype,
								   result_of(&e->end->cut, k)->shape, NULL };
	}
}

static int explore(struct xnnd_stages *stages, const struct xnnd_model *model, struct xnnd_error *err)
{
	struct explorer e = { .stages = stages, .model = model, .found = { &stages->first } };
	int rc = 0;

	stages->n_routes = 1;
	for (uint32_t i = 0; !rc && !e.is_open && i < stages->n_routes; i++)
		rc = visit(&e, i, err);
	if (!rc && !e.is_open && !e.end && e.failure)
		rc = xnnd_error_set(err, e.failure->code, "%s", e.failure->failure);
	if (!rc)
		describe_outputs(&e);
	for (uint32_t i = 1; i < stages->n_routes; i++)
		free_stage(e.found[i]);
	if (e.is_open)
		stages->n_routes = 0;
	return rc;
}

int xnnd_stages_new(const struct xnnd_model *model, const struct xnnd_build_options *options, struct xnnd_cut *cut,
		    struct xnnd_stages **out, struct xnnd_error *err)
{
	struct xnnd_stages *stages = calloc(1, sizeof(*stages));

	if (!stages) {
		xnnd_graph_free(cut->rest);
		return xnnd_error_no_memory(err);
	}

	struct xnnd_region *region = &cut->rest->region;

	pthread_mutex_init(&stages->lock, NULL);
	stages->first.cut = *cut;
	stages->options = *options;
	stages->routes = xnnd_region_alloc(region, MAX_ROUTES, sizeof(*stages->routes));
	stages->outputs = xnnd_region_alloc(region, model->info.n_outputs, sizeof(*stages->outputs));

	int rc = stages->routes && stages->outputs ? explore(stages, model, err) : xnnd_error_no_memory(err);
	uint32_t n_recent = XNND_MAX(stages->n_routes, N_RECENT);

	stages->options.checkpoint = NULL;
	stages->recent = xnnd_region_alloc(region, n_recent, sizeof(*stages->recent));
	stages->n_recent = stages->recent ? n_recent : 0;
	if (!rc && !stages->recent)
		rc = xnnd_error_no_memory(err);
	if (rc)
		xnnd_stages_free(stages);
	else
		*out = stages;
	return rc;
}

/* They lie after the rest of a stream's state, and are written once the last stage has succeeded. */
static int place_late_states(struct xnnd_stages *stages, struct xnnd_plan *plan)
{
	const struct xnnd_cut *cut = &stages->first.cut;
	struct xnnd_region *region = &plan->graph->region;
	struct xnnd_state_part *parts = xnnd_region_alloc(region, plan->n_tensors + cut->n_late_states, sizeof(*parts));

	stages->late_offsets = xnnd_region_alloc(region, cut->n_late_states, sizeof(*stages->late_offsets));
	if (!parts || !stages->late_offsets)
		return -ENOMEM;
	plan->tensors = memcpy(parts, plan->tensors, plan->n_tensors * sizeof(*parts));
	for (uint32_t i = 0; i < cut->n_late_states; i++) {
		const struct xnnd_value *initial = cut->late_states[i].initial;
		struct xnnd_state_part *part = &parts[plan->n_tensors++];

		part->offset = plan->info.state_bytes;
		part->bytes = xnnd_tensor_bytes(initial->dtype, &initial->shape);
		part->initial = initial->data;
		stages->late_offsets[i] = part->offset;
		plan->info.state_bytes += XNND_ROUND_UP(part->bytes, XNND_CACHE_LINE);
	}
	return 0;
}

int xnnd_stages_describe(struct xnnd_stages *stages, struct xnnd_plan *plan)
{
	struct xnnd_plan_info *info = &plan->info;

	stages->first.plan = plan;
	info->is_staged = true;
	info->sized_late = stages->sized_late;
	info->outputs = stages->outputs;
	info->not_realtime = stages->not_realtime[0] ? stages->not_realtime : NULL;
	info->unsupported_branch = stages->unsupported[0] ? stages->unsupported : NULL;
	info->own_bytes += sizeof(*stages) + cut_bytes(&stages->first.cut);
	return place_late_states(stages, plan);
}

void xnnd_stages_free(struct xnnd_stages *stages)
{
	if (!stages)
		return;
	for (uint32_t i = 0; i < stages->n_recent; i++)
		xnnd_stage_unref(stages->recent[i]);
	pthread_mutex_destroy(&stages->lock);
	xnnd_graph_free(stages->first.cut.rest);
	free(stages);
}

size_t xnnd_plan_staged_bytes(const struct xnnd_plan *plan)
{
	return plan->stages ? plan->stages->bytes : 0;
}
