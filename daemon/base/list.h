/* list.h: doubly linked, circular lists whose links are inside their items, and callbacks kept in them. */
#pragma once

#include <stdbool.h>

#include "lib/base/macros.h"

/* A list's head, or an item's link. A link that is in no list points at itself, or is zeroed. */
struct xnnd_dlist {
	struct xnnd_dlist *prev, *next;
};

static inline void xnnd_dlist_init(struct xnnd_dlist *list)
{
	list->prev = list->next = list;
}

static inline bool xnnd_dlist_is_empty(const struct xnnd_dlist *list)
{
	return !list->next || list->next == list;
}

static inline void xnnd_dlist_insert_after(struct xnnd_dlist *place, struct xnnd_dlist *link)
{
	link->prev = place;
	link->next = place->next;
	place->next->prev = link;
	place->next = link;
}

static inline void xnnd_dlist_append(struct xnnd_dlist *list, struct xnnd_dlist *link)
{
	xnnd_dlist_insert_after(list->prev, link);
}

/* Does nothing if @link is in no list. */
static inline void xnnd_dlist_remove(struct xnnd_dlist *link)
{
	if (link->next) {
		link->prev->next = link->next;
		link->next->prev = link->prev;
	}
	xnnd_dlist_init(link);
}

/* Removes and returns the first link. @list must not be empty. */
static inline struct xnnd_dlist *xnnd_dlist_pop(struct xnnd_dlist *list)
{
	struct xnnd_dlist *first = list->next;

	xnnd_dlist_remove(first);
	return first;
}

/* Makes @to the head of all that was in @from. */
static inline void xnnd_dlist_move(struct xnnd_dlist *to, struct xnnd_dlist *from)
{
	xnnd_dlist_insert_after(from, to);
	xnnd_dlist_remove(from);
}

/* The body may remove @item, but no other. NOLINTBEGIN(bugprone-macro-parentheses): it declares its arguments. */
#define XNND_DLIST_FOR_EACH(type, item, list, member) \
	for (type *item = XNND_CONTAINER((list)->next, type, member), *item##_next; \
	     &item->member != (list) && (item##_next = XNND_CONTAINER(item->member.next, type, member), true); \
	     item = item##_next)
/* NOLINTEND(bugprone-macro-parentheses) */

/*
 * A callback in a list. In a list of waiters it is told once, and in a list of observers each time.
 * It may give up with xnnd_dlist_remove(&link).
 */
struct xnnd_waiter {
	struct xnnd_dlist link;
	void (*notify)(struct xnnd_waiter *waiter);
};

static inline void xnnd_waiters_add(struct xnnd_dlist *list, struct xnnd_waiter *waiter,
				    void (*notify)(struct xnnd_waiter *waiter))
{
	waiter->notify = notify;
	xnnd_dlist_append(list, &waiter->link);
}

static inline void xnnd_observers_notify(struct xnnd_dlist *observers)
{
	XNND_DLIST_FOR_EACH(struct xnnd_waiter, observer, observers, link)
		observer->notify(observer);
}

/* Removes each waiter and then calls it. A call may free its waiter, remove others, or wait for the next time. */
static inline void xnnd_waiters_notify(struct xnnd_dlist *waiters)
{
	struct xnnd_dlist due;

	xnnd_dlist_move(&due, waiters);
	while (!xnnd_dlist_is_empty(&due)) {
		struct xnnd_waiter *waiter = XNND_CONTAINER(xnnd_dlist_pop(&due), struct xnnd_waiter, link);

		waiter->notify(waiter);
	}
}
