/* type.h: what a program declares of a tensor, and the nodes that hold a value to it. */
#pragma once

#include "lib/graph/builder.h"
#include "lib/import/pte/container.h"

/* The fields of the schema's Tensor. */
enum {
	PTE_TENSOR_DTYPE,
	PTE_TENSOR_STORAGE_OFFSET,
	PTE_TENSOR_SIZES,
	PTE_TENSOR_DIM_ORDER,
	PTE_TENSOR_REQUIRES_GRAD,
	PTE_TENSOR_DATA_INDEX,
	PTE_TENSOR_ALLOCATION,
	PTE_TENSOR_LAYOUT,
	PTE_TENSOR_DYNAMISM,
	PTE_TENSOR_EXTRA,
};

enum xnnd_pte_dynamism {
	PTE_STATIC,
	PTE_BOUNDED,
	PTE_UNBOUNDED
};

/* A zeroed one with a dtype is a scalar's. */
struct xnnd_pte_type {
	enum xnnd_dtype dtype;
	enum xnnd_pte_dynamism dynamism;
	struct xnnd_shape shape;      /* logical; the bounds if it is dynamic */
	uint8_t order[XNND_MAX_RANK]; /* the axes as they lie in memory, outermost first */
	bool is_number;		      /* not a tensor; if an instruction makes it, that decides its type */
	bool is_complex;	      /* then it is floats, and the shape and order end in an axis of 2 */
};

/* What is unsupported or corrupt is reported, and reads as a float32 scalar. */
struct xnnd_pte_type xnnd_pte_type_of(struct xnnd_pte *pte, struct xnnd_fb_table tensor);
/* A new value of the graph, with open dimensions where @type is dynamic. */
uint32_t xnnd_pte_declare(struct xnnd_pte *pte, const struct xnnd_pte_type *type);
/* The same for what an instruction makes. */
uint32_t xnnd_pte_declare_result(struct xnnd_pte *pte, const struct xnnd_pte_type *type);
struct xnnd_shape xnnd_pte_memory_shape(const struct xnnd_pte_type *type);

/* These add a node. Values of the graph are in logical order; memory order is for delegates and stored data. */
uint32_t xnnd_pte_to_memory_order(struct xnnd_pte *pte, uint32_t value, const struct xnnd_pte_type *type);
uint32_t xnnd_pte_from_memory_order(struct xnnd_pte *pte, uint32_t value, const struct xnnd_pte_type *type);
uint32_t xnnd_pte_view_as(struct xnnd_pte *pte, uint32_t value, const struct xnnd_pte_type *type);
uint32_t xnnd_pte_zeros(struct xnnd_pte *pte, const struct xnnd_pte_type *type);
/* Refuses to plan for an input beyond its bounds: the exporter has proved nothing about those. */
uint32_t xnnd_pte_check_bounds(struct xnnd_pte *pte, uint32_t value, const struct xnnd_pte_type *type);

/*
 * Casts a result to @type, and fails unless it has the shape that the exporter found. If @value is pending, @type must
 * live as long as the model.
 */
uint32_t xnnd_pte_conform(struct xnnd_builder *b, uint32_t value, const struct xnnd_pte_type *type);
