EXTRA_DIST += %D%/xnnd.sym

if HAVE_LV2
bundledir = $(lv2dir)/xnnd.lv2
bundle_LTLIBRARIES = %D%/xnnd.la
dist_bundle_DATA = %D%/manifest.ttl %D%/xnnd.ttl
%C%_xnnd_la_SOURCES = \
	%D%/loader.c \
	%D%/loader.h \
	%D%/messages.c \
	%D%/messages.h \
	%D%/model.c \
	%D%/model.h \
	%D%/player.c \
	%D%/player.h \
	%D%/plugin.c \
	%D%/state.c \
	%D%/state.h \
	%D%/uris.h \
	$(NULL)
%C%_xnnd_la_CPPFLAGS = $(AM_CPPFLAGS) $(LV2_CFLAGS)
%C%_xnnd_la_LIBADD = lib/engine/libxnnd-engine.la -lm
# It is never unloaded, because XNNPACK keeps pointers into the engine and may outlive it in another plug-in.
%C%_xnnd_la_LDFLAGS = $(AM_LDFLAGS) -module -avoid-version -Wl,-z,now -Wl,-z,nodelete \
	-Wl,--version-script=$(srcdir)/%D%/xnnd.sym
EXTRA_%C%_xnnd_la_DEPENDENCIES = %D%/xnnd.sym

# Libtool links the plug-in again when it installs it, against the installed engine.
install_bundle = install-bundleLTLIBRARIES
$(install_bundle): install-libLTLIBRARIES

# A bundle that hosts can load from the build folder, with LV2_PATH set to its lv2/.
all-local: lv2/xnnd.lv2/xnnd.so
lv2/xnnd.lv2/xnnd.so: %D%/xnnd.la $(dist_bundle_DATA)
	$(AM_V_GEN)$(MKDIR_P) $(@D) && $(INSTALL_DATA) $(srcdir)/%D%/manifest.ttl $(srcdir)/%D%/xnnd.ttl $(@D) && \
		$(INSTALL) %D%/.libs/xnnd.so $@
CLEANFILES += lv2/xnnd.lv2/manifest.ttl lv2/xnnd.lv2/xnnd.so lv2/xnnd.lv2/xnnd.ttl
endif
