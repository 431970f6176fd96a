lib_libcore_la_SOURCES += \
	%D%/builder.h \
	%D%/graph.h \
	%D%/op.h \
	%D%/pool.h \
	$(NULL)
