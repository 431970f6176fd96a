#include "client/cli/bench.h"

#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>

#include "lib/base/clock.h"

#define MAX_REQUESTS 100000000
#define MAX_CLIENTS 4096
#define FAILED UINT64_MAX /* the time of a failed request, which sorts last */

struct socket_state {
	struct xnnd_client *client;
	const char *model;
	const struct inputs *inputs;
};

static void close_socket(void *state)
{
	xnnd_client_free(((struct socket_state *)state)->client);
	free(state);
}

static int open_socket(struct cli *cli, struct inputs *inputs, void **out)
{
	int rc;

	if ((rc = inputs_load(inputs, cli, 0)) < 0 || (rc = inputs_add_noise(inputs, cli)) < 0)
		return rc;

	struct socket_state *s = calloc(1, sizeof(*s));

	if (!s)
		return xnnd_error_no_memory(&cli->err);
	*s = (struct socket_state){ .model = cli->args[0], .inputs = inputs };
	rc = cli_new_client(cli, &s->client);
	/* This connects, which is not to be timed. */
	if (rc == 0 && (rc = xnnd_client_describe(s->client, s->model, NULL)) < 0)
		cli->err = s->client->error;
	if (rc < 0)
		close_socket(s);
	else
		*out = s;
	return rc;
}

static int call_socket(void *state, uint64_t *compute_ns, struct xnnd_error *err)
{
	struct socket_state *s = state;
	struct xnnd_result *result;
	int rc = xnnd_client_infer(s->client, s->model, s->inputs->list, s->inputs->n_listed, &result);

	if (rc < 0)
		return xnnd_error_set(err, rc, "%s", xnnd_client_error(s->client));
	*compute_ns = xnnd_result_compute_ns(result);
	xnnd_result_free(result);
	return 0;
}

static const struct bench_path via_socket = { "socket", open_socket, call_socket, close_socket };

static const struct bench_path *const paths[] = {
	&via_socket,
	&bench_via_stream,
};

struct bench {
	const struct bench_path *path;
	size_t n_requests, n_clients;
	struct runner *runners;
	uint64_t *total_ns, *compute_ns; /* by request */
	pthread_rwlock_t gate;		 /* held for writing until all clients may start */
	atomic_size_t next_request, n_errors;
	struct xnnd_error first_error; /* written by whoever counts the first */
	uint64_t elapsed_ns;
};

struct runner {
	struct bench *bench;
	void *state;
	pthread_t thread;
};

static void *run_client(void *argument)
{
	const struct runner *runner = argument;
	struct bench *bench = runner->bench;
	struct xnnd_error err;

	pthread_rwlock_rdlock(&bench->gate);
	pthread_rwlock_unlock(&bench->gate);
	for (size_t i; (i = atomic_fetch_add(&bench->next_request, 1)) < bench->n_requests;) {
		uint64_t compute_ns = 0, start_ns = xnnd_clock_ns();
		int rc = bench->path->call(runner->state, &compute_ns, &err);

		bench->total_ns[i] = rc < 0 ? FAILED : xnnd_clock_ns() - start_ns;
		bench->compute_ns[i] = rc < 0 ? FAILED : compute_ns;
		if (rc < 0 && atomic_fetch_add(&bench->n_errors, 1) == 0)
			bench->first_error = err;
	}
	return NULL;
}

static int run_clients(struct bench *bench, struct xnnd_error *err)
{
	size_t n_started = 0;
	int error = 0;

	pthread_rwlock_wrlock(&bench->gate);
	for (struct runner *r = bench->runners; !error && n_started < bench->n_clients; r++)
		n_started += !(error = pthread_create(&r->thread, NULL, run_client, r));
	if (error)
		bench->next_request = bench->n_requests;

	uint64_t start_ns = xnnd_clock_ns();

	pthread_rwlock_unlock(&bench->gate);
	for (size_t i = 0; i < n_started; i++)
		pthread_join(bench->runners[i].thread, NULL);
	bench->elapsed_ns = xnnd_clock_ns() - start_ns;
	return error ? xnnd_error_set(err, -error, "cannot start client %zu: %s", n_started + 1, strerror(error)) : 0;
}

static int compare_times(const void *a, const void *b)
{
	return (*(const uint64_t *)a > *(const uint64_t *)b) - (*(const uint64_t *)a < *(const uint64_t *)b);
}

static double percentile_us(const uint64_t *sorted_ns, size_t count, uint64_t percent)
{
	uint64_t rank = XNND_DIV_UP(count * percent, 100);

	return (double)sorted_ns[rank - 1] / 1e3;
}

static int report(struct cli *cli, struct bench *bench)
{
	size_t n_errors = bench->n_errors, n_good = bench->n_requests - n_errors;

	if (!n_good)
		return xnnd_error_set(&cli->err, -EIO, "every request failed: %s%s", bench->first_error.message,
				      cli->n_args > 1 ? "" : "; if noise does not suit this model, give input files");
	if (n_errors)
		cli_warn("%zu of %zu requests failed; the first: %s", n_errors, bench->n_requests,
			 bench->first_error.message);
	qsort(bench->total_ns, bench->n_requests, sizeof(uint64_t), compare_times);
	qsort(bench->compute_ns, bench->n_requests, sizeof(uint64_t), compare_times);
	printf(cli->json ? "{\"requests\":%zu,\"errors\":%zu,\"per_second\":%.4f,\"p50_us\":%.3f,\"p99_us\":%.3f,"
			   "\"max_us\":%.3f,\"compute_p50_us\":%.3f}\n"
			 : "requests    %zu, %zu failed\nper second  %.1f\nround trip  p50 %.1f us, p99 %.1f us, max "
			   "%.1f us\n"
			   "compute     p50 %.1f us\n",
	       bench->n_requests, n_errors, (double)n_good * 1e9 / (double)bench->elapsed_ns,
	       percentile_us(bench->total_ns, n_good, 50), percentile_us(bench->total_ns, n_good, 99),
	       percentile_us(bench->total_ns, n_good, 100), percentile_us(bench->compute_ns, n_good, 50));
	return 0;
}

static int parse_options(struct cli *cli, struct bench *bench)
{
	const char *via = cli_option(cli, "via");
	int rc;

	if ((rc = cli_option_count(cli, "requests", MAX_REQUESTS, &bench->n_requests)) < 0 ||
	    (rc = cli_option_count(cli, "clients", MAX_CLIENTS, &bench->n_clients)) < 0)
		return rc;
	for (size_t i = 0; i < XNND_COUNT(paths); i++)
		if (!strcmp(paths[i]->name, via ? via : "socket"))
			bench->path = paths[i];
	return bench->path ? 0 : xnnd_error_set(&cli->err, CLI_USAGE, "--via takes socket or stream, not \"%s\"", via);
}

static int measure(struct cli *cli, struct bench *bench, struct inputs *inputs)
{
	size_t n_open = 0;
	int rc = 0;

	if (inputs->n_requests > 1)
		return xnnd_error_set(&cli->err, CLI_USAGE, "bench takes one file for each input");
	while (rc == 0 && n_open < bench->n_clients) {
		bench->runners[n_open].bench = bench;
		rc = bench->path->open(cli, inputs, &bench->runners[n_open].state);
		n_open += rc == 0;
	}
	if (rc == 0)
		rc = run_clients(bench, &cli->err);
	while (n_open)
		bench->path->close(bench->runners[--n_open].state);
	return rc < 0 ? rc : report(cli, bench);
}

static int run_bench(struct cli *cli)
{
	struct bench bench = { .n_requests = 1000, .n_clients = 1, .gate = PTHREAD_RWLOCK_INITIALIZER };
	struct inputs inputs;
	int rc = parse_options(cli, &bench);

	if (rc < 0)
		return rc;
	bench.runners = calloc(bench.n_clients, sizeof(*bench.runners));
	bench.total_ns = calloc(bench.n_requests, sizeof(uint64_t));
	bench.compute_ns = calloc(bench.n_requests, sizeof(uint64_t));
	if ((rc = inputs_init(&inputs, cli)) == 0)
		rc = bench.runners && bench.total_ns && bench.compute_ns ? measure(cli, &bench, &inputs)
									 : xnnd_error_no_memory(&cli->err);
	inputs_fini(&inputs);
	free(bench.runners);
	free(bench.total_ns);
	free(bench.compute_ns);
	return rc;
}

const struct cli_command cli_bench = {
	.name = "bench",
	.usage = "MODEL [[NAME=]FILE...] [--requests N] [--clients N] [--via socket|stream]",
	.summary = "time many requests; inputs without a file are seeded noise",
	.min_args = 1,
	.max_args = SIZE_MAX,
	.options = { "requests", "clients", "via" },
	.run = run_bench,
};
