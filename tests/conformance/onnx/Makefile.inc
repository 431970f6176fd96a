EXTRA_DIST += \
	%D%/cases.py \
	%D%/cases.txt \
	%D%/differential.py \
	%D%/draft.py \
	%D%/layers.py \
	%D%/networks.py \
	%D%/nodes.py \
	%D%/serving.py \
	tests/conformance/check-onnx \
	tests/data/onnx/branch_on_data.onnx \
	tests/data/onnx/branches.onnx \
	tests/data/onnx/decoder.onnx \
	tests/data/onnx/einsum.onnx \
	tests/data/onnx/encoder.onnx \
	tests/data/onnx/functions.onnx \
	tests/data/onnx/fused.onnx \
	tests/data/onnx/integer_products.onnx \
	tests/data/onnx/loops.onnx \
	tests/data/onnx/narrow.onnx \
	tests/data/onnx/old_forms.onnx \
	tests/data/onnx/old_resize.onnx \
	tests/data/onnx/qlinear.onnx \
	tests/data/onnx/recurrent.onnx \
	tests/data/onnx/sampling.onnx \
	tests/data/onnx/sequences.onnx \
	$(NULL)
