#include "lib/import/pte/kernel-call.h"

#include "lib/import/pte/aten.h"

/* What a node keeps of its call. */
struct params {
	const struct xnnd_aten_op *op;
	struct xnnd_aten_arg *args;
	struct xnnd_pte_type *results;
};

struct call {
	struct xnnd_pte *pte;
	struct xnnd_pte_values *values;
	const struct xnnd_aten_op *op;
	uint32_t *inputs, n_inputs;
	uint8_t *uses;
};

static void expand(struct xnnd_builder *b, const struct xnnd_node *node, const uint32_t *in, uint32_t *out)
{
	const struct params *params = node->params;
	const struct xnnd_aten call = {
		.b = b,
		.name = params->op->name,
		.variant = params->op->variant,
		.args = params->args,
		.n_args = (uint32_t)strlen(params->op->signature),
		.in = in,
		.n_in = node->n_inputs,
		.results = params->results,
		.out = out,
		.n_out = node->n_outputs,
	};
	uint32_t first = params->op->expand(&call);

	if (first)
		out[0] = first;
	for (uint32_t k = 0; k < node->n_outputs; k++)
		if (out[k])
			out[k] = xnnd_pte_conform(b, out[k], &params->results[k]);
}

static const struct xnnd_op op_kernel_call = {
	.name = "kernel call",
	.max_inputs = XNND_VARIADIC,
	.n_outputs = XNND_VARIADIC,
	.expand = expand,
};

static bool is_list(enum xnnd_pte_kind kind)
{
	return kind >= PTE_INT_LIST && kind <= PTE_OPTIONAL_TENSOR_LIST;
}

static struct xnnd_fb_vector items_of(const struct xnnd_pte_slot *slot)
{
	bool is_wide = slot->kind == PTE_INT_LIST || slot->kind == PTE_DOUBLE_LIST;

	return xnnd_fb_vector(slot->table, 0, is_wide ? 8 : slot->kind == PTE_BOOL_LIST ? 1 : 4);
}

/* The values that an argument stands for: a list's items, or itself. */
static uint32_t count_values(const struct xnnd_pte_slot *slot)
{
	return is_list(slot->kind) ? items_of(slot).n : 1;
}

static bool fits(char letter, const struct xnnd_pte_slot *slot)
{
	if (slot->kind == PTE_NULL)
		return slot->value ? strchr("xcn", letter) : strchr("txcnNs", letter);
	if (slot->kind == PTE_TENSOR)
		return strchr("TtSMWCxc", letter);
	if (xnnd_pte_is_number(slot->kind))
		return strchr("xcn", letter);
	if (slot->kind == PTE_STRING)
		return letter == 's';
	if (slot->kind == PTE_INT_LIST || slot->kind == PTE_DOUBLE_LIST)
		return letter == 'N';
	return (slot->kind == PTE_TENSOR_LIST || slot->kind == PTE_OPTIONAL_TENSOR_LIST) && strchr("LI", letter);
}

static enum xnnd_use use_of(char letter)
{
	switch (letter) {
	case 'n':
		return XNND_USE_STEERS;
	case 'c':
		return XNND_USE_DECIDES;
	case 'S':
		return XNND_USE_SHAPE;
	default:
		return XNND_USE_DATA;
	}
}

static void add_input(struct call *call, char letter, struct xnnd_pte_slot *slot, struct xnnd_aten_arg *arg)
{
	uint32_t value = xnnd_pte_read(call->values, slot);

	if (letter == 'M') {
		struct xnnd_pte_type type = xnnd_pte_slot_type(call->values, slot);

		value = xnnd_pte_to_memory_order(call->pte, value, &type);
	}
	arg->kind = slot->kind == PTE_TENSOR ? ATEN_TENSOR : ATEN_SYMBOL;
	arg->input = call->n_inputs;
	call->uses[call->n_inputs] = use_of(letter);
	call->inputs[call->n_inputs++] = value;
}

static void read_single(struct call *call, char letter, struct xnnd_pte_slot *slot, struct xnnd_aten_arg *arg)
{
	if (!fits(letter, slot) || is_list(slot->kind))
		xnnd_pte_corrupt(call->pte, "an argument has the wrong type");
	else if (slot->kind == PTE_TENSOR || slot->value)
		add_input(call, letter, slot, arg);
	else if (slot->kind == PTE_INT)
		*arg = (struct xnnd_aten_arg){ ATEN_INT, .integer = xnnd_fb_i64(slot->table, 0, 0) };
	else if (slot->kind == PTE_BOOL)
		*arg = (struct xnnd_aten_arg){ ATEN_BOOL, .integer = xnnd_fb_u8(slot->table, 0, 0) != 0 };
	else if (slot->kind == PTE_DOUBLE)
		*arg = (struct xnnd_aten_arg){ ATEN_DOUBLE, .real = xnnd_fb_f64(slot->table, 0, 0) };
	else if (slot->kind == PTE_STRING)
		*arg = (struct xnnd_aten_arg){ ATEN_STRING, .text = xnnd_fb_string(slot->table, 0) };
}

static void read_tensor_item(struct call *call, char letter, int32_t index, struct xnnd_aten_arg *item)
{
	if (index == -1)
		return;

	struct xnnd_pte_slot *slot = xnnd_pte_slot(call->values, index);

	read_single(call, 't', slot, item);
	if (letter == 'I' && item->kind == ATEN_TENSOR &&
	    xnnd_dtype_size(xnnd_pte_slot_type(call->values, slot).dtype) == 1)
		call->uses[item->input] = XNND_USE_DECIDES;
}

/* Lists of doubles hold the numbers themselves, and the others hold indices of values. */
static void read_list(struct call *call, char letter, const struct xnnd_pte_slot *slot, struct xnnd_aten_arg *arg)
{
	struct xnnd_fb_vector list = items_of(slot);
	struct xnnd_aten_arg *items = xnnd_pte_keep(call->pte, list.n, sizeof(*items));

	if (!items)
		return;
	*arg = (struct xnnd_aten_arg){ ATEN_LIST, .n_items = list.n, .items = items };
	for (uint32_t i = 0; i < list.n && xnnd_pte_ok(call->pte); i++) {
		if (slot->kind == PTE_DOUBLE_LIST)
			items[i] = (struct xnnd_aten_arg){ ATEN_DOUBLE, .real = xnnd_fb_f64_at(list, i) };
		else if (slot->kind == PTE_INT_LIST)
			read_single(call, 'n', xnnd_pte_slot(call->values, xnnd_fb_i64_at(list, i)), &items[i]);
		else
			read_tensor_item(call, letter, xnnd_fb_i32_at(list, i), &items[i]);
	}
}

static struct xnnd_aten_arg *read_args(struct call *call, struct xnnd_fb_vector list)
{
	const char *signature = call->op->signature;
	size_t n_args = strlen(signature), room = 0;

	for (size_t i = 0; i < n_args; i++)
		room += count_values(xnnd_pte_slot(call->values, xnnd_fb_i32_at(list, i)));
	call->inputs = xnnd_pte_scratch(call->pte, room, sizeof(*call->inputs));
	call->uses = xnnd_pte_scratch(call->pte, room, sizeof(*call->uses));

	struct xnnd_aten_arg *args = xnnd_pte_keep(call->pte, n_args, sizeof(*args));

	for (size_t i = 0; args && i < n_args; i++) {
		struct xnnd_pte_slot *slot = xnnd_pte_slot(call->values, xnnd_fb_i32_at(list, i));

		if (is_list(slot->kind) && fits(signature[i], slot))
			read_list(call, signature[i], slot, &args[i]);
		else if (signature[i] != '_')
			read_single(call, signature[i], slot, &args[i]);
	}
	return args;
}

/*
 * The last argument is what the call returns: a value, or a list of them. An out variant has the same before it, as
 * its out arguments. Anything else there would be an argument that we do not know.
 */
static bool has_known_args(struct call *call, struct xnnd_fb_vector list, const struct xnnd_pte_slot *returned)
{
	size_t n_args = strlen(call->op->signature), n_between = list.n - 1 - n_args;

	if (list.n <= n_args)
		return false;
	if (n_between == 0)
		return true;

	const struct xnnd_pte_slot *out = xnnd_pte_slot(call->values, xnnd_fb_i32_at(list, n_args));

	if (returned->kind != PTE_TENSOR_LIST)
		return n_between == 1 && out == returned;
	return n_between == (out->kind == PTE_TENSOR_LIST ? 1 : count_values(returned));
}

static uint32_t count_changed(const char *signature)
{
	uint32_t count = 0;

	for (; *signature; signature++)
		count += *signature == 'C';
	return count;
}

static void add_node(struct call *call, struct xnnd_fb_vector list, struct xnnd_pte_slot *returned)
{
	struct xnnd_pte *pte = call->pte;
	struct xnnd_aten_arg *args = read_args(call, list);
	const char *signature = call->op->signature, *changed = signature;
	uint32_t n_returned = count_values(returned), n_out = n_returned + count_changed(signature);
	uint32_t *out = xnnd_pte_scratch(pte, n_out, sizeof(*out));
	struct xnnd_pte_type *results = xnnd_pte_keep(pte, n_out, sizeof(*results));
	struct params *params = xnnd_pte_keep(pte, 1, sizeof(*params));

	if (!args || !out || !results || !params || !n_returned)
		return;
	*params = (struct params){ call->op, args, results };
	for (uint32_t k = 0; k < n_out; k++) {
		struct xnnd_pte_slot *slot = returned;

		if (k >= n_returned) {
			changed = strchr(changed, 'C');
			slot = xnnd_pte_slot(call->values, xnnd_fb_i32_at(list, (size_t)(changed++ - signature)));
		} else if (returned->kind == PTE_TENSOR_LIST) {
			slot = xnnd_pte_slot(call->values, xnnd_fb_i32_at(items_of(returned), k));
		}
		results[k] = xnnd_pte_slot_type(call->values, slot);
		out[k] = xnnd_pte_declare_result(pte, &results[k]);
		xnnd_pte_write(slot, out[k]);
	}
	if (signature[0] == 'W')
		xnnd_pte_write(xnnd_pte_slot(call->values, xnnd_fb_i32_at(list, 0)), out[0]);
	xnnd_graph_add_node(pte->program->graph,
			    &(struct xnnd_node){ &op_kernel_call, params, call->inputs, out, call->n_inputs, n_out,
						 call->uses, pte->label, 0 });
}

static bool has_complex_args(struct xnnd_pte_values *values, struct xnnd_fb_vector args)
{
	for (uint32_t i = 0; i < args.n && xnnd_pte_spend(values->pte, 1); i++) {
		const struct xnnd_pte_slot *slot = xnnd_pte_slot(values, xnnd_fb_i32_at(args, i));

		if (slot->kind == PTE_TENSOR && xnnd_pte_slot_type(values, slot).is_complex)
			return true;
	}
	return false;
}

bool xnnd_pte_import_kernel_call(struct xnnd_pte_values *values, const char *name, struct xnnd_fb_vector args)
{
	struct call call = { values->pte, values, .op = xnnd_aten_find(name, has_complex_args(values, args)) };

	if (!call.op || !args.n)
		return false;

	struct xnnd_pte_slot *returned = xnnd_pte_slot(values, xnnd_fb_i32_at(args, args.n - 1));

	if (!has_known_args(&call, args, returned))
		return false;
	add_node(&call, args, returned);
	return true;
}
