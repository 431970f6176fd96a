lib_libcore_la_SOURCES += \
	%D%/area.c \
	%D%/area.h \
	%D%/cache.c \
	%D%/cache.h \
	%D%/contents.c \
	%D%/contents.h \
	%D%/entry.c \
	%D%/entry.h \
	%D%/folder.c \
	%D%/folder.h \
	%D%/identity.c \
	%D%/identity.h \
	%D%/lease.c \
	%D%/lease.h \
	%D%/memo.c \
	%D%/memo.h \
	%D%/stamp.c \
	%D%/stamp.h \
	%D%/store-private.h \
	%D%/store.c \
	%D%/store.h \
	$(NULL)
