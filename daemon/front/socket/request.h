/* request.h: one frame from a client, from its arrival to its one reply. Thread: loop. */
#pragma once

#include <cJSON.h>

#include "daemon/front/socket/connection.h"

struct xnnd_request {
	struct xnnd_service *service;
	struct xnnd_connection *connection;
	struct xnnd_frame frame; /* its tensors are aligned, have a readable tail, and may be used in place */
	int *fds;		 /* frame.header.n_fds of them; closed with the request */
	/* Optional: called if the connection closes first. The request must still be answered, now or later. */
	void (*cancel)(struct xnnd_request *request);
	void *data;		   /* the handler's */
	struct xnnd_waiter waiter; /* for a list in which it waits. Answering the request takes it out */

	/* private */
	struct xnnd_dlist link;
	struct xnnd_buffer *buffer;
};

/* A row of the table in request.c, by enum xnnd_frame_type. */
struct xnnd_request_type {
	const char *name;
	/* Answers the request exactly once, now or later. Called in the order in which the frames came. */
	void (*handle)(struct xnnd_request *request);
	uint16_t min_strings;
	bool admin_only;
	bool takes_fds;
};

/* Takes @buffer, into which @frame points. */
void xnnd_request_dispatch(struct xnnd_connection *connection, const struct xnnd_frame *frame,
			   struct xnnd_buffer *buffer);
/* The request's string number @index, or NULL. */
const char *xnnd_request_string(const struct xnnd_request *request, unsigned index);
/* Calls the request's handler again when a model has stopped loading. */
void xnnd_request_retry_later(struct xnnd_request *request);
/*
 * The version that the request's first string names, borrowed. NULL if the handler should just return: the request
 * has been answered with the error, or will be handled again once the model has loaded.
 */
struct xnnd_version *xnnd_request_find_version(struct xnnd_request *request);
/*
 * Lays a reply out in a new buffer, as xnnd_message_write() does, without sending it. Fills in the header's type and
 * id. Fails as xnnd_buffer_new() does, or with -EMSGSIZE.
 */
int xnnd_request_encode(const struct xnnd_request *request, struct xnnd_message *message, struct xnnd_buffer **out,
			struct xnnd_error *err);

/* Each of these answers the request and frees it. */

/*
 * Fills in the header's type, id and n_fds. Takes @fd, unless it is -1. @message may be NULL for an empty reply.
 * If it cannot be encoded, the answer is that error, which is also returned.
 */
int xnnd_request_reply(struct xnnd_request *request, struct xnnd_message *message, int fd);
/* Takes @json; NULL means that memory is out. */
void xnnd_request_reply_json(struct xnnd_request *request, cJSON *json);
/* @code is a negative errno that proto/status.h knows. */
void xnnd_request_fail(struct xnnd_request *request, int code, const struct xnnd_error *err);
void xnnd_request_fail_no_memory(struct xnnd_request *request);
/* For a handler that has given the connection its reply by itself. */
void xnnd_request_finish(struct xnnd_request *request);

/* Sends the failure of a frame that never became a request. */
void xnnd_reply_failure(struct xnnd_connection *connection, const struct xnnd_header *header, int code,
			const struct xnnd_error *err);
