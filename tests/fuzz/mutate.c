/*
 * mutate.c: changes a model so that it still parses.
 *
 * Nearly every byte that libFuzzer inserts or erases breaks a FlatBuffer's offsets or a protobuf's lengths, and such a
 * file never reaches an operator.
 */
#include <inttypes.h>
#include <math.h>
#include <stdio.h>

#include "lib/base/macros.h"
#include "lib/base/reader.h"
#include "tests/fuzz/fuzz.h"

#define MAX_DEPTH 12

size_t LLVMFuzzerMutate(uint8_t *data, size_t size, size_t max_size);
size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t max_size, unsigned seed);

static uint64_t state;

static size_t below(size_t n)
{
	state = state * 6364136223846793005u + 1442695040888963407u;
	return (state >> 33) % n;
}

static int64_t telling_number(int64_t old)
{
	static const int64_t edges[] = {
		127,	 128,	    255,	256,	   65535,     65536,	     1 << 20,
		1 << 30, INT32_MAX, UINT32_MAX, 1ll << 32, 1ll << 62, INT64_MAX - 1, INT64_MAX
	};

	switch (below(8)) {
	case 0:
		return edges[below(XNND_COUNT(edges))];
	case 1:
		return -1 - edges[below(XNND_COUNT(edges))];
	case 2:
		return (int64_t)below(210); /* any operator's code */
	case 3:
	case 4:
		return (int64_t)((uint64_t)old + below(5) - 2);
	default:
		return (int64_t)below(12) - 3;
	}
}

/* Overwrites one aligned number. Most of those that mean something are small already, unlike weights and text. */
static void change_number(uint8_t *data, size_t size)
{
	static const float reals[] = { 0, -1, 0.5f, 2, 1e-40f, 1e-20f, 1e20f, 3e38f, INFINITY, -INFINITY, NAN };
	size_t width = (size_t[]){ 1, 2, 4, 4, 4, 4, 8, 8 }[below(8)], tries = 1 + below(4);
	int64_t number = 0;
	uint8_t *at;

	if (size < width)
		return;
	do {
		at = data + below(size / width) * width;
		memcpy(&number, at, width);
	} while (--tries && (uint32_t)number + 8 > 256);
	number = telling_number(number);
	memcpy(at, width == 4 && !below(6) ? (const void *)&reals[below(XNND_COUNT(reals))] : &number, width);
}

static uint64_t read_varint(struct xnnd_reader *r)
{
	uint64_t value = 0;
	uint8_t byte = 0x80;

	for (int shift = 0; shift < 64 && byte >= 0x80; shift += 7)
		value |= (uint64_t)((byte = xnnd_reader_u8(r)) & 0x7f) << shift;
	return value;
}

/* Where a protobuf field starts, where its tag ends, where its length ends if it has one, and where it ends. */
struct field {
	size_t start, value, contents, end;
	uint64_t number;
	unsigned wire_type;
};

/* One of the fields in data[start:end], or false if that is not a message. */
static bool pick_field(const uint8_t *data, size_t start, size_t end, struct field *picked)
{
	struct xnnd_reader r = { data, end, start, false };
	size_t total = 0;

	while (!r.failed && xnnd_reader_left(&r)) {
		struct field f = { .start = r.pos };
		uint64_t tag = read_varint(&r);

		f.wire_type = tag & 7;
		f.value = r.pos;
		r.failed |= tag < 8 || tag > 255 || (f.wire_type != 0 && f.wire_type != 2 && f.wire_type != 5);
		f.number = f.wire_type == 5 ? 4 : read_varint(&r);
		f.contents = r.pos;
		xnnd_reader_take(&r, f.wire_type ? f.number : 0);
		f.end = r.pos;

		size_t weight = XNND_MIN(f.end - f.start, (size_t)60) + (f.wire_type ? 1 : 6) + (f.end - f.start) / 16;

		if (below(total += weight) < weight)
			*picked = f;
	}
	return total && !r.failed;
}

struct file {
	uint8_t *data;
	size_t size, capacity;
};

static void splice(struct file *file, size_t start, size_t end, const uint8_t *bytes, size_t n)
{
	if (file->size - (end - start) + n > file->capacity)
		return;
	memmove(file->data + start + n, file->data + end, file->size - end);
	memmove(file->data + start, bytes, n);
	file->size += n - (end - start);
}

static void splice_varint(struct file *file, const struct field *f, uint64_t number)
{
	uint8_t bytes[10];
	size_t n = 0;

	do
		bytes[n++] = (uint8_t)(number < 0x80 ? number : number | 0x80);
	while (number >>= 7);
	splice(file, f->value, f->contents, bytes, n);
}

/* Drops, doubles or changes the field, or one within it. */
static void change_field(struct file *file, const struct field *f, unsigned depth)
{
	size_t size_before = file->size, length = f->end - f->contents, choice = depth ? below(24) : 2;
	uint8_t text[64];
	struct field inner;

	if (choice == 0) {
		splice(file, f->start, f->end, text, 0);
	} else if (choice == 1) {
		splice(file, f->end, f->end, file->data + f->start, f->end - f->start);
	} else if (f->wire_type == 0) {
		splice_varint(file, f, (uint64_t)telling_number((int64_t)f->number));
	} else if (depth < MAX_DEPTH && length > 1 && pick_field(file->data, f->contents, f->end, &inner)) {
		change_field(file, &inner, depth + 1);
	} else if (length && length < sizeof(text) && f->wire_type == 2 && (length % 4 || !below(3))) {
		memcpy(text, file->data + f->contents, length);
		splice(file, f->contents, f->end, text, LLVMFuzzerMutate(text, length, sizeof(text)));
	} else {
		change_number(file->data + f->contents, length);
	}
	if (choice > 1 && f->wire_type == 2)
		splice_varint(file, f, length + file->size - size_before);
}

/* Where the value of a member of a JSON object starts, or the first element of a list there; 0 if there is none. */
static size_t pick_member(const struct file *file)
{
	size_t picked = 0;
	size_t n_seen = 0;

	for (size_t at = 0; at < file->size; at++)
		if (file->data[at] == ':' && !below(++n_seen))
			picked = at + 1;
	while (picked && picked < file->size && (file->data[picked] == ' ' || file->data[picked] == '['))
		picked++;
	return picked;
}

static size_t end_of_word(const struct file *file, size_t at)
{
	while (at < file->size && !strchr(",]}:", file->data[at]))
		at++;
	return at;
}

/* Gives a member another value. Nearly all of an amplifier's file is weights, which a change at random would hit. */
static void change_member(struct file *file)
{
	static const char *const words[] = { "true", "false", "null", "[]", "{}", "0.5", "NaN", "\"\"" };
	size_t start = pick_member(file);
	size_t other = pick_member(file);
	size_t length = end_of_word(file, other) - other;
	size_t choice = below(4);
	char text[64];

	if (!start || start == file->size || file->data[start] == '{')
		return;
	if (choice == 0 && length < sizeof(text))
		memcpy(text, file->data + other, length);
	else if (choice == 1)
		length = (size_t)snprintf(text, sizeof(text), "%s", words[below(XNND_COUNT(words))]);
	else
		length = (size_t)snprintf(text, sizeof(text), "%" PRId64, telling_number(file->data[start] - '0'));
	splice(file, start, end_of_word(file, start), (const uint8_t *)text, length);
}

size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t max_size, unsigned seed)
{
	bool is_flat = size > 8 && (!memcmp(data + 4, "TFL3", 4) || !memcmp(data + 4, "ET12", 4));
	struct file file = { data, size, max_size };
	struct field field;

	state = seed;
	if (is_flat && below(8)) {
		do
			change_number(data + 8, size - 8);
		while (!below(3));
	} else if (is_flat) {
		file.size = 8 + LLVMFuzzerMutate(data + 8, size - 8, size - 8);
	} else if (size && data[0] == '{' && below(8)) {
		do
			change_member(&file);
		while (!below(3));
	} else if (below(16) && pick_field(data, 0, size, &field)) {
		do
			change_field(&file, &field, 0);
		while (!below(3) && pick_field(data, 0, file.size, &field));
	} else {
		file.size = LLVMFuzzerMutate(data, size, max_size);
	}
	return file.size;
}
