c_suites += \
	%D%/test-converter \
	%D%/test-ring \
	$(NULL)

python_suites += \
	%D%/test_decoders.py \
	%D%/test_pipelines.py \
	%D%/test_stream_files.py \
	%D%/test_streams.py \
	$(NULL)

%C%_test_converter_LDADD = tests/libsupport.la lib/libbase.la $(CHECK_LIBS)
%C%_test_ring_LDADD = tests/libsupport.la proto/libproto.la lib/libbase.la $(CHECK_LIBS)

# test_streams.py runs it, among the models that it needs.
if HAVE_CHECK
check_PROGRAMS += %D%/stream-suite
%C%_stream_suite_LDADD = tests/libsupport.la client/libclient.la lib/engine/libxnnd-engine.la lib/libbase.la $(CHECK_LIBS)
endif
