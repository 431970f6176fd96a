#include "daemon/workers/fair-queue.h"

#include "daemon/serve/job.h"

static struct xnnd_job *job_at(struct xnnd_chain *link)
{
	return XNND_CONTAINER(link, struct xnnd_job, waiter.link);
}

void xnnd_line_init(struct xnnd_line *line)
{
	*line = (struct xnnd_line){ 0 };
	xnnd_chain_init(&line->jobs);
}

void xnnd_line_add(struct xnnd_line *line, struct xnnd_job *job)
{
	struct xnnd_chain *place = line->jobs.prev;

	job->round = line->round + 1 + job->rank;
	while (place != &line->jobs && job_at(place)->round > job->round)
		place = place->prev;
	xnnd_chain_insert_after(place, &job->waiter.link);
	line->length++;
}

void xnnd_line_remove(struct xnnd_line *line, struct xnnd_job *job)
{
	xnnd_chain_remove(&job->waiter.link);
	line->length--;
}

struct xnnd_job *xnnd_line_first(const struct xnnd_line *line)
{
	return job_at(line->jobs.next);
}

struct xnnd_job *xnnd_line_find_greedy(const struct xnnd_line *line, const struct xnnd_job *newcomer)
{
	struct xnnd_job *last = xnnd_chain_is_empty(&line->jobs) ? NULL : job_at(line->jobs.prev);

	return last && last->peer != newcomer->peer && last->peer->n_jobs > 2 * (newcomer->rank + 1) ? last : NULL;
}
