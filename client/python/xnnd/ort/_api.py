"""What the module `onnxruntime` has at its top level."""

import warnings

from ._file import ModelMetadata, NodeArg
from ._options import (
    AllocatorSettings,
    ExecutionMode,
    ExecutionOrder,
    GraphOptimizationLevel,
    OrtAllocatorType,
    OrtMemType,
    RunOptions,
    SessionOptions,
)
from ._session import PROVIDER, InferenceSession
from ._values import IOBinding, OrtValue

__all__ = [
    "ExecutionMode",
    "ExecutionOrder",
    "GraphOptimizationLevel",
    "IOBinding",
    "InferenceSession",
    "ModelMetadata",
    "NodeArg",
    "OrtAllocatorType",
    "OrtArenaCfg",
    "OrtMemType",
    "OrtMemoryInfo",
    "OrtValue",
    "RunOptions",
    "SessionIOBinding",
    "SessionOptions",
    "create_and_register_allocator",
    "disable_telemetry_events",
    "enable_telemetry_events",
    "get_all_providers",
    "get_available_providers",
    "get_build_info",
    "get_device",
    "get_ep_devices",
    "preload_dlls",
    "set_default_logger_severity",
    "set_default_logger_verbosity",
    "set_global_thread_pool_sizes",
    "set_seed",
]


def get_available_providers() -> list[str]:
    return [PROVIDER]


def get_device() -> str:
    return "CPU"


def get_ep_devices() -> list[object]:
    """There is no device to choose."""
    return []


def get_build_info() -> str:
    return "xnnd's stand-in for ONNX Runtime"


def set_seed(seed: int) -> None:
    warnings.warn(f"xnnd draws fresh random numbers for each run, so the seed {seed} has no effect", stacklevel=2)


def ignore(*_: object, **__: object) -> None:
    """For what concerns ONNX Runtime's own log, libraries, arenas or threads, of which this process has none."""


OrtArenaCfg = OrtMemoryInfo = AllocatorSettings
SessionIOBinding = IOBinding
get_all_providers = get_available_providers
create_and_register_allocator = disable_telemetry_events = enable_telemetry_events = preload_dlls = ignore
set_default_logger_severity = set_default_logger_verbosity = set_global_thread_pool_sizes = ignore
