python_suites += %D%/test_plugin.py

if HAVE_LILV
check_PROGRAMS += %D%/host
%C%_host_CPPFLAGS = $(AM_CPPFLAGS) $(LILV_CFLAGS)
%C%_host_LDADD = $(LILV_LIBS)
endif

%D%/rtsan-host: %D%/host.c
	$(AM_V_CCLD)$(MKDIR_P) $(@D) && $(link_with_rtsan) $(LILV_CFLAGS) $(srcdir)/%D%/host.c $(LILV_LIBS)
CLEANFILES += %D%/rtsan-host
