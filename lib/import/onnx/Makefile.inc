lib_libcore_la_SOURCES += \
	%D%/attribute.c \
	%D%/context.c \
	%D%/context.h \
	%D%/function.c \
	%D%/graph.c \
	%D%/message.c \
	%D%/metadata.c \
	%D%/node.c \
	%D%/onnx.c \
	%D%/onnx.h \
	%D%/operator.c \
	%D%/operator.h \
	%D%/ops/angle.c \
	%D%/ops/attend.c \
	%D%/ops/attend.h \
	%D%/ops/attention.c \
	%D%/ops/blockwise.c \
	%D%/ops/control.c \
	%D%/ops/conv.c \
	%D%/ops/counted.c \
	%D%/ops/einsum.c \
	%D%/ops/elementwise.c \
	%D%/ops/generator.c \
	%D%/ops/grid.c \
	%D%/ops/index.c \
	%D%/ops/loss.c \
	%D%/ops/matmul.c \
	%D%/ops/movement.c \
	%D%/ops/norm.c \
	%D%/ops/pool.c \
	%D%/ops/quantized.c \
	%D%/ops/random.c \
	%D%/ops/recurrent.c \
	%D%/ops/reduce.c \
	%D%/ops/resize.c \
	%D%/ops/sequence.c \
	%D%/ops/shape.c \
	%D%/ops/shared.h \
	%D%/ops/signal.c \
	%D%/scope.c \
	%D%/tensor.c \
	%D%/types.c \
	%D%/types.h \
	$(NULL)

onnx_schema = %D%/schema.pb-c.c %D%/schema.pb-c.h
nodist_lib_libcore_la_SOURCES += $(onnx_schema)
BUILT_SOURCES += $(onnx_schema)
CLEANFILES += $(onnx_schema)
EXTRA_DIST += %D%/schema.proto

%D%/schema.pb-c.h: %D%/schema.proto
	$(AM_V_GEN)$(PROTOC_C) --proto_path=$(top_srcdir) --c_out=$(top_builddir) $(top_srcdir)/%D%/schema.proto
%D%/schema.pb-c.c: %D%/schema.pb-c.h
	@test -f $@ || { rm -f %D%/schema.pb-c.h && $(MAKE) $(AM_MAKEFLAGS) %D%/schema.pb-c.h; }

# BUILT_SOURCES does not cover a single target, as in "make xnnd".
$(lib_libcore_la_OBJECTS): | %D%/schema.pb-c.h
