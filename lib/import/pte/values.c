/*
 * We plan memory afresh, but the exporter's plan still carries meaning. A view of a static shape has no instruction:
 * it is a tensor with the address of its base. And memory that is read before anything wrote it is a mutable buffer.
 */
#include "lib/import/pte/values.h"

#include <inttypes.h>
#include <stdlib.h>

enum {
	EXTRA_MUTABLE_SEGMENT,
	EXTRA_NAME,
	EXTRA_IS_EXTERNAL
};

/* An address in the exporter's plan. */
struct xnnd_pte_place {
	uint32_t arena;
	uint64_t offset;
	struct xnnd_pte_slot *first; /* of those that share it; a buffer comes before its views */
	struct xnnd_pte_slot *writer;
	uint32_t state; /* a mutable buffer's contents at the start of a run */
	struct xnnd_pte_place *next_buffer;
};

static int compare_addresses(const struct xnnd_pte_place *a, const struct xnnd_pte_place *b)
{
	if (a->arena != b->arena)
		return a->arena < b->arena ? -1 : 1;
	return (a->offset > b->offset) - (a->offset < b->offset);
}

static int compare_places(const void *left, const void *right)
{
	const struct xnnd_pte_place *a = left, *b = right;
	int order = compare_addresses(a, b);

	return order ? order : (a->first > b->first) - (a->first < b->first);
}

static bool is_empty(struct xnnd_fb_table tensor)
{
	struct xnnd_fb_vector sizes = xnnd_fb_vector(tensor, PTE_TENSOR_SIZES, sizeof(int32_t));

	for (uint32_t i = 0; i < XNND_MIN(sizes.n, XNND_MAX_RANK); i++)
		if (xnnd_fb_i32_at(sizes, i) == 0)
			return true;
	return false;
}

static bool is_external(const struct xnnd_pte_slot *slot)
{
	return xnnd_fb_u8(xnnd_fb_table(slot->table, PTE_TENSOR_EXTRA), EXTRA_IS_EXTERNAL, 0) != 0;
}

static bool is_stored(const struct xnnd_pte_slot *slot)
{
	return xnnd_fb_u32(slot->table, PTE_TENSOR_DATA_INDEX, 0) || is_external(slot);
}

/* With alloc_mutable_buffers off, a buffer has a name instead of an address. */
static bool is_unplanned_buffer(const struct xnnd_pte_slot *slot)
{
	return !is_stored(slot) && xnnd_fb_string(xnnd_fb_table(slot->table, PTE_TENSOR_EXTRA), EXTRA_NAME);
}

static void find_places(struct xnnd_pte_values *values)
{
	struct xnnd_pte_place *places = xnnd_pte_scratch(values->pte, values->n_slots, sizeof(*places));
	size_t n = 0;

	if (!places)
		return;
	for (struct xnnd_pte_slot *slot = values->slots; slot < values->slots + values->n_slots; slot++) {
		if (slot->kind != PTE_TENSOR || is_empty(slot->table))
			continue;

		struct xnnd_fb_table address = xnnd_fb_table(slot->table, PTE_TENSOR_ALLOCATION);

		if (address.pos)
			places[n++] = (struct xnnd_pte_place){
				.arena = xnnd_fb_u32(address, 0, 0),
				.offset = xnnd_fb_u32(address, 1, 0) | (uint64_t)xnnd_fb_u32(address, 2, 0) << 32,
				.first = slot,
			};
		else if (is_unplanned_buffer(slot))
			places[n++] =
				(struct xnnd_pte_place){ UINT32_MAX, (uint64_t)(slot - values->slots), .first = slot };
	}
	qsort(places, n, sizeof(*places), compare_places);
	for (size_t i = 0, shared = 0; i < n; i++) {
		if (compare_addresses(&places[i], &places[shared]))
			shared = i;
		places[i].first->place = &places[shared];
	}
}

void xnnd_pte_values_init(struct xnnd_pte_values *values, struct xnnd_pte *pte, struct xnnd_fb_table method)
{
	struct xnnd_fb_vector table = xnnd_fb_vector(method, PTE_METHOD_VALUES, XNND_FB_OFFSET);

	*values = (struct xnnd_pte_values){ .pte = pte, .none.table.fb = method.fb };
	values->slots = xnnd_pte_scratch(pte, table.n, sizeof(*values->slots));
	if (!values->slots)
		return;
	values->n_slots = table.n;
	for (uint32_t i = 0; i < table.n; i++) {
		struct xnnd_fb_table entry = xnnd_fb_table_at(table, i);

		values->slots[i].kind = xnnd_fb_u8(entry, 0, 0);
		values->slots[i].table = xnnd_fb_table(entry, 1);
	}
	find_places(values);
}

struct xnnd_pte_slot *xnnd_pte_slot(struct xnnd_pte_values *values, int64_t index)
{
	if (index >= 0 && index < values->n_slots)
		return &values->slots[index];
	xnnd_pte_corrupt(values->pte, "there is no value %" PRId64, index);
	values->none.kind = PTE_NULL;
	return &values->none;
}

struct xnnd_pte_type xnnd_pte_slot_type(struct xnnd_pte_values *values, const struct xnnd_pte_slot *slot)
{
	if (slot->kind == PTE_TENSOR)
		return xnnd_pte_type_of(values->pte, slot->table);
	if (slot->kind != PTE_NULL && !xnnd_pte_is_number(slot->kind))
		xnnd_pte_corrupt(values->pte, "a value is neither a tensor nor a number");
	if (slot->kind == PTE_BOOL)
		return (struct xnnd_pte_type){ .dtype = XNND_BOOL, .is_number = true };
	return (struct xnnd_pte_type){ .dtype = slot->kind == PTE_DOUBLE ? XNND_F64 : XNND_I64, .is_number = true };
}

static struct xnnd_bytes stored_bytes(struct xnnd_pte *pte, const struct xnnd_pte_slot *slot, size_t size)
{
	struct xnnd_fb_table extra = xnnd_fb_table(slot->table, PTE_TENSOR_EXTRA);
	struct xnnd_fb_table constants = xnnd_fb_table(pte->root, PTE_PROGRAM_CONSTANT_SEGMENT);
	uint32_t index = xnnd_fb_u32(slot->table, PTE_TENSOR_DATA_INDEX, 0);

	if (is_external(slot))
		return xnnd_pte_named_data(pte, xnnd_fb_string(extra, EXTRA_NAME), size);
	if (slot->place) {
		struct xnnd_fb_vector list = xnnd_fb_vector(pte->root, PTE_PROGRAM_MUTABLE_SEGMENTS, XNND_FB_OFFSET);

		return xnnd_pte_subsegment(pte, xnnd_fb_table_at(list, xnnd_fb_u64(extra, EXTRA_MUTABLE_SEGMENT, 0)),
					   index);
	}
	if (xnnd_fb_vector(constants, 1, sizeof(uint64_t)).n)
		return xnnd_pte_subsegment(pte, constants, index);
	return xnnd_pte_inline_data(xnnd_fb_vector(pte->root, PTE_PROGRAM_INLINE_CONSTANTS, XNND_FB_OFFSET), index);
}

static uint32_t stored_tensor(struct xnnd_pte *pte, const struct xnnd_pte_slot *slot, const struct xnnd_pte_type *type)
{
	struct xnnd_shape shape = xnnd_pte_memory_shape(type);
	bool is_reordered = false;

	if (!xnnd_shape_is_valid(&shape) || (!is_stored(slot) && !slot->place && xnnd_shape_count(&shape)))
		xnnd_pte_corrupt(pte, "a tensor is read that nothing has written");
	if (!xnnd_pte_ok(pte))
		return XNND_NO_VALUE;
	/* Weights are left alone once the program cannot run anyway, and a buffer's initial value is optional. */
	if (!is_stored(slot) || !xnnd_shape_count(&shape) || xnnd_pte_is_refused(pte))
		return xnnd_pte_zeros(pte, type);

	struct xnnd_bytes bytes = stored_bytes(pte, slot, xnnd_tensor_bytes(type->dtype, &shape));
	uint32_t value = xnnd_pte_constant(pte, type->dtype, &shape, bytes);

	for (int i = 0; i < shape.rank; i++)
		is_reordered |= type->order[i] != i;
	return is_reordered ? xnnd_pte_from_memory_order(pte, value, type) : value;
}

uint32_t xnnd_pte_literal(struct xnnd_pte_values *values, struct xnnd_pte_slot *slot)
{
	if (slot->literal)
		return slot->literal;

	struct xnnd_pte_type type = xnnd_pte_slot_type(values, slot);

	if (slot->kind == PTE_TENSOR) {
		slot->literal = stored_tensor(values->pte, slot, &type);
	} else if (xnnd_pte_is_number(slot->kind)) {
		const uint8_t zero[8] = { 0 }, *element = xnnd_fb_field(slot->table, 0, xnnd_dtype_size(type.dtype));

		slot->literal = xnnd_pte_scalar(values->pte, type.dtype, element ? element : zero);
	} else {
		xnnd_pte_corrupt(values->pte, "a value is read that nothing has written");
	}
	return slot->literal;
}

static void start_buffer(struct xnnd_pte_values *values, struct xnnd_pte_place *place)
{
	struct xnnd_pte_type type = xnnd_pte_slot_type(values, place->first);
	uint32_t initial = xnnd_pte_literal(values, place->first);

	place->state = xnnd_pte_node(values->pte, &xnnd_op_read_state, NULL, 0, &initial, 1);
	place->next_buffer = values->buffers;
	values->buffers = place;
	xnnd_pte_write(place->first, xnnd_pte_view_as(values->pte, place->state, &type));
}

/*
 * ExecuTorch 1.6 plans memory for each carried and fixed tensor of a loop's body, and then binds the outer tensor in
 * its place. A view of such a tensor is left on memory that nothing writes, and does not say whose view it was.
 */
static bool is_stray_view(const struct xnnd_pte_values *values, const struct xnnd_pte_slot *slot)
{
	const struct xnnd_pte_slot *turn = values->loop_turn, *writer = slot->place->writer;

	return turn && slot > turn && !slot->value && (!writer || writer < turn);
}

uint32_t xnnd_pte_read(struct xnnd_pte_values *values, struct xnnd_pte_slot *slot)
{
	struct xnnd_pte_place *place = slot->place;

	slot->was_read = true;
	if (!place)
		return slot->value ? slot->value : xnnd_pte_literal(values, slot);
	if (is_stray_view(values, slot))
		xnnd_program_refuse(values->pte->program,
				    "a view of a loop's input, which the exporter left unconnected (export again with "
				    "ExecutorchBackendConfig(remove_view_copy=False))");
	if (!place->writer)
		start_buffer(values, place);
	/* A buffer may be written through any of its views. */
	if (place->writer == slot || (slot->value && !place->state))
		return slot->value;

	struct xnnd_pte_type type = xnnd_pte_slot_type(values, slot);

	return xnnd_pte_view_as(values->pte, place->writer->value, &type);
}

void xnnd_pte_write(struct xnnd_pte_slot *slot, uint32_t value)
{
	slot->value = value;
	if (slot->place)
		slot->place->writer = slot;
}

void xnnd_pte_values_save_buffers(struct xnnd_pte_values *values)
{
	for (struct xnnd_pte_place *place = values->buffers; place; place = place->next_buffer) {
		uint32_t in[] = { place->state, xnnd_pte_read(values, place->first) };
		struct xnnd_node node = { .op = &xnnd_op_write_state, .inputs = in, .n_inputs = 2 };

		xnnd_graph_add_node(values->pte->program->graph, &node);
	}
}
