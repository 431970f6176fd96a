#include "daemon/models/version.h"

#include <limits.h>
#include <stdlib.h>
#include <string.h>

#include "daemon/base/log.h"
#include "daemon/models/inputs.h"
#include "daemon/models/stream-shapes.h"
#include "lib/runtime/trial.h"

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
		return share(&version->resources->global_workspace, true);
	case XNND_SHARING_PER_WORKER:
		return share(&version->resources->worker_workspaces[worker], false);
	default:
		xnnd_workspace_new(false, &own);
		return own;
	}
}

static struct xnnd_run_queue *add_run_queue(struct xnnd_version *version)
{
	struct xnnd_resources *resources = version->resources;
	struct xnnd_dispatcher *dispatcher = &resources->workers->dispatcher;
	struct xnnd_trylock **lock =
		version->sharing == XNND_SHARING_GLOBAL ? &resources->global_lock : &version->file->lock;

	if (!xnnd_sharing_locks(version->sharing))
		return xnnd_dispatcher_add_queue(dispatcher, NULL, version->first_worker, version->n_replicas);
	if (!*lock)
		*lock = xnnd_dispatcher_add_lock(dispatcher);
	return *lock ? xnnd_dispatcher_add_queue(dispatcher, *lock, 0, dispatcher->n_workers) : NULL;
}

/* Pools are made here, on the loop, because their threads would inherit the loader's low priority. */
static int add_replicas(struct xnnd_version *version)
{
	struct xnnd_resources *resources = version->resources;
	unsigned n_workers = resources->workers->count;
	unsigned n_threads = version->config->options.threads;
	unsigned count = version->config->instances;

	if (xnnd_sharing_locks(version->sharing)) {
		count = 1;
	} else if (count && count < n_workers) {
		version->first_worker = resources->next_worker;
		resources->next_worker = (resources->next_worker + count) % n_workers;
	} else {
		count = n_workers;
	}
	version->replicas = calloc(count, sizeof(*version->replicas));
	if (!version->replicas)
		return -ENOMEM;
	version->n_replicas = count;
	for (unsigned i = 0; i < count; i++) {
		struct xnnd_replica *replica = &version->replicas[i];

		replica->workspace = choose_workspace(version, (version->first_worker + i) % n_workers);
		if (!replica->workspace)
			return -ENOMEM;

		int r = n_threads > 1 ? xnnd_threads_new(n_threads, &replica->threads) : 0;

		if (r < 0)
			return r;
	}
	return 0;
}

int xnnd_version_new(struct xnnd_model_config *config, enum xnnd_sharing sharing, const char *path,
		     struct xnnd_file *file, struct xnnd_stats *stats, struct xnnd_version **out,
		     struct xnnd_error *err)
{
	struct xnnd_resources *resources = file->resources;
	struct xnnd_version *version = malloc(sizeof(*version));
	struct xnnd_run_queue *run_queue = NULL;

	if (!version)
		return xnnd_error_no_memory(err);
	*version = (struct xnnd_version){
		.resources = resources,
		.config = xnnd_model_config_ref(config),
		.sharing = sharing,
		.path = strdup(path),
		.file = xnnd_file_ref(file),
		.stats = xnnd_stats_ref(stats),
		.refs = 1,
	};
	arc4random_buf(&version->serial, sizeof(version->serial));
	version->serial = (version->serial & INT64_MAX) | 1;
	xnnd_dlist_init(&version->retiring);
	xnnd_plans_init(&version->plans, resources->plan_cache, config);

	int r = version->path ? add_replicas(version) : -ENOMEM;

	if (r == 0)
		run_queue = add_run_queue(version);
	if (!run_queue) {
		xnnd_version_unref(version);
		if (r != -EAGAIN)
			return xnnd_error_no_memory(err);
		return xnnd_error_set(err, -ENOSPC,
				      "cannot start %u threads for each of its instances: lower \"threads\" or "
				      "\"instances\", or raise the limit on tasks (TasksMax, RLIMIT_NPROC)",
				      config->options.threads);
	}
	run_queue->group = xnnd_version_work_kind(version).group;
	xnnd_queue_init(&version->queue, &resources->workers->dispatcher, &resources->loop->inbox, run_queue);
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

	if (version->realtime)
		xnnd_realtime_stop(version->realtime);
	free(version->realtime);
	xnnd_workspace_unref(version->realtime_replica.workspace);
	xnnd_plans_fini(&version->plans);
	for (unsigned i = 0; i < version->n_replicas; i++) {
		xnnd_workspace_unref(version->replicas[i].workspace);
		xnnd_threads_unref(version->replicas[i].threads);
	}
	if (version->decoder)
		xnnd_budget_refund(version->resources->budget, xnnd_decoder_info(version->decoder)->own_bytes);
	if (version->model) {
		xnnd_model_unref(version->model);
		xnnd_decoder_free(version->decoder);
		xnnd_file_account(version->file);
	}
	xnnd_labels_fini(&version->labels);
	xnnd_model_config_unref(version->config);
	free(version->replicas);
	free(version->not_realtime);
	free(version->path);
}

static void disposed(struct xnnd_task *task)
{
	free(XNND_CONTAINER(task, struct xnnd_version, disposal));
}

static void on_plans_closed(struct xnnd_waiter *waiter)
{
	struct xnnd_version *version = XNND_CONTAINER(waiter, struct xnnd_version, plans_closed);

	xnnd_stats_unref(version->stats);
	version->disposal = (struct xnnd_task){ .run = dispose, .done = disposed };
	xnnd_task_submit(version->resources->disposer, &version->disposal);
	xnnd_file_unref(version->file); /* its disposal queues behind the version's */
}

void xnnd_version_unref(struct xnnd_version *version)
{
	if (!version || --version->refs)
		return;
	xnnd_queue_fini(&version->queue);
	version->plans_closed.notify = on_plans_closed;
	xnnd_plans_close(&version->plans, &version->plans_closed);
}

int xnnd_version_start_realtime(struct xnnd_version *version, struct xnnd_error *err)
{
	return xnnd_realtime_start(version->realtime, version->config, &version->resources->loop->inbox, err);
}

const struct xnnd_replica *xnnd_version_replica(const struct xnnd_version *version, unsigned worker)
{
	unsigned n_workers = version->resources->workers->count;
	unsigned index =
		xnnd_sharing_locks(version->sharing) ? 0 : (worker + n_workers - version->first_worker) % n_workers;

	return index < version->n_replicas ? &version->replicas[index] : NULL;
}

static int prepare_shape_set(struct xnnd_version *version, const struct xnnd_shape_set *set, struct xnnd_error *err)
{
	struct xnnd_tensor *inputs = calloc(xnnd_model_info(version->model)->n_inputs + 1, sizeof(*inputs));

	if (!inputs)
		return xnnd_error_no_memory(err);

	int r = xnnd_inputs_from_shapes(version->model, set, false, inputs, err);

	if (r == 0)
		r = xnnd_plans_prepare(&version->plans, &(struct xnnd_plan_request){ .inputs = inputs }, err);
	free(inputs);
	return r;
}

static int prepare_shapes(struct xnnd_version *version, struct xnnd_error *err)
{
	const struct xnnd_model_config *config = version->config;
	const struct xnnd_model_info *info = xnnd_model_info(version->model);
	int r = 0;

	if (config->is_lazy && xnnd_inputs_are_open(version->model))
		return 0;
	if (info->has_default_shape && !(config->strict_shapes && config->n_shapes)) {
		r = xnnd_plans_prepare(&version->plans, &(struct xnnd_plan_request){ 0 }, err);
		/* A batch of 1 was our guess, and others may work. */
		if (r == -EINVAL && xnnd_inputs_are_open(version->model))
			r = 0;
	}
	for (size_t i = 0; i < config->n_shapes && r == 0; i++) {
		r = prepare_shape_set(version, &config->shapes[i], err);
		if (r < 0)
			xnnd_error_prefix(err, r, "\"shapes\", entry %zu", i + 1);
	}
	if (r == 0 && config->strict_shapes && !version->plans.n_prepared &&
	    !xnnd_model_info(version->model)->audio_block)
		return xnnd_error_set(err, -EINVAL,
				      "\"strict_shapes\" needs \"shapes\", since the model's own are open");
	return r;
}

/* The plan for a stream that gives no shapes, if there can be such a stream. */
static int prepare_stream(struct xnnd_version *version, struct xnnd_error *err)
{
	const struct xnnd_model_info *info = xnnd_model_info(version->model);
	struct xnnd_tensor *inputs = calloc(info->n_inputs + 1, sizeof(*inputs));
	struct xnnd_plan_request request = { .inputs = inputs, .stream = true };
	int r = 0;

	if (!inputs)
		return xnnd_error_no_memory(err);

	bool is_allowed = xnnd_stream_shapes_complete(version->model, version->config, inputs, NULL) == 0;

	if (is_allowed && (info->has_default_shape || xnnd_stream_shapes_are_known(info, inputs)))
		r = xnnd_plans_prepare(&version->plans, &request, err);
	free(inputs);

	const struct xnnd_plan_info *planned = xnnd_plans_example(&version->plans, true);

	if (planned && !xnnd_stream_shapes_may_be_fixed(info))
		r = xnnd_stream_shapes_check(version->model, version->config, planned, err);
	return r < 0 ? xnnd_error_prefix(err, r, "as a stream") : 0;
}

static int prepare_realtime(struct xnnd_version *version, struct xnnd_error *err)
{
	version->realtime = aligned_alloc(alignof(struct xnnd_realtime), sizeof(*version->realtime));
	if (!version->realtime)
		return xnnd_error_no_memory(err);
	*version->realtime = (struct xnnd_realtime){ 0 };
	if (xnnd_workspace_new(false, &version->realtime_replica.workspace) < 0)
		return xnnd_error_no_memory(err);
	return xnnd_realtime_check(&version->config->realtime, err);
}

static int import(struct xnnd_version *version, struct xnnd_error *err)
{
	int r = xnnd_model_new(version->file->source, &version->config->options, &version->model, err);

	if (r < 0)
		return r;
	version->plans.maker = (struct xnnd_plan_maker){
		.resources = version->resources,
		.file = version->file,
		.model = version->model,
		.stats = version->stats,
		.replicas = version->replicas,
		.n_replicas = version->n_replicas,
		.is_lazy = version->config->is_lazy,
		.imported_bytes = xnnd_source_bytes(version->file->source),
	};
	r = xnnd_budget_check(version->resources->budget, xnnd_file_growth(version->file), "the model", err);
	xnnd_file_account(version->file);
	return r;
}

static int make_decoder(void *context, size_t max_bytes, struct xnnd_checkpoint *checkpoint, struct xnnd_error *err)
{
	struct xnnd_version *version = context;
	struct xnnd_decoder_limits limits = { max_bytes, checkpoint };

	return xnnd_decoder_new(version->model, version->config->decoder.context, &limits, &version->decoder, err);
}

/* From here on, clients see the ports of a step, and not those of the file. */
static int prepare_decoder(struct xnnd_version *version, struct xnnd_error *err)
{
	struct xnnd_budget *budget = version->resources->budget;
	int r = xnnd_plan_maker_run(&version->plans.maker, &(struct xnnd_planning_order){ make_decoder, version, NULL },
				    err);

	if (r < 0)
		return xnnd_error_prefix(err, r, "as a decoder");

	const struct xnnd_decoder_info *info = xnnd_decoder_info(version->decoder);

	xnnd_model_unref(version->model);
	version->model = xnnd_model_ref(xnnd_decoder_interface(version->decoder));
	version->plans.maker.model = version->model;
	if (info->obstacle)
		xnnd_log(LOG_WARNING, "model \"%s\": its cache is not kept in place, so it is slow: %s",
			 version->config->name, info->obstacle);
	xnnd_budget_charge(budget, info->own_bytes);
	xnnd_file_account(version->file);
	return xnnd_budget_check(budget, 0, "the decoder", err);
}

static int note_not_realtime(struct xnnd_version *version, struct xnnd_error *err)
{
	struct xnnd_error reason;

	if (version->config->is_lazy)
		xnnd_error_set(&reason, 0, "a client loaded it, so a worker allocates when it first runs it");
	else if (!xnnd_model_is_not_realtime(version->model, &reason))
		return 0;
	version->not_realtime = strdup(reason.message);
	return version->not_realtime ? 0 : xnnd_error_no_memory(err);
}

int xnnd_version_load(struct xnnd_version *version, struct xnnd_error *err)
{
	const struct xnnd_model_config *config = version->config;
	char buffer[PATH_MAX];
	const char *labels_path = xnnd_source_locate(version->file->source, config->labels_path, buffer);
	int r = import(version, err);

	if (r == 0)
		r = xnnd_labels_read(&version->labels, labels_path, xnnd_model_info(version->model), err);
	if (r == 0)
		r = config->decoder.enabled ? prepare_decoder(version, err) : prepare_shapes(version, err);
	if (r == 0 && (config->realtime.enabled || xnnd_model_info(version->model)->audio_block))
		r = prepare_stream(version, err);
	if (r == 0 && config->realtime.enabled)
		r = prepare_realtime(version, err);
	if (r == 0 && !config->decoder.enabled)
		r = note_not_realtime(version, err);
	if (r == 0 && !config->decoder.enabled && version->resources->tries_models)
		r = xnnd_model_try(version->model, err);
	if (r == 0)
		xnnd_source_trim(version->file->source);
	version->hash = xnnd_source_hash(version->file->source);
	return r;
}

struct xnnd_port xnnd_version_output(const struct xnnd_version *version, uint32_t index)
{
	const struct xnnd_model_info *info = xnnd_model_info(version->model);
	const struct xnnd_plan_info *plan = xnnd_plans_example(&version->plans, false);
	struct xnnd_port port = info->outputs[index];

	if (version->plans.output_dtypes[index] != XNND_DTYPE_NONE)
		port.dtype = version->plans.output_dtypes[index];
	if (plan && info->has_default_shape && !xnnd_inputs_are_open(version->model))
		port.shape = plan->outputs[index].shape;
	return port;
}
