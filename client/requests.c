/* requests.c: the requests of xnnd/client.h, each as a frame. */
#include <stdlib.h>

#include "client/companions.h"
#include "client/connection.h"
#include "lib/base/clock.h"

#define RETRY_NS 5000000

/* A request whose only string, unless *@model is NULL, is that. */
static struct xnnd_message request_about(enum xnnd_frame_type type, const char *const *model)
{
	return (struct xnnd_message){ .header = { .type = type, .n_strings = *model != NULL }, .strings = model };
}

int xnnd_client_wait(struct xnnd_client *client, const char *const *models, size_t n_models)
{
	struct xnnd_message request = {
		.header = { .type = XNND_FRAME_WAIT, .n_strings = (uint16_t)XNND_MIN(n_models, UINT16_MAX) },
		.strings = models,
	};
	uint64_t timeout_ns = client->timeout_ns, start_ns = xnnd_clock_ns();
	int rc;

	while ((rc = xnnd_client_call(client, &request, NULL, NULL)) == -ECONNREFUSED || rc == -ECONNRESET ||
	       rc == -ESHUTDOWN) {
		nanosleep(&(struct timespec){ .tv_nsec = RETRY_NS }, NULL);
		if (!timeout_ns)
			continue;

		uint64_t spent_ns = xnnd_clock_ns() - start_ns;

		if (spent_ns >= timeout_ns) {
			rc = xnnd_error_prefix(&client->error, -ETIMEDOUT, "timed out");
			break;
		}
		client->timeout_ns = timeout_ns - spent_ns;
	}
	client->timeout_ns = timeout_ns;
	return rc;
}

int xnnd_client_describe(struct xnnd_client *client, const char *model, struct xnnd_result **out)
{
	struct xnnd_message request = request_about(XNND_FRAME_DESCRIBE, &model);

	return xnnd_client_call(client, &request, NULL, out);
}

int xnnd_client_infer(struct xnnd_client *client, const char *model, const struct xnnd_input *inputs, size_t n_inputs,
		      struct xnnd_result **out)
{
	struct xnnd_message request = request_about(XNND_FRAME_INFER, &model);

	return xnnd_client_call_with(client, &request, inputs, n_inputs, out);
}

static int call_for_json(struct xnnd_client *client, struct xnnd_message request, const int *fds, char **json)
{
	struct xnnd_result *reply;
	int rc = xnnd_client_call(client, &request, fds, json ? &reply : NULL);

	if (rc < 0 || !json)
		return rc;

	char *text = strdup(xnnd_result_text(reply));

	xnnd_result_free(reply);
	if (!text)
		return xnnd_error_no_memory(&client->error);
	*json = text;
	return 0;
}

int xnnd_client_models(struct xnnd_client *client, char **json)
{
	return call_for_json(client, (struct xnnd_message){ .header.type = XNND_FRAME_MODELS }, NULL, json);
}

int xnnd_client_info(struct xnnd_client *client, const char *model, char **json)
{
	return call_for_json(client, request_about(XNND_FRAME_INFO, &model), NULL, json);
}

int xnnd_client_stats(struct xnnd_client *client, char **json)
{
	return call_for_json(client, (struct xnnd_message){ .header.type = XNND_FRAME_STATS }, NULL, json);
}

int xnnd_client_reload(struct xnnd_client *client, char **json)
{
	return call_for_json(client, (struct xnnd_message){ .header.type = XNND_FRAME_RELOAD }, NULL, json);
}

int xnnd_client_unload(struct xnnd_client *client, const char *model, char **json)
{
	return call_for_json(client, request_about(XNND_FRAME_UNLOAD, &model), NULL, json);
}

int xnnd_client_load(struct xnnd_client *client, const char *model, const char *path, const char *sharing, char **json)
{
	struct xnnd_model_files files;
	int rc = xnnd_model_files_init(&files, path, &client->error);

	if (rc == 0) {
		const char *strings[XNND_LOAD_COMPANIONS + XNND_FRAME_MAX_FDS] = {
			[XNND_LOAD_MODEL] = model,
			[XNND_LOAD_FILE] = files.names[0],
			[XNND_LOAD_SHARING] = sharing,
		};
		struct xnnd_message request = {
			.header = { .type = XNND_FRAME_LOAD, .n_fds = files.count, .n_strings = XNND_LOAD_COMPANIONS },
			.strings = strings,
		};

		for (size_t i = 1; i < files.count; i++)
			strings[request.header.n_strings++] = files.names[i];
		rc = call_for_json(client, request, files.fds, json);
	}
	xnnd_model_files_fini(&files);
	return rc;
}
