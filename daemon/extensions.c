#include "daemon/extension.h"
#include "daemon/stream.h"

const struct xnnd_extension *const xnnd_extensions[] = {
	&xnnd_stream_extension,
	NULL,
};
