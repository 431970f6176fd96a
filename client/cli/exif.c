#include "client/cli/exif.h"

#include "lib/base/reader.h"

#define JPEG_START 0xffd8
#define JPEG_APP1 0xe1
#define JPEG_SCAN 0xda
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
static int from_tiff(struct xnnd_reader r)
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

static int from_jpeg(struct xnnd_reader r)
{
	while (xnnd_reader_u8(&r) == 0xff) {
		int marker;

		while ((marker = xnnd_reader_u8(&r)) == 0xff)
			continue;

		size_t size = (size_t)read_u16(&r, true) - 2;
		const uint8_t *segment = xnnd_reader_take(&r, size);

		if (!segment || marker == JPEG_SCAN)
			break;
		if (marker == JPEG_APP1 && size >= 6 && !memcmp(segment, "Exif\0", 6))
			return from_tiff(xnnd_reader_of(segment + 6, size - 6));
	}
	return 1;
}

static int from_png(struct xnnd_reader r)
{
	for (xnnd_reader_seek(&r, 8); !r.failed; xnnd_reader_take(&r, 4)) {
		uint32_t size = read_u32(&r, true);
		const uint8_t *type = xnnd_reader_take(&r, 4), *chunk = xnnd_reader_take(&r, size);

		if (chunk && !memcmp(type, "eXIf", 4))
			return from_tiff(xnnd_reader_of(chunk, size));
	}
	return 1;
}

int exif_orientation(const void *data, size_t size)
{
	struct xnnd_reader r = xnnd_reader_of(data, size);
	uint16_t start = read_u16(&r, true);

	return start == JPEG_START ? from_jpeg(r) : start == (0x89 << 8 | 'P') ? from_png(r) : 1;
}
