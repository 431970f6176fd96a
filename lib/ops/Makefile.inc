lib_libcore_la_SOURCES += \
	%D%/bitcast.c \
	%D%/bitcast.h \
	%D%/conv.h \
	%D%/elementwise.h \
	%D%/index.h \
	%D%/lower.h \
	%D%/matmul.h \
	%D%/movement.h \
	%D%/norm.h \
	%D%/pad.h \
	%D%/pooling.h \
	%D%/quantize.c \
	%D%/quantize.h \
	%D%/recurrent.h \
	%D%/reduce.h \
	%D%/resize.h \
	%D%/signal.h \
	%D%/window.h \
	$(NULL)
