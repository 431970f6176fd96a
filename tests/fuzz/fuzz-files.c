/* xnnctl's own readers: .npy and JSON arrays, through to a model's input, and a picture's EXIF tag. */
#include <string.h>

#include "client/cli/array.h"
#include "client/cli/exif.h"
#include "tests/fuzz/fuzz.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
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
	int orientation = exif_orientation(data, size);
	struct xnnd_error err;
	struct array array;

	FUZZ_EXPECT(orientation >= 1 && orientation <= 8);
	memcpy(file.data, data, size);
	if (array_parse(&file, &array, &err) == 0) {
		size_t count = xnnd_shape_count(&array.shape);

		FUZZ_EXPECT(xnnd_shape_is_valid(&array.shape) && count <= size);
		if (array_fit(&array, &input, &err) == 0)
			FUZZ_EXPECT(xnnd_shape_is_valid(&array.shape) && xnnd_shape_count(&array.shape) == count);
		array_fini(&array);
	}
	free(file.data);
	return 0;
}
