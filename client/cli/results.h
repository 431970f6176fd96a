/* results.h: the folder of --out. A result in it is whole or absent, and never mixed with an earlier one. */
#pragma once

#include "client/cli/file.h"
#include "lib/base/tensor.h"

/* In place of a request's number, where there is only one. */
#define RESULTS_ONLY SIZE_MAX

struct result_file {
	size_t position; /* among the model's outputs */
	struct xnnd_tensor tensor;
};

/*
 * Writes OUT/POSITION.npy, or OUT/REQUEST/POSITION.npy. Once the first request's files are complete, they replace
 * all that an earlier run left in @out. A failure before that changes nothing.
 */
int results_write(const char *out, size_t request, const struct result_file *files, size_t n_files,
		  struct xnnd_error *err);
