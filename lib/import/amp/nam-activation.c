/* nam-activation.c: the activations that a .nam file can name. */
#include <math.h>
#include <string.h>

#include "lib/import/amp/nam.h"

#define DEFAULT_SLOPE 0.01

/* @options is the activation's object, or its bare name, which has no members. */
typedef struct amp_signal activation_fn(struct amp_network *net, struct amp_signal x, yyjson_val *options);

static struct amp_signal absolute(struct amp_network *net, struct amp_signal x)
{
	return amp_unary(net, x, (struct xnnd_unary_params){ .fn = XNND_ABS });
}

static struct amp_signal clamp(struct amp_network *net, struct amp_signal x, double low, double high)
{
	return amp_unary(net, x, (struct xnnd_unary_params){ XNND_CLAMP, (float)low, (float)high });
}

/* @x * @slope + @offset */
static struct amp_signal line(struct amp_network *net, struct amp_signal x, double slope, double offset)
{
	return amp_binary_scalar(net, XNND_ADD, amp_binary_scalar(net, XNND_MUL, x, slope), offset);
}

static struct amp_signal leaky_relu(struct amp_network *net, struct amp_signal x, yyjson_val *options)
{
	double slope = amp_field_number(net, options, "negative_slope", DEFAULT_SLOPE);

	return amp_unary(net, x, (struct xnnd_unary_params){ .fn = XNND_LEAKY_RELU, .alpha = (float)slope });
}

static struct amp_signal prelu(struct amp_network *net, struct amp_signal x, yyjson_val *options)
{
	yyjson_val *list = amp_field(options, "negative_slopes");

	if (!list)
		return leaky_relu(net, x, options);
	if (yyjson_arr_size(list) > AMP_MAX_CHANNELS)
		amp_fail(net, -ENOTSUP, "there are more \"negative_slopes\" than the limit of %d", AMP_MAX_CHANNELS);

	/* A slimmed layer has fewer channels than slopes, and one slope serves them all. */
	int64_t n_slopes = (int64_t)yyjson_arr_size(list);
	const float *slopes = amp_read_tensor(net, list, "negative_slopes",
					      XNND_SHAPE(n_slopes == 1 ? 1 : XNND_MAX(n_slopes, x.n_channels)));

	if (slopes && n_slopes == 1)
		return amp_binary_scalar(net, XNND_PRELU, x, slopes[0]);
	return amp_binary_channels(net, XNND_PRELU, x, slopes);
}

static struct amp_signal hardtanh(struct amp_network *net, struct amp_signal x, yyjson_val *options)
{
	double low = amp_field_number(net, options, "min_val", -1);
	double high = amp_field_number(net, options, "max_val", 1);

	if (low > high)
		amp_fail(net, -EBADMSG, "\"min_val\" is above \"max_val\"");
	return clamp(net, x, low, high);
}

static struct amp_signal leaky_hardtanh(struct amp_network *net, struct amp_signal x, yyjson_val *options)
{
	double low_slope = amp_field_number(net, options, "min_slope", DEFAULT_SLOPE);
	double high_slope = amp_field_number(net, options, "max_slope", DEFAULT_SLOPE);
	struct amp_signal within = hardtanh(net, x, options);
	struct amp_signal beyond = amp_binary(net, XNND_SUB, x, within);
	struct amp_signal below = amp_binary_scalar(net, XNND_MUL, clamp(net, beyond, -INFINITY, 0), low_slope);
	struct amp_signal above = amp_binary_scalar(net, XNND_MUL, clamp(net, beyond, 0, INFINITY), high_slope);

	return amp_binary(net, XNND_ADD, amp_binary(net, XNND_ADD, within, below), above);
}

static struct amp_signal softsign(struct amp_network *net, struct amp_signal x, yyjson_val *options XNND_UNUSED)
{
	return amp_binary(net, XNND_DIV, x, amp_binary_scalar(net, XNND_ADD, absolute(net, x), 1));
}

static struct amp_signal softsigmoid(struct amp_network *net, struct amp_signal x, yyjson_val *options)
{
	return line(net, softsign(net, x, options), 0.5, 0.5);
}

/* The format defines it as this quotient, which is up to 4e-4 from tanh. */
static struct amp_signal fast_tanh(struct amp_network *net, struct amp_signal x, yyjson_val *options XNND_UNUSED)
{
	struct amp_signal size = absolute(net, x);
	struct amp_signal square = amp_binary(net, XNND_MUL, x, x);
	struct amp_signal low_terms = line(net, size, 2.45550750702956, 2.45550750702956);
	struct amp_signal high_terms = line(net, size, 0.821226666969744, 0.893229853513558);

	high_terms = amp_binary(net, XNND_MUL, high_terms, square);

	struct amp_signal top = amp_binary(net, XNND_MUL, x, amp_binary(net, XNND_ADD, low_terms, high_terms));
	struct amp_signal bottom = amp_binary(net, XNND_MUL, size, line(net, size, 0.814642734961073, 1));

	bottom = amp_binary(net, XNND_MUL, bottom, amp_binary_scalar(net, XNND_ADD, square, 2.44506634652299));
	bottom = amp_binary_scalar(net, XNND_ADD, bottom, 2.44506634652299);
	return amp_binary(net, XNND_DIV, top, bottom);
}

static const struct {
	const char *name;
	activation_fn *build; /* NULL if it is one core function */
	struct xnnd_unary_params core;
} activations[] = {
	{ "Fasttanh", .build = fast_tanh },
	{ "Hardswish", .core.fn = XNND_HARD_SWISH },
	{ "Hardtanh", .build = hardtanh },
	{ "LeakyHardTanh", .build = leaky_hardtanh },
	{ "LeakyHardtanh", .build = leaky_hardtanh },
	{ "LeakyReLU", .build = leaky_relu },
	{ "PReLU", .build = prelu },
	{ "ReLU", .core = { XNND_CLAMP, 0, INFINITY } },
	{ "SiLU", .core.fn = XNND_SILU },
	{ "Sigmoid", .core.fn = XNND_SIGMOID },
	{ "Softsigmoid", .build = softsigmoid },
	{ "Softsign", .build = softsign },
	{ "Tanh", .core.fn = XNND_TANH },
};

struct amp_signal nam_activate(struct amp_network *net, struct amp_signal x, yyjson_val *activation)
{
	const char *name = yyjson_get_str(yyjson_is_obj(activation) ? amp_field(activation, "type") : activation);

	if (!name) {
		amp_fail(net, -EBADMSG, "an \"activation\" must be a name, or an object with a \"type\"");
		return x;
	}
	for (size_t i = 0; i < XNND_COUNT(activations); i++) {
		if (strcmp(name, activations[i].name) != 0)
			continue;
		xnnd_program_count(net->program, name);
		if (activations[i].build)
			return activations[i].build(net, x, activation);
		return amp_unary(net, x, activations[i].core);
	}
	amp_fail(net, -ENOTSUP, "not supported: the activation \"%.100s\"", name);
	return x;
}
