/* steps.c: partitioning. Each node that matters becomes a view, an XNNPACK delegate or a call to our kernel. */
#include <stdlib.h>
#include <string.h>

#include "lib/base/hash.h"
#include "lib/passes/guards.h"
#include "lib/runtime/plan-private.h"

/* XNNPACK may pack weights again before it finds that the pool has them, which takes this much for granted. */
#define MIN_DELEGATE_BYTES ((size_t)16 << 20)

/* The file stops being resident each time that this much has been packed, so that even a peak holds weights once. */
#define TRIM_BYTES ((size_t)4 << 20)

/* In operations, of which a core does XNND_WORK_PER_NS: memory moves at 10 GB/s, and a call takes 100 ns. */
#define WORK_PER_BYTE 5
#define WORK_PER_STEP 5000

static uint64_t weights_key(const struct xnnd_graph *graph, const struct xnnd_node *node)
{
	uint64_t key = xnnd_hash_keyed(node->params, node->op->params_size,
				       xnnd_hash_keyed(node->op->name, strlen(node->op->name), 0));

	for (uint32_t i = 0; i < node->n_inputs; i++) {
		const struct xnnd_value *input = graph->values[node->inputs[i]];

		key = xnnd_hash_keyed(&(uint64_t[]){ input->key, input->dtype }, 2 * sizeof(uint64_t), key);
	}
	return key;
}

static bool packs_weights(const struct xnnd_builder *b, const struct xnnd_node *node)
{
	enum xnnd_origin origin = XNND_FROM_SHAPES;

	for (uint32_t i = 0; i < node->n_inputs; i++)
		origin = XNND_MAX(origin, xnnd_build_value(b, node->inputs[i])->origin);
	return origin == XNND_FROM_WEIGHTS;
}

/* Making a runtime is both the test of whether XNNPACK takes the node, and what packs its weights. */
static int try_delegate(struct xnnd_builder *b, struct xnnd_step *step)
{
	struct xnnd_delegate_request request = { step->node->op,
						 &step->call,
						 b->options.pool,
						 step->key,
						 .lacks_weights = step->packed_mark,
						 .max_bytes = XNND_MAX(b->options.max_bytes, MIN_DELEGATE_BYTES),
						 .builder = b,
						 .is_cached = packs_weights(b, step->node) };
	struct xnnd_delegate *delegate;
	int rc = xnnd_delegate_new(&request, &delegate);

	if (rc)
		return rc == -ENOTSUP ? 0 : rc;
	xnnd_delegate_share_weights(delegate, step->packed);
	step->table_bytes = xnnd_delegate_table_bytes(delegate);
	/* One that has to convert its input has temporaries, which an instance's own delegates share. */
	if (b->options.n_threads == 1 && step->call.in[0].dtype == step->call.in[1].dtype)
		step->spare = delegate;
	else
		xnnd_delegate_free(delegate);
	step->info.delegated = true;
	return 0;
}

static int describe_step(struct xnnd_step *step, struct xnnd_region *region)
{
	const struct xnnd_call *call = &step->call;

	step->info.flops = xnnd_call_flops(step->node->op, call);
	for (const struct xnnd_tensor *tensor = call->in; tensor < call->out + call->n_out; tensor++)
		step->info.bytes += xnnd_tensor_bytes(tensor->dtype, &tensor->shape);
	step->work = step->info.flops + WORK_PER_BYTE * step->info.bytes + WORK_PER_STEP;
	step->info.text =
		xnnd_region_printf(region, "%s %s%s", step->node->op->name, xnnd_dtype_name(call->out[0].dtype),
				   xnnd_shape_text(&call->out[0].shape).text);
	return step->info.text ? 0 : -ENOMEM;
}

static void need(struct xnnd_builder *b, uint32_t value, bool *needed)
{
	if (xnnd_build_is_constant(b, value))
		needed[value] = xnnd_build_keep(b, value);
}

/* Weights that were derived, such as by a transpose, are computed only if no plan has packed them, and then let go. */
static int try_delegate_without_weights(struct xnnd_builder *b, struct xnnd_step *step)
{
	struct xnnd_tensor *weights = (struct xnnd_tensor *)&step->call.in[1];
	int rc = 0;

	if ((step->packed_mark = xnnd_pool_find(b->options.pool, step->key)))
		rc = try_delegate(b, step);
	if (rc || step->info.delegated)
		return rc;
	xnnd_blob_unref(step->packed_mark);
	step->packed_mark = NULL;
	if (!(weights->data = xnnd_build_data(b, step->node->inputs[1])) || (rc = try_delegate(b, step)) ||
	    !step->packed[0])
		return rc;

	void *mark = xnnd_pool_alloc(b->options.pool, packs_weights(b, step->node) ? &b->segment : NULL, 0);

	step->packed_mark = mark ? xnnd_pool_add(b->options.pool, b->segment, step->key, mark, 0) : NULL;
	if (!step->packed_mark)
		return -ENOMEM;
	weights->data = NULL;
	xnnd_value_drop_data(b->graph->values[step->node->inputs[1]]);
	return 0;
}

static int add_step(struct xnnd_plan *plan, struct xnnd_builder *b, const struct xnnd_node *node, bool keeps_denormals,
		    bool *needed)
{
	struct xnnd_step *step = &plan->steps[plan->info.n_steps];
	struct xnnd_prepared prepared = { .region = &b->graph->region };
	const struct xnnd_op *op = node->op;
	bool may_delegate = op->lower && !plan->unoptimised && !keeps_denormals;
	bool may_pack = may_delegate && op->flags & XNND_OP_PACKS_WEIGHTS && xnnd_build_is_constant(b, node->inputs[1]);
	bool may_drop_weights = may_pack && !xnnd_build_value(b, node->inputs[1])->data;
	size_t offset;
	int rc = 0;

	for (uint32_t i = 0; i < node->n_inputs; i++)
		if (i != 1 || !may_pack)
			need(b, node->inputs[i], needed);
	*step = (struct xnnd_step){ .node = node, .key = weights_key(b->graph, node) };
	if (!xnnd_build_ok(b) ||
	    !xnnd_node_describe(b->graph, node, b->options.n_threads, prepared.region, &step->call))
		return -ENOMEM;
	step->call.keeps_denormals = keeps_denormals;
	if (op->view && op->view(&step->call, &offset))
		return 0;
	/* The plan would be refused in the end, but a kernel's tables may be as large as its result. */
	if (xnnd_tensor_bytes(step->call.out->dtype, &step->call.out->shape) > b->options.max_bytes)
		return -ENOSPC;
	plan->info.n_steps++;
	if (may_delegate)
		rc = may_drop_weights ? try_delegate_without_weights(b, step) : try_delegate(b, step);
	if (may_pack && !step->packed[0])
		need(b, node->inputs[1], needed);
	else if (may_pack && !step->packed_mark)
		needed[node->inputs[1]] = true; /* only by further instances, so it may stay in the file */
	if (!rc && xnnd_build_ok(b) && !step->info.delegated && op->prepare)
		rc = op->prepare(&step->call, &prepared);
	step->call.setup = prepared.setup;
	step->scratch_bytes = prepared.scratch_bytes;
	plan->info.table_bytes += step->table_bytes;
	if (!rc)
		rc = describe_step(step, prepared.region);
	plan->info.work += step->work;
	return rc;
}

static void add_steps(struct xnnd_plan *plan, struct xnnd_builder *b, const uint32_t *reads, bool *needed)
{
	struct xnnd_graph *graph = b->graph;
	const bool *keeps_denormals = xnnd_find_denormal_nodes(b, graph);
	size_t weights_before = xnnd_pool_bytes(b->options.pool), next_trim = weights_before + 1;

	for (uint32_t n = 0; xnnd_build_ok(b) && n < graph->n_nodes; n++) {
		const struct xnnd_node *node = graph->nodes[n];

		if (!xnnd_node_is_live(node, reads) || xnnd_build_is_constant(b, node->outputs[0]))
			continue;

		int rc = xnnd_build_goes_on(b) ? add_step(plan, b, node, keeps_denormals[n], needed) : 0;

		if (rc == -ENOSPC ||
		    xnnd_pool_bytes(b->options.pool) + plan->info.table_bytes > weights_before + b->options.max_bytes)
			xnnd_build_fail(b, -ENOSPC,
					"%s: these shapes need more than the %zu bytes that the memory limit leaves",
					node->label ? node->label : node->op->name, b->options.max_bytes);
		else if (rc)
			xnnd_build_no_memory(b);
		if (xnnd_pool_bytes(b->options.pool) >= next_trim) {
			xnnd_store_trim(xnnd_pool_store(b->options.pool));
			next_trim = xnnd_pool_bytes(b->options.pool) + TRIM_BYTES;
		}
	}
	for (uint32_t k = 0; k < graph->outputs.n; k++)
		need(b, graph->outputs.ids[k], needed);
	for (uint32_t i = 0; i < graph->n_states; i++) {
		need(b, graph->states[i].initial, needed);
		need(b, graph->states[i].next, needed);
	}
}

void xnnd_plan_make_steps(struct xnnd_plan *plan, struct xnnd_builder *b)
{
	if (!xnnd_build_ok(b))
		return;

	struct xnnd_graph *graph = b->graph;
	uint32_t *reads = xnnd_graph_count_reads(graph), n_candidates = 1;
	bool *needed = calloc(graph->n_values, sizeof(*needed));

	for (uint32_t n = 0; n < graph->n_nodes; n++)
		n_candidates += !xnnd_build_is_constant(b, graph->nodes[n]->outputs[0]);
	if (!reads || !needed || !(plan->steps = calloc(n_candidates, sizeof(*plan->steps))))
		xnnd_build_no_memory(b);
	else
		add_steps(plan, b, reads, needed);
	/* Constants that only led to others need not live as long as the plan. */
	for (uint32_t id = 0; xnnd_build_ok(b) && id < graph->n_values; id++)
		if (!needed[id])
			xnnd_value_drop_data(graph->values[id]);
	free(needed);
	free(reads);
}
