# The engine for other programs.
lib_LTLIBRARIES += %D%/libxnnd-engine.la
%C%_libxnnd_engine_la_SOURCES = %D%/engine.c
%C%_libxnnd_engine_la_LIBADD = lib/libcore.la lib/libbase.la $(XNNPACK_LIBS)
%C%_libxnnd_engine_la_LDFLAGS = $(AM_LDFLAGS) -version-info 0:0:0 -Wl,-z,now \
	-Wl,--version-script=$(srcdir)/%D%/libxnnd-engine.sym
EXTRA_%C%_libxnnd_engine_la_DEPENDENCIES = %D%/libxnnd-engine.sym
EXTRA_DIST += %D%/libxnnd-engine.sym
pkgconfig_DATA += %D%/libxnnd-engine.pc
pkginclude_HEADERS += include/xnnd/engine.h
