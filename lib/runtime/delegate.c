#include "lib/runtime/delegate.h"

#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#include "lib/base/hash.h"
#include "lib/graph/builder.h"
#include "lib/ops/lower.h"
#include "lib/runtime/bands.h"
#include "lib/runtime/heap.h"

#define NOT_FOUND SIZE_MAX

_Static_assert(XNN_EXTRA_BYTES <= XNND_TENSOR_TAIL, "XNNPACK reads further past a tensor than its tail");

struct band {
	xnn_runtime_t runtime; /* the same as the band before, if the two are alike */
	size_t in_offset, out_offset;
};

struct xnnd_delegate {
	struct xnnd_bands cut;
	struct band *bands;
	uint32_t result_id;
	size_t n_externals;
	xnn_runtime_t set_up; /* the runtime that was last given the externals */
	struct xnnd_heap_account account;
	size_t max_bytes;
	int status; /* -ENOMEM or -ENOSPC, once memory was refused */

	/* The weights cache. Its "offsets" are addresses, which never move. */
	struct xnn_weights_cache_provider cache;
	struct xnnd_pool *pool;
	struct xnnd_builder *builder; /* only while the runtimes are made */
	uint64_t key;
	struct xnnd_blob *packed[XNND_MAX_PACKED];
	size_t n_packed;
	void *reserved;
	bool is_cached;
	bool may_pack, missed; /* it did not find weights that it may not pack */

	struct xnn_external_value externals[]; /* as they were last set up */
};

static enum xnn_status init_status;

static void init_xnnpack(void)
{
	init_status = xnn_initialize(&xnnd_heap);
}

/* Returns 0, or -ENOTSUP if XNNPACK cannot use this processor. */
static int start_xnnpack(void)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;

	pthread_once(&once, init_xnnpack);
	return init_status == xnn_status_success ? 0 : -ENOTSUP;
}

/* XNNPACK's own key has addresses and lacks the quantisation scales; only its seed is used. */
static uint64_t key_for(const struct xnnd_delegate *delegate, const struct xnn_weights_cache_look_up_key *key)
{
	return xnnd_hash_keyed(&key->seed, sizeof(key->seed), delegate->key);
}

/* Takes @blob. */
static size_t hold(struct xnnd_delegate *delegate, struct xnnd_blob *blob)
{
	for (size_t i = 0; i < delegate->n_packed; i++) {
		if (delegate->packed[i] == blob) { /* for another band */
			xnnd_blob_unref(blob);
			return (size_t)delegate->packed[i]->data;
		}
	}
	if (!blob || delegate->n_packed == XNND_MAX_PACKED) {
		xnnd_blob_unref(blob);
		return NOT_FOUND;
	}
	delegate->packed[delegate->n_packed++] = blob;
	return (size_t)blob->data;
}

/* XNNPACK fills whatever it allocates, so a size that a file chose must be refused beforehand. */
static bool may_allocate(struct xnnd_delegate *delegate, double bytes)
{
	if (bytes > (double)delegate->max_bytes)
		delegate->status = -ENOSPC;
	return !delegate->status;
}

static size_t cache_look_up(void *context, const struct xnn_weights_cache_look_up_key *key)
{
	struct xnnd_delegate *delegate = context;

	return hold(delegate, xnnd_pool_find(delegate->pool, key_for(delegate, key)));
}

static struct xnnd_segment *segment_of(const struct xnnd_delegate *delegate)
{
	return delegate->builder ? delegate->builder->segment : NULL;
}

static void *cache_reserve(void *context, size_t size)
{
	struct xnnd_delegate *delegate = context;

	if (!may_allocate(delegate, (double)size))
		return NULL;
	if (delegate->builder && !xnnd_build_make_room(delegate->builder, size)) {
		delegate->status = -ENOSPC;
		return NULL;
	}
	xnnd_pool_discard(segment_of(delegate), delegate->reserved);
	delegate->reserved =
		xnnd_pool_alloc(delegate->pool, delegate->is_cached ? &delegate->builder->segment : NULL, size);
	if (!delegate->reserved)
		delegate->status = -ENOMEM;
	return delegate->reserved;
}

static size_t cache_insert(void *context, const struct xnn_weights_cache_look_up_key *key, void *data, size_t size)
{
	struct xnnd_delegate *delegate = context;
	size_t offset = NOT_FOUND;

	if (data && data == delegate->reserved && !delegate->may_pack) {
		offset = cache_look_up(context, key);
		delegate->missed |= offset == NOT_FOUND;
		offset = offset == NOT_FOUND ? (size_t)data : offset;
	} else if (data && data == delegate->reserved) {
		offset = hold(delegate,
			      xnnd_pool_add(delegate->pool, segment_of(delegate), key_for(delegate, key), data, size));
		delegate->reserved = NULL;
	} else { /* after a look-up that found them, a convolution passes NULL */
		offset = data ? (size_t)data : cache_look_up(context, key);
	}
	if (offset == NOT_FOUND)
		delegate->status = -ENOMEM;
	return offset;
}

static bool cache_is_finalized(void *context XNND_UNUSED)
{
	return true;
}

static void *cache_address(void *context XNND_UNUSED, size_t offset)
{
	return (void *)offset;
}

static enum xnn_status cache_delete(void *context XNND_UNUSED)
{
	return xnn_status_success;
}

#ifdef HAVE_STRUCT_XNN_WEIGHTS_CACHE_PROVIDER_ALIAS_DATA
static enum xnn_status cache_alias(void *context XNND_UNUSED, void *alias XNND_UNUSED, void *original XNND_UNUSED)
{
	return xnn_status_success;
}
#endif

static void init_cache(struct xnnd_delegate *delegate, const struct xnnd_delegate_request *request)
{
	delegate->pool = request->pool;
	delegate->builder = request->builder;
	delegate->key = request->key;
	delegate->may_pack = !request->lacks_weights;
	delegate->is_cached = request->is_cached && delegate->may_pack;
	delegate->cache = (struct xnn_weights_cache_provider){
		.context = delegate,
		.look_up = cache_look_up,
		.reserve_space = cache_reserve,
		.look_up_or_insert = cache_insert,
		.is_finalized = cache_is_finalized,
		.offset_to_addr = cache_address,
		.delete_cache = cache_delete,
#ifdef HAVE_STRUCT_XNN_WEIGHTS_CACHE_PROVIDER_ALIAS_DATA
		.alias_data = cache_alias,
#endif
	};
}

/* Our verifier and XNNPACK must agree on the size of each result, or it would write past one. */
static bool outputs_agree(xnn_runtime_t runtime, const struct xnnd_call *call)
{
	for (uint32_t k = 0; k < call->n_out; k++) {
		size_t rank = 0, dims[XNN_MAX_TENSOR_DIMS], count = 1;

		if (xnn_get_external_value_shape(runtime, call->n_in + k, &rank, dims) != xnn_status_success)
			return false;
		for (size_t i = 0; i < rank; i++)
			count *= dims[i];
		if (count != xnnd_shape_count(&call->out[k].shape))
			return false;
	}
	return true;
}

static bool build_runtime(struct xnnd_delegate *delegate, const struct xnnd_delegate_request *request,
			  struct xnnd_lowering *l, xnn_runtime_t *runtime)
{
	if (!XNND_LOWER(l, xnn_create_subgraph(l->call->n_in + l->call->n_out, 0, &l->subgraph)))
		return false;
	if (!request->op->lower(l->call, l) || !may_allocate(delegate, l->table_bytes))
		return false;
	if (!XNND_LOWER(l, xnn_create_runtime_v4(l->subgraph, &delegate->cache, request->workspace, request->threads, 0,
						 runtime)))
		return false;
	if (delegate->status || delegate->missed || (!delegate->may_pack && !delegate->n_packed))
		return false;
	return XNND_LOWER(l, xnn_reshape_runtime(*runtime)) && outputs_agree(*runtime, l->call);
}

/* The caller deletes *runtime, even after a failure. */
static int create_runtime(struct xnnd_delegate *delegate, const struct xnnd_delegate_request *request,
			  const struct xnnd_call *call, xnn_runtime_t *runtime)
{
	uint32_t n_operands = call->n_in + call->n_out;
	struct xnnd_lowering l = { .call = call, .defined = calloc(n_operands, sizeof(bool)) };

	if (!l.defined)
		return -ENOMEM;

	bool is_built = build_runtime(delegate, request, &l, runtime);

	if (l.subgraph)
		xnn_delete_subgraph(l.subgraph);
	delegate->n_externals = 0;
	for (uint32_t id = 0; id < n_operands; id++)
		if (l.defined[id])
			delegate->externals[delegate->n_externals++].id = id;
	free(l.defined);
	if (is_built)
		return 0;
	if (delegate->status)
		return delegate->status;
	return l.status == xnn_status_out_of_memory ? -ENOMEM : -ENOTSUP;
}

static int create_bands(struct xnnd_delegate *delegate, const struct xnnd_delegate_request *request,
			const struct xnnd_call *call)
{
	struct xnnd_band previous = { 0 };
	int rc = 0;

	if (xnnd_delegate_count_bands(delegate) == 1)
		return create_runtime(delegate, request, call, &delegate->bands[0].runtime);
	for (size_t i = 0; !rc && i < delegate->cut.n_bands; i++) {
		struct xnnd_band band = xnnd_bands_get(&delegate->cut, call, i);
		struct xnnd_band_call part;

		delegate->bands[i] = (struct band){ NULL, band.in_offset, band.out_offset };
		if (i && xnnd_bands_are_alike(&band, &previous)) {
			delegate->bands[i].runtime = delegate->bands[i - 1].runtime;
		} else {
			xnnd_band_describe(&band, request->op, call, &part);
			rc = create_runtime(delegate, request, &part.call, &delegate->bands[i].runtime);
		}
		previous = band;
	}
	return rc;
}

/* XNNPACK insists on an address for the weights. Untouched zeros cost no memory, and nothing packed from them is kept.
 */
static int create_with_stand_in(struct xnnd_delegate *delegate, const struct xnnd_delegate_request *request)
{
	struct xnnd_call call = *request->call;
	struct xnnd_tensor *in = calloc(call.n_in, sizeof(*in));
	size_t bytes = xnnd_tensor_bytes(call.in[1].dtype, &call.in[1].shape) + XNND_TENSOR_TAIL;
	void *zeros = mmap(NULL, bytes, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	int rc = -ENOMEM;

	if (in && zeros != MAP_FAILED) {
		call.in = memcpy(in, call.in, call.n_in * sizeof(*in));
		in[1].data = zeros;
		rc = create_bands(delegate, request, &call);
	}
	if (zeros != MAP_FAILED)
		munmap(zeros, bytes);
	free(in);
	return rc;
}

static int create_all(struct xnnd_delegate *delegate, struct xnnd_delegate_request request)
{
	xnn_workspace_t own = NULL;

	if (!request.workspace) {
		if (xnn_create_workspace(&own) != xnn_status_success)
			return -ENOMEM;
		request.workspace = own;
	}

	int rc = request.lacks_weights ? create_with_stand_in(delegate, &request)
				       : create_bands(delegate, &request, request.call);

	if (own)
		xnn_release_workspace(own); /* each runtime has a reference */
	xnnd_pool_discard(segment_of(delegate), delegate->reserved);
	delegate->reserved = NULL;
	return rc;
}

static size_t struct_bytes(size_t n_operands)
{
	return sizeof(struct xnnd_delegate) + n_operands * sizeof(struct xnn_external_value);
}

int xnnd_delegate_new(const struct xnnd_delegate_request *request, struct xnnd_delegate **out)
{
	struct xnnd_delegate *delegate = calloc(1, struct_bytes(request->call->n_in + request->call->n_out));

	if (!delegate)
		return -ENOMEM;
	xnnd_heap_account_init(&delegate->account);
	init_cache(delegate, request);
	delegate->max_bytes = request->max_bytes ? request->max_bytes : SIZE_MAX / 2;
	delegate->result_id = request->call->n_in;
	delegate->cut = xnnd_bands_choose(request->op, request->call);
	delegate->bands = calloc(delegate->cut.n_bands, sizeof(*delegate->bands));

	int rc = delegate->bands && xnnd_heap_reserve() ? start_xnnpack() : -ENOMEM;

	if (!rc) {
		xnnd_heap_charge_to(&delegate->account);
		rc = create_all(delegate, *request);
		xnnd_heap_charge_to(NULL);
	}
	if (rc)
		xnnd_delegate_free(delegate);
	else
		*out = delegate;
	return rc;
}

void xnnd_delegate_free(struct xnnd_delegate *delegate)
{
	if (!delegate)
		return;
	for (size_t i = 0; delegate->bands && i < delegate->cut.n_bands; i++) {
		xnn_runtime_t runtime = delegate->bands[i].runtime;

		if (runtime && (i + 1 == delegate->cut.n_bands || runtime != delegate->bands[i + 1].runtime))
			xnn_delete_runtime(runtime);
	}
	for (size_t i = 0; i < delegate->n_packed; i++)
		xnnd_blob_unref(delegate->packed[i]);
	xnnd_heap_account_fini(&delegate->account);
	free(delegate->bands);
	free(delegate);
}

void xnnd_delegate_share_weights(const struct xnnd_delegate *delegate, struct xnnd_blob *packed[XNND_MAX_PACKED])
{
	for (size_t i = 0; i < XNND_MAX_PACKED; i++)
		packed[i] = xnnd_blob_ref(delegate->packed[i]);
}

size_t xnnd_delegate_table_bytes(const struct xnnd_delegate *delegate)
{
	return struct_bytes(delegate->n_externals) + delegate->cut.n_bands * sizeof(*delegate->bands) +
	       xnnd_heap_account_bytes(&delegate->account);
}

void xnnd_delegate_list_pages(const struct xnnd_delegate *delegate, struct xnnd_pages *pages)
{
	xnnd_pages_add(pages, delegate, struct_bytes(delegate->n_externals));
	xnnd_pages_add(pages, delegate->bands, delegate->cut.n_bands * sizeof(*delegate->bands));
	for (size_t i = 0; i < delegate->n_packed; i++)
		xnnd_pages_add(pages, delegate->packed[i]->data, delegate->packed[i]->size);
	xnnd_heap_account_list(&delegate->account, pages);
}

size_t xnnd_delegate_count_bands(const struct xnnd_delegate *delegate)
{
	return delegate->cut.n_images * delegate->cut.n_bands;
}

int xnnd_delegate_run(struct xnnd_delegate *delegate, void *const *operands, size_t index)
{
	size_t image = index ? index / delegate->cut.n_bands : 0;
	const struct band *band = &delegate->bands[index - image * delegate->cut.n_bands];
	bool moved = delegate->set_up != band->runtime;

	for (size_t i = 0; i < delegate->n_externals; i++) {
		struct xnn_external_value *value = &delegate->externals[i];
		char *data = operands[value->id];

		if (value->id == 0)
			data += image * delegate->cut.in_image_bytes + band->in_offset;
		else if (value->id == delegate->result_id)
			data += image * delegate->cut.out_image_bytes + band->out_offset;
		moved |= value->data != data;
		value->data = data;
	}
	if (moved) {
		delegate->set_up = NULL;
		if (xnn_setup_runtime_v2(band->runtime, delegate->n_externals, delegate->externals) !=
		    xnn_status_success)
			return -EIO;
		delegate->set_up = band->runtime;
	}
	return xnn_invoke_runtime(band->runtime) == xnn_status_success ? 0 : -EIO;
}
