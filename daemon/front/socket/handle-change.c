/* The requests that change the models. Once accepted, they go through even if their client leaves. */
#include <stdlib.h>

#include "daemon/front/socket/handlers.h"
#include "daemon/models/change.h"

static void answer(void *data, int code, const struct xnnd_error *err, cJSON *report)
{
	struct xnnd_request *request = data;

	free(request->data);
	if (code < 0)
		xnnd_request_fail(request, code, err);
	else
		xnnd_request_reply_json(request, report);
}

static void submit(struct xnnd_request *request, struct xnnd_change_request change)
{
	struct xnnd_error err;

	change.name = xnnd_request_string(request, 0);
	change.done = answer;
	change.data = request;
	if (xnnd_change_submit(request->service->models, &change) < 0)
		answer(request, xnnd_error_no_memory(&err), &err, NULL);
}

void xnnd_handle_reload(struct xnnd_request *request)
{
	submit(request, (struct xnnd_change_request){ .kind = XNND_CHANGE_RELOAD });
}

void xnnd_handle_unload(struct xnnd_request *request)
{
	submit(request, (struct xnnd_change_request){ .kind = XNND_CHANGE_UNLOAD });
}

void xnnd_handle_load(struct xnnd_request *request)
{
	unsigned n_companions = request->frame.header.n_strings - XNND_LOAD_COMPANIONS;
	struct xnnd_error err;

	if (request->frame.header.n_fds != 1 + n_companions) {
		xnnd_error_set(&err, -EINVAL, "load: expected %u descriptors, got %u", 1 + n_companions,
			       request->frame.header.n_fds);
		xnnd_request_fail(request, -EINVAL, &err);
		return;
	}

	struct xnnd_companion *companions = calloc(n_companions + 1, sizeof(*companions));

	if (!companions) {
		xnnd_request_fail_no_memory(request);
		return;
	}
	request->data = companions;
	for (unsigned i = 0; i < n_companions; i++)
		companions[i] = (struct xnnd_companion){ xnnd_request_string(request, XNND_LOAD_COMPANIONS + i),
							 request->fds[1 + i] };
	submit(request, (struct xnnd_change_request){
				.kind = XNND_CHANGE_LOAD,
				.path = xnnd_request_string(request, XNND_LOAD_FILE),
				.sharing = xnnd_request_string(request, XNND_LOAD_SHARING),
				.fd = request->fds[0],
				.companions = companions,
				.n_companions = n_companions,
			});
}
