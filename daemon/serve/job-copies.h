/*
 * job-copies.h: a job's private copies of tensors that lie in memory which its client can change. An index or a size
 * must not change between its check and its use.
 */
#pragma once

#include "daemon/serve/job.h"

/* Thread: loop. Once the job has its plan. Fails as xnnd_buffer_new() does, and may be called again. */
int xnnd_job_make_copies(struct xnnd_job *job, struct xnnd_error *err);
/* Thread: worker. RT-safe. Before the run, after which job->output_data is complete; and after it. */
void xnnd_job_copy_in(struct xnnd_job *job);
void xnnd_job_copy_out(const struct xnnd_job *job);
