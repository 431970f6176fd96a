c_suites += \
	%D%/test-bands \
	%D%/test-base \
	%D%/test-checkpoints \
	%D%/test-delegate \
	%D%/test-graph \
	%D%/test-incremental \
	%D%/test-model \
	%D%/test-pages \
	%D%/test-passes \
	%D%/test-planar \
	%D%/test-random-graphs \
	%D%/test-savings \
	%D%/test-stages \
	%D%/test-store \
	%D%/test-sweeps \
	%D%/test-threads \
	%D%/test-workspace \
	$(NULL)
