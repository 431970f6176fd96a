"""How the stand-in takes the place of `onnxruntime`, with and without a package of that name, and its docs page."""

import os
import sys
import unittest

from support.examples import code_blocks, digits_daemon, run_as_user
from support.onnx_writer import affine

USE = """
import numpy, onnxruntime
def answer(session_class=None):
    session = (session_class or onnxruntime.InferenceSession)("a.onnx", onnxruntime.SessionOptions())
    return session.run(None, {"x": numpy.ones((1, 4), "float32")})[0][0, 0]
"""
# Laid out as ONNX Runtime is. Its sessions must never be made.
INSTALLED = {
    "onnxruntime/__init__.py": "from .capi.onnxruntime_inference_collection import *",
    "onnxruntime/capi/__init__.py": "",
    "onnxruntime/capi/onnxruntime_pybind11_state.py": "print('native')\nclass NoSuchFile(Exception): pass\nhelper = 7",
    "onnxruntime/capi/onnxruntime_inference_collection.py": """
from .onnxruntime_pybind11_state import NoSuchFile
class InferenceSession:
    def __init__(self, *_): raise SystemExit("a real session was made")
class SessionOptions:
    intra_op_num_threads, optimized_model_filepath = 0, ""
    def get_session_config_entry(self, key): raise RuntimeError(key)
""",
    "onnxruntime/quantization.py": "from onnxruntime.capi._pybind_state import helper",
    "onnxruntime-1.2.3.dist-info/METADATA": "Name: onnxruntime\nVersion: 1.2.3\n",
}


class Install(unittest.TestCase):
    @classmethod
    def setUpClass(cls):
        files = {f"site/{name}": text.encode() for name, text in INSTALLED.items()}
        cls.daemon = cls.enterClassContext(digits_daemon(files=files | {"a.onnx": affine(), "use.py": USE.encode()}))

    def python(self, *words):
        return run_as_user(self.daemon, sys.executable, *words).split()

    def test_its_modules_can_be_imported_and_found(self):
        code = """
import importlib.metadata, importlib.util, xnnd.ort
xnnd.ort.install()
xnnd.ort.install()
import use, onnxruntime.capi._pybind_state
from onnxruntime.capi.onnxruntime_inference_collection import InferenceSession
from onnxruntime.capi.onnxruntime_pybind11_state import NoSuchFile
try:
    InferenceSession("none")
except NoSuchFile:
    print(use.answer(), importlib.util.find_spec("onnxruntime").name, hasattr(onnxruntime, "ModelCompiler"))
print(importlib.metadata.version("onnxruntime") == onnxruntime.__version__)
"""
        self.assertEqual(self.python("-c", code), ["3.0", "onnxruntime", "False", "True"])

    def test_an_installed_package_is_loaded_only_for_what_the_stand_in_lacks(self):
        code = """
import sys, xnnd.ort
sys.path.insert(0, "site")
xnnd.ort.install()
import use, onnxruntime.capi.onnxruntime_pybind11_state
print(use.answer(), onnxruntime.__version__)
import onnxruntime.quantization
print(onnxruntime.quantization.helper, use.answer())
"""
        self.assertEqual(self.python("-c", code), ["3.0", "1.2.3", "native", "7", "3.0"])

    def test_names_that_were_imported_earlier_lead_to_it_too(self):
        code = """
import sys, xnnd.ort
sys.path.insert(0, "site")
import use
from onnxruntime import InferenceSession, NoSuchFile
class Derived(InferenceSession): pass
xnnd.ort.install()
xnnd.ort.install()
print(use.answer(), use.answer(InferenceSession), isinstance(InferenceSession("a.onnx"), InferenceSession))
try:
    InferenceSession("none")
except NoSuchFile:
    print("caught")
try:
    Derived("a.onnx")
except xnnd.Error as error:
    print("install()" in str(error))
"""
        self.assertEqual(self.python("-c", code), ["native", "3.0", "3.0", "True", "caught", "True"])

    def test_the_launcher_runs_files_modules_code_and_their_children(self):
        program = f"""{USE}
import multiprocessing, subprocess, sys
if __name__ == "__main__":
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        print(pool.apply(answer), *sys.argv[1:], flush=True)
    subprocess.run([sys.executable, "-c", "import use; print(use.answer())"], check=True)
"""
        self.daemon.write("program.py", program.encode())
        for words in ["program.py"], ["-m", "program"]:
            self.assertEqual(self.python("-m", "xnnd.ort", *words, "-h", "a"), ["3.0", "-h", "a", "3.0"])
        self.assertEqual(self.python("-m", "xnnd.ort", "-c", "import use; print(use.answer())"), ["3.0"])

    def test_a_program_still_finds_its_own_folder_first_on_the_search_path(self):
        path = self.daemon.write("app/where.py", b"import sys, xnnd.ort; xnnd.ort.install(); print(sys.path[0])")
        for launcher in [], ["-m", "xnnd.ort"]:
            self.assertEqual(self.python(*launcher, "app/where.py"), [str(path.parent.resolve())])

    def test_the_launcher_passes_on_the_status_and_names_what_it_cannot_run(self):
        for words, pattern in [
            (["-c", "raise SystemExit(7)"], "status 7"),
            ([], "status 2: usage"),
            (["no-such-program"], "status 1: .*no program"),
            (["true"], "status 1: .*not a Python program"),
        ]:
            self.assertRaisesRegex(AssertionError, pattern, self.python, "-m", "xnnd.ort", *words)

    def test_the_docs_print_what_they_say(self):
        program, *others = code_blocks("onnxruntime.md", "python")
        self.daemon.write("read_digit.py", program.encode())
        self.daemon.write("bin/python", f'#!/bin/sh\nexec {sys.executable} "$@"\n'.encode()).chmod(0o755)
        commands = f"PATH={self.daemon.dir / 'bin'}{os.pathsep}$PATH\n" + "".join(code_blocks("onnxruntime.md", "sh"))
        self.assertEqual(run_as_user(self.daemon, "bash", "-euc", commands).split()[0], "1")
        self.assertEqual(self.python("-c", "".join(others) + program), ["1"])


if __name__ == "__main__":
    unittest.main()
