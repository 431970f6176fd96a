/* model-private.h: a model, as the rest of the runtime sees it. */
#pragma once

#include <stdatomic.h>

#include "lib/graph/builder.h"
#include "lib/import/import.h"
#include "lib/runtime/plan.h"

struct xnnd_model {
	atomic_uint refs;
	struct xnnd_source *source;
	struct xnnd_program program; /* its graph's region holds everything below */
	struct xnnd_model_info info;
	struct xnnd_port *inputs, *outputs;
	int *fed_by; /* for each input, the output that a stream feeds back into it, or -1 */
	uint32_t block, history, n_threads;
	uint32_t n_lost; /* how much shorter than the window a self-padding model's signal comes out */
	bool is_pipeline;
	bool has_window;	      /* a pipeline slides a window over something, as audio history does */
	struct xnnd_model *next_part; /* a pipeline holds a reference on its first file, and each on the next */
	bool has_seed;
	uint64_t seed;
};

/* As xnnd_model_new(), from a graph made in memory. Takes @program's graph, even if it fails. */
int xnnd_model_from_program(struct xnnd_source *source, const struct xnnd_program *program,
			    const struct xnnd_model_options *options, struct xnnd_model **out, struct xnnd_error *err);
/* True if a plan can be made without being told the shape or the value of @input. */
bool xnnd_port_has_default_shape(const struct xnnd_port *input);
/* Gives the ports the roles that @options name. */
int xnnd_model_apply_options(struct xnnd_model *model, const struct xnnd_model_options *options,
			     struct xnnd_error *err);
/*
 * For a model with audio settings that is still being made: the least history, from the one it has, with which it runs
 * and leaves no gaps in a signal. That same one if no other helps.
 */
uint32_t xnnd_model_find_history(struct xnnd_model *model);
/* Lengthens *@history until no new sample is made from the model's own padding. Fails if none is long enough. */
int xnnd_model_cover_padding(struct xnnd_model *model, uint32_t *history, struct xnnd_error *err);

/* Input @index as @request gives it, or else as it defaults. Its data is NULL if there is none. RT-safe. */
struct xnnd_tensor xnnd_model_complete_input(const struct xnnd_model *model, const struct xnnd_plan_request *request,
					     uint32_t index);
/* True if @request is for a stream, and has a value for input @index that may decide its sizes. RT-safe. */
bool xnnd_model_can_pin(const struct xnnd_model *model, const struct xnnd_plan_request *request, uint32_t index);

/* The caller frees both pointers. */
struct xnnd_specialised {
	/* It has the model's inputs, in order, used or not. Without stages, it has the model's outputs too. */
	struct xnnd_graph *graph;
	struct xnnd_stages *stages; /* NULL unless the graph is the first of several */
	bool has_pins;		    /* each input that can be pinned is built in */
};

int xnnd_model_specialise(const struct xnnd_model *model, const struct xnnd_plan_request *request,
			  const struct xnnd_build_options *options, struct xnnd_specialised *out,
			  struct xnnd_error *err);
