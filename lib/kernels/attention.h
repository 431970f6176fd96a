/*
 * attention.h: softmax(q k + bias) v for a few queries that share their keys. Keys are taken a tile at a time, with a
 * running maximum and sum, so no row of scores is ever whole. Keys and values are read where they lie, unpacked.
 */
#pragma once

#include <stddef.h>

#include "lib/kernels/isa.h"

/* The most queries in one call, on any instruction set. */
#define XNND_ATTEND_MAX_ROWS 48
/* A tile of 64 keys of 64 floats, its scores and the queries fit a first-level cache of 32 KiB together. */
#define XNND_ATTEND_TILE_KEYS 64

/* Adding a number this low rounds any finite score away, as putting that number in the score's place does. */
#define XNND_ATTEND_ABSORBING (-1e30f)

struct xnnd_attend_row {
	const float *query;
	const float *bias; /* an element for each key, from key 0; NULL in all rows or in none */
	float *out;
	size_t first, end; /* the keys that it sees; at least one */
};

struct xnnd_attend {
	const struct xnnd_attend_row *rows;
	size_t n_rows;
	const float *keys, *values; /* [key][key_size] and [key][value_size] */
	size_t key_size, value_size;
	size_t key_step, value_step; /* from one key to the next, in elements */
	bool looks_ahead;  /* keys and values have no gaps, and no call before has brought them into the cache */
	size_t next_group; /* how many keys further on lie those that the next call is likely to read; or 0 */
	float scale;
	float softcap;	    /* if not 0, a score s becomes softcap * tanh(s / softcap) before the bias is added */
	bool hides;	    /* an absorbing bias takes the place of its score, even of a NaN or an infinity */
	bool zeroes_masked; /* a row whose scores are all minus infinity gives zeros, and not NaN */
	bool zeroes_nan;    /* so does a row with a NaN among its weights */
	float *scratch;	    /* of xnnd_attend_scratch_bytes(), aligned to a cache line */
};

static inline size_t xnnd_attend_scratch_bytes(size_t key_size, size_t value_size)
{
	return (key_size + value_size + XNND_ATTEND_TILE_KEYS) * XNND_ATTEND_MAX_ROWS * sizeof(float);
}

struct xnnd_attention_kernels {
	size_t tile_rows; /* the most queries in one call */
	void (*attend)(const struct xnnd_attend *attend);
};

XNND_DECLARE_KERNELS(attention);
