#include "proto/memory.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#define SEALS (F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL)

static int map(int fd, size_t size, void **data)
{
	void *memory = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_POPULATE, fd, 0);

	if (memory == MAP_FAILED)
		return -errno;
	*data = memory;
	return 0;
}

int xnnd_memory_create(const char *name, size_t size, void **data, int *fd)
{
	int memfd = memfd_create(name, MFD_CLOEXEC | MFD_ALLOW_SEALING);

	if (memfd < 0)
		return -errno;

	int status = -posix_fallocate(memfd, 0, (off_t)size);

	if (status == 0)
		status = fcntl(memfd, F_ADD_SEALS, SEALS) < 0 ? -errno : map(memfd, size, data);
	if (status < 0)
		close(memfd);
	else
		*fd = memfd;
	return status;
}

int xnnd_memory_map(int fd, size_t min_size, void **data, size_t *size)
{
	struct stat file;
	int seals = fcntl(fd, F_GET_SEALS);

	if (seals < 0 || (seals & SEALS) != SEALS || fstat(fd, &file) < 0 || (size_t)file.st_size < min_size)
		return -EPROTO;

	int status = map(fd, (size_t)file.st_size, data);

	if (status == 0)
		*size = (size_t)file.st_size;
	return status;
}
