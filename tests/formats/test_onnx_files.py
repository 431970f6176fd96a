"""How ONNX files may store things, and what the importer says of those that it cannot run."""

import struct
import unittest

import numpy as np
from support.daemon import Daemon, run
from support.onnx_writer import field, model, node, port, tensor, varint

FLOATS = ("float32", None)
WEIGHTS = np.arange(2000, dtype="float32")


def with_graph(*fields, opset=17, functions=()):
    return field(1, 8) + field(7, b"".join(fields)) + field(8, field(2, opset)) + field(25, list(functions))


def returning(stored, number=5):
    """A model whose output is the stored tensor "w"."""
    return with_graph(field(number, stored), field(12, field(1, "w")))


def header(element, *dims):
    return field(1, dims) + field(2, element) + field(8, "w")


def external(**entries):
    listed = [field(1, key) + field(2, str(value)) for key, value in entries.items()]
    return returning(header(1, len(WEIGHTS)) + field(13, listed) + field(14, 1))


def x_to_y(*nodes, **options):
    return model(nodes, {"x": ("float32", [2])}, {"y": FLOATS}, **options)


def function(name, *nodes):
    return field(1, name) + field(4, "x") + field(5, "y") + field(7, nodes)


def calling(name, *functions):
    ports = field(11, port("x", "float32", [2])) + field(12, port("y", *FLOATS))
    return with_graph(field(1, node(name, ["x"], ["y"])), ports, functions=functions)


def loop_around(inner):
    body = field(1, "body") + field(6, inner) + field(20, 5)
    return field(1, node("Loop", [], ["y"]) + field(5, body)) + field(12, port("y", *FLOATS))


class OnnxFiles(unittest.TestCase):
    @classmethod
    def setUpClass(cls):
        cls.daemon = cls.enterClassContext(Daemon({"workers": 1, "models": {}}))

    def result(self, file, *inputs):
        self.daemon.ctl("load", "m", self.daemon.write("models/m.onnx", file))
        return self.daemon.infer("m", *inputs)[0]

    def assert_refused(self, file, *words):
        done = run("xnnd", "--inspect", self.daemon.write("models/m.onnx", file), status=1)
        for word in words:
            self.assertIn(word, done.stdout + done.stderr)

    def test_every_encoding_of_a_tensor_gives_its_values(self):
        packed, unpacked = struct.pack("<2f", 1.5, -2), field(4, [1.5, -2.0])
        sparse = field(1, tensor("w", np.float32([5, 7]))) + field(3, [2, 2])
        for file, expected in [
            (returning(header(1, 2) + field(4, packed)), np.float32([1.5, -2])),
            (returning(header(1, 2) + unpacked), np.float32([1.5, -2])),
            (returning(header(11, 1) + field(10, struct.pack("<d", 0.1))), np.float64([0.1])),
            (returning(header(7, 2) + field(7, varint(-(2**40)) + varint(3))), np.int64([-(2**40), 3])),
            (returning(header(3, 2) + field(5, [-5, 6])), np.int8([-5, 6])),
            (returning(header(10) + field(5, 0x3C00)), np.float16(1)),
            (returning(header(12, 1) + field(11, 2**32 - 1)), np.uint32([2**32 - 1])),
            (returning(header(1, 0, 3)), np.zeros((0, 3), "float32")),
            (returning(sparse + field(2, tensor("", np.int64([1, 2]))), 15), np.float32([[0, 5], [7, 0]])),
            (returning(sparse + field(2, tensor("", np.int64([[0, 0], [1, 1]]))), 15), np.float32([[5, 0], [0, 7]])),
        ]:
            with self.subTest(expected=expected):
                np.testing.assert_array_equal(self.result(file), expected, strict=True)

    def test_four_bit_weights_are_unpacked_with_their_sign(self):
        weights = field(5, [header(22, 3) + field(9, b"\x7f\x08"), tensor("s", np.float32(2))])
        file = with_graph(field(1, node("DequantizeLinear", ["w", "s"], ["y"])), weights, field(12, field(1, "y")))
        np.testing.assert_array_equal(self.result(file), [-2, 14, -16])

    def test_weights_load_at_any_alignment(self):
        for shift in range(4):
            np.testing.assert_array_equal(
                self.result(returning(field(12, " " * shift) + tensor("w", WEIGHTS))), WEIGHTS
            )

    def test_external_data_is_read_from_beside_the_model(self):
        files = {
            "a/m.onnx": external(location="./data/w.bin", offset=3, length=WEIGHTS.nbytes),
            "a/data/w.bin": b"pad" + WEIGHTS.tobytes(),
        }
        with Daemon({"workers": 1, "models": {"m": {"path": "a/m.onnx"}}}, files) as daemon:
            np.testing.assert_array_equal(daemon.infer("m")[0], WEIGHTS)

    def test_external_data_cannot_leave_the_models_folder(self):
        outside = self.daemon.write("outside.bin", WEIGHTS.tobytes())
        (self.daemon.write("models/m.onnx", b"").parent / "link.bin").symlink_to(outside)
        for location in ("../outside.bin", "sub/../../outside.bin", outside, "link.bin"):
            with self.subTest(location=location):
                self.assert_refused(external(location=location), "tensor 'w'")

    def test_a_model_and_its_data_may_both_link_into_a_cache(self):
        blobs = {"m.onnx": external(location="w.bin"), "w.bin": WEIGHTS.tobytes()}
        (snapshot := self.daemon.dir / "snapshot").mkdir()
        for name, data in blobs.items():
            (snapshot / name).symlink_to(self.daemon.write(f"blobs/{len(data)}", data))
        self.assertIn("2000", run("xnnd", "--inspect", snapshot / "m.onnx").stdout)

    def test_external_data_must_lie_within_its_file(self):
        self.daemon.write("models/w.bin", WEIGHTS.tobytes())
        self.assert_refused(external(location="w.bin", offset=4), "past the end of w.bin")
        self.assert_refused(external(location="w.bin", offset=2**64 - 1), "past the end of w.bin")
        self.assert_refused(external(location="w.bin", offset=-4), "bad offset")
        self.assert_refused(external(location="w.bin", length=8), "wrong length")
        self.assert_refused(external(location="absent.bin"), "absent.bin")

    def test_all_that_is_unsupported_is_in_one_message(self):
        nodes = [
            node("Frobnicate", ["x"], ["a"]),
            node("Relu", ["a"], ["b"], gain=2.0),
            node("Pad", ["b"], ["c"], mode="mirror"),
            node("Cast", ["c"], ["d"], to=17),
            node("BatchNormalization", ["d"] * 5, ["y"], spatial=0),
        ]
        expected = ["operator Frobnicate", "Relu's attribute gain", "Pad with mode=mirror", "Cast with to=float8e4m3fn"]
        self.assert_refused(x_to_y(*nodes), "; ".join([*expected, "BatchNormalization with spatial=0"]))
        self.assert_refused(x_to_y(node("Relu", ["x"], ["y"]), opset=99), "opset 99")
        self.assert_refused(x_to_y(node("PRelu", ["x", "x"], ["y"]), opset=6), "PRelu before opset 7")
        self.assert_refused(returning(header(8, 1)), "tensors of string")

    def test_a_sequence_cannot_be_forged_from_a_tensor(self):
        file = x_to_y(node("SequenceAt", ["w", "i"], ["y"]), weights={"w": np.uint32([2**30]), "i": np.int64(0)})
        self.assert_refused(file, "SequenceAt on a tensor")

    def test_a_malformed_graph_is_explained(self):
        for file, words in [
            (x_to_y(node("Relu", ["z"], ["y"])), "node 0 (Relu): nothing makes the tensor 'z'"),
            (x_to_y(node("Relu", ["y"], ["a"]), node("Relu", ["a"], ["y"])), "depends on its own result"),
            (x_to_y(node("Relu", ["x"], ["y"]), node("Neg", ["x"], ["y"])), "two tensors are named 'y'"),
            (x_to_y(node("Add", ["x"], ["y"])), "input 1 is missing"),
            (x_to_y(node("Relu", ["x", "x"], ["y"])), "inputs at most"),
            (x_to_y(node("Concat", ["x"], ["y"])), "attribute axis is missing"),
            (x_to_y(node("Concat", ["x"], ["y"], axis=0.0)), "attribute axis has the wrong type"),
            (returning(header(1, 3) + field(9, bytes(8))), "does not hold as much data"),
            (returning(header(1, 2**40, 2**40)), "too many elements"),
        ]:
            with self.subTest(words):
                self.assert_refused(file, words)

    def test_a_long_graph_in_reverse_order_runs(self):
        names = ["x", *(f"t{i}" for i in range(5000)), "y"]
        nodes = [node("Identity", [a], [b]) for a, b in zip(names, names[1:], strict=False)]
        np.testing.assert_array_equal(self.result(x_to_y(*nodes[::-1]), np.float32([1, 2])), [1, 2])

    def test_nesting_and_unfolding_are_bounded(self):
        self.assert_refused(calling("F", function("F", node("F", ["x"], ["y"]))), "nest deeper")
        doubling = [
            function(f"F{i}", node(f"F{i + 1}", ["x"], ["a"]), node(f"F{i + 1}", ["a"], ["y"])) for i in range(28)
        ]
        self.assert_refused(calling("F0", *doubling), "more than")
        graph = b""
        for _ in range(100):
            graph = loop_around(graph)
        self.assert_refused(with_graph(graph, field(11, port("x", "float32", [1]))), "nest deeper")


if __name__ == "__main__":
    unittest.main()
