#include "daemon/base/log.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "lib/base/clock.h"
#include "lib/base/text.h"

#define MAX_MESSAGE 2560
#define BURST 20
#define BURST_PERIOD_NS 10000000000

static int least_urgent = LOG_INFO;
static bool to_journal;

void xnnd_log_init(int max_priority)
{
	const char *stream = getenv("JOURNAL_STREAM");
	struct stat file;
	char identity[64];

	least_urgent = max_priority;
	if (stream && fstat(STDERR_FILENO, &file) == 0) {
		snprintf(identity, sizeof(identity), "%ju:%ju", (uintmax_t)file.st_dev, (uintmax_t)file.st_ino);
		to_journal = strcmp(stream, identity) == 0;
	}
}

/* @out has room for four bytes for each of @text. Returns its new end. */
static char *escape(char *out, const char *text)
{
	while (*text) {
		size_t length = xnnd_utf8_length(text);
		uint8_t byte = (uint8_t)*text;
		bool is_control = byte < 0x20 || byte == 0x7f || (byte == 0xc2 && (uint8_t)text[1] < 0xa0);

		if (length && !is_control) {
			out = mempcpy(out, text, length);
			text += length;
		} else {
			out += sprintf(out, "\\x%02x", byte);
			text++;
		}
	}
	return out;
}

XNND_PRINTF(2, 0) static void write_line(int priority, const char *format, va_list args)
{
	char message[MAX_MESSAGE], line[4 * MAX_MESSAGE + 32], *end = line;

	if (priority > least_urgent)
		return;
	vsnprintf(message, sizeof(message), format, args);
	if (to_journal)
		end += sprintf(end, "<%d>", priority);
	else
		end = stpcpy(end, priority == LOG_WARNING ? "xnnd: warning: " : "xnnd: ");
	end = escape(end, message);
	*end++ = '\n';
	fwrite(line, 1, (size_t)(end - line), stderr);
}

void xnnd_log(int priority, const char *format, ...)
{
	va_list args;

	va_start(args, format);
	write_line(priority, format, args);
	va_end(args);
}

void xnnd_log_limited(int priority, const char *format, ...)
{
	static uint64_t period_end_ns, n_in_period;
	uint64_t now_ns = xnnd_clock_ns();
	va_list args;

	if (now_ns >= period_end_ns) {
		if (n_in_period > BURST)
			xnnd_log(LOG_NOTICE, "%" PRIu64 " messages about clients were left out", n_in_period - BURST);
		period_end_ns = now_ns + BURST_PERIOD_NS;
		n_in_period = 0;
	}
	if (++n_in_period == BURST + 1)
		xnnd_log(LOG_NOTICE, "too many messages about clients: leaving some out");
	if (n_in_period > BURST)
		return;
	va_start(args, format);
	write_line(priority, format, args);
	va_end(args);
}
