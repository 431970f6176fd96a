/*
 * line.h: waiting jobs, in an order that is fair among peers. Thread: loop.
 *
 * A job's round is the line's present one plus the number of jobs that its peer has under way. So a client that sends
 * one request at a time goes ahead of the hundreds that another has pipelined, and yet each of those gets its turn.
 */
#pragma once

#include <stdint.h>

#include "daemon/base/list.h"

struct xnnd_job;

struct xnnd_line {
	struct xnnd_chain jobs; /* by round, through their waiter.link */
	unsigned length;
	uint64_t round; /* its owner sets it to that of each job whose turn has come */
};

void xnnd_line_init(struct xnnd_line *line);
void xnnd_line_add(struct xnnd_line *line, struct xnnd_job *job);
void xnnd_line_remove(struct xnnd_line *line, struct xnnd_job *job);
/* The line must not be empty. */
struct xnnd_job *xnnd_line_first(const struct xnnd_line *line);
/* The job that should give way to @newcomer, because its own peer has far more under way; or NULL. */
struct xnnd_job *xnnd_line_find_greedy(const struct xnnd_line *line, const struct xnnd_job *newcomer);
