#include "lib/ops/attention.h"

#include <string.h>

#include "lib/kernels/attention.h"

enum {
	QUERY = XNND_ATTENTION_QUERY,
	KEY = XNND_ATTENTION_KEY,
	VALUE = XNND_ATTENTION_VALUE,
	BIAS = XNND_ATTENTION_BIAS,
	KEY_CACHE = XNND_ATTENTION_KEY_CACHE,
	VALUE_CACHE = XNND_ATTENTION_VALUE_CACHE,
	SPAN = XNND_ATTENTION_SPAN,
};

enum axis {
	BATCH,
	HEADS,
	LENGTH,
	SIZE
};

static size_t dim(const struct xnnd_call *call, int input, enum axis axis)
{
	return (size_t)call->in[input].shape.dims[axis];
}

static bool is_float_heads(const struct xnnd_tensor *tensor)
{
	return tensor->dtype == XNND_F32 && tensor->shape.rank == 4 && xnnd_shape_count(&tensor->shape);
}

static bool operands_fit(const struct xnnd_call *call)
{
	for (int i = QUERY; i <= VALUE; i++)
		if (!is_float_heads(&call->in[i]) || dim(call, i, BATCH) != dim(call, QUERY, BATCH))
			return false;
	return dim(call, QUERY, HEADS) % dim(call, KEY, HEADS) == 0 && dim(call, QUERY, SIZE) == dim(call, KEY, SIZE) &&
	       dim(call, KEY, HEADS) == dim(call, VALUE, HEADS) && dim(call, KEY, LENGTH) == dim(call, VALUE, LENGTH);
}

static bool bias_fits(const struct xnnd_call *call, size_t n_keys)
{
	if (!call->in[BIAS].dtype)
		return true;
	if (!is_float_heads(&call->in[BIAS]))
		return false;
	for (enum axis axis = BATCH; axis < SIZE; axis++)
		if (dim(call, BIAS, axis) != 1 && dim(call, BIAS, axis) != dim(call, QUERY, axis))
			return false;
	return dim(call, BIAS, SIZE) == n_keys;
}

static int describe_result(const struct xnnd_call *call, bool fits, struct xnnd_tensor *out, struct xnnd_error *err)
{
	if (!fits)
		return xnnd_error_set(err, -EINVAL, "queries of %s, keys of %s and the other operands do not fit",
				      xnnd_shape_text(&call->in[QUERY].shape).text,
				      xnnd_shape_text(&call->in[KEY].shape).text);
	*out = call->in[QUERY];
	out->shape.dims[SIZE] = call->in[VALUE].shape.dims[SIZE];
	return 0;
}

static int infer_attention(const struct xnnd_call *call, struct xnnd_tensor *out, struct xnnd_error *err)
{
	return describe_result(call, operands_fit(call) && bias_fits(call, dim(call, KEY, LENGTH)), out, err);
}

static bool caches_fit(const struct xnnd_call *call)
{
	for (int i = 0; i < 2; i++) {
		struct xnnd_shape shape = call->in[KEY + i].shape;

		shape.dims[LENGTH] = call->in[KEY_CACHE].shape.dims[LENGTH];
		if (!is_float_heads(&call->in[KEY_CACHE + i]) ||
		    !xnnd_shape_equal(&call->in[KEY_CACHE + i].shape, &shape))
			return false;
	}
	if (call->in[SPAN].dtype != XNND_I64 || xnnd_shape_count(&call->in[SPAN].shape) != 2)
		return false;
	if (call->in[BIAS].dtype && dim(call, BIAS, LENGTH) != 1)
		return false;
	return dim(call, QUERY, BATCH) == 1 && dim(call, QUERY, LENGTH) == dim(call, KEY, LENGTH);
}

static int infer_cached(const struct xnnd_call *call, struct xnnd_tensor *out, struct xnnd_error *err)
{
	const struct xnnd_attention_params *params = call->params;
	bool fits = operands_fit(call) && caches_fit(call) && bias_fits(call, dim(call, KEY_CACHE, LENGTH));

	return describe_result(call, fits && params->window >= 0, out, err);
}

static size_t thread_scratch_bytes(const struct xnnd_call *call)
{
	return xnnd_attend_scratch_bytes(dim(call, KEY, SIZE), dim(call, VALUE, SIZE));
}

static int prepare_attention(const struct xnnd_call *call, struct xnnd_prepared *prepared)
{
	prepared->setup = xnnd_attention_kernels();
	prepared->scratch_bytes = XNND_MAX(call->n_threads, 1) * thread_scratch_bytes(call);
	return 0;
}

/* One run. A task is a tile of one group's rows, which go query by query, so that a tile sees much the same keys. */
struct work {
	const struct xnnd_call *call;
	const float *keys, *values;
	size_t n_keys; /* that each group has room for */
	size_t n_queries;
	bool is_causal;
	size_t start; /* if it is causal: the first query's position */
	size_t heads_per_group, tiles_per_group;
};

static const float *bias_row(const struct xnnd_call *call, size_t batch, size_t head, size_t query)
{
	size_t row = batch % dim(call, BIAS, BATCH);

	row = row * dim(call, BIAS, HEADS) + head % dim(call, BIAS, HEADS);
	row = row * dim(call, BIAS, LENGTH) + query % dim(call, BIAS, LENGTH);
	return (const float *)call->src[BIAS] + row * dim(call, BIAS, SIZE);
}

/* @head counts on through the batch. */
static struct xnnd_attend_row describe_row(const struct work *work, size_t head, size_t query)
{
	const struct xnnd_call *call = work->call;
	size_t window = (size_t)((const struct xnnd_attention_params *)call->params)->window;
	size_t n_heads = dim(call, QUERY, HEADS);
	size_t index = head * dim(call, QUERY, LENGTH) + query;
	struct xnnd_attend_row row = {
		.query = (const float *)call->src[QUERY] + index * dim(call, QUERY, SIZE),
		.out = (float *)call->dst[0] + index * dim(call, VALUE, SIZE),
		.end = work->n_keys,
	};

	if (work->is_causal) {
		row.end = work->start + query + 1;
		row.first = window && row.end > window ? row.end - window : 0;
	}
	/* A bias by distance ends at the query's own key. */
	if (call->in[BIAS].dtype)
		row.bias = bias_row(call, head / n_heads, head % n_heads, query) + (work->n_keys - row.end);
	return row;
}

static void run_tile(const void *context, size_t thread, size_t task)
{
	const struct work *work = context;
	const struct xnnd_call *call = work->call;
	const struct xnnd_attention_params *params = call->params;
	const struct xnnd_attention_kernels *kernels = call->setup;
	size_t group = task / work->tiles_per_group;
	size_t first = task % work->tiles_per_group * kernels->tile_rows;
	struct xnnd_attend_row rows[XNND_ATTEND_MAX_ROWS];
	struct xnnd_attend attend = {
		.rows = rows,
		.n_rows = XNND_MIN(kernels->tile_rows, work->n_queries * work->heads_per_group - first),
		.keys = work->keys + group * work->n_keys * dim(call, KEY, SIZE),
		.values = work->values + group * work->n_keys * dim(call, VALUE, SIZE),
		.key_size = dim(call, KEY, SIZE),
		.value_size = dim(call, VALUE, SIZE),
		.next_group = group + 1 < dim(call, KEY, BATCH) * dim(call, KEY, HEADS) ? work->n_keys : 0,
		.scale = params->scale,
		.softcap = params->softcap,
		.hides = params->hides,
		.zeroes_masked = params->guard >= XNND_GUARD_MASKED,
		.zeroes_nan = params->guard >= XNND_GUARD_NAN,
		.scratch = (float *)((char *)call->scratch + thread * thread_scratch_bytes(call)),
	};

	for (size_t r = 0; r < attend.n_rows; r++) {
		size_t head = group * work->heads_per_group + (first + r) % work->heads_per_group;

		rows[r] = describe_row(work, head, (first + r) / work->heads_per_group);
	}
	kernels->attend(&attend);
}

static void run_tiles(struct work *work)
{
	const struct xnnd_call *call = work->call;
	const struct xnnd_attention_kernels *kernels = call->setup;

	work->heads_per_group = dim(call, QUERY, HEADS) / dim(call, KEY, HEADS);
	work->tiles_per_group = XNND_DIV_UP(work->n_queries * work->heads_per_group, kernels->tile_rows);
	xnnd_call_tasks(call, run_tile, work, dim(call, KEY, BATCH) * dim(call, KEY, HEADS) * work->tiles_per_group);
}

static const char *run_attention(const struct xnnd_call *call)
{
	struct work work = {
		.call = call,
		.keys = call->src[KEY],
		.values = call->src[VALUE],
		.n_keys = dim(call, KEY, LENGTH),
		.n_queries = dim(call, QUERY, LENGTH),
	};

	run_tiles(&work);
	return NULL;
}

static void append(const struct work *work, int from, int cache)
{
	const struct xnnd_call *call = work->call;
	size_t size = dim(call, from, SIZE);

	for (size_t group = 0; group < dim(call, from, HEADS); group++)
		memcpy((float *)call->src[cache] + (group * work->n_keys + work->start) * size,
		       (const float *)call->src[from] + group * dim(call, from, LENGTH) * size,
		       work->n_queries * size * sizeof(float));
}

/* Padding goes on through the later layers, and must not widen the range of one that quantises on the fly. */
static void fill_padding(const struct work *work)
{
	const struct xnnd_call *call = work->call;
	size_t size = dim(call, VALUE, SIZE);
	size_t length = dim(call, QUERY, LENGTH);

	for (size_t head = 0; head < dim(call, QUERY, HEADS); head++) {
		float *rows = (float *)call->dst[0] + head * length * size;

		for (size_t query = work->n_queries; query < length; query++)
			memcpy(rows + query * size, rows + (work->n_queries - 1) * size, size * sizeof(float));
	}
}

static const char *run_cached(const struct xnnd_call *call)
{
	const int64_t *span = call->src[SPAN];
	struct work work = {
		.call = call,
		.keys = call->src[KEY_CACHE],
		.values = call->src[VALUE_CACHE],
		.n_keys = dim(call, KEY_CACHE, LENGTH),
		.n_queries = (size_t)span[1],
		.is_causal = true,
		.start = (size_t)span[0],
	};

	if (work.n_queries > dim(call, QUERY, LENGTH) || work.start > work.n_keys ||
	    work.n_queries > work.n_keys - work.start)
		return "the positions are past the end of the cache";
	if (!work.n_queries) { /* as in a run on zeros, whose caches are not to be written */
		memset(call->dst[0], 0, xnnd_tensor_bytes(XNND_F32, &call->out[0].shape));
		return NULL;
	}
	append(&work, KEY, KEY_CACHE);
	append(&work, VALUE, VALUE_CACHE);
	run_tiles(&work);
	fill_padding(&work);
	return NULL;
}

static uint64_t count_for_keys(const struct xnnd_call *call, size_t n_keys)
{
	uint64_t n_rows = xnnd_shape_span(&call->in[QUERY].shape, BATCH, SIZE);

	return 2 * n_rows * n_keys * (dim(call, KEY, SIZE) + dim(call, VALUE, SIZE));
}

static uint64_t count_attention(const struct xnnd_call *call)
{
	return count_for_keys(call, dim(call, KEY, LENGTH));
}

/* The length is not known until a run, and on average the cache is half full. */
static uint64_t count_cached(const struct xnnd_call *call)
{
	return count_for_keys(call, XNND_DIV_UP(dim(call, KEY_CACHE, LENGTH), 2));
}

const struct xnnd_op xnnd_op_attention = {
	.name = "attention",
	.min_inputs = BIAS,
	.max_inputs = BIAS + 1,
	.params_size = sizeof(struct xnnd_attention_params),
	.infer = infer_attention,
	.prepare = prepare_attention,
	.kernel = run_attention,
	.flops = count_attention,
};

const struct xnnd_op xnnd_op_cached_attention = {
	.name = "cached_attention",
	.min_inputs = BIAS,
	.max_inputs = XNND_N_ATTENTION_INPUTS,
	.flags = XNND_OP_HAS_EFFECT,
	.params_size = sizeof(struct xnnd_attention_params),
	.infer = infer_cached,
	.prepare = prepare_attention,
	.kernel = run_cached,
	.flops = count_cached,
};
