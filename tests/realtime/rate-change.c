/*
 * rate-change.c: preloaded into a JACK client, it makes SIGUSR1 switch the server's rate between 48 and 44.1 kHz.
 * PipeWire changes its rate under a running client, but jackd cannot.
 */
#include <jack/jack.h>
#include <signal.h>

static JackSampleRateCallback on_rate;
static jack_nframes_t rate = 48000;

static void switch_rate(int number)
{
	(void)number;
	rate = rate == 48000 ? 44100 : 48000;
	on_rate(rate, NULL);
}

int jack_set_sample_rate_callback(jack_client_t *client, JackSampleRateCallback callback, void *argument)
{
	const struct sigaction action = { .sa_handler = switch_rate, .sa_flags = SA_RESTART };

	(void)client;
	(void)argument;
	on_rate = callback;
	return sigaction(SIGUSR1, &action, NULL);
}
