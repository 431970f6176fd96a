#include "daemon/models/plan-cache.h"

/* With the timer's slack and the freeing itself, idle memory is back with the system within 10 seconds. */
#define IDLE_MS 8000
#define MIN_EXPIRY_PERIOD_MS 1000
/*
 * Packing takes a model to at most this many times its file, as from 16-bit weights to 32. A last plan that holds more
 * holds constants of its own shape, and is not worth keeping.
 */
#define MAX_PACKED_RATIO 4

/* What may go. */
struct criteria {
	uint64_t idle_since_ms; /* only what has not been used since then */
	bool spares_newest;	/* not the plan that each model used last, nor its instances */
	bool takes_last_plans;
};

/* A plan, or one instance of a plan. */
struct victim {
	struct xnnd_cached_plan *cached;
	struct xnnd_instance *instance;
};

static void unlist(struct xnnd_cached_plan *cached)
{
	xnnd_dlist_remove(&cached->set_link);
	xnnd_dlist_remove(&cached->cache_link);
	if (!cached->prepared)
		cached->set->n_cached[xnnd_cached_plan_is_stream(cached)]--;
}

static bool keeps_weights_packed(const struct xnnd_cached_plan *cached)
{
	const struct xnnd_plan_set *set = cached->set;
	const struct xnnd_plan_maker *maker = cached->maker;
	bool is_last = xnnd_dlist_is_empty(&set->prepared) && set->cached.next == set->cached.prev;

	return is_last && xnnd_source_bytes(maker->file->source) <= MAX_PACKED_RATIO * maker->imported_bytes;
}

/* An instance that no worker is running just now, even if its plan has users; or NULL. */
static struct xnnd_instance *take_instance(struct xnnd_cached_plan *cached)
{
	for (unsigned i = cached->maker->n_replicas; i-- > 0;) {
		struct xnnd_instance *instance =
			cached->instances[i] ? atomic_exchange(&cached->instances[i], NULL) : NULL;

		if (instance)
			return instance;
	}
	return NULL;
}

/* With both locks held. */
static struct victim take_victim(struct xnnd_plan_cache *cache, const struct criteria *criteria)
{
	if (!xnnd_dlist_is_empty(&cache->evicted))
		return (struct victim){ .cached = XNND_CONTAINER(xnnd_dlist_pop(&cache->evicted),
								 struct xnnd_cached_plan, cache_link) };
	XNND_DLIST_FOR_EACH(struct xnnd_cached_plan, cached, &cache->plans, cache_link) {
		bool is_newest = cached->prepared || &cached->set_link == cached->set->cached.prev;

		if (cached->last_used_ms >= criteria->idle_since_ms)
			break;
		if (criteria->spares_newest && (is_newest || cached->n_users))
			continue;

		struct xnnd_instance *instance = take_instance(cached);

		if (instance)
			return (struct victim){ cached, instance };
		if (!cached->prepared && !cached->n_users &&
		    (criteria->takes_last_plans || !keeps_weights_packed(cached))) {
			unlist(cached);
			return (struct victim){ .cached = cached };
		}
	}
	return (struct victim){ 0 };
}

/* False if nothing meets @criteria. */
static bool evict_one(struct xnnd_plan_cache *cache, const struct criteria *criteria)
{
	pthread_mutex_lock(&cache->freeing_lock);
	pthread_mutex_lock(&cache->lock);

	struct victim victim = take_victim(cache, criteria);

	pthread_mutex_unlock(&cache->lock);
	if (victim.instance)
		xnnd_cached_plan_free_instance(victim.cached, victim.instance);
	else if (victim.cached)
		xnnd_cached_plan_free(victim.cached);
	pthread_mutex_unlock(&cache->freeing_lock);
	return victim.cached;
}

/* From what is cheapest to make again to what is dearest. */
static bool evict_for_limit(struct xnnd_evictor *evictor)
{
	struct xnnd_plan_cache *cache = XNND_CONTAINER(evictor, struct xnnd_plan_cache, evictor);

	if (xnnd_block_pool_trim(cache->resources->blocks))
		return true;
	if (evict_one(cache, &(struct criteria){ .idle_since_ms = UINT64_MAX }))
		return true;
	return evict_one(cache, &(struct criteria){ .idle_since_ms = UINT64_MAX, .takes_last_plans = true });
}

static void sweep(struct xnnd_task *task)
{
	struct xnnd_plan_cache *cache = XNND_CONTAINER(task, struct xnnd_plan_cache, sweep.task);
	struct criteria expired = { .idle_since_ms = cache->sweep.idle_since_ms };
	struct criteria oldest = { .idle_since_ms = UINT64_MAX, .spares_newest = true };

	while (evict_one(cache, &expired))
		;
	while (cache->resources->cached_bytes > cache->sweep.max_bytes && evict_one(cache, &oldest))
		;
	if (cache->sweep.idle_since_ms) {
		xnnd_block_pool_trim(cache->resources->blocks);
		xnnd_return_free_pages(cache->resources);
	}
}

static void request_sweep(struct xnnd_plan_cache *cache);

static void on_swept(struct xnnd_task *task)
{
	struct xnnd_plan_cache *cache = XNND_CONTAINER(task, struct xnnd_plan_cache, sweep.task);

	cache->sweeping = false;
	cache->bytes_after_sweep = cache->resources->cached_bytes;
	if (cache->wants_sweep)
		request_sweep(cache);
}

static void request_sweep(struct xnnd_plan_cache *cache)
{
	struct xnnd_resources *resources = cache->resources;
	uint64_t now_ms = uv_now(&resources->loop->uv);

	cache->wants_sweep = cache->sweeping;
	if (cache->sweeping)
		return;
	cache->sweeping = true;
	cache->sweep.task = (struct xnnd_task){ .run = sweep, .done = on_swept };
	cache->sweep.idle_since_ms = cache->wants_expiry ? now_ms - IDLE_MS + 1 : 0;
	cache->sweep.max_bytes = resources->cache_bytes;
	cache->wants_expiry = false;
	xnnd_task_submit(resources->disposer, &cache->sweep.task);
}

/* Once all that is idle has expired, the timer stays off, and nothing wakes. */
static void on_expiry_timer(uv_timer_t *timer)
{
	struct xnnd_plan_cache *cache = XNND_CONTAINER(timer, struct xnnd_plan_cache, expiry_timer);
	uint64_t now_ms = uv_now(timer->loop);
	uint64_t next_ms = 0;

	pthread_mutex_lock(&cache->lock);
	XNND_DLIST_FOR_EACH(struct xnnd_cached_plan, cached, &cache->plans, cache_link) {
		if (cached->last_used_ms + IDLE_MS > now_ms) {
			next_ms = cached->last_used_ms + IDLE_MS;
			break;
		}
		cache->wants_expiry = true;
	}
	pthread_mutex_unlock(&cache->lock);
	/* Whatever the timer was set for may have been evicted since, and left its pages with malloc. */
	cache->wants_expiry |= !next_ms;
	if (next_ms)
		uv_timer_start(timer, on_expiry_timer, XNND_MAX(next_ms - now_ms, MIN_EXPIRY_PERIOD_MS), 0);
	if (cache->wants_expiry)
		request_sweep(cache);
}

void xnnd_plan_cache_init(struct xnnd_plan_cache *cache, struct xnnd_resources *resources)
{
	*cache = (struct xnnd_plan_cache){
		.resources = resources,
		.evictor = { evict_for_limit },
		.freeing_lock = PTHREAD_MUTEX_INITIALIZER,
		.lock = PTHREAD_MUTEX_INITIALIZER,
	};
	xnnd_dlist_init(&cache->plans);
	xnnd_dlist_init(&cache->evicted);
	uv_timer_init(&resources->loop->uv, &cache->expiry_timer);
	resources->budget->evictor = &cache->evictor;
}

void xnnd_plan_set_init(struct xnnd_plan_set *set)
{
	*set = (struct xnnd_plan_set){ 0 };
	xnnd_dlist_init(&set->prepared);
	xnnd_dlist_init(&set->cached);
}

/* With the lock held. */
static void mark_evicted(struct xnnd_plan_cache *cache, struct xnnd_cached_plan *cached)
{
	unlist(cached);
	xnnd_dlist_append(&cache->evicted, &cached->cache_link);
}

void xnnd_plan_cache_clear(struct xnnd_plan_cache *cache, struct xnnd_plan_set *set)
{
	pthread_mutex_lock(&cache->lock);
	XNND_DLIST_FOR_EACH(struct xnnd_cached_plan, cached, &set->cached, set_link)
		mark_evicted(cache, cached);
	XNND_DLIST_FOR_EACH(struct xnnd_cached_plan, cached, &set->prepared, set_link)
		mark_evicted(cache, cached);
	pthread_mutex_unlock(&cache->lock);
	while (evict_one(cache, &(struct criteria){ 0 }))
		;
}

void xnnd_plan_cache_add(struct xnnd_plan_cache *cache, struct xnnd_plan_set *set, struct xnnd_cached_plan *cached)
{
	pthread_mutex_lock(&cache->lock);
	cached->set = set;
	xnnd_dlist_append(cached->prepared ? &set->prepared : &set->cached, &cached->set_link);
	if (!cached->prepared) {
		set->n_cached[xnnd_cached_plan_is_stream(cached)]++;
		cached->n_users = 1;
	}
	pthread_mutex_unlock(&cache->lock);
}

/* From the end, where the most recently used are. */
static struct xnnd_cached_plan *search(const struct xnnd_dlist *list, const struct xnnd_plan_request *request)
{
	for (struct xnnd_dlist *link = list->prev; link != list; link = link->prev) {
		struct xnnd_cached_plan *cached = XNND_CONTAINER(link, struct xnnd_cached_plan, set_link);

		if (xnnd_plan_matches(cached->plan, request))
			return cached;
	}
	return NULL;
}

struct xnnd_cached_plan *xnnd_plan_set_find_prepared(const struct xnnd_plan_set *set,
						     const struct xnnd_plan_request *request)
{
	return search(&set->prepared, request);
}

/* With the lock held. */
static void touch(struct xnnd_plan_cache *cache, struct xnnd_cached_plan *cached)
{
	cached->last_used_ms = uv_now(&cache->resources->loop->uv);
	xnnd_dlist_remove(&cached->cache_link);
	xnnd_dlist_append(&cache->plans, &cached->cache_link);
}

/* With the lock held. */
static void add_user(struct xnnd_plan_cache *cache, struct xnnd_cached_plan *cached)
{
	cached->n_users++;
	touch(cache, cached);
	if (!cached->prepared) {
		xnnd_dlist_remove(&cached->set_link);
		xnnd_dlist_append(&cached->set->cached, &cached->set_link);
	}
}

static bool is_oldest_of_its_kind(const struct xnnd_cached_plan *cached)
{
	XNND_DLIST_FOR_EACH(struct xnnd_cached_plan, other, &cached->set->cached, set_link)
		if (xnnd_cached_plan_is_stream(other) == xnnd_cached_plan_is_stream(cached))
			return other == cached;
	return false;
}

struct xnnd_cached_plan *xnnd_plan_cache_find(struct xnnd_plan_cache *cache, struct xnnd_plan_set *set,
					      const struct xnnd_plan_request *request, bool skips_oldest)
{
	pthread_mutex_lock(&cache->lock);

	struct xnnd_cached_plan *cached = search(&set->cached, request);

	if (cached && skips_oldest && is_oldest_of_its_kind(cached))
		cached = NULL;
	if (cached)
		add_user(cache, cached);
	pthread_mutex_unlock(&cache->lock);
	return cached;
}

void xnnd_plan_cache_use(struct xnnd_plan_cache *cache, struct xnnd_cached_plan *cached)
{
	if (cached->pinned)
		return;
	pthread_mutex_lock(&cache->lock);
	add_user(cache, cached);
	pthread_mutex_unlock(&cache->lock);
}

void xnnd_plan_cache_release(struct xnnd_plan_cache *cache, struct xnnd_cached_plan *cached)
{
	size_t bytes = cache->resources->cached_bytes;

	if (cached->pinned)
		return;
	pthread_mutex_lock(&cache->lock);
	cached->n_users--;
	touch(cache, cached);
	pthread_mutex_unlock(&cache->lock);
	if (!uv_is_active((uv_handle_t *)&cache->expiry_timer))
		uv_timer_start(&cache->expiry_timer, on_expiry_timer, IDLE_MS, 0);
	/* What the last sweep had to leave is no reason for another. */
	if (bytes > cache->resources->cache_bytes && bytes != cache->bytes_after_sweep)
		request_sweep(cache);
}

void xnnd_plan_cache_limit(struct xnnd_plan_cache *cache, struct xnnd_plan_set *set, unsigned limit)
{
	bool evicted_any = false;

	pthread_mutex_lock(&cache->lock);
	XNND_DLIST_FOR_EACH(struct xnnd_cached_plan, cached, &set->cached, set_link) {
		if (!cached->n_users && set->n_cached[xnnd_cached_plan_is_stream(cached)] > limit) {
			mark_evicted(cache, cached);
			evicted_any = true;
		}
	}
	pthread_mutex_unlock(&cache->lock);
	if (evicted_any)
		request_sweep(cache);
}

struct xnnd_plan_summary xnnd_plan_cache_summarise(struct xnnd_plan_cache *cache, const struct xnnd_plan_set *set)
{
	struct xnnd_plan_summary summary = { 0 };

	pthread_mutex_lock(&cache->lock);
	XNND_DLIST_FOR_EACH(struct xnnd_cached_plan, cached, &set->cached, set_link) {
		const struct xnnd_plan_info *info = xnnd_plan_info(cached->plan);

		if (info->stream)
			continue;
		summary.n_plans++;
		summary.max_scratch_bytes = XNND_MAX(summary.max_scratch_bytes, info->scratch_bytes);
	}
	pthread_mutex_unlock(&cache->lock);
	return summary;
}
