/* docs/operators.md is made from the importers' tables. With XNND_WRITE_DOCS set, this test writes it anew. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "lib/runtime/file.h"
#include "tests/support/suite.h"

#define MAX_NAMES 2000
#define LINE_WIDTH 120

static const char introduction[] =
	"# Operators\n\n"
	"The operators that xnnd runs, as each format spells them. A model that holds another, or an attribute or a "
	"type that\n"
	"is not supported, fails to load with all of them in one message. `xnnd --inspect FILE` shows that list "
	"too.\n\n"
	"This page is made from the code: `XNND_WRITE_DOCS=1 build/tests/formats/test-operator-table` writes it "
	"anew.\n";

struct names {
	char *at[MAX_NAMES];
	size_t n;
};

static void collect(const char *name, void *context)
{
	struct names *names = context;

	ck_assert_uint_lt(names->n, MAX_NAMES);
	names->at[names->n++] = strdup(name);
}

static int compare_names(const void *a, const void *b)
{
	return strcmp(*(char *const *)a, *(char *const *)b);
}

static void write_section(FILE *page, const struct xnnd_importer *importer)
{
	struct names names = { 0 };
	size_t column = 0;

	importer->list_operators(collect, &names);
	qsort((void *)names.at, names.n, sizeof(names.at[0]), compare_names);
	fprintf(page, "\n## .%s\n\n%zu operators; [%s.md](%s.md) has their limits.\n\n", importer->format, names.n,
		importer->format, importer->format);
	for (size_t i = 0; i < names.n; i++) {
		size_t width = strlen(names.at[i]) + strlen(" ``,");
		bool wraps = column + width > LINE_WIDTH;

		ck_assert_msg(!i || strcmp(names.at[i], names.at[i - 1]) != 0, "%s is listed twice", names.at[i]);
		fprintf(page, "%s`%s`%s", wraps ? "\n" : i ? " " : "", names.at[i], i + 1 < names.n ? "," : "\n");
		column = (wraps ? 0 : column) + width;
	}
	for (size_t i = 0; i < names.n; i++)
		free(names.at[i]);
}

static void write_page(FILE *page)
{
	ck_assert_ptr_nonnull(page);
	fputs(introduction, page);
	for (const struct xnnd_importer *const *importer = xnnd_importers; *importer; importer++)
		if ((*importer)->list_operators)
			write_section(page, *importer);
	ck_assert_int_eq(fclose(page), 0);
}

START_TEST(manual_lists_the_operators_of_the_code)
{
	const char *source = getenv("XNND_SOURCE");
	struct xnnd_file_data stored;
	struct xnnd_error err;
	char path[4096], *text;
	size_t size;

	snprintf(path, sizeof(path), "%s/docs/operators.md", source ? source : ".");
	if (getenv("XNND_WRITE_DOCS"))
		write_page(fopen(path, "w"));
	write_page(open_memstream(&text, &size));
	assert_ok(xnnd_file_read_path(NULL, path, XNND_FILE_KEEP, &stored, &err), &err);
	ck_assert_msg(stored.contents.size == size && memcmp(stored.data, text, size) == 0,
		      "%s is out of date; run this test with XNND_WRITE_DOCS=1", path);
	free(stored.allocated);
	free(text);
}
END_TEST

void test_suite(TCase *tests)
{
	tcase_add_test(tests, manual_lists_the_operators_of_the_code);
}
