/*
 * frame.h: the wire format, which docs/protocol.md specifies. Every request and reply has one layout: a header,
 * numbers, strings, input tensors, output tensors, and the tensors' data. Nothing here allocates or locks.
 */
#pragma once

#include "lib/base/error.h"
#include "lib/base/reader.h"
#include "lib/base/tensor.h"
#include "proto/status.h"

#define XNND_PROTOCOL_MAGIC 0x444e4e58 /* "XNND" */
#define XNND_PROTOCOL_VERSION 1
#define XNND_HEADER_SIZE 48
/* Of a frame's size and of each payload's offset. So frames read back to back into an aligned buffer stay aligned. */
#define XNND_FRAME_ALIGN 64
#define XNND_FRAME_MAX_SIZE (UINT32_C(1) << 31)
#define XNND_FRAME_MAX_FDS 128
#define XNND_FRAME_MAX_ITEMS 1024 /* in each of the four lists */

/* A reply has the type of its request. */
enum xnnd_frame_type {
	XNND_FRAME_INFER = 1,
	XNND_FRAME_DESCRIBE = 2,
	XNND_FRAME_WAIT = 3,
	XNND_FRAME_MODELS = 4,
	XNND_FRAME_INFO = 5,
	XNND_FRAME_STATS = 6,
	XNND_FRAME_RELOAD = 7,
	XNND_FRAME_LOAD = 8,
	XNND_FRAME_UNLOAD = 9,
	XNND_FRAME_STREAM_OPEN = 10,
	XNND_FRAME_STREAM_STEP = 11,
	XNND_FRAME_STREAM_RESET = 12,
	XNND_FRAME_STREAM_CLOSE = 13,
	XNND_FRAME_STREAM_REWIND = 14,
	XNND_FRAME_MAP = 15,
	XNND_FRAME_HOLD = 16,
	XNND_N_FRAME_TYPES
};

enum xnnd_frame_flag {
	XNND_FLAG_SHARED = 1 << 0,   /* stream open: the blocks go through shared memory */
	XNND_FLAG_STATEFUL = 1 << 1, /* replies to describe and infer: only a stream keeps this model's state */
	XNND_FLAG_STALE = 1 << 2,    /* reply to stream step: the model has been replaced or unloaded */
	XNND_FLAG_DECODER = 1 << 3,  /* replies to describe and stream open: the model is served as a decoder */
	XNND_FLAG_MAPPED = 1 << 4,   /* infer and its reply: the tensors' data is in the connection's mapping */
};

/* A mapping's first word, until the daemon takes its pages back. Tensors begin at XNND_FRAME_ALIGN or later. */
#define XNND_MAPPING_LIVE 0x70616d78 /* "xmap" */
/* Fewer bytes go as fast through the socket. */
#define XNND_MAPPING_WORTHWHILE 65536

/* The numbers of an infer request. 0 stands for none. */
enum xnnd_infer_number {
	XNND_INFER_SERIAL,	 /* of the version that must answer */
	XNND_INFER_REPLY_OFFSET, /* from where on the mapping is free for the outputs */
	XNND_N_INFER_NUMBERS
};

/* The strings of a load request. The descriptors are the model's file, and then one per companion. */
enum xnnd_load_string {
	XNND_LOAD_MODEL,
	XNND_LOAD_FILE,
	XNND_LOAD_SHARING, /* empty for the daemon's default */
	XNND_LOAD_COMPANIONS,
};

/* The numbers of a reply to describe or stream open. All are 0 without audio settings. */
enum xnnd_audio_number {
	XNND_AUDIO_RATE,
	XNND_AUDIO_BLOCK,
	XNND_AUDIO_HISTORY,
	XNND_AUDIO_CHANNELS,
	XNND_AUDIO_INPUT, /* the model's positions */
	XNND_AUDIO_OUTPUT,
	XNND_AUDIO_AXIS,
	XNND_AUDIO_LATENCY, /* frames by which the output is late within the blocks */
	XNND_N_AUDIO_NUMBERS
};

struct xnnd_header {
	uint32_t size; /* of the whole frame */
	uint16_t type;
	uint32_t status; /* 0 in a request */
	uint64_t id;
	uint64_t time_ns; /* a request's timeout (0 for none), or a reply's compute time */
	uint32_t stream;
	uint32_t flags;
	uint16_t n_fds, n_numbers, n_strings, n_inputs, n_outputs;
};

#define XNND_POSITION_NEXT UINT16_MAX

struct xnnd_wire_tensor {
	const char *name, *alias; /* NULL is sent as "" */
	/* In a request it counts only if the name is empty. XNND_POSITION_NEXT is the first free input still left. */
	uint16_t position;
	enum xnnd_role role;
	float scale; /* 0 unless it is quantised */
	int32_t zero_point;
	/* With data, the type and shape are valid. Without, the type may be unknown and the shape open. */
	bool has_data;
	struct xnnd_tensor tensor;
	uint32_t offset; /* of the data in the frame or the mapping; the codec sets it */
};

/* What the encoder and the decoder both demand. RT-safe. */
bool xnnd_header_counts_fit(const struct xnnd_header *header);
bool xnnd_wire_tensor_is_valid(const struct xnnd_wire_tensor *t);
/* Of a valid tensor's data; 0 if it has none. */
uint64_t xnnd_wire_tensor_bytes(const struct xnnd_wire_tensor *t);

/* Encoding. All of it is RT-safe. */

/* The header's counts say how long the arrays are. */
struct xnnd_message {
	struct xnnd_header header;
	const int64_t *numbers;
	const char *const *strings;
	struct xnnd_wire_tensor *inputs, *outputs;
	uint32_t head_size; /* all that comes before the first payload, with its padding */
	/* With XNND_FLAG_MAPPED, the payloads lie between these offsets of the mapping. Measuring sets the end. */
	uint32_t mapped_begin, mapped_end;
};

/*
 * Sets header.size, head_size and each tensor's offset, as the functions below need them. Returns 0, -EINVAL
 * (a tensor's type or shape) or -EMSGSIZE.
 */
int xnnd_message_measure(struct xnnd_message *message);
/* Writes head_size bytes, for callers that send the payloads, each padded with zeros, from where they are. */
void xnnd_message_write_head(const struct xnnd_message *message, void *frame);
/*
 * Writes header.size bytes. A tensor that has_data, but whose data is NULL, is left for the caller to fill at its
 * offset: so a model can compute straight into its reply. So is all of a mapped frame's data.
 */
void xnnd_message_write(const struct xnnd_message *message, void *frame);
/* Writes only the header, to give a frame that is laid out already another id, time or flags. */
void xnnd_header_write(const struct xnnd_header *header, void *frame);
/*
 * Writes a reply to @request that has at most one string: a failure's message, or JSON. @text may be NULL, and is cut
 * to fit. @capacity is at least XNND_FRAME_ALIGN. Returns the frame's size.
 */
size_t xnnd_reply_write(const struct xnnd_header *request, enum xnnd_status status, const char *text, void *frame,
			size_t capacity);
/* The capacity that leaves a text of @length bytes whole. */
#define XNND_REPLY_SIZE(length) XNND_ROUND_UP(XNND_HEADER_SIZE + 4 + (length) + 1, XNND_FRAME_ALIGN)

/* Decoding. RT-safe, except for wording a failure. */

/* What is left of a list in a checked frame. A copy iterates by itself. */
struct xnnd_list {
	struct xnnd_reader reader;
	uint32_t n_left;
	const uint8_t *payloads; /* where offset @origin is; NULL while a mapped frame is not attached */
	uint32_t origin;
};

/* A checked frame. It, and all that is read from it, points into the frame's bytes. */
struct xnnd_frame {
	struct xnnd_header header;
	struct xnnd_list numbers, strings, inputs, outputs;
	uint32_t mapped_begin, mapped_end; /* the offsets between which a mapped frame's payloads lie; else 0 */
};

/*
 * Looks at the @size bytes that have arrived. Returns 0, -EAGAIN (no whole header yet), -ENOTSUP (another version)
 * or -EPROTO. Except after -EAGAIN, @out is good enough to address a reply. The type is not checked.
 */
int xnnd_header_decode(const void *data, size_t size, struct xnnd_header *out, struct xnnd_error *err);
/* Checks all of the frame that starts at @data. Returns as above; -EAGAIN until @size covers the frame. */
int xnnd_frame_decode(const void *data, size_t size, struct xnnd_frame *out, struct xnnd_error *err);
/* Gives a mapped frame's tensors their data. @payloads are the mapping's bytes from mapped_begin to mapped_end. */
void xnnd_frame_attach(struct xnnd_frame *frame, const void *payloads);

/* Each takes the next item from its kind of list. Past the end they return 0, NULL and false. */
int64_t xnnd_list_number(struct xnnd_list *list);
const char *xnnd_list_string(struct xnnd_list *list);
bool xnnd_list_tensor(struct xnnd_list *list, struct xnnd_wire_tensor *out);
