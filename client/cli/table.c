#include "client/cli/table.h"

#include <stdlib.h>
#include <string.h>

#define MAX_COLUMNS 16

int table_init(struct table *table, struct xnnd_error *err)
{
	table->rows = open_memstream(&table->text, &table->size);
	return table->rows ? 0 : xnnd_error_no_memory(err);
}

/* In characters, taking the text to be UTF-8. */
static size_t width_of(const char *cell, size_t length)
{
	size_t width = 0;

	for (size_t i = 0; i < length; i++)
		width += (cell[i] & 0xc0) != 0x80;
	return width;
}

/* Walks the cells twice: to measure them, and to print. A row's last cell widens no column. */
void table_finish(struct table *table)
{
	size_t widths[MAX_COLUMNS] = { 0 };

	fclose(table->rows);
	for (int printing = 0; table->text && printing <= 1; printing++) {
		size_t column = 0, owed = 0;

		for (const char *cell = table->text; *cell;) {
			size_t length = strcspn(cell, "\t\n"), width = width_of(cell, length);
			int ends_row = cell[length] != '\t';

			if (!ends_row)
				widths[column] = XNND_MAX(widths[column], width);
			if (printing)
				printf("%*s%.*s%s", length ? (int)owed : 0, "", (int)length, cell,
				       ends_row ? "\n" : "");
			owed = ends_row ? 0 : (length ? 0 : owed) + widths[column] - width + 2;
			column = ends_row ? 0 : XNND_MIN(column + 1, MAX_COLUMNS - 1);
			cell += length + (cell[length] != '\0');
		}
	}
	free(table->text);
}

static struct amount amount_of(double value, double step, const char *const *units)
{
	struct amount amount;

	for (; value >= 1000 && units[1]; units++)
		value /= step;
	snprintf(amount.text, sizeof(amount.text), "%.*f %s", value < 100 && value != (int)value, value, *units);
	return amount;
}

struct amount amount_of_bytes(double bytes)
{
	return amount_of(bytes, 1024, (const char *[]){ "B", "KiB", "MiB", "GiB", NULL });
}

struct amount amount_of_us(double us)
{
	return amount_of(us, 1000, (const char *[]){ "us", "ms", "s", NULL });
}
