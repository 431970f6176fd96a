/* plans.h: finding or making a version's plans, for requests and streams alike. */
#pragma once

#include "daemon/models/plan-cache.h"

/* Somebody who wants a plan. All of it is borrowed until done(), or until it is withdrawn. */
struct xnnd_plan_wait {
	struct xnnd_fair_item item;
	struct xnnd_plan_request request; /* its inputs and `stream` */
	/* With a @code of 0, the waiter uses @cached until xnnd_plans_release(). Otherwise it may add to @err. */
	void (*done)(struct xnnd_plan_wait *wait, struct xnnd_cached_plan *cached, int code, struct xnnd_error *err);
};

struct xnnd_plan_queue {
	struct xnnd_fair_queue waits;
	struct xnnd_planning *planning; /* what the planner is making for the first of them, or NULL */
};

/* The loader owns it until the version serves, and then the loop. */
struct xnnd_plans {
	struct xnnd_plan_maker maker; /* set it before the first plan */
	const struct xnnd_model_config *config;
	struct xnnd_plan_cache *cache;
	struct xnnd_plan_set set;
	struct xnnd_checkpoint *load_checkpoint; /* for preparing; may be NULL */
	unsigned n_prepared;			 /* for requests */
	/* As the first plan for requests has them; XNND_DTYPE_NONE before that. */
	uint8_t output_dtypes[XNND_MAX_PORTS];
	/* Apart, so that no stream's opening waits behind the shapes of requests. */
	struct xnnd_plan_queue requests, streams;

	/* private */
	unsigned n_busy;
	struct xnnd_waiter *closed;
};

void xnnd_plans_init(struct xnnd_plans *plans, struct xnnd_plan_cache *cache, const struct xnnd_model_config *config);
/* Thread: loop. Tells @closed, now or later, when the planner is done with @plans. Nobody may wait for or use one. */
void xnnd_plans_close(struct xnnd_plans *plans, struct xnnd_waiter *closed);
/* Slow. */
void xnnd_plans_fini(struct xnnd_plans *plans);
/* Thread: loader. Adds a plan that is never evicted, unless it is there already. */
int xnnd_plans_prepare(struct xnnd_plans *plans, const struct xnnd_plan_request *request, struct xnnd_error *err);

/* The rest is for the loop. */

/* Calls wait->done(), now or later. */
void xnnd_plans_find(struct xnnd_plans *plans, struct xnnd_plan_wait *wait);
/* @wait gives up. */
void xnnd_plans_withdraw(struct xnnd_plans *plans, struct xnnd_plan_wait *wait);
void xnnd_plans_release(struct xnnd_plans *plans, struct xnnd_cached_plan *cached);
/* Of those for requests. */
unsigned xnnd_plans_count(const struct xnnd_plans *plans);
/* The first prepared plan for streams, or for requests; or NULL. */
const struct xnnd_plan_info *xnnd_plans_example(const struct xnnd_plans *plans, bool stream);
