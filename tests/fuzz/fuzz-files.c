/* xnnctl's own readers, through to a model's input: .npy, JSON arrays, a picture's container, and its resizing. */
#include <string.h>

#include "client/cli/container.h"
#include "client/cli/picture.h"
#include "tests/fuzz/fuzz.h"

static void read_array(const uint8_t *data, size_t size)
{
	static const struct xnnd_shape shapes[] = {
		{ XNND_RANK_UNKNOWN, { 0 } }, { 0, { 0 } },	      { 2, { -1, 3 } },
		{ 3, { -1, 2, -1 } },	      { 4, { 1, 3, -1, 0 } },
	};
	struct xnnd_tensor_info input = {
		.name = "x",
		.tensor = { .dtype = size % XNND_N_DTYPES, .shape = shapes[size % XNND_COUNT(shapes)] },
	};
	struct file file = { .data = calloc(size + 1, 1), .size = size };
	struct xnnd_error err;
	struct array array;

	memcpy(file.data, data, size);

	int orientation = container_read(&file).orientation;

	FUZZ_EXPECT(orientation >= 1 && orientation <= 8);
	if (array_parse(&file, "an array", &array, &err) == 0) {
		size_t count = xnnd_shape_count(&array.shape);

		FUZZ_EXPECT(xnnd_shape_is_valid(&array.shape) && count <= size);
		if (array_fit(&array, &input, &err) == 0)
			FUZZ_EXPECT(xnnd_shape_is_valid(&array.shape) && xnnd_shape_count(&array.shape) == count);
		array_fini(&array);
	}
	free(file.data);
}

/* The decoder is stb's, so it gets a sound BMP file. @choices are its size, the settings and the model's input. */
static void fit_picture(const uint8_t choices[8])
{
	static const char *const fits[] = { "stretch", "crop", "pad" };
	enum {
		SIDE = 16,
		HEADER = 54
	};
	char bmp[HEADER + SIDE * SIDE * 3 + 1] = { 'B', 'M', [10] = HEADER, [14] = 40, [26] = 1, [28] = 24 };
	struct xnnd_tensor_info input = { .name = "x", .tensor = { .dtype = XNND_F32, .shape.rank = choices[2] % 5 } };
	cJSON *settings = cJSON_CreateObject();
	struct array array;

	bmp[18] = (char)(1 + choices[0] % SIDE);
	bmp[22] = (char)(1 + choices[1] % SIDE);
	memset(bmp + HEADER, 100, sizeof(bmp) - HEADER - 1);
	for (int i = 0; i < 4; i++)
		input.tensor.shape.dims[i] = choices[4 + i] % SIDE - 1;
	cJSON_AddStringToObject(settings, "resize", fits[choices[3] % 3]);
	if (picture_parse(&(struct file){ "", bmp, sizeof(bmp) - 1 }, settings, &input, &array, NULL, NULL) == 0) {
		for (size_t i = 0; i < xnnd_shape_count(&array.shape); i++) {
			float pixel = ((float *)array.data)[i];

			FUZZ_EXPECT((pixel > 99.9f && pixel < 100.1f) || (pixel == 0 && choices[3] % 3 == 2));
		}
		array_fini(&array);
	}
	cJSON_Delete(settings);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	read_array(data, size);
	if (size == 8)
		fit_picture(data);
	return 0;
}
