#include <stdlib.h>

#include "lib/base/half.h"
#include "lib/base/hash.h"
#include "lib/base/reader.h"
#include "lib/base/region.h"
#include "lib/base/tensor.h"
#include "tests/support/suite.h"

START_TEST(every_half_survives_a_round_trip)
{
	for (uint32_t bits = 0; bits <= UINT16_MAX; bits++) {
		float value = xnnd_f16_to_float((uint16_t)bits);

		if (!isnan(value) && xnnd_f16_from_float(value) != bits)
			ck_abort_msg("%#x came back as %#x", bits, xnnd_f16_from_float(value));
	}
	ck_assert_float_eq(xnnd_f16_to_float(0x3c00), 1);
	ck_assert_uint_eq(xnnd_f16_from_float(2049), xnnd_f16_from_float(2048));
	ck_assert_uint_eq(xnnd_f16_from_float(65520), 0x7c00);
}
END_TEST

START_TEST(floats_saturate_into_integers)
{
	int64_t cell;

	xnnd_element_set(XNND_I8, &cell, 0, -1e9);
	ck_assert_int_eq(xnnd_element_get_int(XNND_I8, &cell, 0), -128);
	xnnd_element_set(XNND_I64, &cell, 0, 1e300);
	ck_assert_int_eq(cell, INT64_MAX);
	xnnd_element_set(XNND_U16, &cell, 0, NAN);
	ck_assert_int_eq(xnnd_element_get_int(XNND_U16, &cell, 0), 0);
}
END_TEST

START_TEST(a_shape_that_overflows_is_invalid_even_when_empty)
{
	ck_assert(xnnd_shape_is_valid(&XNND_SHAPE(0, 1 << 30)));
	ck_assert(!xnnd_shape_is_valid(&XNND_SHAPE(0, 1 << 30, 1 << 30)));
	ck_assert(!xnnd_shape_is_valid(&XNND_SHAPE(2, XNND_DIM_OPEN)));

	struct xnnd_shape_text text = xnnd_shape_text(&XNND_SHAPE(2, XNND_DIM_OPEN));

	ck_assert_str_eq(text.text, "[2, ?]");
}
END_TEST

START_TEST(a_reader_stays_failed)
{
	struct xnnd_reader reader = xnnd_reader_of("\1\2\3", 3);

	ck_assert_uint_eq(xnnd_reader_u16(&reader), 0x201);
	ck_assert_uint_eq(xnnd_reader_u16(&reader), 0);
	ck_assert_uint_eq(xnnd_reader_u8(&reader), 0);
	ck_assert(reader.failed);
}
END_TEST

START_TEST(a_region_refuses_an_overflowing_size)
{
	struct xnnd_region region = { 0 };
	char *text = xnnd_region_printf(&region, "%d", 42);

	ck_assert_ptr_null(xnnd_region_alloc(&region, SIZE_MAX / 2, 3));
	ck_assert_ptr_nonnull(xnnd_region_alloc(&region, 100000, 1));
	ck_assert_str_eq(text, "42");
	xnnd_region_fini(&region);
}
END_TEST

START_TEST(every_byte_changes_the_hash)
{
	uint8_t bytes[77] = { 0 };
	uint64_t plain = xnnd_hash(bytes, sizeof(bytes), 0);

	for (size_t i = 0; i < sizeof(bytes); i++) {
		bytes[i] = 0x80;
		ck_assert_uint_ne(xnnd_hash(bytes, sizeof(bytes), 0), plain);
		bytes[i] = 0;
	}
}
END_TEST

static int by_value(const void *a, const void *b)
{
	return (*(const uint64_t *)a > *(const uint64_t *)b) - (*(const uint64_t *)a < *(const uint64_t *)b);
}

/* Constants with one hash are taken to be equal. Frees @hashes. */
static void assert_distinct(uint64_t *hashes, size_t n)
{
	qsort(hashes, n, sizeof(*hashes), by_value);
	for (size_t i = 1; i < n; i++)
		if (hashes[i] == hashes[i - 1])
			ck_abort_msg("two inputs have one hash");
	free(hashes);
}

START_TEST(no_few_bits_cancel_in_the_hash)
{
	uint8_t bytes[72] = { 0 };
	size_t n_bits = 8 * sizeof(bytes), n = 0;
	uint64_t *hashes = calloc(n_bits * n_bits, sizeof(*hashes));

	for (size_t i = 0; i < n_bits; i++) {
		for (size_t k = 0; k <= i; k++) {
			bytes[i / 8] |= 1 << i % 8;
			bytes[k / 8] |= 1 << k % 8;
			hashes[n++] = xnnd_hash(bytes, sizeof(bytes), 0);
			bytes[i / 8] = bytes[k / 8] = 0;
		}
	}
	assert_distinct(hashes, n);
}
END_TEST

/* Each has seven ones in each of two columns. Under XXH3 of the whole, about ten pairs of these collide. */
START_TEST(masks_with_equal_sums_have_distinct_keys)
{
	enum {
		N_MASKS = 1 << 20,
		N_ROWS = 15,
		ROW_BITS = (1 << N_ROWS) - 1
	};
	uint64_t *hashes = calloc(N_MASKS, sizeof(*hashes));
	uint32_t mask[N_ROWS + 1][16] = { 0 };

	for (uint32_t n = 0, count = 0; n < N_MASKS; count++) {
		uint32_t bits = count * 0x9e3779b1; /* an odd factor, so that the low 30 bits never repeat */

		if (__builtin_popcount(bits & ROW_BITS) != 7 || __builtin_popcount(bits >> N_ROWS & ROW_BITS) != 7)
			continue;
		for (int row = 0; row < N_ROWS; row++) {
			mask[row][0] = bits >> row & 1;
			mask[row][1] = bits >> (N_ROWS + row) & 1;
		}
		hashes[n++] = xnnd_hash_keyed(mask, sizeof(mask), 0);
	}
	assert_distinct(hashes, N_MASKS);
}
END_TEST

START_TEST(every_byte_and_the_length_change_a_key)
{
	enum {
		MAX_SIZE = 500
	};
	uint64_t *hashes = calloc((size_t)MAX_SIZE * MAX_SIZE, sizeof(*hashes));
	uint8_t bytes[MAX_SIZE] = { 0 };
	size_t n = 0;

	for (size_t size = 0; size <= MAX_SIZE; size++) {
		hashes[n++] = xnnd_hash_keyed(bytes, size, 0);
		hashes[n++] = xnnd_hash_keyed(bytes, size, 1);
		for (size_t i = 0; i < size; i++) {
			bytes[i] = 1;
			hashes[n++] = xnnd_hash_keyed(bytes, size, 0);
			bytes[i] = 0;
		}
	}
	assert_distinct(hashes, n);
}
END_TEST

void test_suite(TCase *tests)
{
	tcase_add_test(tests, every_half_survives_a_round_trip);
	tcase_add_test(tests, floats_saturate_into_integers);
	tcase_add_test(tests, a_shape_that_overflows_is_invalid_even_when_empty);
	tcase_add_test(tests, a_reader_stays_failed);
	tcase_add_test(tests, a_region_refuses_an_overflowing_size);
	tcase_add_test(tests, every_byte_changes_the_hash);
	tcase_add_test(tests, no_few_bits_cancel_in_the_hash);
	tcase_add_test(tests, masks_with_equal_sums_have_distinct_keys);
	tcase_add_test(tests, every_byte_and_the_length_change_a_key);
}
