#include "daemon/serve/mapping.h"

#include <stdlib.h>
#include <sys/mman.h>

#include "lib/base/text.h"
#include "proto/frame.h"
#include "proto/memory.h"

/* An idle one lasts 8 seconds, as an idle plan does. Each connection has its own, so a large one lasts only 1. */
#define TICK_MS 250
#define IDLE_TICKS 32
#define LARGE_IDLE_TICKS 4
#define LARGE_SIZE (8 << 20)
/* It is only a faster way than the socket, so it takes no memory that a request or a load may well need. */
#define BUDGET_SHARE 8
#define USER_SHARE 2

static struct xnnd_mapping *mapping_of(struct xnnd_task *task)
{
	return XNND_CONTAINER(task, struct xnnd_mapping, task);
}

static size_t whole_size(const struct xnnd_mapping *mapping)
{
	return mapping->size + XNND_TENSOR_TAIL;
}

static _Atomic uint32_t *live_word(const struct xnnd_mapping *mapping)
{
	return (_Atomic uint32_t *)mapping->data;
}

static void unmap(struct xnnd_task *task)
{
	struct xnnd_mapping *mapping = mapping_of(task);

	munmap(mapping->data, whole_size(mapping));
	xnnd_budget_refund(mapping->mappings->resources->budget, mapping->size);
}

/* The pages count as the daemon's, so a client that keeps its descriptor must not keep them. */
static void discard(struct xnnd_task *task)
{
	struct xnnd_mapping *mapping = mapping_of(task);

	madvise(mapping->data, whole_size(mapping), MADV_REMOVE);
	unmap(task);
}

static void disposed(struct xnnd_task *task)
{
	free(mapping_of(task));
}

struct xnnd_mapping *xnnd_mapping_ref(struct xnnd_mapping *mapping)
{
	if (mapping)
		mapping->refs++;
	return mapping;
}

void xnnd_mapping_unref(struct xnnd_mapping *mapping)
{
	if (!mapping)
		return;
	mapping->n_idle_ticks = 0;
	if (--mapping->refs)
		return;

	struct xnnd_resources *resources = mapping->mappings->resources;
	/* When the daemon stops, a client may still be reading its last results. */
	bool discards = resources->loop->phase != XNND_DRAINING;

	if (discards)
		atomic_store(live_word(mapping), 0);
	/* The peer may be gone before the pages are. */
	xnnd_peer_refund(mapping->peer, mapping->size);
	xnnd_budget_charge(resources->budget, mapping->size);
	mapping->task = (struct xnnd_task){ .run = discards ? discard : unmap, .done = disposed };
	xnnd_task_submit(resources->disposer, &mapping->task);
}

void xnnd_mapping_revoke(struct xnnd_mapping *mapping)
{
	if (!mapping)
		return;
	*mapping->place = NULL;
	xnnd_dlist_remove(&mapping->link);
	xnnd_mapping_unref(mapping);
}

static bool sweep(struct xnnd_ticker *ticker)
{
	struct xnnd_mappings *mappings = XNND_CONTAINER(ticker, struct xnnd_mappings, sweeper);

	XNND_DLIST_FOR_EACH(struct xnnd_mapping, mapping, &mappings->live, link)
		if (mapping->refs == 1 &&
		    ++mapping->n_idle_ticks > (mapping->size > LARGE_SIZE ? LARGE_IDLE_TICKS : IDLE_TICKS))
			xnnd_mapping_revoke(mapping);
	return !xnnd_dlist_is_empty(&mappings->live);
}

static void create(struct xnnd_task *task)
{
	struct xnnd_mapping *mapping = mapping_of(task);
	void *data = NULL;

	mapping->code = xnnd_memory_create("xnnd-tensors", whole_size(mapping), &data, &mapping->fd);
	mapping->data = data;
}

static void created(struct xnnd_task *task)
{
	struct xnnd_mapping *mapping = mapping_of(task);
	struct xnnd_error err;

	if (mapping->code < 0) {
		xnnd_peer_refund(mapping->peer, mapping->size);
		xnnd_error_set(&err, -ENOSPC, "cannot make the mapping: %s", strerror(-mapping->code));
		mapping->made(mapping->context, -ENOSPC, &err);
		free(mapping);
		return;
	}
	atomic_store(live_word(mapping), XNND_MAPPING_LIVE);
	xnnd_mapping_revoke(*mapping->place);
	*mapping->place = xnnd_mapping_ref(mapping);
	xnnd_dlist_append(&mapping->mappings->live, &mapping->link);
	xnnd_ticker_start(&mapping->mappings->sweeper);
	mapping->made(mapping->context, mapping->fd, NULL);
}

static int check_room(const struct xnnd_peer *peer, size_t size, struct xnnd_error *err)
{
	const struct xnnd_limits *limits = peer->accounts->limits;
	const char *limit = NULL;

	if (size > limits->request_bytes)
		limit = "request_bytes";
	else if (peer->user->queued_bytes + size > limits->queued_bytes_per_user / USER_SHARE)
		limit = "queued_bytes_per_user";
	else if (size > xnnd_budget_room(peer->accounts->budget) / BUDGET_SHARE)
		limit = "memory_limit";
	if (!limit)
		return 0;
	return xnnd_error_set(err, -ENOSPC, "there is no room for a mapping of %s (%s)", xnnd_size_text(size).text,
			      limit);
}

int xnnd_mapping_make(struct xnnd_mappings *mappings, struct xnnd_peer *peer, size_t size, struct xnnd_mapping **place,
		      void (*made)(void *context, int fd, const struct xnnd_error *err), void *context,
		      struct xnnd_error *err)
{
	int r = check_room(peer, size, err);

	if (r < 0)
		return r;

	struct xnnd_mapping *mapping = malloc(sizeof(*mapping));

	if (!mapping)
		return xnnd_error_no_memory(err);
	*mapping = (struct xnnd_mapping){
		.size = size,
		.mappings = mappings,
		.peer = peer,
		.place = place,
		.task = { .run = create, .done = created },
		.made = made,
		.context = context,
	};
	xnnd_peer_count(peer, size);
	xnnd_task_submit(mappings->resources->planner, &mapping->task);
	return 0;
}

int xnnd_mappings_init(struct xnnd_mappings *mappings, struct xnnd_resources *resources)
{
	*mappings =
		(struct xnnd_mappings){ .resources = resources, .sweeper = { .tick = sweep, .period_ms = TICK_MS } };
	xnnd_dlist_init(&mappings->live);
	return xnnd_ticker_init(&mappings->sweeper, &resources->loop->uv);
}

void xnnd_mappings_fini(struct xnnd_mappings *mappings)
{
	xnnd_ticker_fini(&mappings->sweeper);
}
