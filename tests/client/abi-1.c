/*
 * Version 1 of the installed interface, as released programs have it compiled in. test_abi.py compiles this against the
 * headers, and compares the functions with what the libraries export. Add to it, but never change a line.
 */
#include <stddef.h>
#include <xnnd/decoder.h>
#include <xnnd/engine.h>
#include <xnnd/stream.h>

#define VALUE(name, value) _Static_assert((name) == (value), #name " has changed")
#define FIELD(tag, name, type, offset) \
	_Static_assert(offsetof(struct tag, name) == (offset) && \
			       __builtin_types_compatible_p(__typeof__(((struct tag *)0)->name), type), \
		       #tag "." #name " has changed")
/* For what callers put in arrays or in other structs. The others may grow at the end. */
#define FROZEN(tag, size) _Static_assert(sizeof(struct tag) == (size), #tag " has changed its size")

VALUE(XNND_DTYPE_NONE, 0);
VALUE(XNND_F32, 1);
VALUE(XNND_F16, 2);
VALUE(XNND_BF16, 3);
VALUE(XNND_F64, 4);
VALUE(XNND_I8, 5);
VALUE(XNND_U8, 6);
VALUE(XNND_I16, 7);
VALUE(XNND_U16, 8);
VALUE(XNND_I32, 9);
VALUE(XNND_U32, 10);
VALUE(XNND_I64, 11);
VALUE(XNND_U64, 12);
VALUE(XNND_BOOL, 13);
VALUE(XNND_ROLE_FREE, 0);
VALUE(XNND_ROLE_CONSTANT, 1);
VALUE(XNND_ROLE_CONTROL, 2);
VALUE(XNND_ROLE_STATE, 3);
VALUE(XNND_MAX_RANK, 8);
VALUE(XNND_RANK_UNKNOWN, -1);
VALUE(XNND_DIM_OPEN, -1);
VALUE(XNND_STREAM_FIXED_FRAMES, 1);
VALUE(XNND_STREAM_RATE, 2);
VALUE(XNND_PROCESS_DRY, 1);
VALUE(XNND_PROCESS_WAIT, 2);
VALUE(XNND_ENGINE_METHOD, 1);
VALUE(XNND_ENGINE_SHAPE, 2);
VALUE(XNND_ENGINE_CONSTANT, 3);
VALUE(XNND_ENGINE_CONTROL, 4);
VALUE(XNND_ENGINE_STATE, 5);
VALUE(XNND_ENGINE_AUDIO, 6);
VALUE(XNND_ENGINE_QUALITY, 7);

FROZEN(xnnd_shape, 72);
FIELD(xnnd_shape, rank, int, 0);
FIELD(xnnd_shape, dims, int64_t[8], 8);

FROZEN(xnnd_tensor, 88);
FIELD(xnnd_tensor, dtype, enum xnnd_dtype, 0);
FIELD(xnnd_tensor, shape, struct xnnd_shape, 8);
FIELD(xnnd_tensor, data, const void *, 80);

FROZEN(xnnd_input, 96);
FIELD(xnnd_input, name, const char *, 0);
FIELD(xnnd_input, tensor, struct xnnd_tensor, 8);

FIELD(xnnd_tensor_info, name, const char *, 0);
FIELD(xnnd_tensor_info, alias, const char *, 8);
FIELD(xnnd_tensor_info, tensor, struct xnnd_tensor, 16);
FIELD(xnnd_tensor_info, scale, float, 104);
FIELD(xnnd_tensor_info, zero_point, int32_t, 108);
FIELD(xnnd_tensor_info, role, enum xnnd_role, 112);
FIELD(xnnd_tensor_info, position, uint32_t, 116);
FIELD(xnnd_tensor_info, size, size_t, 120);

FIELD(xnnd_stream_options, flags, uint32_t, 0);
FIELD(xnnd_stream_options, n_slots, uint32_t, 4);
FIELD(xnnd_stream_options, max_frames, uint32_t, 8);
FIELD(xnnd_stream_options, extra_frames, uint32_t, 12);
FIELD(xnnd_stream_options, inputs, const struct xnnd_input *, 16);
FIELD(xnnd_stream_options, n_inputs, size_t, 24);
FIELD(xnnd_stream_options, rate, uint32_t, 32);

FIELD(xnnd_stream_audio, rate, uint32_t, 0);
FIELD(xnnd_stream_audio, block, uint32_t, 4);
FIELD(xnnd_stream_audio, n_input_channels, uint32_t, 8);
FIELD(xnnd_stream_audio, n_output_channels, uint32_t, 12);
FIELD(xnnd_stream_audio, latency, uint32_t, 16);
FIELD(xnnd_stream_audio, block_latency, uint32_t, 20);

FROZEN(xnnd_engine_setting, 40);
FIELD(xnnd_engine_setting, key, enum xnnd_engine_key, 0);
FIELD(xnnd_engine_setting, name, const char *, 8);
FIELD(xnnd_engine_setting, other, const char *, 16);
FIELD(xnnd_engine_setting, values, const double *, 24);
FIELD(xnnd_engine_setting, n_values, size_t, 32);

FIELD(xnnd_engine_tensor, name, const char *, 0);
FIELD(xnnd_engine_tensor, dtype, enum xnnd_dtype, 8);
FIELD(xnnd_engine_tensor, shape, struct xnnd_shape, 16);
FIELD(xnnd_engine_tensor, size, size_t, 88);
FIELD(xnnd_engine_tensor, data, void *, 96);
FIELD(xnnd_engine_tensor, scale, float, 104);
FIELD(xnnd_engine_tensor, zero_point, int32_t, 108);

/* LIBXNND_1 */
int xnnd_client_new(const char *, struct xnnd_client **);
void xnnd_client_free(struct xnnd_client *);
const char *xnnd_client_error(const struct xnnd_client *);
void xnnd_client_set_timeout(struct xnnd_client *, uint64_t);
int xnnd_client_wait(struct xnnd_client *, const char *const *, size_t);
int xnnd_client_describe(struct xnnd_client *, const char *, struct xnnd_result **);
int xnnd_client_infer(struct xnnd_client *, const char *, const struct xnnd_input *, size_t, struct xnnd_result **);
const struct xnnd_tensor_info *xnnd_result_input(const struct xnnd_result *, size_t);
const struct xnnd_tensor_info *xnnd_result_output(const struct xnnd_result *, size_t);
const struct xnnd_tensor_info *xnnd_result_find_input(const struct xnnd_result *, const char *);
const struct xnnd_tensor_info *xnnd_result_find_output(const struct xnnd_result *, const char *);
uint64_t xnnd_result_compute_ns(const struct xnnd_result *);
void xnnd_result_free(struct xnnd_result *);
int xnnd_client_models(struct xnnd_client *, char **);
int xnnd_client_info(struct xnnd_client *, const char *, char **);
int xnnd_client_stats(struct xnnd_client *, char **);
int xnnd_client_reload(struct xnnd_client *, char **);
int xnnd_client_load(struct xnnd_client *, const char *, const char *, const char *, char **);
int xnnd_client_unload(struct xnnd_client *, const char *, char **);
int xnnd_stream_open(struct xnnd_client *, const char *, const struct xnnd_stream_options *, struct xnnd_stream **);
void xnnd_stream_close(struct xnnd_stream *);
int xnnd_stream_check(struct xnnd_stream *);
int xnnd_stream_reopen(struct xnnd_stream *, struct xnnd_client *);
const struct xnnd_result *xnnd_stream_description(const struct xnnd_stream *);
const struct xnnd_stream_audio *xnnd_stream_audio(const struct xnnd_stream *);
uint64_t xnnd_stream_misses(const struct xnnd_stream *);
int xnnd_stream_set_control(struct xnnd_stream *, const char *, const double *, size_t);
void xnnd_stream_reset(struct xnnd_stream *);
int xnnd_stream_push(struct xnnd_stream *, const void *const *);
int xnnd_stream_pull(struct xnnd_stream *, void *const *, uint64_t *);
int xnnd_stream_wait(struct xnnd_stream *, uint64_t);
int xnnd_stream_begin(struct xnnd_stream *, void **);
void xnnd_stream_commit(struct xnnd_stream *);
int xnnd_stream_peek(struct xnnd_stream *, const void **, uint64_t *);
void xnnd_stream_release(struct xnnd_stream *);
int xnnd_stream_process(struct xnnd_stream *, const float *const *, float *const *, uint32_t, uint32_t);

/* LIBXNND_2 */
int xnnd_decoder_stream_open(struct xnnd_client *, const char *, struct xnnd_decoder_stream **);
void xnnd_decoder_stream_close(struct xnnd_decoder_stream *);
const char *xnnd_decoder_stream_error(const struct xnnd_decoder_stream *);
int xnnd_decoder_stream_step(struct xnnd_decoder_stream *, const int64_t *, size_t, const struct xnnd_input *, size_t,
			     struct xnnd_result **);
size_t xnnd_decoder_stream_length(const struct xnnd_decoder_stream *);
int xnnd_decoder_stream_rewind(struct xnnd_decoder_stream *, size_t);
int xnnd_decoder_stream_reset(struct xnnd_decoder_stream *);

/* LIBXNND_ENGINE_1 */
const char *xnnd_engine_error(void);
int xnnd_engine_model_open(const char *, const struct xnnd_engine_setting *, size_t, struct xnnd_engine_model **);
void xnnd_engine_model_close(struct xnnd_engine_model *);
int xnnd_engine_model_find_input(const struct xnnd_engine_model *, const char *);
int xnnd_engine_model_find_output(const struct xnnd_engine_model *, const char *);
int xnnd_engine_instance_new(struct xnnd_engine_model *, struct xnnd_engine_instance **);
void xnnd_engine_instance_free(struct xnnd_engine_instance *);
const struct xnnd_engine_tensor *xnnd_engine_input(const struct xnnd_engine_instance *, unsigned);
const struct xnnd_engine_tensor *xnnd_engine_output(const struct xnnd_engine_instance *, unsigned);
int xnnd_engine_run(struct xnnd_engine_instance *);
void xnnd_engine_reset(struct xnnd_engine_instance *);

/* LIBXNND_ENGINE_2 */
int xnnd_engine_model_parse(const char *, const char *, struct xnnd_engine_model **);
int xnnd_engine_model_load(const char *, struct xnnd_engine_model **);
int xnnd_engine_model_control(const struct xnnd_engine_model *, unsigned);
unsigned xnnd_engine_model_rate(const struct xnnd_engine_model *);
int xnnd_engine_model_loudness(const struct xnnd_engine_model *, double *);
const char *xnnd_engine_model_not_realtime(const struct xnnd_engine_model *);
int xnnd_engine_model_has_quality(const struct xnnd_engine_model *);
int xnnd_engine_audio_new(struct xnnd_engine_model *, unsigned, struct xnnd_engine_audio **);
void xnnd_engine_audio_free(struct xnnd_engine_audio *);
unsigned xnnd_engine_audio_latency(const struct xnnd_engine_audio *);
struct xnnd_engine_instance *xnnd_engine_audio_instance(const struct xnnd_engine_audio *);
int xnnd_engine_audio_process(struct xnnd_engine_audio *, const float *, float *, size_t);
void xnnd_engine_audio_reset(struct xnnd_engine_audio *);
