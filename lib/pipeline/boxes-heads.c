/* boxes-heads.c: decodes a YOLOv5 or v7 that ends at its heads, which are grids of offsets from anchors. */
#include "lib/ops/elementwise.h"
#include "lib/ops/movement.h"
#include "lib/ops/reduce.h"
#include "lib/pipeline/boxes.h"

#define MAX_HEADS 5
#define MIN_STRIDE 4
#define MAX_STRIDE 128
/* A box, an objectness and one class. */
#define MIN_NUMBERS 6
/* Quantisation takes a sigmoid's result no further below 0. A picture's background has logits far below it. */
#define LEAST_SIGMOID (-0.05)

struct head {
	uint32_t value; /* [anchors, rows, columns, numbers] */
	int64_t stride;
};

/* Of a grid with the two @sides over the input, or 0 if there is none. */
static int64_t find_stride(const struct xnnd_pick_params *input, const int64_t *sides)
{
	for (int64_t stride = MIN_STRIDE; stride <= MAX_STRIDE && sides[0] && sides[1]; stride *= 2)
		if (XNND_DIV_UP((int64_t)input->height, stride) == sides[0] &&
		    XNND_DIV_UP((int64_t)input->width, stride) == sides[1])
			return stride;
	return 0;
}

static bool holds_boxes(int64_t n_channels, int64_t n_anchors)
{
	return n_channels % n_anchors == 0 && n_channels / n_anchors >= MIN_NUMBERS;
}

/* Its stride is 0 unless @x is a head in exactly one way. */
static struct head read_head(struct xnnd_builder *b, uint32_t x, const struct xnnd_pick_params *input,
			     int64_t n_anchors)
{
	const struct xnnd_shape *shape = xnnd_build_shape(b, x);
	const int64_t *dims = shape->dims;

	if (shape->rank == 5 && dims[0] == 1 && dims[1] == n_anchors && dims[4] >= MIN_NUMBERS)
		return (struct head){ xnnd_build_squeeze(b, x, 0), find_stride(input, dims + 2) };
	if (shape->rank != 4 || dims[0] != 1)
		return (struct head){ 0 };

	int64_t if_first = holds_boxes(dims[1], n_anchors) ? find_stride(input, dims + 2) : 0;
	int64_t if_last = holds_boxes(dims[3], n_anchors) ? find_stride(input, dims + 1) : 0;

	if (if_first && !if_last) {
		x = xnnd_build_reshape(b, x, &XNND_SHAPE(n_anchors, dims[1] / n_anchors, dims[2], dims[3]));
		return (struct head){ xnnd_build_move_axis(b, x, 1, 3), if_first };
	}
	if (if_last && !if_first) {
		x = xnnd_build_reshape(b, x, &XNND_SHAPE(dims[1], dims[2], n_anchors, dims[3] / n_anchors));
		return (struct head){ xnnd_build_move_axis(b, x, 2, 0), if_last };
	}
	return (struct head){ 0 };
}

/* Some exports end before the sigmoid, and some after it. */
static uint32_t activate(struct xnnd_builder *b, uint32_t x)
{
	uint32_t least = xnnd_build_reduce(b, XNND_REDUCE_MIN, x, 0xf, true);
	uint32_t has_logits = xnnd_build_binary_scalar(b, XNND_LESS, least, LEAST_SIGMOID);

	return xnnd_build_select(b, has_logits, xnnd_build_unary(b, XNND_SIGMOID, x), x);
}

/* A centre is (2 x - 0.5 + cell) * stride, and a size is (2 x)^2 * anchor. */
static uint32_t decode_head(struct xnnd_builder *b, struct head head, const double *anchors)
{
	struct xnnd_shape shape = *xnnd_build_shape(b, head.value);
	int64_t n_anchors = shape.dims[0], n_rows = shape.dims[1], n_columns = shape.dims[2], n_numbers = shape.dims[3];
	float *starts = xnnd_build_alloc(b, 2 * (size_t)(n_rows * n_columns), sizeof(*starts));
	float *largest = xnnd_build_alloc(b, 2 * (size_t)n_anchors, sizeof(*largest));

	if (!starts || !largest)
		return XNND_NO_VALUE;
	for (int64_t y = 0, i = 0; y < n_rows; y++) {
		for (int64_t x = 0; x < n_columns; x++) {
			starts[i++] = ((float)x - 0.5f) * (float)head.stride;
			starts[i++] = ((float)y - 0.5f) * (float)head.stride;
		}
	}
	for (int64_t i = 0; i < 2 * n_anchors; i++)
		largest[i] = 4 * (float)anchors[i];

	uint32_t x = activate(b, head.value);
	uint32_t offsets =
		xnnd_build_binary_scalar(b, XNND_MUL, xnnd_build_narrow(b, x, 3, 0, 2), 2 * (double)head.stride);
	uint32_t shares = xnnd_build_unary(b, XNND_SQUARE, xnnd_build_narrow(b, x, 3, 2, 2));
	uint32_t cells = xnnd_build_constant(b, XNND_F32, &XNND_SHAPE(1, n_rows, n_columns, 2), starts);
	uint32_t sizes = xnnd_build_constant(b, XNND_F32, &XNND_SHAPE(n_anchors, 1, 1, 2), largest);
	uint32_t parts[3];

	parts[0] = xnnd_build_binary(b, XNND_ADD, offsets, cells);
	parts[1] = xnnd_build_binary(b, XNND_MUL, shares, sizes);
	parts[2] = xnnd_build_narrow(b, x, 3, 4, n_numbers - 4);
	return xnnd_build_reshape(b, xnnd_build_concat(b, parts, 3, 3), &XNND_SHAPE(XNND_DIM_OPEN, n_numbers));
}

uint32_t xnnd_boxes_decode_heads(struct xnnd_builder *b, const struct xnnd_pipeline_call *call,
				 const struct xnnd_pick_params *input)
{
	const struct xnnd_pipeline_setting *anchors = &call->settings[XNND_BOXES_ANCHORS];
	size_t n_heads = call->n_in, n_anchors = anchors->n_numbers / (2 * n_heads);
	struct head heads[MAX_HEADS];
	uint32_t tables[MAX_HEADS], n_tables = 0;

	if (n_heads > MAX_HEADS || anchors->n_numbers != 2 * n_anchors * n_heads)
		return XNND_NO_VALUE;
	for (size_t i = 0; i < n_heads; i++) {
		heads[i] = read_head(b, call->in[i], input, (int64_t)n_anchors);
		if (xnnd_build_shape(b, heads[i].value)->dims[3] != xnnd_build_shape(b, heads[0].value)->dims[3])
			return XNND_NO_VALUE;
	}
	/* The anchors start with those of the finest grid, whatever the order of the results. */
	for (int64_t stride = MIN_STRIDE; stride <= MAX_STRIDE; stride *= 2) {
		for (size_t i = 0; i < n_heads; i++) {
			if (heads[i].stride == stride) {
				tables[n_tables] =
					decode_head(b, heads[i], anchors->numbers + 2 * n_anchors * n_tables);
				n_tables++;
				break;
			}
		}
	}
	return n_tables == n_heads ? xnnd_build_concat(b, tables, n_tables, 0) : XNND_NO_VALUE;
}
