/*
 * attention.c: there are two ways to fill a vector. With many queries each lane takes one, so both products broadcast
 * single elements of keys and values, and the softmax needs no sum across lanes. With few, as when a token is decoded,
 * lanes run along a key, and the time goes to fetching the cache.
 */
#include "lib/kernels/attention.h"

#include "lib/kernels/vec-lanes.h"
#include "lib/kernels/vec-math.h"

#define TILE_KEYS XNND_ATTEND_TILE_KEYS
#define WIDTH 3			   /* vectors of queries */
#define HEIGHT (VEC_REGISTERS / 4) /* with WIDTH, the sums take three quarters of the registers */
#define TALL 8			   /* for one vector of queries: fewer sums would wait for their own last products */
#define UNROLL 2
/* A tile of keys for many queries: as many as the scratch has scores for, up to where more gain nothing. */
#define COLUMN_KEYS (VEC_LANES > 8 ? TILE_KEYS : 2 * TILE_KEYS)

_Static_assert(COLUMN_KEYS *WIDTH *VEC_LANES <= TILE_KEYS * XNND_ATTEND_MAX_ROWS, "the scores fit the scratch");

/* The keys that any row sees, and those that all rows see. */
struct reach {
	size_t first, end;
	size_t shared_first, shared_end;
};

static struct reach reach_of(const struct xnnd_attend *a)
{
	struct reach reach = { .first = SIZE_MAX, .shared_end = SIZE_MAX };

	for (const struct xnnd_attend_row *row = a->rows; row < a->rows + a->n_rows; row++) {
		reach.first = XNND_MIN(reach.first, row->first);
		reach.end = XNND_MAX(reach.end, row->end);
		reach.shared_first = XNND_MAX(reach.shared_first, row->first);
		reach.shared_end = XNND_MIN(reach.shared_end, row->end);
	}
	return reach;
}

/* What is taken from scores before the exponential. While all are minus infinity, they must give 0 and not NaN. */
VEC_INLINE vec shift_for(vec top)
{
	return vec_select(top == -INFINITY, (vec){ 0 }, top);
}

VEC_INLINE vec weight_of(vec score, vec shift)
{
	vec x = score - shift;

	vec_exp2_each(&x, 1, VEC_LOG2_E, false);
	return x;
}

/* Turns @n scores, @step vectors apart, into weights, and returns their sum. */
VEC_INLINE vec weigh_batch(vec *scores, size_t step, size_t n, vec shift)
{
	vec x[VEC_BATCH];
	vec sum = { 0 };

	VEC_FOR_BATCH(i)
		x[i] = scores[i * step] - shift;
	vec_exp2_each(x, n, VEC_LOG2_E, false);
	VEC_FOR_BATCH(i) {
		scores[i * step] = x[i];
		sum = i ? sum + x[i] : x[i];
	}
	return sum;
}

static bool gives_zeros(const struct xnnd_attend *a, float sum)
{
	return (sum == 0 && a->zeroes_masked) || (isnan(sum) && a->zeroes_nan);
}

VEC_INLINE vec cap(vec score, float softcap)
{
	return vec_tanh(score * (1 / softcap)) * softcap;
}

/* Many queries: each matrix below has a column for each, in @width vectors. */

VEC_INLINE void add_products(vec (*sums)[WIDTH], const float *scalars, size_t i_step, const vec *columns, size_t height,
			     size_t width)
{
	VEC_UNROLL
	for (size_t i = 0; i < height; i++) {
		vec scalar = vec_splat(scalars[i * i_step]);

		VEC_UNROLL
		for (size_t v = 0; v < width; v++)
			sums[i][v] = vec_accumulate(sums[i][v], scalar, columns[v]);
	}
}

/* to[i] = to[i] * keep + the sum over k of scalars[i * i_step + k * k_step] * columns[k]. @keep may be NULL for 0. */
VEC_INLINE void multiply_block(vec *to, const vec *keep, const float *scalars, size_t i_step, size_t k_step,
			       const vec *columns, size_t depth, size_t height, size_t width)
{
	const vec *unrolled_end = columns + (depth - depth % UNROLL) * width;
	const vec *end = columns + depth * width;
	vec sums[TALL][WIDTH];

	VEC_UNROLL
	for (size_t i = 0; i < height; i++) {
		VEC_UNROLL
		for (size_t v = 0; v < width; v++)
			sums[i][v] = (vec){ 0 };
	}
	while (columns < unrolled_end) {
		VEC_UNROLL
		for (size_t k = 0; k < UNROLL; k++, scalars += k_step, columns += width)
			add_products(sums, scalars, i_step, columns, height, width);
	}
	for (; columns < end; scalars += k_step, columns += width)
		add_products(sums, scalars, i_step, columns, height, width);
	VEC_UNROLL
	for (size_t i = 0; i < height; i++) {
		VEC_UNROLL
		for (size_t v = 0; v < width; v++)
			to[i * width + v] = keep ? to[i * width + v] * keep[v] + sums[i][v] : sums[i][v];
	}
}

VEC_INLINE void multiply(vec *to, const vec *keep, const float *scalars, size_t i_step, size_t k_step,
			 const vec *columns, size_t depth, size_t count, size_t width)
{
	size_t height = width == 1 ? TALL : HEIGHT;
	size_t i = 0;

	for (; i + height <= count; i += height)
		multiply_block(to + i * width, keep, scalars + i * i_step, i_step, k_step, columns, depth, height,
			       width);
	for (; height > 4 && i + 4 <= count; i += 4)
		multiply_block(to + i * width, keep, scalars + i * i_step, i_step, k_step, columns, depth, 4, width);
	for (; i < count; i++)
		multiply_block(to + i * width, keep, scalars + i * i_step, i_step, k_step, columns, depth, 1, width);
}

VEC_INLINE vec add_bias(vec score, vec bias, bool hides)
{
	return hides ? vec_select(bias <= XNND_ATTEND_ABSORBING, bias, score + bias) : score + bias;
}

/* The row in @lane of vector @v. Lanes past the last row repeat it. */
VEC_INLINE const struct xnnd_attend_row *row_at(const struct xnnd_attend *a, size_t v, size_t lane)
{
	return &a->rows[XNND_MIN(v * VEC_LANES + lane, a->n_rows - 1)];
}

/* For vector @v of the rows, and up to a vector of the @n_keys keys from @first on. */
VEC_INLINE void add_bias_square(const struct xnnd_attend *a, vec *scores, size_t v, size_t first, size_t n_keys,
				size_t width)
{
	bool hides = a->hides;
	vec biases[VEC_LANES];

	VEC_UNROLL
	for (size_t lane = 0; lane < VEC_LANES; lane++) {
		const struct xnnd_attend_row *row = row_at(a, v, lane);

		/* What is read past a row's end meets scores that are hidden afterwards. */
		biases[lane] = vec_load(row->bias + XNND_MIN(first, row->end - 1));
	}
	vec_transpose(biases);
	VEC_UNROLL
	for (size_t key = 0; key < VEC_LANES; key++)
		if (key < n_keys)
			scores[key * width] = add_bias(scores[key * width], biases[key], hides);
}

/* One for all rows is usually a mask of padding, and so mostly zeros. */
VEC_INLINE void add_shared_bias(vec *scores, const float *bias, size_t n_keys, size_t width, bool hides)
{
	for (size_t first = 0; first < n_keys; first += VEC_LANES) {
		if (!vec_any(vec_load(bias + first) != 0))
			continue;
		for (size_t key = first; key < XNND_MIN(first + VEC_LANES, n_keys); key++)
			for (size_t v = 0; v < width; v++)
				scores[key * width + v] =
					add_bias(scores[key * width + v], vec_splat(bias[key]), hides);
	}
}

static void add_bias_columns(const struct xnnd_attend *a, vec *scores, size_t first, size_t n_keys, size_t width)
{
	bool is_shared = true;

	for (size_t r = 1; r < a->n_rows; r++)
		is_shared &= a->rows[r].bias == a->rows[0].bias;
	if (is_shared) {
		add_shared_bias(scores, a->rows[0].bias + first, n_keys, width, a->hides);
		return;
	}
	for (size_t v = 0; v < width; v++)
		for (size_t key = 0; key < n_keys; key += VEC_LANES)
			add_bias_square(a, scores + key * width + v, v, first + key, n_keys - key, width);
}

static void hide_columns(const struct xnnd_attend *a, vec *scores, size_t first, size_t n_keys, size_t width)
{
	for (size_t v = 0; v < width; v++) {
		ivec firsts = { 0 };
		ivec ends = { 0 };

		for (size_t lane = 0; lane < VEC_LANES && v * VEC_LANES + lane < a->n_rows; lane++) {
			firsts[lane] = (int32_t)a->rows[v * VEC_LANES + lane].first;
			ends[lane] = (int32_t)a->rows[v * VEC_LANES + lane].end;
		}
		for (size_t key = 0; key < n_keys; key++) {
			int32_t position = (int32_t)(first + key);
			ivec is_seen = (firsts <= position) & (ends > position);

			scores[key * width + v] = vec_select(is_seen, scores[key * width + v], vec_splat(-INFINITY));
		}
	}
}

/* Turns scores into weights, and sets @keep to what the earlier tiles' sums are worth beside them. */
VEC_INLINE void weigh_columns(vec *scores, size_t n_keys, vec *top, vec *sum, vec *keep, size_t width)
{
	vec new_top[WIDTH];

	VEC_UNROLL
	for (size_t v = 0; v < width; v++)
		new_top[v] = top[v];
	for (size_t key = 0; key < n_keys; key++) {
		VEC_UNROLL
		for (size_t v = 0; v < width; v++)
			new_top[v] = vec_max(new_top[v], scores[key * width + v]);
	}
	for (size_t v = 0; v < width; v++) {
		vec shift = shift_for(new_top[v]);
		vec part = { 0 };
		size_t key = 0;

		for (; key + 4 <= n_keys; key += 4)
			part += weigh_batch(scores + key * width + v, width, 4, shift);
		for (; key < n_keys; key++)
			part += weigh_batch(scores + key * width + v, width, 1, shift);
		keep[v] = weight_of(top[v], shift);
		top[v] = new_top[v];
		sum[v] = sum[v] * keep[v] + part;
	}
}

static void load_columns(const struct xnnd_attend *a, vec *queries, size_t width)
{
	size_t size = a->key_size;
	float scale = a->scale;

	for (size_t v = 0; v < width; v++) {
		for (size_t first = 0; first < size; first += VEC_LANES) {
			vec square[VEC_LANES];

			VEC_UNROLL
			for (size_t lane = 0; lane < VEC_LANES; lane++)
				square[lane] = vec_load(row_at(a, v, lane)->query + first);
			vec_transpose(square);
			VEC_UNROLL
			for (size_t i = 0; i < VEC_LANES; i++)
				if (first + i < size)
					queries[(first + i) * width + v] = square[i] * scale;
		}
	}
}

/* It reads on into the scores, which follow the results. */
static void store_columns(const struct xnnd_attend *a, const vec *results, const vec *sums, size_t width)
{
	size_t size = a->value_size;

	for (size_t v = 0; v < width; v++) {
		const struct xnnd_attend_row *rows = a->rows + v * VEC_LANES;
		size_t n_rows = XNND_MIN(a->n_rows - v * VEC_LANES, VEC_LANES);
		vec factor = 1 / sums[v];

		for (size_t first = 0; first < size; first += VEC_LANES) {
			vec square[VEC_LANES];

			VEC_UNROLL
			for (size_t i = 0; i < VEC_LANES; i++)
				square[i] = results[(first + i) * width + v] * factor;
			vec_transpose(square);
			VEC_UNROLL
			for (size_t lane = 0; lane < VEC_LANES; lane++)
				if (lane < n_rows)
					vec_store_upto(rows[lane].out + first, square[lane], size - first);
		}
		for (size_t lane = 0; (a->zeroes_masked || a->zeroes_nan) && lane < n_rows; lane++)
			if (gives_zeros(a, sums[v][lane]))
				memset(rows[lane].out, 0, size * sizeof(float));
	}
}

VEC_INLINE void attend_columns(const struct xnnd_attend *a, size_t width)
{
	struct reach reach = reach_of(a);
	vec *queries = (vec *)a->scratch;
	vec *results = queries + a->key_size * width;
	vec *scores = results + a->value_size * width;
	vec top[WIDTH];
	vec keep[WIDTH];
	vec sum[WIDTH] = { 0 };

	for (size_t v = 0; v < width; v++)
		top[v] = vec_splat(-INFINITY);
	load_columns(a, queries, width);
	memset(results, 0, a->value_size * width * sizeof(vec));
	for (size_t first = reach.first; first < reach.end; first += COLUMN_KEYS) {
		size_t n_keys = XNND_MIN(COLUMN_KEYS, reach.end - first);

		multiply(scores, NULL, a->keys + first * a->key_step, a->key_step, 1, queries, a->key_size, n_keys,
			 width);
		for (size_t i = 0; a->softcap != 0 && i < n_keys * width; i++)
			scores[i] = cap(scores[i], a->softcap);
		if (a->rows[0].bias)
			add_bias_columns(a, scores, first, n_keys, width);
		if (first < reach.shared_first || first + n_keys > reach.shared_end)
			hide_columns(a, scores, first, n_keys, width);
		weigh_columns(scores, n_keys, top, sum, keep, width);
		multiply(results, keep, a->values + first * a->value_step, 1, a->value_step, scores, n_keys,
			 a->value_size, width);
	}
	store_columns(a, results, sum, width);
}

/* Few queries: they take turns at each tile while it is in the nearest cache. Sizes are whole vectors. */

/* Adds lanes that are @n apart, in @sums[i] and in @sums[i + n], and leaves both halves in @sums[i]. */
#define FOLD_SUMS(sums, n) \
	do { \
		VEC_UNROLL \
		for (size_t i = 0; i < (n); i++) \
			(sums)[i] = \
				VEC_EVENS((sums)[i], (sums)[i + (n)], n) + VEC_ODDS((sums)[i], (sums)[i + (n)], n); \
	} while (0)

/* Lane i is the product of @query and key i. Lanes from @n_keys on repeat the last key, so no more is read. */
VEC_INLINE vec score_keys(const float *query, const float *keys, size_t size, size_t step, size_t n_keys)
{
	vec sums[VEC_LANES] = { 0 };

	for (size_t i = 0; i < size; i += VEC_LANES) {
		vec part = vec_load(query + i);

		VEC_UNROLL
		for (size_t key = 0; key < VEC_LANES; key++)
			sums[key] += part * vec_load(keys + XNND_MIN(key, n_keys - 1) * step + i);
	}
#if VEC_LANES > 8
	FOLD_SUMS(sums, 8);
#endif
#if VEC_LANES > 4
	FOLD_SUMS(sums, 4);
#endif
	FOLD_SUMS(sums, 2);
	FOLD_SUMS(sums, 1);
	return sums[0];
}

/*
 * A tile that the work on the one before asks for, a few lines at a time. A core reads memory twice as fast from four
 * places at once as from one, so its keys and its values are each fetched in two halves.
 */
struct lookahead {
	const char *keys, *values;
	size_t key_half, value_half; /* in bytes */
	size_t done, end;	     /* within a half */
	size_t step;		     /* for each vector of keys in each of the two products */
};

VEC_INLINE void look_ahead(struct lookahead *ahead)
{
	size_t end = XNND_MIN(ahead->done + ahead->step, ahead->end);

	for (size_t at = ahead->done; at < end; at += XNND_CACHE_LINE) {
		size_t key = XNND_MIN(at, ahead->key_half);
		size_t value = XNND_MIN(at, ahead->value_half);

		__builtin_prefetch(ahead->keys + key);
		__builtin_prefetch(ahead->keys + ahead->key_half + key);
		__builtin_prefetch(ahead->values + value);
		__builtin_prefetch(ahead->values + ahead->value_half + value);
	}
	ahead->done = end;
}

VEC_INLINE void blend_block(float *out, vec keep, const float *weights, const float *values, size_t step, size_t n_keys,
			    size_t n_vectors, struct lookahead *ahead)
{
	vec sums[8];

	VEC_UNROLL
	for (size_t v = 0; v < n_vectors; v++)
		sums[v] = vec_load(out + v * VEC_LANES) * keep;
	for (size_t key = 0; key < n_keys; key++, values += step) {
		vec weight = vec_splat(weights[key]);

		if (key % VEC_LANES == 0)
			look_ahead(ahead);
		VEC_UNROLL
		for (size_t v = 0; v < n_vectors; v++)
			sums[v] += weight * vec_load(values + v * VEC_LANES);
	}
	VEC_UNROLL
	for (size_t v = 0; v < n_vectors; v++)
		vec_store(out + v * VEC_LANES, sums[v]);
}

/* @out = @out * @keep + the weighted sum of @values. */
static void blend(float *out, vec keep, const float *weights, const float *values, size_t size, size_t step,
		  size_t n_keys, struct lookahead *ahead)
{
	size_t i = 0;

	for (; i + 8 * VEC_LANES <= size; i += 8 * VEC_LANES)
		blend_block(out + i, keep, weights, values + i, step, n_keys, 8, ahead);
	for (; i + 4 * VEC_LANES <= size; i += 4 * VEC_LANES)
		blend_block(out + i, keep, weights, values + i, step, n_keys, 4, ahead);
	for (; i + 2 * VEC_LANES <= size; i += 2 * VEC_LANES)
		blend_block(out + i, keep, weights, values + i, step, n_keys, 2, ahead);
	for (; i < size; i += VEC_LANES)
		blend_block(out + i, keep, weights, values + i, step, n_keys, 1, ahead);
}

/* One row's softmax so far. */
struct running {
	vec top; /* the same in all lanes */
	vec sum; /* spread over the lanes */
};

static void attend_row_tile(const struct xnnd_attend *a, const struct xnnd_attend_row *row, size_t first, size_t n_keys,
			    struct running *running, struct lookahead *ahead)
{
	vec scores[TILE_KEYS / VEC_LANES];
	vec top = running->top;
	size_t n_vectors = XNND_DIV_UP(n_keys, VEC_LANES);

	for (size_t v = 0; v < n_vectors; v++) {
		size_t key = first + v * VEC_LANES;
		size_t left = n_keys - v * VEC_LANES;
		const float *keys = a->keys + key * a->key_step;
		vec score = left >= VEC_LANES ? score_keys(row->query, keys, a->key_size, a->key_step, VEC_LANES)
					      : score_keys(row->query, keys, a->key_size, a->key_step, left);

		look_ahead(ahead);
		score *= a->scale;
		if (a->softcap != 0)
			score = cap(score, a->softcap);
		if (row->bias)
			score = add_bias(score, vec_load(row->bias + key), a->hides);
		scores[v] = vec_select(vec_first(left), score, vec_splat(-INFINITY));
		top = vec_max(top, scores[v]);
	}
	top = vec_across(vec_max, top, VEC_LANES);

	vec shift = shift_for(top);
	vec keep = weight_of(running->top, shift);

	running->top = top;
	running->sum *= keep;
	for (size_t v = 0; v < n_vectors; v++) {
		scores[v] = weight_of(scores[v], shift);
		running->sum += scores[v];
	}
	blend(row->out, keep, (const float *)scores, a->values + first * a->value_step, a->value_size, a->value_step,
	      n_keys, ahead);
}

/* For the tile from key @first, which may be in the next group. It is spread over the work on @n_keys keys. */
static struct lookahead lookahead_of(const struct xnnd_attend *a, size_t first, size_t count, size_t n_keys)
{
	struct lookahead ahead = {
		.keys = (const char *)(a->keys + first * a->key_size),
		.values = (const char *)(a->values + first * a->value_size),
		.key_half = count * a->key_size * sizeof(float) / 2,
		.value_half = count * a->value_size * sizeof(float) / 2,
	};
	size_t n_turns = 2 * a->n_rows * XNND_DIV_UP(n_keys, VEC_LANES);

	ahead.end = a->looks_ahead ? XNND_MAX(ahead.key_half, ahead.value_half) : 0;
	ahead.step = XNND_ROUND_UP(XNND_DIV_UP(ahead.end, n_turns), XNND_CACHE_LINE);
	return ahead;
}

static void attend_rows(const struct xnnd_attend *a)
{
	struct reach reach = reach_of(a);
	struct running running[VEC_LANES];
	size_t n_keys = reach.end - reach.first;
	/* Tiles of one length, so that each has time to fetch the next. */
	size_t tile_keys =
		XNND_MIN(XNND_ROUND_UP(XNND_DIV_UP(n_keys, XNND_DIV_UP(n_keys, TILE_KEYS)), VEC_LANES), n_keys);

	for (size_t r = 0; r < a->n_rows; r++) {
		running[r] = (struct running){ .top = vec_splat(-INFINITY) };
		memset(a->rows[r].out, 0, a->value_size * sizeof(float));
	}
	for (size_t tile = reach.first; tile < reach.end; tile += tile_keys) {
		size_t next = XNND_MIN(tile + tile_keys, reach.end);
		struct lookahead ahead =
			next < reach.end ? lookahead_of(a, next, XNND_MIN(tile_keys, reach.end - next), next - tile)
					 : lookahead_of(a, a->next_group + reach.first, a->next_group ? tile_keys : 0,
							next - tile);

		for (size_t r = 0; r < a->n_rows; r++) {
			size_t first = XNND_MAX(tile, a->rows[r].first);
			size_t end = XNND_MIN(next, a->rows[r].end);

			if (first < end)
				attend_row_tile(a, &a->rows[r], first, end - first, &running[r], &ahead);
		}
	}
	for (size_t r = 0; r < a->n_rows; r++) {
		float *out = a->rows[r].out;
		vec sum = vec_across(vec_add, running[r].sum, VEC_LANES);
		vec factor = 1 / sum;

		for (size_t i = 0; i < a->value_size; i += VEC_LANES)
			vec_store(out + i, gives_zeros(a, sum[0]) ? (vec){ 0 } : vec_load(out + i) * factor);
	}
}

static void attend(const struct xnnd_attend *a)
{
	bool is_whole = a->key_size % VEC_LANES == 0 && a->value_size % VEC_LANES == 0;

	/* With the keys at hand, a row by itself takes about as long as three lanes of the other way. */
	if (is_whole && a->n_rows < (a->looks_ahead ? VEC_LANES : VEC_LANES / 3 + 1))
		attend_rows(a);
	else if (a->n_rows <= VEC_LANES)
		attend_columns(a, 1);
	else if (a->n_rows <= 2 * VEC_LANES)
		attend_columns(a, 2);
	else
		attend_columns(a, WIDTH);
}

XNND_DEFINE_KERNELS(attention) = { WIDTH * VEC_LANES, attend };
