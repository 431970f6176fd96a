# libxnnd's code. Our own programs link it statically, so that they run in place.
noinst_LTLIBRARIES += client/libclient.la
client_libclient_la_LIBADD = proto/libproto.la
client_libclient_la_SOURCES = \
	%D%/companions.c \
	%D%/companions.h \
	%D%/connection.c \
	%D%/connection.h \
	%D%/decoder-stream.c \
	%D%/dial.c \
	%D%/dial.h \
	%D%/mapping.c \
	%D%/mapping.h \
	%D%/requests.c \
	%D%/result.c \
	%D%/result.h \
	%D%/signal.c \
	%D%/signal.h \
	%D%/stream-blocks.c \
	%D%/stream-process.c \
	%D%/stream.c \
	%D%/stream.h \
	$(NULL)

# It takes just the parts of lib/ that need nothing beyond libc.
lib_LTLIBRARIES += client/libxnnd.la
client_libxnnd_la_SOURCES = lib/audio/signal.c lib/base/error.c lib/base/ptd.c lib/base/tensor.c
client_libxnnd_la_LIBADD = client/libclient.la
client_libxnnd_la_LDFLAGS = -version-info 0:0:0 -Wl,--no-undefined -Wl,-z,now \
	-Wl,--version-script=$(srcdir)/client/libxnnd.sym
EXTRA_client_libxnnd_la_DEPENDENCIES = client/libxnnd.sym
EXTRA_DIST += client/libxnnd.sym
pkgconfig_DATA += client/libxnnd.pc
pkginclude_HEADERS += include/xnnd/client.h include/xnnd/decoder.h include/xnnd/stream.h

# The code of xnnctl, part of which xnnd-jack uses too.
AM_CPPFLAGS += $(STB_CFLAGS:-I%=-isystem %) $(SNDFILE_CFLAGS) $(JACK_CFLAGS)
noinst_LTLIBRARIES += client/libcli.la
client_libcli_la_LIBADD = client/libclient.la $(CJSON_LIBS) $(STB_LIBS) $(SNDFILE_LIBS)
client_libcli_la_SOURCES = \
	%D%/cli/array.c \
	%D%/cli/array.h \
	%D%/cli/bench.c \
	%D%/cli/boxes.c \
	%D%/cli/boxes.h \
	%D%/cli/caller.c \
	%D%/cli/caller.h \
	%D%/cli/cli.c \
	%D%/cli/cli.h \
	%D%/cli/command-line.c \
	%D%/cli/commands.h \
	%D%/cli/container.c \
	%D%/cli/container.h \
	%D%/cli/draw.c \
	%D%/cli/draw.h \
	%D%/cli/feed.c \
	%D%/cli/feed.h \
	%D%/cli/file.c \
	%D%/cli/file.h \
	%D%/cli/fit.c \
	%D%/cli/infer.c \
	%D%/cli/inputs.c \
	%D%/cli/inputs.h \
	%D%/cli/json.c \
	%D%/cli/json.h \
	%D%/cli/knobs.c \
	%D%/cli/knobs.h \
	%D%/cli/manage.c \
	%D%/cli/npy.c \
	%D%/cli/npy.h \
	%D%/cli/parse.c \
	%D%/cli/picture.c \
	%D%/cli/picture.h \
	%D%/cli/pixels.c \
	%D%/cli/pixels.h \
	%D%/cli/ranking.c \
	%D%/cli/ranking.h \
	%D%/cli/resample.c \
	%D%/cli/resample.h \
	%D%/cli/results.c \
	%D%/cli/results.h \
	%D%/cli/show.c \
	%D%/cli/sound.c \
	%D%/cli/sound.h \
	%D%/cli/stream.c \
	%D%/cli/table.c \
	%D%/cli/table.h \
	%D%/cli/top.c \
	%D%/cli/wav.c \
	%D%/cli/wav.h \
	$(NULL)

bin_PROGRAMS += xnnctl
xnnctl_SOURCES = client/cli/main.c
xnnctl_LDADD = client/libcli.la lib/libbase.la

completiondir = $(datadir)/bash-completion/completions
dist_completion_DATA = %D%/completion/xnnctl %D%/completion/xnnd

EXTRA_DIST += \
	%D%/python/pyproject.toml \
	%D%/python/xnnd/__init__.py \
	%D%/python/xnnd/_client.py \
	%D%/python/xnnd/_connection.py \
	%D%/python/xnnd/_errors.py \
	%D%/python/xnnd/_mapping.py \
	%D%/python/xnnd/_wire.py \
	%D%/python/xnnd/frigate/__init__.py \
	%D%/python/xnnd/frigate/__main__.py \
	%D%/python/xnnd/frigate/_detector.py \
	%D%/python/xnnd/frigate/_server.py \
	%D%/python/xnnd/ort/__init__.py \
	%D%/python/xnnd/ort/__main__.py \
	%D%/python/xnnd/ort/_api.py \
	%D%/python/xnnd/ort/_errors.py \
	%D%/python/xnnd/ort/_file.py \
	%D%/python/xnnd/ort/_install.py \
	%D%/python/xnnd/ort/_model.py \
	%D%/python/xnnd/ort/_options.py \
	%D%/python/xnnd/ort/_session.py \
	%D%/python/xnnd/ort/_values.py \
	%D%/python/xnnd/ort/shadow/__init__.py \
	%D%/python/xnnd/ort/shadow/onnxruntime.py \
	%D%/python/xnnd/py.typed \
	$(NULL)

EXTRA_DIST += \
	%D%/python/xnnd/wyoming/__init__.py \
	%D%/python/xnnd/wyoming/__main__.py \
	%D%/python/xnnd/wyoming/_catalogue.py \
	%D%/python/xnnd/wyoming/_espeak.py \
	%D%/python/xnnd/wyoming/_framing.py \
	%D%/python/xnnd/wyoming/_hearing.py \
	%D%/python/xnnd/wyoming/_mel.py \
	%D%/python/xnnd/wyoming/_piper.py \
	%D%/python/xnnd/wyoming/_server.py \
	%D%/python/xnnd/wyoming/_sound.py \
	%D%/python/xnnd/wyoming/_speaking.py \
	%D%/python/xnnd/wyoming/_tokens.py \
	%D%/python/xnnd/wyoming/_vocabulary.py \
	%D%/python/xnnd/wyoming/_wake.py \
	%D%/python/xnnd/wyoming/_whisper.py \
	$(NULL)

if HAVE_JACK
bin_PROGRAMS += xnnd-jack
xnnd_jack_SOURCES = %D%/jack/jack.c
xnnd_jack_LDADD = client/libcli.la lib/libbase.la $(JACK_LIBS)
xnnd_jack_LDFLAGS = $(AM_LDFLAGS) -Wl,--as-needed -Wl,-z,now
endif
