"""Decoders in other runtimes, on one thread. Each is fed tokens, and gives the logits that follow the last."""

import ctypes
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
CONTEXT = 1024


class Decoder(Protocol):
    def reset(self) -> None: ...

    def feed(self, ids: Sequence[int], **others: Array) -> Array: ...


def onnx_session(path: Path) -> Any:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.inter_op_num_threads, options.log_severity_level = 1, 1, 3
    return onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])


class OnnxRuntime:
    """The cache stays in the runtime's own tensors. Where the file allows, it is written in place, as genai does."""

    def __init__(self, path: Path, head_size: int = 64) -> None:
        self._session = onnx_session(path)
        self._inputs = {port.name: port for port in self._session.get_inputs()}
        self._head_size = head_size  # for files that leave it open
        self._in_place = path.with_name("genai_config.json").exists()
        self._presents = {name.replace("past_key_values", "present"): name for name in self._inputs if "past" in name}
        self.reset()

    def reset(self) -> None:
        from onnxruntime import OrtValue

        self._length, self._kept = 0, {}
        for name in self._presents.values():
            _, heads, _, size = self._inputs[name].shape
            shape = (1, heads, CONTEXT * self._in_place, size if isinstance(size, int) else self._head_size)
            self._kept[name] = OrtValue.ortvalue_from_numpy(np.zeros(shape, "float32"))
        self._others: dict[str, Array] = {}
        self._binding = self._session.io_binding()
        for present, past in self._presents.items() if self._in_place else ():
            self._binding.bind_ortvalue_input(past, self._kept[past])
            self._binding.bind_ortvalue_output(present, self._kept[past])

    def feed(self, ids: Sequence[int], **others: Array) -> Array:
        start, binding = self._length, self._binding
        self._length += len(ids)
        self._others |= others
        supplied = self._others | {
            "input_ids": np.array([ids]),
            "attention_mask": np.ones((1, self._length), "int64"),
            "position_ids": np.arange(start, self._length)[None],
            "use_cache_branch": np.array([start > 0]),
        }
        for name in supplied.keys() & self._inputs.keys():
            binding.bind_cpu_input(name, supplied[name])
        fresh = [] if self._in_place else [name for name in self._presents if not start or ".encoder." not in name]
        if not self._in_place:
            binding.clear_binding_outputs()
            for name, value in self._kept.items():
                binding.bind_ortvalue_input(name, value)
        for name in [*fresh, "logits"]:
            binding.bind_output(name)
        self._session.run_with_iobinding(binding)
        outputs = binding.get_outputs()
        for name, value in zip(fresh, outputs, strict=False):
            self._kept[self._presents[name]] = value
        return np.array(outputs[-1].numpy()[0, -1])


class LlamaCpp:
    """Through its C interface, with its default settings, and logits only for the last token."""

    def __init__(self, path: Path) -> None:
        import llama_cpp

        self._api = llama_cpp
        self._quiet = llama_cpp.llama_log_callback(lambda *_: None)
        llama_cpp.llama_log_set(self._quiet, None)
        llama_cpp.llama_backend_init()
        model = llama_cpp.llama_model_load_from_file(bytes(path), llama_cpp.llama_model_default_params())
        params = llama_cpp.llama_context_default_params()
        params.n_ctx, params.n_threads, params.n_threads_batch = CONTEXT, 1, 1
        self._context = llama_cpp.llama_init_from_model(model, params)
        self._vocabulary = llama_cpp.llama_vocab_n_tokens(llama_cpp.llama_model_get_vocab(model))

    def reset(self) -> None:
        self._api.llama_memory_clear(self._api.llama_get_memory(self._context), False)

    def feed(self, ids: Sequence[int], **others: Array) -> Array:
        tokens = (ctypes.c_int32 * len(ids))(*ids)
        if self._api.llama_decode(self._context, self._api.llama_batch_get_one(tokens, len(ids))):
            raise RuntimeError("llama.cpp failed to decode")
        return np.ctypeslib.as_array(self._api.llama_get_logits_ith(self._context, -1), (self._vocabulary,)).copy()


class ExecuTorch:
    def __init__(self, path: Path) -> None:
        import executorch.kernels.quantized  # noqa: F401 (registers operators)
        import torch
        from executorch.extension.pybindings import portable_lib

        __import__("executorch.extension.llm.custom_ops.custom_ops")  # which needs portable_lib first
        portable_lib._unsafe_reset_threadpool(1)
        self._tensor = torch.tensor
        self._program = portable_lib._load_program(str(path))
        self._method = self._program.load_method("forward")
        self.reset()

    def reset(self) -> None:
        self._length = 0

    def feed(self, ids: Sequence[int], **others: Array) -> Array:
        for token in ids:
            inputs = [self._tensor([[token]]), self._tensor([self._length])]
            self._length += 1
            self._method.set_inputs(inputs)
            self._method.execute()
        return np.array(self._method.get_outputs()[0]).ravel()
