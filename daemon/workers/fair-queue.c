#include "daemon/workers/fair-queue.h"

static struct xnnd_fair_item *item_at(struct xnnd_dlist *link)
{
	return XNND_CONTAINER(link, struct xnnd_fair_item, link);
}

void xnnd_fair_queue_init(struct xnnd_fair_queue *queue)
{
	*queue = (struct xnnd_fair_queue){ 0 };
	xnnd_dlist_init(&queue->items);
}

void xnnd_fair_queue_add(struct xnnd_fair_queue *queue, struct xnnd_fair_item *item)
{
	struct xnnd_dlist *place = queue->items.prev;

	item->round = queue->round + 1 + item->rank;
	while (place != &queue->items && item_at(place)->round > item->round)
		place = place->prev;
	xnnd_dlist_insert_after(place, &item->link);
	queue->length++;
}

void xnnd_fair_queue_remove(struct xnnd_fair_queue *queue, struct xnnd_fair_item *item)
{
	xnnd_dlist_remove(&item->link);
	queue->length--;
}

struct xnnd_fair_item *xnnd_fair_queue_first(const struct xnnd_fair_queue *queue)
{
	return item_at(queue->items.next);
}

struct xnnd_fair_item *xnnd_fair_queue_find_greedy(const struct xnnd_fair_queue *queue,
						   const struct xnnd_fair_item *newcomer)
{
	if (xnnd_dlist_is_empty(&queue->items))
		return NULL;

	struct xnnd_fair_item *last = item_at(queue->items.prev);
	/* Twice as many, so that two clients with about as much under way do not push each other out by turns. */
	bool has_far_more = *last->n_pending > 2 * (newcomer->rank + 1);

	return last->n_pending != newcomer->n_pending && has_far_more ? last : NULL;
}
