#include <string.h>

#include "daemon/front/http/codec.h"
#include "daemon/front/http/scanner.h"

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

static bool is(const struct xnnd_scanner_key *key, const char *name)
{
	return strcmp(key->text, name) == 0;
}

/* The next member that is not null. Clients that are generated from the protocol's schema send those for "absent". */
static bool next_member(struct xnnd_scanner *s, size_t *count, struct xnnd_scanner_key *key)
{
	while (xnnd_scanner_member(s, (*count)++, key)) {
		if (xnnd_scanner_peek(s) != 'n')
			return true;
		xnnd_scanner_skip(s);
	}
	return false;
}

#define XNND_FOR_EACH_MEMBER(s, key) for (size_t n_members = 0; next_member(s, &n_members, key);)

static uint64_t read_unsigned(struct xnnd_scanner *s)
{
	uint64_t value = 0;

	xnnd_scanner_store(s, XNND_U64, &value, 0);
	return value;
}

/* Parameters that we do not know are hints, except those that would change the answer. */
static void skip_parameter(struct xnnd_scanner *s, const struct xnnd_scanner_key *key)
{
	bool is_set = xnnd_scanner_peek(s) != '0';

	if (is_set && is(key, "sequence_id"))
		xnnd_scanner_fail(s, "sequence_id is not supported: HTTP keeps no state, so send it as an input");
	if (is_set && (is(key, "classification") || is(key, "shared_memory_region")))
		xnnd_scanner_fail(s, "the parameter \"%s\" is not supported", key->text);
	xnnd_scanner_skip(s);
}

static enum xnnd_dtype read_datatype(struct xnnd_scanner *s)
{
	const char *name = xnnd_scanner_string(s);

	for (enum xnnd_dtype dtype = XNND_DTYPE_NONE + 1; dtype < XNND_N_DTYPES; dtype++)
		if (strcmp(name, datatypes[dtype]) == 0)
			return dtype;
	xnnd_scanner_fail(s,
			  "the datatype \"%s\" is not supported; there are BOOL, INT8 to INT64, UINT8 to UINT64, "
			  "FP16, BF16, FP32 and FP64",
			  name);
	return XNND_DTYPE_NONE;
}

static void read_shape(struct xnnd_scanner *s, struct xnnd_shape *shape)
{
	for (shape->rank = 0; xnnd_scanner_element(s, (size_t)shape->rank); shape->rank++) {
		if (shape->rank == XNND_MAX_RANK) {
			xnnd_scanner_fail(s, "a shape has more than %d dimensions", XNND_MAX_RANK);
			return;
		}
		xnnd_scanner_store(s, XNND_I64, shape->dims, (size_t)shape->rank);
	}
	if (!xnnd_shape_is_valid(shape))
		xnnd_scanner_fail(s, "a shape is negative, or has more than %d elements", XNND_MAX_ELEMENTS);
}

static void read_input_parameters(struct xnnd_scanner *s, struct xnnd_oip_source *source)
{
	struct xnnd_scanner_key key;

	XNND_FOR_EACH_MEMBER(s, &key) {
		if (is(&key, "binary_data_size")) {
			source->binary = true;
			source->size = read_unsigned(s);
		} else {
			skip_parameter(s, &key);
		}
	}
}

static void read_input(struct xnnd_scanner *s, struct xnnd_job_input *input, struct xnnd_oip_source *source)
{
	struct xnnd_scanner_key key;

	input->tensor.shape.rank = XNND_RANK_UNKNOWN;
	input->position = -1;
	XNND_FOR_EACH_MEMBER(s, &key) {
		if (is(&key, "name")) {
			input->name = xnnd_scanner_string(s);
		} else if (is(&key, "datatype")) {
			input->tensor.dtype = read_datatype(s);
		} else if (is(&key, "shape")) {
			read_shape(s, &input->tensor.shape);
		} else if (is(&key, "parameters")) {
			read_input_parameters(s, source);
		} else if (is(&key, "data")) {
			source->start = s->pos;
			xnnd_scanner_skip(s);
			source->size = (size_t)(s->pos - source->start);
		} else {
			xnnd_scanner_skip(s);
		}
	}
	if (!input->name || input->tensor.dtype == XNND_DTYPE_NONE || input->tensor.shape.rank < 0)
		xnnd_scanner_fail(s, "an input needs \"name\", \"shape\" and \"datatype\"");
	else if (source->binary == (source->start != NULL))
		xnnd_scanner_fail(s, "input \"%s\" needs either \"data\" or \"binary_data_size\"", input->name);
}

static void read_output_parameters(struct xnnd_scanner *s, struct xnnd_oip_output *output)
{
	struct xnnd_scanner_key key;

	XNND_FOR_EACH_MEMBER(s, &key) {
		if (is(&key, "binary_data")) {
			output->has_format = true;
			output->binary = xnnd_scanner_bool(s);
		} else {
			skip_parameter(s, &key);
		}
	}
}

static void read_output(struct xnnd_scanner *s, struct xnnd_oip_output *output)
{
	struct xnnd_scanner_key key;

	XNND_FOR_EACH_MEMBER(s, &key) {
		if (is(&key, "name"))
			output->name = xnnd_scanner_string(s);
		else if (is(&key, "parameters"))
			read_output_parameters(s, output);
		else
			xnnd_scanner_skip(s);
	}
	if (!output->name)
		xnnd_scanner_fail(s, "an output needs \"name\"");
}

/* Room for item @count, zeroed, in an array that doubles at each power of two. Check s->code before using it. */
static void *grow(struct xnnd_scanner *s, void *items, size_t count, size_t item_size)
{
	if (count == XNND_MAX_PORTS)
		xnnd_scanner_fail(s, "more than %d inputs or outputs", XNND_MAX_PORTS);
	if (s->code || (count & (count - 1)))
		return items;

	void *grown = xnnd_region_alloc(s->region, XNND_MAX(2 * count, 1), item_size);

	if (!grown)
		s->code = xnnd_error_no_memory(s->err);
	return grown && count ? memcpy(grown, items, count * item_size) : grown;
}

static void read_inputs(struct xnnd_scanner *s, struct xnnd_oip_request *request)
{
	for (size_t i = 0; xnnd_scanner_element(s, i); i++, request->n_inputs++) {
		request->inputs = grow(s, request->inputs, request->n_inputs, sizeof(*request->inputs));
		request->sources = grow(s, request->sources, request->n_inputs, sizeof(*request->sources));
		if (s->code)
			return;
		read_input(s, &request->inputs[request->n_inputs], &request->sources[request->n_inputs]);
	}
}

static void read_outputs(struct xnnd_scanner *s, struct xnnd_oip_request *request)
{
	for (size_t i = 0; xnnd_scanner_element(s, i); i++, request->n_outputs++) {
		request->outputs = grow(s, request->outputs, request->n_outputs, sizeof(*request->outputs));
		if (s->code)
			return;
		read_output(s, &request->outputs[request->n_outputs]);
	}
}

static void read_parameters(struct xnnd_scanner *s, struct xnnd_oip_request *request)
{
	struct xnnd_scanner_key key;

	XNND_FOR_EACH_MEMBER(s, &key) {
		if (is(&key, "binary_data_output"))
			request->binary_outputs = xnnd_scanner_bool(s);
		else if (is(&key, "timeout"))
			request->timeout_us = read_unsigned(s);
		else
			skip_parameter(s, &key);
	}
}

static void read_request(struct xnnd_scanner *s, struct xnnd_oip_request *request)
{
	struct xnnd_scanner_key key;

	XNND_FOR_EACH_MEMBER(s, &key) {
		if (is(&key, "id") && request->id)
			xnnd_scanner_fail(s, "\"id\" is given twice");
		else if (is(&key, "id"))
			request->id = xnnd_scanner_string(s);
		else if (is(&key, "inputs"))
			read_inputs(s, request);
		else if (is(&key, "outputs"))
			read_outputs(s, request);
		else if (is(&key, "parameters"))
			read_parameters(s, request);
		else
			xnnd_scanner_skip(s);
	}
	xnnd_scanner_finish(s);
	for (size_t i = 0; i < request->n_outputs && !s->code; i++)
		if (!request->outputs[i].has_format)
			request->outputs[i].binary = request->binary_outputs;
}

size_t xnnd_oip_room(const struct xnnd_tensor *tensor)
{
	return XNND_ROUND_UP(xnnd_tensor_bytes(tensor->dtype, &tensor->shape) + 1, XNND_CACHE_LINE);
}

/* After this, the memory that a request asks for is in proportion to its own size. */
static int locate_data(struct xnnd_oip_request *request, const char *binary, size_t n_left, struct xnnd_error *err)
{
	for (size_t i = 0; i < request->n_inputs; i++) {
		struct xnnd_tensor *tensor = &request->inputs[i].tensor;
		struct xnnd_oip_source *source = &request->sources[i];
		size_t bytes = xnnd_tensor_bytes(tensor->dtype, &tensor->shape);
		const char *name = request->inputs[i].name;

		if (source->binary) {
			if (source->size != bytes || bytes > n_left)
				return xnnd_error_set(err, -EINVAL,
						      "input \"%s\" takes %zu bytes, but binary_data_size is %zu, and "
						      "the body has %zu left",
						      name, bytes, source->size, n_left);
			source->start = binary;
			tensor->data = (uintptr_t)binary % xnnd_dtype_size(tensor->dtype) ? NULL : binary;
			binary += bytes;
			n_left -= bytes;
		} else if (xnnd_shape_count(&tensor->shape) > (source->size + 1) / 2) {
			return xnnd_error_set(err, -EINVAL, "input \"%s\": too few elements for the shape %s", name,
					      xnnd_shape_text(&tensor->shape).text);
		}
		request->fill_bytes += tensor->data ? 0 : xnnd_oip_room(tensor);
	}
	return n_left ? xnnd_error_set(err, -EINVAL, "%zu bytes of the body belong to no input", n_left) : 0;
}

int xnnd_oip_scan(const char *body, size_t size, size_t json_size, struct xnnd_region *region,
		  struct xnnd_oip_request *request, struct xnnd_error *err)
{
	struct xnnd_scanner s = { body, body, body + json_size, region, err, 0 };

	*request = (struct xnnd_oip_request){ .body = body };
	read_request(&s, request);
	return s.code ? s.code : locate_data(request, body + json_size, size - json_size, err);
}

/* Reads @rank levels of arrays, of the lengths in @dims, from element @index on. Returns the index after them. */
static size_t read_elements(struct xnnd_scanner *s, const struct xnnd_tensor *tensor, const int64_t *dims, int rank,
			    void *data, size_t index)
{
	size_t i = 0;

	if (rank == 0) {
		xnnd_scanner_store(s, tensor->dtype, data, index);
		return index + 1;
	}
	for (; xnnd_scanner_element(s, i); i++) {
		if (i == (size_t)dims[0])
			xnnd_scanner_fail(s, "too many elements for the shape %s",
					  xnnd_shape_text(&tensor->shape).text);
		else
			index = read_elements(s, tensor, dims + 1, rank - 1, data, index);
	}
	if (i < (size_t)dims[0])
		xnnd_scanner_fail(s, "too few elements for the shape %s", xnnd_shape_text(&tensor->shape).text);
	return index;
}

/* The elements are in one flat array, or nested just as the shape says. */
static void read_data(struct xnnd_scanner *s, const struct xnnd_tensor *tensor, void *data)
{
	int64_t count = (int64_t)xnnd_shape_count(&tensor->shape);
	struct xnnd_scanner ahead = *s;

	if (xnnd_scanner_peek(&ahead) == '[' && (!xnnd_scanner_element(&ahead, 0) || xnnd_scanner_peek(&ahead) != '['))
		read_elements(s, tensor, &count, 1, data, 0);
	else
		read_elements(s, tensor, tensor->shape.dims, tensor->shape.rank, data, 0);
}

int xnnd_oip_fill(struct xnnd_oip_request *request, uint8_t *memory, struct xnnd_error *err)
{
	for (size_t i = 0; i < request->n_inputs; i++) {
		struct xnnd_tensor *tensor = &request->inputs[i].tensor;
		const struct xnnd_oip_source *source = &request->sources[i];
		struct xnnd_scanner s = { request->body, source->start, source->start + source->size, NULL, err, 0 };

		if (tensor->data)
			continue;
		if (source->binary)
			memcpy(memory, source->start, source->size);
		else
			read_data(&s, tensor, memory);
		if (s.code)
			return xnnd_error_prefix(err, s.code, "input \"%s\"", request->inputs[i].name);
		tensor->data = memory;
		memory += xnnd_oip_room(tensor);
	}
	return 0;
}
