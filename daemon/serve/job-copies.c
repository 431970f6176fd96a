#include "daemon/serve/job-copies.h"

#include <string.h>

#include "daemon/serve/buffer.h"
#include "lib/base/index-types.h"

static size_t bytes_of(const struct xnnd_tensor *tensor)
{
	return xnnd_tensor_bytes(tensor->dtype, &tensor->shape);
}

/* Hands out the parts of a buffer, or only adds their sizes up. */
struct parts {
	uint8_t *data;
	size_t size;
};

static void *take_part(struct parts *parts, const struct xnnd_tensor *tensor)
{
	size_t offset = parts->size;

	parts->size += XNND_ROUND_UP(bytes_of(tensor), XNND_CACHE_LINE);
	return parts->data ? parts->data + offset : NULL;
}

/* A later stage may read what an earlier one has counted, so stages get a copy of every input. */
static size_t lay_out(struct xnnd_job *job, struct parts parts)
{
	const struct xnnd_model_info *model = xnnd_model_info(job->version->model);
	const struct xnnd_plan_info *plan = xnnd_plan_info(job->plan->plan);

	for (uint32_t i = 0; job->shares_inputs && i < model->n_inputs; i++) {
		const struct xnnd_tensor *input = &job->inputs[i];
		bool is_guarded = plan->is_staged || model->inputs[i].steers || xnnd_dtype_could_be_index(input->dtype);
		const void *copy = input->data && is_guarded ? take_part(&parts, input) : NULL;

		if (copy)
			job->input_data[i] = copy;
	}
	for (uint32_t k = 0; job->may_share_outputs && !plan->sized_late && k < model->n_outputs; k++)
		if (plan->is_staged || xnnd_dtype_could_be_index(plan->outputs[k].dtype))
			job->output_data[k] = take_part(&parts, &plan->outputs[k]);
	return parts.size;
}

int xnnd_job_make_copies(struct xnnd_job *job, struct xnnd_error *err)
{
	size_t size = job->copies ? 0 : lay_out(job, (struct parts){ 0 });

	if (!size)
		return 0;

	int r = xnnd_buffer_new(job->peer, size, &job->copies, err);

	if (r == 0)
		lay_out(job, (struct parts){ .data = job->copies->data });
	return r;
}

void xnnd_job_copy_in(struct xnnd_job *job)
{
	const struct xnnd_model_info *model = xnnd_model_info(job->version->model);

	for (uint32_t i = 0; i < model->n_inputs; i++)
		if (job->input_data[i] != job->inputs[i].data)
			memcpy((void *)job->input_data[i], job->inputs[i].data, bytes_of(&job->inputs[i]));
	for (uint32_t k = 0; k < model->n_outputs; k++)
		if (!job->output_data[k])
			job->output_data[k] = job->outputs[k];
}

void xnnd_job_copy_out(const struct xnnd_job *job)
{
	const struct xnnd_tensor *planned = xnnd_plan_info(job->plan->plan)->outputs;
	uint32_t n_outputs = xnnd_model_info(job->version->model)->n_outputs;

	for (uint32_t k = 0; k < n_outputs; k++)
		if (job->outputs[k] && job->outputs[k] != job->output_data[k])
			memcpy(job->outputs[k], job->output_data[k], bytes_of(&planned[k]));
}
