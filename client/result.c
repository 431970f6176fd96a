#include "client/result.h"

#include <stdlib.h>
#include <unistd.h>

static struct xnnd_tensor_info *unpack(struct xnnd_list list, struct xnnd_tensor_info *next)
{
	struct xnnd_wire_tensor t;

	while (xnnd_list_tensor(&list, &t))
		*next++ = (struct xnnd_tensor_info){
			.name = t.name,
			.alias = t.alias,
			.tensor = t.tensor,
			.scale = t.scale,
			.zero_point = t.zero_point,
			.role = t.role,
			.position = t.position,
			.size = xnnd_shape_is_valid(&t.tensor.shape)
					? xnnd_tensor_bytes(t.tensor.dtype, &t.tensor.shape)
					: 0,
		};
	return next;
}

int xnnd_result_new(void *bytes, size_t size, struct xnnd_client_mapping *mapping, struct xnnd_result **out,
		    struct xnnd_error *err)
{
	struct xnnd_frame frame;

	if (xnnd_frame_decode(bytes, size, &frame, err) < 0)
		return xnnd_error_prefix(err, -EPROTO, "the daemon's reply");

	size_t n_tensors = (size_t)frame.header.n_inputs + frame.header.n_outputs;
	struct xnnd_result *result = malloc(sizeof(*result) + n_tensors * sizeof(result->tensors[0]));
	void *payloads = NULL;
	int rc = result ? xnnd_client_mapping_collect(mapping, &frame, &payloads) : -ENOMEM;

	if (rc < 0) {
		free(result);
		return rc == -EPROTO ? xnnd_error_set(err, rc, "the daemon's reply lies outside the mapping")
				     : xnnd_error_no_memory(err);
	}
	*result = (struct xnnd_result){ .bytes = bytes, .payloads = payloads, .frame = frame, .fd = -1 };
	unpack(frame.outputs, unpack(frame.inputs, result->tensors));
	*out = result;
	return 0;
}

void xnnd_result_free(struct xnnd_result *result)
{
	if (!result)
		return;
	if (result->fd >= 0)
		close(result->fd);
	free(result->payloads);
	free(result->bytes);
	free(result);
}

const struct xnnd_tensor_info *xnnd_result_input(const struct xnnd_result *result, size_t index)
{
	return index < result->frame.header.n_inputs ? &result->tensors[index] : NULL;
}

const struct xnnd_tensor_info *xnnd_result_output(const struct xnnd_result *result, size_t index)
{
	const struct xnnd_header *header = &result->frame.header;

	return index < header->n_outputs ? &result->tensors[header->n_inputs + index] : NULL;
}

static const struct xnnd_tensor_info *find(const struct xnnd_tensor_info *tensors, size_t count, const char *name)
{
	if (!*name)
		return NULL;
	for (size_t i = 0; i < count; i++)
		if (!strcmp(tensors[i].name, name))
			return &tensors[i];
	for (size_t i = 0; i < count; i++)
		if (!strcmp(tensors[i].alias, name))
			return &tensors[i];
	if (name[strspn(name, "0123456789")])
		return NULL;
	for (size_t i = 0; i < count; i++)
		if (tensors[i].position == strtoul(name, NULL, 10))
			return &tensors[i];
	return NULL;
}

const struct xnnd_tensor_info *xnnd_result_find_input(const struct xnnd_result *result, const char *name)
{
	return find(xnnd_result_input(result, 0), result->frame.header.n_inputs, name);
}

const struct xnnd_tensor_info *xnnd_result_find_output(const struct xnnd_result *result, const char *name)
{
	return find(xnnd_result_output(result, 0), result->frame.header.n_outputs, name);
}

uint64_t xnnd_result_compute_ns(const struct xnnd_result *result)
{
	return result->frame.header.time_ns;
}

const char *xnnd_result_text(const struct xnnd_result *result)
{
	struct xnnd_list strings = result->frame.strings;
	const char *text = xnnd_list_string(&strings);

	return text ? text : "";
}
