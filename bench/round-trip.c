/*
 * The client side of bench/streams. Each mode prints one JSON object.
 *
 *   round-trip ping SOCKET MODEL CLIENT_CPU SERVER_CPU futex|spin   a stream's overhead beside a bare ping-pong
 *   round-trip paced SOCKET MODEL SECONDS PRIORITY                  the misses of a host with a clock
 */
#include <inttypes.h>
#include <sched.h>
#include <signal.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>

#include "include/xnnd/stream.h"
#include "lib/base/clock.h"
#include "lib/base/futex.h"
#include "lib/base/macros.h"

#define N_ROUNDS 10
#define N_PER_ROUND 1000
#define N_TRIPS ((size_t)N_ROUNDS * N_PER_ROUND)
#define REST_US 5000 /* longer than the daemon polls, so that it is off the server's CPU when the bare server runs */
#define MAX_BLOCK 4096

struct table {
	_Alignas(128) _Atomic uint32_t ping;
	_Alignas(128) _Atomic uint32_t pong;
};

static float samples[MAX_BLOCK], results[MAX_BLOCK];

static void require(bool condition, const char *what)
{
	if (!condition) {
		fprintf(stderr, "round-trip: %s\n", what);
		exit(EXIT_FAILURE);
	}
}

static void pin(const char *cpu)
{
	cpu_set_t set;

	CPU_ZERO(&set);
	CPU_SET(strtoul(cpu, NULL, 10), &set);
	require(sched_setaffinity(0, sizeof(set), &set) == 0, "cannot use that CPU");
}

static void post(_Atomic uint32_t *word, uint32_t value, bool spins)
{
	atomic_store(word, value);
	if (!spins)
		xnnd_futex_wake(word);
}

static void await(_Atomic uint32_t *word, uint32_t value, bool spins)
{
	while (atomic_load(word) != value) {
		if (spins)
			xnnd_spin_pause();
		else
			xnnd_futex_wait(word, value - 1, XNND_FOREVER);
	}
}

/* Against another process, which lives for this round only. */
static void time_bare(uint64_t *times_ns, const char *server_cpu, bool spins)
{
	struct table *table = mmap(NULL, sizeof(*table), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
	pid_t server = table == MAP_FAILED ? -1 : fork();

	require(server >= 0, "cannot start the bare server");
	if (server == 0) {
		prctl(PR_SET_PDEATHSIG, SIGKILL);
		pin(server_cpu);
		for (uint32_t i = 1; i <= N_PER_ROUND; i++) {
			await(&table->ping, i, spins);
			post(&table->pong, i, spins);
		}
		_exit(EXIT_SUCCESS);
	}
	for (uint32_t i = 1; i <= N_PER_ROUND; i++) {
		uint64_t start_ns = xnnd_clock_ns();

		post(&table->ping, i, spins);
		await(&table->pong, i, spins);
		times_ns[i - 1] = xnnd_clock_ns() - start_ns;
	}
	waitpid(server, NULL, 0);
	munmap(table, sizeof(*table));
}

static void time_stream(uint64_t *times_ns, struct xnnd_stream *stream)
{
	const void *inputs[] = { samples, NULL };
	void *outputs[] = { results };

	for (size_t i = 0; i < N_PER_ROUND; i++) {
		uint64_t start_ns = xnnd_clock_ns(), compute_ns = 0;

		require(xnnd_stream_push(stream, inputs) == 0 && xnnd_stream_wait(stream, UINT64_MAX) == 0 &&
				xnnd_stream_pull(stream, outputs, &compute_ns) == 0,
			"a block failed");
		times_ns[i] = xnnd_clock_ns() - start_ns - compute_ns;
	}
	usleep(REST_US);
}

static int compare(const void *a, const void *b)
{
	return (*(const uint64_t *)a > *(const uint64_t *)b) - (*(const uint64_t *)a < *(const uint64_t *)b);
}

static double median_us(uint64_t *times_ns)
{
	qsort(times_ns, N_TRIPS, sizeof(*times_ns), compare);

	uint64_t median_ns = times_ns[N_TRIPS / 2];

	return (double)median_ns / 1e3;
}

static void ping(struct xnnd_stream *stream, const char *client_cpu, const char *server_cpu, bool spins)
{
	static uint64_t bare_ns[N_TRIPS], stream_ns[N_TRIPS];

	pin(client_cpu);
	for (size_t round = 0; round < N_ROUNDS; round++) {
		time_bare(bare_ns + round * N_PER_ROUND, server_cpu, spins);
		time_stream(stream_ns + round * N_PER_ROUND, stream);
	}
	printf("{\"bare_us\": %.3f, \"stream_us\": %.3f}\n", median_us(bare_ns), median_us(stream_ns));
}

/* As a sound card does after an overrun, a host that is late itself starts its clock again, and does not hurry. */
static void pace(struct xnnd_stream *stream, double seconds, int priority)
{
	const struct xnnd_stream_audio *audio = xnnd_stream_audio(stream);
	uint64_t period_ns = UINT64_C(1000000000) * audio->block / audio->rate, due_ns = xnnd_clock_ns();
	uint64_t n_blocks = (uint64_t)(seconds * 1e9) / period_ns, n_overruns = 0;
	bool granted = sched_setscheduler(0, SCHED_FIFO, &(struct sched_param){ .sched_priority = priority }) == 0;

	for (uint64_t i = 0; i < n_blocks; i++, due_ns += period_ns) {
		struct timespec due = { (time_t)(due_ns / 1000000000), (long)(due_ns % 1000000000) };

		clock_nanosleep(CLOCK_MONOTONIC, TIMER_ABSTIME, &due, NULL);
		if (xnnd_clock_ns() > due_ns + period_ns / 2) {
			due_ns = xnnd_clock_ns();
			n_overruns++;
		}
		xnnd_stream_process(stream, &(const float *){ samples }, &(float *){ results }, audio->block, 0);
	}
	printf("{\"blocks\": %" PRIu64 ", \"misses\": %" PRIu64 ", \"overruns\": %" PRIu64 ", \"priority\": %s}\n",
	       n_blocks, xnnd_stream_misses(stream), n_overruns, granted ? "true" : "false");
}

int main(int argc, char **argv)
{
	bool paced = argc == 6 && !strcmp(argv[1], "paced");
	struct xnnd_stream_options options = { .flags = XNND_STREAM_FIXED_FRAMES };
	struct xnnd_client *client;
	struct xnnd_stream *stream;

	require(paced || (argc == 7 && !strcmp(argv[1], "ping")), "wrong usage; bench/streams runs this program");
	require(xnnd_client_new(argv[2], &client) == 0, "out of memory");
	require(xnnd_stream_open(client, argv[3], NULL, &stream) == 0, xnnd_client_error(client));
	options.max_frames = xnnd_stream_audio(stream)->block;
	require(options.max_frames && options.max_frames <= MAX_BLOCK, "the model must be a mono effect");
	for (size_t i = 0; i < MAX_BLOCK; i++)
		samples[i] = (float)(i % 100) / 200;
	if (paced) {
		xnnd_stream_close(stream);
		require(xnnd_stream_open(client, argv[3], &options, &stream) == 0, xnnd_client_error(client));
		pace(stream, strtod(argv[4], NULL), (int)strtol(argv[5], NULL, 10));
	} else {
		ping(stream, argv[4], argv[5], !strcmp(argv[6], "spin"));
	}
	xnnd_stream_close(stream);
	xnnd_client_free(client);
	return EXIT_SUCCESS;
}
