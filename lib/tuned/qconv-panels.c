#include "lib/tuned/qconv-panels.h"

#include <stdlib.h>
#include <string.h>

#define HEADER_BYTES (3 * sizeof(float)) /* for each column */
#define SAFE_WEIGHT 64			 /* two of these, times any two unsigned bytes, fit 16 bits */

typedef uint8_t sixteen_bytes __attribute__((vector_size(16)));
typedef int16_t eight_shorts __attribute__((vector_size(16)));
typedef int32_t wide_sums __attribute__((vector_size(16)));
typedef uint32_t unsigned_sums __attribute__((vector_size(16)));

size_t xnnd_panels_steps(const struct xnnd_qconv_packed *packed)
{
	return xnnd_panels_terms(packed) / (size_t)packed->run * xnnd_panels_run_steps(packed);
}

size_t xnnd_panels_per_group(const struct xnnd_qconv_packed *packed)
{
	return (size_t)XNND_DIV_UP(packed->outputs / packed->params.conv.groups, packed->lanes);
}

static size_t weights_end(const struct xnnd_qconv_packed *packed)
{
	size_t steps = xnnd_panels_steps(packed) + (size_t)packed->max_extras;

	return (size_t)packed->lanes * (HEADER_BYTES + steps * (packed->form == XNND_QGEMM_NARROW ? 2 : 4));
}

size_t xnnd_panel_bytes(const struct xnnd_qconv_packed *packed)
{
	size_t list = packed->form == XNND_QGEMM_BYTES ? (1 + (size_t)packed->max_extras) * sizeof(uint32_t) : 0;

	return weights_end(packed) + XNND_ROUND_UP(list, XNND_CACHE_LINE);
}

size_t xnnd_panels_bytes(const struct xnnd_qconv_packed *packed)
{
	return (size_t)packed->params.conv.groups * xnnd_panels_per_group(packed) * xnnd_panel_bytes(packed);
}

/* Returns the column's correction. */
static int32_t pack_pairs(const struct xnnd_qconv_packed *packed, uint8_t *weights, size_t column,
			  struct xnnd_qconv_channel channel)
{
	size_t columns = (size_t)packed->lanes, run = (size_t)packed->run, is_high = column >= columns / 2;
	uint8_t shift = is_high ? 128 : 0, *narrow = weights + 4 * (column % (columns / 2)) + is_high;
	int16_t *wide = (int16_t *)weights + 2 * column;
	bool is_wide = packed->form == XNND_QGEMM_WIDE;

	for (size_t start = 0, terms = xnnd_panels_terms(packed), at = 0; start < terms; start += run) {
		for (size_t i = 0; i < run; i += 2, at += 2 * columns) {
			uint8_t first = channel.weights[start + i] ^ channel.flip;
			uint8_t second = i + 1 < run ? channel.weights[start + i + 1] ^ channel.flip : channel.offset;

			if (is_wide) {
				wide[at] = (int16_t)(first - channel.offset);
				wide[at + 1] = (int16_t)(second - channel.offset);
			} else {
				narrow[at] = first ^ shift;
				narrow[at + 2] = second ^ shift;
			}
		}
	}
	return channel.offset - shift;
}

/* Moves as much of a pair as one step can hold into @piece. True if some is left. */
static inline bool take_piece(int rest[2], int8_t piece[2])
{
	bool fits =
		rest[0] == (int8_t)rest[0] && rest[1] == (int8_t)rest[1] && abs(rest[0] + rest[1]) <= 2 * SAFE_WEIGHT;

	for (int i = 0; i < 2; i++) {
		piece[i] = (int8_t)(fits ? rest[i] : XNND_MIN(XNND_MAX(rest[i], -SAFE_WEIGHT), SAFE_WEIGHT));
		rest[i] -= piece[i];
	}
	return !fits;
}

/* One column of a panel of bytes. */
struct column {
	int8_t *weights; /* those of step 0; NULL to only count the extra steps */
	size_t step_bytes, n_steps, max_extras;
	uint32_t *extras; /* the panel's list */
};

/* Puts @rest into extra steps that repeat @step, and adds those that the panel lacks. False if there is no room. */
static bool pack_extras(const struct column *column, int rest[4], uint32_t step)
{
	uint32_t *extras = column->extras;

	for (size_t i = 0; rest[0] | rest[1] | rest[2] | rest[3]; i++) {
		int8_t piece[4];

		if (i == extras[0]) {
			if (i == column->max_extras)
				return false;
			extras[++extras[0]] = step;
		}
		if (extras[1 + i] != step)
			continue;
		take_piece(rest, piece);
		take_piece(rest + 2, piece + 2);
		if (column->weights)
			memcpy(column->weights + (column->n_steps + i) * column->step_bytes, piece, sizeof(piece));
	}
	return true;
}

/* Four steps at once, if none needs an extra one, as few do. Adds the weights to @sums. */
static inline bool pack_plain_steps(const struct column *column, const uint8_t *from, struct xnnd_qconv_channel channel,
				    uint32_t step, wide_sums *sums)
{
	sixteen_bytes bytes;

	memcpy(&bytes, from, sizeof(bytes));
	bytes ^= channel.flip;

	eight_shorts even = ((eight_shorts)bytes & 0xff) - (int16_t)channel.offset;
	eight_shorts odd = ((eight_shorts)bytes >> 8 & 0xff) - (int16_t)channel.offset, pairs = even + odd;
	eight_shorts misfits =
		((even + 128) | (odd + 128)) >> 8 | (pairs > 2 * SAFE_WEIGHT) | (pairs < -2 * SAFE_WEIGHT);
	uint64_t halves[2];

	memcpy(halves, &misfits, sizeof(halves));
	if (halves[0] | halves[1])
		return false;
	*sums += (wide_sums)((unsigned_sums)pairs << 16) >> 16;
	*sums += (wide_sums)pairs >> 16;
	bytes -= (uint8_t)channel.offset;
	for (size_t i = 0; column->weights && i < 4; i++)
		memcpy(column->weights + (step + i) * column->step_bytes, (uint8_t *)&bytes + 4 * i, 4);
	return true;
}

/* False if there is no room for its extra steps. */
static bool pack_quads(const struct xnnd_qconv_packed *packed, const struct column *column,
		       struct xnnd_qconv_channel channel, int32_t *correction)
{
	size_t run = (size_t)packed->run;
	uint32_t step = 0;
	wide_sums sums = { 0 };
	int32_t sum = 0;

	for (size_t start = 0, terms = xnnd_panels_terms(packed); start < terms; start += run) {
		for (size_t i = 0; i < run; i += 4, step++) {
			int rest[4];
			int8_t piece[4];

			if (i % 16 == 0 && i + 16 <= run &&
			    pack_plain_steps(column, channel.weights + start + i, channel, step, &sums)) {
				i += 12;
				step += 3;
				continue;
			}
#pragma GCC unroll 4
			for (size_t k = 0; k < 4; k++)
				sum += rest[k] =
					i + k < run ? (channel.weights[start + i + k] ^ channel.flip) - channel.offset
						    : 0;
			if (take_piece(rest, piece) + take_piece(rest + 2, piece + 2) &&
			    !pack_extras(column, rest, step))
				return false;
			if (column->weights)
				memcpy(column->weights + step * column->step_bytes, piece, sizeof(piece));
		}
	}
	*correction = sum + sums[0] + sums[1] + sums[2] + sums[3];
	return true;
}

static int infer_pack(const struct xnnd_call *call, struct xnnd_tensor *out, struct xnnd_error *err XNND_UNUSED)
{
	return xnnd_qconv_infer_pack(xnnd_panels_bytes(call->params), out);
}

static const char *run_pack(const struct xnnd_call *call)
{
	const struct xnnd_qconv_packed *packed = call->params;
	size_t per_group = (size_t)(packed->outputs / packed->params.conv.groups), columns = (size_t)packed->lanes;
	uint8_t *panels = memset(call->dst[0], 0, xnnd_panels_bytes(packed));

	for (size_t o = 0; o < (size_t)packed->outputs; o++) {
		size_t index = o / per_group * xnnd_panels_per_group(packed) + o % per_group / columns,
		       i = o % per_group % columns;
		uint8_t *panel = panels + index * xnnd_panel_bytes(packed), *weights = panel + columns * HEADER_BYTES;
		struct xnnd_qconv_channel channel = xnnd_qconv_channel_at(call, o);
		struct column column = { (int8_t *)weights + 4 * i, 4 * columns, xnnd_panels_steps(packed),
					 (size_t)packed->max_extras, (uint32_t *)(panel + weights_end(packed)) };
		int32_t *correction = (int32_t *)panel + 2 * columns + i;

		((float *)panel)[i] = (float)channel.scale;
		((float *)panel)[columns + i] = (float)channel.bias;
		if (packed->form != XNND_QGEMM_BYTES)
			*correction = pack_pairs(packed, weights, i, channel);
		else if (!pack_quads(packed, &column, channel, correction))
			return "the weights do not fit their panels";
	}
	return NULL;
}

const struct xnnd_op xnnd_op_pack_panels = {
	.name = "pack_panels",
	.min_inputs = 4,
	.max_inputs = 4,
	.params_size = sizeof(struct xnnd_qconv_packed),
	.infer = infer_pack,
	.kernel = run_pack,
};

static int infer_count(const struct xnnd_call *call XNND_UNUSED, struct xnnd_tensor *out,
		       struct xnnd_error *err XNND_UNUSED)
{
	*out = (struct xnnd_tensor){ .dtype = XNND_I32 };
	return 0;
}

static int prepare_count(const struct xnnd_call *call, struct xnnd_prepared *prepared)
{
	prepared->scratch_bytes =
		(1 + (size_t)((const struct xnnd_qconv_packed *)call->params)->max_extras) * sizeof(uint32_t);
	return 0;
}

static const char *run_count(const struct xnnd_call *call)
{
	const struct xnnd_qconv_packed *packed = call->params;
	size_t per_group = (size_t)(packed->outputs / packed->params.conv.groups);
	struct column column = { .max_extras = (size_t)packed->max_extras, .extras = call->scratch };
	int32_t *most = call->dst[0], correction;

	*most = 0;
	for (size_t o = 0; *most >= 0 && o < (size_t)packed->outputs; o++) {
		if (o % per_group % (size_t)packed->lanes == 0)
			column.extras[0] = 0;
		if (pack_quads(packed, &column, xnnd_qconv_channel_at(call, o), &correction))
			*most = XNND_MAX(*most, (int32_t)column.extras[0]);
		else
			*most = -1;
	}
	return NULL;
}

const struct xnnd_op xnnd_op_count_extras = {
	.name = "count_extras",
	.min_inputs = 4,
	.max_inputs = 4,
	.params_size = sizeof(struct xnnd_qconv_packed),
	.infer = infer_count,
	.prepare = prepare_count,
	.kernel = run_count,
};
