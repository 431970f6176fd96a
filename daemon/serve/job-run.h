/* job-run.h: a job's time on a worker. */
#pragma once

#include "daemon/serve/job.h"

/* Thread: @worker. RT-safe if the model is. Runs the claimed job, and gives it back to the loop. */
void xnnd_job_run(const struct xnnd_claim *claim, struct xnnd_worker *worker, uint64_t now_ns);
