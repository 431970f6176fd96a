#include "lib/import/onnx/context.h"

#include <string.h>

#define MAX_WORK (16ull << 30)
#define BASE_MEMORY ((size_t)256 << 20)
#define MEMORY_PER_BYTE 16 /* a list of small integers grows eightfold when it is decoded */

bool onnx_fail(struct onnx_context *context, int code, const char *format, ...)
{
	va_list args;

	if (context->status)
		return false;
	va_start(args, format);
	context->status = xnnd_error_setv(context->err, code, format, args);
	va_end(args);
	if (context->label)
		xnnd_error_prefix(context->err, code, "%s", context->label);
	return false;
}

bool onnx_ok(const struct onnx_context *context)
{
	return !context->status && !context->program->graph->status;
}

static void *allocate(struct onnx_context *context, struct xnnd_region *region, size_t count, size_t size)
{
	if (!onnx_ok(context))
		return NULL;
	if (context->scratch.total > BASE_MEMORY + MEMORY_PER_BYTE * context->import->file.size) {
		onnx_fail(context, -ENOTSUP, "the graph takes too much memory to decode");
		return NULL;
	}

	void *memory = xnnd_region_alloc(region, XNND_MAX(count, 1), size);

	if (!memory)
		onnx_fail(context, -ENOMEM, "out of memory");
	return memory;
}

void *onnx_scratch(struct onnx_context *context, size_t count, size_t size)
{
	return allocate(context, &context->scratch, count, size);
}

void *onnx_keep(struct onnx_context *context, const void *data, size_t count, size_t size)
{
	bool allowed = onnx_spend(context, 32ull * count * size);
	void *copy = allowed ? allocate(context, &context->program->graph->region, count, size) : NULL;

	return copy && data && count ? memcpy(copy, data, count * size) : copy;
}

const char *onnx_keep_text(struct onnx_context *context, const char *text)
{
	const char *copy = onnx_keep(context, onnx_or_empty(text), strlen(onnx_or_empty(text)) + 1, 1);

	return onnx_or_empty(copy);
}

bool onnx_spend(struct onnx_context *context, uint64_t bytes)
{
	context->work += XNND_MIN(bytes, MAX_WORK + 1);
	return context->work <= MAX_WORK || onnx_fail(context, -ENOTSUP, "the model unfolds to more than we can load");
}
