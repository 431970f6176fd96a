# All of the daemon except main(), so that tests can link it.
noinst_LTLIBRARIES += daemon/libdaemon.la
daemon_libdaemon_la_LIBADD = $(UV_LIBS) $(CJSON_LIBS)
daemon_libdaemon_la_SOURCES = \
	%D%/base/blocks.c \
	%D%/base/blocks.h \
	%D%/base/budget.c \
	%D%/base/budget.h \
	%D%/base/inbox.c \
	%D%/base/inbox.h \
	%D%/base/json.c \
	%D%/base/json.h \
	%D%/base/list.h \
	%D%/base/log.c \
	%D%/base/log.h \
	%D%/base/loop.c \
	%D%/base/loop.h \
	%D%/base/tasks.c \
	%D%/base/tasks.h \
	%D%/base/thread.c \
	%D%/base/thread.h \
	%D%/base/ticker.c \
	%D%/base/ticker.h \
	%D%/config/config.c \
	%D%/config/config.h \
	%D%/daemon.c \
	%D%/daemon.h \
	%D%/front/endpoint.c \
	%D%/front/endpoint.h \
	%D%/front/listener.c \
	%D%/front/listener.h \
	%D%/front/report-models.c \
	%D%/front/report-stats.c \
	%D%/front/report.h \
	%D%/front/socket/connection-read.c \
	%D%/front/socket/connection-write.c \
	%D%/front/socket/connection.c \
	%D%/front/socket/connection.h \
	%D%/front/socket/handle-change.c \
	%D%/front/socket/handle-hold.c \
	%D%/front/socket/handle-infer.c \
	%D%/front/socket/handle-map.c \
	%D%/front/socket/handle-query.c \
	%D%/front/socket/handle-stream.c \
	%D%/front/socket/handlers.h \
	%D%/front/socket/request.c \
	%D%/front/socket/request.h \
	%D%/front/socket/server.c \
	%D%/front/socket/server.h \
	%D%/front/socket/tensors.c \
	%D%/front/socket/tensors.h \
	%D%/front/systemd.h \
	%D%/models/cached-plan.c \
	%D%/models/cached-plan.h \
	%D%/models/change-hold.c \
	%D%/models/change-items.c \
	%D%/models/change-private.h \
	%D%/models/change.c \
	%D%/models/change.h \
	%D%/models/file.c \
	%D%/models/file.h \
	%D%/models/inputs.c \
	%D%/models/inputs.h \
	%D%/models/models.c \
	%D%/models/models.h \
	%D%/models/plan-cache.c \
	%D%/models/plan-cache.h \
	%D%/models/plans.c \
	%D%/models/plans.h \
	%D%/models/registry.c \
	%D%/models/registry.h \
	%D%/models/resources.h \
	%D%/models/stats.c \
	%D%/models/stats.h \
	%D%/models/stream-shapes.c \
	%D%/models/stream-shapes.h \
	%D%/models/version.c \
	%D%/models/version.h \
	%D%/models/weights-cache.c \
	%D%/models/weights-cache.h \
	%D%/serve/buffer.c \
	%D%/serve/buffer.h \
	%D%/serve/decoding.c \
	%D%/serve/decoding.h \
	%D%/serve/job-copies.c \
	%D%/serve/job-copies.h \
	%D%/serve/job-run.c \
	%D%/serve/job-run.h \
	%D%/serve/job.c \
	%D%/serve/job.h \
	%D%/serve/mapping.c \
	%D%/serve/mapping.h \
	%D%/serve/memory-wait.c \
	%D%/serve/memory-wait.h \
	%D%/serve/peer.c \
	%D%/serve/peer.h \
	%D%/serve/runner.c \
	%D%/serve/runner.h \
	%D%/serve/service.c \
	%D%/serve/service.h \
	%D%/serve/stream-build.c \
	%D%/serve/stream-build.h \
	%D%/serve/stream.c \
	%D%/serve/stream.h \
	%D%/study/inspect.c \
	%D%/study/profile.c \
	%D%/study/stages.c \
	%D%/study/study.c \
	%D%/study/study.h \
	%D%/workers/cores.c \
	%D%/workers/cores.h \
	%D%/workers/dispatcher.c \
	%D%/workers/dispatcher.h \
	%D%/workers/execution.c \
	%D%/workers/execution.h \
	%D%/workers/fair-queue.c \
	%D%/workers/fair-queue.h \
	%D%/workers/filter.h \
	%D%/workers/queue.c \
	%D%/workers/queue.h \
	%D%/workers/realtime.c \
	%D%/workers/realtime.h \
	%D%/workers/relay.c \
	%D%/workers/relay.h \
	%D%/workers/rings.c \
	%D%/workers/rings.h \
	%D%/workers/sleeper.h \
	%D%/workers/worker.c \
	%D%/workers/worker.h \
	$(NULL)

if HAVE_SYSTEMD
daemon_libdaemon_la_SOURCES += %D%/front/systemd.c
daemon_libdaemon_la_LIBADD += $(SYSTEMD_LIBS)
endif

include daemon/front/http/Makefile.inc

bin_PROGRAMS += xnnd
xnnd_SOURCES = %D%/main.c
xnnd_LDADD = daemon/libdaemon.la proto/libproto.la lib/libcore.la lib/libbase.la $(XNNPACK_LIBS)
