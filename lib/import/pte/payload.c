#include "lib/import/pte/payload.h"

#include <math.h>

#include "lib/import/pte/xnn-value.h"
#include "lib/import/pte/xnn.h"

#define NO_ID UINT32_MAX
#define MAX_OPERANDS 5

struct reader {
	struct xnnd_pte *pte;
	struct xnnd_xnn_value *values, none; /* by id */
	uint32_t n_values;
};

struct operands {
	struct xnnd_xnn_value *in[MAX_OPERANDS], *out[2]; /* an absent input is NULL */
	bool swaps_ends[MAX_OPERANDS];
	uint32_t n_out;
};

/* Without a header, the whole blob is the graph. */
static struct xnnd_bytes split_blob(struct xnnd_pte *pte, struct xnnd_bytes blob, struct xnnd_bytes *constants)
{
	struct xnnd_reader r = xnnd_reader_of(blob.data, blob.size);

	if (!xnnd_fb_is(blob.data, blob.size, "XH00"))
		return blob;
	xnnd_reader_seek(&r, 10);

	uint32_t graph_offset = xnnd_reader_u32(&r), graph_size = xnnd_reader_u32(&r), offset = xnnd_reader_u32(&r);

	*constants = xnnd_pte_slice(pte, blob, offset, xnnd_reader_u64(&r));
	return xnnd_pte_slice(pte, blob, graph_offset, graph_size);
}

static struct xnnd_xnn_value *find_value(struct reader *reader, uint32_t id)
{
	if (id < reader->n_values)
		return &reader->values[id];
	xnnd_pte_corrupt(reader->pte, "the payload has no value %u", id);
	return &reader->none;
}

static void read_fields(struct reader *reader, struct xnnd_fb_table table, struct xnnd_xnn_node *node,
			struct operands *operands)
{
	const char *fields = node->kind->fields;
	unsigned n_lists = 0;

	node->flags = xnnd_fb_u32(table, (unsigned)(strchr(fields, 'F') - fields), 0);
	for (unsigned i = 0; fields[i]; i++) {
		uint32_t number = node->numbers[i] = xnnd_fb_u32(table, i, 0);

		if (fields[i] == 'v') {
			node->lists[n_lists++] = xnnd_xnn_read_list(reader->pte, table, i);
		} else if (fields[i] == 'o') {
			operands->out[operands->n_out++] = find_value(reader, number);
		} else if (strchr("ijdw", fields[i])) {
			operands->swaps_ends[node->n_inputs] =
				fields[i] == 'd' || (fields[i] == 'w' && node->flags & XNN_TRANSPOSED_WEIGHTS);
			operands->in[node->n_inputs++] =
				fields[i] == 'j' && number == NO_ID ? NULL : find_value(reader, number);
		}
	}
}

static void add_node(struct xnnd_pte *pte, struct xnnd_xnn_node *node, const struct operands *operands)
{
	bool keeps_integers = node->kind->moves && node->min == -INFINITY && node->max == INFINITY &&
			      xnnd_xnn_value_same_grid(pte, operands->in[0], operands->out[0]);
	uint32_t in[MAX_OPERANDS] = { 0 }, out[2];

	for (uint32_t i = 0; i < node->n_inputs; i++) {
		const struct xnnd_xnn_value *value = operands->in[i];

		if (value && !value->stored)
			xnnd_pte_corrupt(pte, "value %u is read before it is made", value->id);
		else if (value)
			in[i] = keeps_integers ? value->stored
					       : xnnd_xnn_value_load(pte, value, operands->swaps_ends[i]);
	}
	node->dynamic = operands->in[0]->is_dynamic;
	for (uint32_t k = 0; k < operands->n_out; k++)
		out[k] = xnnd_graph_add_value(pte->program->graph, keeps_integers ? XNND_DTYPE_NONE : XNND_F32, NULL);
	xnnd_graph_add_node(pte->program->graph, &(struct xnnd_node){ &xnnd_op_xnn, node, in, out, node->n_inputs,
								      operands->n_out, .label = pte->label });
	for (uint32_t k = 0; k < operands->n_out; k++) {
		if (keeps_integers)
			operands->out[k]->stored = out[k];
		else
			xnnd_xnn_value_store(pte, operands->out[k], out[k]);
	}
}

static void import_node(struct reader *reader, struct xnnd_fb_table entry, uint32_t index)
{
	struct xnnd_pte *pte = reader->pte;
	const struct xnnd_xnn_kind *kind = xnnd_xnn_kind(xnnd_fb_u8(entry, 0, 0));
	struct xnnd_fb_table clamp = xnnd_fb_table(entry, 3);
	struct xnnd_xnn_node *node = xnnd_pte_keep(pte, 1, sizeof(*node));
	struct operands operands = { 0 };
	const char *label = pte->label;

	if (!kind)
		xnnd_program_refuse(pte->program, "XNNPACK node kind %u", xnnd_fb_u8(entry, 0, 0));
	if (!kind || !node)
		return;
	xnnd_program_count(pte->program, kind->name);
	pte->label = xnnd_region_printf(&pte->program->graph->region, "%s, node %u (%s)", label, index, kind->name);
	node->kind = kind;
	node->min = clamp.pos ? xnnd_fb_f32(clamp, 0, 0) : -INFINITY;
	node->max = clamp.pos ? xnnd_fb_f32(clamp, 1, 0) : INFINITY;
	read_fields(reader, xnnd_fb_table(entry, 1), node, &operands);
	if (node->flags & ~kind->flags)
		xnnd_program_refuse(pte->program, "%s with flags %#x", kind->name, node->flags);
	if (!xnnd_pte_is_refused(pte) && xnnd_pte_ok(pte))
		add_node(pte, node, &operands);
	pte->label = label;
}

static void read_values(struct reader *reader, const struct xnnd_xnn_payload *payload)
{
	struct xnnd_fb_vector list = xnnd_fb_vector(payload->graph, XNN_GRAPH_VALUES, XNND_FB_OFFSET);

	reader->values = xnnd_pte_scratch(reader->pte, list.n, sizeof(*reader->values));
	reader->n_values = reader->values ? list.n : 0;
	for (uint32_t i = 0; i < reader->n_values && xnnd_pte_ok(reader->pte) && !list.fb->failed; i++) {
		struct xnnd_xnn_value value = xnnd_xnn_value_read(payload, xnnd_fb_table_at(list, i));

		*find_value(reader, value.id) = value;
	}
}

/* XNNPACK is handed each tensor as it lies in memory. */
static void bind(struct reader *reader, struct xnnd_pte_values *values, struct xnnd_fb_vector args, bool outputs)
{
	struct xnnd_pte *pte = reader->pte;

	for (uint32_t id = 0; id < reader->n_values && xnnd_pte_ok(pte) && !xnnd_pte_is_refused(pte); id++) {
		struct xnnd_xnn_value *value = &reader->values[id];

		if (!(outputs ? value->is_output : value->is_input))
			continue;

		struct xnnd_pte_slot *slot = xnnd_pte_slot(values, xnnd_fb_i32_at(args, value->argument));
		struct xnnd_pte_type type = xnnd_pte_slot_type(values, slot);

		if (!outputs)
			value->stored = xnnd_pte_to_memory_order(pte, xnnd_pte_read(values, slot), &type);
		else if (value->stored)
			xnnd_pte_write(slot, xnnd_pte_from_memory_order(pte, value->stored, &type));
		else
			xnnd_pte_corrupt(pte, "the payload never makes its output %u", id);
	}
}

void xnnd_pte_import_payload(struct xnnd_pte_values *values, struct xnnd_bytes blob, struct xnnd_fb_vector args)
{
	struct reader reader = { .pte = values->pte };
	struct xnnd_xnn_payload payload = { .pte = values->pte };
	struct xnnd_bytes graph = split_blob(values->pte, blob, &payload.constants);
	struct xnnd_fb fb = xnnd_fb_of(graph.data, graph.size);

	if (!xnnd_fb_is(graph.data, graph.size, "XN00") && !xnnd_fb_is(graph.data, graph.size, "XN01")) {
		xnnd_program_refuse(values->pte->program, "XNNPACK payloads in another format than XN00 and XN01");
		return;
	}
	payload.graph = xnnd_fb_root(&fb);
	read_values(&reader, &payload);
	bind(&reader, values, args, false);

	struct xnnd_fb_vector nodes = xnnd_fb_vector(payload.graph, XNN_GRAPH_NODES, XNND_FB_OFFSET);

	for (uint32_t i = 0; i < nodes.n && xnnd_pte_ok(values->pte) && !fb.failed; i++)
		import_node(&reader, xnnd_fb_table_at(nodes, i), i);
	if (fb.failed)
		xnnd_pte_corrupt(values->pte, "an offset or index in the payload is out of range");
	bind(&reader, values, args, true);
}
