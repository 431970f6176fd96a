/*
 * xnnd/decoder.h: a stream of a model that is served with `decoder` settings. It takes token ids and gives logits, and
 * the daemon keeps the cache. Link with `pkg-config --libs libxnnd`.
 *
 * Functions that return int return 0 or -errno. They block. One thread at a time may use a stream.
 */
#pragma once

#include "client.h"

#ifdef __cplusplus
extern "C" {
#endif

struct xnnd_decoder_stream;

/*
 * The stream has a connection of its own, with @client's socket and timeout, and may outlive @client. After a failure,
 * xnnd_client_error() says why.
 */
int xnnd_decoder_stream_open(struct xnnd_client *client, const char *model, struct xnnd_decoder_stream **out);
/* Closing NULL does nothing. */
void xnnd_decoder_stream_close(struct xnnd_decoder_stream *stream);
/* The last failure, in words. Valid until the next call on @stream. */
const char *xnnd_decoder_stream_error(const struct xnnd_decoder_stream *stream);

/*
 * Adds tokens. The result's output 0 is float32 [1, 1, vocabulary]: the logits that follow the last of them. @others
 * are the inputs, such as "encoder_hidden_states", that come with the first step. A step that is refused changes
 * nothing; past the context it is -ENOSPC. After -ETIMEDOUT or -ECONNRESET the stream has ended.
 */
int xnnd_decoder_stream_step(struct xnnd_decoder_stream *stream, const int64_t *ids, size_t n_ids,
			     const struct xnnd_input *others, size_t n_others, struct xnnd_result **out);
/* The number of tokens so far. */
size_t xnnd_decoder_stream_length(const struct xnnd_decoder_stream *stream);
/* Forgets all but the first @length tokens. -EINVAL if there are fewer. */
int xnnd_decoder_stream_rewind(struct xnnd_decoder_stream *stream, size_t length);
/* Forgets all tokens, and the inputs of the first step. */
int xnnd_decoder_stream_reset(struct xnnd_decoder_stream *stream);

#ifdef __cplusplus
}
#endif
