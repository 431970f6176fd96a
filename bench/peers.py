"""The runtimes that models come with, and OpenVINO: with default optimisations, called as cheaply as Python can."""

import sys
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, Protocol

import numpy as np
from cases import Case
from probe import Array

# OpenVINO's converter reports to its makers when it is imported. OpenVINO does without it if that fails.
sys.modules["openvino.tools.ovc"] = None  # type: ignore[assignment]

LONG_RUN_NS = 50_000_000  # beside this, warming the caches takes no time to speak of


class Runner(Protocol):
    @property
    def run(self) -> Callable[[], Any]: ...

    def outputs(self) -> list[Array]: ...


class OnnxRuntime:
    package = "onnxruntime"

    def __init__(self, path: Path, inputs: list[Array], method: str | None = None, threads: int = 1) -> None:
        import onnxruntime

        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads, options.inter_op_num_threads, options.log_severity_level = threads, 1, 3
        self._session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
        # Bound tensors keep numpy conversions out of the timed call.
        self._inputs, self._binding = inputs, self._session.io_binding()
        for port, array in zip(self._session.get_inputs(), inputs, strict=True):
            self._binding.bind_cpu_input(port.name, array)
        for port in self._session.get_outputs():
            self._binding.bind_output(port.name)
        self.run = partial(self._session.run_with_iobinding, self._binding)

    def outputs(self) -> list[Array]:
        return list(self._binding.copy_outputs_to_cpu())


class LiteRT:
    package = "ai_edge_litert.interpreter"

    def __init__(self, path: Path, inputs: list[Array], method: str | None = None, threads: int = 1) -> None:
        from ai_edge_litert.interpreter import Interpreter

        self._interpreter = interpreter = Interpreter(model_path=str(path), num_threads=threads)
        ports = interpreter.get_input_details()
        for port, array in zip(ports, inputs, strict=True):
            if tuple(port["shape"]) != array.shape:
                interpreter.resize_tensor_input(port["index"], array.shape)
        interpreter.allocate_tensors()
        for port, array in zip(ports, inputs, strict=True):
            interpreter.set_tensor(port["index"], array)
        self.run = interpreter.invoke

    def outputs(self) -> list[Array]:
        return [self._interpreter.get_tensor(port["index"]) for port in self._interpreter.get_output_details()]


class ExecuTorch:
    package = "executorch.extension.pybindings.portable_lib"

    def __init__(self, path: Path, inputs: list[Array], method: str | None = None, threads: int = 1) -> None:
        import torch
        from executorch.extension.pybindings import portable_lib

        portable_lib._unsafe_reset_threadpool(threads)
        weights = next((str(file) for file in path.parent.glob("*.ptd")), None)
        self._program = portable_lib._load_program(str(path), data_path=weights)
        self._method = self._program.load_method(method or "forward")
        self._inputs = [torch.from_numpy(array) for array in inputs]
        self._method.set_inputs(self._inputs)

    def run(self) -> None:
        # Its memory plan reuses the inputs' space, so each run needs them again.
        self._method.set_inputs(self._inputs)
        self._method.execute()

    def outputs(self) -> list[Array]:
        return [np.asarray(output) for output in self._method.get_outputs()]


class OpenVino:
    package = "openvino"

    def __init__(self, path: Path, inputs: list[Array], method: str | None = None, threads: int = 1) -> None:
        import openvino

        core = openvino.Core()
        model = core.read_model(path)
        model.reshape({k: list(array.shape) for k, array in enumerate(inputs)})  # it is faster on fixed shapes
        # Left alone, it computes in bfloat16 where the processor can, and moves its thread to a core of its choice.
        settings = {"INFERENCE_PRECISION_HINT": "f32", "INFERENCE_NUM_THREADS": threads, "ENABLE_CPU_PINNING": False}
        self._request = core.compile_model(model, "CPU", settings).create_infer_request()
        for tensor, array in zip(self._request.input_tensors, inputs, strict=True):
            tensor.data[...] = array
        # The binding itself, without the Python layer that converts inputs, and with outputs that are not copied.
        self.run = partial(openvino._pyopenvino.InferRequest.infer, self._request, {}, True, False)

    def outputs(self) -> list[Array]:
        return [np.array(tensor.data) for tensor in self._request.output_tensors]


PEERS: dict[str, type[OnnxRuntime | LiteRT | ExecuTorch]] = {
    ".onnx": OnnxRuntime,
    ".tflite": LiteRT,
    ".pte": ExecuTorch,
}


def try_openvino(case: Case, threads: int = 1) -> OpenVino | None:
    """After its first run; or None if it cannot run the case."""
    if case.path.suffix == ".pte":
        return None
    try:
        peer = OpenVino(case.path, case.arrays("in"), threads=threads)
        peer.run()
    except RuntimeError:
        return None
    return peer


def interleave(runs: list[Callable[[], Any]], seconds: float, n_rounds: int = 16) -> list[Array]:
    """Times each call in turn, in bursts that let it warm the caches. Returns each one's median by round, in µs."""
    medians = np.zeros((len(runs), n_rounds))
    clock, burst_ns = time.perf_counter_ns, int(seconds * 1e9 / n_rounds / len(runs))
    for round_ in range(n_rounds):
        for k, run in enumerate(runs):
            start = clock()
            run()
            first = clock() - start
            times = [first] if first > max(burst_ns, LONG_RUN_NS) else []
            end = 0 if times else clock() + burst_ns
            while not times or clock() < end:
                start = clock()
                run()
                times.append(clock() - start)
            medians[k, round_] = np.median(times) / 1000
    return list(medians)


def paired_ratio(over: Array, under: Array) -> float:
    """A shared machine's speed drifts by tens of percent, so only times from the same round are compared."""
    return float(np.median(over / under))
