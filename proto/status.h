/* status.h: how a request ended, on the wire and as an errno. All of it is RT-safe. */
#pragma once

enum xnnd_status {
	XNND_STATUS_OK = 0,
	XNND_STATUS_INVALID = 1,     /* -EINVAL: a wrong tensor, type, shape or argument */
	XNND_STATUS_NOT_FOUND = 2,   /* -ENOENT: no such model or stream */
	XNND_STATUS_BUSY = 3,	     /* -EBUSY: the queue is full */
	XNND_STATUS_TIMEOUT = 4,     /* -ETIMEDOUT: the deadline passed before the work began */
	XNND_STATUS_DENIED = 5,	     /* -EACCES */
	XNND_STATUS_FAILED = 6,	     /* -ENOEXEC: the model, or the config, could not be loaded */
	XNND_STATUS_LOADING = 7,     /* -EINPROGRESS: the model is not ready yet */
	XNND_STATUS_UNSUPPORTED = 8, /* -ENOTSUP: an unknown request, version or feature */
	XNND_STATUS_LIMIT = 9,	     /* -ENOSPC: past a limit on size, count or memory */
	XNND_STATUS_STOPPING = 10,   /* -ESHUTDOWN: the daemon takes no new work */
	XNND_STATUS_MALFORMED = 11,  /* -EPROTO: not a frame; the connection ends */
	XNND_STATUS_INTERNAL = 12,   /* -EIO */
};

/* 0 or -errno, as listed above. A status that we do not know is -EIO. */
int xnnd_status_to_errno(enum xnnd_status status);
/* The reverse, which also knows the engine's codes. */
enum xnnd_status xnnd_status_from_errno(int code);
