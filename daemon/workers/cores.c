#include "daemon/workers/cores.h"

#include <limits.h>
#include <sched.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "lib/base/text.h"

#define MAX_TEXT 65536

/* The file's first two numbers; 0 for what is missing or a word. */
static void read_numbers(const char *folder, const char *name, long long numbers[2])
{
	char path[PATH_MAX + 32], *text, *rest;
	size_t size;

	numbers[0] = numbers[1] = 0;
	snprintf(path, sizeof(path), "%s/%s", folder, name);
	if (xnnd_read_text(path, MAX_TEXT, &text, &size, NULL) < 0)
		return;
	numbers[0] = strtoll(text, &rest, 10);
	numbers[1] = strtoll(rest, NULL, 10);
	free(text);
}

static unsigned quota_in(const char *folder, bool unified)
{
	long long quota[2], period[2];

	read_numbers(folder, unified ? "cpu.max" : "cpu.cfs_quota_us", quota);
	if (!unified) {
		read_numbers(folder, "cpu.cfs_period_us", period);
		quota[1] = period[0];
	}
	return quota[0] > 0 && quota[1] > 0 ? (unsigned)XNND_MIN(XNND_DIV_UP(quota[0], quota[1]), UINT_MAX) : UINT_MAX;
}

static bool lists_cpu(char *controllers)
{
	for (const char *name; (name = strsep(&controllers, ","));)
		if (strcmp(name, "cpu") == 0)
			return true;
	return false;
}

/* @line is "ID:CONTROLLERS:PATH". A group's ancestors limit it too. */
static unsigned quota_of(char *line, const char *mount)
{
	char folder[PATH_MAX];
	unsigned cores = UINT_MAX;

	strsep(&line, ":");

	char *controllers = strsep(&line, ":");

	if (!line)
		return cores;

	bool unified = !controllers[0];

	if (!unified && !lists_cpu(controllers))
		return cores;
	for (char *slash = line + strlen(line); slash; slash = strrchr(line, '/')) {
		*slash = '\0';
		snprintf(folder, sizeof(folder), "%s%s%s", mount, unified ? "" : "/cpu", line);

		unsigned here = quota_in(folder, unified);

		cores = XNND_MIN(cores, here);
	}
	return cores;
}

unsigned xnnd_quota_cores(const char *cgroup_file, const char *mount)
{
	unsigned cores = UINT_MAX;
	char *text;
	size_t size;

	if (xnnd_read_text(cgroup_file, MAX_TEXT, &text, &size, NULL) < 0)
		return cores;
	for (char *rest = text; rest;) {
		unsigned here = quota_of(strsep(&rest, "\n"), mount);

		cores = XNND_MIN(cores, here);
	}
	free(text);
	return cores;
}

unsigned xnnd_usable_cores(void)
{
	cpu_set_t allowed;
	long count = sched_getaffinity(0, sizeof(allowed), &allowed) == 0 ? CPU_COUNT(&allowed)
									  : sysconf(_SC_NPROCESSORS_ONLN);
	unsigned quota = xnnd_quota_cores("/proc/self/cgroup", "/sys/fs/cgroup");

	return XNND_MIN((unsigned)XNND_MAX(count, 1), quota);
}
