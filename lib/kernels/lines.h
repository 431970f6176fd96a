/* lines.h: a tensor as an operator along one axis sees it. */
#pragma once

#include <stddef.h>

/*
 * The tensor is [outer, length, inner], and a line runs along the middle axis. A kernel is given whole tensors, and
 * works on the lines from begin to end of the outer axis and from left to right of the inner one.
 */
struct xnnd_lines {
	size_t length, inner;
	size_t begin, end, left, right;
};
