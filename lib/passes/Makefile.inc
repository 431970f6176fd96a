lib_libcore_la_SOURCES += \
	%D%/passes.c \
	%D%/passes.h \
	%D%/rewrite.c \
	%D%/rewrite.h \
	%D%/tune.c \
	$(NULL)
