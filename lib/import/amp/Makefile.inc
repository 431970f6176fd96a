lib_libcore_la_SOURCES += \
	%D%/amp.c \
	%D%/amp.h \
	%D%/fields.c \
	%D%/fields.h \
	%D%/nam-activation.c \
	%D%/nam-wavenet.c \
	%D%/nam.c \
	%D%/nam.h \
	%D%/network.c \
	%D%/network.h \
	%D%/operators.c \
	%D%/operators.h \
	%D%/rtneural.c \
	%D%/rtneural.h \
	$(NULL)
