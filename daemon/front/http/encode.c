#include <string.h>

#include "daemon/front/http/codec.h"
#include "daemon/front/http/number.h"
#include "daemon/text.h"

/* More than the keys, the punctuation, the type and the shape of one output, or of the reply itself. */
#define FRAME_BYTES 256
#define ESCAPE_BYTES 6

static char *write_string(char *out, const char *text)
{
	*out++ = '"';
	for (size_t length; *text; text += XNND_MAX(length, 1)) {
		unsigned char first = (unsigned char)*text;

		length = xnnd_utf8_length(text);
		if (first < ' ' || first == '"' || first == '\\') {
			out = stpcpy(out, "\\u00");
			*out++ = (char)('0' + first / 16);
			*out++ = "0123456789abcdef"[first % 16];
		} else {
			out = mempcpy(out, length ? text : "?", XNND_MAX(length, 1));
		}
	}
	return stpcpy(out, "\"");
}

static char *write_array(char *out, enum xnnd_dtype dtype, const void *data, size_t count)
{
	*out++ = '[';
	for (size_t i = 0; i < count; i++) {
		if (i)
			*out++ = ',';
		out = xnnd_number_write(out, dtype, data, i);
	}
	return stpcpy(out, "]");
}

static char *write_output(char *out, const struct xnnd_oip_output *output)
{
	const struct xnnd_tensor *tensor = &output->tensor;
	uint64_t bytes = xnnd_tensor_bytes(tensor->dtype, &tensor->shape);

	out = write_string(stpcpy(out, "{\"name\":"), output->name);
	out = write_string(stpcpy(out, ",\"datatype\":"), xnnd_oip_datatype(tensor->dtype));
	out = write_array(stpcpy(out, ",\"shape\":"), XNND_I64, tensor->shape.dims, (size_t)tensor->shape.rank);
	if (output->binary) {
		out = xnnd_number_write(stpcpy(out, ",\"parameters\":{\"binary_data_size\":"), XNND_U64, &bytes, 0);
		return stpcpy(out, "}}");
	}
	out = write_array(stpcpy(out, ",\"data\":"), tensor->dtype, tensor->data, xnnd_shape_count(&tensor->shape));
	return stpcpy(out, "}");
}

size_t xnnd_oip_reply_bound(const struct xnnd_oip_request *request, const char *model)
{
	size_t size = FRAME_BYTES + ESCAPE_BYTES * (strlen(model) + (request->id ? strlen(request->id) : 0));

	for (size_t i = 0; i < request->n_outputs; i++) {
		const struct xnnd_oip_output *output = &request->outputs[i];

		size += FRAME_BYTES + ESCAPE_BYTES * strlen(output->name);
		if (!output->binary)
			size += xnnd_shape_count(&output->tensor.shape) * (xnnd_number_width(output->tensor.dtype) + 1);
	}
	return size;
}

size_t xnnd_oip_reply_write(const struct xnnd_oip_request *request, const char *model, char *out)
{
	char *p = write_string(stpcpy(out, "{\"model_name\":"), model);

	p = stpcpy(p, ",\"model_version\":\"" XNND_OIP_VERSION "\"");
	if (request->id)
		p = write_string(stpcpy(p, ",\"id\":"), request->id);
	p = stpcpy(p, ",\"outputs\":[");
	for (size_t i = 0; i < request->n_outputs; i++)
		p = write_output(stpcpy(p, i ? "," : ""), &request->outputs[i]);
	return (size_t)(stpcpy(p, "]}") - out);
}
