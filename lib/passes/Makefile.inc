lib_libcore_la_SOURCES += \
	%D%/attention.c \
	%D%/finish.c \
	%D%/fuse.c \
	%D%/guards.c \
	%D%/guards.h \
	%D%/idioms.c \
	%D%/incremental.c \
	%D%/layout.c \
	%D%/match.h \
	%D%/merge.c \
	%D%/passes.c \
	%D%/passes.h \
	%D%/pieces.c \
	%D%/planar.c \
	%D%/quantized-product.c \
	%D%/quantized-sink.c \
	%D%/quantized-table.c \
	%D%/quantized.c \
	%D%/quantized.h \
	%D%/rewrite.c \
	%D%/rewrite.h \
	%D%/tidy.c \
	%D%/timing.c \
	%D%/timing.h \
	%D%/tune.c \
	$(NULL)
