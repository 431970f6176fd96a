/* service.h: what a front end is handed. Thread: loop. */
#pragma once

#include "daemon/models/models.h"
#include "daemon/serve/job.h"
#include "daemon/serve/mapping.h"
#include "daemon/serve/stream.h"

struct xnnd_service {
	struct xnnd_loop *loop;
	struct xnnd_models *models;
	struct xnnd_accounts accounts;
	struct xnnd_jobs jobs;
	struct xnnd_mappings mappings;
	struct xnnd_streams streams;

	/* private */
	struct xnnd_waiter models_changed;
};

/* Borrows @models. Returns 0 or -errno. */
int xnnd_service_init(struct xnnd_service *service, struct xnnd_models *models);
/* Once the loop has drained. A zeroed service may be finished too. */
void xnnd_service_fini(struct xnnd_service *service);
