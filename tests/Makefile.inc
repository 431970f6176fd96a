# A C suite is tests/FOLDER/test-NAME.c, which defines test_suite(). It links LDADD unless it says otherwise.
# A Python suite is a unittest file that drives the built programs; $XNND_BUILD says where they are.
LDADD = tests/libsupport.la lib/libcore.la lib/libbase.la $(XNNPACK_LIBS) $(CHECK_LIBS)
TEST_EXTENSIONS = .py
PY_LOG_COMPILER = $(PYTHON)
AM_TESTS_ENVIRONMENT = export XNND_BUILD='$(abs_top_builddir)' XNND_SOURCE='$(abs_top_srcdir)' \
	PYTHONPATH='$(abs_top_srcdir)/tests' CK_DEFAULT_TIMEOUT=120 PYTHONDONTWRITEBYTECODE=1 \
	CACHE_DIRECTORY='$(abs_top_builddir)/tests/cache';
clean-local:
	rm -rf tests/cache

EXTRA_DIST += $(python_suites)

c_suites =
python_suites =
include tests/client/Makefile.inc
include tests/daemon/Makefile.inc
include tests/engine/Makefile.inc
include tests/formats/Makefile.inc
include tests/ops/Makefile.inc
include tests/plugin/Makefile.inc
include tests/streams/Makefile.inc

# Preloaded into the daemon; -rpath makes libtool build it as a shared object.
check_LTLIBRARIES += tests/probe.la
tests_probe_la_SOURCES = tests/support/probe.c
tests_probe_la_LDFLAGS = -module -avoid-version -rpath /nowhere

tests_libsupport_la_SOURCES = \
	tests/support/any-model.c \
	tests/support/any-model.h \
	tests/support/graphs.c \
	tests/support/graphs.h \
	tests/support/main.c \
	tests/support/naive.c \
	tests/support/naive.h \
	tests/support/quantized.c \
	tests/support/quantized.h \
	tests/support/suite.h \
	$(NULL)

if HAVE_CHECK
check_LTLIBRARIES += tests/libsupport.la
check_PROGRAMS += $(c_suites)
TESTS += $(c_suites)
endif
if HAVE_PYTHON
TESTS += $(python_suites)
endif

EXTRA_DIST += \
	tests/support/__init__.py \
	tests/support/amp_models.py \
	tests/support/daemon.py \
	tests/support/decoder_models.py \
	tests/support/detectors.py \
	tests/support/examples.py \
	tests/support/long_work.py \
	tests/support/onnx_writer.py \
	tests/support/probe.py \
	tests/support/pte_cases.py \
	tests/support/records.py \
	tests/support/speech.py \
	tests/support/staged_models.py \
	tests/support/stream_models.py \
	tests/support/stream_wire.py \
	tests/support/tflite_writer.py \
	tests/support/traffic.py \
	tests/support/voice_models.py \
	tests/support/web.py \
	tests/support/wire.py \
	tests/support/wyoming_peer.py \
	$(NULL)

EXTRA_DIST += \
	tests/conformance/cameras.py \
	tests/conformance/check-cameras \
	tests/conformance/check-http \
	tests/conformance/check-pictures \
	tests/conformance/check-pipelines \
	tests/conformance/check-python-package \
	tests/conformance/check-pytorch \
	tests/conformance/check-wyoming \
	tests/conformance/http_tools.py \
	tests/conformance/pictures.py \
	tests/conformance/pipelines.py \
	tests/conformance/promise.py \
	tests/conformance/python_package.py \
	tests/conformance/pytorch/differential.py \
	tests/conformance/pytorch/pieces.py \
	tests/conformance/wyoming_assistant.py \
	tests/conformance/wyoming_protocol.py \
	$(NULL)

include tests/conformance/decoders/Makefile.inc
include tests/conformance/onnx/Makefile.inc
include tests/conformance/pte/Makefile.inc
EXTRA_DIST += tests/systemd/boot tests/systemd/checks

EXTRA_DIST += tests/emulated/boot.S tests/emulated/dot.c tests/emulated/floats.c tests/emulated/run

include tests/conformance/tflite/Makefile.inc
include tests/fuzz/Makefile.inc
include tests/realtime/Makefile.inc
