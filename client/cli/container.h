/* container.h: what a PNG, JPEG, WebP or BMP file says around its pixels. */
#pragma once

#include "client/cli/file.h"

struct container {
	int orientation; /* as EXIF numbers them, from 1 to 8 */
	bool has_more;	 /* another picture follows, or it is an animation */
};

bool container_is_webp(const struct file *file);
bool container_is_picture(const struct file *file);
/* What is damaged counts as absent. */
struct container container_read(const struct file *file);
