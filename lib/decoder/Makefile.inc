lib_libcore_la_SOURCES += \
	%D%/cache-site.c \
	%D%/cache-site.h \
	%D%/causal-mask.c \
	%D%/causal-mask.h \
	%D%/decoder-private.h \
	%D%/decoder.c \
	%D%/decoder.h \
	%D%/general.c \
	%D%/in-place.c \
	%D%/plans.c \
	%D%/plans.h \
	%D%/ports.c \
	%D%/positions.c \
	%D%/positions.h \
	%D%/recognise.c \
	%D%/recognise.h \
	%D%/sample.c \
	%D%/sample.h \
	%D%/sequence-private.h \
	%D%/sequence.c \
	%D%/sequence.h \
	%D%/trial.c \
	%D%/trial.h \
	$(NULL)
