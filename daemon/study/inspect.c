#include <inttypes.h>
#include <stdio.h>

#include "daemon/models/inputs.h"
#include "daemon/study/study.h"
#include "lib/base/text.h"

static void print_ports(const char *title, const struct xnnd_port *ports, uint32_t count,
			const struct xnnd_tensor *planned)
{
	printf("\n%s\n", title);
	for (uint32_t i = 0; i < count; i++) {
		const struct xnnd_port *port = &ports[i];

		printf("  %2u  ", i);
		xnnd_study_print(port->name);
		if (port->alias) {
			printf(" or ");
			xnnd_study_print(port->alias);
		}
		printf("  %s%s", xnnd_dtype_name(planned ? planned[i].dtype : port->dtype),
		       xnnd_shape_text(&port->shape).text);
		if (planned && !xnnd_shape_equal(&planned[i].shape, &port->shape))
			printf(", planned as %s", xnnd_shape_text(&planned[i].shape).text);
		if (port->scale != 0)
			printf(", scale %g, zero point %" PRId32, port->scale, port->zero_point);
		if (port->role != XNND_ROLE_FREE)
			printf(", %s", xnnd_role_name(port->role));
		printf("%s\n", port->steers ? ", steers a shape or a branch" : "");
	}
}

static void print_model(const struct xnnd_study *study)
{
	const struct xnnd_model_info *info =
		xnnd_model_info(study->decoder ? xnnd_decoder_interface(study->decoder) : study->model);
	const struct xnnd_plan_info *plan = study->plan && !study->decoder ? xnnd_plan_info(study->plan) : NULL;

	printf("%s: %s, version %016" PRIx64, study->config->path, info->format, xnnd_source_hash(study->source));
	if (info->method) {
		printf(", method ");
		xnnd_study_print(info->method);
	}
	printf("%s\n", info->stateful ? ", stateful" : "");
	print_ports("Inputs", info->inputs, info->n_inputs, plan ? plan->inputs : NULL);
	print_ports("Outputs", info->outputs, info->n_outputs, plan ? plan->outputs : NULL);
	printf("\nOperators\n");
	for (uint32_t i = 0; i < info->n_operators; i++) {
		printf("  %5u  ", info->operators[i].count);
		xnnd_study_print(info->operators[i].name);
		putchar('\n');
	}
}

static void print_steps(const struct xnnd_plan *plan, uint32_t first, uint32_t n_nodes[2])
{
	for (uint32_t i = 0; i < xnnd_plan_info(plan)->n_steps; i++) {
		const struct xnnd_step_info *step = xnnd_plan_step(plan, i);

		n_nodes[step->delegated]++;
		printf("  %5u  %-7s  ", first + i, step->delegated ? "XNNPACK" : "kernel");
		xnnd_study_print(step->text);
		putchar('\n');
	}
}

static void print_note(const char *title, const char *text)
{
	printf("%s", title);
	xnnd_study_print(text);
	putchar('\n');
}

static void print_plan(const struct xnnd_study *study)
{
	const struct xnnd_plan_info *plan = xnnd_plan_info(study->plan);
	size_t scratch_bytes = plan->scratch_bytes;
	uint32_t n_nodes[2] = { 0 };

	printf("\nSteps%s\n", plan->is_staged ? ", as made-up inputs take them" : "");
	if (!plan->is_staged)
		print_steps(study->plan, 0, n_nodes);
	for (uint32_t i = 0; i < study->stages.count; i++) {
		const struct xnnd_study_stage *stage = &study->stages.all[i];

		xnnd_study_print_stage(study, i);
		print_steps(stage->plan, stage->first_step, n_nodes);
		scratch_bytes = XNND_MAX(scratch_bytes, xnnd_plan_info(stage->plan)->scratch_bytes);
	}
	if (study->stages.has_more)
		printf("  More stages follow\n");
	printf("\nNodes:    %u in XNNPACK, %u in xnnd's own kernels\n", n_nodes[true], n_nodes[false]);
	printf("Weights:  %s, with the file\n", xnnd_size_text(xnnd_source_bytes(study->source)).text);
	printf("Scratch:  %s\n", xnnd_size_text(scratch_bytes).text);
	if (plan->not_realtime)
		print_note("Not real-time safe: ", plan->not_realtime);
	if (study->decoder)
		printf("Cache:    in place, %s for each of up to %u tokens\n",
		       xnnd_size_text(xnnd_decoder_info(study->decoder)->token_bytes).text,
		       xnnd_decoder_info(study->decoder)->context);
	if (plan->stream)
		printf("State:    %s per stream\n", xnnd_size_text(plan->state_bytes).text);
	if (plan->incremental || plan->whole_window)
		printf("Window:   %s%s\n", plan->incremental ? "incremental" : "computed whole: ",
		       plan->incremental ? "" : plan->whole_window);
}

static int show_plan(struct xnnd_study *study, struct xnnd_error *err)
{
	const struct xnnd_plan_info *plan = xnnd_plan_info(study->plan);
	int r = plan->is_staged ? xnnd_study_find_stages(study, err) : 0;

	print_plan(study);
	if (plan->unsupported_branch)
		return xnnd_error_set(err, -ENOTSUP, "%s", plan->unsupported_branch);
	if (r != -EDOM && r != -ENOSPC)
		return r;
	print_note("\nThe later stages are not shown, as ", err->message);
	return 0;
}

int xnnd_inspect(struct xnnd_study *study, struct xnnd_error *err)
{
	int r = xnnd_study_import(study, true, err);

	if (r < 0)
		return r;

	const struct xnnd_model_info *info = xnnd_model_info(study->model);

	r = info->unsupported ? xnnd_error_set(err, -ENOTSUP, "%s", info->unsupported) : xnnd_study_plan(study, err);
	print_model(study);
	if (r == 0) {
		r = show_plan(study, err);
	} else if (r == -EAGAIN) {
		print_note("\nNo steps are shown: ", err->message);
		r = 0;
	} else if (r == -EINVAL && !study->shapes && xnnd_inputs_are_open(study->model)) {
		print_note("\nNo steps are shown; give shapes as NAME=1x3x224x224. With open dimensions at 1: ",
			   err->message);
		r = xnnd_model_try(study->model, err);
	}
	if (r == -ENOTSUP)
		print_note("\nUnsupported\n  ", err->message);
	return r;
}
