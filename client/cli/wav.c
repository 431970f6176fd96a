#include "client/cli/wav.h"

#include <ctype.h>
#include <endian.h>

#include "lib/base/reader.h"

#define CHUNK_HEADER_SIZE 8
/* A program that writes to a pipe cannot know the size, and claims this much or more. */
#define UNKNOWN_SIZE 0x7ff00000
/* RF64, which recorders write in case they pass 4 GiB, has the two sizes in 64 bits, in a first chunk named ds64. */
#define RF64_FILE_SIZE_AT 20
#define RF64_DATA_SIZE_AT 28
#define RF64_SIZES_END 36

/* RIFX and AIFF have the same chunks as WAV, with the other byte order. */
static bool is_big_endian(const struct file *file)
{
	return file_has(file, 0, "RIFX") || file_has(file, 0, "FORM");
}

/* Reads a chunk's name and size. False if no name stands here. */
static bool read_chunk_header(const struct file *file, struct xnnd_reader *r, uint32_t *size)
{
	const uint8_t *name = xnnd_reader_take(r, 4);

	*size = xnnd_reader_u32(r);
	if (is_big_endian(file))
		*size = be32toh(*size);
	return !r->failed && isalpha(name[0]) && isprint(name[1]) && isprint(name[2]) && isprint(name[3]);
}

/* Chunks are padded to an even size, though some writers forget that. */
static void skip_chunk(struct xnnd_reader *r, uint32_t size)
{
	xnnd_reader_take(r, size);
	if (size % 2 && xnnd_reader_left(r) && r->data[r->pos] == 0)
		xnnd_reader_take(r, 1);
}

/* True if the rest of the file is tags and other chunks, and so no sound. */
static bool is_metadata(const struct file *file, struct xnnd_reader r)
{
	uint32_t size;

	while (!r.failed && xnnd_reader_left(&r) > 1) {
		/* Taggers append ID3 and APE tags, which are no chunks. A LIST may be cut short. */
		if (file_has(file, r.pos, "ID3") || file_has(file, r.pos, "APETAGEX") ||
		    file_has(file, r.pos, "LIST") || (file_has(file, r.pos, "TAG") && xnnd_reader_left(&r) == 128))
			return true;
		if (!read_chunk_header(file, &r, &size))
			return false;
		skip_chunk(&r, size);
	}
	return !r.failed;
}

static bool is_rf64(const struct file *file)
{
	return file_has(file, 0, "RF64") && file_has(file, 12, "ds64") && file->size >= RF64_SIZES_END;
}

/* Makes the whole file, at 0, or the data's chunk reach to the end of the file. */
static void set_size(const struct file *file, size_t chunk)
{
	uint64_t size = file->size - chunk - CHUNK_HEADER_SIZE;
	uint32_t short_size = is_big_endian(file) ? htobe32((uint32_t)size) : (uint32_t)size;

	if (is_rf64(file))
		memcpy(file->data + (chunk ? RF64_DATA_SIZE_AT : RF64_FILE_SIZE_AT), &size, sizeof(size));
	else
		memcpy(file->data + chunk + 4, &short_size, sizeof(short_size));
}

/* The name of the chunk that holds the samples, or NULL for another kind of file. */
static const char *name_samples(const struct file *file)
{
	if (file_has(file, 0, "FORM"))
		return file_has(file, 8, "AIFF") || file_has(file, 8, "AIFC") ? "SSND" : NULL;

	bool is_riff = file_has(file, 0, "RIFF") || file_has(file, 0, "RIFX") || is_rf64(file);

	return is_riff && file_has(file, 8, "WAVE") ? "data" : NULL;
}

int wav_mend_sizes(const struct file *file, const char **warning, struct xnnd_error *err)
{
	struct xnnd_reader r = xnnd_reader_of(file->data, file->size);
	const char *samples = name_samples(file);
	size_t chunk;
	uint32_t size;

	*warning = NULL;
	if (!samples)
		return 0;
	xnnd_reader_seek(&r, 12);
	do {
		chunk = r.pos;
		if (!read_chunk_header(file, &r, &size))
			return 0;				    /* libsndfile says what is wrong */
		if (is_rf64(file) && file_has(file, chunk, "data")) /* our files are small enough for the low half */
			memcpy(&size, file->data + RF64_DATA_SIZE_AT, sizeof(size));
		skip_chunk(&r, size);
	} while (!file_has(file, chunk, samples));

	if (r.failed) {
		if (size < UNKNOWN_SIZE)
			*warning = "is cut short: it has less sound than its header says";
		return 0;
	}
	if (memmem(r.data + r.pos, xnnd_reader_left(&r), "WAVEfmt ", 8))
		return xnnd_error_set(err, -EBADMSG, "it holds several WAV files in a row; join them with sox");
	if (!is_metadata(file, r)) {
		*warning = "has more sound than its header says; all of it is used";
		set_size(file, chunk);
	}
	set_size(file, 0);
	return 0;
}
