/* scope.h: the importer's state while it reads subgraphs into graphs. Functions return 0 or -errno. */
#pragma once

#include "lib/import/import.h"
#include "lib/import/tflite/operator.h"

/* A resource variable or a variable tensor. Its values are the main graph's. */
struct tfl_variable {
	struct tfl_variable *next;
	const char *container, *name; /* NULL for a variable tensor */
	uint32_t initial, current;
	const struct xnnd_node *first_read; /* if it is read before it is assigned */
};

struct tfl_model {
	struct xnnd_bytes file;
	struct xnnd_fb fb;
	struct xnnd_fb_vector codes, subgraphs, buffers;
	struct xnnd_program *program;
	struct xnnd_error *err;
	struct tfl_variable *variables;
	uint64_t budget; /* tables can be shared and subgraphs repeated, so the file's size does not bound the work */
};

/* What a tensor's number stands for at present. */
struct tfl_slot {
	const struct tfl_tensor *tensor;
	uint32_t value;
	struct tfl_variable *variable;
};

/* One reading of a subgraph. */
struct tfl_scope {
	struct tfl_model *model;
	struct xnnd_graph *graph;
	uint32_t subgraph;
	struct xnnd_fb_vector tensors, inputs, outputs, operators;
	struct tfl_slot *slots;
	unsigned depth;
	bool initialises; /* it runs once, before the first inference */
};

/* An operator that is being read. An absent operand has a slot of its own, without a type. */
struct tfl_step {
	struct tfl_node *node;
	struct tfl_slot **inputs, **outputs;
	uint8_t *uses;
	const char *label;
	struct xnnd_fb_table options;
	struct xnnd_bytes custom_options;
	struct xnnd_fb_vector intermediates; /* numbers of tensors that only give the scales of inner results */
};

/* scope.c */
int xnnd_tfl_malformed(struct tfl_model *model, const char *format, ...) XNND_PRINTF(2, 3);
/* Counts work, in about the time that it takes to read a byte. */
int xnnd_tfl_spend(struct tfl_model *model, uint64_t work);
/* Zeroed memory that lives as long as the program; NULL if memory is out. */
void *xnnd_tfl_alloc(struct tfl_model *model, size_t count, size_t size);
/* The caller has set the model and the graph, and ends @scope either way. */
int xnnd_tfl_scope_init(struct tfl_scope *scope, int64_t subgraph);
void xnnd_tfl_scope_fini(struct tfl_scope *scope);
/* The slot of the tensor whose number is element @index of @numbers. */
int xnnd_tfl_slot(struct tfl_scope *scope, struct xnnd_fb_vector numbers, uint32_t index, struct tfl_slot **out);
/* The value that a slot has now. */
int xnnd_tfl_get(struct tfl_scope *scope, struct tfl_slot *slot, uint32_t *value);
void xnnd_tfl_set(struct tfl_scope *scope, struct tfl_slot *slot, uint32_t value);
/* Gives a slot a new value of its declared type, and returns that. */
uint32_t xnnd_tfl_define(struct tfl_scope *scope, struct tfl_slot *slot);
/* Reads the subgraph as the whole of the scope's graph. */
int xnnd_tfl_read_graph(struct tfl_scope *scope);

/* step.c */
int xnnd_tfl_read_operators(struct tfl_scope *scope);
/* Adds the step's node. With @links, the inputs of those nodes follow its own. */
int xnnd_tfl_add_node(struct tfl_scope *scope, struct tfl_step *step);
int xnnd_tfl_add_linked_node(struct tfl_scope *scope, struct tfl_step *step, const struct xnnd_node *const *links,
			     uint32_t n_links);
/* Lists "<operator> <what>" as unsupported, and gives the step's outputs values so that reading can go on. */
int xnnd_tfl_refuse(struct tfl_scope *scope, struct tfl_step *step, const char *what);

/* metadata.c: gives the program the settings that the model's @entries of metadata have for @subgraph. */
int xnnd_tfl_read_metadata(struct tfl_model *model, struct xnnd_fb_vector entries, uint32_t subgraph);

/* tensor.c, sparse.c */
/* The contents of buffer number @index. */
int xnnd_tfl_find_bytes(struct tfl_model *model, uint32_t index, struct xnnd_bytes *out);
int xnnd_tfl_read_tensor(struct tfl_scope *scope, uint32_t number, const struct tfl_tensor **out);
/* Fills @dense, which is zeroed, from the stored @values. */
int xnnd_tfl_densify(struct tfl_model *model, struct xnnd_fb_table sparsity, const struct tfl_tensor *tensor,
		     struct xnnd_bytes values, uint8_t *dense);

/* variables.c */
int xnnd_tfl_add_variable_tensor(struct tfl_scope *scope, struct tfl_slot *slot);
uint32_t xnnd_tfl_read_variable(struct tfl_scope *scope, struct tfl_variable *variable);
void xnnd_tfl_assign_variable(struct tfl_scope *scope, struct tfl_variable *variable, uint32_t value);
/* After the last operator: each variable that is read and then assigned becomes a state. */
void xnnd_tfl_keep_variables(struct tfl_model *model);
