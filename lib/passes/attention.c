/*
 * attention.c: finds attention that is spelt out as two products around a softmax. It runs first, while transposes are
 * still where the exporter put them.
 */
#include "lib/ops/attention.h"
#include "lib/kernels/attention.h"
#include "lib/ops/matmul.h"
#include "lib/ops/norm.h"
#include "lib/ops/reduce.h"
#include "lib/passes/match.h"
#include "lib/passes/passes.h"

/* The nodes that one search may look at. Real exports need about a dozen. */
#define MAX_VISITS 64

/* Scores, as cap(scale * product) + bias. */
struct scores {
	const struct xnnd_node *product;
	double scale, softcap;
	uint32_t bias;
	bool hides;		 /* the graph chooses between scores and the bias, and does not only add it */
	struct xnnd_shape shape; /* of the scores where the bias met them, to which it broadcasts */
	int visits_left;
};

/* What @value is a reshape of, or a rounding to 16 bits and back. */
static uint32_t see_through(const struct xnnd_builder *b, uint32_t value)
{
	for (int i = 0; i < MAX_VISITS; i++) {
		const struct xnnd_node *node = xnnd_build_value(b, value)->producer;
		bool is_cast = node && (node->op == &xnnd_op_cast || node->op == &xnnd_op_implicit_cast);
		enum xnnd_dtype from = node && node->n_inputs ? xnnd_build_dtype(b, node->inputs[0]) : XNND_DTYPE_NONE;

		if (from != XNND_F32 && !xnnd_dtype_is_half(from))
			break;
		if (!is_cast && node->op != &xnnd_op_reshape)
			break;
		value = node->inputs[0];
	}
	return value;
}

/* True if @value is a constant with one number everywhere, which goes to *out. */
static bool match_uniform(struct xnnd_builder *b, uint32_t value, double *out)
{
	const struct xnnd_node *broadcast = xnnd_build_producer(b, see_through(b, value), &xnnd_op_broadcast);

	return xnnd_build_match_scalar(b, broadcast ? broadcast->inputs[0] : value, out);
}

/* What @value is a finite multiple of, with the factor in *factor; or XNND_NO_VALUE. */
static uint32_t match_multiple(struct xnnd_builder *b, uint32_t value, double *factor)
{
	const uint32_t *product = xnnd_match_binary(b, value, XNND_MUL);
	const uint32_t *operands = product ? product : xnnd_match_binary(b, value, XNND_DIV);
	double number;

	if (!operands || xnnd_build_dtype(b, value) != XNND_F32 || !xnnd_build_match_scalar(b, operands[1], &number))
		return XNND_NO_VALUE;
	*factor = product ? number : 1 / number;
	return isfinite(*factor) && *factor > 0 ? operands[0] : XNND_NO_VALUE;
}

/* Adds @bias, which broadcasts to the scores as they are shaped in @value. */
static void add_bias(struct xnnd_builder *b, struct scores *s, uint32_t bias, uint32_t value)
{
	const struct xnnd_node *broadcast = xnnd_build_producer(b, bias, &xnnd_op_broadcast);
	const struct xnnd_shape *shape = xnnd_build_shape(b, value);

	if (broadcast)
		bias = broadcast->inputs[0];
	if (s->bias && !xnnd_shape_equal(&s->shape, shape))
		s->bias = xnnd_build_reshape(b, xnnd_build_broadcast(b, s->bias, &s->shape), shape);
	s->bias = s->bias ? xnnd_build_binary(b, XNND_ADD, s->bias, bias) : bias;
	s->shape = *shape;
}

static bool match_scores(struct xnnd_builder *b, uint32_t value, struct scores *s);

/* True if @operand of the node that makes @value is scores, and is not broadcast. */
static bool match_operand(struct xnnd_builder *b, uint32_t value, uint32_t operand, struct scores *s)
{
	return xnnd_build_count(b, operand) == xnnd_build_count(b, value) && match_scores(b, operand, s);
}

static bool match_sum(struct xnnd_builder *b, uint32_t value, const uint32_t *terms, struct scores *s)
{
	for (int i = 0; i < 2; i++) {
		if (match_operand(b, value, terms[i], s)) {
			add_bias(b, s, terms[1 - i], value);
			return true;
		}
	}
	return false;
}

/* A choice between the scores and a number that hides them. */
static bool match_hiding(struct xnnd_builder *b, uint32_t value, const uint32_t *in, struct scores *s)
{
	for (int kept = 1; kept <= 2; kept++) {
		uint32_t choices[3] = { in[0] };
		double fill;

		if (!match_uniform(b, in[3 - kept], &fill) || !(fill <= XNND_ATTEND_ABSORBING) ||
		    !match_operand(b, value, in[kept], s))
			continue;
		add_bias(b, s, xnnd_build_scalar(b, XNND_F32, 0), value);
		choices[kept] = s->bias;
		choices[3 - kept] = xnnd_build_scalar(b, XNND_F32, fill);
		s->bias = xnnd_build_select(b, choices[0], choices[1], choices[2]);
		s->hides = true;
		return true;
	}
	return false;
}

static bool match_function(struct xnnd_builder *b, const struct xnnd_node *node, struct scores *s)
{
	const struct xnnd_unary_params *p = node->params;
	bool is_floor = p->fn == XNND_CLAMP && p->alpha <= XNND_ATTEND_ABSORBING && p->beta == INFINITY;

	if ((p->fn != XNND_TANH && !is_floor) || !match_scores(b, node->inputs[0], s))
		return false;
	if (is_floor) { /* it keeps the sum of two masks finite */
		if (s->bias)
			s->bias = xnnd_build_unary_with(b, XNND_CLAMP, s->bias, p->alpha, p->beta);
		return true;
	}
	if (s->bias || s->softcap != 0)
		return false;
	s->softcap = 1;
	return true;
}

static bool match_scores(struct xnnd_builder *b, uint32_t value, struct scores *s)
{
	double factor;

	value = see_through(b, value);

	const struct xnnd_node *node = xnnd_build_value(b, value)->producer;
	uint32_t unscaled = match_multiple(b, value, &factor);

	if (!node || s->visits_left-- <= 0 || xnnd_build_is_constant(b, value) ||
	    xnnd_build_dtype(b, value) != XNND_F32)
		return false;
	if (node->op == &xnnd_op_matmul) {
		*s = (struct scores){ .product = node, .scale = 1, .visits_left = s->visits_left };
		return true;
	}
	if (unscaled) {
		/* A hidden score that was scaled down might no longer absorb what is added to it, but is as hidden. */
		if (!match_scores(b, unscaled, s))
			return false;
		s->scale *= factor;
		s->softcap *= factor;
		if (s->bias)
			s->bias = xnnd_build_binary_scalar(b, XNND_MUL, s->bias, factor);
		return true;
	}
	if (xnnd_node_is_binary(node, XNND_ADD))
		return match_sum(b, value, node->inputs, s);
	if (node->op == &xnnd_op_select)
		return match_hiding(b, value, node->inputs, s);
	return node->op == &xnnd_op_unary && match_function(b, node, s);
}

static uint32_t match_negated(const struct xnnd_builder *b, uint32_t value)
{
	return xnnd_match_unshaped(b, xnnd_match_unary(b, xnnd_match_unshaped(b, value), XNND_NOT));
}

/* True if @condition says of each row of @scores that none of it is above minus infinity, as PyTorch asks. */
static bool is_all_masked(struct xnnd_builder *b, uint32_t condition, uint32_t scores)
{
	const struct xnnd_node *any = xnnd_build_producer(b, match_negated(b, condition), &xnnd_op_reduce);
	const struct xnnd_reduce_params *p = any ? any->params : NULL;
	struct xnnd_shape rows = *xnnd_build_shape(b, scores);
	double bound;

	if (!p || p->fn != XNND_REDUCE_MAX || p->axes != 1u << (rows.rank - 1) ||
	    !xnnd_shape_equal(xnnd_build_shape(b, any->inputs[0]), &rows))
		return false;
	rows.dims[rows.rank - 1] = 1;

	const uint32_t *equal = xnnd_match_binary(b, match_negated(b, any->inputs[0]), XNND_EQUAL);

	return equal && see_through(b, equal[0]) == see_through(b, scores) && match_uniform(b, equal[1], &bound) &&
	       bound == -INFINITY && xnnd_shape_equal(xnnd_build_shape(b, condition), &rows);
}

/* The softmax over the last axis that @weights come from, perhaps by way of a guard against NaN. */
static const struct xnnd_node *match_weights(struct xnnd_builder *b, uint32_t weights, enum xnnd_attention_guard *guard)
{
	uint32_t value = see_through(b, weights);
	const struct xnnd_node *choice = xnnd_build_producer(b, value, &xnnd_op_select);
	uint32_t unguarded = choice ? see_through(b, choice->inputs[2]) : value;
	const struct xnnd_node *softmax = xnnd_build_producer(b, unguarded, &xnnd_op_softmax);
	const struct xnnd_softmax_params *p = softmax ? softmax->params : NULL;
	double fill;

	if (!p || p->log || p->axis != xnnd_build_rank(b, unguarded) - 1)
		return NULL;
	if (!choice)
		return softmax;
	if (!match_uniform(b, choice->inputs[1], &fill) || fill != 0 ||
	    !xnnd_shape_equal(xnnd_build_shape(b, value), xnnd_build_shape(b, unguarded)))
		return NULL;
	if (see_through(b, xnnd_match_unary(b, choice->inputs[0], XNND_IS_NAN)) == unguarded)
		*guard = XNND_GUARD_NAN;
	else if (is_all_masked(b, choice->inputs[0], softmax->inputs[0]))
		*guard = XNND_GUARD_MASKED;
	return *guard ? softmax : NULL;
}

/* The right operand of a product, as a list of matrices that neighbouring left matrices share. */
struct matrices {
	uint32_t source;
	size_t rows, columns; /* as they lie in the source */
	bool is_transposed;
	double scale;
};

static bool ends_with_matrices(const struct xnnd_shape *shape, size_t rows, size_t columns)
{
	return shape->rank >= 2 && (size_t)shape->dims[shape->rank - 2] == rows &&
	       (size_t)shape->dims[shape->rank - 1] == columns;
}

/* True if going from @from to @to only puts copies of each block of @size elements side by side. */
static bool repeats_blocks(const struct xnnd_shape *from, const struct xnnd_shape *to, size_t size)
{
	size_t span = 1;
	bool has_repeated = false;
	bool is_past_repeats = false;

	for (int back = 1; back <= to->rank; back++) {
		int64_t length = to->dims[to->rank - back];
		bool repeats = length != (back <= from->rank ? from->dims[from->rank - back] : 1);

		if (repeats && (is_past_repeats || span != size))
			return false;
		has_repeated |= repeats;
		is_past_repeats |= has_repeated && !repeats && length > 1;
		span *= repeats ? 1 : (size_t)length;
	}
	return true;
}

static bool swaps_matrices(const struct xnnd_builder *b, const struct xnnd_node *transpose, const struct matrices *m)
{
	const int *perm = ((const struct xnnd_transpose_params *)transpose->params)->perm;
	const struct xnnd_shape *shape = xnnd_build_shape(b, m->source);

	for (int i = 0; i < shape->rank - 2; i++)
		if (perm[i] != i)
			return false;
	return ends_with_matrices(shape, m->rows, m->columns) && perm[shape->rank - 1] == shape->rank - 2;
}

/* Steps back over one node that only scales, reshapes, transposes or repeats the matrices. */
static bool step_back(struct xnnd_builder *b, struct matrices *m, bool may_scale)
{
	uint32_t plain = see_through(b, m->source);
	const struct xnnd_node *node = xnnd_build_value(b, m->source)->producer;
	double factor;

	if (plain != m->source) {
		m->source = plain;
		return true;
	}
	if (!node)
		return false;
	if (may_scale && match_multiple(b, m->source, &factor)) {
		m->scale *= factor;
	} else if (node->op == &xnnd_op_transpose && swaps_matrices(b, node, m)) {
		*m = (struct matrices){ m->source, m->columns, m->rows, !m->is_transposed, m->scale };
	} else if (node->op != &xnnd_op_broadcast ||
		   !repeats_blocks(xnnd_build_shape(b, node->inputs[0]), xnnd_build_shape(b, m->source),
				   m->rows * m->columns)) {
		return false;
	}
	m->source = node->inputs[0];
	return true;
}

/* False unless each left matrix of @product is used once, and neighbours share the right ones. */
static bool match_matrices(struct xnnd_builder *b, const uint32_t *product, bool may_scale, struct matrices *m)
{
	const struct xnnd_shape *right = xnnd_build_shape(b, product[1]);
	struct xnnd_shape spread = *xnnd_build_shape(b, product[0]);
	int rank = right->rank;

	*m = (struct matrices){ product[1], (size_t)right->dims[rank - 2], (size_t)right->dims[rank - 1], .scale = 1 };
	for (int i = 0; i < rank; i++) {
		if (i >= rank - 2)
			spread.dims[i] = right->dims[i];
		else if (right->dims[i] > spread.dims[i])
			return false;
	}
	if (!xnnd_shape_count(right) || !repeats_blocks(right, &spread, m->rows * m->columns))
		return false;
	for (int i = 0; i < MAX_VISITS && step_back(b, m, may_scale);)
		i++;
	return true;
}

static size_t count_matrices(const struct xnnd_builder *b, const struct matrices *m)
{
	return xnnd_build_count(b, m->source) / (m->rows * m->columns);
}

/* @m as float32 of @shape, transposed if asked. */
static uint32_t build_matrices(struct xnnd_builder *b, const struct matrices *m, bool transposes,
			       const struct xnnd_shape *shape)
{
	uint32_t x = m->source;

	if (xnnd_build_dtype(b, x) != XNND_F32)
		x = xnnd_build_implicit_cast(b, x, XNND_F32);
	if (transposes != m->is_transposed) {
		if (!ends_with_matrices(xnnd_build_shape(b, x), m->rows, m->columns))
			x = xnnd_build_reshape(b, x, &XNND_SHAPE(XNND_DIM_OPEN, (int64_t)m->rows, (int64_t)m->columns));
		x = xnnd_build_move_axis(b, x, xnnd_build_rank(b, x) - 2, xnnd_build_rank(b, x) - 1);
	}
	return xnnd_build_reshape(b, x, shape);
}

/* The scores' shape as [batch, heads, queries, keys], with whole groups in each sequence. False if they are not. */
static bool arrange(const struct xnnd_shape *scores, size_t n_groups, struct xnnd_shape *out)
{
	int rank = scores->rank;

	if (rank < 2)
		return false;
	*out = XNND_SHAPE((int64_t)xnnd_shape_span(scores, 0, XNND_MAX(rank - 3, 0)),
			  rank > 2 ? scores->dims[rank - 3] : 1, scores->dims[rank - 2], scores->dims[rank - 1]);
	if (n_groups % (size_t)out->dims[0])
		return false;
	return (size_t)out->dims[1] % (n_groups / (size_t)out->dims[0]) == 0;
}

/* The bias with the four axes of @arranged, of which it need not fill the first three. */
static uint32_t build_bias(struct xnnd_builder *b, const struct scores *s, const struct xnnd_shape *arranged)
{
	const struct xnnd_shape *own = xnnd_build_shape(b, s->bias);
	struct xnnd_shape spread = s->shape;
	struct xnnd_shape result = *arranged;
	int rank = spread.rank;

	if (!s->bias)
		return XNND_NO_VALUE;
	for (int back = 2; back <= XNND_MIN(rank, 3); back++)
		if (back > own->rank || own->dims[own->rank - back] == 1)
			spread.dims[rank - back] = result.dims[4 - back] = 1;
	if (xnnd_shape_span(own, 0, XNND_MAX(own->rank - 3, 0)) == 1) {
		for (int i = 0; i < rank - 3; i++)
			spread.dims[i] = 1;
		result.dims[0] = 1;
	}
	return xnnd_build_reshape(b, xnnd_build_broadcast(b, s->bias, &spread), &result);
}

/* @mix is the product of the weights and the values. */
static uint32_t match_attention(struct xnnd_builder *b, const uint32_t *mix)
{
	struct xnnd_attention_params params = { 0 };
	struct scores s = { .visits_left = MAX_VISITS };
	const struct xnnd_node *softmax = match_weights(b, mix[0], &params.guard);
	struct matrices keys;
	struct matrices values;
	struct xnnd_shape shape;

	if (!softmax || !match_scores(b, softmax->inputs[0], &s) ||
	    !match_matrices(b, s.product->inputs, true, &keys) || !match_matrices(b, mix, false, &values))
		return XNND_NO_VALUE;

	const struct xnnd_shape *weighed = xnnd_build_shape(b, softmax->inputs[0]);
	int64_t n_keys = weighed->dims[weighed->rank - 1];
	int64_t key_size = (int64_t)(keys.rows * keys.columns) / n_keys;
	int64_t value_size = (int64_t)(values.rows * values.columns) / n_keys;
	size_t n_groups = count_matrices(b, &keys);

	if (!arrange(s.bias ? &s.shape : weighed, n_groups, &shape) || shape.dims[3] != n_keys ||
	    (int64_t)(keys.is_transposed ? keys.rows : keys.columns) != n_keys ||
	    (int64_t)(values.is_transposed ? values.columns : values.rows) != n_keys ||
	    count_matrices(b, &values) != n_groups)
		return XNND_NO_VALUE;

	double factor;
	uint32_t unscaled = match_multiple(b, s.product->inputs[0], &factor);
	uint32_t query = unscaled ? unscaled : s.product->inputs[0];
	int64_t batch = shape.dims[0];
	int64_t groups = (int64_t)n_groups / batch;
	uint32_t in[XNND_ATTENTION_BIAS + 1];

	params.scale = (float)(s.scale * keys.scale * (unscaled ? factor : 1));
	params.softcap = (float)s.softcap;
	params.hides = s.hides;
	in[XNND_ATTENTION_QUERY] =
		xnnd_build_reshape(b, query, &XNND_SHAPE(batch, shape.dims[1], shape.dims[2], key_size));
	in[XNND_ATTENTION_KEY] = build_matrices(b, &keys, true, &XNND_SHAPE(batch, groups, n_keys, key_size));
	in[XNND_ATTENTION_VALUE] = build_matrices(b, &values, false, &XNND_SHAPE(batch, groups, n_keys, value_size));
	in[XNND_ATTENTION_BIAS] = build_bias(b, &s, &shape);
	return xnnd_build_op(b, &xnnd_op_attention, &params, in, XNND_COUNT(in));
}

static bool find_attention(struct xnnd_rewrite *rewrite, const struct xnnd_node *node, const uint32_t *in,
			   uint32_t *out)
{
	const struct xnnd_value *result = rewrite->old->values[node->outputs[0]];

	if (node->op != &xnnd_op_matmul || result->is_constant || result->dtype != XNND_F32)
		return false;

	uint32_t attention = match_attention(rewrite->b, in);

	if (attention)
		*out = xnnd_build_reshape(rewrite->b, attention, &result->shape);
	return attention;
}

void xnnd_pass_attention(struct xnnd_builder *b, const struct xnnd_graph *old)
{
	xnnd_rewrite_graph(b, old, find_attention, NULL);
}
