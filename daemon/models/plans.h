/* plans.h: a version's plans, for requests and streams alike: the prepared ones, and a bounded cache of others. */
#pragma once

#include "daemon/models/cached-plan.h"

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
	struct xnnd_dlist prepared;
	struct xnnd_dlist cached;      /* the least recently used first */
	unsigned n_prepared, n_cached; /* of requests' plans; those of streams last as long as their streams */
	/* Apart, so that no stream's opening waits behind the shapes of requests. */
	struct xnnd_plan_queue requests, streams;

	/* private */
	unsigned n_busy;
	struct xnnd_waiter *closed;
};

void xnnd_plans_init(struct xnnd_plans *plans, const struct xnnd_model_config *config);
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
/* The first prepared plan for streams, or for requests, else the oldest cached one; or NULL. */
const struct xnnd_plan_info *xnnd_plans_example(const struct xnnd_plans *plans, bool stream);
