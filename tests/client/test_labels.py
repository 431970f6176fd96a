"""Class names, from files and from models; and the outputs that `xnnctl infer --top` will not rank."""

import json
import unittest

import numpy as np
from support.daemon import Daemon
from support.onnx_writer import identity, model, node, properties
from support.tflite_writer import described

SCORES = identity(("float32", [1, 4]))
ALL, GAP = ["ant", "b'é", 'big "cat"', "dog"], ["ant", None, None, "dog"]
BY_NUMBER = dict(reversed(list(enumerate(ALL))))
FILES = {
    "PowerShell": ("\r\n".join(ALL).encode("utf-16"), ALL),
    "out of order": ("".join(f"{i}  {name}\n" for i, name in BY_NUMBER.items()), ALL),
    "gaps": ("3\tdog\n\n0\tant\n", GAP),
    "ending early": ("0: ant\n2: dog", ["ant", None, "dog"]),
    "a heading": ("id,name\r\n0,ant\r\n# rare\r\n3,dog\r\n\r\n# end", GAP),
    "as many lines as classes": ("id,name\n0,ant\n1,bee\n3,dog", ["ant", "bee", None, "dog"]),
    "a spreadsheet": ('Pests\n\nsep=;\n"id";"name";\n"0";"ant";\n;;\n3.0;dog;\n', GAP),
    "a listing": ("0. ant\n3 - dog", GAP),
    "numbers last": ("name,id\r\ndog,3\r\nant, 0\r\n", GAP),
    "tokens": ("<blk> 0\n, 2\n  1\na 3\n", ["<blk>", " ", ",", "a"]),
    "more columns": ('index,mid,display_name\n3,/m/1,dog\n0,/m/2,"ant, red"\n', ["ant, red", None, None, "dog"]),
    "names between": ("id;name;colour\n0;ant;red\n3;dog;brown\n", GAP),
    "list": (json.dumps(ALL).encode("utf-8-sig"), ALL),
    "object": (json.dumps(BY_NUMBER, indent=1), ALL),
    "by name": ('{"dog": 3, "ant": 0}', GAP),
    "Keras": ('{"0": ["n01", "ant"], "3": ["n02", "dog"]}', GAP),
    "config": (json.dumps({"eps": 1e-12, "bias": True, "text": "it's", "id2label": BY_NUMBER}), ALL),
    "Python": (str({"half": False, "data": None, "names": BY_NUMBER}), ALL),
    "escapes": (ascii(ALL), ALL),
}
PLAIN = [
    ["20 km/h", "30 km/h", "50 km/h", "70 km/h"],
    ["1 star", "2 stars", "3 stars", "4 stars"],
    ["3", "2", "1", "0"],
    ["0-2", "0.5 l", "1-3", "2-3"],
    ["none", "1 car", "2 cars", "3 cars"],
    ["stage 0", "stage 2", "stage 1", "stage 3"],
    ["none", "cam 0", "lamp 1", "fan 2"],
    ["pawn 0", "pawn 1", "rook 0", "rook 1"],
    ["Boeing 747", "Airbus 380", "Cessna 172", "Fokker 50"],
    ["[PAD]", "[UNK]", " ", "a"],
]
FILES |= {names[0]: ("\n".join(names), names) for names in PLAIN}
MODELS = {
    "tflite": described("float32", [1, 4], labels="\n".join(ALL)),
    "names": SCORES + properties({"task": "classify", "names": str(BY_NUMBER)}),
    "commas": SCORES + properties({"names": "4", "labels": ", ".join(ALL)}),
}
BROKEN = {
    "0 ant\n1 bee\n1 cat": 'class 1 is both "bee" and "cat"',
    '["ant",\n"bee" "cat"]': "line 2",
    '{"model_type": "vit"}': "id2label",
    "0 ant\n99999999999 bee": "past the last class",
    "a\0b": "not UTF-8",
}


def giving(**shapes):
    """A model of a picture whose outputs have those names and shapes."""
    nodes = [node("Constant", [], [name], value=np.ones(shape, "f4")) for name, shape in shapes.items()]
    return model(nodes, {"x": ("float32", [1, 3, 1, 1])}, {name: ("float32", shape) for name, shape in shapes.items()})


def finding(*shape):
    """A model that keeps one of its rows for each element of a picture that is above 2."""
    nodes = [
        node("Reshape", ["x", "flat"], ["scores"]),
        node("Greater", ["scores", "two"], ["keep"]),
        node("Compress", ["rows", "keep"], ["y"], axis=-2),
    ]
    weights = {"flat": np.int64([3]), "two": np.float32(2), "rows": np.ones(shape, "f4")}
    outputs = {"y": ("float32", [*shape[:-2], "found", shape[-1]])}
    return model(nodes, {"x": ("float32", [1, 3, 1, 1])}, outputs, weights)


class Labels(unittest.TestCase):
    def top(self, daemon, name):
        ranking = daemon.json("infer", name, daemon.write("scores", b"[4, 3, 2, 1]"), "--top", 4)["top"]
        return [entry.get("label") for entry in ranking]

    def test_every_form_of_a_file_names_the_right_classes(self):
        files = {
            str(i): data if isinstance(data, bytes) else data.encode() for i, (data, _) in enumerate(FILES.values())
        }
        models = {name: {"path": "m", "labels": str(i)} for i, name in enumerate(FILES)}
        with Daemon({"workers": 1, "models": models}, files | {"m": SCORES}) as daemon:
            for name, (_, want) in FILES.items():
                with self.subTest(name):
                    self.assertEqual(daemon.json("info", name)["labels"], want)
                    self.assertEqual(self.top(daemon, name), (want + [None])[:4])
            self.assertEqual(daemon.json("reload")["loaded"], [])
            daemon.write("2", b"2\tbee\n3\tdog\n0\tant\n")
            self.assertEqual(daemon.json("reload")["loaded"], ["gaps"])

    def test_a_models_file_gives_those_that_the_config_does_not(self):
        files = MODELS | {"mine": b"a\nb\nc\nd", "nonsense": SCORES + properties({"names": '{"a": {}}'})}
        models = {name: {"path": name} for name in (*MODELS, "nonsense")} | {
            "mine": {"path": "tflite", "labels": "mine"}
        }
        with Daemon({"workers": 1, "models": models}, files) as daemon:
            for name in MODELS:
                self.assertEqual(self.top(daemon, name), ALL, name)
            self.assertEqual(self.top(daemon, "mine"), list("abcd"))
            self.assertEqual(self.top(daemon, "nonsense"), [None] * 4)

    def test_a_file_that_makes_no_sense_fails_its_model(self):
        files = {str(i): text.encode() for i, text in enumerate(BROKEN)}
        models = {name: {"path": "m", "labels": name} for name in files}
        with Daemon({"workers": 1, "models": models}, files | {"m": SCORES}) as daemon:
            for name, cause in zip(files, BROKEN.values(), strict=True):
                self.assertIn(cause, daemon.refusal("wait", name))


class Ranking(unittest.TestCase):
    def test_boxes_are_never_ranked(self):
        detectors = {
            "ssd": giving(a=[1, 10, 4], b=[1, 10], c=[1, 10], d=[1]),
            "anchors": giving(a=[1, 50, 2], b=[1, 50, 4]),
            "lists": giving(a=[1, 4], b=[1], c=[1]),
            "named": giving(boxes=[1, 6]),
            "yolo": giving(a=[1, 84, 21]),
            "suppressed": giving(a=[1, 30, 4 + 2]),
            "one found": finding(3, 7),
            "one in a batch": finding(1, 3, 6),
        }
        others = {"plain": giving(a=[1, 4], b=[1]), "pooled": giving(a=[1, 4, 1, 1]), "text": giving(a=[1, 5, 8])}
        files = detectors | others | {"x": b"[1, 2, 3]", "4": b"a\n" * 4, "6": b"a\n" * 6, "8": b"a\n" * 8}
        models = {name: {"path": name} for name in detectors | others}
        for name, labels in ("ssd", "4"), ("suppressed", "6"), ("text", "8"):
            models[name]["labels"] = labels
        with Daemon({"workers": 1, "models": models}, files) as daemon:
            for name in detectors:
                self.assertIn("leave out --top", daemon.refusal("infer", name, daemon.dir / "x", "--top", 1), name)
            for name, n_rows in zip(others, (1, 1, 5), strict=True):
                self.assertEqual(len(daemon.json("infer", name, daemon.dir / "x", "--top", 1)["top"]), n_rows)


if __name__ == "__main__":
    unittest.main()
