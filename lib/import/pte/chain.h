/* chain.h: a list of instructions while it is read. instructions.c reads the calls, and jumps.c what jumps spell. */
#pragma once

#include "lib/import/pte/values.h"

struct xnnd_pte_chain {
	struct xnnd_pte *pte;
	struct xnnd_pte_values *values;
	struct xnnd_fb_vector instructions, operators, delegates;
	uint32_t *loop_jumps; /* for each instruction that starts a loop, the one that jumps back; else 0 */
	unsigned depth;
};

enum xnnd_pte_instruction_kind {
	PTE_KERNEL_CALL = 1,
	PTE_DELEGATE_CALL,
	PTE_MOVE,
	PTE_JUMP_IF_FALSE,
	PTE_FREE
};

struct xnnd_pte_instruction {
	enum xnnd_pte_instruction_kind kind;
	int32_t first; /* an operator, a delegate, or the value that is moved or tested */
	struct xnnd_fb_table table;
};

/* As in "aten::add.out". */
struct xnnd_pte_name {
	char text[160];
};

/* instructions.c */
struct xnnd_pte_instruction xnnd_pte_instruction_at(const struct xnnd_pte_chain *chain, uint32_t at);
struct xnnd_pte_name xnnd_pte_operator_name(const struct xnnd_pte_chain *chain,
					    const struct xnnd_pte_instruction *call);
void xnnd_pte_set_label(struct xnnd_pte *pte, uint32_t at, const char *name);
void xnnd_pte_import_range(struct xnnd_pte_chain *chain, uint32_t begin, uint32_t end);

/* jumps.c */
/* Fills loop_jumps, unless the import fails. */
void xnnd_pte_find_loops(struct xnnd_pte_chain *chain);
/* Each reads what starts at @at and stays before @end, and returns the instruction to go on with. */
uint32_t xnnd_pte_import_branches(struct xnnd_pte_chain *chain, uint32_t at, uint32_t end);
uint32_t xnnd_pte_import_loop(struct xnnd_pte_chain *chain, uint32_t at, uint32_t end);
