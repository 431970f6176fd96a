lib_libcore_la_SOURCES += \
	%D%/instance.h \
	%D%/model.h \
	%D%/plan.h \
	%D%/source.h \
	%D%/state.h \
	%D%/threads.h \
	%D%/workspace.h \
	$(NULL)
