/* chain.h: circular lists whose links are inside their items, and signals made of them. */
#pragma once

#include <stdbool.h>

#include "lib/base/macros.h"

/* A list's head, or an item's link. A link that is in no list points at itself, or is zeroed. */
struct xnnd_chain {
	struct xnnd_chain *prev, *next;
};

static inline void xnnd_chain_init(struct xnnd_chain *list)
{
	list->prev = list->next = list;
}

static inline bool xnnd_chain_is_empty(const struct xnnd_chain *list)
{
	return !list->next || list->next == list;
}

static inline void xnnd_chain_insert_after(struct xnnd_chain *place, struct xnnd_chain *link)
{
	link->prev = place;
	link->next = place->next;
	place->next->prev = link;
	place->next = link;
}

static inline void xnnd_chain_append(struct xnnd_chain *list, struct xnnd_chain *link)
{
	xnnd_chain_insert_after(list->prev, link);
}

/* Does nothing if @link is in no list. */
static inline void xnnd_chain_remove(struct xnnd_chain *link)
{
	if (link->next) {
		link->prev->next = link->next;
		link->next->prev = link->prev;
	}
	xnnd_chain_init(link);
}

/* Makes @to the head of all that was in @from. */
static inline void xnnd_chain_move(struct xnnd_chain *to, struct xnnd_chain *from)
{
	xnnd_chain_insert_after(from, to);
	xnnd_chain_remove(from);
}

/* The body may remove @item, but no other. NOLINTBEGIN(bugprone-macro-parentheses): it declares its arguments. */
#define XNND_CHAIN_FOR_EACH(type, item, list, member) \
	for (type *item = XNND_CONTAINER((list)->next, type, member), *item##_next; \
	     &item->member != (list) && (item##_next = XNND_CONTAINER(item->member.next, type, member), true); \
	     item = item##_next)
/* NOLINTEND(bugprone-macro-parentheses) */

/* Waits for an event that is a list of these. It is told once, and may give up with xnnd_chain_remove(&link). */
struct xnnd_waiter {
	struct xnnd_chain link;
	void (*notify)(struct xnnd_waiter *waiter);
};

/* Removes each waiter and then calls it. A call may free its waiter, remove others, or wait for the next time. */
static inline void xnnd_waiters_notify(struct xnnd_chain *waiters)
{
	struct xnnd_chain due;

	xnnd_chain_move(&due, waiters);
	while (!xnnd_chain_is_empty(&due)) {
		struct xnnd_waiter *waiter = XNND_CONTAINER(due.next, struct xnnd_waiter, link);

		xnnd_chain_remove(&waiter->link);
		waiter->notify(waiter);
	}
}
