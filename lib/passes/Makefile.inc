lib_libcore_la_SOURCES += \
	%D%/passes.c \
	%D%/passes.h \
	%D%/quantized-product.c \
	%D%/quantized-sink.c \
	%D%/quantized-table.c \
	%D%/quantized.c \
	%D%/quantized.h \
	%D%/rewrite.c \
	%D%/rewrite.h \
	%D%/tune.c \
	$(NULL)
