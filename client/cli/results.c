#include "client/cli/results.h"

#include <limits.h>
#include <signal.h>
#include <stdio.h>
#include <unistd.h>

#include "client/cli/npy.h"
#include "proto/frame.h"

struct path {
	char text[PATH_MAX + 64];
};

static struct path request_folder(const char *out, size_t request)
{
	struct path path;

	snprintf(path.text, sizeof(path.text), request == RESULTS_ONLY ? "%s" : "%s/%zu", out, request);
	return path;
}

static struct path file_path(const struct path *folder, size_t position, bool is_draft)
{
	struct path path;

	snprintf(path.text, sizeof(path.text), is_draft ? "%.*s/%zu.npy.%d.part" : "%.*s/%zu.npy", PATH_MAX,
		 folder->text, position, (int)getpid());
	return path;
}

/* A numbered file that we did not write may be the user's input, so it is neither removed nor left among ours. */
static int sweep_folder(const struct path *folder, bool only_check, struct xnnd_error *err)
{
	for (size_t position = 0; position < XNND_FRAME_MAX_ITEMS; position++) {
		struct path path = file_path(folder, position, false);

		if (access(path.text, F_OK) < 0)
			continue;
		if (!only_check && unlink(path.text) < 0)
			return xnnd_error_set(err, -errno, "%s: %s", path.text, strerror(errno));

		bool is_replaced = access(file_path(folder, position, true).text, F_OK) == 0;

		if (only_check && !is_replaced && !npy_is_ours(path.text))
			return xnnd_error_set(err, -EEXIST,
					      "%s would pass for a part of the result; give --out another folder",
					      path.text);
	}
	return 0;
}

/* An earlier result is in @out itself, or in folders that are numbered from 0 without a gap. */
static int sweep(const char *out, bool only_check, struct xnnd_error *err)
{
	struct path folder = request_folder(out, RESULTS_ONLY);
	int rc = sweep_folder(&folder, only_check, err);

	for (size_t request = 0; rc == 0; request++) {
		folder = request_folder(out, request);
		if (!folder_exists(folder.text))
			break;
		rc = sweep_folder(&folder, only_check, err);
		if (!only_check)
			rmdir(folder.text); /* one that holds anything else stays */
	}
	return rc;
}

int results_write(const char *out, size_t request, const struct result_file *files, size_t n_files,
		  struct xnnd_error *err)
{
	struct path folder = request_folder(out, request);
	bool is_first = request == 0 || request == RESULTS_ONLY;
	sigset_t all, before;

	/* A signal waits until the drafts are in place or gone. */
	sigfillset(&all);
	sigprocmask(SIG_BLOCK, &all, &before);

	int rc = folder_make(folder.text, err);

	for (size_t i = 0; rc == 0 && i < n_files; i++) {
		rc = npy_write(file_path(&folder, files[i].position, true).text, &files[i].tensor);
		if (rc < 0)
			xnnd_error_set(err, rc, "%s: %s", file_path(&folder, files[i].position, false).text,
				       strerror(-rc));
	}
	if (rc == 0 && is_first)
		rc = sweep(out, true, err);
	if (rc == 0 && is_first)
		rc = sweep(out, false, err);
	for (size_t i = 0; i < n_files; i++) {
		struct path draft = file_path(&folder, files[i].position, true);
		struct path path = file_path(&folder, files[i].position, false);

		if (rc == 0 && rename(draft.text, path.text) < 0)
			rc = xnnd_error_set(err, -errno, "%s: %s", path.text, strerror(errno));
		if (rc < 0)
			unlink(draft.text);
	}
	sigprocmask(SIG_SETMASK, &before, NULL);
	return rc;
}
