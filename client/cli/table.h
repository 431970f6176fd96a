/* table.h: columns of text for people to read. */
#pragma once

#include <stdio.h>

#include "lib/base/error.h"

struct table {
	FILE *rows; /* write lines of tab-separated cells to it */
	char *text;
	size_t size;
};

int table_init(struct table *table, struct xnnd_error *err);
/* Prints the rows, aligned, to standard output, and releases them. */
void table_finish(struct table *table);

/* "1.5 MiB" and "210 us", for use within one expression. */
struct amount {
	char text[32];
};
struct amount amount_of_bytes(double bytes);
struct amount amount_of_us(double us);
