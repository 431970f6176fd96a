c_suites += \
	%D%/test-config \
	%D%/test-scheduler \
	$(NULL)

python_suites += \
	%D%/test_daemon_cache.py \
	%D%/test_daemon_changes.py \
	%D%/test_daemon_faults.py \
	%D%/test_daemon_holds.py \
	%D%/test_daemon_limits.py \
	%D%/test_daemon_long_work.py \
	%D%/test_daemon_mappings.py \
	%D%/test_daemon_memory.py \
	%D%/test_daemon_memory_waits.py \
	%D%/test_daemon_queues.py \
	%D%/test_daemon_service.py \
	%D%/test_daemon_serving.py \
	%D%/test_daemon_sharing.py \
	%D%/test_daemon_stages.py \
	%D%/test_http.py \
	%D%/test_http_limits.py \
	%D%/test_http_sequences.py \
	%D%/test_systemd.py \
	$(NULL)

%C%_test_config_LDADD = tests/libsupport.la $(xnnd_LDADD) $(CHECK_LIBS)
%C%_test_scheduler_LDADD = $(%C%_test_config_LDADD)
