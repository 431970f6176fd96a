/* bench.h: a way to reach a model, as `xnnctl bench --via` names it. */
#pragma once

#include "client/cli/inputs.h"

struct bench_path {
	const char *name;
	/* Makes one client's state, which may borrow @inputs. Their files are not read until some call here does it. */
	int (*open)(struct cli *cli, struct inputs *inputs, void **out);
	/* One request and its result. Thread: that client's. */
	int (*call)(void *state, uint64_t *compute_ns, struct xnnd_error *err);
	void (*close)(void *state);
};

extern const struct bench_path bench_via_stream;
