#include "client/cli/pixels.h"

#include <limits.h>
#include <math.h>
#include <stdlib.h>
#ifdef HAVE_STB
#include <stb_image.h>
#include <webp/decode.h>
#endif

#include "client/cli/container.h"
#include "lib/base/reader.h"

#define MAX_MEGAPIXELS 256

#ifdef HAVE_STB
/* stb takes what a file lacks to be zeros, so it reads through these, which notice. */
static int read_bytes(void *reader, char *bytes, int count)
{
	size_t size = XNND_MIN((size_t)count, XNND_MAX(xnnd_reader_left(reader), 1));
	const uint8_t *taken = xnnd_reader_take(reader, size);

	if (!taken)
		return 0;
	memcpy(bytes, taken, size);
	return (int)size;
}

static void skip_bytes(void *reader, int count)
{
	xnnd_reader_take(reader, XNND_MIN((size_t)count, xnnd_reader_left(reader)));
}

static int is_at_end(void *reader)
{
	return !xnnd_reader_left(reader);
}

static int check_size(const struct pixels *pixels, struct xnnd_error *err)
{
	if (llabs((long long)pixels->width * pixels->height) > MAX_MEGAPIXELS * 1000000)
		return xnnd_error_set(err, -EFBIG, "the picture has more than %d megapixels", MAX_MEGAPIXELS);
	return 0;
}

static int decode_webp(struct pixels *pixels, const struct file *file, struct xnnd_error *err)
{
	const uint8_t *bytes = (const uint8_t *)file->data;

	if (WebPGetInfo(bytes, file->size, &pixels->width, &pixels->height)) {
		size_t size = (size_t)pixels->width * (size_t)pixels->height * 4;

		if (check_size(pixels, err) < 0)
			return -EFBIG;
		pixels->memory = malloc(size);
		if (!pixels->memory)
			return xnnd_error_no_memory(err);
		if (WebPDecodeRGBAInto(bytes, file->size, pixels->memory, size, pixels->width * 4))
			return 0;
	}
	pixels_fini(pixels);
	return xnnd_error_set(err, -EBADMSG, "this is a WebP picture that is damaged or cut short");
}

static int decode(struct pixels *pixels, const struct file *file, struct xnnd_error *err)
{
	static const stbi_io_callbacks callbacks = { read_bytes, skip_bytes, is_at_end };
	struct xnnd_reader reader = xnnd_reader_of(file->data, file->size);
	int n_channels;

	if (container_is_webp(file))
		return decode_webp(pixels, file, err);
	stbi_info_from_memory(reader.data, (int)XNND_MIN(file->size, INT_MAX), &pixels->width, &pixels->height,
			      &n_channels);
	if (check_size(pixels, err) < 0)
		return -EFBIG;
	pixels->memory = stbi_load_from_callbacks(&callbacks, &reader, &pixels->width, &pixels->height, &n_channels, 4);
	if (pixels->memory && !reader.failed && pixels->width > 0 && pixels->height > 0)
		return 0;
	pixels_fini(pixels);
	if (reader.failed)
		return xnnd_error_set(err, -EBADMSG, "the picture is damaged: the file is cut short");
	return xnnd_error_set(err, -EBADMSG, "the picture is damaged, or of a kind that cannot be decoded (%s)",
			      stbi_failure_reason() ? stbi_failure_reason() : "no pixels");
}
#else
static int decode(XNND_UNUSED struct pixels *pixels, XNND_UNUSED const struct file *file, struct xnnd_error *err)
{
	return xnnd_error_set(err, -ENOTSUP, "this xnnctl was built without stb, so it cannot read pictures");
}
#endif

static void put_on_white(uint8_t *rgba, size_t n_pixels)
{
	for (size_t i = 0; i < n_pixels; i++, rgba += 4)
		for (int c = 0; c < 3 && rgba[3] != 255; c++)
			rgba[c] = (uint8_t)(255 - ((255 - rgba[c]) * rgba[3] + 127) / 255);
}

/* Each of the eight orientations is a choice of corner and directions, so no pixel moves. */
static void turn_upright(struct pixels *p, int orientation)
{
	if (orientation >= 5)
		*p = (struct pixels){ p->height, p->width, p->origin, p->y_step, p->x_step, p->memory };
	if (orientation % 4 >= 2) {
		p->origin += (p->width - 1) * p->x_step;
		p->x_step = -p->x_step;
	}
	if (orientation % 4 == 3 || orientation % 4 == 0) {
		p->origin += (p->height - 1) * p->y_step;
		p->y_step = -p->y_step;
	}
}

int pixels_init(struct pixels *pixels, const struct file *file, struct xnnd_error *err)
{
	struct container container = container_read(file);

	*pixels = (struct pixels){ .x_step = 4 };
	if (container.has_more)
		return xnnd_error_set(err, -EINVAL,
				      "it holds several pictures; give each a file of its own, as with: "
				      "ffmpeg -i FILE frame%%d.png");

	int rc = decode(pixels, file, err);

	if (rc < 0)
		return rc;
	pixels->origin = pixels->memory;
	pixels->y_step = pixels->width * pixels->x_step;
	put_on_white(pixels->memory, (size_t)pixels->width * (size_t)pixels->height);
	turn_upright(pixels, container.orientation);
	return 0;
}

void pixels_fini(struct pixels *pixels)
{
	free(pixels->memory);
	pixels->memory = NULL;
}

/* How one axis is resized: @count new samples, @step old ones apart, cover the old ones from @start on. */
struct axis {
	int old_count, count, margin;
	double start, step;
};

/* @zoom is what the axis would be magnified by, if there were room. */
static struct axis plan_axis(int old_count, int room, double zoom)
{
	struct axis axis = { .old_count = old_count, .count = (int)fmin(fmax(round(old_count * zoom), 1), room) };
	double covered = axis.count < room ? old_count : fmin(room / zoom, old_count);

	axis.margin = (room - axis.count) / 2;
	axis.start = (old_count - covered) / 2;
	axis.step = covered / axis.count;
	return axis;
}

/* A triangle over the old samples from @begin up to @end, at least one sample wide on each side. */
struct filter {
	int begin, end;
	double centre, radius;
};

static struct filter filter_for(const struct axis *axis, int index)
{
	struct filter f = { .centre = axis->start + (index + 0.5) * axis->step, .radius = fmax(axis->step, 1) };

	f.begin = (int)fmax(f.centre - f.radius + 0.5, 0);
	f.end = (int)fmin(f.centre + f.radius + 0.5, axis->old_count);
	return f;
}

static float weight(const struct filter *f, int index)
{
	return (float)(1 - fabs(index + 0.5 - f->centre) / f->radius);
}

/* Blends the old rows under @f into @row, which is as wide as they are. */
static void blend_rows(const struct pixels *pixels, struct filter f, float *row)
{
	float total = 0;

	for (int y = f.begin; y < f.end; y++)
		total += weight(&f, y);
	for (int y = f.begin; y < f.end; y++) {
		float share = weight(&f, y) / total;

		for (ptrdiff_t x = 0; x < pixels->width; x++) {
			const uint8_t *pixel = pixels->origin + x * pixels->x_step + y * pixels->y_step;

			for (int c = 0; c < 3; c++)
				row[3 * x + c] = (y == f.begin ? 0 : row[3 * x + c]) + share * (float)pixel[c];
		}
	}
}

static void blend_columns(const float *row, struct filter f, float *rgb)
{
	float total = 0;

	for (int x = f.begin; x < f.end; x++) {
		total += weight(&f, x);
		for (int c = 0; c < 3; c++)
			rgb[c] += weight(&f, x) * row[3 * x + c];
	}
	for (int c = 0; c < 3; c++)
		rgb[c] /= total;
}

static struct pixels_span span_of(const struct axis *axis, int room)
{
	return (struct pixels_span){ axis->old_count, axis->start - axis->margin * axis->step, room * axis->step };
}

float *pixels_resize(const struct pixels *pixels, int width, int height, enum pixels_fit fit, struct pixels_view *view)
{
	double x_zoom = (double)width / pixels->width, y_zoom = (double)height / pixels->height;

	if (fit != PIXELS_STRETCH)
		x_zoom = y_zoom = fit == PIXELS_CROP ? fmax(x_zoom, y_zoom) : fmin(x_zoom, y_zoom);

	struct axis across = plan_axis(pixels->width, width, x_zoom), down = plan_axis(pixels->height, height, y_zoom);
	float *row = calloc((size_t)pixels->width, 3 * sizeof(float));
	float *rgb = row ? calloc((size_t)width * (size_t)height, 3 * sizeof(float)) : NULL;

	for (int y = 0; rgb && y < down.count; y++) {
		float *line = rgb + 3 * ((size_t)(down.margin + y) * (size_t)width + (size_t)across.margin);

		blend_rows(pixels, filter_for(&down, y), row);
		for (int x = 0; x < across.count; x++)
			blend_columns(row, filter_for(&across, x), line + 3 * (size_t)x);
	}
	free(row);
	*view = (struct pixels_view){ span_of(&across, width), span_of(&down, height) };
	return rgb;
}
