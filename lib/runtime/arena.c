#include "lib/runtime/arena.h"

#include <stdlib.h>
#include <string.h>

#include "lib/base/macros.h"

/* Placing the largest first packs best, but takes quadratic time; past this many, they go in the order of their birth.
 */
#define MAX_BY_SIZE 1500
/* In that order each block is compared with those alive. Past this many, they are left behind with their memory. */
#define MAX_ALIVE 1000

static int by_birth(const void *left, const void *right)
{
	const struct xnnd_arena_block *a = *(struct xnnd_arena_block *const *)left,
				      *b = *(struct xnnd_arena_block *const *)right;

	return a->first != b->first ? (a->first > b->first) - (a->first < b->first) : (a > b) - (a < b);
}

static int by_size(const void *left, const void *right)
{
	const struct xnnd_arena_block *a = *(struct xnnd_arena_block *const *)left,
				      *b = *(struct xnnd_arena_block *const *)right;

	return a->bytes != b->bytes ? (a->bytes < b->bytes) - (a->bytes > b->bytes) : by_birth(left, right);
}

static bool overlap(const struct xnnd_arena_block *a, const struct xnnd_arena_block *b)
{
	return a->first <= b->last && b->first <= a->last;
}

static size_t end_of(const struct xnnd_arena_block *block)
{
	return block->offset + XNND_ROUND_UP(block->bytes, XNND_CACHE_LINE);
}

/* A block that has its offset. These lie together, since placing a block searches them. */
struct placed {
	size_t offset, end;
	uint32_t first, last;
};

/* Gives @block the lowest offset from @floor on that is free for its life. @placed is sorted by offset, and gains it.
 */
static void place(struct xnnd_arena_block *block, size_t floor, struct placed *placed, size_t n_placed)
{
	size_t at = 0;

	block->offset = floor;
	for (; at < n_placed && placed[at].offset < end_of(block); at++)
		if (placed[at].first <= block->last && block->first <= placed[at].last)
			block->offset = XNND_MAX(block->offset, placed[at].end);
	while (at > 0 && placed[at - 1].offset > block->offset)
		at--;
	memmove(placed + at + 1, placed + at, (n_placed - at) * sizeof(*placed));
	placed[at] = (struct placed){ block->offset, end_of(block), block->first, block->last };
}

/* Returns how many are left. */
static size_t drop_dead(struct placed *placed, size_t n_placed, uint32_t step)
{
	size_t n_alive = 0;

	for (size_t i = 0; i < n_placed; i++)
		if (placed[i].last >= step)
			placed[n_alive++] = placed[i];
	return n_alive;
}

static size_t fit_tightly(struct xnnd_arena_block **blocks, size_t n_blocks)
{
	struct placed *placed = calloc(XNND_MIN(n_blocks, MAX_BY_SIZE) + 1, sizeof(*placed));
	bool is_by_birth = n_blocks > MAX_BY_SIZE;
	size_t n_placed = 0, floor = 0, total = 0;

	if (!placed)
		return SIZE_MAX;
	qsort(blocks, n_blocks, sizeof(*blocks), is_by_birth ? by_birth : by_size);
	for (size_t i = 0; i < n_blocks; i++) {
		if (is_by_birth)
			n_placed = drop_dead(placed, n_placed, blocks[i]->first);
		if (is_by_birth && n_placed == MAX_ALIVE) {
			floor = total;
			n_placed = 0;
		}
		place(blocks[i], floor, placed, n_placed++);
		total = XNND_MAX(total, end_of(blocks[i]));
	}
	free(placed);
	return total;
}

/* A stretch of the arena whose blocks all have their middle in one place. */
struct slot {
	size_t middle;
	const struct xnnd_arena_block *taken_from; /* the last block that found it busy */
};

static size_t half_of(const struct xnnd_arena_block *block)
{
	return XNND_ROUND_UP(XNND_DIV_UP(block->bytes, 2), XNND_CACHE_LINE);
}

/* The largest go first, so a block fits every slot that is free for its life. */
static size_t fit_centred(struct xnnd_arena_block **blocks, size_t n_blocks)
{
	struct slot *slots = calloc(n_blocks + 1, sizeof(*slots)), **homes = calloc(n_blocks + 1, sizeof(*homes));
	size_t total = slots && homes ? 0 : SIZE_MAX;

	qsort(blocks, n_blocks, sizeof(*blocks), by_size);
	for (size_t i = 0, n_slots = 0; slots && homes && i < n_blocks; i++) {
		struct xnnd_arena_block *block = blocks[i];

		for (size_t k = 0; k < i; k++)
			if (overlap(blocks[k], block))
				homes[k]->taken_from = block;
		for (homes[i] = slots; homes[i]->taken_from == block;)
			homes[i]++;
		if (homes[i] == slots + n_slots) {
			slots[n_slots++].middle = total + half_of(block);
			total += 2 * half_of(block);
		}
		block->offset = homes[i]->middle - half_of(block);
	}
	free(homes);
	free(slots);
	return total;
}

size_t xnnd_arena_fit(struct xnnd_arena_block **blocks, size_t n_blocks, bool for_threads)
{
	return (for_threads && n_blocks <= MAX_BY_SIZE ? fit_centred : fit_tightly)(blocks, n_blocks);
}
