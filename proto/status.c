#include "proto/status.h"

#include <errno.h>

#include "lib/base/macros.h"

/* A status's first row is its errno. */
static const struct {
	enum xnnd_status status;
	int code;
} rows[] = {
	{ XNND_STATUS_OK, 0 },
	{ XNND_STATUS_INVALID, -EINVAL },
	{ XNND_STATUS_INVALID, -EDOM },
	{ XNND_STATUS_INVALID, -EEXIST },
	{ XNND_STATUS_NOT_FOUND, -ENOENT },
	{ XNND_STATUS_BUSY, -EBUSY },
	{ XNND_STATUS_BUSY, -EAGAIN },
	{ XNND_STATUS_TIMEOUT, -ETIMEDOUT },
	{ XNND_STATUS_DENIED, -EACCES },
	{ XNND_STATUS_DENIED, -EPERM },
	{ XNND_STATUS_FAILED, -ENOEXEC },
	{ XNND_STATUS_FAILED, -EBADMSG },
	{ XNND_STATUS_LOADING, -EINPROGRESS },
	{ XNND_STATUS_UNSUPPORTED, -ENOTSUP },
	{ XNND_STATUS_LIMIT, -ENOSPC },
	{ XNND_STATUS_LIMIT, -EMFILE },
	{ XNND_STATUS_LIMIT, -EMSGSIZE },
	{ XNND_STATUS_LIMIT, -ENOMEM },
	{ XNND_STATUS_STOPPING, -ESHUTDOWN },
	{ XNND_STATUS_MALFORMED, -EPROTO },
};

int xnnd_status_to_errno(enum xnnd_status status)
{
	for (size_t i = 0; i < XNND_COUNT(rows); i++)
		if (rows[i].status == status)
			return rows[i].code;
	return -EIO;
}

enum xnnd_status xnnd_status_from_errno(int code)
{
	for (size_t i = 0; i < XNND_COUNT(rows); i++)
		if (rows[i].code == code)
			return rows[i].status;
	return XNND_STATUS_INTERNAL;
}
