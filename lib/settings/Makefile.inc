lib_libcore_la_SOURCES += \
	%D%/json.c \
	%D%/json.h \
	%D%/keys.c \
	%D%/keys.h \
	%D%/labels.c \
	%D%/labels.h \
	%D%/model.c \
	%D%/model.h \
	%D%/options.c \
	%D%/options.h \
	%D%/pipeline.c \
	%D%/shapes.c \
	%D%/sharing.c \
	$(NULL)
