lib_libcore_la_SOURCES += \
	%D%/rewrite.h \
	$(NULL)
