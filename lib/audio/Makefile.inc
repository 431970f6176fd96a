lib_libbase_la_LIBADD += $(SPEEXDSP_LIBS)
lib_libbase_la_SOURCES += \
	%D%/converter.c \
	%D%/converter.h \
	%D%/resampler.c \
	%D%/resampler.h \
	%D%/signal.c \
	%D%/signal.h \
	$(NULL)
