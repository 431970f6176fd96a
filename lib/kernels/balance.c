#include "lib/kernels/balance.h"

#include "lib/kernels/vec-paired.h"

/* Of the sum of a channel's magnitudes. One that is less adds no error that a float could show. */
#define MIN_SUM 0x1p-100f
#define MAX_SUM 0x1p30f
#define MIN_GAIN 0x1p-120f
#define WHOLE_FLOATS 0x1p23f /* from here on, every float is a whole number */
/* Multiples of this share of a channel's mean magnitude count as whole numbers. */
#define GRAIN 0x1p-12f

/* Of balanced weights, whose mean square is about 1. Of normal ones, 0.6% are small. */
#define SMALL_WEIGHT 0x1p-7f
#define MAX_SMALL_SHARE 0.0625f
#define MAX_MEAN_SQUARE 8
/*
 * A row rests on n terms if the square of its magnitudes' sum is n times the sum of their squares. With twice as many
 * as a channel has small weights, at least 29% of that magnitude meets weights that are not small.
 */
#define TERMS_PER_SMALL_WEIGHT 2
#define MIN_TERMS 4

/* One vector of a panel's channels. */
struct column {
	float *weights; /* each term's are @step apart */
	size_t step, channel;
};

static size_t count(size_t n_channels, size_t depth)
{
	return XNND_ROUND_UP(vec_balanced_of(n_channels, depth).is_balanced + 1, VEC_LINE);
}

/* The greatest power of two that is no more than a positive @x. */
VEC_INLINE vec power_below(vec x)
{
	return (vec)((ivec)x & 0x7f800000);
}

VEC_INLINE float total_of(vec x)
{
	return vec_across(vec_add, x, VEC_LANES)[0];
}

/* The channels that hold only whole numbers, or multiples of a power of two that is not far below their @sum's mean. */
static ivec find_whole(const struct column *c, size_t depth, vec sum)
{
	vec inverse = 1 / vec_min(vec_splat(1), power_below(vec_max(vec_splat(MIN_SUM), sum * (GRAIN / (float)depth))));
	ivec is_whole = sum > MIN_SUM;

	for (size_t k = 0; k < depth && vec_any(is_whole); k++) {
		vec units = vec_min(vec_splat(WHOLE_FLOATS), vec_abs(vec_load(c->weights + k * c->step)) * inverse);

		is_whole &= __builtin_convertvector(__builtin_convertvector(units, ivec), vec) == units;
	}
	return is_whole;
}

/*
 * Sets each channel's scale to the sum of its magnitudes, and marks the whole ones in the first slice's products.
 * Returns how many channels are whole or half zeros, or infinity for weights that are huge or not finite.
 */
static float survey(float *panels, const struct vec_balanced *b, const struct column *c)
{
	vec sum = { 0 };
	ivec n_zeros = { 0 };

	for (size_t k = 0; k < b->depth; k++) {
		vec size = vec_abs(vec_load(c->weights + k * c->step));

		sum += size;
		n_zeros -= size == 0;
	}
	if (vec_any(~(sum < MAX_SUM)))
		return INFINITY;

	ivec is_whole = find_whole(c, b->depth, sum);
	ivec is_sparse = (sum > 0) & (__builtin_convertvector(n_zeros, vec) >= 0.5f * (float)b->depth);

	vec_store(panels + b->scales + c->channel, sum);
	vec_store(panels + b->products + c->channel, vec_masked(vec_splat(NAN), is_whole));
	return total_of(vec_masked(vec_splat(1), is_whole | is_sparse));
}

/* Adds to each term's total its share of each channel of a panel. */
static void weigh_terms(float *totals, const float *panel, size_t width, size_t depth, const float *sums)
{
	vec inverses[VEC_TILE_VECTORS];

	for (size_t v = 0; v < width / VEC_LANES; v++)
		inverses[v] = 1 / vec_max(vec_splat(MIN_SUM), vec_load(sums + v * VEC_LANES));
	for (size_t k = 0; k < depth; k++, panel += width) {
		vec shares = { 0 };

		for (size_t v = 0; v < width / VEC_LANES; v++)
			shares += vec_abs(vec_load(panel + v * VEC_LANES)) * inverses[v];
		totals[k] += total_of(shares);
	}
}

/*
 * Turns the terms' totals into gains of at most 1, or 0 for a term that has no weights. Their signs are scattered,
 * since the products of inputs that are all positive would pile up, and round the sum more coarsely.
 */
static void choose_gains(float *gains, size_t depth)
{
	float largest = MIN_SUM;
	uint32_t random = 1;

	for (size_t k = 0; k < depth; k++)
		largest = XNND_MAX(largest, gains[k]);
	for (size_t k = 0; k < depth; k++) {
		float gain = power_below(vec_splat(XNND_MAX(gains[k] / largest * 1.5f, MIN_GAIN)))[0];

		random = random * 1664525 + 1013904223;
		gains[k] = gains[k] == 0 ? 0 : random >> 31 ? -gain : gain;
	}
}

/* The inverse of a power of two, without a division. For 0 it is of no account, but finite. */
static inline float invert(float power)
{
	uint32_t bits;

	memcpy(&bits, &power, sizeof(bits));
	bits = 0x7f000000 - bits;
	memcpy(&power, &bits, sizeof(bits));
	return power;
}

/* Replaces the sum of each channel's magnitudes by its scale. Returns what its weights are to be multiplied by. */
static vec choose_scale(float *panels, const struct vec_balanced *b, const struct column *c)
{
	vec sum = vec_load(panels + b->scales + c->channel), rough = power_below(vec_max(vec_splat(MIN_SUM), sum));
	vec inverse = 1 / rough, squares = { 0 };

	for (size_t k = 0; k < b->depth; k++) {
		vec weight = vec_load(c->weights + k * c->step) * invert(panels[b->gains + k]) * inverse;

		squares += weight * weight;
	}

	vec scale = vec_select(sum > MIN_SUM, rough * vec_rough_root(squares / (float)b->depth), rough);

	vec_store(panels + b->scales + c->channel, vec_masked(scale, sum > 0));
	return 1 / scale;
}

/* Of the channels that @matter, those that are @whole or out of balance get plain sums. */
static void balance_slice(float *panels, const struct vec_balanced *b, const struct column *c, size_t slice,
			  vec inverse, ivec matter, ivec whole)
{
	size_t first = slice * b->slice_depth, length = vec_slice_length(b, slice);
	float *weights = c->weights + first * c->step;
	vec squares = { 0 }, products = { 0 }, n_small = { 0 };

	for (size_t k = 0; k < length; k++) {
		float gain = panels[b->gains + first + k];
		vec weight = vec_load(weights + k * c->step) * invert(gain) * inverse;

		vec_store(weights + k * c->step, weight);
		squares += weight * weight;
		n_small += vec_masked(vec_splat(1), vec_abs(weight) < (gain == 0 ? 0 : SMALL_WEIGHT));
	}
	for (size_t k = VEC_FIRST_PAIRED(c->channel / VEC_LANES); k < vec_paired_length(length); k += VEC_PERIOD)
		products += vec_load(weights + k * c->step) * vec_load(weights + (k + 1) * c->step);

	ivec is_plain = matter & (whole | (n_small > MAX_SMALL_SHARE * (float)length) |
				  ~(squares <= MAX_MEAN_SQUARE * (float)length));
	float most_small = vec_across(vec_max, vec_masked(n_small, matter & ~is_plain), VEC_LANES)[0];
	float *least_terms = panels + b->least_terms + slice;

	vec_store(panels + b->products + slice * b->n_channels + c->channel,
		  vec_select(is_plain, vec_splat(NAN), products));
	*least_terms = XNND_MAX(*least_terms, XNND_MAX(TERMS_PER_SMALL_WEIGHT * most_small, MIN_TERMS));
}

static void balance_column(float *panels, const struct vec_balanced *b, const struct column *c)
{
	ivec matter = vec_load(panels + b->scales + c->channel) > MIN_SUM;
	ivec whole = ~vec_is_number(vec_load(panels + b->products + c->channel));
	vec inverse = choose_scale(panels, b, c);

	for (size_t slice = 0; slice < b->n_slices; slice++)
		balance_slice(panels, b, c, slice, inverse, matter, whole);
}

static void balance(float *panels, size_t n_channels, size_t depth)
{
	const struct vec_balanced b = vec_balanced_of(n_channels, depth);
	float n_plain = 0;

	memset(panels + b.gains, 0, (count(n_channels, depth) - b.gains) * sizeof(float));
	for (size_t channel = 0, width; channel < n_channels; channel += width) {
		float *panel = panels + channel * depth;

		width = vec_panel_width(n_channels - channel);
		for (size_t i = 0; i < width; i += VEC_LANES)
			n_plain += survey(panels, &b, &(struct column){ panel + i, width, channel + i });
		if (4 * n_plain > (float)n_channels)
			return;
		weigh_terms(panels + b.gains, panel, width, depth, panels + b.scales + channel);
	}
	choose_gains(panels + b.gains, depth);
	for (size_t channel = 0, width; channel < n_channels; channel += width) {
		width = vec_panel_width(n_channels - channel);
		for (size_t i = 0; i < width; i += VEC_LANES)
			balance_column(panels, &b,
				       &(struct column){ panels + channel * depth + i, width, channel + i });
	}
	panels[b.is_balanced] = 1;
}

XNND_DEFINE_KERNELS(balance) = { count, balance };
