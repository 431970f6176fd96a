#include "tests/fuzz/live.h"

#include <pthread.h>
#include <stdio.h>
#include <unistd.h>

#include "daemon/base/log.h"
#include "daemon/daemon.h"
#include "proto/socket.h"
#include "tests/fuzz/fuzz.h"

#ifdef HAVE_LLHTTP
#define HTTP "\"http\": { \"listen\": \"http\" },"
#else
#define HTTP ""
#endif
#define OVERDRIVE "\"path\": \"" EXAMPLES "/overdrive/overdrive.onnx\", \"controls\": { \"drive\": 0.5 }"

static const char config_format[] =
	"{ \"socket\": \"native\", \"workers\": 1," HTTP
	"  \"limits\": { \"request_bytes\": %d, \"plan_bytes\": \"4M\", \"stall_ms\": 3600000 },"
	"  \"models\": {"
	"    \"digits\": { \"path\": \"" EXAMPLES "/digits/digits.onnx\", \"sharing\": \"global\", \"queue\": 8 },"
	"    \"plain\": { " OVERDRIVE ", \"plans\": 2 },"
	"    \"fx\": { " OVERDRIVE ", \"audio\": { \"block\": 4, \"history\": 63, \"channels\": 2 } } } }";

static char folder[] = "/tmp/xnnd-fuzz-XXXXXX";

static struct sockaddr_un address_of(const char *name)
{
	struct sockaddr_un address = { .sun_family = AF_UNIX };

	snprintf(address.sun_path, sizeof(address.sun_path), "%s/%s", folder, name);
	return address;
}

static void remove_folder(void)
{
	unlink(address_of("native").sun_path);
	unlink(address_of("http").sun_path);
	rmdir(folder);
}

static void *serve(void *config)
{
	xnnd_daemon_run(config, &(struct xnnd_daemon_options){ 0 });
	exit(EXIT_FAILURE); /* a signal that was meant for the fuzzer has stopped it */
}

/* A reload finds no file, and so goes back to this config. */
static void start(void)
{
	char text[sizeof(config_format) + 16];
	int size = snprintf(text, sizeof(text), config_format, LIVE_REQUEST_BYTES);
	struct xnnd_config *config;
	pthread_t thread;

	FUZZ_EXPECT(mkdtemp(folder) && atexit(remove_folder) == 0);
	FUZZ_EXPECT(xnnd_config_parse(text, (size_t)size, address_of("config").sun_path, &config, NULL) == 0);
	config->path = NULL;
	xnnd_log_init(LOG_CRIT);
	FUZZ_EXPECT(pthread_create(&thread, NULL, serve, config) == 0);
}

int live_connect(const char *name)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;

	pthread_once(&once, start);

	struct sockaddr_un address = address_of(name);
	int fd = socket(AF_UNIX, SOCK_STREAM, 0);

	while (connect(fd, (struct sockaddr *)&address, sizeof(address)) < 0)
		usleep(1000);
	return fd;
}

void live_send(int fd, const void *data, size_t size)
{
	xnnd_socket_send(fd, &(struct iovec){ (void *)data, size }, 1, NULL, 0);
}

size_t live_receive(int fd, void *data, size_t size)
{
	size_t n_received = 0;

	for (ssize_t n = 1; n > 0 && n_received < size; n_received += (size_t)XNND_MAX(n, 0))
		n = TEMP_FAILURE_RETRY(recv(fd, (char *)data + n_received, size - n_received, 0));
	return n_received;
}
