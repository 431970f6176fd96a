/* The names of the sharing policies. */
#include <string.h>

#include "lib/base/text.h"
#include "lib/settings/model.h"

static const struct {
	const char *name, *executorch_name;
} policies[] = {
	[XNND_SHARING_DISABLED] = { "disabled", "Disabled" },
	[XNND_SHARING_PER_MODEL] = { "per_model", "PerModel" },
	[XNND_SHARING_GLOBAL] = { "global", "Global" },
	[XNND_SHARING_PER_WORKER] = { "per_worker", "PerWorker" },
};

const char *xnnd_sharing_name(enum xnnd_sharing sharing)
{
	return policies[sharing].name;
}

int xnnd_sharing_parse(const char *text, enum xnnd_sharing *out, struct xnnd_error *err)
{
	struct xnnd_nearest nearest = { .wanted = text };

	for (size_t i = 0; i < XNND_COUNT(policies); i++) {
		if (strcmp(text, policies[i].name) == 0 || strcmp(text, policies[i].executorch_name) == 0) {
			*out = (enum xnnd_sharing)i;
			return 0;
		}
		xnnd_nearest_consider(&nearest, policies[i].name);
	}
	return xnnd_error_set(err, -EINVAL,
			      "unknown sharing policy \"%s\"; the nearest valid one is \"%s\" (there are disabled, "
			      "per_model, global and per_worker)",
			      text, nearest.best);
}
