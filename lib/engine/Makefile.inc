# The engine for other programs.
lib_LTLIBRARIES += %D%/libxnnd-engine.la
%C%_libxnnd_engine_la_SOURCES = \
	%D%/audio.c \
	%D%/engine-private.h \
	%D%/engine.c \
	%D%/entry.c \
	%D%/facts.c \
	$(NULL)
%C%_libxnnd_engine_la_LIBADD = lib/libcore.la lib/libbase.la $(XNNPACK_LIBS)
%C%_libxnnd_engine_la_LDFLAGS = $(AM_LDFLAGS) -version-info 1:0:1 -Wl,-z,now \
	-Wl,--version-script=$(srcdir)/%D%/libxnnd-engine.sym
EXTRA_%C%_libxnnd_engine_la_DEPENDENCIES = %D%/libxnnd-engine.sym
EXTRA_DIST += %D%/libxnnd-engine.sym
pkgconfig_DATA += %D%/libxnnd-engine.pc
pkginclude_HEADERS += include/xnnd/engine.h
