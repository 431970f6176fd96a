"""The files that people really pass to `xnnctl infer`, through models that give their input back."""

import io
import json
import os
import pickle
import subprocess
import unittest

import numpy as np
from numpy.testing import assert_array_equal
from support.daemon import Daemon
from support.onnx_writer import TYPES, identity

KINDS = {
    "floats": ("float32", ["batch", 2, 3]),
    "ints": ("int32", [1, 3]),
    "longs": ("int64", ["n"]),
    "scalar": ("int64", []),
    "picture": ("float32", [1, 4, 5, 3]),
    "planes": ("float32", [1, 3, "h", "w"]),
}
DTYPES = [name for name in TYPES if name != "-"]
X = np.array([[[1.5, -2, 3], [4, 5e-3, 6]]], np.float32)


def npy(array, version=None):
    stream = io.BytesIO()
    np.lib.format.write_array(stream, np.asanyarray(array), version)
    return stream.getvalue()


def comma_locale(folder):
    """An environment that writes 1,5 for 1.5. Few machines have such a locale installed, so this compiles one."""
    codes = "".join(f"<U{code:04X}> \\x{code:02x}\n" for code in range(128))
    (folder / "charmap").write_text(f"<code_set_name> ANSI_X3.4-1968\nCHARMAP\n{codes}END CHARMAP\n")
    (folder / "source").write_text('LC_NUMERIC\ndecimal_point ","\nthousands_sep "."\ngrouping 3\nEND LC_NUMERIC\n')
    subprocess.run(["localedef", "-c", "-f", "./charmap", "-i", "./source", "./comma"], cwd=folder, capture_output=True)
    env = os.environ | {"LOCPATH": str(folder), "LC_ALL": "comma"}
    assert subprocess.check_output(["printf", "%.1f", "1"], env=env) == b"1,0"
    return env


class InputFiles(unittest.TestCase):
    @classmethod
    def setUpClass(cls):
        files = {name: identity(kind) for name, kind in KINDS.items()}
        files["all"] = identity(*((dtype, [2, 3]) for dtype in DTYPES))
        cls.daemon = cls.enterClassContext(Daemon({"models": {name: {"path": name} for name in files}}, files))

    def read(self, model, data, **options):
        self.daemon.ctl("infer", model, self.daemon.write("in", data), "--out", self.daemon.dir / "a/b", **options)
        return np.load(self.daemon.dir / "a/b/0.npy")

    def test_every_form_of_a_file_gives_the_same_tensor(self):
        text = json.dumps(X.tolist(), indent=1)
        forms = {
            "version 1": npy(X, (1, 0)),
            "version 2": npy(X, (2, 0)),
            "version 3": npy(X, (3, 0)),
            "Fortran order": npy(np.asfortranarray(X)),
            "big-endian": npy(X.astype(">f4")),
            "float64": npy(X.astype("f8")),
            "all at once, without the batch axis": npy(np.asfortranarray(X[0].astype(">f8"))),
            "Python 2": npy(X).replace(b"(1, 2, 3), }   ", b"(1L, 2L, 3L), }"),
            "nested": text.encode(),
            "flat": b"[1.5, -2, 3, 4, 5E-3, +6.]",
            "without the batch axis": json.dumps(X[0].tolist()).encode(),
            "Windows": text.replace("\n", "\r\n").encode("utf-8-sig"),
            "PowerShell": text.encode("utf-16"),
            "UTF-16BE": ("\ufeff" + text).encode("utf-16-be"),
            "comments and commas": b"// x\n[[1.5, -2, 3,], /* y */ [4, .005, 6],]\n",
        }
        for name, data in forms.items():
            with self.subTest(name):
                assert_array_equal(self.read("floats", data), X, strict=True)

    def test_every_type_comes_back_as_it_went(self):
        arrays = [np.array([[0, 1, 100], [7, 0, 127]]).astype(dtype) for dtype in DTYPES]
        swapped = [np.asfortranarray(array.astype(array.dtype.newbyteorder(">"))) for array in arrays]
        for got, want in zip(self.daemon.infer("all", *swapped), arrays, strict=True):
            assert_array_equal(got, want, strict=True)

    def test_integers_are_narrowed_when_they_fit(self):
        want = np.array([[-(2**31), 0, 2**31 - 1]], np.int32)
        assert_array_equal(self.read("ints", npy(want.astype("i8"))), want, strict=True)
        assert_array_equal(self.read("ints", b"[-2147483648.0, false, 2147483647]"), want, strict=True)

    def test_open_and_missing_axes_are_worked_out(self):
        self.assertEqual(self.read("floats", str(list(range(12))).encode()).shape, (2, 2, 3))
        self.assertEqual(self.read("longs", b"[]").shape, (0,))
        for data in (b"16000", b"[16000]", npy(16000), npy([16000])):
            assert_array_equal(self.read("scalar", data), np.array(16000), strict=True)

    def test_standard_input_keeps_64_bit_integers_and_nan(self):
        values = [2**63 - 1, -(2**63), 2**53 + 1]
        printed = self.daemon.ctl("--json", "infer", "longs", "-", input=str(values))
        self.assertEqual(json.loads(printed)["outputs"][0]["data"], values)
        printed = self.daemon.ctl("--json", "infer", "floats", "x0=-", input="[0.5, NaN, -Infinity, 1, 2, 3]")
        self.assertEqual(json.loads(printed)["outputs"][0]["data"], [0.5, None, None, 1, 2, 3])

    def test_standard_input_may_be_npy(self):
        with open(self.daemon.write("piped", npy(X)), "rb") as file:
            printed = self.daemon.ctl("--json", "infer", "floats", "-", stdin=file)
        assert_array_equal(np.float32(json.loads(printed)["outputs"][0]["data"]), X.ravel())

    def test_a_locale_with_decimal_commas_changes_nothing(self):
        env, pair = comma_locale(self.daemon.dir), ("float32", [2])
        config = {"models": {"m": {"path": "café au lait", "constants": {"x1": [1.5, 1234.25]}}}}
        with Daemon(config, {"café au lait": identity(pair, pair)}, env) as daemon:
            words, options = ["infer", "m", "-", "--timeout", "59.5"], {"input": "[0.5, 1000.75]", "env": env}
            outputs = json.loads(daemon.ctl("--json", *words, **options))["outputs"]
            self.assertEqual([output["data"] for output in outputs], [[0.5, 1000.75], [1.5, 1234.25]])
            self.assertIn("0.5 1000.75", daemon.ctl(*words, **options))
            self.assertIn("value [1.5, 1234.25]", daemon.ctl("info", "m", env=env))

    def test_a_refusal_names_the_file_and_the_cause(self):
        archive = io.BytesIO()
        np.savez(archive, X)
        cases = [
            ("picture", npy(np.zeros((1, 3, 4, 5), "f4")), "this is channels-first"),
            ("planes", npy(np.zeros((4, 5, 3), "f4")), "this is channels-last"),
            ("planes", b"[1, 2, 3, 4, 5, 6]", "expected the shape [1, 3, ?, ?]"),
            ("floats", npy(X.reshape(1, 3, 2)), "expected the shape [?, 2, 3], got [1, 3, 2]"),
            ("floats", npy(X.astype("u1")), "expected float32, got integers"),
            ("floats", npy(X.astype("f8") * 1e300), "cannot hold element 0"),
            ("ints", npy(np.ones((1, 3), "f4")), "floats for an integer input"),
            ("ints", npy([[1, 2**31, 3]]), "cannot hold element 1, 2147483648"),
            ("ints", b"[1, 2, 2.5]", "cannot hold element 2, 2.5"),
            ("longs", npy(np.array([2**63], "u8")), "cannot hold element 0"),
            ("longs", b"[9223372036854775808]", "cannot hold element 0"),
            ("floats", npy(X)[:-1], "cut short"),
            ("floats", npy(X)[:20], "cut short"),
            ("floats", npy(X) * 2, "several arrays"),
            ("floats", npy(X.astype("c8")), '"<c8" is not supported'),
            ("floats", npy(np.zeros(2, "f4,f4")), "no plain type"),
            ("floats", npy(np.zeros([1] * 9)), "more than 8 axes"),
            ("floats", b"[[1, 2, 3],\n [4, 5]]", "line 2, column 8: this list differs in length"),
            ("floats", b"[[1, 2, 3], 4]", "expected a list"),
            ("floats", b"[1, null]", "null is not a number"),
            ("floats", b"[1; 2]", "expected a comma"),
            ("floats", b"[1, 2", "ends inside a list"),
            ("ints", b"[1,000, 2]", "without a separator"),
            ("floats", b"[" * 100000, "nested more than 8"),
            ("floats", b'{"x0": [1]}', "got an object"),
            ("floats", b"", "empty"),
            ("floats", b"\0\1\2", "expected .npy"),
            ("floats", b"version https://git-lfs.github.com/spec/v1\n", "Git LFS"),
            ("floats", b"<!DOCTYPE html>", "web page"),
            ("floats", b"\xef\xbb\xbf\n\n<html>", "web page"),
            ("floats", b"1,2,3\n4,5,6\n", "the numbers go in one list"),
            ("floats", b"frame,value\n", "expected .npy"),
            ("floats", b"RIFF\0\0\0\0WAVE", "a sound file, which needs xnnctl stream"),
            ("floats", b"fLaC", "a sound file"),
            ("floats", b"RIFF\0\0\0\0WEBP", "a WebP picture"),
            ("floats", b"II*\0", "a TIFF picture"),
            ("floats", archive.getvalue(), ".npz"),
            ("floats", pickle.dumps(X), "pickle"),
        ]
        for model, data, cause in cases:
            with self.subTest(cause):
                message = self.daemon.refusal("infer", model, self.daemon.write("my input", data))
                self.assertIn("my input: ", message)
                self.assertIn(cause, message)


if __name__ == "__main__":
    unittest.main()
