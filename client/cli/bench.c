/* bench.c: the command that times many requests. */
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>

#include "client/cli/caller.h"
#include "client/cli/commands.h"
#include "lib/base/clock.h"

#define MAX_REQUESTS 100000000
#define MAX_CLIENTS 4096
#define FAILED UINT64_MAX /* the time of a failed request, which sorts last */

struct bench {
	bool via_stream;
	size_t n_requests, n_clients;
	struct caller *callers;
	pthread_t *threads;
	uint64_t *total_ns, *compute_ns; /* by request */
	pthread_rwlock_t start_lock;	 /* held for writing until all clients may start */
	atomic_size_t next_caller, next_request, n_errors;
	struct xnnd_error first_error; /* written by whoever counts the first */
	int first_rc;
	uint64_t elapsed_ns;
};

static void *run_client(void *argument)
{
	struct bench *bench = argument;
	struct caller *caller = &bench->callers[atomic_fetch_add(&bench->next_caller, 1)];
	struct xnnd_error err;

	pthread_rwlock_rdlock(&bench->start_lock);
	pthread_rwlock_unlock(&bench->start_lock);
	for (size_t i; (i = atomic_fetch_add(&bench->next_request, 1)) < bench->n_requests;) {
		uint64_t compute_ns = 0, start_ns = xnnd_clock_ns();
		int rc = caller_call(caller, &compute_ns, &err);

		bench->total_ns[i] = rc < 0 ? FAILED : xnnd_clock_ns() - start_ns;
		bench->compute_ns[i] = rc < 0 ? FAILED : compute_ns;
		if (rc < 0 && atomic_fetch_add(&bench->n_errors, 1) == 0) {
			bench->first_error = err;
			bench->first_rc = rc;
		}
	}
	return NULL;
}

static int run_clients(struct bench *bench, struct xnnd_error *err)
{
	size_t n_started = 0;
	int error = 0;

	pthread_rwlock_wrlock(&bench->start_lock);
	while (!error && n_started < bench->n_clients)
		if (!(error = pthread_create(&bench->threads[n_started], NULL, run_client, bench)))
			n_started++;
	if (error)
		bench->next_request = bench->n_requests;

	uint64_t start_ns = xnnd_clock_ns();

	pthread_rwlock_unlock(&bench->start_lock);
	for (size_t i = 0; i < n_started; i++)
		pthread_join(bench->threads[i], NULL);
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
		return xnnd_error_set(&cli->err, bench->first_rc, "every request failed: %s",
				      bench->first_error.message);
	if (n_errors)
		cli_warn(cli, "%zu of %zu requests failed; the first: %s", n_errors, bench->n_requests,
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

	if ((rc = cli_option_count(cli, "requests", 1, MAX_REQUESTS, &bench->n_requests)) < 0 ||
	    (rc = cli_option_count(cli, "clients", 1, MAX_CLIENTS, &bench->n_clients)) < 0)
		return rc;
	bench->via_stream = via && !strcmp(via, "stream");
	if (via && !bench->via_stream && strcmp(via, "socket") != 0)
		return xnnd_error_set(&cli->err, CLI_USAGE, "--via takes socket or stream, not \"%s\"", via);
	return 0;
}

static int measure(struct cli *cli, struct bench *bench, struct inputs *inputs)
{
	if (inputs->n_requests > 1)
		return xnnd_error_set(&cli->err, CLI_USAGE, "bench takes one file for each input");

	int rc = (bench->via_stream ? callers_open_streams : callers_open_sockets)(bench->callers, bench->n_clients,
										   cli, inputs);

	if (rc == 0)
		rc = run_clients(bench, &cli->err);
	for (size_t i = 0; i < bench->n_clients; i++)
		caller_fini(&bench->callers[i]);
	if (rc == 0)
		rc = report(cli, bench);
	if (cli->n_args > 1 || (rc != -EINVAL && rc != -EDOM && rc != -ENOEXEC))
		return rc;

	struct xnnd_error cause = cli->err;

	return xnnd_error_set(&cli->err, rc,
			      "%s\nThe inputs were noise, with open dimensions at 1 unless the config has \"shapes\"; "
			      "give input files",
			      cause.message);
}

static int run_bench(struct cli *cli)
{
	struct bench bench = { .n_requests = 1000, .n_clients = 1, .start_lock = PTHREAD_RWLOCK_INITIALIZER };
	struct inputs inputs;
	int rc = parse_options(cli, &bench);

	if (rc < 0)
		return rc;
	bench.callers = calloc(bench.n_clients, sizeof(*bench.callers));
	bench.threads = calloc(bench.n_clients, sizeof(*bench.threads));
	bench.total_ns = calloc(bench.n_requests, sizeof(uint64_t));
	bench.compute_ns = calloc(bench.n_requests, sizeof(uint64_t));
	if ((rc = inputs_init(&inputs, cli)) == 0)
		rc = bench.callers && bench.threads && bench.total_ns && bench.compute_ns
			     ? measure(cli, &bench, &inputs)
			     : xnnd_error_no_memory(&cli->err);
	inputs_fini(&inputs);
	free(bench.callers);
	free(bench.threads);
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
	.options = { CLI_VALUE("requests"), CLI_VALUE("clients"), CLI_VALUE("via") },
	.run = run_bench,
};
