# It leaves lib/libbase.la to whoever links it.
noinst_LTLIBRARIES += proto/libproto.la
proto_libproto_la_SOURCES = \
	%D%/decode.c \
	%D%/encode.c \
	%D%/frame.h \
	%D%/memory.c \
	%D%/memory.h \
	%D%/ring.c \
	%D%/ring.h \
	%D%/socket.c \
	%D%/socket.h \
	%D%/status.c \
	%D%/status.h \
	$(NULL)
