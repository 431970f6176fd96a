/* memory.h: memory that the daemon shares with a client. Neither can resize it, so neither can be sent SIGBUS. */
#pragma once

#include <stddef.h>

/* The daemon's end: makes, fills with zeros, seals and maps @size bytes. The caller closes *fd. 0 or -errno. Slow. */
int xnnd_memory_create(const char *name, size_t size, void **data, int *fd);
/* The client's end: maps all of @fd, which it borrows. -EPROTO if that is not sealed, or has under @min_size bytes. */
int xnnd_memory_map(int fd, size_t min_size, void **data, size_t *size);
