#include "lib/base/ptd.h"

#include <dirent.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>

#define ENDING_LENGTH 4

/* How surely a .ptd is a program's own. A link may have been pointed at another program since the .ptd was made. */
enum claim {
	CLAIM_NONE,
	CLAIM_BY_OTHER_LINK,
	CLAIM_BY_GIVEN_NAME,
	CLAIM_BY_REAL_NAME,
};

struct path {
	char text[PATH_MAX + NAME_MAX];
};

static bool ends_with(const char *name, const char *ending)
{
	const char *dot = strrchr(name, '.');

	return dot && strcmp(dot, ending) == 0;
}

bool xnnd_ptd_has_ending(const char *name)
{
	return ends_with(name, ".ptd");
}

static const char *base_name(const char *path)
{
	return strrchr(path, '/') ? strrchr(path, '/') + 1 : path;
}

/* The .pte beside @program that has the stem of @name, which is a .pte or a .ptd. */
static struct path namesake(const char *program, const char *name)
{
	struct path path;

	snprintf(path.text, sizeof(path.text), "%.*s%.*s.pte", (int)(base_name(program) - program), program,
		 (int)strlen(name) - ENDING_LENGTH, name);
	return path;
}

static bool is_same_file(const char *a, const char *b)
{
	struct stat first, second;

	return stat(a, &first) == 0 && stat(b, &second) == 0 && first.st_dev == second.st_dev &&
	       first.st_ino == second.st_ino;
}

static enum claim find_claim(const char *program, const char *name)
{
	const char *base = base_name(program), *dot = strrchr(base, '.');
	size_t stem_length = strlen(name) - ENDING_LENGTH;
	struct path owner = namesake(program, name);
	bool is_owner = is_same_file(program, owner.text);
	struct stat status;

	if (is_owner && lstat(owner.text, &status) == 0 && S_ISREG(status.st_mode))
		return CLAIM_BY_REAL_NAME;
	if (stem_length == (dot ? (size_t)(dot - base) : strlen(base)) && memcmp(name, base, stem_length) == 0)
		return CLAIM_BY_GIVEN_NAME;
	return is_owner ? CLAIM_BY_OTHER_LINK : CLAIM_NONE;
}

struct xnnd_ptd_name xnnd_ptd_choose(const char *program)
{
	struct xnnd_ptd_name chosen = { "" };
	enum claim best = CLAIM_NONE;
	size_t n_files = 0, n_other_programs = 0;
	struct path path;

	snprintf(path.text, sizeof(path.text), "%.*s.", (int)(base_name(program) - program), program);

	DIR *folder = opendir(path.text);

	if (!folder)
		return chosen;
	for (const struct dirent *entry = readdir(folder); entry; entry = readdir(folder)) {
		const char *name = entry->d_name;

		if (ends_with(name, ".pte") && !is_same_file(program, namesake(program, name).text))
			n_other_programs++;
		if (!xnnd_ptd_has_ending(name) || entry->d_type == DT_DIR)
			continue;

		enum claim claim = find_claim(program, name);

		if (n_files++ == 0 || claim > best || (claim == best && strcmp(name, chosen.text) < 0)) {
			best = claim;
			snprintf(chosen.text, sizeof(chosen.text), "%s", name);
		}
	}
	closedir(folder);
	if (best == CLAIM_NONE && (n_files > 1 || n_other_programs))
		chosen.text[0] = '\0';
	return chosen;
}

bool xnnd_ptd_is_unclaimed(const char *program, const char *name)
{
	struct stat status;

	return xnnd_ptd_has_ending(name) && stat(namesake(program, name).text, &status) < 0;
}
