/* cpu.h: what the choice of a kernel, and of its blocks, needs to know of the processor. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

struct xnnd_cpu {
	size_t l1_bytes, l2_bytes; /* of the data caches, for each core */
	bool has_spare_adders;	   /* two vector adders can work beside the two multiply-add units */
};

/* Does not follow $XNND_ISA. RT-safe once xnnd_isa() has been called. */
struct xnnd_cpu xnnd_cpu(void);
/* For tests: plans made from now on take the processor to have spare adders, or none. */
void xnnd_cpu_assume_spare_adders(bool has_them);
/* Likewise for the size of the second cache. 0 ends that. */
void xnnd_cpu_assume_l2_bytes(size_t bytes);
