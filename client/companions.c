#include "client/companions.h"

#include <dirent.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "lib/base/ptd.h"

#define LOCATION_KEY "\x0a\x08location\x12"
/* The model is searched a window at a time. Windows overlap by the key, a length and the longest name. */
#define WINDOW_SIZE (1 << 20)
#define WINDOW_OVERLAP (sizeof(LOCATION_KEY) + 2 + PATH_MAX)

struct search {
	struct xnnd_model_files *files;
	char folder[PATH_MAX]; /* empty, or with its last slash */
	struct xnnd_error *err;
};

/* Opens @path, and lists it as @name. O_NONBLOCK keeps a FIFO from holding us up. */
static int add_file(struct xnnd_model_files *files, const char *path, const char *name, struct xnnd_error *err)
{
	struct stat status;

	if (files->count == XNND_COUNT(files->fds))
		return xnnd_error_set(err, -EMFILE,
				      "a model can be loaded with at most %d companion files; name it in the config",
				      XNND_FRAME_MAX_FDS - 1);

	int fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK | O_NOCTTY);

	if (fd < 0)
		return xnnd_error_set(err, -errno, "%s: %s", path, strerror(errno));
	files->fds[files->count] = fd;
	if (!(files->names[files->count++] = strdup(name)))
		return xnnd_error_no_memory(err);
	if (fstat(fd, &status) < 0 || !S_ISREG(status.st_mode))
		return xnnd_error_set(err, -EINVAL, "%s: not a regular file", path);
	return 0;
}

/* A model must not make us hand over files from outside its folder. */
static bool stays_inside(const char *name)
{
	for (const char *part = name; part; part = strchr(part, '/') ? strchr(part, '/') + 1 : NULL)
		if (strcspn(part, "/") == 2 && !strncmp(part, "..", 2))
			return false;
	return *name && *name != '/';
}

static int add_companion(struct search *search, const char *name, const char *listed_as)
{
	char path[2 * PATH_MAX];

	for (size_t i = 1; i < search->files->count; i++)
		if (!strcmp(search->files->names[i], listed_as))
			return 0;
	if (!stays_inside(name))
		return 0;
	snprintf(path, sizeof(path), "%s%s", search->folder, name);

	int rc = add_file(search->files, path, listed_as, search->err);

	return rc == -ENOENT ? 0 : rc;
}

/* The spare ones are for a model whose config names them in "weights". */
static int add_ptd_files(struct search *search, const char *program)
{
	struct xnnd_ptd_name chosen = xnnd_ptd_choose(program);
	struct dirent **entries = NULL;
	int n_entries = scandir(*search->folder ? search->folder : ".", &entries, NULL, alphasort);
	int rc = add_companion(search, chosen.text, chosen.text);

	for (int i = 0; i < n_entries; i++) {
		const char *name = entries[i]->d_name;
		char spare[sizeof(XNND_SPARE_PTD) + NAME_MAX];

		snprintf(spare, sizeof(spare), XNND_SPARE_PTD "%s", name);
		if (rc == 0 && entries[i]->d_type != DT_DIR && strcmp(name, chosen.text) != 0 &&
		    xnnd_ptd_is_unclaimed(program, name))
			rc = add_companion(search, name, spare);
		free(entries[i]);
	}
	free(entries);
	return rc;
}

/*
 * Wherever a tensor is (an initializer, an attribute, a branch, a function), protobuf writes its file's name as the
 * pair { 1: "location", 2: name }. So looking for those bytes finds them all, without knowing the rest of the format.
 */
static int add_external_data(struct search *search, struct xnnd_reader model)
{
	static const char key[] = LOCATION_KEY;
	const uint8_t *found;
	int rc = 0;

	while (rc == 0 && (found = memmem(model.data + model.pos, xnnd_reader_left(&model), key, strlen(key)))) {
		xnnd_reader_seek(&model, (size_t)(found - model.data) + strlen(key));

		struct xnnd_reader value = model;
		size_t length = xnnd_reader_u8(&value);
		char name[PATH_MAX];

		if (length & 0x80)
			length = (length & 0x7f) | (size_t)xnnd_reader_u8(&value) << 7;

		const uint8_t *bytes = xnnd_reader_take(&value, length);

		if (bytes && length < sizeof(name)) {
			memcpy(name, bytes, length);
			name[length] = '\0';
			rc = add_companion(search, name, name);
		}
	}
	return rc;
}

/* The file is read, not mapped: if somebody cut it short meanwhile, a mapping would raise SIGBUS in our caller. */
static int add_companions(struct search *search, const char *path, char *window)
{
	/* Protobuf ends at 2 GiB, so a larger file is no ONNX model, and searching it would only delay its refusal. */
	bool may_be_onnx = pread(search->files->fds[0], window, 1, INT32_MAX) == 0;

	for (off_t start = 0;; start += WINDOW_SIZE - (off_t)WINDOW_OVERLAP) {
		ssize_t size = pread(search->files->fds[0], window, WINDOW_SIZE, start);

		if (size < 0)
			return xnnd_error_set(search->err, -errno, "%s: %s", path, strerror(errno));
		if (start == 0 && size >= 8 && !memcmp(window + 4, "ET", 2))
			return add_ptd_files(search, path);
		if (!may_be_onnx || (start == 0 && size >= 8 && !memcmp(window + 4, "TFL3", 4)))
			return 0;

		int rc = add_external_data(search, xnnd_reader_of(window, (size_t)size));

		if (rc < 0 || size < WINDOW_SIZE)
			return rc;
	}
}

int xnnd_model_files_init(struct xnnd_model_files *files, const char *path, struct xnnd_error *err)
{
	struct search search = { .files = files, .err = err };
	const char *slash = strrchr(path, '/');
	char full_path[PATH_MAX];

	files->count = 0;

	int rc = add_file(files, path, realpath(path, full_path) ? full_path : path, err);

	if (rc < 0)
		return rc;
	snprintf(search.folder, sizeof(search.folder), "%.*s", slash ? (int)(slash + 1 - path) : 0, path);

	char *window = malloc(WINDOW_SIZE);

	rc = window ? add_companions(&search, path, window) : xnnd_error_no_memory(err);
	free(window);
	return rc;
}

void xnnd_model_files_fini(struct xnnd_model_files *files)
{
	for (size_t i = 0; i < files->count; i++) {
		close(files->fds[i]);
		free(files->names[i]);
	}
}
