/*
 * stages.h: the plans of a model whose sizes or branches follow from its data. The model's plan is the first stage,
 * and the others are made when a run first needs them. staging.h runs them.
 */
#pragma once

#include <pthread.h>

#include "lib/graph/cut.h"
#include "lib/runtime/plan-private.h"

/* Immutable once it is made. */
struct xnnd_stage {
	atomic_uint refs;
	uint64_t key;
	struct xnnd_cut cut;
	struct xnnd_plan *plan;
	/* If the decisions that lead here do not fit the graph: why. There is then no plan. */
	int code;
	char *failure;
	size_t bytes;
	struct xnnd_stages *owner;
};

/* A way to one stage: from the stage that route @from leads to, with its branch decided thus. */
struct xnnd_route {
	uint32_t from;
	uint8_t flag;
};

struct xnnd_stages {
	struct xnnd_stage first; /* its plan owns all this */
	struct xnnd_build_options options;
	/* If only branches decide, a route to each stage there can be, after one that stands for the first. */
	struct xnnd_route *routes;
	uint32_t n_routes;
	struct xnnd_tensor *outputs; /* the model's: as all routes end, or else as the file declares them */
	bool sized_late;
	char not_realtime[256], unsupported[512];
	size_t *late_offsets; /* in a stream's state, for each late state of the first cut */
	atomic_size_t bytes;

	/* The newest stages, for other instances, and so that their packed weights outlive an idle one. */
	pthread_mutex_t lock;
	struct xnnd_stage **recent; /* guarded by lock */
	uint32_t n_recent, next_recent;
};

/* Takes the first @cut, even if it fails, and looks ahead as far as only branches decide. Fails if none can run. */
int xnnd_stages_new(const struct xnnd_model *model, const struct xnnd_build_options *options, struct xnnd_cut *cut,
		    struct xnnd_stages **out, struct xnnd_error *err);
/* Completes the information and the state of @plan, the first stage. Returns 0 or -ENOMEM. */
int xnnd_stages_describe(struct xnnd_stages *stages, struct xnnd_plan *plan);
void xnnd_stages_free(struct xnnd_stages *stages);

static inline bool xnnd_stages_are_settled(const struct xnnd_stages *stages)
{
	return !stages || (!stages->sized_late && !stages->not_realtime[0]);
}

/* How a stage is to be planned. */
struct xnnd_stage_request {
	const struct xnnd_stage *before;
	const void *const *data;	    /* as for xnnd_builder_resume() */
	size_t max_bytes, max_result_bytes; /* as in struct xnnd_run */
	struct xnnd_checkpoint *checkpoint;
};

/* A reference to the stage that follows. Slow. Any thread. */
int xnnd_stages_get(struct xnnd_stages *stages, const struct xnnd_stage_request *request, struct xnnd_stage **out,
		    struct xnnd_error *err);
void xnnd_stage_unref(struct xnnd_stage *stage);
/* Points each entry of @data, which has one for each input of the rest, at the flag of @route. */
void xnnd_route_decide(const struct xnnd_route *route, const struct xnnd_stage *before, const void **data);
