EXTRA_DIST += \
	%D%/check.py \
	%D%/families.py \
	%D%/programs.py \
	%D%/run \
	tests/data/decoders \
	$(NULL)
