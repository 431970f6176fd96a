c_suites += \
	%D%/test-client \
	%D%/test-proto \
	$(NULL)

python_suites += \
	%D%/test_abi.py \
	%D%/test_boxes.py \
	%D%/test_chosen_outputs.py \
	%D%/test_frigate.py \
	%D%/test_input_files.py \
	%D%/test_json.py \
	%D%/test_labels.py \
	%D%/test_ort.py \
	%D%/test_ort_install.py \
	%D%/test_pictures.py \
	%D%/test_python.py \
	%D%/test_readme.py \
	%D%/test_voice.py \
	%D%/test_xnnctl.py \
	$(NULL)

%C%_test_client_LDADD = tests/libsupport.la client/libclient.la lib/libbase.la $(CHECK_LIBS)
%C%_test_proto_LDADD = tests/libsupport.la proto/libproto.la lib/libbase.la $(CHECK_LIBS)

EXTRA_DIST += %D%/abi-1.c
