/*
 * live.h: a whole daemon on a thread of the fuzzer, so that an input passes through all that a client's bytes do.
 * It serves examples/digits as "digits", and examples/overdrive as "plain" and, with audio settings, as "fx".
 */
#pragma once

#include <stddef.h>

#define LIVE_REQUEST_BYTES 262144
/* Longer inputs might not fit the socket. */
#define LIVE_MAX_INPUT 32768

/* Connects to "native" or "http", in a private folder. The first call starts the daemon. */
int live_connect(const char *name);
void live_send(int fd, const void *data, size_t size);
/* Reads @size bytes, or fewer if the daemon hangs up first. Returns how many. */
size_t live_receive(int fd, void *data, size_t size);
