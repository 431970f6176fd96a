/* runner.h: a stream as the thread that serves it sees it: a ring, an instance, and a state per channel. */
#pragma once

#include "daemon/models/stats.h"
#include "lib/audio/converter.h"
#include "lib/runtime/instance.h"
#include "proto/frame.h"
#include "proto/ring.h"

/* An input or an output that travels in the slots. */
struct xnnd_runner_port {
	size_t offset, size;
	size_t model_size;   /* differs from size if it is converted */
	bool is_converted;   /* a signal at another rate than the model's; it has a copy too */
	size_t channel_step; /* 0 if all channels share it */
	bool is_copied;	     /* its values must not change under the engine */
	void *staging;	     /* that copy, or NULL */
};

/* One side of a block. */
struct xnnd_runner_side {
	uint32_t n_ports;
	struct xnnd_wire_tensor *described; /* as the client sees them; controls have their starting value */
	struct xnnd_runner_port *ports;
	size_t stride;
	void **pointers; /* for the engine, by the model's positions */
};

/* Only the serving thread writes these; any thread may read them. */
struct xnnd_runner_stats {
	_Atomic uint64_t blocks, errors, compute_ns, worst_ns;
};

struct xnnd_runner {
	/* Fixed. The first three are borrowed. */
	struct xnnd_plan *plan;
	struct xnnd_instance *instance;
	struct xnnd_stats *model_stats;
	struct xnnd_checkpoint *checkpoint; /* for every run; borrowed, or NULL */
	uint32_t n_channels;
	struct xnnd_runner_side in, out;
	struct xnnd_converter_format conversion; /* zeroed if the stream runs at the model's rate */

	/* Serving thread */
	struct xnnd_ring ring;
	size_t max_bytes; /* as in struct xnnd_run */
	struct xnnd_state **states;
	struct xnnd_converter *converter; /* or NULL */
	struct xnnd_runner_stats stats;
	const char *_Atomic fault; /* the engine's words for the last failure */
	char fault_text[256];	   /* whoever finds fault pointing here may read it, and then clears fault */
};

/* Lays out the blocks of the stream plan @plan. After a failure, too, the runner needs xnnd_runner_fini(). */
int xnnd_runner_init(struct xnnd_runner *runner, struct xnnd_plan *plan, uint32_t n_channels, struct xnnd_error *err);
/*
 * Lays the signals out again, as floats [channels, frames] at @rate, if that is not 0 and the model has another. A slot
 * then lasts as long as a block, rounded down to whole frames, and so leads to at most one run unless it is one frame.
 */
int xnnd_runner_set_rate(struct xnnd_runner *runner, uint32_t rate, struct xnnd_error *err);
/* Makes the states and the copies. The caller then sets the instance and the model's stats, and creates the ring. */
int xnnd_runner_allocate(struct xnnd_runner *runner, struct xnnd_error *err);
void xnnd_runner_fini(struct xnnd_runner *runner);
/* The memory of the states, the copies and a ring of @n_slots, or SIZE_MAX if there can be no such ring. */
size_t xnnd_runner_bytes(const struct xnnd_runner *runner, uint32_t n_slots);
/* Adds all that a block touches, apart from the runner itself and its ring. */
void xnnd_runner_list_pages(const struct xnnd_runner *runner, struct xnnd_pages *pages);

/* Adds a block to the stats, which one thread at a time may do. RT-safe. */
void xnnd_runner_count_block(struct xnnd_runner *runner, int status, uint64_t compute_ns);
/*
 * Computes the oldest waiting block. Returns 1, 0 if none waits, or -EPROTO.
 * Thread: the serving one. RT-safe if the instance is.
 */
int xnnd_runner_run(struct xnnd_runner *runner);
