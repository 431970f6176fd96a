/* scope.c: from the names of tensors to values. */
#include <string.h>

#include "lib/base/hash.h"
#include "lib/import/onnx/context.h"

static struct onnx_symbol **bucket_of(const struct onnx_scope *scope, const char *name)
{
	return &scope->buckets[xnnd_hash_keyed(name, strlen(name), 0) % scope->n_buckets];
}

bool onnx_scope_init(struct onnx_scope *scope, size_t n_names)
{
	scope->n_buckets = 2 * n_names + 7;
	scope->buckets = onnx_scratch(scope->context, scope->n_buckets, sizeof(void *));
	return scope->buckets;
}

struct onnx_symbol *onnx_scope_find(const struct onnx_scope *scope, const char *name)
{
	struct onnx_symbol *symbol = *bucket_of(scope, name);

	/* The work is counted because a file can choose names that collide. */
	while (symbol && strcmp(symbol->name, name) != 0 && onnx_spend(scope->context, 100))
		symbol = symbol->next;
	return onnx_ok(scope->context) ? symbol : NULL;
}

struct onnx_symbol *onnx_scope_define(struct onnx_scope *scope, const char *name)
{
	if (onnx_scope_find(scope, name))
		onnx_fail(scope->context, -EBADMSG, "two tensors are named '%s'", name);

	struct onnx_symbol *symbol = onnx_scratch(scope->context, 1, sizeof(*symbol)),
			   **bucket = bucket_of(scope, name);

	if (symbol) {
		*symbol = (struct onnx_symbol){ .next = *bucket, .name = name };
		*bucket = symbol;
	}
	return symbol;
}

static struct onnx_symbol *capture(struct onnx_scope *scope, const char *name)
{
	const struct onnx_symbol *outer = onnx_scope_resolve(scope->outer, name);
	struct onnx_capture *entry = onnx_scratch(scope->context, 1, sizeof(*entry));
	struct onnx_symbol *symbol = onnx_scope_define(scope, name);

	if (!outer || !entry || !symbol)
		return NULL;
	if (!outer->value) /* a function's input that its caller left out */
		return symbol;
	symbol->value = xnnd_graph_add_value(scope->graph, XNND_DTYPE_NONE, NULL);
	symbol->traits = outer->traits;
	xnnd_graph_add_input(scope->graph, symbol->value);
	*entry = (struct onnx_capture){ scope->captures, outer };
	scope->captures = entry;
	scope->n_captures++;
	return symbol;
}

const struct onnx_symbol *onnx_scope_resolve(struct onnx_scope *scope, const char *name)
{
	struct onnx_symbol *symbol = onnx_scope_find(scope, name);

	if (!symbol && scope->outer)
		symbol = capture(scope, name);
	if (!symbol) {
		onnx_fail(scope->context, -EBADMSG, "nothing makes the tensor '%s'", name);
		return NULL;
	}
	if (!symbol->value && symbol->producer)
		onnx_read_pending(scope, symbol->producer);
	if (!symbol->value && (symbol->dense || symbol->sparse))
		onnx_load_symbol(scope, symbol);
	return onnx_ok(scope->context) ? symbol : NULL;
}
