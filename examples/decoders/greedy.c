/*
 * Continues a sequence of token ids, always with the likeliest token: greedy MODEL COUNT ID...
 * cc greedy.c $(pkg-config --cflags --libs libxnnd)
 */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <xnnd/decoder.h>

static int64_t likeliest(const struct xnnd_result *result)
{
	const struct xnnd_tensor *logits = &xnnd_result_output(result, 0)->tensor;
	const float *scores = logits->data;
	int64_t best = 0;

	for (int64_t id = 1; id < logits->shape.dims[2]; id++)
		if (scores[id] > scores[best])
			best = id;
	return best;
}

/* The first step sends the whole prompt, and each later one only the token that was chosen. */
static int decode(struct xnnd_decoder_stream *stream, int64_t *ids, size_t n_ids, long count)
{
	for (long i = 0; i < count; i++) {
		struct xnnd_result *result;

		if (xnnd_decoder_stream_step(stream, ids, n_ids, NULL, 0, &result) < 0) {
			fprintf(stderr, "%s\n", xnnd_decoder_stream_error(stream));
			return 1;
		}
		ids[0] = likeliest(result);
		n_ids = 1;
		xnnd_result_free(result);
		printf("%" PRId64 "\n", ids[0]);
	}
	return 0;
}

int main(int argc, char **argv)
{
	struct xnnd_decoder_stream *stream = NULL;
	struct xnnd_client *client = NULL;
	int status = 1;

	if (argc < 4) {
		fprintf(stderr, "usage: greedy MODEL COUNT ID...\n");
		return 2;
	}

	size_t n_ids = (size_t)argc - 3;
	int64_t *ids = calloc(n_ids, sizeof(*ids));

	for (size_t i = 0; ids && i < n_ids; i++)
		ids[i] = strtoll(argv[3 + i], NULL, 10);
	if (!ids || xnnd_client_new(NULL, &client) < 0)
		fprintf(stderr, "out of memory\n");
	else if (xnnd_decoder_stream_open(client, argv[1], &stream) < 0)
		fprintf(stderr, "%s\n", xnnd_client_error(client));
	else
		status = decode(stream, ids, n_ids, strtol(argv[2], NULL, 10));
	xnnd_decoder_stream_close(stream);
	xnnd_client_free(client);
	free(ids);
	return status;
}
