#include "client/cli/container.h"

#include "lib/base/reader.h"

#define PNG_MAGIC "\x89PNG"
#define JPEG_MAGIC "\xff\xd8\xff"
#define JPEG_APP1 0xe1
#define JPEG_APP2 0xe2
#define JPEG_FIRST_RESTART 0xd0
#define JPEG_END 0xd9
#define TAG_ORIENTATION 0x0112

static uint16_t read_u16(struct xnnd_reader *r, bool big_endian)
{
	uint16_t value = xnnd_reader_u16(r);

	return big_endian ? __builtin_bswap16(value) : value;
}

static uint32_t read_u32(struct xnnd_reader *r, bool big_endian)
{
	uint32_t value = xnnd_reader_u32(r);

	return big_endian ? __builtin_bswap32(value) : value;
}

/* EXIF data is a TIFF file: a byte order, 42, and the offset of a table with 12 bytes per tag. */
static int read_orientation(struct xnnd_reader r)
{
	bool big_endian = xnnd_reader_u8(&r) == 'M';

	xnnd_reader_seek(&r, 4);
	xnnd_reader_seek(&r, read_u32(&r, big_endian));
	for (int n_left = read_u16(&r, big_endian); n_left > 0 && !r.failed; n_left--) {
		int tag = read_u16(&r, big_endian);

		xnnd_reader_take(&r, 6);

		int value = read_u16(&r, big_endian);

		xnnd_reader_take(&r, 2);
		if (tag == TAG_ORIENTATION && value >= 1 && value <= 8)
			return value;
	}
	return 1;
}

/* WebP files have it with and without the name that it has in JPEG. */
static int read_exif(const uint8_t *bytes, size_t size)
{
	size_t n_skipped = size >= 6 && !memcmp(bytes, "Exif\0", 6) ? 6 : 0;

	return read_orientation(xnnd_reader_of(bytes + n_skipped, size - n_skipped));
}

/* Each of these three leaves @r where the picture ends, or failed if that does not matter. */
static void walk_jpeg(struct xnnd_reader *r, struct container *out)
{
	bool has_parts = false;

	for (int last = 0, marker = 0; !r->failed && !(last == 0xff && marker == JPEG_END);) {
		last = marker;
		marker = xnnd_reader_u8(r);
		/* In coded data, 0xff is followed by 0 or a restart. Those, the start and the end have no size. */
		if (last != 0xff || marker == 0xff || marker == 0 ||
		    (marker >= JPEG_FIRST_RESTART && marker <= JPEG_END))
			continue;

		size_t size = (size_t)read_u16(r, true) - 2;
		const uint8_t *segment = xnnd_reader_take(r, size);

		if (segment && size >= 6 && marker == JPEG_APP1 && !memcmp(segment, "Exif\0", 6))
			out->orientation = read_exif(segment, size);
		has_parts |= segment && size >= 4 && marker == JPEG_APP2 && !memcmp(segment, "MPF", 4);
	}
	/* What a camera announces in MPF and appends, such as a preview or a gain map, is part of this picture. */
	r->failed |= has_parts;
}

static void walk_png(struct xnnd_reader *r, struct container *out)
{
	for (xnnd_reader_seek(r, 8);;) {
		uint32_t size = read_u32(r, true);
		const uint8_t *type = xnnd_reader_take(r, 4);
		const uint8_t *chunk = xnnd_reader_take(r, size);

		xnnd_reader_take(r, 4); /* the checksum */
		if (r->failed || !memcmp(type, "IEND", 4))
			return;
		if (!memcmp(type, "eXIf", 4))
			out->orientation = read_exif(chunk, size);
		out->has_more |= !memcmp(type, "fdAT", 4);
	}
}

static void walk_webp(struct xnnd_reader *r, struct container *out)
{
	xnnd_reader_seek(r, 4);

	uint64_t end = 8 + (uint64_t)xnnd_reader_u32(r);

	for (xnnd_reader_seek(r, 12); !r->failed && r->pos < end;) {
		const uint8_t *type = xnnd_reader_take(r, 4);
		uint32_t size = xnnd_reader_u32(r);
		const uint8_t *chunk = xnnd_reader_take(r, size);

		if (chunk && !memcmp(type, "EXIF", 4))
			out->orientation = read_exif(chunk, size);
		out->has_more |= chunk && !memcmp(type, "ANIM", 4);
		xnnd_reader_take(r, size % 2);
	}
}

bool container_is_webp(const struct file *file)
{
	return file_has(file, 0, "RIFF") && file_has(file, 8, "WEBP");
}

bool container_is_picture(const struct file *file)
{
	return file_has(file, 0, PNG_MAGIC) || file_has(file, 0, JPEG_MAGIC) || file_has(file, 0, "BM") ||
	       container_is_webp(file);
}

struct container container_read(const struct file *file)
{
	struct xnnd_reader r = xnnd_reader_of(file->data, file->size);
	struct container container = { .orientation = 1 };

	if (file_has(file, 0, JPEG_MAGIC)) {
		walk_jpeg(&r, &container);
	} else if (file_has(file, 0, PNG_MAGIC)) {
		walk_png(&r, &container);
	} else if (container_is_webp(file)) {
		walk_webp(&r, &container);
	} else {
		xnnd_reader_seek(&r, 2);

		uint32_t bmp_size = xnnd_reader_u32(&r); /* some writers leave it at 0 */

		xnnd_reader_seek(&r, bmp_size ? bmp_size : file->size);
	}
	/* Cameras pad their frames with zeros, and scripts put line ends between them. */
	while (xnnd_reader_left(&r) && strchr("\r\n", file->data[r.pos]))
		r.pos++;
	if (!r.failed)
		container.has_more |= container_is_picture(
			&(struct file){ .data = file->data + r.pos, .size = xnnd_reader_left(&r) });
	return container;
}
