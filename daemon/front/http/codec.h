/*
 * codec.h: the bodies of an inference in the Open Inference Protocol, with Triton's binary extension. Nothing here
 * allocates a tensor, so the caller can count that memory first. Any thread.
 */
#pragma once

#include "daemon/models/inputs.h"
#include "lib/base/tensor-json.h"

/* The one version that every model has. */
#define XNND_OIP_VERSION "1"

/* Where an input's elements are in the body. */
struct xnnd_oip_source {
	yyjson_val *data; /* or NULL if they are binary */
	const char *start;
	uint64_t size;
};

struct xnnd_oip_output {
	const char *name;
	bool binary;
	struct xnnd_tensor tensor;
};

struct xnnd_oip_request {
	const char *id; /* or NULL */
	uint64_t timeout_us;
	const char *sequence_id; /* or NULL; a number has its digits */
	bool sequence_start, sequence_end;
	bool binary_outputs;
	struct xnnd_job_input *inputs; /* data is NULL until xnnd_oip_fill(), unless it can be used in place */
	struct xnnd_oip_source *sources;
	struct xnnd_oip_output *outputs; /* none: all of the model's */
	size_t n_inputs, n_outputs;
	size_t fill_bytes; /* the memory that xnnd_oip_fill() needs */
	yyjson_doc *tree;
};

/* "FP32"; "UNKNOWN" for XNND_DTYPE_NONE. */
const char *xnnd_oip_datatype(enum xnnd_dtype dtype);
/* The bytes that @tensor takes among others in one buffer. Never 0, so that no two share an address. */
size_t xnnd_oip_room(const struct xnnd_tensor *tensor);

/*
 * Reads all but the elements. The first @json_size bytes of @body are JSON, and the rest is binary. The JSON is parsed
 * in place, so @body changes, and needs a tensor's tail. Its tree takes xnnd_json_tree_bytes() until _free_tree(),
 * which is due after a failure too. @request borrows from @body and @region. Returns 0, -EINVAL or -ENOMEM.
 */
int xnnd_oip_scan(char *body, size_t size, size_t json_size, struct xnnd_region *region,
		  struct xnnd_oip_request *request, struct xnnd_error *err);
/* Gives each input its data, in @memory, which is aligned to a cache line. Returns 0 or -EINVAL. */
int xnnd_oip_fill(struct xnnd_oip_request *request, uint8_t *memory, struct xnnd_error *err);
void xnnd_oip_free_tree(struct xnnd_oip_request *request);

/* These need each output's tensor. The first is the most that the second writes, and does not read the elements. */
size_t xnnd_oip_reply_bound(const struct xnnd_oip_request *request, const char *model);
/* Writes the reply's JSON and returns its size. The binary outputs are to follow it, in order. */
size_t xnnd_oip_reply_write(const struct xnnd_oip_request *request, const char *model, char *start);
