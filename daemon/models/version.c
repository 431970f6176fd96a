#include "daemon/models/version.h"

#include <stdlib.h>
#include <string.h>

#include "daemon/base/log.h"
#include "daemon/extension.h"
#include "daemon/models/inputs.h"
#include "daemon/text.h"

/* A reference on the workspace at @shared, which is made on first use. */
static struct xnnd_workspace *share(struct xnnd_workspace **shared, bool locked)
{
	if (!*shared && xnnd_workspace_new(locked, shared) < 0)
		return NULL;
	return xnnd_workspace_ref(*shared);
}

/* This is all that a policy is. */
static struct xnnd_workspace *choose_workspace(struct xnnd_version *version, unsigned worker)
{
	struct xnnd_workspace *own = NULL;

	switch (version->sharing) {
	case XNND_SHARING_PER_MODEL:
		return share(&version->file->workspace, true);
	case XNND_SHARING_GLOBAL:
		return share(&version->daemon->global_workspace, true);
	case XNND_SHARING_PER_WORKER:
		return share(&version->daemon->worker_workspaces[worker], false);
	default:
		xnnd_workspace_new(false, &own);
		return own;
	}
}

static struct xnnd_lane *add_lane(struct xnnd_version *version)
{
	struct xnnd_daemon *daemon = version->daemon;
	struct xnnd_gate **gate = version->sharing == XNND_SHARING_GLOBAL ? &daemon->global_gate : &version->file->gate;

	if (!xnnd_sharing_locks(version->sharing))
		return xnnd_board_add_lane(&daemon->board, NULL, version->first_worker, version->n_seats);
	if (!*gate)
		*gate = xnnd_board_add_gate(&daemon->board);
	return *gate ? xnnd_board_add_lane(&daemon->board, *gate, 0, daemon->n_workers) : NULL;
}

/* Pools are made here, on the loop, because their threads would inherit the loader's low priority. */
static int add_seats(struct xnnd_version *version)
{
	struct xnnd_daemon *daemon = version->daemon;
	unsigned count = version->config->instances, n_threads = version->config->options.threads;

	if (xnnd_sharing_locks(version->sharing)) {
		count = 1;
	} else if (count && count < daemon->n_workers) {
		version->first_worker = daemon->next_worker;
		daemon->next_worker = (daemon->next_worker + count) % daemon->n_workers;
	} else {
		count = daemon->n_workers;
	}
	version->seats = calloc(count, sizeof(*version->seats));
	if (!version->seats)
		return -ENOMEM;
	version->n_seats = count;
	for (unsigned i = 0; i < count; i++) {
		struct xnnd_seat *seat = &version->seats[i];

		seat->workspace = choose_workspace(version, (version->first_worker + i) % daemon->n_workers);
		if (!seat->workspace || (n_threads > 1 && xnnd_threads_new(n_threads, &seat->threads) < 0))
			return -ENOMEM;
	}
	return 0;
}

int xnnd_version_new(struct xnnd_daemon *daemon, struct xnnd_model_config *config, enum xnnd_sharing sharing,
		     const char *path, struct xnnd_file *file, struct xnnd_stats *stats, struct xnnd_version **out,
		     struct xnnd_error *err)
{
	struct xnnd_version *version = malloc(sizeof(*version));
	struct xnnd_lane *lane = NULL;

	if (!version)
		return xnnd_error_no_memory(err);
	*version = (struct xnnd_version){
		.daemon = daemon,
		.config = xnnd_model_config_ref(config),
		.sharing = sharing,
		.path = strdup(path),
		.file = xnnd_file_ref(file),
		.stats = xnnd_stats_ref(stats),
		.refs = 1,
	};
	xnnd_chain_init(&version->retiring);
	xnnd_plans_init(&version->plans);
	if (!version->path || add_seats(version) < 0 || !(lane = add_lane(version))) {
		xnnd_version_unref(version);
		return xnnd_error_no_memory(err);
	}
	xnnd_queue_init(&version->queue, daemon, lane);
	*out = version;
	return 0;
}

struct xnnd_version *xnnd_version_ref(struct xnnd_version *version)
{
	version->refs++;
	return version;
}

static void dispose(struct xnnd_task *task)
{
	struct xnnd_version *version = XNND_CONTAINER(task, struct xnnd_version, disposal);

	XNND_FOR_EACH_EXTENSION(extension)
		if (extension->free_version)
			extension->free_version(version);
	xnnd_plans_fini(&version->plans);
	for (unsigned i = 0; i < version->n_seats; i++) {
		xnnd_workspace_unref(version->seats[i].workspace);
		xnnd_threads_unref(version->seats[i].threads);
	}
	if (version->model) {
		xnnd_model_unref(version->model);
		xnnd_file_account(version->file);
	}
	xnnd_labels_fini(&version->labels);
	xnnd_model_config_unref(version->config);
	free(version->seats);
	free(version->path);
}

static void disposed(struct xnnd_task *task)
{
	free(XNND_CONTAINER(task, struct xnnd_version, disposal));
}

void xnnd_version_unref(struct xnnd_version *version)
{
	if (!version || --version->refs)
		return;
	xnnd_queue_fini(&version->queue);
	xnnd_stats_unref(version->stats);
	version->disposal = (struct xnnd_task){ .run = dispose, .done = disposed };
	xnnd_loader_submit(version->daemon->planner, &version->disposal);
	xnnd_file_unref(version->file); /* the planner gets to it after the version */
}

const struct xnnd_seat *xnnd_version_seat(const struct xnnd_version *version, unsigned worker)
{
	unsigned n_workers = version->daemon->board.n_workers;
	unsigned index =
		xnnd_sharing_locks(version->sharing) ? 0 : (worker + n_workers - version->first_worker) % n_workers;

	return index < version->n_seats ? &version->seats[index] : NULL;
}

/* Each seat needs the scratch and XNNPACK's tables. A stream takes only one. */
static int check_plan(struct xnnd_version *version, const struct xnnd_plan_info *plan, size_t limit,
		      struct xnnd_error *err)
{
	unsigned n_copies = plan->stream ? 1 : version->n_seats;
	size_t bytes = plan->scratch_bytes + plan->table_bytes;

	if (bytes > limit / n_copies)
		return xnnd_error_set(
			err, -ENOSPC,
			"%u workers would each need %s of scratch, and the limit for all is %s (plan_bytes)", n_copies,
			xnnd_size_text(bytes).text, xnnd_size_text(limit).text);
	return xnnd_budget_check(&version->daemon->budget, xnnd_file_growth(version->file) + plan->own_bytes,
				 "the plan", err);
}

int xnnd_version_make_plan(struct xnnd_version *version, const struct xnnd_plan_request *request,
			   struct xnnd_plan **out, struct xnnd_error *err)
{
	struct xnnd_budget *budget = &version->daemon->budget;
	struct xnnd_plan_request bounded = *request;
	size_t limit = version->daemon->plan_bytes, room = XNND_MIN(xnnd_budget_room(budget), limit);
	struct xnnd_plan *plan;

	/* The bound covers scratch too, and what the workspace has already is paid for. */
	bounded.max_bytes = XNND_MIN(room + xnnd_workspace_bytes(version->seats[0].workspace) + 1, limit);

	int r = xnnd_plan_new(version->model, &bounded, &plan, err);

	if (r == -ENOSPC && bounded.max_bytes < limit)
		return xnnd_error_prefix(err, r, "only %s of the memory_limit of %s is left", xnnd_size_text(room).text,
					 xnnd_size_text(budget->limit).text);
	if (r < 0)
		return r == -ENOSPC ? xnnd_error_prefix(err, r, "with a plan_bytes of %s", xnnd_size_text(limit).text)
				    : r;
	r = check_plan(version, xnnd_plan_info(plan), limit, err);
	if (r < 0) {
		xnnd_plan_unref(plan);
		return r;
	}
	xnnd_budget_charge(budget, xnnd_plan_info(plan)->own_bytes);
	xnnd_file_account(version->file);
	xnnd_count(&version->stats->plans_made, 1);
	*out = plan;
	return 0;
}

void xnnd_version_drop_plan(struct xnnd_version *version, struct xnnd_plan *plan)
{
	if (!plan)
		return;
	xnnd_budget_refund(&version->daemon->budget, xnnd_plan_info(plan)->own_bytes);
	xnnd_plan_unref(plan);
	xnnd_file_account(version->file);
}

int xnnd_version_make_instance(struct xnnd_version *version, struct xnnd_plan *plan, const struct xnnd_seat *seat,
			       struct xnnd_instance **out, struct xnnd_error *err)
{
	size_t needed = xnnd_plan_info(plan)->scratch_bytes, present = xnnd_workspace_bytes(seat->workspace);
	int r = xnnd_budget_check(&version->daemon->budget, needed - XNND_MIN(present, needed), "a workspace", err);

	return r < 0 ? r : xnnd_instance_new(plan, seat->workspace, seat->threads, out, err);
}

static int prepare_shape_set(struct xnnd_version *version, const struct xnnd_shape_set *set, struct xnnd_error *err)
{
	struct xnnd_tensor *inputs = calloc(xnnd_model_info(version->model)->n_inputs + 1, sizeof(*inputs));
	int r = inputs ? xnnd_inputs_from_shapes(version->model, set, false, inputs, err) : xnnd_error_no_memory(err);
	const struct xnnd_port *lacking = r == 0 ? xnnd_inputs_fill_steering(version->model, inputs) : NULL;

	if (lacking) {
		xnnd_error_set(err, -EINVAL,
			       "the plan depends on the value of input \"%s\"; give that in \"constants\"",
			       lacking->name);
		if (version->config->strict_shapes)
			r = -EINVAL;
		else
			xnnd_log(LOG_WARNING, "model \"%s\": a shape is not prepared: %s", version->config->name,
				 err->message);
	} else if (r == 0) {
		r = xnnd_plans_prepare(version, inputs, err);
	}
	free(inputs);
	return r;
}

static int prepare_shapes(struct xnnd_version *version, struct xnnd_error *err)
{
	const struct xnnd_model_config *config = version->config;
	const struct xnnd_model_info *info = xnnd_model_info(version->model);
	int r = 0;

	if (info->has_default_shape && !(config->strict_shapes && config->n_shapes)) {
		r = xnnd_plans_prepare(version, NULL, err);
		if (r == -EINVAL &&
		    xnnd_inputs_are_open(version->model)) /* a batch of 1 was our guess, and others may work */
			r = 0;
	}
	for (size_t i = 0; i < config->n_shapes && r == 0; i++) {
		r = prepare_shape_set(version, &config->shapes[i], err);
		if (r < 0)
			xnnd_error_prefix(err, r, "\"shapes\", entry %zu", i + 1);
	}
	if (r == 0 && config->strict_shapes && !version->plans.n_prepared && !config->options.audio.block)
		return xnnd_error_set(err, -EINVAL,
				      "\"strict_shapes\" needs \"shapes\", since the model's own are open");
	return r;
}

int xnnd_version_load(struct xnnd_version *version, struct xnnd_error *err)
{
	int r = xnnd_labels_read(&version->labels, version->config->labels_path, err);

	if (r == 0)
		r = xnnd_model_new(version->file->source, &version->config->options, &version->model, err);
	if (r == 0) {
		r = xnnd_budget_check(&version->daemon->budget, xnnd_file_growth(version->file), "the model", err);
		xnnd_file_account(version->file);
	}
	if (r == 0)
		r = prepare_shapes(version, err);
	version->hash = xnnd_source_hash(version->file->source);
	XNND_FOR_EACH_EXTENSION(extension)
		if (r == 0 && extension->check_version)
			r = extension->check_version(version, err);
	return r;
}

struct xnnd_port xnnd_version_output(const struct xnnd_version *version, uint32_t index)
{
	const struct xnnd_model_info *info = xnnd_model_info(version->model);
	const struct xnnd_chain *plans = version->plans.n_prepared ? &version->plans.prepared : &version->plans.cached;
	struct xnnd_port port = info->outputs[index];

	if (xnnd_chain_is_empty(plans))
		return port;

	const struct xnnd_plan *plan = XNND_CONTAINER(plans->next, struct xnnd_cached_plan, link)->plan;
	const struct xnnd_tensor *planned = &xnnd_plan_info(plan)->outputs[index];

	port.dtype = planned->dtype;
	if (info->has_default_shape && !xnnd_inputs_are_open(version->model))
		port.shape = planned->shape;
	return port;
}
