#include "lib/runtime/team.h"

#include <sched.h>
#include <stdlib.h>
#include <string.h>

#include "lib/base/futex.h"
#include "lib/runtime/denormals.h"
#include "lib/runtime/threads-private.h"

#define MAX_SHARE 32	     /* pieces for each thread; more tasks than that are bundled */
#define SPINS_PER_YIELD 4096 /* the thread that we wait for may need our core */
#define APART 128	     /* neighbouring cache lines are fetched together */

/* A round is one call's tasks. They are numbered from 1 for as long as the team lives. */
#define ROUND_OF(word) ((word) >> 16)
#define DISMISSED 0xffff /* in place of a number of pieces */

struct member {
	/* A round, and in the low two bytes how many pieces of this share were taken from its front and its back. */
	_Alignas(APART) _Atomic uint64_t claims;
	_Atomic uint64_t n_done; /* pieces that this thread has finished, of any share and round */
};

struct xnnd_team {
	struct xnnd_parallel parallel;
	struct xnnd_threads *threads;
	size_t n_members;

	/* The round and its number of pieces. The rest is read only after a claim, which keeps the round open. */
	_Alignas(APART) _Atomic uint64_t notice;
	xnnd_task_fn *fn;
	const void *context;
	size_t n_tasks;
	uint64_t mode; /* of denormals, as the leading thread has it */

	/* the leading thread */
	_Alignas(APART) uint64_t round;
	uint64_t n_issued;

	void (*lead)(void *context);
	void *lead_context;

	struct member members[];
};

static void wait_a_little(unsigned *n_spins)
{
	if (++*n_spins % SPINS_PER_YIELD)
		xnnd_spin_pause();
	else
		sched_yield();
}

/* Takes a piece of @owner's share: from the front if it @is_own. False if none is left, or the round is over. */
static bool claim(struct xnnd_team *team, uint64_t notice, size_t owner, bool is_own, size_t *piece)
{
	size_t n_pieces = notice & 0xffff, n_members = team->n_members;
	size_t first = XNND_DIV_UP(n_pieces * owner, n_members), end = XNND_DIV_UP(n_pieces * (owner + 1), n_members);
	_Atomic uint64_t *claims = &team->members[owner].claims;
	uint64_t seen = atomic_load_explicit(claims, memory_order_relaxed), word;

	do {
		word = ROUND_OF(seen) < ROUND_OF(notice) ? ROUND_OF(notice) << 16 : seen;

		size_t front = word & 0xff, back = word >> 8 & 0xff;

		if (ROUND_OF(word) > ROUND_OF(notice) || front + back >= end - first)
			return false;
		*piece = is_own ? first + front : end - 1 - back;
	} while (!atomic_compare_exchange_weak_explicit(claims, &seen, word + (is_own ? 1 : 0x100),
							memory_order_relaxed, memory_order_relaxed));
	return true;
}

static void take_part(struct xnnd_team *team, uint64_t notice, size_t thread)
{
	_Atomic uint64_t *n_done = &team->members[thread].n_done;
	size_t n_pieces = notice & 0xffff, piece;

	for (size_t i = 0; i < team->n_members; i++) {
		while (claim(team, notice, (thread + i) % team->n_members, i == 0, &piece)) {
			if (thread)
				xnnd_denormals_restore(team->mode);
			for (size_t task = team->n_tasks * piece / n_pieces;
			     task < team->n_tasks * (piece + 1) / n_pieces; task++)
				team->fn(team->context, thread, task);
			/* Pairs with count_done(). */
			atomic_store_explicit(n_done, atomic_load_explicit(n_done, memory_order_relaxed) + 1,
					      memory_order_release);
		}
	}
}

static uint64_t count_done(struct xnnd_team *team)
{
	uint64_t total = 0;

	for (size_t i = 0; i < team->n_members; i++)
		total += atomic_load_explicit(&team->members[i].n_done, memory_order_acquire);
	return total;
}

static uint64_t post(struct xnnd_team *team, size_t n_pieces)
{
	uint64_t notice = ++team->round << 16 | n_pieces;

	/* Pairs with follow(). */
	atomic_store_explicit(&team->notice, notice, memory_order_release);
	return notice;
}

static void run_round(const struct xnnd_parallel *parallel, xnnd_task_fn *fn, const void *context, size_t n_tasks)
{
	struct xnnd_team *team = XNND_CONTAINER(parallel, struct xnnd_team, parallel);
	size_t n_pieces = XNND_MIN(n_tasks, XNND_MIN(MAX_SHARE * team->n_members, DISMISSED - 1));

	team->fn = fn;
	team->context = context;
	team->n_tasks = n_tasks;
	team->mode = xnnd_denormals_mode();
	team->n_issued += n_pieces;
	take_part(team, post(team, n_pieces), 0);
	for (unsigned n_spins = 0; count_done(team) != team->n_issued;)
		wait_a_little(&n_spins);
}

static void follow(struct xnnd_team *team, size_t thread)
{
	uint64_t served = 0;

	for (unsigned n_spins = 0;;) {
		uint64_t notice = atomic_load_explicit(&team->notice, memory_order_acquire);

		if ((notice & 0xffff) == DISMISSED)
			return;
		if (notice == served) {
			wait_a_little(&n_spins);
		} else {
			take_part(team, served = notice, thread);
			n_spins = 0;
		}
	}
}

/* The pool starts thread k on role k, and no follower is free to take another role until the leader is done. */
static void play_role(void *context, size_t role)
{
	struct xnnd_team *team = context;

	if (role) {
		follow(team, role);
		return;
	}
	team->lead(team->lead_context);
	post(team, DISMISSED);
}

void xnnd_team_work(struct xnnd_team *team, void (*lead)(void *context), void *context, bool is_last)
{
	team->lead = lead;
	team->lead_context = context;

	post(team, 0);
	xnnd_threads_run_roles(team->threads, play_role, team, is_last);
}

struct xnnd_team *xnnd_team_new(struct xnnd_threads *threads)
{
	size_t bytes = sizeof(struct xnnd_team) + threads->n_threads * sizeof(struct member);
	struct xnnd_team *team = aligned_alloc(APART, bytes);

	if (!team)
		return NULL;
	memset(team, 0, bytes);
	team->parallel.run = run_round;
	team->threads = threads;
	team->n_members = threads->n_threads;
	return team;
}

const struct xnnd_parallel *xnnd_team_parallel(const struct xnnd_team *team)
{
	return &team->parallel;
}
