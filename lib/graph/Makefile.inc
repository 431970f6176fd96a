lib_libcore_la_SOURCES += \
	%D%/builder-private.h \
	%D%/builder.c \
	%D%/builder.h \
	%D%/cut.c \
	%D%/cut.h \
	%D%/fold.c \
	%D%/graph.c \
	%D%/graph.h \
	%D%/implicit-cast.c \
	%D%/inline.c \
	%D%/later.c \
	%D%/later.h \
	%D%/node.c \
	%D%/op.h \
	%D%/pool.c \
	%D%/pool.h \
	%D%/state.c \
	%D%/uses.c \
	%D%/verify.c \
	$(NULL)
