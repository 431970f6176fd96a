lib_libbase_la_SOURCES += \
	%D%/checked.h \
	%D%/checkpoint.h \
	%D%/clock.h \
	%D%/error.c \
	%D%/error.h \
	%D%/futex.h \
	%D%/half.h \
	%D%/hash.c \
	%D%/hash.h \
	%D%/index-types.h \
	%D%/macros.h \
	%D%/ptd.c \
	%D%/ptd.h \
	%D%/reader.h \
	%D%/region.c \
	%D%/region.h \
	%D%/tensor-json.c \
	%D%/tensor-json.h \
	%D%/tensor.c \
	%D%/tensor.h \
	%D%/text.c \
	%D%/text.h \
	%D%/unicode.c \
	%D%/unicode.h \
	$(NULL)
pkginclude_HEADERS += include/xnnd/tensor.h
