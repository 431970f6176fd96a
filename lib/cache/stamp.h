/*
 * stamp.h: notes that say what a file held, and that are void once the kernel has moved its time of change, which no
 * program can set. They save reading a large file again. They count only within one boot, since a disk can be changed
 * while it is not mounted, and only on file systems that are known to keep that time.
 */
#pragma once

#include <sys/types.h>

#include "lib/cache/contents.h"
#include "lib/cache/folder.h"

/* True if the file lies on one of those, which are all local disks. */
bool xnnd_stamp_is_possible(int fd);
bool xnnd_stamp_find(const struct xnnd_folder *folder, int fd, struct xnnd_contents *out);
/* For a file that has been leased through @fd since it was found to hold @contents. May sleep for some milliseconds. */
void xnnd_stamp_leased(const struct xnnd_folder *folder, int fd, const struct xnnd_contents *contents);
/* For any file, which it reads. @fd is shared with nobody, and @thread is as in lease.h. Slow. */
void xnnd_stamp_by_reading(const struct xnnd_folder *folder, int fd, pid_t thread);
