# The engine as a module that the benchmarks load: `make bench/libprobe.la`.
EXTRA_LTLIBRARIES = %D%/libprobe.la
%C%_libprobe_la_SOURCES = %D%/peak.c %D%/probe.c %D%/probe.h
%C%_libprobe_la_CFLAGS = $(AM_CFLAGS) -march=native -ffp-contract=fast
%C%_libprobe_la_LIBADD = lib/libcore.la lib/libbase.la $(XNNPACK_LIBS)
%C%_libprobe_la_LDFLAGS = $(AM_LDFLAGS) -module -avoid-version -rpath /nowhere -Wl,-Bsymbolic
CLEANFILES += %D%/libprobe.la

noinst_PROGRAMS += %D%/round-trip %D%/socket-echo
%C%_round_trip_LDADD = client/libclient.la lib/libbase.la
%C%_socket_echo_LDADD =

EXTRA_DIST += \
	%D%/amps.py \
	%D%/cases.py \
	%D%/compare \
	%D%/compare.py \
	%D%/decoder_models.py \
	%D%/decoder_peers.py \
	%D%/decoders \
	%D%/decoders.py \
	%D%/footprint.py \
	%D%/http \
	%D%/http_peers.py \
	%D%/layers.py \
	%D%/operators.py \
	%D%/page.py \
	%D%/peers.py \
	%D%/probe.py \
	%D%/program_runs.py \
	%D%/programs \
	%D%/programs.py \
	%D%/python_client.py \
	%D%/regressions.py \
	%D%/report.py \
	%D%/results.py \
	%D%/scaling.py \
	%D%/serving.py \
	%D%/shape_models.py \
	%D%/shapes \
	%D%/shapes.py \
	%D%/soak.py \
	%D%/stage_models.py \
	%D%/stages \
	%D%/stages.py \
	%D%/streams \
	%D%/targets.py \
	%D%/time-model \
	%D%/triton_model.py \
	%D%/voice \
	%D%/voice.py \
	%D%/wake-word \
	%D%/wake_word.py \
	%D%/wide_models.py \
	$(NULL)
