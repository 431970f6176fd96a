"""The installed headers and libraries keep what abi-1.c records, and offer nothing else."""

import os
import re
import shutil
import subprocess
import unittest

from support.daemon import BUILD, SOURCE, is_sanitized

HEADERS = sorted((SOURCE / "include/xnnd").glob("*.h"))
LIBRARIES = {"LIBXNND": "client/.libs/libxnnd.so", "LIBXNND_ENGINE": "lib/engine/.libs/libxnnd-engine.so"}
RECORD = (SOURCE / "tests/client/abi-1.c").read_text()


def output(*command, text=None):
    env = os.environ | {"LC_ALL": "C"}
    done = subprocess.run(command, input=text, capture_output=True, text=True, env=env)
    assert done.returncode == 0, done.stderr
    return done.stdout


def check_syntax(compiler, language, standard, text):
    warnings = ["-Wall", "-Wextra", "-Wpedantic", "-Werror"]
    output(
        compiler, f"-x{language}", f"-std={standard}", *warnings, f"-I{SOURCE}/include", "-fsyntax-only", "-", text=text
    )


def names(pattern, text):
    return set(re.findall(pattern, re.sub(r"/\*.*?\*/", "", text, flags=re.S)))


def functions(text):
    return names(r"\b(xnnd_\w+)\(", text)


class Headers(unittest.TestCase):
    def test_each_compiles_alone_and_twice_as_c(self):
        for header in HEADERS:
            check_syntax("cc", "c", "c11", f"#include <xnnd/{header.name}>\n" * 2)

    @unittest.skipUnless(shutil.which("c++"), "no C++ compiler")
    def test_each_compiles_alone_as_cpp_with_c_linkage(self):
        for header in HEADERS:
            # A function that is declared again with another linkage is an error.
            again = [f'extern "C" decltype({name}) {name};' for name in functions(header.read_text())]
            check_syntax("c++", "c++", "c++11", "\n".join([f"#include <xnnd/{header.name}>", *again]))

    def test_numbers_layouts_and_prototypes_are_as_released(self):
        check_syntax("cc", "c", "c11", RECORD)

    def test_every_public_name_is_on_record(self):
        text = "".join(header.read_text() for header in HEADERS)
        self.assertEqual(functions(text), functions(RECORD))
        self.assertEqual(names(r"\bXNND_\w+", text), names(r"\bXNND_\w+", RECORD))
        self.assertEqual(names(r"struct (\w+) \{", text), names(r"FIELD\((xnnd_\w+)", RECORD))


class Libraries(unittest.TestCase):
    def test_each_exports_its_functions_under_their_version(self):
        parts = re.split(r"/\* (LIBXNND\w+) \*/", RECORD)
        recorded = {library: set() for library in LIBRARIES}
        for version, text in zip(parts[1::2], parts[2::2], strict=True):
            recorded[version.rpartition("_")[0]] |= {f"{name}@@{version}" for name in functions(text)}
        for library, path in LIBRARIES.items():
            listed = output("nm", "--dynamic", "--defined-only", "--just-symbols", BUILD / path)
            exported = {symbol for symbol in listed.split() if not symbol.startswith(library)}
            self.assertEqual(exported, recorded[library])

    def test_sonames_stay_and_the_client_needs_only_libc(self):
        client, engine = (output("readelf", "--dynamic", BUILD / path) for path in LIBRARIES.values())
        self.assertIn("soname: [libxnnd.so.0]", client)
        self.assertIn("soname: [libxnnd-engine.so.0]", engine)
        if not is_sanitized():
            self.assertEqual(re.findall(r"library: \[(lib.*)\]", client), ["libc.so.6"])


if __name__ == "__main__":
    unittest.main()
