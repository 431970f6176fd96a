/* pipeline-private.h: a pipeline's graph while it is being made. */
#pragma once

#include "lib/import/file-settings.h"
#include "lib/runtime/pipeline-nodes.h"

/* A value of the graph, and its twin. */
struct xnnd_wire {
	uint32_t real, silent;
};

struct xnnd_assembler {
	struct xnnd_source *source;
	const struct xnnd_model_options *options;
	struct xnnd_error *err;
	struct xnnd_program program;
	struct xnnd_file_settings *settings;
	struct xnnd_model **models; /* by stage; NULL for a built-in one */
	struct xnnd_audio_options audio;
	int time_axis;

	/* The pipeline's inputs. The first is the one that runs through the stages. */
	struct xnnd_port *inputs;
	struct xnnd_wire *input_wires;
	uint32_t n_inputs;

	/* After the stages so far */
	const char *label;
	struct xnnd_pipeline_flow flow;
	struct xnnd_port *results;
	struct xnnd_wire *wires; /* of the results */
	uint32_t n_results;
	struct xnnd_wire spectrum, model_input;
	bool remembers, slides;
};

/* Zeroed, and lives as long as the graph. NULL if memory is out, which the graph's status then says. */
void *xnnd_assembler_alloc(struct xnnd_assembler *a, size_t count, size_t size);
/* Adds a node with @params, and its twin. */
void xnnd_assembler_add_node(struct xnnd_assembler *a, const struct xnnd_op *op, struct xnnd_pipeline_node params,
			     const struct xnnd_wire *in, uint32_t n_in, struct xnnd_wire *out, uint32_t n_out);
/* The same for one input and one output. */
struct xnnd_wire xnnd_assembler_add_step(struct xnnd_assembler *a, const struct xnnd_op *op,
					 struct xnnd_pipeline_node params, struct xnnd_wire in);
/* A new input of the pipeline. @time_axis is -1 unless it is the signal. */
struct xnnd_wire xnnd_assembler_add_input(struct xnnd_assembler *a, const struct xnnd_port *port, int time_axis);

/* For the file at stage @index: the position of the input that takes the last stage's result, or -EINVAL. */
int xnnd_assembler_find_chained_input(const struct xnnd_assembler *a, size_t index);
int xnnd_assembler_add_file(struct xnnd_assembler *a, size_t index);
