/* probe.h: what probe.py calls. */
#pragma once

#include "lib/runtime/plan.h"

struct probe;

struct probe_options {
	const char *path, *method;
	uint32_t threads;
	uint32_t block, history; /* with a block, it is an audio stream */
};

/* Before the first model, and for the rest of the process. Without it there is no cache. Returns 0 or -errno. */
int probe_use_cache(const char *folder);
void probe_flush_cache(void);

/* Copies the inputs. NULL if memory is out; after another failure, probe_error() is not empty. */
struct probe *probe_open(const struct probe_options *given, const struct xnnd_tensor *inputs, uint32_t n_inputs);
void probe_close(struct probe *probe);
const char *probe_error(const struct probe *probe);
int probe_run(struct probe *probe, uint64_t *step_ns);
/* False, or NULL, after the last one. */
bool probe_output(const struct probe *probe, uint32_t index, struct xnnd_tensor *out);
const struct xnnd_step_info *probe_step(const struct probe *probe, uint32_t index);

size_t probe_scratch_bytes(const struct probe *probe);

/* Of float32 multiply-adds, counted as two; and of reading a buffer of @bytes again and again. */
double probe_peak_flops_per_ns(void);
double probe_peak_bytes_per_ns(size_t bytes);
