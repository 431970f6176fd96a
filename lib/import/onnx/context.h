/* context.h: what the parts of the ONNX importer share while they read a file. Failure is sticky. */
#pragma once

#include "lib/import/import.h"
#include "lib/import/onnx/operator.h"
#include "lib/import/onnx/schema.pb-c.h"

struct onnx_context {
	const struct xnnd_import *import;
	struct xnnd_program *program;
	struct xnnd_region scratch; /* decoded messages and names, freed after the import */
	struct xnnd_error *err;
	int status;
	const char *label;	      /* of the node being read */
	OnnxPb__Function **functions; /* sorted */
	size_t n_functions;
	unsigned depth;
	uint32_t n_nodes;
	uint64_t work;
};

/* A name in a graph or a function. Until it has a value, it waits for a stored tensor or a node to be read. */
struct onnx_symbol {
	struct onnx_symbol *next;
	const char *name;
	uint32_t value;
	struct onnx_traits traits;
	const OnnxPb__Tensor *dense;
	const OnnxPb__Sparse *sparse;
	struct onnx_pending *producer;
};

struct onnx_capture {
	struct onnx_capture *next;
	const struct onnx_symbol *outer;
};

/* A use of a local function: the attributes that its body may refer to. */
struct onnx_arguments {
	OnnxPb__Attribute **attributes;
	size_t n;
};

struct onnx_scope {
	struct onnx_context *context;
	struct xnnd_graph *graph;
	struct onnx_scope *outer; /* whose names a branch or a loop's body may capture */
	OnnxPb__Opset **opsets;
	size_t n_opsets;
	const struct onnx_arguments *arguments; /* NULL outside a function */
	struct onnx_symbol **buckets;
	size_t n_buckets;
	struct onnx_capture *captures; /* the latest first; they are the graph's last inputs */
	uint32_t n_captures;
};

/* context.c */

/* Keeps the first failure. Returns false. */
bool onnx_fail(struct onnx_context *context, int code, const char *format, ...) XNND_PRINTF(3, 4);
bool onnx_ok(const struct onnx_context *context);
/* Zeroed memory, for the time of the import or of the program. NULL after a failure. */
void *onnx_scratch(struct onnx_context *context, size_t count, size_t size);
void *onnx_keep(struct onnx_context *context, const void *data, size_t count, size_t size);
const char *onnx_keep_text(struct onnx_context *context, const char *text);
/* Counts bytes handled, so that a small file cannot ask for endless work. */
bool onnx_spend(struct onnx_context *context, uint64_t bytes);

static inline const char *onnx_or_empty(const char *text)
{
	return text ? text : "";
}

/* message.c */

/* Decodes one level of a message into scratch memory. NULL after a failure. */
void *onnx_unpack(struct onnx_context *context, const ProtobufCMessageDescriptor *type, struct xnnd_bytes bytes);
/* Where in the file a bytes field of such a message is. An absent one is empty. */
struct xnnd_bytes onnx_span(ProtobufCBinaryData field);
#define ONNX_UNPACK(context, type, field) onnx_unpack(context, &onnx_pb__##type##__descriptor, onnx_span(field))

/* tensor.c */

/* Gives @symbol the value of its dense or sparse tensor, or refuses the tensor. */
void onnx_load_symbol(struct onnx_scope *scope, struct onnx_symbol *symbol);
/* A stored constant that lives as long as the program; NULL if it is refused or corrupt. */
const struct xnnd_value *onnx_load_attribute(struct onnx_scope *scope, const OnnxPb__Tensor *tensor);

/* scope.c */

/* Sizes the table for about @n_names. */
bool onnx_scope_init(struct onnx_scope *scope, size_t n_names);
struct onnx_symbol *onnx_scope_find(const struct onnx_scope *scope, const char *name);
/* Borrows @name. NULL, and a failure, if the scope has it already. */
struct onnx_symbol *onnx_scope_define(struct onnx_scope *scope, const char *name);
/* The symbol with its value, loaded or captured if need be. NULL after a failure. */
const struct onnx_symbol *onnx_scope_resolve(struct onnx_scope *scope, const char *name);

/* graph.c */

/* Also makes the scope's table. A tensor is loaded when it is first used. */
void onnx_read_initializers(struct onnx_scope *scope, const OnnxPb__Graph *graph);
void onnx_read_nodes(struct onnx_scope *scope, const ProtobufCBinaryData *nodes, size_t n_nodes);
/* Reads one node out of turn, after those that it needs. */
void onnx_read_pending(struct onnx_scope *scope, struct onnx_pending *first);
/* Reads a branch or a loop's body, whose inputs have the traits of @node's. Returns what it captures. */
const struct onnx_capture *onnx_read_body(struct onnx_scope *outer, ProtobufCBinaryData bytes,
					  const struct onnx_node *node, struct onnx_body *body);

/* metadata.c */

void onnx_read_metadata(struct onnx_context *context, const OnnxPb__Model *model);

/* function.c */

void onnx_read_functions(struct onnx_context *context, const OnnxPb__Model *model);
const OnnxPb__Function *onnx_find_function(const struct onnx_context *context, const OnnxPb__Node *node);
/* Reads the function's body in the place of @node. */
void onnx_call_function(struct onnx_scope *caller, const OnnxPb__Function *function, const OnnxPb__Node *node,
			const struct onnx_arguments *given);

/* attribute.c */

/* Decodes attributes, and replaces references with the function's arguments. */
struct onnx_arguments onnx_unpack_attributes(struct onnx_scope *scope, const ProtobufCBinaryData *fields, size_t n);
const OnnxPb__Attribute *onnx_find_argument(const struct onnx_arguments *arguments, const char *name);
/* Converts all but graphs into @node's attributes, in order, and refuses what its operator does not list. */
struct onnx_attribute *onnx_read_attributes(struct onnx_scope *scope, const struct onnx_arguments *given,
					    const char *title, struct onnx_node *node);

/* node.c */

void onnx_read_node(struct onnx_scope *scope, const OnnxPb__Node *node);
