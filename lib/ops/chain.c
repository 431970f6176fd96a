/*
 * chain.c: the result is cut into tiles that fit the first cache. For each, an operand that is not dense there is
 * expanded into a register, unless that still holds it, and each link is one flat kernel from registers to one.
 */
#include "lib/ops/chain.h"

#include "lib/ops/along.h"
#include "lib/ops/rows.h"

#define TILE 512
#define REGISTER_SIZE (TILE + 32) /* floats: expanding and reading may run past a tile */
#define N_OPERANDS (XNND_CHAIN_INPUTS + XNND_CHAIN_LINKS)

struct chain_setup {
	const struct xnnd_map_kernels *kernels;
	uint32_t n_inputs, n_links, n_registers;
	bool is_flat; /* one link, and all operands dense: no tiles */
	size_t tile_rows, tile_columns, tiles_across, tiles_per_plane, n_tiles, work;
	bool expands[XNND_CHAIN_INPUTS];
	uint8_t registers[N_OPERANDS];
	struct xnnd_chain_link links[XNND_CHAIN_LINKS];
	struct xnnd_walk walk; /* the inputs, then the result */
};

struct xnnd_chain_link xnnd_chain_link_of(const struct xnnd_op *op, const void *params)
{
	static const uint8_t unary[XNND_N_UNARY_FNS] = {
		[XNND_ABS] = XNND_MAP_abs,
		[XNND_NEG] = XNND_MAP_neg,
		[XNND_SQUARE] = XNND_MAP_square,
		[XNND_SIGN] = XNND_MAP_sign,
		[XNND_FLOOR] = XNND_MAP_floor,
		[XNND_CEIL] = XNND_MAP_ceil,
		[XNND_ROUND] = XNND_MAP_round,
		[XNND_TRUNC] = XNND_MAP_trunc,
		[XNND_CLAMP] = XNND_MAP_clamp,
		[XNND_RECIPROCAL] = XNND_MAP_reciprocal,
		[XNND_SQRT] = XNND_MAP_sqrt,
		[XNND_RSQRT] = XNND_MAP_rsqrt,
		[XNND_EXP] = XNND_MAP_exp,
		[XNND_LOG] = XNND_MAP_log,
		[XNND_EXPM1] = XNND_MAP_expm1,
		[XNND_LOG1P] = XNND_MAP_log1p,
		[XNND_LOG2] = XNND_MAP_log2,
		[XNND_LOG10] = XNND_MAP_log10,
		[XNND_SIN] = XNND_MAP_sin,
		[XNND_COS] = XNND_MAP_cos,
		[XNND_ATAN] = XNND_MAP_atan,
		[XNND_SOFTPLUS] = XNND_MAP_softplus,
		[XNND_TANH] = XNND_MAP_tanh,
		[XNND_ERF] = XNND_MAP_erf,
		[XNND_SIGMOID] = XNND_MAP_sigmoid,
		[XNND_SILU] = XNND_MAP_silu,
		[XNND_GELU] = XNND_MAP_gelu,
		[XNND_GELU_TANH] = XNND_MAP_gelu_tanh,
		[XNND_LEAKY_RELU] = XNND_MAP_leaky_relu,
		[XNND_ELU] = XNND_MAP_elu,
		[XNND_HARD_SIGMOID] = XNND_MAP_hard_sigmoid,
		[XNND_HARD_SWISH] = XNND_MAP_hard_swish,
	};
	static const uint8_t binary[XNND_N_BINARY_FNS] = {
		[XNND_ADD] = XNND_MAP_add,
		[XNND_SUB] = XNND_MAP_sub,
		[XNND_MUL] = XNND_MAP_mul,
		[XNND_DIV] = XNND_MAP_div,
		[XNND_POW] = XNND_MAP_pow,
		[XNND_ATAN2] = XNND_MAP_atan2,
		[XNND_MAXIMUM] = XNND_MAP_maximum,
		[XNND_MINIMUM] = XNND_MAP_minimum,
		[XNND_SQUARED_DIFFERENCE] = XNND_MAP_squared_difference,
		[XNND_PRELU] = XNND_MAP_prelu,
	};
	const struct xnnd_unary_params *p = params;

	if (op == &xnnd_op_unary)
		return (struct xnnd_chain_link){ .map = unary[p->fn], .alpha = p->alpha, .beta = p->beta };
	if (op == &xnnd_op_binary)
		return (struct xnnd_chain_link){ .map = binary[((const struct xnnd_binary_params *)params)->fn] };
	return (struct xnnd_chain_link){ .map = XNND_MAP_NONE };
}

/* A link's register is free again after its last reader, which may take it. */
static void assign_registers(struct chain_setup *s)
{
	uint32_t last_read[N_OPERANDS] = { 0 }, busy_until[N_OPERANDS];

	for (uint32_t i = 0; i < s->n_links; i++)
		for (int k = 0; k < 3; k++)
			last_read[s->links[i].operands[k]] = i;
	for (uint32_t i = 0; i < s->n_inputs; i++) {
		if (s->expands[i]) {
			s->registers[i] = (uint8_t)s->n_registers;
			busy_until[s->n_registers++] = UINT32_MAX;
		}
	}
	for (uint32_t i = 0; i + 1 < s->n_links; i++) {
		uint32_t chosen = 0;

		while (chosen < s->n_registers && busy_until[chosen] > i)
			chosen++;
		s->n_registers = XNND_MAX(s->n_registers, chosen + 1);
		s->registers[XNND_CHAIN_INPUTS + i] = (uint8_t)chosen;
		busy_until[chosen] = last_read[XNND_CHAIN_INPUTS + i];
	}
}

static void choose_tiles(struct chain_setup *s, const struct xnnd_call *call)
{
	const struct xnnd_walk_axis *across = &s->walk.axes[0], *down = &s->walk.axes[1];
	size_t columns = (size_t)across->length, rows = (size_t)down->length;

	s->tile_columns = XNND_MIN(columns, TILE);
	s->tile_rows = XNND_MIN(rows, TILE / s->tile_columns);
	s->tiles_across = XNND_DIV_UP(columns, s->tile_columns);
	s->tiles_per_plane = s->tiles_across * XNND_DIV_UP(rows, s->tile_rows);
	s->n_tiles = s->tiles_per_plane * s->walk.n_planes;
	s->work = columns * rows * s->walk.n_planes * (s->n_links + 1) / 4;
	s->is_flat = s->n_links == 1 && rows == 1 && xnnd_count_parts(call, s->work) == 1;
	for (uint32_t i = 0; i < s->n_inputs; i++) {
		s->expands[i] = (columns > 1 && across->strides[i] != 1) ||
				(s->tile_rows > 1 && down->strides[i] != across->length);
		s->is_flat &= !s->expands[i];
	}
}

int xnnd_chain_prepare(const struct xnnd_call *call, const struct xnnd_chain_params *chain,
		       struct xnnd_prepared *prepared)
{
	struct chain_setup *s = xnnd_region_alloc(prepared->region, 1, sizeof(*s));
	struct xnnd_shape shape = xnnd_shape_of_params(&chain->shape);
	struct xnnd_view views[XNND_WALK_OPERANDS];

	if (!s)
		return -ENOMEM;
	s->kernels = xnnd_map_kernels();
	s->n_inputs = chain->n_inputs;
	s->n_links = chain->n_links;
	for (uint32_t i = 0; i < chain->n_links; i++)
		s->links[i] = chain->links[i];
	for (uint32_t i = 0; i <= chain->n_inputs; i++)
		views[i] = i < chain->n_inputs ? chain->views[i] : xnnd_view_dense(&shape, shape.rank);
	xnnd_walk_init(&s->walk, &shape, views, (int)chain->n_inputs + 1);
	choose_tiles(s, call);
	assign_registers(s);
	prepared->setup = s;
	prepared->scratch_bytes = (size_t)call->n_threads * s->n_registers * REGISTER_SIZE * sizeof(float);
	return 0;
}

/* What one thread keeps from tile to tile. */
struct machine {
	float *registers;
	const float *operands[N_OPERANDS];
	const float *expanded_from[XNND_CHAIN_INPUTS];
	size_t expanded_count[XNND_CHAIN_INPUTS];
};

static void start_machine(struct machine *m, const struct xnnd_call *call, size_t thread)
{
	const struct chain_setup *s = call->setup;

	m->registers = s->n_registers ? (float *)call->scratch + thread * s->n_registers * REGISTER_SIZE : NULL;
	for (uint32_t i = 0; i < XNND_CHAIN_INPUTS; i++)
		m->expanded_from[i] = NULL;
}

/* The tile at @row and @column, cut down to at most @limit elements. Returns how many it has. */
static size_t run_tile(const struct xnnd_call *call, struct machine *m, const int64_t *offsets, size_t row,
		       size_t column, size_t limit)
{
	const struct chain_setup *s = call->setup;
	const struct xnnd_walk_axis *across = &s->walk.axes[0], *down = &s->walk.axes[1];
	size_t rows = column ? 1 : XNND_MIN(s->tile_rows, (size_t)down->length - row);
	size_t columns = XNND_MIN(XNND_MIN(s->tile_columns, (size_t)across->length - column), limit);

	if (rows * columns > limit)
		rows = limit / columns;

	size_t count = rows * columns;

	for (uint32_t i = 0; i < s->n_inputs; i++) {
		const float *from = (const float *)call->src[i] + (offsets[i] + (int64_t)row * down->strides[i] +
								   (int64_t)column * across->strides[i]);

		m->operands[i] = from;
		if (!s->expands[i])
			continue;

		float *expanded = m->registers + s->registers[i] * REGISTER_SIZE;

		m->operands[i] = expanded;
		if (m->expanded_from[i] != from || m->expanded_count[i] < count) {
			s->kernels->expand(expanded, from, rows, columns, down->strides[i], across->strides[i]);
			m->expanded_from[i] = from;
			m->expanded_count[i] = count;
		}
	}
	for (uint32_t i = 0; i < s->n_links; i++) {
		const struct xnnd_chain_link *link = &s->links[i];
		float *out = i + 1 < s->n_links ? m->registers + s->registers[XNND_CHAIN_INPUTS + i] * REGISTER_SIZE
						: (float *)call->dst[0] + offsets[s->n_inputs] +
							  row * (size_t)across->length + column;

		s->kernels->fns[link->map](out, m->operands[link->operands[0]], m->operands[link->operands[1]],
					   m->operands[link->operands[2]], count, link->alpha, link->beta);
		m->operands[XNND_CHAIN_INPUTS + i] = out;
	}
	return count;
}

static void run_tiles(const void *context, size_t thread, size_t tile, size_t end)
{
	const struct xnnd_call *call = context;
	const struct chain_setup *s = call->setup;

	size_t plane = 0, row = 0, column = 0;
	int64_t offsets[XNND_WALK_OPERANDS];
	struct machine m;

	start_machine(&m, call, thread);
	if (tile) {
		plane = tile / s->tiles_per_plane;
		row = tile % s->tiles_per_plane / s->tiles_across * s->tile_rows;
		column = tile % s->tiles_across * s->tile_columns;
	}
	xnnd_walk_locate(&s->walk, plane, offsets);
	for (;;) {
		run_tile(call, &m, offsets, row, column, SIZE_MAX);
		if (++tile == end)
			break;
		if ((column += s->tile_columns) < (size_t)s->walk.axes[0].length)
			continue;
		column = 0;
		if ((row += s->tile_rows) < (size_t)s->walk.axes[1].length)
			continue;
		row = 0;
		xnnd_walk_locate(&s->walk, ++plane, offsets);
	}
}

const char *xnnd_chain_run(const struct xnnd_call *call)
{
	const struct chain_setup *s = call->setup;

	if (s->is_flat) {
		const struct xnnd_chain_link *link = s->links;
		const float *operands[3];

		for (int k = 0; k < 3; k++)
			operands[k] = (const float *)call->src[link->operands[k]] + s->walk.offsets[link->operands[k]];
		s->kernels->fns[link->map](call->dst[0], operands[0], operands[1], operands[2],
					   (size_t)s->walk.axes[0].length, link->alpha, link->beta);
	} else {
		xnnd_call_ranges(call, run_tiles, call, s->n_tiles, s->work);
	}
	return NULL;
}

static int infer_chain(const struct xnnd_call *call, struct xnnd_tensor *out, struct xnnd_error *err XNND_UNUSED)
{
	const struct xnnd_chain_params *chain = call->params;

	*out = (struct xnnd_tensor){ XNND_F32, xnnd_shape_of_params(&chain->shape), NULL };
	return 0;
}

static int prepare_chain(const struct xnnd_call *call, struct xnnd_prepared *prepared)
{
	return xnnd_chain_prepare(call, call->params, prepared);
}

static uint64_t count_chain(const struct xnnd_call *call)
{
	return xnnd_shape_count(&call->out[0].shape) * ((const struct xnnd_chain_params *)call->params)->n_links;
}

static size_t count_rows(const struct xnnd_call *call)
{
	return xnnd_count_rows(&call->out[0].shape);
}

static struct xnnd_range elements_of(const struct xnnd_call *call, struct xnnd_range rows)
{
	size_t row_size = xnnd_shape_count(&call->out[0].shape) / count_rows(call);

	return (struct xnnd_range){ rows.begin * row_size, rows.end * row_size };
}

static struct xnnd_range find_reach(const struct xnnd_call *call, uint32_t input, struct xnnd_range rows)
{
	const struct xnnd_chain_params *chain = call->params;

	return xnnd_reach_view(&call->in[input], &call->out[0].shape, &chain->views[input], elements_of(call, rows));
}

/* A band may start and end anywhere in the tiles. */
static void run_band(const struct xnnd_call *call, size_t thread, struct xnnd_range rows)
{
	const struct chain_setup *s = call->setup;
	size_t width = (size_t)s->walk.axes[0].length, height = (size_t)s->walk.axes[1].length;
	struct xnnd_range left = elements_of(call, rows);
	int64_t offsets[XNND_WALK_OPERANDS];
	struct machine m;

	start_machine(&m, call, thread);
	while (left.begin < left.end) {
		size_t line = left.begin / width;

		xnnd_walk_locate(&s->walk, line / height, offsets);
		left.begin += run_tile(call, &m, offsets, line % height, left.begin % width, left.end - left.begin);
	}
}

const struct xnnd_op xnnd_op_chain = {
	.name = "chain",
	.min_inputs = 1,
	.max_inputs = XNND_VARIADIC,
	.flags = XNND_OP_IN_PLACE,
	.params_size = sizeof(struct xnnd_chain_params),
	.infer = infer_chain,
	.prepare = prepare_chain,
	.kernel = xnnd_chain_run,
	.rows = &(const struct xnnd_row_op){ count_rows, find_reach, run_band },
	.flops = count_chain,
};
