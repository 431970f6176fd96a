noinst_LTLIBRARIES += lib/libbase.la lib/libcore.la
lib_libbase_la_SOURCES =
lib_libbase_la_LIBADD = $(YYJSON_LIBS) -lm
# libtool passes on the libraries of an uninstalled library, but not their run-time search path.
AM_LDFLAGS += $(YYJSON_LIBS:-l%=)

# The engine. It leaves lib/libbase.la to whoever links it.
lib_libcore_la_SOURCES =
nodist_lib_libcore_la_SOURCES =
lib_libcore_la_LIBADD = $(XNNPACK_LIBS) $(PROTOBUF_C_LIBS) $(CJSON_LIBS)

if COPY_XNNPACK
install-exec-local:
	$(MKDIR_P) '$(DESTDIR)$(pkglibdir)'
	cp -P --remove-destination '$(XNNPACK_COPY_FROM)'/lib*.so.* '$(DESTDIR)$(pkglibdir)'

uninstall-hook:
	rm -f '$(DESTDIR)$(pkglibdir)'/lib*.so.*
endif

include lib/base/Makefile.inc
include lib/audio/Makefile.inc
include lib/cache/Makefile.inc
include lib/graph/Makefile.inc
include lib/kernels/Makefile.inc
include lib/ops/Makefile.inc
include lib/tuned/Makefile.inc
include lib/import/Makefile.inc
include lib/passes/Makefile.inc
include lib/pipeline/Makefile.inc
include lib/runtime/Makefile.inc
include lib/decoder/Makefile.inc
include lib/settings/Makefile.inc
include lib/engine/Makefile.inc
