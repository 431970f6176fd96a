"""python -m xnnd.ort PROGRAM: runs a Python program with the stand-in installed."""

import os
import runpy
import shutil
import sys
from types import ModuleType

from ._install import SHADOW, install

USAGE = """usage: python -m xnnd.ort (PROGRAM | -m MODULE | -c CODE) [ARGUMENT...]

Runs a Python program whose ONNX Runtime sessions then run in the xnnd daemon. PROGRAM is a file, or a Python command
on the PATH."""


def find_program(name: str) -> str:
    """A command of this interpreter's environment is found even if that is not activated."""
    places = os.pathsep.join([os.path.dirname(sys.executable), *os.get_exec_path()])
    path = name if os.path.exists(name) else shutil.which(name, path=places)
    if not path:
        sys.exit(f"xnnd.ort: there is no program {name}")
    if os.path.isfile(path):
        with open(path, "rb") as file:
            if file.read(4) == b"\x7fELF":
                sys.exit(f"xnnd.ort: {path} is not a Python program")
    return path


def main(words: list[str]) -> None:
    if words[:1] in (["-h"], ["--help"]):
        print(USAGE)
        return
    if not words or (words[0].startswith("-") and (words[0] not in ("-m", "-c") or len(words) < 2)):
        print(USAGE, file=sys.stderr)
        sys.exit(2)
    path = None if words[0].startswith("-") else find_program(words[0])
    if path and sys.path[0] == os.getcwd():  # as Python does, the program's folder stands in place of the current one
        sys.path[0] = os.path.dirname(os.path.realpath(path))
    install()
    os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [SHADOW, os.environ.get("PYTHONPATH")]))
    if path:
        sys.argv = [path, *words[1:]]
        runpy.run_path(path, run_name="__main__")
    elif words[0] == "-m":
        sys.argv = words[1:]
        runpy.run_module(words[1], run_name="__main__", alter_sys=True)
    else:
        sys.argv = ["-c", *words[2:]]
        module = sys.modules["__main__"] = ModuleType("__main__")
        exec(compile(words[1], "<string>", "exec"), vars(module))


if __name__ == "__main__":
    main(sys.argv[1:])
