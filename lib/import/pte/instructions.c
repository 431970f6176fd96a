#include "lib/import/pte/instructions.h"

#include <stdio.h>

#include "lib/import/pte/aten.h"
#include "lib/import/pte/chain.h"
#include "lib/import/pte/kernel-call.h"
#include "lib/import/pte/payload.h"

static const struct {
	const char *id, *name;
} backends[] = {
	{ "ArmBackend", "Arm Ethos-U" },    { "CoreMLBackend", "Core ML" },   { "CudaBackend", "CUDA" },
	{ "EthosUBackend", "Arm Ethos-U" }, { "MPSBackend", "Apple MPS" },    { "NeuropilotBackend", "MediaTek" },
	{ "OpenvinoBackend", "OpenVINO" },  { "QnnBackend", "Qualcomm QNN" }, { "VulkanBackend", "Vulkan" },
	{ "cadence::", "Cadence" },	    { "cortex_m::", "Cortex-M" },
};

static const char *backend_name(const char *id)
{
	for (size_t i = 0; i < XNND_COUNT(backends); i++)
		if (strncmp(id, backends[i].id, strlen(backends[i].id)) == 0)
			return backends[i].name;
	return NULL;
}

static void refuse_backend(struct xnnd_pte *pte, const char *name)
{
	xnnd_program_refuse(pte->program,
			    "the %.100s backend (export again with partitioner=[XnnpackPartitioner()], or with none)",
			    name);
}

static void skip_results(struct xnnd_pte_values *values, struct xnnd_pte_slot *slot)
{
	if (slot->kind == PTE_TENSOR && !slot->value) {
		struct xnnd_pte_type type = xnnd_pte_slot_type(values, slot);

		xnnd_pte_write(slot, xnnd_pte_declare(values->pte, &type));
	}
}

/* Stands in for a call that is not supported: whatever among @args has no value yet counts as its result. */
static void skip_call(struct xnnd_pte_values *values, struct xnnd_fb_vector args)
{
	for (uint32_t i = 0; i < args.n && xnnd_pte_spend(values->pte, 1); i++) {
		struct xnnd_pte_slot *slot = xnnd_pte_slot(values, xnnd_fb_i32_at(args, i));

		skip_results(values, slot);
		if (slot->kind != PTE_TENSOR_LIST)
			continue;

		struct xnnd_fb_vector items = xnnd_fb_vector(slot->table, 0, sizeof(int32_t));

		for (uint32_t k = 0; k < items.n && xnnd_pte_spend(values->pte, 1); k++)
			skip_results(values, xnnd_pte_slot(values, xnnd_fb_i32_at(items, k)));
	}
}

void xnnd_pte_set_label(struct xnnd_pte *pte, uint32_t at, const char *name)
{
	pte->label = xnnd_region_printf(&pte->program->graph->region, "instruction %u (%.100s)", at, name);
	if (!pte->label)
		xnnd_pte_fail(pte, -ENOMEM, "out of memory");
}

struct xnnd_pte_name xnnd_pte_operator_name(const struct xnnd_pte_chain *chain, const struct xnnd_pte_instruction *call)
{
	struct xnnd_fb_table entry = xnnd_fb_table_at(chain->operators, (uint32_t)call->first);
	const char *overload = xnnd_fb_text(entry, 1);
	struct xnnd_pte_name name;

	snprintf(name.text, sizeof(name.text), "%.100s%s%.50s", xnnd_fb_text(entry, 0), *overload ? "." : "", overload);
	return name;
}

static void import_kernel_call(struct xnnd_pte_chain *chain, uint32_t at, const struct xnnd_pte_instruction *call)
{
	struct xnnd_fb_vector args = xnnd_fb_vector(call->table, 1, sizeof(int32_t));
	struct xnnd_pte_name full_name = xnnd_pte_operator_name(chain, call);
	const char *name = full_name.text;

	xnnd_pte_set_label(chain->pte, at, name);
	xnnd_program_count(chain->pte->program, name);
	if (xnnd_pte_import_kernel_call(chain->values, name, args))
		return;
	if (backend_name(name))
		refuse_backend(chain->pte, backend_name(name));
	else
		xnnd_program_refuse(chain->pte->program, "%s%s", name,
				    xnnd_aten_find(name, false) ? " with these arguments" : "");
	skip_call(chain->values, args);
}

static struct xnnd_bytes find_payload(struct xnnd_pte *pte, struct xnnd_fb_table reference)
{
	uint32_t index = xnnd_fb_u32(reference, 1, 0);

	if (xnnd_fb_u8(reference, 0, 0))
		return xnnd_pte_segment(pte, index);
	return xnnd_pte_inline_data(xnnd_fb_vector(pte->root, PTE_PROGRAM_INLINE_PAYLOADS, XNND_FB_OFFSET), index);
}

static void import_delegate_call(struct xnnd_pte_chain *chain, uint32_t at, const struct xnnd_pte_instruction *call)
{
	struct xnnd_fb_table delegate = xnnd_fb_table_at(chain->delegates, (uint32_t)call->first);
	struct xnnd_fb_vector args = xnnd_fb_vector(call->table, 1, sizeof(int32_t));
	const char *id = xnnd_fb_text(delegate, 0);

	xnnd_pte_set_label(chain->pte, at, id);
	if (strcmp(id, "XnnpackBackend") != 0)
		refuse_backend(chain->pte, backend_name(id) ? backend_name(id) : id);
	else
		xnnd_pte_import_payload(chain->values, find_payload(chain->pte, xnnd_fb_table(delegate, 1)), args);
	if (xnnd_pte_is_refused(chain->pte))
		skip_call(chain->values, args);
}

struct xnnd_pte_instruction xnnd_pte_instruction_at(const struct xnnd_pte_chain *chain, uint32_t at)
{
	struct xnnd_fb_table entry = xnnd_fb_table_at(chain->instructions, at), table = xnnd_fb_table(entry, 1);

	return (struct xnnd_pte_instruction){ xnnd_fb_u8(entry, 0, 0), xnnd_fb_i32(table, 0, 0), table };
}

void xnnd_pte_import_range(struct xnnd_pte_chain *chain, uint32_t begin, uint32_t end)
{
	struct xnnd_pte_values *values = chain->values;

	for (uint32_t at = begin, next; at < end && xnnd_pte_spend(chain->pte, 1); at = next) {
		struct xnnd_pte_instruction instruction = xnnd_pte_instruction_at(chain, at);

		next = at + 1;
		if (chain->loop_jumps[at])
			next = xnnd_pte_import_loop(chain, at, end);
		else if (instruction.kind == PTE_KERNEL_CALL)
			import_kernel_call(chain, at, &instruction);
		else if (instruction.kind == PTE_DELEGATE_CALL)
			import_delegate_call(chain, at, &instruction);
		else if (instruction.kind == PTE_MOVE)
			xnnd_pte_write(xnnd_pte_slot(values, xnnd_fb_i32(instruction.table, 1, 0)),
				       xnnd_pte_read(values, xnnd_pte_slot(values, instruction.first)));
		else if (instruction.kind == PTE_JUMP_IF_FALSE)
			next = xnnd_pte_import_branches(chain, at, end);
		else if (instruction.kind != PTE_FREE)
			xnnd_program_refuse(chain->pte->program, "instructions of kind %d", instruction.kind);
		chain->pte->label = NULL;
	}
}

void xnnd_pte_import_instructions(struct xnnd_pte_values *values, struct xnnd_fb_table method)
{
	struct xnnd_fb_vector chains = xnnd_fb_vector(method, PTE_METHOD_CHAINS, XNND_FB_OFFSET);
	struct xnnd_pte_chain chain = {
		.pte = values->pte,
		.values = values,
		.operators = xnnd_fb_vector(method, PTE_METHOD_OPERATORS, XNND_FB_OFFSET),
		.delegates = xnnd_fb_vector(method, PTE_METHOD_DELEGATES, XNND_FB_OFFSET),
	};

	for (uint32_t i = 0; i < chains.n && xnnd_pte_spend(chain.pte, 1); i++) {
		chain.instructions = xnnd_fb_vector(xnnd_fb_table_at(chains, i), 2, XNND_FB_OFFSET);
		xnnd_pte_find_loops(&chain);
		xnnd_pte_import_range(&chain, 0, chain.instructions.n);
	}
}
