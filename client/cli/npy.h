/* npy.h: numpy's .npy files. */
#pragma once

#include "client/cli/array.h"

#define NPY_MAGIC "\x93NUMPY"

/* Versions 1 to 3, in either byte order and either axis order. Returns 0, -EBADMSG, -ENOTSUP or -ENOMEM. */
int npy_parse(const void *data, size_t size, struct array *out, struct xnnd_error *err);
/* bfloat16, which numpy lacks, is written as float32. Returns 0 or -errno. */
int npy_write(const char *path, const struct xnnd_tensor *tensor);
/* True if npy_write() made the file. */
bool npy_is_ours(const char *path);
