if HAVE_LLHTTP
daemon_libdaemon_la_LIBADD += $(LLHTTP_LIBS)
daemon_libdaemon_la_SOURCES += \
	%D%/body.c \
	%D%/body.h \
	%D%/codec.h \
	%D%/connection.c \
	%D%/connection.h \
	%D%/decode.c \
	%D%/encode.c \
	%D%/exchange.c \
	%D%/exchange.h \
	%D%/guard.c \
	%D%/guard.h \
	%D%/infer.c \
	%D%/message.c \
	%D%/message.h \
	%D%/metadata.c \
	%D%/metrics.c \
	%D%/routes.c \
	%D%/routes.h \
	%D%/sequence.c \
	%D%/sequence.h \
	%D%/server.c \
	%D%/server.h \
	$(NULL)
endif
