lib_libcore_la_SOURCES += \
	%D%/compact-pack.c \
	%D%/compact.c \
	%D%/compact.h \
	%D%/conv.c \
	%D%/depthwise.c \
	%D%/gemm-cost.c \
	%D%/gemm.c \
	%D%/matmul.c \
	%D%/pack.c \
	%D%/packed.h \
	%D%/planar.c \
	%D%/planar.h \
	%D%/qconv-depthwise.c \
	%D%/qconv-gemm.c \
	%D%/qconv-packed.c \
	%D%/qconv-panels.c \
	%D%/qconv-panels.h \
	%D%/qconv-winograd.c \
	%D%/qconv.c \
	%D%/qconv.h \
	%D%/recurrent.c \
	%D%/tune.c \
	%D%/tune.h \
	%D%/winograd.c \
	$(NULL)
