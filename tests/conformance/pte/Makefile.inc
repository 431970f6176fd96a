EXTRA_DIST += \
	%D%/check.py \
	%D%/export.py \
	%D%/export_old.py \
	%D%/exporter.py \
	%D%/fixtures.py \
	%D%/layers.py \
	%D%/models.py \
	%D%/pack.py \
	%D%/run \
	tests/data/pte \
	$(NULL)
