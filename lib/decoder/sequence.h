/*
 * sequence.h: what one stream of a decoder remembers, and its steps. One thread at a time may use a sequence.
 *
 * A step is cut into pieces, between which others can have the processor. After xnnd_sequence_begin(), repeat: call
 * _prepare() unless _is_ready(), and then _advance(), until _is_done(). The length changes only then, so a step that
 * fails, or is given up for another, changes nothing.
 */
#pragma once

#include "lib/decoder/decoder.h"
#include "lib/runtime/instance.h"

struct xnnd_sequence;

/* Borrows @decoder, and takes references on @workspace and @threads (NULL for none). Returns 0 or -ENOMEM. */
int xnnd_sequence_new(struct xnnd_decoder *decoder, struct xnnd_workspace *workspace, struct xnnd_threads *threads,
		      struct xnnd_sequence **out);
/* Slow. */
void xnnd_sequence_free(struct xnnd_sequence *sequence);

uint32_t xnnd_sequence_length(const struct xnnd_sequence *sequence);
/* Forgets all but the first @length tokens. -EINVAL if there are fewer. RT-safe. */
int xnnd_sequence_rewind(struct xnnd_sequence *sequence, int64_t length, struct xnnd_error *err);
/* Forgets the tokens and the first step's inputs. RT-safe. */
void xnnd_sequence_reset(struct xnnd_sequence *sequence);
/*
 * After a reset, gives the cache's pages back to the system. Slow. Meanwhile, another thread may reset or rewind the
 * sequence, or begin a step.
 */
void xnnd_sequence_shrink(struct xnnd_sequence *sequence);
/* Gives up the step and all that was prepared. It keeps its tokens, so the next step computes them again. Slow. */
void xnnd_sequence_release(struct xnnd_sequence *sequence);

/*
 * Checks a step. @inputs has an entry for each of the decoder's, with XNND_DTYPE_NONE for one that is not given; their
 * data is borrowed until the step is over. Returns 0, -EINVAL, or -ENOSPC if it would go past the context. RT-safe.
 */
int xnnd_sequence_begin(struct xnnd_sequence *sequence, const struct xnnd_tensor *inputs, struct xnnd_error *err);
/* False if the next piece needs plans or memory. With a cache in place, only a sequence's first piece can. RT-safe. */
bool xnnd_sequence_is_ready(const struct xnnd_sequence *sequence);
/* Fails as xnnd_plan_new() does. Slow. */
int xnnd_sequence_prepare(struct xnnd_sequence *sequence, const struct xnnd_decoder_limits *limits,
			  struct xnnd_error *err);
/*
 * Computes a piece; the last one writes @logits, which has a readable tail. Of @run, the caller sets the checkpoint and
 * reads the results. Fails, and is RT-safe, as xnnd_instance_run(), except that a cache's new pages are faulted in.
 */
int xnnd_sequence_advance(struct xnnd_sequence *sequence, float *logits, struct xnnd_run *run);
bool xnnd_sequence_is_done(const struct xnnd_sequence *sequence);

/* How many plans have been made for it. */
size_t xnnd_sequence_n_plans_made(const struct xnnd_sequence *sequence);
/* The memory that it holds, apart from the workspace. */
size_t xnnd_sequence_bytes(const struct xnnd_sequence *sequence);
/* The same, once the step that has begun and is ready has been computed. */
size_t xnnd_sequence_bytes_after_step(const struct xnnd_sequence *sequence);
