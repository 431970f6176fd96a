/*
 * network.h: makes the graph of a causal network over a signal, layer by layer.
 *
 * Each layer is added twice: for the signal, and for one constant step of silence. The latter is what the next
 * convolution has heard before the start, so that the output begins without a click.
 *
 * Failure is sticky. After one, every call does nothing and returns an empty signal or NULL.
 */
#pragma once

#include "lib/import/file-settings.h"
#include "lib/import/import.h"
#include "lib/ops/recurrent.h"

#define AMP_MAX_CHANNELS 4096
#define AMP_MAX_REACH (1 << 22) /* how far back one convolution may look, in samples */
#define AMP_MAX_KNOBS 16
#define AMP_MAX_RATE 768000

struct amp_network {
	struct xnnd_program *program;
	struct xnnd_file_settings settings;
	const char *place; /* in the file, for messages; NULL at its top */
	int n_operations, n_recurrent;
	int64_t n_remembered; /* the numbers that all convolutions keep of their past */
	int status;
	struct xnnd_error *err;
};

struct amp_signal {
	uint32_t value;	 /* [time, n_channels] */
	uint32_t silent; /* [1, n_channels] */
	int64_t n_channels;
};

/* The arrays of these layers come from amp_alloc(). */
struct amp_conv {
	int64_t n_outputs, n_taps, dilation, groups;
	const float *weights; /* [n_outputs][n_taps][inputs / groups], the oldest tap first */
	const float *bias;    /* or NULL */
};

struct amp_recurrent {
	enum xnnd_cell cell;
	int64_t n_units;
	const int *gate_order;		     /* for each gate of lib/ops/recurrent.h, its position in the arrays */
	const float *weights, *recurrence;   /* [gates * n_units][inputs], and [gates * n_units][n_units] */
	const float *bias, *recurrence_bias; /* these four may be NULL, for zeros */
	const float *first_h, *first_c;
};

struct amp_batch_norm {
	const float *mean, *variance;
	const float *scale, *shift; /* both NULL if it has none */
	double epsilon;
};

/* The gate order of an LSTM in .nam files, Keras and PyTorch alike. */
extern const int amp_lstm_gate_order[4];

static inline bool amp_ok(const struct amp_network *net)
{
	return net->status == 0;
}

/* Keeps the first failure, with the place before it. */
void amp_fail(struct amp_network *net, int code, const char *format, ...) XNND_PRINTF(3, 4);
/* Sets the place to "@outer, @kind @index". @outer may be NULL. */
void amp_enter(struct amp_network *net, const char *outer, const char *kind, size_t index);
/* Zeros that live as long as the graph. */
float *amp_alloc(struct amp_network *net, int64_t count);

/* The model's first input. */
struct amp_signal amp_input(struct amp_network *net, int64_t n_channels);
/* @x with a further channel for each of @n_knobs new inputs. */
struct amp_signal amp_append_knobs(struct amp_network *net, struct amp_signal x, int64_t n_knobs);
/* Ends the graph. @default_rate counts if the settings have none by now. */
void amp_finish(struct amp_network *net, struct amp_signal output, uint32_t default_rate);

/* True if a convolution from @n_inputs channels can have this form. Otherwise it fails the network. */
bool amp_check_conv(struct amp_network *net, int64_t n_inputs, const struct amp_conv *conv);
struct amp_signal amp_conv(struct amp_network *net, struct amp_signal x, const struct amp_conv *conv);
struct amp_signal amp_recurrent(struct amp_network *net, struct amp_signal x, const struct amp_recurrent *layer);
struct amp_signal amp_batch_norm(struct amp_network *net, struct amp_signal x, const struct amp_batch_norm *norm);
struct amp_signal amp_softmax(struct amp_network *net, struct amp_signal x);
/* @count of its channels, from @first. */
struct amp_signal amp_part(struct amp_network *net, struct amp_signal x, int64_t first, int64_t count);

struct amp_signal amp_unary(struct amp_network *net, struct amp_signal x, struct xnnd_unary_params params);
struct amp_signal amp_binary(struct amp_network *net, enum xnnd_binary_fn fn, struct amp_signal x, struct amp_signal y);
/* With a number for each channel, or one for all. */
struct amp_signal amp_binary_channels(struct amp_network *net, enum xnnd_binary_fn fn, struct amp_signal x,
				      const float *numbers);
struct amp_signal amp_binary_scalar(struct amp_network *net, enum xnnd_binary_fn fn, struct amp_signal x, double y);
