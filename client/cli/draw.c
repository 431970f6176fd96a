#include "client/cli/draw.h"

#ifdef HAVE_STB
#include <ctype.h>
#include <limits.h>
#include <stb_easy_font.h>
#include <stb_image_write.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "client/cli/json.h"

#define MAX_CAPTION 48
/* The font's measures, in its own dots. */
#define CAPTION_HEIGHT 12
#define CAPTION_MARGIN 2
#define MAX_STROKES_PER_LETTER 16
/* A dot grows by a pixel for each so many of the picture's longer side, so that captions stay legible. */
#define PIXELS_PER_DOT 600
/* Of a panorama's length, only so many times its breadth count, or its captions would cover it. */
#define MAX_ASPECT 2

struct canvas {
	int width, height, dot;
	uint8_t *rgb;
};

/* As stb_easy_font_print() writes them, four to a stroke. The first and the third are opposite corners. */
struct vertex {
	float x, y, z;
	uint8_t colour[4];
};

/* Light enough for black letters. */
static const uint8_t palette[][3] = {
	{ 0, 230, 90 },	  { 255, 200, 0 },   { 60, 200, 255 }, { 255, 110, 200 },
	{ 255, 130, 50 }, { 190, 160, 255 }, { 200, 255, 60 },
};
static const uint8_t black[3];

static void fill(const struct canvas *c, int left, int top, int right, int bottom, const uint8_t *colour)
{
	for (int y = XNND_MAX(top, 0); y < XNND_MIN(bottom, c->height); y++)
		for (int x = XNND_MAX(left, 0); x < XNND_MIN(right, c->width); x++)
			memcpy(c->rgb + 3 * ((size_t)y * (size_t)c->width + (size_t)x), colour, 3);
}

/* The font has only ASCII. Each other character becomes "?", and a name that has no letter left gives way. */
static void write_caption(const cJSON *box, char *text, size_t size)
{
	char name[MAX_CAPTION];
	size_t length = 0;
	bool is_legible = false;

	for (const char *next = json_text(box, "label"); *next && length + 1 < sizeof(name); next++) {
		is_legible |= isalnum((unsigned char)*next) != 0;
		if ((*next & 0xc0) != 0x80)
			name[length++] = isprint((unsigned char)*next) ? *next : '?';
	}
	name[length] = '\0';
	if (!is_legible)
		snprintf(name, sizeof(name), "class %.0f", json_number(box, "class"));
	snprintf(text, size, "%s %.2f", name, json_number(box, "score"));
}

static int edge(const cJSON *box, const char *key)
{
	return (int)lround(json_number(box, key));
}

static const uint8_t *colour_of(const cJSON *box)
{
	return palette[(size_t)json_number(box, "class") % XNND_COUNT(palette)];
}

/* Above the box's top left corner, or as near to that as the picture's edges allow. */
static void draw_caption(const struct canvas *c, const cJSON *box)
{
	char text[MAX_CAPTION + 16];
	struct vertex vertices[sizeof(text) * MAX_STROKES_PER_LETTER * 4];

	write_caption(box, text, sizeof(text));

	int n_strokes = stb_easy_font_print(CAPTION_MARGIN, CAPTION_MARGIN, text, NULL, vertices, sizeof(vertices));
	int width = (stb_easy_font_width(text) + 2 * CAPTION_MARGIN) * c->dot, height = CAPTION_HEIGHT * c->dot;
	int x = XNND_MAX(XNND_MIN(edge(box, "left"), c->width - width), 0), y = XNND_MAX(edge(box, "top") - height, 0);

	fill(c, x, y, x + width, y + height, colour_of(box));
	for (const struct vertex *v = vertices; n_strokes-- > 0; v += 4)
		fill(c, x + (int)v[0].x * c->dot, y + (int)v[0].y * c->dot, x + (int)v[2].x * c->dot,
		     y + (int)v[2].y * c->dot, black);
}

static void draw_frame(const struct canvas *c, const cJSON *box)
{
	const uint8_t *colour = colour_of(box);
	int left = edge(box, "left"), top = edge(box, "top"), right = edge(box, "right"), bottom = edge(box, "bottom");
	int line = c->dot + 1;

	fill(c, left, top, right, top + line, colour);
	fill(c, left, bottom - line, right, bottom, colour);
	fill(c, left, top, left + line, bottom, colour);
	fill(c, right - line, top, right, bottom, colour);
}

static void write_bytes(void *stream, void *bytes, int count)
{
	fwrite(bytes, 1, (size_t)count, stream);
}

/* Returns 0 or -errno. */
static int write_png(const char *path, const struct canvas *c)
{
	FILE *stream = fopen(path, "wbe");

	if (!stream)
		return -errno;

	int rc = stbi_write_png_to_func(write_bytes, stream, c->width, c->height, 3, c->rgb, 0) ? 0 : -ENOMEM;

	if (ferror(stream))
		rc = -errno;
	if (fclose(stream) != 0)
		rc = -errno;
	return rc;
}

int draw_boxes(const char *path, const struct pixels *pixels, const cJSON *boxes, struct xnnd_error *err)
{
	int longer = XNND_MAX(pixels->width, pixels->height), shorter = XNND_MIN(pixels->width, pixels->height);
	struct canvas c = { pixels->width, pixels->height, 1 + XNND_MIN(longer, MAX_ASPECT * shorter) / PIXELS_PER_DOT,
			    malloc(3 * (size_t)pixels->width * (size_t)pixels->height) };
	uint8_t *next = c.rgb;
	char draft[PATH_MAX + 32];

	if (!c.rgb)
		return xnnd_error_no_memory(err);
	for (ptrdiff_t y = 0; y < c.height; y++)
		for (ptrdiff_t x = 0; x < c.width; x++)
			next = mempcpy(next, pixels->origin + x * pixels->x_step + y * pixels->y_step, 3);
	/* The best goes on top, and no frame crosses a caption. */
	for (int i = cJSON_GetArraySize(boxes); i-- > 0;)
		draw_frame(&c, cJSON_GetArrayItem(boxes, i));
	for (int i = cJSON_GetArraySize(boxes); i-- > 0;)
		draw_caption(&c, cJSON_GetArrayItem(boxes, i));
	snprintf(draft, sizeof(draft), "%.*s.%d.part", PATH_MAX, path, (int)getpid());

	int rc = write_png(draft, &c);

	if (rc == 0 && rename(draft, path) < 0)
		rc = -errno;
	if (rc < 0)
		unlink(draft);
	free(c.rgb);
	return rc < 0 ? xnnd_error_set(err, rc, "%s: %s", path, strerror(-rc)) : 0;
}
#else
int draw_boxes(XNND_UNUSED const char *path, XNND_UNUSED const struct pixels *pixels, XNND_UNUSED const cJSON *boxes,
	       struct xnnd_error *err)
{
	return xnnd_error_set(err, -ENOTSUP, "this xnnctl was built without stb, so it cannot draw");
}
#endif
