ACLOCAL_AMFLAGS = -I m4
NULL =

# Headers are included by their path from the top: "lib/base/error.h".
AM_CPPFLAGS = -include $(top_builddir)/config.h -I$(top_srcdir) -I$(top_builddir) \
	$(XNNPACK_CFLAGS) $(UV_CFLAGS) $(CJSON_CFLAGS) $(PROTOBUF_C_CFLAGS) $(SPEEXDSP_CFLAGS) $(SYSTEMD_CFLAGS) $(CHECK_CFLAGS)
AM_CFLAGS = -std=c11 -pthread -fno-math-errno $(WARN_CFLAGS)
AM_LDFLAGS = -pthread

# Each folder's fragment appends to these.
BUILT_SOURCES =
CLEANFILES =
EXTRA_DIST = CHANGELOG.md LICENSE debian scripts
TESTS =
bin_PROGRAMS =
check_LTLIBRARIES =
check_PROGRAMS =
dist_doc_DATA =
dist_man_MANS =
lib_LTLIBRARIES =
noinst_LTLIBRARIES =
noinst_PROGRAMS =
pkgconfig_DATA =
pkginclude_HEADERS =

include lib/Makefile.inc
include proto/Makefile.inc
include daemon/Makefile.inc
include client/Makefile.inc
include plugin/Makefile.inc
include systemd/Makefile.inc
include examples/Makefile.inc
include docs/Makefile.inc
include bench/Makefile.inc
include tests/Makefile.inc
