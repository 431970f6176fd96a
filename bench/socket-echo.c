/* Prints the median round trip, in microseconds, of a small message between two processes over a Unix socket. */
#include <stdio.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "lib/base/clock.h"

#define N_TRIPS 20000
#define MESSAGE_BYTES 192 /* a request with one small tensor */

enum {
	MIDDLE = N_TRIPS / 2
};

static int compare(const void *a, const void *b)
{
	return (*(const uint64_t *)a > *(const uint64_t *)b) - (*(const uint64_t *)a < *(const uint64_t *)b);
}

int main(void)
{
	static uint64_t times_ns[N_TRIPS];
	char message[MESSAGE_BYTES] = { 0 };
	int ends[2];
	pid_t child;

	if (socketpair(AF_UNIX, SOCK_STREAM, 0, ends) < 0 || (child = fork()) < 0)
		return EXIT_FAILURE;
	close(ends[!child]);
	if (!child) {
		while (read(ends[0], message, sizeof(message)) > 0 && write(ends[0], message, sizeof(message)) > 0)
			;
		return EXIT_SUCCESS;
	}
	for (size_t i = 0; i < N_TRIPS; i++) {
		uint64_t start_ns = xnnd_clock_ns();

		if (write(ends[1], message, sizeof(message)) <= 0 || read(ends[1], message, sizeof(message)) <= 0)
			return EXIT_FAILURE;
		times_ns[i] = xnnd_clock_ns() - start_ns;
	}
	close(ends[1]);
	wait(NULL);
	qsort(times_ns, N_TRIPS, sizeof(times_ns[0]), compare);
	printf("%.3f\n", (double)times_ns[MIDDLE] / 1e3);
	return EXIT_SUCCESS;
}
