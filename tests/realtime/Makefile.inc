check_PROGRAMS += %D%/host
%C%_host_LDADD = client/libclient.la lib/libbase.la

# RealtimeSanitizer works by interception, so only the files that mark its scope need clang; the rest is linked as built.
RTSAN_CC = clang-22
link_with_rtsan = $(LIBTOOL) --quiet --tag=CC --mode=link $(RTSAN_CC) -std=c11 -g -O1 -pthread -fsanitize=realtime \
	-include config.h -I$(top_srcdir) $(UV_CFLAGS) -DNONBLOCKING='__attribute__((nonblocking))' -o $@

%D%/rtsan-host: %D%/host.c $(%C%_host_LDADD)
	$(AM_V_CCLD)$(MKDIR_P) $(@D) && $(link_with_rtsan) $(srcdir)/%D%/host.c $(%C%_host_LDADD) $(YYJSON_LIBS)

%D%/rtsan-xnnd: %D%/hooks.c xnnd
	$(AM_V_CCLD)$(MKDIR_P) $(@D) && $(link_with_rtsan) -Wl,--wrap=xnnd_ring_set_run,--wrap=xnnd_inbox_wake \
		$(srcdir)/%D%/hooks.c $(xnnd_OBJECTS) $(xnnd_LDADD)

CLEANFILES += %D%/rtsan-host %D%/rtsan-xnnd
EXTRA_DIST += \
	%D%/check_jack.py \
	%D%/check_pipewire.py \
	%D%/check_sanitizer.py \
	%D%/hooks.c \
	%D%/rate-change.c \
	%D%/run \
	$(NULL)
