#include "client/cli/npy.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "lib/base/reader.h"

#define MAX_HEADER_SIZE 65536
/* numpy puts no space before the bracket that closes the shape, so this tells our files from its. */
#define OUR_HEADER_END " ), }"

/* ml_dtypes saves its bfloat16 as two opaque bytes. */
static const char *const codes[XNND_N_DTYPES] = {
	[XNND_F32] = "f4", [XNND_F16] = "f2", [XNND_BF16] = "V2", [XNND_F64] = "f8", [XNND_I8] = "i1",
	[XNND_U8] = "u1",  [XNND_I16] = "i2", [XNND_U16] = "u2",  [XNND_I32] = "i4", [XNND_U32] = "u4",
	[XNND_I64] = "i8", [XNND_U64] = "u8", [XNND_BOOL] = "b1",
};

struct layout {
	enum xnnd_dtype dtype;
	struct xnnd_shape shape;
	bool big_endian, fortran_order;
};

static const char *skip(const char *text, const char *characters)
{
	return text + strspn(text, characters);
}

/* The header is a Python dictionary. Returns what follows @key in it, or "". */
static const char *find_value(const char *header, const char *key)
{
	const char *found = strstr(header, key);

	return found ? skip(skip(found + strlen(key), "'\""), ": \t\r\n") : "";
}

static int parse_type(const char *text, struct layout *layout, struct xnnd_error *err)
{
	if (*text != '\'' && *text != '"')
		return xnnd_error_set(err, -ENOTSUP, "the .npy header names no plain type; save an array of numbers");

	const char *name = text + 1, *code = skip(name, "<>|=");

	layout->big_endian = *name == '>';
	for (enum xnnd_dtype dtype = XNND_F32; dtype < XNND_N_DTYPES; dtype++) {
		if (!strncmp(code, codes[dtype], 2) && code[2] == *text) {
			layout->dtype = dtype;
			return 0;
		}
	}
	return xnnd_error_set(err, -ENOTSUP,
			      "the numpy type \"%.*s\" is not supported; save floats, integers or booleans",
			      (int)XNND_MIN(strspn(name, "<>|=0123456789bcfiumMOSUV"), 16), name);
}

static int parse_shape(const char *text, struct xnnd_shape *shape, struct xnnd_error *err)
{
	if (*text++ != '(')
		return xnnd_error_set(err, -EBADMSG, "the .npy header has no shape");
	/* Python 2 wrote an L after each dimension. */
	for (char *end; *(text = skip(text, " ")) != ')'; text = skip(end, "L, ")) {
		if (shape->rank == XNND_MAX_RANK)
			return xnnd_error_set(err, -ENOTSUP, "the array has more than %d axes", XNND_MAX_RANK);
		shape->dims[shape->rank++] = strtoll(text, &end, 10);
		if (end == text)
			return xnnd_error_set(err, -EBADMSG, "the .npy header's shape is not a list of numbers");
	}
	if (!xnnd_shape_is_valid(shape))
		return xnnd_error_set(err, -EBADMSG, "the shape %s is negative or has more than %d elements",
				      xnnd_shape_text(shape).text, XNND_MAX_ELEMENTS);
	return 0;
}

static int parse_header(struct xnnd_reader *r, struct layout *layout, struct xnnd_error *err)
{
	xnnd_reader_take(r, strlen(NPY_MAGIC));

	unsigned major = xnnd_reader_u8(r), minor = xnnd_reader_u8(r);
	uint32_t size = major == 1 ? xnnd_reader_u16(r) : xnnd_reader_u32(r);

	if (!r->failed && (major < 1 || major > 3))
		return xnnd_error_set(err, -ENOTSUP, ".npy version %u.%u is not supported; 1 to 3 are", major, minor);

	const uint8_t *bytes = xnnd_reader_take(r, size);

	if (!bytes || size > MAX_HEADER_SIZE)
		return xnnd_error_set(err, -EBADMSG, "the .npy header is cut short or too long");

	char *header = strndup((const char *)bytes, size);

	if (!header)
		return xnnd_error_no_memory(err);

	const char *order = find_value(header, "fortran_order");
	int rc = parse_type(find_value(header, "descr"), layout, err);

	if (rc == 0)
		rc = parse_shape(find_value(header, "shape"), &layout->shape, err);
	layout->fortran_order = !strncmp(order, "True", 4);
	if (rc == 0 && !layout->fortran_order && strncmp(order, "False", 5) != 0)
		rc = xnnd_error_set(err, -EBADMSG, "the .npy header does not say in which order the axes are");
	free(header);
	return rc;
}

/* Where the element that is @index-th in row-major order lies in column-major order. */
static size_t fortran_index(const struct xnnd_shape *shape, size_t index)
{
	size_t place = 0;

	for (int axis = shape->rank - 1; axis >= 0; axis--) {
		size_t length = (size_t)shape->dims[axis];

		place = place * length + index % length;
		index /= length;
	}
	return place;
}

static void copy_elements(const struct layout *layout, const uint8_t *from, uint8_t *to)
{
	size_t size = xnnd_dtype_size(layout->dtype), count = xnnd_shape_count(&layout->shape);

	if (!layout->big_endian && !layout->fortran_order) {
		memcpy(to, from, count * size);
		return;
	}
	for (size_t i = 0; i < count; i++) {
		const uint8_t *element = from + size * (layout->fortran_order ? fortran_index(&layout->shape, i) : i);

		for (size_t byte = 0; byte < size; byte++)
			*to++ = element[layout->big_endian ? size - 1 - byte : byte];
	}
}

int npy_parse(const void *data, size_t size, struct array *out, struct xnnd_error *err)
{
	struct xnnd_reader r = xnnd_reader_of(data, size);
	struct layout layout = { 0 };
	int rc = parse_header(&r, &layout, err);

	if (rc < 0)
		return rc;

	uint64_t needed = (uint64_t)xnnd_shape_count(&layout.shape) * xnnd_dtype_size(layout.dtype);

	if (needed != xnnd_reader_left(&r))
		return xnnd_error_set(
			err, -EBADMSG, "%s%s takes %" PRIu64 " bytes, but %zu follow the header: the file %s",
			xnnd_dtype_name(layout.dtype), xnnd_shape_text(&layout.shape).text, needed,
			xnnd_reader_left(&r),
			needed > xnnd_reader_left(&r) ? "is cut short" : "is damaged or holds several arrays");
	if ((rc = array_init(out, layout.dtype, &layout.shape, err)) == 0)
		copy_elements(&layout, r.data + r.pos, out->data);
	return rc;
}

static void write_header(FILE *stream, enum xnnd_dtype dtype, const struct xnnd_shape *shape)
{
	enum {
		PREAMBLE_SIZE = 10,
		ALIGN = 64
	};
	char text[512];
	int length = snprintf(text, sizeof(text), "{'descr': '%c%s', 'fortran_order': False, 'shape': (",
			      xnnd_dtype_size(dtype) > 1 ? '<' : '|', codes[dtype]);

	for (int i = 0; i < shape->rank; i++)
		length += snprintf(text + length, sizeof(text) - (size_t)length, "%" PRId64 ",", shape->dims[i]);
	length += snprintf(text + length, sizeof(text) - (size_t)length, OUR_HEADER_END);

	int size = XNND_ROUND_UP(PREAMBLE_SIZE + length + 1, ALIGN) - PREAMBLE_SIZE;

	fprintf(stream, NPY_MAGIC "%c%c%c%c%-*s\n", 1, 0, size & 0xff, size >> 8, size - 1, text);
}

static void write_tensor(FILE *stream, const struct xnnd_tensor *tensor)
{
	size_t count = xnnd_shape_count(&tensor->shape);

	write_header(stream, tensor->dtype == XNND_BF16 ? XNND_F32 : tensor->dtype, &tensor->shape);
	if (tensor->dtype == XNND_BF16) {
		for (size_t i = 0; i < count; i++)
			fwrite(&(float){ (float)xnnd_element_get(XNND_BF16, tensor->data, i) }, sizeof(float), 1,
			       stream);
	} else if (count) {
		fwrite(tensor->data, xnnd_dtype_size(tensor->dtype), count, stream);
	}
}

int npy_write(const char *path, const struct xnnd_tensor *tensor)
{
	FILE *stream = fopen(path, "wbe");

	if (!stream)
		return -errno;
	write_tensor(stream, tensor);

	bool failed = ferror(stream);

	return fclose(stream) == 0 && !failed ? 0 : -errno;
}

bool npy_is_ours(const char *path)
{
	char header[512];
	FILE *stream = fopen(path, "rbe");

	if (!stream)
		return false;

	size_t size = fread(header, 1, sizeof(header), stream);

	fclose(stream);
	return memmem(header, size, OUR_HEADER_END, strlen(OUR_HEADER_END));
}
