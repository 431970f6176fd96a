lib_libcore_la_SOURCES += \
	%D%/rewrite.c \
	%D%/rewrite.h \
	$(NULL)
