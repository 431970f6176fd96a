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

static void print_plan(const struct xnnd_study *study)
{
	const struct xnnd_plan_info *plan = xnnd_plan_info(study->plan);
	uint32_t n_nodes[2] = { 0 };

	printf("\nSteps\n");
	for (uint32_t i = 0; i < plan->n_steps; i++) {
		const struct xnnd_step_info *step = xnnd_plan_step(study->plan, i);

		n_nodes[step->delegated]++;
		printf("  %5u  %-7s  ", i, step->delegated ? "XNNPACK" : "kernel");
		xnnd_study_print(step->text);
		putchar('\n');
	}
	printf("\nNodes:    %u in XNNPACK, %u in xnnd's own kernels\n", n_nodes[true], n_nodes[false]);
	printf("Weights:  %s, with the file\n", xnnd_size_text(xnnd_source_bytes(study->source)).text);
	printf("Scratch:  %s\n", xnnd_size_text(plan->scratch_bytes).text);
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

int xnnd_inspect(struct xnnd_study *study, struct xnnd_error *err)
{
	int r = xnnd_study_import(study, true, err);

	if (r < 0)
		return r;

	const struct xnnd_model_info *info = xnnd_model_info(study->model);

	r = info->unsupported ? xnnd_error_set(err, -ENOTSUP, "%s", info->unsupported) : xnnd_study_plan(study, err);
	print_model(study);
	if (r == 0) {
		print_plan(study);
	} else if (r == -ENOTSUP) {
		printf("\nUnsupported\n  ");
		xnnd_study_print(err->message);
		putchar('\n');
	} else if (r == -EAGAIN || (r == -EINVAL && !study->shapes && xnnd_inputs_are_open(study->model))) {
		printf("\nNo steps are shown%s: ",
		       r == -EAGAIN ? "" : "; give shapes as NAME=1x3x224x224. With open dimensions at 1");
		xnnd_study_print(err->message);
		putchar('\n');
		return 0;
	}
	return r;
}
