# All of the daemon except main(), so that tests can link it.
noinst_LTLIBRARIES += daemon/libdaemon.la
daemon_libdaemon_la_LIBADD = $(UV_LIBS) $(CJSON_LIBS)
daemon_libdaemon_la_SOURCES = \
	%D%/board.c \
	%D%/board.h \
	%D%/budget.c \
	%D%/budget.h \
	%D%/buffer.c \
	%D%/buffer.h \
	%D%/chain.h \
	%D%/change-items.c \
	%D%/change-private.h \
	%D%/change.c \
	%D%/change.h \
	%D%/config-keys.c \
	%D%/config-keys.h \
	%D%/config-model.c \
	%D%/config-text.c \
	%D%/config-text.h \
	%D%/config.c \
	%D%/config.h \
	%D%/connection-read.c \
	%D%/connection-write.c \
	%D%/connection.c \
	%D%/connection.h \
	%D%/cores.c \
	%D%/cores.h \
	%D%/daemon.c \
	%D%/daemon.h \
	%D%/extension.h \
	%D%/extensions.c \
	%D%/file.c \
	%D%/file.h \
	%D%/handle-change.c \
	%D%/handle-infer.c \
	%D%/handle-query.c \
	%D%/handlers.h \
	%D%/inbox.c \
	%D%/inbox.h \
	%D%/inputs.c \
	%D%/inputs.h \
	%D%/inspect.c \
	%D%/job.c \
	%D%/job.h \
	%D%/json.h \
	%D%/labels.c \
	%D%/labels.h \
	%D%/listener.c \
	%D%/listener.h \
	%D%/loader.c \
	%D%/loader.h \
	%D%/log.c \
	%D%/log.h \
	%D%/peer.c \
	%D%/peer.h \
	%D%/plans.c \
	%D%/plans.h \
	%D%/profile.c \
	%D%/queue.c \
	%D%/queue.h \
	%D%/realtime.c \
	%D%/realtime.h \
	%D%/registry.c \
	%D%/registry.h \
	%D%/report-models.c \
	%D%/report-stats.c \
	%D%/report.h \
	%D%/request.c \
	%D%/request.h \
	%D%/stats.c \
	%D%/stats.h \
	%D%/stream-host.c \
	%D%/stream-host.h \
	%D%/stream-model.c \
	%D%/stream-model.h \
	%D%/stream-open.c \
	%D%/stream-relay.c \
	%D%/stream-relay.h \
	%D%/stream-report.c \
	%D%/stream-runner.c \
	%D%/stream-runner.h \
	%D%/stream-turns.c \
	%D%/stream.c \
	%D%/stream.h \
	%D%/study.c \
	%D%/study.h \
	%D%/systemd.h \
	%D%/text.c \
	%D%/text.h \
	%D%/version.c \
	%D%/version.h \
	%D%/workers.c \
	%D%/workers.h \
	$(NULL)

if HAVE_SYSTEMD
daemon_libdaemon_la_SOURCES += %D%/systemd.c
daemon_libdaemon_la_LIBADD += $(SYSTEMD_LIBS)
endif

include daemon/http/Makefile.inc

bin_PROGRAMS += xnnd
xnnd_SOURCES = %D%/main.c
xnnd_LDADD = daemon/libdaemon.la proto/libproto.la lib/libcore.la lib/libbase.la $(XNNPACK_LIBS)
