#include "daemon/extension.h"

const struct xnnd_extension *const xnnd_extensions[] = {
	NULL,
};
