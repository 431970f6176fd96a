"""Each ONNX and TFLite operator, against the answers recorded from ONNX Runtime and LiteRT.

tests/conformance/onnx/{operators,edges}.py and tests/conformance/tflite/tflite_fixtures.py make the records.
"""

import unittest

import numpy as np
from support import records
from support.daemon import SOURCE, Daemon
from support.wire import Wire


class Operators(unittest.TestCase):
    def check(self, daemon, wire, record):
        if record.stream:
            outputs = daemon.infer(record.name, *record.inputs, command="stream")
        else:
            reply = wire.ask(record.name, *record.inputs)
            self.assertEqual(reply.status, "ok", reply.text)
            outputs = reply.outputs
        for got, want, allowed in zip(outputs, record.outputs, record.allowed, strict=True):
            self.assertEqual((got.dtype, got.shape), (want.dtype, want.shape))
            if allowed:
                np.testing.assert_allclose(got.astype("f8"), want.astype("f8"), rtol=0, atol=allowed)
            else:
                np.testing.assert_array_equal(got, want)

    def check_refusal(self, daemon, wire, record):
        self.assertIn("an index is out of range", wire.ask(record.name, *record.inputs).text)

    def check_all(self, name, least, check=None):
        listed = records.read(SOURCE / "tests/data" / f"{name}.json.xz")
        self.assertGreaterEqual(len(listed), least)
        config = {"workers": 1, "models": {record.name: {"path": record.name} for record in listed}}
        with Daemon(config, {record.name: record.model for record in listed}) as daemon, Wire(daemon.socket) as wire:
            for record in listed:
                with self.subTest(record.name):
                    (check or self.check)(daemon, wire, record)

    def test_onnx_operators_agree_with_onnx_runtime(self):
        self.check_all("onnx/operators", 200)

    def test_so_they_do_at_the_edges_and_in_random_graphs_with_stages(self):
        self.check_all("onnx/edges", 120)

    def test_tflite_operators_agree_with_litert(self):
        self.check_all("tflite/operators", 200)

    def test_no_tflite_index_counts_from_the_end(self):
        self.check_all("tflite/backward-indices", 4, self.check_refusal)


if __name__ == "__main__":
    unittest.main()
