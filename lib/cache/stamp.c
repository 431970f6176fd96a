#include "lib/cache/stamp.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/magic.h>
#include <sys/stat.h>
#include <sys/vfs.h>
#include <time.h>
#include <unistd.h>

#include "lib/base/hash.h"
#include "lib/cache/lease.h"

#define NS_PER_SECOND 1000000000
/* A file's times move in ticks of up to 10 ms, so a second change within one might not show. */
#define SETTLED_NS 25000000
/* A write() moves the time when it starts. One that started this long ago has ended. */
#define QUIET_NS (INT64_C(60) * NS_PER_SECOND)
#define BOOT_ID_BYTES 36

struct state {
	struct xnnd_cache_name name; /* by its inode, so that a new stamp replaces the old */
	uint64_t hash;
	size_t size;
	int64_t age_ns;
};

struct stamp {
	uint64_t state_hash;
	struct xnnd_contents contents;
};

/* Others fail to move the time: tmpfs for writes through a mapping, FAT and those of a network for any. */
bool xnnd_stamp_is_possible(int fd)
{
	struct statfs system;

	if (fstatfs(fd, &system) < 0)
		return false;

	uint32_t type = (uint32_t)system.f_type;

	return type == EXT4_SUPER_MAGIC || type == XFS_SUPER_MAGIC || type == BTRFS_SUPER_MAGIC ||
	       type == F2FS_SUPER_MAGIC;
}

static bool read_boot_id(char *id)
{
	int fd = open("/proc/sys/kernel/random/boot_id", O_RDONLY | O_CLOEXEC);

	if (fd < 0)
		return false;

	int rc = xnnd_read_at(fd, id, BOOT_ID_BYTES, 0);

	close(fd);
	return !rc;
}

static int64_t nanoseconds(struct timespec time)
{
	return (int64_t)((uint64_t)time.tv_sec * NS_PER_SECOND + (uint64_t)time.tv_nsec);
}

static bool read_state(int fd, struct state *out)
{
	char boot_id[BOOT_ID_BYTES];
	struct timespec now;
	struct stat status;

	if (!xnnd_stamp_is_possible(fd) || !read_boot_id(boot_id))
		return false;
	clock_gettime(CLOCK_REALTIME, &now);
	if (fstat(fd, &status) < 0 || !status.st_ctim.tv_nsec) /* small inodes keep only seconds */
		return false;

	uint64_t inode[] = { status.st_dev, status.st_ino };
	int64_t facts[] = { status.st_size, nanoseconds(status.st_mtim), nanoseconds(status.st_ctim) };

	out->name = (struct xnnd_cache_name){ XNND_CACHE_STAMP, xnnd_hash_keyed(inode, sizeof(inode), 0) };
	out->hash = xnnd_hash_keyed(facts, sizeof(facts), xnnd_hash_keyed(boot_id, sizeof(boot_id), out->name.number));
	out->size = (size_t)status.st_size;
	out->age_ns = nanoseconds(now) - nanoseconds(status.st_ctim);
	return true;
}

bool xnnd_stamp_find(const struct xnnd_folder *folder, int fd, struct xnnd_contents *out)
{
	struct state state;
	struct stamp stamp;

	if (!read_state(fd, &state) || !xnnd_folder_read_note(folder, state.name, &stamp, sizeof(stamp)))
		return false;
	if (stamp.state_hash != state.hash)
		return false;
	*out = stamp.contents;
	return true;
}

static bool read_settled_state(int fd, struct state *out)
{
	if (!read_state(fd, out) || out->age_ns < 0)
		return false;
	if (out->age_ns >= SETTLED_NS)
		return true;
	nanosleep(&(struct timespec){ .tv_nsec = SETTLED_NS - out->age_ns }, NULL);
	return read_state(fd, out) && out->age_ns >= SETTLED_NS;
}

static void write_stamp(const struct xnnd_folder *folder, const struct state *state,
			const struct xnnd_contents *contents)
{
	xnnd_folder_write_note(folder, state->name, &(struct stamp){ state->hash, *contents }, sizeof(struct stamp));
}

void xnnd_stamp_leased(const struct xnnd_folder *folder, int fd, const struct xnnd_contents *contents)
{
	struct state state;

	if (read_settled_state(fd, &state) && xnnd_lease_is_held(fd))
		write_stamp(folder, &state, contents);
}

/*
 * True if any later change moves the file's time. One does not if it is part of a write() under way, or goes through a
 * mapping to a page that is dirty already. A lease, held for a moment, shows that the file has no writer at all. Only
 * its owner gets one; for others, writing the dirty pages out makes their next change count.
 */
static bool is_quiet(int fd, const struct state *state, pid_t thread)
{
	int rc = xnnd_lease_take(fd, thread);

	if (!rc)
		return fcntl(fd, F_SETLEASE, F_UNLCK) == 0;
	return rc == -EACCES && state->age_ns >= QUIET_NS && fdatasync(fd) == 0;
}

void xnnd_stamp_by_reading(const struct xnnd_folder *folder, int fd, pid_t thread)
{
	struct xnnd_contents contents;
	struct state before, after;

	if (xnnd_stamp_find(folder, fd, &contents) || !read_settled_state(fd, &before))
		return;
	if (!is_quiet(fd, &before, thread) || xnnd_contents_read(fd, before.size, NULL, &contents))
		return;
	if (read_state(fd, &after) && after.hash == before.hash)
		write_stamp(folder, &before, &contents);
}
