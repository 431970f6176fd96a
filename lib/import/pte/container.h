/* container.h: where a .pte file keeps its bytes: segments, named data, and the .ptd files beside it. */
#pragma once

#include "lib/import/flatbuffer.h"
#include "lib/import/import.h"

/* The fields of the schema's Program. */
enum {
	PTE_PROGRAM_VERSION,
	PTE_PROGRAM_METHODS,
	PTE_PROGRAM_INLINE_CONSTANTS,
	PTE_PROGRAM_INLINE_PAYLOADS,
	PTE_PROGRAM_SEGMENTS,
	PTE_PROGRAM_CONSTANT_SEGMENT,
	PTE_PROGRAM_MUTABLE_SEGMENTS,
	PTE_PROGRAM_NAMED_DATA,
};

/* A program being imported. Failure is sticky, and what fails returns no bytes. */
struct xnnd_pte {
	const struct xnnd_import *import;
	struct xnnd_program *program;
	struct xnnd_fb_table root;
	const char *label; /* of the instruction being read, or NULL */

	/* private */
	struct xnnd_error *err;
	int status;
	uint64_t budget;
	struct xnnd_region scratch;
	struct xnnd_pte_store *stores; /* the program itself, then the .ptd files opened so far */
};

void xnnd_pte_init(struct xnnd_pte *pte, const struct xnnd_import *import, struct xnnd_program *program,
		   struct xnnd_error *err);
/* Returns the first failure, or 0. */
int xnnd_pte_finish(struct xnnd_pte *pte);

bool xnnd_pte_ok(struct xnnd_pte *pte);

/* Something is unsupported, so only the ports and the rest of that list still matter. */
static inline bool xnnd_pte_is_refused(const struct xnnd_pte *pte)
{
	return pte->program->unsupported.message[0];
}

/* Keeps the first failure. */
void xnnd_pte_fail(struct xnnd_pte *pte, int code, const char *format, ...) XNND_PRINTF(3, 4);
#define xnnd_pte_corrupt(pte, ...) xnnd_pte_fail(pte, -EBADMSG, __VA_ARGS__)
/* Accounts for @n items. Tables may be shared, so a small file could otherwise ask for any amount of work. */
bool xnnd_pte_spend(struct xnnd_pte *pte, uint64_t n);

/* Zeroed memory that lasts as long as the graph, or as the import. After NULL, the import has failed. */
void *xnnd_pte_keep(struct xnnd_pte *pte, size_t count, size_t size);
void *xnnd_pte_scratch(struct xnnd_pte *pte, size_t count, size_t size);

struct xnnd_bytes xnnd_pte_slice(struct xnnd_pte *pte, struct xnnd_bytes bytes, uint64_t offset, uint64_t size);
struct xnnd_bytes xnnd_pte_segment(struct xnnd_pte *pte, uint64_t index);
/* The bytes in the first field of table @index of @buffers. */
struct xnnd_bytes xnnd_pte_inline_data(struct xnnd_fb_vector buffers, uint64_t index);
/* From entry @index of a SubsegmentOffsets table to the end of its segment. */
struct xnnd_bytes xnnd_pte_subsegment(struct xnnd_pte *pte, struct xnnd_fb_table offsets, uint64_t index);
/* Looks in the program, then in the .ptd files. There are exactly @size bytes. */
struct xnnd_bytes xnnd_pte_named_data(struct xnnd_pte *pte, const char *key, uint64_t size);

/* A constant of the graph that borrows the start of @bytes. @shape need not be valid. */
uint32_t xnnd_pte_constant(struct xnnd_pte *pte, enum xnnd_dtype dtype, const struct xnnd_shape *shape,
			   struct xnnd_bytes bytes);
/* A scalar constant of the graph. Copies @element. */
uint32_t xnnd_pte_scalar(struct xnnd_pte *pte, enum xnnd_dtype dtype, const void *element);
/* Adds a node with one output, which it returns. Copies @size bytes of @params. */
uint32_t xnnd_pte_node(struct xnnd_pte *pte, const struct xnnd_op *op, const void *params, size_t size,
		       const uint32_t *in, uint32_t n_in);
