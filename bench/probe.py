"""Runs xnnd's engine inside this process, through the library that probe.c builds."""

import ctypes as c
import os
import weakref
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np

TOP = Path(__file__).resolve().parent.parent
BUILD = Path(os.environ.get("XNND_BUILD", TOP / "build"))
DTYPES = ["", "float32", "float16", "bfloat16", "float64", "int8", "uint8", "int16", "uint16"]
DTYPES += ["int32", "uint32", "int64", "uint64", "bool"]
Array = np.ndarray[Any, Any]


class _Options(c.Structure):
    _fields_ = [
        ("path", c.c_char_p),
        ("method", c.c_char_p),
        ("threads", c.c_uint32),
        ("block", c.c_uint32),
        ("history", c.c_uint32),
    ]


class _Shape(c.Structure):
    _fields_ = [("rank", c.c_int), ("dims", c.c_int64 * 8)]


class _Tensor(c.Structure):
    _fields_ = [("dtype", c.c_int), ("shape", _Shape), ("data", c.c_void_p)]


class _Step(c.Structure):
    _fields_ = [("text", c.c_char_p), ("delegated", c.c_bool), ("n_nodes", c.c_uint32)]
    _fields_ += [("flops", c.c_uint64), ("bytes", c.c_uint64)]


@dataclass
class Step:
    text: str
    delegated: bool
    flops: int
    bytes: int


@cache
def library(build: Path = BUILD) -> c.CDLL:
    lib = c.CDLL(str(build / "bench/.libs/libprobe.so"))
    lib.probe_open.restype = c.c_void_p
    lib.probe_error.restype = c.c_char_p
    lib.probe_output.restype = c.c_bool
    lib.probe_step.restype = c.POINTER(_Step)
    lib.probe_scratch_bytes.restype = c.c_size_t
    lib.probe_peak_flops_per_ns.restype = lib.probe_peak_bytes_per_ns.restype = c.c_double
    return lib


def use_cache(folder: str) -> None:
    """For the rest of the process."""
    if library().probe_use_cache(os.fsencode(folder)):
        raise RuntimeError("the cache did not start")


class Engine:
    """One model, planned for these inputs. `run()` is one inference."""

    def __init__(
        self,
        path: Path,
        inputs: list[Array],
        method: str | None = None,
        threads: int = 1,
        block: int = 0,
        history: int = 0,
        build: Path = BUILD,
    ) -> None:
        self._lib = library(build)
        arrays = [np.asarray(x, order="C") for x in inputs]
        tensors = (_Tensor * len(arrays))(
            *(_Tensor(DTYPES.index(x.dtype.name), _Shape(x.ndim, x.shape), x.ctypes.data) for x in arrays)
        )
        options = _Options(bytes(path), method.encode() if method else None, threads, block, history)
        self._probe = c.c_void_p(self._lib.probe_open(c.byref(options), tensors, len(arrays)))
        # `run` holds the pointer, and may outlive this object.
        weakref.finalize(self._probe, self._lib.probe_close, c.c_void_p(self._probe.value))
        self._check()
        self.run = partial(self._lib.probe_run, self._probe, None)

    def _check(self) -> None:
        if message := self._lib.probe_error(self._probe):
            raise RuntimeError(message.decode())

    def outputs(self) -> list[Array]:
        self._check()
        arrays: list[Array] = []
        tensor = _Tensor()
        while self._lib.probe_output(self._probe, len(arrays), c.byref(tensor)):
            array = np.empty(tensor.shape.dims[: tensor.shape.rank], DTYPES[tensor.dtype])
            c.memmove(array.ctypes.data, tensor.data, array.nbytes)
            arrays.append(array)
        return arrays

    def scratch_bytes(self) -> int:
        return int(self._lib.probe_scratch_bytes(self._probe))

    def steps(self) -> list[Step]:
        steps: list[Step] = []
        while step := self._lib.probe_step(self._probe, len(steps)):
            steps.append(Step(step[0].text.decode(), step[0].delegated, step[0].flops, step[0].bytes))
        return steps

    def step_times_us(self, n_runs: int) -> Array:
        """Each step's shortest time."""
        times = np.zeros((n_runs, len(self.steps())), np.uint64)
        for row in times:
            self._lib.probe_run(self._probe, c.c_void_p(row.ctypes.data))
        return np.asarray(times.min(axis=0) / 1000)
