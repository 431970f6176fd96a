lib_libcore_la_SOURCES += \
	%D%/arithmetic.c \
	%D%/blocks.c \
	%D%/mel.c \
	%D%/op.h \
	%D%/ops.c \
	%D%/spectrum.c \
	%D%/window.c \
	$(NULL)
