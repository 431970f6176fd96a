"""Each limit refuses by name, in a daemon that has little memory and little processor time to do it with."""

import json
import os
import resource
import struct
import unittest

import numpy as np
from support import wire
from support.daemon import Daemon, is_sanitized
from support.onnx_writer import affine, field, identity, model, node, scratch_hungry
from support.stream_wire import SHARED, Stepped
from support.wire import Wire, infer_frame

MIB = 1 << 20
MEMORY_CAP, SECONDS_CAP = 256 * MIB, 10
X = np.ones((1, 4), "float32")
ANY = ("float32", None)
SPREAD = model([node("Expand", ["x", "to"], ["y"])], {"x": ANY, "to": ("int64", ["rank"])}, {"y": ANY})
CONFIG = {
    "workers": 2,
    "limits": {"plan_bytes": "32M", "queued_bytes_per_user": "64M", "request_bytes": "32M"},
    "models": {name: {"path": name} for name in ("m", "square", "spread")},
}


def cap():
    """A sanitizer reserves far more memory than that, and is several times as slow."""
    resource.setrlimit(resource.RLIMIT_CPU, (SECONDS_CAP * (10 if is_sanitized() else 1),) * 2)
    if not is_sanitized():
        resource.setrlimit(resource.RLIMIT_DATA, (MEMORY_CAP,) * 2)


def x_to_y(*nodes, **weights):
    return model(nodes, {"x": ("float32", [1])}, {"y": ANY}, weights)


def nested(depth):
    graph = b""
    for _ in range(depth):
        graph = field(1, node("Loop", [], ["y"]) + field(5, field(1, "body") + field(6, graph) + field(20, 5)))
    return x_to_y(graph[graph.index(field(2, "y")) :])


def patched(data, at, form, *values):
    return data[:at] + struct.pack(form, *values) + data[at + struct.calcsize(form) :]


class Limits(unittest.TestCase):
    @classmethod
    def setUpClass(cls):
        files = {"m": affine(), "square": scratch_hungry("n"), "spread": SPREAD}
        cls.daemon = cls.enterClassContext(Daemon(CONFIG, files, preexec_fn=cap))

    def setUp(self):
        self.wire = self.enterContext(Wire(self.daemon.socket))

    def tearDown(self):
        self.assertEqual(self.wire.infer("m", X)[0, 0], 3)
        self.assertNotIn("out of memory", self.daemon.log())

    def assert_refused(self, reply, status, words):
        self.assertEqual(reply.status, status, reply.text)
        self.assertIn(words, reply.text)

    def assert_not_loaded(self, file, words):
        self.assertIn(words, self.daemon.refusal("load", "new", self.daemon.write("new", file)))

    def test_a_frame(self):
        good = infer_frame("m", X)
        record = wire.HEADER.size + len(wire.string("m"))
        for data, status, words in [
            (patched(good, 8, "<I", 2**31), "limit", "request_bytes"),
            (patched(good, 8, "<I", 2**31 + 64), "malformed", "2 GiB"),
            (patched(good, 5, "<B", 129), "malformed", "128 descriptors"),
            (patched(good, 44, "<H", 1025), "malformed", "1024 items"),
            (patched(good, record + wire.RECORD.size - 2, "<h", 9), "malformed", "8 axes"),
            (patched(good, record + wire.RECORD.size, "<2q", 2**16, 2**15), "malformed", "2147483647 elements"),
        ]:
            with Wire(self.daemon.socket) as client:
                self.assert_refused(client.call(data), status, words)

    def test_what_a_small_request_can_demand(self):
        one = np.float32([1])
        for name, inputs, status, words in [
            ("square", [np.ones((40000, 2), "float32"), np.ones((2, 40000), "float32")], "limit", "plan_bytes"),
            ("spread", [one, np.int64([12 << 20])], "limit", "plan_bytes"),
            ("spread", [one, np.int64([2**29])], "limit", "queued_bytes_per_user"),
            ("spread", [one, np.int64([2**20, 2**20])], "invalid", "too large"),
            ("spread", [one, np.ones(9, "int64")], "invalid", "8"),
            ("spread", [one, np.ones(9000, "int64")], "invalid", "9000 elements"),
        ]:
            with self.subTest(words):
                self.assert_refused(self.wire.ask(name, *inputs), status, words)

    def test_a_streams_memory(self):
        with Stepped(self.daemon.socket, "spread", SHARED, x=np.float32([1]), to=np.int64([2**21])) as stream:
            self.assert_refused(stream.opened, "limit", "request_bytes")

    def test_a_models_tensors(self):
        self.assert_not_loaded(identity(("float32", [1] * 9)), "8")
        self.assert_not_loaded(identity(("float32", [2**16, 2**16])), "elements")
        self.assert_not_loaded(identity(*[("float32", [1])] * 1025), "1024 inputs")

    def test_a_models_nodes_and_nesting(self):
        self.assert_not_loaded(x_to_y(*[node("Relu", ["x"], ["y"])] * 200001), "200000 nodes")
        self.assert_not_loaded(nested(100), "nest deeper")

    def test_a_models_folded_constants_and_scratch(self):
        counting = [node("Range", ["from", "to", "by"], ["all"]), node("Add", ["x", "all"], ["y"])]
        ends = {"from": np.float32(0), "to": np.float32(2**30), "by": np.float32(1)}
        self.assert_not_loaded(x_to_y(*counting, **ends), "plan_bytes")
        self.assert_not_loaded(scratch_hungry(40000), "plan_bytes")

    def test_a_config_and_the_files_that_it_names(self):
        self.addCleanup(self.daemon.configure, CONFIG)
        os.truncate(self.daemon.write("labels", b"a"), 1 << 30)
        os.truncate(self.daemon.write("huge", affine()), 17 << 30)
        for config, words in [
            (json.dumps(CONFIG).encode() + b" " * 4 * MIB, "4.0 MiB"),
            (b"[" * MIB, "nested more than 32"),
            ({"models": {str(i): {"path": "m"} for i in range(1025)}}, "limit of 1024"),
            ({"models": {"m" * 129: {"path": "m"}}}, "128 bytes"),
            ({"models": {"m": {"path": "m", "labels": "labels"}}}, "4.0 MiB"),
            ({"models": {"m": {"path": "huge"}}}, "16 GiB"),
        ]:
            self.daemon.configure(config)
            self.assertIn(words, self.daemon.refusal("reload"))
        self.assertIn("16 GiB", self.daemon.refusal("load", "huge", self.daemon.dir / "huge", preexec_fn=cap))


if __name__ == "__main__":
    unittest.main()
