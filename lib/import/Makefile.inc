lib_libcore_la_SOURCES += \
	%D%/import.h \
	$(NULL)
