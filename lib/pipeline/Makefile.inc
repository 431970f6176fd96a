lib_libcore_la_SOURCES += \
	%D%/arithmetic.c \
	%D%/blocks.c \
	%D%/boxes-heads.c \
	%D%/boxes-layouts.c \
	%D%/boxes-pick.c \
	%D%/boxes.c \
	%D%/boxes.h \
	%D%/mel.c \
	%D%/op.h \
	%D%/ops.c \
	%D%/spectrum.c \
	%D%/window.c \
	$(NULL)
