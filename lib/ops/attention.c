#include "lib/ops/attention.h"

#include <string.h>

#include "lib/kernels/attention.h"
#include "lib/ops/copy.h"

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

/* A tensor of [batch, heads, length, size], wherever its rows lie. */
struct operand {
	int64_t dims[4];
	struct xnnd_view view;
};

struct attention_setup {
	const struct xnnd_attention_kernels *kernels;
	struct operand query, keys, values, bias, out;
	bool has_dense_keys;  /* and values */
	size_t scratch_bytes; /* of each thread */
};

static struct operand dense_operand(const struct xnnd_shape *shape)
{
	struct operand operand = { .view = xnnd_view_dense(shape, 4) };

	memcpy(operand.dims, shape->dims, sizeof(operand.dims));
	return operand;
}

static bool is_dense(const struct operand *operand)
{
	const int64_t *dims = operand->dims;

	return xnnd_view_is_dense(&operand->view, &XNND_SHAPE(dims[BATCH], dims[HEADS], dims[LENGTH], dims[SIZE]));
}

static int keep_setup(const struct xnnd_call *call, struct attention_setup *s, struct xnnd_prepared *prepared)
{
	s->kernels = xnnd_attention_kernels();
	s->has_dense_keys = is_dense(&s->keys) && is_dense(&s->values);
	s->scratch_bytes = xnnd_attend_scratch_bytes((size_t)s->keys.dims[SIZE], (size_t)s->values.dims[SIZE]);
	if (call->in[BIAS].dtype)
		s->bias = dense_operand(&call->in[BIAS].shape);
	prepared->setup = xnnd_region_copy(prepared->region, s, 1, sizeof(*s));
	prepared->scratch_bytes = XNND_MAX(call->n_threads, 1) * s->scratch_bytes;
	return prepared->setup ? 0 : -ENOMEM;
}

/* The values are the input after @keys. */
static int prepare_dense(const struct xnnd_call *call, int keys, struct xnnd_prepared *prepared)
{
	struct attention_setup setup = {
		.query = dense_operand(&call->in[QUERY].shape),
		.keys = dense_operand(&call->in[keys].shape),
		.values = dense_operand(&call->in[keys + 1].shape),
		.out = dense_operand(&call->out[0].shape),
	};

	return keep_setup(call, &setup, prepared);
}

static int prepare_attention(const struct xnnd_call *call, struct xnnd_prepared *prepared)
{
	return prepare_dense(call, KEY, prepared);
}

static int prepare_cached(const struct xnnd_call *call, struct xnnd_prepared *prepared)
{
	return prepare_dense(call, KEY_CACHE, prepared);
}

static int infer_view(const struct xnnd_call *call, struct xnnd_tensor *out, struct xnnd_error *err XNND_UNUSED)
{
	const struct xnnd_attention_view_params *p = call->params;
	const int64_t *dims = p->dims[QUERY];

	*out = (struct xnnd_tensor){
		.dtype = XNND_F32,
		.shape = XNND_SHAPE(dims[p->order[0]], dims[p->order[1]], dims[p->order[2]], p->dims[VALUE][SIZE]),
	};
	return 0;
}

static int prepare_view(const struct xnnd_call *call, struct xnnd_prepared *prepared)
{
	const struct xnnd_attention_view_params *p = call->params;
	struct xnnd_view stored = xnnd_view_dense(&call->out[0].shape, 4);
	struct attention_setup setup = { 0 };
	struct operand *operands[] = { &setup.query, &setup.keys, &setup.values };

	for (int i = QUERY; i <= VALUE; i++) {
		memcpy(operands[i]->dims, p->dims[i], sizeof(p->dims[i]));
		operands[i]->view = p->views[i];
	}
	for (int axis = BATCH; axis < SIZE; axis++)
		setup.out.view.strides[p->order[axis]] = stored.strides[axis];
	return keep_setup(call, &setup, prepared);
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

static ptrdiff_t locate(const struct operand *operand, size_t batch, size_t head, size_t position)
{
	const int64_t *strides = operand->view.strides;

	return operand->view.offset + (int64_t)batch * strides[BATCH] + (int64_t)head * strides[HEADS] +
	       (int64_t)position * strides[LENGTH];
}

static struct xnnd_attend_row describe_row(const struct work *work, size_t batch, size_t head, size_t query)
{
	const struct xnnd_call *call = work->call;
	const struct attention_setup *s = call->setup;
	size_t window = (size_t)((const struct xnnd_attention_params *)call->params)->window;
	struct xnnd_attend_row row = {
		.query = (const float *)call->src[QUERY] + locate(&s->query, batch, head, query),
		.out = (float *)call->dst[0] + locate(&s->out, batch, head, query),
		.end = work->n_keys,
	};

	if (work->is_causal) {
		row.end = work->start + query + 1;
		row.first = window && row.end > window ? row.end - window : 0;
	}
	/* A bias by distance ends at the query's own key. */
	if (call->in[BIAS].dtype)
		row.bias = (const float *)call->src[BIAS] + locate(&s->bias, batch, head, query) +
			   (work->n_keys - row.end);
	return row;
}

static void run_tile(const void *context, size_t thread, size_t task)
{
	const struct work *work = context;
	const struct xnnd_call *call = work->call;
	const struct xnnd_attention_params *params = call->params;
	const struct attention_setup *s = call->setup;
	size_t n_groups = (size_t)s->keys.dims[HEADS];
	size_t batch = task / work->tiles_per_group / n_groups;
	size_t group = task / work->tiles_per_group % n_groups;
	size_t first = task % work->tiles_per_group * s->kernels->tile_rows;
	struct xnnd_attend_row rows[XNND_ATTEND_MAX_ROWS];
	struct xnnd_attend attend = {
		.rows = rows,
		.n_rows = XNND_MIN(s->kernels->tile_rows, work->n_queries * work->heads_per_group - first),
		.keys = work->keys + locate(&s->keys, batch, group, 0),
		.values = work->values + locate(&s->values, batch, group, 0),
		.key_size = (size_t)s->keys.dims[SIZE],
		.value_size = (size_t)s->values.dims[SIZE],
		.key_step = (size_t)s->keys.view.strides[LENGTH],
		.value_step = (size_t)s->values.view.strides[LENGTH],
		.looks_ahead = !first && s->has_dense_keys,
		.next_group = group + 1 < n_groups || batch + 1 < (size_t)s->keys.dims[BATCH] ? work->n_keys : 0,
		.scale = params->scale,
		.softcap = params->softcap,
		.hides = params->hides,
		.zeroes_masked = params->guard >= XNND_GUARD_MASKED,
		.zeroes_nan = params->guard >= XNND_GUARD_NAN,
		.scratch = (float *)((char *)call->scratch + thread * s->scratch_bytes),
	};
	size_t query = first / work->heads_per_group;
	size_t member = first % work->heads_per_group;

	for (size_t r = 0; r < attend.n_rows; r++) {
		rows[r] = describe_row(work, batch, group * work->heads_per_group + member, query);
		if (++member == work->heads_per_group) {
			member = 0;
			query++;
		}
	}
	s->kernels->attend(&attend);
}

static void run_tiles(struct work *work)
{
	const struct attention_setup *s = work->call->setup;
	size_t n_groups = (size_t)(s->keys.dims[BATCH] * s->keys.dims[HEADS]);

	work->heads_per_group = (size_t)(s->query.dims[HEADS] / s->keys.dims[HEADS]);
	work->tiles_per_group = XNND_DIV_UP(work->n_queries * work->heads_per_group, s->kernels->tile_rows);
	xnnd_call_tasks(work->call, run_tile, work, n_groups * work->tiles_per_group);
}

static const char *run_attention(const struct xnnd_call *call)
{
	const struct attention_setup *s = call->setup;
	struct work work = {
		.call = call,
		.keys = call->src[KEY],
		.values = call->src[VALUE],
		.n_keys = (size_t)s->keys.dims[LENGTH],
		.n_queries = (size_t)s->query.dims[LENGTH],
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

static uint64_t count_view(const struct xnnd_call *call)
{
	const struct xnnd_attention_view_params *p = call->params;
	uint64_t n_rows = xnnd_shape_span(&call->out[0].shape, BATCH, SIZE);

	return 2 * n_rows * (uint64_t)(p->dims[KEY][LENGTH] * (p->dims[KEY][SIZE] + p->dims[VALUE][SIZE]));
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

const struct xnnd_op xnnd_op_attention_view = {
	.name = "attention",
	.min_inputs = BIAS,
	.max_inputs = BIAS + 1,
	.params_size = sizeof(struct xnnd_attention_view_params),
	.infer = infer_view,
	.prepare = prepare_view,
	.kernel = run_attention,
	.flops = count_view,
};

const struct xnnd_op xnnd_op_cached_attention = {
	.name = "cached_attention",
	.min_inputs = BIAS,
	.max_inputs = XNND_N_ATTENTION_INPUTS,
	.flags = XNND_OP_HAS_EFFECT,
	.params_size = sizeof(struct xnnd_attention_params),
	.infer = infer_cached,
	.prepare = prepare_cached,
	.kernel = run_cached,
	.flops = count_cached,
};
