c_suites += \
	%D%/test-onnx \
	%D%/test-operator-table \
	%D%/test-pte \
	%D%/test-tflite \
	$(NULL)

python_suites += \
	%D%/test_amps.py \
	%D%/test_onnx_files.py \
	%D%/test_operators.py \
	%D%/test_pte.py \
	%D%/test_random.py \
	$(NULL)
