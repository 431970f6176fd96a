"""Takes the place of `onnxruntime` in this process.

An installed ONNX Runtime is not loaded, which would cost each program its time and memory. Its subpackages, such as
`onnxruntime.quantization`, can still be imported, and their sessions run in the daemon too.
"""

import os
import sys
from collections.abc import Callable, Iterator, Mapping
from functools import cache
from importlib.machinery import ModuleSpec, PathFinder
from importlib.util import module_from_spec
from pathlib import Path
from types import ModuleType
from typing import Any

from . import _api, _errors
from ._session import InferenceSession

SHADOW = os.path.join(os.path.dirname(os.path.abspath(__file__)), "shadow")
SESSIONS = "onnxruntime.capi.onnxruntime_inference_collection"
VERSION = "1.32.0"  # whose interface this follows
API = {name: getattr(_api, name) for name in _api.__all__}
# Once the real package is loaded, its options and their enumerations go together, and our sessions take them.
KEPT = ("SessionOptions", "ExecutionMode", "ExecutionOrder", "GraphOptimizationLevel")


def add_module(name: str, members: Mapping[str, Any], folders: list[str] | None = None) -> ModuleType:
    """With `folders`, it is a package whose other modules are found there."""
    module = sys.modules[name] = ModuleType(name)
    module.__spec__ = ModuleSpec(name, None, is_package=folders is not None)
    if folders is not None:
        module.__path__ = module.__spec__.submodule_search_locations = folders
    vars(module).update(members)
    if parent := name.rpartition(".")[0]:
        setattr(sys.modules[parent], name.rpartition(".")[2], module)
    return module


def refuse(name: str) -> Any:
    raise AttributeError(f"xnnd's stand-in for onnxruntime has no attribute '{name}'")


def borrow_from_extension(folders: list[str]) -> Callable[[str], Any]:
    """The quantisers call helpers in ONNX Runtime's extension module, so that is loaded when one is asked for."""

    @cache
    def load() -> ModuleType | None:
        ours, spec = sys.modules[_errors.MODULE], PathFinder.find_spec(_errors.MODULE, folders)
        if not spec or not spec.loader:
            return None
        try:
            del sys.modules[_errors.MODULE]
            module = module_from_spec(spec)
            spec.loader.exec_module(module)
        finally:
            sys.modules[_errors.MODULE] = ours
        return module

    def find(name: str) -> Any:
        return refuse(name) if name.startswith("__") or not load() else getattr(load(), name)

    return find


class MetadataFinder:
    """Answers programs that ask importlib.metadata whether onnxruntime is installed, when it is not."""

    def find_spec(self, *_: object, **__: object) -> None:
        """It has no modules."""

    def find_distributions(self, context: Any = None) -> Iterator[Any]:
        if getattr(context, "name", None) != "onnxruntime":
            return
        from importlib.metadata import Distribution

        class StandIn(Distribution):
            def read_text(self, filename: str) -> str | None:
                return f"Name: onnxruntime\nVersion: {VERSION}\n" if filename == "METADATA" else None

            def locate_file(self, path: Any) -> Any:
                return Path(SHADOW, path)

        yield StandIn()


def installed_version(folder: str) -> str:
    """From the name of its metadata's folder. importlib.metadata would take longer to import than all of this."""
    for name in os.listdir(os.path.dirname(folder)):
        package, _, version = name.removesuffix(".dist-info").partition("-")
        if name.endswith(".dist-info") and package in ("onnxruntime", "onnxruntime_gpu", "onnxruntime_openvino"):
            return version
    return VERSION


def add_package() -> None:
    real = PathFinder.find_spec("onnxruntime", [folder for folder in sys.path if folder != SHADOW])
    folders = list(real.submodule_search_locations or ()) if real and real.origin else []
    version = installed_version(folders[0]) if folders else VERSION
    extras = {
        "__version__": version,
        "__file__": real.origin if real and folders else os.path.join(SHADOW, "onnxruntime.py"),
        "__getattr__": refuse,
        "get_version_string": lambda: version,
    }
    add_module("onnxruntime", API | extras, folders)
    capi = [os.path.join(folder, "capi") for folder in folders]
    add_module("onnxruntime.capi", {}, capi)
    add_module(SESSIONS, API)
    native = API | _errors.CLASSES | {"__getattr__": borrow_from_extension(capi)}
    add_module(_errors.MODULE, native)
    add_module("onnxruntime.capi._pybind_state", native)
    if not folders:
        sys.meta_path.append(MetadataFinder())


def adopt(real: Any) -> type:
    """A class that is both, and that the real one makes from now on: modules imported earlier may still use that."""

    def new(cls: type, *_: object, **__: object) -> object:
        if cls is not real and not issubclass(cls, InferenceSession):
            message = f"{cls.__name__} extends ONNX Runtime's class: call install() before it is defined"
            raise _errors.error("Fail", message)
        return object.__new__(both if cls is real else cls)

    both = type("InferenceSession", (InferenceSession, real), {})
    real.__new__ = new
    return both


def install() -> None:
    """From now on, `onnxruntime.InferenceSession` runs its models in the daemon, also in multiprocessing's children."""
    if SHADOW not in sys.path:
        # Programs find their own folder in sys.path[0], so that stays first unless ONNX Runtime is there.
        sys.path.insert(0 if PathFinder.find_spec("onnxruntime", sys.path[:1]) else 1, SHADOW)
    real = getattr(sys.modules.get("onnxruntime"), "InferenceSession", None)
    if real is None:
        add_package()
    elif not issubclass(real, InferenceSession):
        members = API | {"InferenceSession": adopt(real)}
        vars(sys.modules["onnxruntime"]).update({name: members[name] for name in members if name not in KEPT})
        for name in ("InferenceSession", "IOBinding", "OrtValue"):
            setattr(sys.modules[SESSIONS], name, members[name])
