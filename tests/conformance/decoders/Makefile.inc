EXTRA_DIST += \
	%D%/check.py \
	%D%/families.py \
	%D%/run \
	$(NULL)
