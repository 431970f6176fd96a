lib_libcore_la_SOURCES += \
	%D%/composite.c \
	%D%/composite.h \
	%D%/control.c \
	%D%/control.h \
	%D%/file-settings.h \
	%D%/flatbuffer.c \
	%D%/flatbuffer.h \
	%D%/import.c \
	%D%/import.h \
	%D%/importers.c \
	$(NULL)

include lib/import/amp/Makefile.inc
include lib/import/onnx/Makefile.inc
include lib/import/pte/Makefile.inc
include lib/import/tflite/Makefile.inc
