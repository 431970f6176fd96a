/* tflite.c: the file as a whole: its signatures, and the ports of the subgraph that is chosen. */
#include "lib/import/tflite/tflite.h"

#include <stdio.h>

#include "lib/import/tflite/scope.h"

#define SCHEMA_VERSION 3
#define BASE_BUDGET (UINT64_C(256) << 20)
#define BUDGET_PER_BYTE 32

enum {
	MODEL_VERSION,
	MODEL_CODES,
	MODEL_SUBGRAPHS,
	MODEL_BUFFERS = 4,
	MODEL_METADATA = 6,
	MODEL_SIGNATURES
};
enum {
	SIGNATURE_INPUTS,
	SIGNATURE_OUTPUTS,
	SIGNATURE_KEY,
	SIGNATURE_SUBGRAPH = 4
};
enum {
	ALIAS_NAME,
	ALIAS_TENSOR
};

static bool find_signature(struct xnnd_fb_vector signatures, const char *key, struct xnnd_fb_table *out)
{
	for (uint32_t i = 0; i < signatures.n; i++) {
		*out = xnnd_fb_table_at(signatures, i);
		if (strcmp(xnnd_fb_text(*out, SIGNATURE_KEY), key) == 0)
			return true;
	}
	return false;
}

/* A file without signatures gives an absent table, which stands for subgraph 0. */
static int choose_signature(struct tfl_model *model, struct xnnd_fb_vector signatures, const char *method,
			    struct xnnd_fb_table *out)
{
	char keys[512] = "";
	size_t used = 0;

	if (!method && signatures.n <= 1) {
		*out = signatures.n ? xnnd_fb_table_at(signatures, 0) : xnnd_fb_table_from(&model->fb, 0);
		return 0;
	}
	if (find_signature(signatures, method ? method : "forward", out) ||
	    (!method && find_signature(signatures, "serving_default", out)))
		return 0;
	for (uint32_t i = 0; i < signatures.n && used < sizeof(keys); i++)
		used += (size_t)snprintf(keys + used, sizeof(keys) - used, "%s\"%.100s\"", i ? ", " : "",
					 xnnd_fb_text(xnnd_fb_table_at(signatures, i), SIGNATURE_KEY));
	if (method)
		return xnnd_error_set(model->err, -EINVAL, "there is no signature \"%s\"; the file has %s", method,
				      used ? keys : "none");
	return xnnd_error_set(model->err, -EINVAL, "choose a signature with \"method\": the file has %s", keys);
}

static const char *find_alias(struct xnnd_fb_vector aliases, uint32_t tensor)
{
	for (uint32_t i = 0; i < aliases.n; i++) {
		struct xnnd_fb_table alias = xnnd_fb_table_at(aliases, i);

		if (xnnd_fb_u32(alias, ALIAS_TENSOR, 0) == tensor)
			return xnnd_fb_string(alias, ALIAS_NAME);
	}
	return NULL;
}

static int describe_ports(struct tfl_scope *scope, struct xnnd_fb_vector numbers, struct xnnd_fb_vector aliases,
			  struct xnnd_program_port **out)
{
	struct xnnd_program_port *ports = xnnd_tfl_alloc(scope->model, numbers.n, sizeof(*ports));
	int rc = ports ? xnnd_tfl_spend(scope->model, (uint64_t)numbers.n * aliases.n * 16) : -ENOMEM;

	for (uint32_t i = 0; !rc && i < numbers.n; i++) {
		uint32_t number = xnnd_fb_u32_at(numbers, i);
		const struct tfl_tensor *tensor = scope->slots[number].tensor;

		ports[i].name = tensor->name && tensor->name[0] ? tensor->name : NULL;
		ports[i].alias = find_alias(aliases, number);
		ports[i].scale = tensor->quantization.scale;
		ports[i].zero_point = tensor->quantization.zero_point;
	}
	*out = ports;
	return rc;
}

static int read_main(struct tfl_model *model, struct xnnd_fb_table signature)
{
	struct xnnd_program *program = model->program;
	struct tfl_scope scope = { .model = model, .graph = program->graph };
	int rc = xnnd_tfl_scope_init(&scope, xnnd_fb_u32(signature, SIGNATURE_SUBGRAPH, 0));

	program->method = xnnd_fb_string(signature, SIGNATURE_KEY);
	if (!rc)
		rc = xnnd_tfl_read_graph(&scope);
	if (!rc)
		rc = describe_ports(&scope, scope.inputs, xnnd_fb_vector(signature, SIGNATURE_INPUTS, XNND_FB_OFFSET),
				    &program->inputs);
	if (!rc)
		rc = describe_ports(&scope, scope.outputs, xnnd_fb_vector(signature, SIGNATURE_OUTPUTS, XNND_FB_OFFSET),
				    &program->outputs);
	if (!rc && !scope.outputs.n)
		rc = xnnd_tfl_malformed(model, "the model has no outputs");
	if (!rc)
		xnnd_tfl_keep_variables(model);
	xnnd_tfl_scope_fini(&scope);
	return rc;
}

static int import_tflite(const struct xnnd_import *import, struct xnnd_program *program, struct xnnd_error *err)
{
	struct tfl_model model = {
		.file = import->file,
		.fb = xnnd_fb_of(import->file.data, import->file.size),
		.program = program,
		.err = err,
		.budget = BASE_BUDGET + (uint64_t)import->file.size * BUDGET_PER_BYTE,
	};
	struct xnnd_fb_table root = xnnd_fb_root(&model.fb), signature = { 0 };
	uint32_t version = xnnd_fb_u32(root, MODEL_VERSION, 0);
	int rc;

	model.codes = xnnd_fb_vector(root, MODEL_CODES, XNND_FB_OFFSET);
	model.subgraphs = xnnd_fb_vector(root, MODEL_SUBGRAPHS, XNND_FB_OFFSET);
	model.buffers = xnnd_fb_vector(root, MODEL_BUFFERS, XNND_FB_OFFSET);
	if (version != SCHEMA_VERSION)
		rc = xnnd_error_set(err, -ENOTSUP, "version %u of the TFLite schema is not supported", version);
	else if (!(rc = choose_signature(&model, xnnd_fb_vector(root, MODEL_SIGNATURES, XNND_FB_OFFSET), import->method,
					 &signature)))
		rc = read_main(&model, signature);
	if (!rc)
		rc = xnnd_tfl_read_metadata(&model, xnnd_fb_vector(root, MODEL_METADATA, XNND_FB_OFFSET),
					    xnnd_fb_u32(signature, SIGNATURE_SUBGRAPH, 0));
	/* Whatever else seemed wrong then came from fields that could not be read. */
	if (model.fb.failed)
		return xnnd_error_set(err, -EBADMSG,
				      "the TFLite file is cut short or corrupt: an offset leads outside it");
	return rc == -ENOMEM ? xnnd_error_no_memory(err) : rc;
}

static bool detect_tflite(struct xnnd_bytes file)
{
	return xnnd_fb_is(file.data, file.size, "TFL3");
}

const struct xnnd_importer xnnd_importer_tflite = {
	.format = "tflite",
	.detect = detect_tflite,
	.import = import_tflite,
	.list_operators = xnnd_tfl_list_operators,
};
