/* job-run.h: a job's time on a worker. */
#pragma once

#include "daemon/serve/job.h"

#define XNND_TIMED_OUT_TEXT "timed out before it could run"

/*
 * Thread: @worker. RT-safe if the model is, and its instance exists. Runs the claimed job, and gives it back to the
 * loop with its code: -EAGAIN if other runs hold the memory that it needs.
 */
void xnnd_job_run(const struct xnnd_claim *claim, struct xnnd_worker *worker, uint64_t now_ns);
