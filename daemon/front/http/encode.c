#include <string.h>

#include "daemon/front/http/codec.h"

/* More than the keys, the punctuation, the type and the shape of one output, or of the reply itself. */
#define FRAME_BYTES 320

static char *write_output(char *out, const struct xnnd_oip_output *output)
{
	const struct xnnd_tensor *tensor = &output->tensor;

	out = stpcpy(out, "{\"name\":");
	out = xnnd_json_write_string(out, output->name);
	out += sprintf(out, ",\"datatype\":\"%s\",\"shape\":", xnnd_oip_datatype(tensor->dtype));
	out = xnnd_json_write_list(out, XNND_I64, tensor->shape.dims, (size_t)tensor->shape.rank, false);
	if (output->binary)
		return out + sprintf(out, ",\"parameters\":{\"binary_data_size\":%zu}}",
				     xnnd_tensor_bytes(tensor->dtype, &tensor->shape));
	out = stpcpy(out, ",\"data\":");
	out = xnnd_json_write_list(out, tensor->dtype, tensor->data, xnnd_shape_count(&tensor->shape), false);
	return stpcpy(out, "}");
}

size_t xnnd_oip_reply_bound(const struct xnnd_oip_request *request, const char *model)
{
	size_t size =
		FRAME_BYTES + xnnd_json_string_room(model) + xnnd_json_string_room(request->id ? request->id : "");

	for (size_t i = 0; i < request->n_outputs; i++) {
		const struct xnnd_oip_output *output = &request->outputs[i];

		size += FRAME_BYTES + xnnd_json_string_room(output->name);
		if (!output->binary)
			size += xnnd_json_list_room(output->tensor.dtype, xnnd_shape_count(&output->tensor.shape));
	}
	return size;
}

size_t xnnd_oip_reply_write(const struct xnnd_oip_request *request, const char *model, char *start)
{
	char *out = stpcpy(start, "{\"model_name\":");

	out = xnnd_json_write_string(out, model);
	out = stpcpy(out, ",\"model_version\":\"" XNND_OIP_VERSION "\"");
	if (request->id) {
		out = stpcpy(out, ",\"id\":");
		out = xnnd_json_write_string(out, request->id);
	}
	out = stpcpy(out, ",\"outputs\":[");
	for (size_t i = 0; i < request->n_outputs; i++) {
		out = stpcpy(out, i ? "," : "");
		out = write_output(out, &request->outputs[i]);
	}
	out = stpcpy(out, "]}");
	return (size_t)(out - start);
}
