noinst_PROGRAMS += examples/infer
examples_infer_CPPFLAGS = -I$(top_srcdir)/include
examples_infer_LDADD = client/libxnnd.la

EXTRA_DIST += \
	%D%/denoise/denoise.py \
	%D%/denoise/xnnd.json \
	%D%/digits/digits.onnx \
	%D%/digits/labels.txt \
	%D%/digits/seven.png \
	%D%/digits/three.png \
	%D%/digits/train.py \
	%D%/digits/xnnd.json \
	$(NULL)
