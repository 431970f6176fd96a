/*
 * sequence.h: Triton's sequences. Each is a stream that belongs to a user, a model and an id, and not to a connection.
 * Thread: loop.
 */
#pragma once

#include "daemon/front/http/codec.h"
#include "daemon/serve/service.h"

struct xnnd_http_sequences {
	struct xnnd_service *service;
	struct xnnd_dlist open; /* those that further requests may join */
	uv_timer_t idle_timer;
};

/* One request of a sequence. It is answered through the ops of @job, which is filled in as for submitting. */
struct xnnd_http_sequence_step {
	struct xnnd_http_sequences *sequences;
	struct xnnd_job *job;
	const struct xnnd_oip_request *request;
	struct xnnd_waiter waiter; /* private: for the model to load, and then for its turn */
};

void xnnd_http_sequences_init(struct xnnd_http_sequences *sequences, struct xnnd_service *service);
/* Each ends once its waiting steps have run. */
void xnnd_http_sequences_end_all(struct xnnd_http_sequences *sequences);
/* Borrows @step until the job's done(). Outputs that are the stream's state have no type in its prepare(). */
void xnnd_http_sequence_submit(struct xnnd_http_sequence_step *step);
