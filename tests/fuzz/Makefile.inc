# Only the script beside this file builds these, with clang.
EXTRA_PROGRAMS = \
	%D%/fuzz-config \
	%D%/fuzz-files \
	%D%/fuzz-http \
	%D%/fuzz-model \
	%D%/fuzz-ring \
	%D%/fuzz-wire \
	$(NULL)

live_sources = %D%/live.c %D%/live.h
examples_flag = -DEXAMPLES='"$(abs_top_srcdir)/examples"'

%C%_fuzz_config_LDADD = $(xnnd_LDADD)
%C%_fuzz_config_LDFLAGS = $(AM_LDFLAGS) -fsanitize=fuzzer
%C%_fuzz_http_SOURCES = %D%/fuzz-http.c $(live_sources)
%C%_fuzz_http_CPPFLAGS = $(AM_CPPFLAGS) $(examples_flag)
%C%_fuzz_http_LDADD = $(xnnd_LDADD)
%C%_fuzz_http_LDFLAGS = $(AM_LDFLAGS) -fsanitize=fuzzer
%C%_fuzz_files_LDADD = client/libcli.la lib/libbase.la
%C%_fuzz_files_LDFLAGS = $(AM_LDFLAGS) -fsanitize=fuzzer
%C%_fuzz_ring_CPPFLAGS = $(AM_CPPFLAGS) $(examples_flag)
%C%_fuzz_ring_LDADD = $(xnnd_LDADD)
%C%_fuzz_ring_LDFLAGS = $(AM_LDFLAGS) -fsanitize=fuzzer
%C%_fuzz_model_SOURCES = %D%/fuzz-model.c %D%/mutate.c
%C%_fuzz_model_LDADD = tests/support/any-model.lo lib/libcore.la lib/libbase.la $(XNNPACK_LIBS)
%C%_fuzz_model_LDFLAGS = $(AM_LDFLAGS) -fsanitize=fuzzer
%C%_fuzz_wire_SOURCES = %D%/fuzz-wire.c $(live_sources)
%C%_fuzz_wire_CPPFLAGS = $(AM_CPPFLAGS) $(examples_flag)
%C%_fuzz_wire_LDADD = $(xnnd_LDADD)
%C%_fuzz_wire_LDFLAGS = $(AM_LDFLAGS) -fsanitize=fuzzer

EXTRA_DIST += %D%/fuzz.h %D%/run %D%/seeds.py
