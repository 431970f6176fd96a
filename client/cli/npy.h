/* npy.h: numpy's .npy files. */
#pragma once

#include "client/cli/array.h"

#define NPY_MAGIC "\x93NUMPY"

/* Versions 1 to 3, in either byte order and either axis order. Returns 0, -EBADMSG, -ENOTSUP or -ENOMEM. */
int npy_parse(const void *data, size_t size, struct array *out, struct xnnd_error *err);
/* Writes FOLDER/INDEX.npy, and makes the folder. bfloat16, which numpy lacks, is written as float32. */
int npy_write(const char *folder, size_t index, const struct xnnd_tensor *tensor, struct xnnd_error *err);
