"""ONNX Runtime's exceptions. Each is an `xnnd.Error` too."""

import sys
from functools import cache
from typing import Any

from .. import _errors

MODULE = "onnxruntime.capi.onnxruntime_pybind11_state"


class OrtError(_errors.Error):
    def __reduce__(self) -> tuple[Any, ...]:
        return error, (type(self).__name__, *self.args)


NAMES = """Fail InvalidArgument NoSuchFile NoModel EngineError RuntimeException InvalidProtobuf ModelLoaded
NotImplemented InvalidGraph EPFail ModelLoadCanceled ModelRequiresCompilation NotFound DeviceReset""".split()
CLASSES: dict[str, type[OrtError]] = {name: type(name, (OrtError,), {"__module__": MODULE}) for name in NAMES}


@cache
def join(name: str, theirs: Any) -> type[OrtError]:
    ours = CLASSES[name]
    return ours if theirs in (ours, None) else type(name, (ours, theirs), {"__module__": MODULE})


def error(name: str, message: str) -> OrtError:
    """A program that has imported the class of that name from the real package catches this one too."""
    return join(name, getattr(sys.modules.get(MODULE), name, None))(message)


def unsupported(what: str) -> OrtError:
    return error("NotImplemented", f"xnnd does not support {what}")


def translate(cause: _errors.Error) -> OrtError:
    return error("InvalidArgument" if isinstance(cause, _errors.Invalid) else "Fail", f"xnnd: {cause}")
