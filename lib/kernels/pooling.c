#include "lib/kernels/pooling.h"

#include "lib/kernels/vec-lanes.h"

#define WIDE 4

typedef int8_t signed_bytes __attribute__((vector_size(sizeof(vec))));
typedef uint8_t unsigned_bytes __attribute__((vector_size(sizeof(vec))));

/* The loops move bytes, so they serve every type: only these functions look into a vector. */
VEC_INLINE vec max_of_signed(vec a, vec b)
{
	signed_bytes greater = (signed_bytes)a > (signed_bytes)b;

	return (vec)((greater & (signed_bytes)a) | (~greater & (signed_bytes)b));
}

VEC_INLINE vec max_of_unsigned(vec a, vec b)
{
	unsigned_bytes greater = (unsigned_bytes)((unsigned_bytes)a > (unsigned_bytes)b);

	return (vec)((greater & (unsigned_bytes)a) | (~greater & (unsigned_bytes)b));
}

VEC_INLINE vec load_bytes(const char *from)
{
	vec v;

	memcpy(&v, from, sizeof(v));
	return v;
}

struct pooler {
	vec_combine_fn *combine;
	size_t size; /* of an element */
	bool divides;
};

/* Pools @count vectors that begin @gap bytes apart. */
VEC_INLINE void pool_vectors(struct pooler pooler, const char *from, const struct xnnd_pool_run *run, size_t gap,
			     size_t count, vec *total)
{
	VEC_UNROLL
	for (size_t v = 0; v < count; v++)
		total[v] = load_bytes(from + v * gap);
	for (size_t row = 0; row < run->rows; row++) {
		for (size_t column = !row; column < run->columns; column++) {
			const char *pixel = from + (row * run->row_step + column * run->column_step) * pooler.size;

			VEC_UNROLL
			for (size_t v = 0; v < count; v++)
				total[v] = pooler.combine(total[v], load_bytes(pixel + v * gap));
		}
	}
	VEC_UNROLL
	for (size_t v = 0; v < count; v++)
		if (pooler.divides)
			total[v] *= (float)(1 / run->divisor);
}

VEC_INLINE void store_bytes(struct pooler pooler, char *to, vec v, size_t n)
{
	if (n >= sizeof(v)) {
		memcpy(to, &v, sizeof(v));
	} else if (pooler.size == sizeof(float)) {
		vec_store_part((float *)to, v, n / sizeof(float));
	} else {
#ifdef VEC_AVX512
		_mm512_mask_storeu_epi8(to, ((uint64_t)1 << n) - 1, (__m512i)v);
#else
		vec copy = v;

		memcpy(to, &copy, n);
#endif
	}
}

/* Pools @count neighbouring pixels of @width bytes. */
VEC_INLINE void pool_pixels(struct pooler pooler, char *to, const char *from, const struct xnnd_pool_run *run,
			    size_t width, size_t count)
{
	for (size_t at = 0; at < width; at += sizeof(vec)) {
		vec total[WIDE];

		pool_vectors(pooler, from + at, run, run->pixel_step * pooler.size, count, total);
		VEC_UNROLL
		for (size_t v = 0; v < count; v++)
			store_bytes(pooler, to + v * width + at, total[v], width - at);
	}
}

VEC_INLINE void pool(struct pooler pooler, char *to, const char *from, struct xnnd_pool_run run)
{
	/* With a stride of 1, the pixels are as good as one with many channels. */
	if (run.pixel_step == run.channels && run.channels * pooler.size % sizeof(vec)) {
		run.channels *= run.n_pixels;
		run.n_pixels = 1;
	}

	size_t width = run.channels * pooler.size, step = run.pixel_step * pooler.size, pixel = 0;

	for (; pixel + WIDE <= run.n_pixels; pixel += WIDE)
		pool_pixels(pooler, to + pixel * width, from + pixel * step, &run, width, WIDE);
	for (; pixel < run.n_pixels; pixel++) {
		size_t at = 0;

		for (vec total[WIDE]; at + sizeof(total) <= width; at += sizeof(total)) {
			pool_vectors(pooler, from + pixel * step + at, &run, sizeof(vec), WIDE, total);
			VEC_UNROLL
			for (size_t v = 0; v < WIDE; v++)
				store_bytes(pooler, to + pixel * width + at + v * sizeof(vec), total[v], sizeof(vec));
		}
		pool_pixels(pooler, to + pixel * width + at, from + pixel * step + at, &run, width - at, 1);
	}
}

static void pool_max(void *to, const void *from, const struct xnnd_pool_run *run)
{
	pool((struct pooler){ vec_max_or_nan, sizeof(float), false }, to, from, *run);
}

static void pool_average(void *to, const void *from, const struct xnnd_pool_run *run)
{
	pool((struct pooler){ vec_add, sizeof(float), true }, to, from, *run);
}

static void pool_max_signed(void *to, const void *from, const struct xnnd_pool_run *run)
{
	pool((struct pooler){ max_of_signed, 1, false }, to, from, *run);
}

static void pool_max_unsigned(void *to, const void *from, const struct xnnd_pool_run *run)
{
	pool((struct pooler){ max_of_unsigned, 1, false }, to, from, *run);
}

XNND_DEFINE_KERNELS(pooling) = { pool_max, pool_average, pool_max_signed, pool_max_unsigned };
