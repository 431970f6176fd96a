"""The memory through which a connection's large tensors go."""

import os
import threading
import unittest
from pathlib import Path

import numpy as np
from numpy.testing import assert_array_equal
from support import wire
from support.daemon import Daemon, wait_until
from support.onnx_writer import affine, model, node
from support.staged_models import positives
from support.wire import Wire

N = 1 << 15
X = np.arange(N, dtype="float32")
AFTER_X = 64 + X.nbytes
LOOKUP = model(
    [node("Gather", ["table", "x"], ["y"])], {"x": ("int32", ["n"])}, {"y": ("float32", ["n"])}, {"table": X[:8]}
)
FILES = {"m": affine(shape=["n"]), "positives": positives(), "lookup": LOOKUP}


class Mappings(unittest.TestCase):
    def setUp(self):
        config = {"workers": 1, "limits": {"request_bytes": "16M"}, "models": {name: {"path": name} for name in FILES}}
        self.daemon = self.enterContext(Daemon(config, FILES))
        self.client = self.enterContext(Wire(self.daemon.socket))

    def map(self, size=1 << 20):
        reply, (fd,) = self.client.map(size)
        self.addCleanup(os.close, fd)
        self.assertEqual((reply.status, self.client.mapping[:4]), ("ok", b"xmap"))
        return fd

    def put(self, x):
        self.client.mapping[64 : 64 + x.nbytes] = x.tobytes()

    def ask(self, name, x, at=64, outputs_at=AFTER_X):
        return self.client.call(wire.frame(wire.INFER, [name], [("", x)], numbers=[0, outputs_at], mapped_at=at))

    def n_mappings(self):
        return Path(f"/proc/{self.daemon.pid}/maps").read_text().count("xnnd-tensors")

    def test_inputs_and_large_outputs_go_through_it(self):
        self.map()
        self.put(X)
        for name, expected in ("m", 2 * X + 1), ("positives", X[1:]):
            reply = self.ask(name, X)
            self.assertTrue(reply.is_mapped)
            assert_array_equal(reply.outputs[0], expected)

    def test_outputs_that_are_small_or_do_not_fit_come_in_the_frame(self):
        self.map(AFTER_X + X.nbytes - 64)
        self.put(X)
        for x, outputs_at in (X, AFTER_X), (X[:9], AFTER_X), (X, 0), (X, 1 << 31):
            reply = self.ask("m", x, outputs_at=outputs_at)
            self.assertFalse(reply.is_mapped)
            assert_array_equal(reply.outputs[0], 2 * x + 1)

    def test_it_cannot_be_resized(self):
        fd = self.map()
        for size in 0, 1 << 21:
            self.assertRaises(PermissionError, os.ftruncate, fd, size)

    def test_what_lies_outside_it_is_refused(self):
        self.assertEqual(self.ask("m", X).status, "not_found")
        self.map(AFTER_X)
        for at, outputs_at in (128, 0), (1 << 30, 0), (64, 64), (64, AFTER_X + 4), (64, -64), (64, 1 << 40):
            self.assertEqual(self.ask("m", X, at, outputs_at).status, "invalid")
        self.assertEqual(self.client.call(wire.frame(wire.DESCRIBE, ["m"], [("", X)], mapped_at=64)).status, "invalid")
        for size, status in (0, "invalid"), (-1, "invalid"), (1 << 40, "invalid"), (17 << 20, "limit"):
            self.assertEqual(self.client.map(size)[0].status, status)

    def test_indices_that_change_during_a_run_are_checked_as_they_are_used(self):
        self.map()
        indices, done = np.ndarray(N, "int32", self.client.mapping, 64), threading.Event()

        def scribble():
            while not done.is_set():
                indices[-64:] = 1 << 30
                indices[-64:] = 5

        writer = threading.Thread(target=scribble)
        writer.start()
        try:
            for _ in range(50):
                reply = self.ask("lookup", indices)
                self.assertIn(reply.status, ("ok", "invalid"))
                self.assertTrue(reply.status == "invalid" or set(reply.outputs[0][-64:]) <= {0, 5})
        finally:
            done.set()
            writer.join()

    def test_the_pages_go_with_a_replacement_and_with_the_connection(self):
        first, second = self.map(), self.map()
        wait_until(lambda: os.fstat(first).st_blocks == 0, "the first's pages to go")
        self.assertGreater(os.fstat(second).st_blocks, 0)
        self.client.send(wire.frame(wire.INFER, ["m"], [("", X)], numbers=[0, AFTER_X], mapped_at=64))
        self.client.close()
        wait_until(lambda: os.fstat(second).st_blocks == 0 and self.n_mappings() == 0, "the second's pages to go")

    def test_a_large_idle_one_goes_before_a_small_one_that_is_older(self):
        with Wire(self.daemon.socket) as other:
            small = self.map()
            _, (large,) = other.map(9 << 20)
            self.addCleanup(os.close, large)
            wait_until(lambda: os.fstat(large).st_blocks == 0, "the large one's pages to go")
        self.assertGreater(os.fstat(small).st_blocks, 0)

    def test_xnnctl_gets_large_results(self):
        assert_array_equal(self.daemon.infer("m", X)[0], 2 * X + 1)


if __name__ == "__main__":
    unittest.main()
