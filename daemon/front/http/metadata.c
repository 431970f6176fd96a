/* Health, and what the server and its models say about themselves. */
#include <stdio.h>

#include "daemon/front/http/codec.h"
#include "daemon/front/http/routes.h"
#include "daemon/front/http/server.h"

static void reply_health(struct xnnd_http_exchange *exchange, const char *model, const char *key, bool healthy)
{
	struct xnnd_json json = xnnd_json_begin();

	xnnd_json_string(&json, json.root, "name", model);
	xnnd_json_bool(&json, json.root, key, healthy);
	xnnd_http_reply_json(exchange, healthy ? 200 : 503, xnnd_json_finish(&json));
}

void xnnd_http_handle_live(struct xnnd_http_exchange *exchange)
{
	reply_health(exchange, NULL, "live", true);
}

void xnnd_http_handle_ready(struct xnnd_http_exchange *exchange)
{
	reply_health(exchange, NULL, "ready", xnnd_http_is_ready(exchange->http));
}

void xnnd_http_handle_server(struct xnnd_http_exchange *exchange)
{
	static const char *const extensions[] = { "binary_tensor_data", "model_configuration", "sequence" };
	struct xnnd_json json = xnnd_json_begin();

	xnnd_json_string(&json, json.root, "name", PACKAGE_NAME);
	xnnd_json_string(&json, json.root, "version", PACKAGE_VERSION);
	xnnd_json_add(&json, json.root, "extensions", cJSON_CreateStringArray(extensions, XNND_COUNT(extensions)));
	xnnd_http_reply_json(exchange, 200, xnnd_json_finish(&json));
}

/* NULL if the request has been answered with the reason. */
static const struct xnnd_version *find_version(struct xnnd_http_exchange *exchange)
{
	struct xnnd_version *version = NULL;
	struct xnnd_error err;
	int r = xnnd_peer_find_version(exchange->peer, exchange->model, &version, &err);

	if (r < 0)
		xnnd_http_fail(exchange, xnnd_http_status(r), &err);
	return version;
}

void xnnd_http_handle_model_ready(struct xnnd_http_exchange *exchange)
{
	if (find_version(exchange))
		reply_health(exchange, exchange->model, "ready", exchange->http->service->loop->phase < XNND_LEAVING);
}

/* The protocol's metadata and Triton's model configuration say the same in different words. */
struct dialect {
	const char *inputs, *outputs, *type, *type_prefix, *shape;
	bool marks_optional;
};

/* The protocol cannot say that a rank is open, so that shows as one open dimension. */
static cJSON *add_port(struct xnnd_json *json, cJSON *array, const struct xnnd_port *port,
		       const struct dialect *dialect)
{
	const struct xnnd_shape shape = port->shape.rank < 0 ? XNND_SHAPE(XNND_DIM_OPEN) : port->shape;
	cJSON *object = xnnd_json_object(json, array, NULL);
	char type[16];

	snprintf(type, sizeof(type), "%s%s", dialect->type_prefix, xnnd_oip_datatype(port->dtype));
	xnnd_json_string(json, object, "name", port->name);
	xnnd_json_string(json, object, dialect->type, type);

	cJSON *dims = xnnd_json_array(json, object, dialect->shape);

	for (int i = 0; i < shape.rank; i++)
		xnnd_json_number(json, dims, NULL, (double)shape.dims[i]);
	return object;
}

static struct xnnd_json describe(const struct xnnd_version *version, const struct dialect *dialect)
{
	const struct xnnd_model_info *info = xnnd_model_info(version->model);
	struct xnnd_json json = xnnd_json_begin();

	xnnd_json_string(&json, json.root, "name", version->config->name);
	xnnd_json_string(&json, json.root, "platform", info->format);

	cJSON *inputs = xnnd_json_array(&json, json.root, dialect->inputs);
	cJSON *outputs = xnnd_json_array(&json, json.root, dialect->outputs);

	for (const struct xnnd_port *port = info->inputs; port < info->inputs + info->n_inputs; port++) {
		cJSON *object = port->role == XNND_ROLE_CONSTANT ? NULL : add_port(&json, inputs, port, dialect);

		if (object && dialect->marks_optional)
			xnnd_json_bool(&json, object, "optional", port->role != XNND_ROLE_FREE);
	}
	for (uint32_t i = 0; i < info->n_outputs; i++) {
		struct xnnd_port port = xnnd_version_output(version, i);

		add_port(&json, outputs, &port, dialect);
	}
	return json;
}

void xnnd_http_handle_model(struct xnnd_http_exchange *exchange)
{
	static const struct dialect dialect = { "inputs", "outputs", "datatype", "", "shape", false };
	const struct xnnd_version *version = find_version(exchange);

	if (!version)
		return;

	struct xnnd_json json = describe(version, &dialect);

	xnnd_json_string(&json, xnnd_json_array(&json, json.root, "versions"), NULL, XNND_OIP_VERSION);
	xnnd_http_reply_json(exchange, 200, xnnd_json_finish(&json));
}

void xnnd_http_handle_model_config(struct xnnd_http_exchange *exchange)
{
	static const struct dialect dialect = { "input", "output", "data_type", "TYPE_", "dims", true };
	const struct xnnd_version *version = find_version(exchange);

	if (!version)
		return;

	struct xnnd_json json = describe(version, &dialect);

	xnnd_json_string(&json, json.root, "backend", PACKAGE_NAME);
	xnnd_json_number(&json, json.root, "max_batch_size", 0); /* the shapes are whole, with any batch axis */
	xnnd_http_reply_json(exchange, 200, xnnd_json_finish(&json));
}
