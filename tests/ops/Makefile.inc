c_suites += \
	%D%/test-attention \
	%D%/test-compact \
	%D%/test-conv \
	%D%/test-functions \
	%D%/test-ops-elementwise \
	%D%/test-ops-index \
	%D%/test-ops-reduce \
	%D%/test-ops-sample \
	%D%/test-outliers \
	%D%/test-qconv \
	%D%/test-quantize \
	%D%/test-spectral \
	%D%/test-winograd \
	$(NULL)
