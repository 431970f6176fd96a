/*
 * values.h: a method's table of values, which its instructions read and overwrite. It tracks the value of the graph
 * that each entry holds at the instruction being read.
 */
#pragma once

#include "lib/import/pte/type.h"

/* The fields of the schema's ExecutionPlan. */
enum {
	PTE_METHOD_NAME,
	PTE_METHOD_CONTAINERS,
	PTE_METHOD_VALUES,
	PTE_METHOD_INPUTS,
	PTE_METHOD_OUTPUTS,
	PTE_METHOD_CHAINS,
	PTE_METHOD_OPERATORS,
	PTE_METHOD_DELEGATES,
};

/* As the schema's KernelTypes numbers them. */
enum xnnd_pte_kind {
	PTE_NULL = 1,
	PTE_INT,
	PTE_BOOL,
	PTE_DOUBLE,
	PTE_TENSOR,
	PTE_STRING,
	PTE_INT_LIST,
	PTE_DOUBLE_LIST,
	PTE_BOOL_LIST,
	PTE_TENSOR_LIST,
	PTE_OPTIONAL_TENSOR_LIST,
};

struct xnnd_pte_slot {
	enum xnnd_pte_kind kind;
	struct xnnd_fb_table table;
	uint32_t value;	  /* what was last written to it, or XNND_NO_VALUE */
	uint32_t literal; /* what the file stores for it, once that has been asked for */
	bool was_read;
	struct xnnd_pte_place *place; /* of a tensor that has planned memory */
};

struct xnnd_pte_values {
	struct xnnd_pte *pte;
	struct xnnd_pte_slot *slots, none;
	uint32_t n_slots;
	struct xnnd_pte_place *buffers;
	const struct xnnd_pte_slot
		*loop_turn; /* of the innermost loop being read, whose own slots follow it; or NULL */
};

void xnnd_pte_values_init(struct xnnd_pte_values *values, struct xnnd_pte *pte, struct xnnd_fb_table method);
/* Hands the mutable buffers' last contents on to a stream's next run. */
void xnnd_pte_values_save_buffers(struct xnnd_pte_values *values);

/* An index out of range fails, and gives a null. */
struct xnnd_pte_slot *xnnd_pte_slot(struct xnnd_pte_values *values, int64_t index);
/* Of a tensor or a number. A null is an integer that is only known at run time. */
struct xnnd_pte_type xnnd_pte_slot_type(struct xnnd_pte_values *values, const struct xnnd_pte_slot *slot);
/* The constant that the file stores for a number or a tensor. */
uint32_t xnnd_pte_literal(struct xnnd_pte_values *values, struct xnnd_pte_slot *slot);
uint32_t xnnd_pte_read(struct xnnd_pte_values *values, struct xnnd_pte_slot *slot);
void xnnd_pte_write(struct xnnd_pte_slot *slot, uint32_t value);

static inline bool xnnd_pte_is_number(enum xnnd_pte_kind kind)
{
	return kind == PTE_INT || kind == PTE_BOOL || kind == PTE_DOUBLE;
}
