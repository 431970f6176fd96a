noinst_PROGRAMS += examples/infer
examples_infer_CPPFLAGS = -I$(top_srcdir)/include
examples_infer_LDADD = client/libxnnd.la

noinst_PROGRAMS += examples/decoders/greedy
examples_decoders_greedy_CPPFLAGS = -I$(top_srcdir)/include
examples_decoders_greedy_LDADD = client/libxnnd.la

EXTRA_DIST += \
	%D%/cameras/xnnd-frigate.service \
	%D%/cameras/xnnd.json \
	%D%/cluster/Containerfile \
	%D%/cluster/haproxy.cfg \
	%D%/cluster/serving-runtime.yaml \
	%D%/cluster/xnnd.json \
	%D%/decoders/chat.py \
	%D%/decoders/transcribe.py \
	%D%/decoders/xnnd.json \
	%D%/denoise/denoise.py \
	%D%/denoise/xnnd.json \
	%D%/digits/digits.onnx \
	%D%/digits/labels.txt \
	%D%/digits/seven.png \
	%D%/digits/three.png \
	%D%/digits/train.py \
	%D%/digits/xnnd.json \
	%D%/pipelines/dtln.json \
	%D%/pipelines/gtcrn.json \
	%D%/pipelines/microphone.conf \
	%D%/pipelines/wake-word.json \
	%D%/voice/echo.py \
	%D%/voice/prepare.py \
	%D%/voice/voice.conf \
	%D%/voice/xnnd-wyoming.service \
	%D%/voice/xnnd.json \
	$(NULL)

noinst_PROGRAMS += examples/overdrive/in-process examples/overdrive/via-daemon
examples_overdrive_in_process_CPPFLAGS = -I$(top_srcdir)/include
examples_overdrive_in_process_LDADD = lib/engine/libxnnd-engine.la
examples_overdrive_via_daemon_CPPFLAGS = -I$(top_srcdir)/include
examples_overdrive_via_daemon_LDADD = client/libxnnd.la

EXTRA_DIST += \
	%D%/overdrive/overdrive.onnx \
	%D%/overdrive/strum.py \
	%D%/overdrive/train.py \
	%D%/overdrive/xnnd.json \
	$(NULL)
