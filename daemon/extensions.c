#include "daemon/extension.h"
#include "daemon/front/http/server.h"
#include "daemon/front/systemd.h"
#include "daemon/serve/stream.h"

const struct xnnd_extension *const xnnd_extensions[] = {
#ifdef HAVE_SYSTEMD
	&xnnd_systemd_extension,
#endif
	&xnnd_stream_extension,
#ifdef HAVE_LLHTTP
	&xnnd_http_extension,
#endif
	NULL,
};
