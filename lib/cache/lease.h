/*
 * lease.h: read leases. While we hold one, whoever opens the file for writing or truncates it waits in the kernel, and
 * one thread of ours is sent a signal. That thread keeps the signal blocked and waits for it, so there is no handler.
 */
#pragma once

#include <signal.h>
#include <stdbool.h>
#include <sys/types.h>

#define XNND_LEASE_SIGNAL SIGURG /* ignored by default, so a stray one ends nothing */

/* @fd is open for reading only. Returns 0, -EAGAIN if the file has a writer, -EACCES if it is not ours, or -errno. */
int xnnd_lease_take(int fd, pid_t thread);
/* False from the moment that a writer waits. */
bool xnnd_lease_is_held(int fd);
/* Gives up the lease, if there is one, and closes @fd, which may be -1. */
void xnnd_lease_close(int fd);

/* The path by which @fd's file can be opened again or linked, though it has no name. */
struct xnnd_fd_path {
	char text[32];
};

struct xnnd_fd_path xnnd_fd_path(int fd);
/* Opens @fd's file anew, for reading only. Returns a descriptor or -errno. */
int xnnd_fd_reopen(int fd);
