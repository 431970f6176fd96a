dist_man_MANS += %D%/man/xnnctl.1 %D%/man/xnnd.8 %D%/man/xnnd.json.5
if HAVE_JACK
dist_man_MANS += %D%/man/xnnd-jack.1
endif

dist_doc_DATA += %D%/amplifiers.md
dist_doc_DATA += %D%/architecture.md
dist_doc_DATA += %D%/c-library.md
dist_doc_DATA += %D%/cameras.md
dist_doc_DATA += %D%/cache.md
dist_doc_DATA += %D%/commands.md
dist_doc_DATA += %D%/config.md
dist_doc_DATA += %D%/decoders.md
dist_doc_DATA += %D%/engine-library.md
dist_doc_DATA += %D%/home-assistant.md
dist_doc_DATA += %D%/http.md
dist_doc_DATA += %D%/json.md
dist_doc_DATA += %D%/limits.md
dist_doc_DATA += %D%/microphone.md
dist_doc_DATA += %D%/onnx.md
dist_doc_DATA += %D%/onnxruntime.md
dist_doc_DATA += %D%/operators.md
dist_doc_DATA += %D%/performance.md %D%/performance.svg
dist_doc_DATA += %D%/pictures.md
dist_doc_DATA += %D%/pipelines.md
dist_doc_DATA += %D%/plugin.md
dist_doc_DATA += %D%/policies.md
dist_doc_DATA += %D%/protocol.md
dist_doc_DATA += %D%/pte.md
dist_doc_DATA += %D%/python.md
dist_doc_DATA += %D%/quantisation.md
dist_doc_DATA += %D%/random.md
dist_doc_DATA += %D%/service.md
dist_doc_DATA += %D%/stages.md
dist_doc_DATA += %D%/stream-memory.md
dist_doc_DATA += %D%/streams.md
dist_doc_DATA += %D%/testing.md
dist_doc_DATA += %D%/tflite.md
