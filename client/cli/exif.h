/* exif.h: which way up a camera says that a picture is. */
#pragma once

#include <stddef.h>

/* The orientation tag of a JPEG or PNG file, from 1 to 8. It is 1, upright, if there is none or it is damaged. */
int exif_orientation(const void *data, size_t size);
