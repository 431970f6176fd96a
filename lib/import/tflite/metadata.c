/*
 * metadata.c: what a TFLite file says about pictures and classes. That is a FlatBuffer of its own in one of the model's
 * buffers, which names files in a ZIP archive at the model's end. A model runs without it, so damage there is passed
 * over.
 */
#include <math.h>

#include "lib/import/file-settings.h"
#include "lib/import/tflite/scope.h"

/* Fields, by their numbers in the two schemas. */
enum {
	ENTRY_NAME = 0,
	ENTRY_BUFFER = 1,
	METADATA_SUBGRAPHS = 3,
	SUBGRAPH_INPUTS = 2,
	SUBGRAPH_OUTPUTS = 3,
	TENSOR_PROCESS_UNITS = 4,
	TENSOR_FILES = 6,
	UNIT_TYPE = 0,
	UNIT_OPTIONS = 1,
	NORMALIZATION_MEAN = 0,
	NORMALIZATION_STD = 1,
	FILE_NAME = 0,
	FILE_TYPE = 2,
};

#define UNIT_IS_NORMALIZATION 1
#define FILE_HAS_AXIS_LABELS 2
#define FILE_HAS_VALUE_LABELS 3
/* Tables may be shared, so the file's size does not bound a search through two levels of them. */
#define MAX_FILES 64

#define ZIP_END 0x06054b50
#define ZIP_END_SIZE 22
#define ZIP_ENTRY 0x02014b50
#define ZIP_MAX_COMMENT 65535

/* Moves to the archive's directory. *@origin is what its offsets count from: the file's start, or the archive's. */
static void find_directory(struct xnnd_reader *r, uint64_t *origin)
{
	for (size_t comment = 0; comment <= ZIP_MAX_COMMENT && comment + ZIP_END_SIZE <= r->size; comment++) {
		uint64_t end = r->size - ZIP_END_SIZE - comment;

		xnnd_reader_seek(r, end);
		if (xnnd_reader_u32(r) != ZIP_END)
			continue;
		xnnd_reader_take(r, 8);

		uint64_t start = end - xnnd_reader_u32(r);

		*origin = start - xnnd_reader_u32(r);
		xnnd_reader_seek(r, start);
		return;
	}
	r->failed = true;
}

/* The bytes after the header at @offset, which ends with a name and extras. */
static struct xnnd_file_labels read_member(struct xnnd_reader r, uint64_t offset, uint32_t size)
{
	xnnd_reader_seek(&r, offset);
	xnnd_reader_take(&r, 26);

	uint32_t name_size = xnnd_reader_u16(&r);
	uint32_t extra_size = xnnd_reader_u16(&r);

	xnnd_reader_take(&r, name_size + extra_size);

	const char *text = (const char *)xnnd_reader_take(&r, size);

	return (struct xnnd_file_labels){ text, text ? size : 0 };
}

/* TFLite's own readers map these files, so its writers never compress them, and we take none that is. */
static struct xnnd_file_labels find_member(struct xnnd_bytes file, const char *wanted)
{
	struct xnnd_reader r = xnnd_reader_of(file.data, file.size);
	uint64_t origin = 0;

	find_directory(&r, &origin);
	while (xnnd_reader_u32(&r) == ZIP_ENTRY) {
		xnnd_reader_take(&r, 6); /* versions and flags */

		bool is_compressed = xnnd_reader_u16(&r);

		xnnd_reader_take(&r, 12); /* the time, the checksum and the compressed size */

		uint32_t size = xnnd_reader_u32(&r);
		uint32_t name_size = xnnd_reader_u16(&r);
		uint32_t extra_size = xnnd_reader_u16(&r);
		uint32_t comment_size = xnnd_reader_u16(&r);

		xnnd_reader_take(&r, 8); /* the disk and the attributes */

		uint32_t offset = xnnd_reader_u32(&r);
		const uint8_t *name = xnnd_reader_take(&r, name_size);

		if (name && !is_compressed && name_size == strlen(wanted) && memcmp(name, wanted, name_size) == 0)
			return read_member(r, origin + offset, size);
		xnnd_reader_take(&r, extra_size + comment_size);
	}
	return (struct xnnd_file_labels){ 0 };
}

/* The name of the first file of labels. Those after it are translations. */
static const char *find_labels(struct xnnd_fb_vector outputs)
{
	for (uint32_t k = 0; k < outputs.n; k++) {
		struct xnnd_fb_vector files =
			xnnd_fb_vector(xnnd_fb_table_at(outputs, k), TENSOR_FILES, XNND_FB_OFFSET);

		for (uint32_t i = 0; i < XNND_MIN(files.n, MAX_FILES); i++) {
			struct xnnd_fb_table file = xnnd_fb_table_at(files, i);
			uint8_t type = xnnd_fb_u8(file, FILE_TYPE, 0);

			if (type == FILE_HAS_AXIS_LABELS || type == FILE_HAS_VALUE_LABELS)
				return xnnd_fb_string(file, FILE_NAME);
		}
	}
	return NULL;
}

static void read_normalization(struct xnnd_fb_table options, struct xnnd_file_image *image)
{
	struct xnnd_fb_vector mean = xnnd_fb_vector(options, NORMALIZATION_MEAN, sizeof(float));
	struct xnnd_fb_vector std = xnnd_fb_vector(options, NORMALIZATION_STD, sizeof(float));

	image->is_normalised = (mean.n == 1 || mean.n == 3) && (std.n == 1 || std.n == 3);
	for (uint32_t c = 0; c < 3 && image->is_normalised; c++) {
		image->mean[c] = xnnd_fb_f32_at(mean, c % mean.n);
		image->scale[c] = 1.0 / xnnd_fb_f32_at(std, c % std.n);
		image->is_normalised = isfinite(image->mean[c]) && isfinite(image->scale[c]);
	}
}

/*
 * True if an 8-bit input takes the pixels as they are, as TFLite's libraries give them: it is not quantised, or its
 * quantisation undoes the normalisation to within the rounding of both.
 */
static bool takes_pixels(enum xnnd_dtype dtype, const struct xnnd_program_port *port,
			 const struct xnnd_file_image *image)
{
	double lowest = dtype == XNND_I8 ? INT8_MIN : 0;

	if (dtype != XNND_U8 && dtype != XNND_I8)
		return false;
	for (int c = 0; c < 3 && port->scale != 0; c++)
		for (int pixel = 0; pixel <= 255; pixel += 255)
			if (fabs((pixel - image->mean[c]) * image->scale[c] / port->scale + port->zero_point - lowest -
				 pixel) > 1.5)
				return false;
	return true;
}

static void read_image(const struct xnnd_program *program, struct xnnd_fb_vector inputs, struct xnnd_file_image *out)
{
	const struct xnnd_graph *graph = program->graph;
	struct xnnd_file_image image = { 0 };

	if (!inputs.n || !graph->inputs.n)
		return;

	struct xnnd_fb_vector units = xnnd_fb_vector(xnnd_fb_table_at(inputs, 0), TENSOR_PROCESS_UNITS, XNND_FB_OFFSET);

	for (uint32_t i = 0; i < units.n; i++) {
		struct xnnd_fb_table unit = xnnd_fb_table_at(units, i);

		if (xnnd_fb_u8(unit, UNIT_TYPE, 0) == UNIT_IS_NORMALIZATION)
			read_normalization(xnnd_fb_table(unit, UNIT_OPTIONS), &image);
	}
	if (image.is_normalised &&
	    !takes_pixels(graph->values[graph->inputs.ids[0]]->dtype, &program->inputs[0], &image))
		*out = image;
}

static struct xnnd_bytes find_metadata(struct tfl_model *model, struct xnnd_fb_vector entries)
{
	struct xnnd_bytes bytes = { 0 };

	for (uint32_t i = 0; i < entries.n; i++) {
		struct xnnd_fb_table entry = xnnd_fb_table_at(entries, i);

		if (strcmp(xnnd_fb_text(entry, ENTRY_NAME), "TFLITE_METADATA") == 0 &&
		    xnnd_tfl_find_bytes(model, xnnd_fb_u32(entry, ENTRY_BUFFER, 0), &bytes) == 0)
			return bytes;
	}
	return (struct xnnd_bytes){ 0 };
}

int xnnd_tfl_read_metadata(struct tfl_model *model, struct xnnd_fb_vector entries, uint32_t subgraph)
{
	struct xnnd_bytes bytes = find_metadata(model, entries);
	struct xnnd_fb fb = xnnd_fb_of(bytes.data, bytes.size);

	if (!xnnd_fb_is(bytes.data, bytes.size, "M001"))
		return 0;

	struct xnnd_file_settings *settings = xnnd_tfl_alloc(model, 1, sizeof(*settings));

	if (!settings)
		return -ENOMEM;

	struct xnnd_fb_vector subgraphs = xnnd_fb_vector(xnnd_fb_root(&fb), METADATA_SUBGRAPHS, XNND_FB_OFFSET);
	struct xnnd_fb_table about = xnnd_fb_table_at(subgraphs, subgraph);
	const char *labels = find_labels(xnnd_fb_vector(about, SUBGRAPH_OUTPUTS, XNND_FB_OFFSET));

	if (labels)
		settings->labels = find_member(model->file, labels);
	read_image(model->program, xnnd_fb_vector(about, SUBGRAPH_INPUTS, XNND_FB_OFFSET), &settings->image);
	if (!fb.failed)
		model->program->settings = settings;
	return 0;
}
