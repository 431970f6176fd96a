#include "client/cli/picture.h"

#include <math.h>
#include <stdlib.h>

#include "client/cli/json.h"

/* A range that was calibrated on a few pictures falls a little short of the one that was trained with. */
#define RANGE_SLACK 0.05

/* Where a picture's axes are in a tensor. */
struct layout {
	struct xnnd_shape shape;
	int y_axis; /* x follows it */
	int n_channels;
	bool channels_first;
};

static bool is_channel_count(int64_t length)
{
	return length == 1 || length == 3;
}

/* Takes [batch,] height, width, channels; [batch,] channels, height, width; and height, width. */
static int find_layout(const struct xnnd_tensor_info *input, struct layout *layout, struct xnnd_error *err)
{
	const struct xnnd_shape *shape = &input->tensor.shape;
	int rank = shape->rank;

	*layout = (struct layout){ .shape = *shape, .n_channels = 1 };
	if (rank == 4)
		layout->shape.dims[0] = 1;
	if (rank == 2 && shape->dims[0] > 1)
		return 0;
	if (rank == 3 || rank == 4) {
		int64_t first = shape->dims[rank - 3], last = shape->dims[rank - 1];

		if (rank == 3 && first == XNND_DIM_OPEN && !is_channel_count(last))
			first = layout->shape.dims[0] = 1;
		layout->channels_first = !is_channel_count(last);
		layout->y_axis = rank - 3 + layout->channels_first;
		layout->n_channels = (int)(layout->channels_first ? first : last);
		if (is_channel_count(layout->n_channels))
			return 0;
	}
	return xnnd_error_set(err, -EINVAL,
			      "input \"%s\" has the shape %s, which is not that of a picture with 1 or 3 channels",
			      input->name, xnnd_shape_text(shape).text);
}

/* An open side is the picture's own, or keeps its proportions if the other side is fixed. */
static void settle_size(struct layout *layout, const struct pixels *pixels)
{
	int64_t *height = &layout->shape.dims[layout->y_axis], *width = height + 1;

	if (*height == XNND_DIM_OPEN && *width == XNND_DIM_OPEN)
		*height = pixels->height;
	if (*height == XNND_DIM_OPEN)
		*height = XNND_MAX(llround((double)*width * pixels->height / pixels->width), 1);
	if (*width == XNND_DIM_OPEN)
		*width = XNND_MAX(llround((double)*height * pixels->width / pixels->height), 1);
}

/* element = pixel * gain + bias */
struct mapping {
	double gain[3], bias[3];
};

static double setting(const cJSON *settings, const char *key, int channel, double otherwise)
{
	const cJSON *item = cJSON_GetArrayItem(json_item(settings, key), channel);

	return cJSON_IsNumber(item) ? item->valuedouble : otherwise;
}

static struct mapping find_mapping(const cJSON *settings, const struct xnnd_tensor_info *input)
{
	enum xnnd_dtype dtype = input->tensor.dtype;
	struct mapping map;
	bool normalises = false;

	for (int c = 0; c < 3; c++) {
		map.gain[c] = setting(settings, "scale", c, 1);
		map.bias[c] = -setting(settings, "mean", c, 0) * map.gain[c];
		normalises |= map.gain[c] != 1 || map.bias[c] != 0;
	}
	for (int c = 0; c < 3; c++) {
		/* Unless the settings say more, an 8-bit input's range stands for the pixels' range. */
		if (!normalises && (dtype == XNND_U8 || dtype == XNND_I8)) {
			map.bias[c] = dtype == XNND_I8 ? INT8_MIN : 0;
		} else if (input->scale != 0) {
			map.gain[c] /= input->scale;
			map.bias[c] = map.bias[c] / input->scale + input->zero_point;
		}
	}
	return map;
}

static void fill(struct array *array, const struct layout *layout, const float *rgb, const cJSON *settings,
		 const struct xnnd_tensor_info *input)
{
	const char *order = json_text(settings, "channels");
	bool is_gray = layout->n_channels == 1 || !strcmp(order, "gray"), is_bgr = !strcmp(order, "bgr");
	size_t n_channels = (size_t)layout->n_channels, n_pixels = xnnd_shape_count(&array->shape) / n_channels;
	struct mapping map = find_mapping(settings, input);

	for (size_t i = 0; i < n_pixels; i++, rgb += 3) {
		for (size_t c = 0; c < n_channels; c++) {
			/* The weights are those of ITU-R BT.601. */
			double pixel =
				is_gray ? 0.299 * rgb[0] + 0.587 * rgb[1] + 0.114 * rgb[2] : rgb[is_bgr ? 2 - c : c];
			double value = pixel * map.gain[c] + map.bias[c];

			xnnd_element_set(array->dtype, array->data,
					 layout->channels_first ? c * n_pixels + i : i * n_channels + c,
					 xnnd_dtype_is_float(array->dtype) ? value : nearbyint(value));
		}
	}
}

static enum pixels_fit find_fit(const cJSON *settings)
{
	const char *name = json_text(settings, "resize");

	return !strcmp(name, "crop") ? PIXELS_CROP : !strcmp(name, "pad") ? PIXELS_PAD : PIXELS_STRETCH;
}

/* True if a quantised 8-bit input's range is one that all channels' pixels are commonly mapped onto. */
static bool spans_pixels(const struct xnnd_tensor_info *input)
{
	static const double ranges[][2] = { { 0, 1 }, { -1, 1 }, { -0.5, 0.5 }, { 0, 255 }, { -128, 127 } };
	double low = ((input->tensor.dtype == XNND_I8 ? INT8_MIN : 0) - input->zero_point) * (double)input->scale;
	double high = low + UINT8_MAX * (double)input->scale;

	for (size_t i = 0; i < XNND_COUNT(ranges); i++) {
		double slack = RANGE_SLACK * (ranges[i][1] - ranges[i][0]);

		if (fabs(low - ranges[i][0]) <= slack && fabs(high - ranges[i][1]) <= slack)
			return true;
	}
	return false;
}

/* Unless the input's range stands for the pixels', a guess would give answers that only look right. */
static int check_normalised(const cJSON *settings, const struct xnnd_tensor_info *input, struct xnnd_error *err)
{
	enum xnnd_dtype dtype = input->tensor.dtype;
	bool takes_reals = xnnd_dtype_is_float(dtype) ||
			   (input->scale != 0 && (xnnd_dtype_size(dtype) > 1 || !spans_pixels(input)));

	if (!takes_reals || (settings && !json_item(settings, "unscaled")))
		return 0;
	return xnnd_error_set(
		err, -EINVAL,
		"the model has no \"image\" settings with \"mean\" or \"scale\", and its file does not say how "
		"pixels become numbers. Add to its config what it was trained with:\n"
		"  0 to 1:    \"image\": { \"scale\": 0.00392157 }\n"
		"  -1 to 1:   \"image\": { \"mean\": 127.5, \"scale\": 0.00784314 }\n"
		"  ImageNet:  \"image\": { \"mean\": [123.675, 116.28, 103.53], \"scale\": [0.0171248, 0.017507, "
		"0.0174292] }\n"
		"  0 to 255:  \"image\": { \"scale\": 1 }");
}

int picture_parse(const struct file *file, const cJSON *settings, const struct xnnd_tensor_info *input,
		  struct array *out, struct picture *kept, struct xnnd_error *err)
{
	struct layout layout;
	struct pixels pixels;
	struct pixels_view view = { 0 };
	struct array array = { 0 };
	float *rgb = NULL;
	int rc = find_layout(input, &layout, err);

	if (rc == 0)
		rc = pixels_init(&pixels, file, err);
	if (rc < 0)
		return rc;
	settle_size(&layout, &pixels);
	rc = check_normalised(settings, input, err);
	if (rc == 0)
		rc = array_init(&array, input->tensor.dtype, &layout.shape, err);
	if (rc == 0 && xnnd_shape_count(&layout.shape)) {
		const int64_t *size = &layout.shape.dims[layout.y_axis];

		rgb = pixels_resize(&pixels, (int)size[1], (int)size[0], find_fit(settings), &view);
		if (rgb)
			fill(&array, &layout, rgb, settings, input);
		else
			rc = xnnd_error_no_memory(err);
	}
	free(rgb);
	if (rc == 0 && kept)
		*kept = (struct picture){ pixels, view };
	else
		pixels_fini(&pixels);
	if (rc < 0)
		array_fini(&array);
	else
		*out = array;
	return rc;
}

bool picture_view_of_tensor(const struct xnnd_shape *shape, struct pixels_view *out)
{
	struct xnnd_tensor_info input = { .name = "", .tensor.shape = *shape };
	struct layout layout;

	if (shape->rank < 3 || find_layout(&input, &layout, NULL) < 0)
		return false;

	int height = (int)shape->dims[layout.y_axis], width = (int)shape->dims[layout.y_axis + 1];

	*out = (struct pixels_view){ { width, 0, width }, { height, 0, height } };
	return true;
}
