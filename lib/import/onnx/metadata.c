/* metadata.c: what the properties of an ONNX model say about pictures and classes. */
#include <string.h>
#include <strings.h>

#include "lib/import/file-settings.h"
#include "lib/import/onnx/context.h"

/* The specification has these keys and values compared without case. */
static const char *find_property(const OnnxPb__Model *model, const char *key)
{
	for (size_t i = 0; i < model->n_properties; i++)
		if (strcasecmp(onnx_or_empty(model->properties[i]->key), key) == 0)
			return onnx_or_empty(model->properties[i]->value);
	return "";
}

static void read_image(const OnnxPb__Model *model, struct xnnd_file_image *image)
{
	static const struct {
		const char *name;
		double mean, scale;
	} ranges[] = {
		{ "NominalRange_0_255", 0, 1 },
		{ "Normalized_0_1", 0, 1 / 255.0 },
		{ "Normalized_1_1", 127.5, 1 / 127.5 },
	};
	static const struct {
		const char *name, *channels;
	} formats[] = { { "Gray8", "gray" }, { "Rgb8", "rgb" }, { "Bgr8", "bgr" } };

	for (size_t i = 0; i < XNND_COUNT(ranges); i++) {
		if (strcasecmp(find_property(model, "Image.NominalPixelRange"), ranges[i].name) != 0)
			continue;
		image->is_normalised = true;
		for (int c = 0; c < 3; c++) {
			image->mean[c] = ranges[i].mean;
			image->scale[c] = ranges[i].scale;
		}
	}
	for (size_t i = 0; i < XNND_COUNT(formats); i++)
		if (strcasecmp(find_property(model, "Image.BitmapPixelFormat"), formats[i].name) == 0)
			image->channels = formats[i].channels;
}

/* No key is standard. These are the ones that exporters use. */
static const char *find_labels(const OnnxPb__Model *model)
{
	static const char *const keys[] = { "names", "id2label", "labels", "class_names", "class_labels", "classes" };

	for (size_t i = 0; i < XNND_COUNT(keys); i++) {
		const char *text = find_property(model, keys[i]);

		/* A single word or number is no list: "classes" may be their count. */
		if (strpbrk(text, "\n,[{"))
			return text;
	}
	return "";
}

static void commas_to_lines(char *text)
{
	char *out = text;

	for (const char *in = text; *in; in++) {
		bool is_comma = *in == ',';

		*out++ = (char)(is_comma ? '\n' : *in);
		if (is_comma)
			in += strspn(in + 1, " ");
	}
	*out = '\0';
}

void onnx_read_metadata(struct onnx_context *context, const OnnxPb__Model *model)
{
	const char *labels = find_labels(model);
	struct xnnd_file_settings *settings = onnx_keep(context, NULL, 1, sizeof(*settings));
	char *text = onnx_keep(context, labels, strlen(labels) + 1, 1);

	if (!settings || !text)
		return;
	/* A list on one line, "cat,dog", becomes one with a name on each. */
	if (!strchr("[{", *text) && !strchr(text, '\n'))
		commas_to_lines(text);
	settings->labels = (struct xnnd_file_labels){ text, strlen(text) };
	read_image(model, &settings->image);
	context->program->settings = settings;
}
