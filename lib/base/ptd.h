/* ptd.h: which of the files beside an ExecuTorch program holds its weights. The program itself does not say. */
#pragma once

#include <limits.h>
#include <stdbool.h>

/* Among files that are passed as descriptors: a name for the program's own, and the prefix of those that are not. */
#define XNND_OWN_PTD ".ptd"
#define XNND_SPARE_PTD "spare/"

struct xnnd_ptd_name {
	char text[NAME_MAX + 1]; /* empty for none */
};

bool xnnd_ptd_has_ending(const char *name);
/*
 * The file that @program, a path, uses unless a setting names others: the one that is named after it, or else the only
 * one in a folder that has no other program, as the exporter leaves them.
 */
struct xnnd_ptd_name xnnd_ptd_choose(const char *program);
/* True if the file @name, beside @program, is a .ptd that no program is named after. */
bool xnnd_ptd_is_unclaimed(const char *program, const char *name);
