/* connection.h: the inside of libxnnd: one request and its reply at a time, over a socket that comes back. */
#pragma once

#include "client/result.h"
#include "proto/socket.h"

struct xnnd_client {
	char *path; /* NULL for the usual places */
	int fd;	    /* -1 while there is no connection */
	uint64_t timeout_ns, last_id;
	size_t last_reply_size;
	struct xnnd_client_mapping mapping;
	struct xnnd_error error;
};

/*
 * Measures and sends @request, with header.n_fds borrowed descriptors, and waits for the reply. Fills in the id and
 * the timeout. A failing status becomes its errno; with no daemon it is -ECONNREFUSED, and -ECONNRESET if the daemon
 * went away. @out may be NULL.
 */
int xnnd_client_call(struct xnnd_client *client, struct xnnd_message *request, const int *fds,
		     struct xnnd_result **out);
/* The same, after adding @inputs to @request. An input whose data is NULL goes as a description, unless it is empty. */
int xnnd_client_call_with(struct xnnd_client *client, struct xnnd_message *request, const struct xnnd_input *inputs,
			  size_t n_inputs, struct xnnd_result **out);
