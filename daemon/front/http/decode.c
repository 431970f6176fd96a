#include <inttypes.h>
#include <string.h>

#include "daemon/front/http/codec.h"

#define MAX_STRING_BYTES 4096

static const char *const datatypes[XNND_N_DTYPES] = {
	[XNND_DTYPE_NONE] = "UNKNOWN", [XNND_F32] = "FP32",  [XNND_F16] = "FP16",   [XNND_BF16] = "BF16",
	[XNND_F64] = "FP64",	       [XNND_I8] = "INT8",   [XNND_U8] = "UINT8",   [XNND_I16] = "INT16",
	[XNND_U16] = "UINT16",	       [XNND_I32] = "INT32", [XNND_U32] = "UINT32", [XNND_I64] = "INT64",
	[XNND_U64] = "UINT64",	       [XNND_BOOL] = "BOOL",
};

const char *xnnd_oip_datatype(enum xnnd_dtype dtype)
{
	return datatypes[dtype];
}

/* Failure is sticky: the first is worded in @err, and a member that is wrong reads as absent. */
struct decoder {
	struct xnnd_region *region;
	struct xnnd_error *err;
	int code;
};

static void XNND_PRINTF(2, 3) fail(struct decoder *d, const char *format, ...)
{
	va_list args;

	va_start(args, format);
	if (!d->code)
		d->code = xnnd_error_setv(d->err, -EINVAL, format, args);
	va_end(args);
}

static void *allocate(struct decoder *d, size_t count, size_t size)
{
	void *memory = xnnd_region_alloc(d->region, count, size);

	if (!memory && !d->code)
		d->code = xnnd_error_no_memory(d->err);
	return memory;
}

/* NULL also for null, which clients that are generated from the protocol's schema send for "absent". */
static yyjson_val *member(yyjson_val *object, const char *key)
{
	yyjson_val *value = yyjson_obj_get(object, key);

	return yyjson_is_null(value) ? NULL : value;
}

static yyjson_val *typed_member(struct decoder *d, yyjson_val *object, const char *key, yyjson_type type)
{
	static const char *const names[] = {
		[YYJSON_TYPE_BOOL] = "true or false",
		[YYJSON_TYPE_STR] = "a string",
		[YYJSON_TYPE_ARR] = "an array",
		[YYJSON_TYPE_OBJ] = "an object",
	};
	yyjson_val *value = member(object, key);

	if (!value || yyjson_get_type(value) == type)
		return value;
	fail(d, "\"%s\" must be %s", key, names[type]);
	return NULL;
}

static bool read_bool(struct decoder *d, yyjson_val *object, const char *key, bool otherwise)
{
	yyjson_val *value = typed_member(d, object, key, YYJSON_TYPE_BOOL);

	return value ? yyjson_get_bool(value) : otherwise;
}

static uint64_t read_unsigned(struct decoder *d, yyjson_val *object, const char *key)
{
	yyjson_val *value = member(object, key);
	uint64_t number = 0;

	if (value && xnnd_json_read_element(value, XNND_U64, &number, 0, NULL) < 0)
		fail(d, "\"%s\" must be a whole number, and not negative", key);
	return number;
}

/* It is a copy, since the body is freed before the reply is written. */
static const char *read_string(struct decoder *d, yyjson_val *object, const char *key)
{
	yyjson_val *value = typed_member(d, object, key, YYJSON_TYPE_STR);
	size_t length = yyjson_get_len(value);

	if (!value)
		return NULL;
	if (length >= MAX_STRING_BYTES || strlen(yyjson_get_str(value)) != length) {
		fail(d, "\"%s\" has %d bytes or more, or a zero among them", key, MAX_STRING_BYTES);
		return NULL;
	}

	char *copy = allocate(d, length + 1, 1);

	return copy ? memcpy(copy, yyjson_get_str(value), length) : NULL;
}

/* Parameters that we do not know are hints, except those that would change the answer. */
static yyjson_val *read_parameters(struct decoder *d, yyjson_val *object)
{
	static const char *const unsupported[] = { "classification", "shared_memory_region" };
	yyjson_val *parameters = typed_member(d, object, "parameters", YYJSON_TYPE_OBJ);

	for (size_t i = 0; i < XNND_COUNT(unsupported); i++) {
		yyjson_val *value = member(parameters, unsupported[i]);
		bool is_zero = yyjson_is_raw(value) && strcmp(yyjson_get_raw(value), "0") == 0;

		if (value && !is_zero)
			fail(d, "the parameter \"%s\" is not supported", unsupported[i]);
	}
	return parameters;
}

static enum xnnd_dtype find_datatype(struct decoder *d, const char *name)
{
	for (enum xnnd_dtype dtype = XNND_DTYPE_NONE + 1; dtype < XNND_N_DTYPES; dtype++)
		if (strcmp(name, datatypes[dtype]) == 0)
			return dtype;
	fail(d,
	     "the datatype \"%s\" is not supported; there are BOOL, INT8 to INT64, UINT8 to UINT64, "
	     "FP16, BF16, FP32 and FP64",
	     name);
	return XNND_DTYPE_NONE;
}

static void read_shape(struct decoder *d, yyjson_val *dims, struct xnnd_shape *shape)
{
	if (yyjson_arr_size(dims) > XNND_MAX_RANK) {
		fail(d, "a shape has more than %d dimensions", XNND_MAX_RANK);
		return;
	}
	shape->rank = (int)yyjson_arr_size(dims);
	if (xnnd_json_read_tensor(dims, XNND_I64, &XNND_SHAPE(shape->rank), shape->dims, NULL, NULL) < 0)
		fail(d, "a shape must be a list of whole numbers");
	else if (!xnnd_shape_is_valid(shape))
		fail(d, "a shape is negative, or has more than %d elements", XNND_MAX_ELEMENTS);
}

static void read_input(struct decoder *d, yyjson_val *object, struct xnnd_job_input *input,
		       struct xnnd_oip_source *source)
{
	const char *datatype = read_string(d, object, "datatype");
	yyjson_val *dims = typed_member(d, object, "shape", YYJSON_TYPE_ARR);
	yyjson_val *parameters = read_parameters(d, object);

	input->name = read_string(d, object, "name");
	input->position = -1;
	if (!input->name || !datatype || !dims) {
		fail(d, "an input needs \"name\", \"shape\" and \"datatype\"");
		return;
	}
	input->tensor.dtype = find_datatype(d, datatype);
	read_shape(d, dims, &input->tensor.shape);
	source->data = member(object, "data");
	source->size = read_unsigned(d, parameters, "binary_data_size");
	if (!source->data == !member(parameters, "binary_data_size"))
		fail(d, "input \"%s\" needs either \"data\" or \"binary_data_size\"", input->name);
}

static void read_output(struct decoder *d, yyjson_val *object, bool binary, struct xnnd_oip_output *output)
{
	yyjson_val *parameters = read_parameters(d, object);

	output->name = read_string(d, object, "name");
	output->binary = read_bool(d, parameters, "binary_data", binary);
	if (!output->name)
		fail(d, "an output needs \"name\"");
}

/* Triton takes a number or a string, and 0 or "" for none. */
static const char *read_sequence_id(struct decoder *d, yyjson_val *parameters)
{
	enum {
		NUMBER_BYTES = 21
	};

	if (yyjson_is_str(member(parameters, "sequence_id"))) {
		const char *id = read_string(d, parameters, "sequence_id");

		return id && *id ? id : NULL;
	}

	uint64_t number = read_unsigned(d, parameters, "sequence_id");
	char *digits = number ? allocate(d, NUMBER_BYTES, 1) : NULL;

	if (digits)
		snprintf(digits, NUMBER_BYTES, "%" PRIu64, number);
	return digits;
}

static void read_request(struct decoder *d, yyjson_val *root, struct xnnd_oip_request *request)
{
	yyjson_arr_iter inputs = yyjson_arr_iter_with(typed_member(d, root, "inputs", YYJSON_TYPE_ARR));
	yyjson_arr_iter outputs = yyjson_arr_iter_with(typed_member(d, root, "outputs", YYJSON_TYPE_ARR));
	yyjson_val *parameters = read_parameters(d, root);

	if (!yyjson_is_obj(root))
		fail(d, "the body must be a JSON object");
	request->id = read_string(d, root, "id");
	request->binary_outputs = read_bool(d, parameters, "binary_data_output", false);
	request->timeout_us = read_unsigned(d, parameters, "timeout");
	request->sequence_id = read_sequence_id(d, parameters);
	request->sequence_start = read_bool(d, parameters, "sequence_start", false);
	request->sequence_end = read_bool(d, parameters, "sequence_end", false);
	if (!request->sequence_id && (request->sequence_start || request->sequence_end))
		fail(d, "sequence_start and sequence_end need a sequence_id, other than 0");
	if (inputs.max > XNND_MAX_PORTS || outputs.max > XNND_MAX_PORTS) {
		fail(d, "more than %d inputs or outputs", XNND_MAX_PORTS);
		return;
	}
	request->n_inputs = inputs.max;
	request->n_outputs = outputs.max;
	request->inputs = allocate(d, inputs.max, sizeof(*request->inputs));
	request->sources = allocate(d, inputs.max, sizeof(*request->sources));
	request->outputs = allocate(d, outputs.max, sizeof(*request->outputs));
	for (size_t i = 0; i < inputs.max && !d->code; i++)
		read_input(d, yyjson_arr_iter_next(&inputs), &request->inputs[i], &request->sources[i]);
	for (size_t i = 0; i < outputs.max && !d->code; i++)
		read_output(d, yyjson_arr_iter_next(&outputs), request->binary_outputs, &request->outputs[i]);
}

size_t xnnd_oip_room(const struct xnnd_tensor *tensor)
{
	return XNND_ROUND_UP(xnnd_tensor_bytes(tensor->dtype, &tensor->shape) + 1, XNND_CACHE_LINE);
}

/* After this, the memory that a request asks for is in proportion to its own size. */
static int locate_data(struct xnnd_oip_request *request, const char *body, size_t size, size_t json_size,
		       struct xnnd_error *err)
{
	const char *binary = body + json_size;
	size_t n_left = size - json_size;
	size_t n_elements_left = json_size / 2; /* each takes a digit, and a comma or a bracket */

	for (size_t i = 0; i < request->n_inputs; i++) {
		struct xnnd_tensor *tensor = &request->inputs[i].tensor;
		struct xnnd_oip_source *source = &request->sources[i];
		size_t bytes = xnnd_tensor_bytes(tensor->dtype, &tensor->shape);
		const char *name = request->inputs[i].name;

		if (!source->data) {
			if (source->size != bytes || bytes > n_left)
				return xnnd_error_set(err, -EINVAL,
						      "input \"%s\" takes %zu bytes, but binary_data_size is %" PRIu64
						      ", and "
						      "the body has %zu left",
						      name, bytes, source->size, n_left);
			source->start = binary;
			tensor->data = (uintptr_t)binary % xnnd_dtype_size(tensor->dtype) ? NULL : binary;
			binary += bytes;
			n_left -= bytes;
		} else if (xnnd_shape_count(&tensor->shape) > n_elements_left) {
			return xnnd_error_set(err, -EINVAL, "input \"%s\": too few elements for the shape %s", name,
					      xnnd_shape_text(&tensor->shape).text);
		} else {
			n_elements_left -= xnnd_shape_count(&tensor->shape);
		}
		request->fill_bytes += tensor->data ? 0 : xnnd_oip_room(tensor);
	}
	return n_left ? xnnd_error_set(err, -EINVAL, "%zu bytes of the body belong to no input", n_left) : 0;
}

static int parse(char *body, size_t json_size, yyjson_doc **out, struct xnnd_error *err)
{
	char after[YYJSON_PADDING_SIZE];
	yyjson_read_err failure;

	if (json_size == 0)
		return xnnd_error_set(err, -EINVAL, "JSON at byte 0: there is none");
	/* yyjson needs zeros after the text, where binary tensors may start. */
	memcpy(after, body + json_size, sizeof(after));
	memset(body + json_size, 0, sizeof(after));
	*out = yyjson_read_opts(body, json_size, XNND_JSON_READ_FLAGS | YYJSON_READ_INSITU, NULL, &failure);
	memcpy(body + json_size, after, sizeof(after));
	if (failure.code == YYJSON_READ_ERROR_MEMORY_ALLOCATION)
		return xnnd_error_no_memory(err);
	return *out ? 0 : xnnd_error_set(err, -EINVAL, "JSON at byte %zu: %s", failure.pos, failure.msg);
}

int xnnd_oip_scan(char *body, size_t size, size_t json_size, struct xnnd_region *region,
		  struct xnnd_oip_request *request, struct xnnd_error *err)
{
	struct decoder d = { .region = region, .err = err };

	*request = (struct xnnd_oip_request){ 0 };

	int r = parse(body, json_size, &request->tree, err);

	if (r < 0)
		return r;
	read_request(&d, yyjson_doc_get_root(request->tree), request);
	return d.code ? d.code : locate_data(request, body, size, json_size, err);
}

int xnnd_oip_fill(struct xnnd_oip_request *request, uint8_t *memory, struct xnnd_error *err)
{
	for (size_t i = 0; i < request->n_inputs; i++) {
		struct xnnd_tensor *tensor = &request->inputs[i].tensor;
		const struct xnnd_oip_source *source = &request->sources[i];

		if (tensor->data)
			continue;
		if (!source->data)
			memcpy(memory, source->start, source->size);
		else if (xnnd_json_read_tensor(source->data, tensor->dtype, &tensor->shape, memory, NULL, err) < 0)
			return xnnd_error_prefix(err, -EINVAL, "input \"%s\"", request->inputs[i].name);
		tensor->data = memory;
		memory += xnnd_oip_room(tensor);
	}
	return 0;
}

void xnnd_oip_free_tree(struct xnnd_oip_request *request)
{
	yyjson_doc_free(request->tree);
	request->tree = NULL;
}
