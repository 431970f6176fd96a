# All of the daemon except main(), so that tests can link it.
noinst_LTLIBRARIES += daemon/libdaemon.la
daemon_libdaemon_la_LIBADD = $(UV_LIBS) $(CJSON_LIBS)
daemon_libdaemon_la_SOURCES = \
	%D%/board.h \
	%D%/budget.h \
	%D%/buffer.h \
	%D%/chain.h \
	%D%/config.h \
	%D%/connection.h \
	%D%/daemon.h \
	%D%/extension.h \
	%D%/extensions.c \
	%D%/file.h \
	%D%/handlers.h \
	%D%/inbox.h \
	%D%/inputs.h \
	%D%/job.h \
	%D%/labels.h \
	%D%/listener.h \
	%D%/loader.h \
	%D%/log.h \
	%D%/peer.h \
	%D%/plans.h \
	%D%/queue.h \
	%D%/registry.h \
	%D%/report.h \
	%D%/request.h \
	%D%/stats.h \
	%D%/version.h \
	%D%/workers.h \
	$(NULL)
