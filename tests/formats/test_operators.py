"""Each ONNX and TFLite operator, against the answers recorded from ONNX Runtime and LiteRT.

tests/conformance/onnx/operators.py and tests/conformance/tflite/tflite_fixtures.py make the records.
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

    def check_all(self, folder):
        listed = records.read(SOURCE / "tests/data" / folder / "operators.json.xz")
        self.assertGreater(len(listed), 200)
        config = {"workers": 1, "models": {record.name: {"path": record.name} for record in listed}}
        with Daemon(config, {record.name: record.model for record in listed}) as daemon, Wire(daemon.socket) as wire:
            for record in listed:
                with self.subTest(record.name):
                    self.check(daemon, wire, record)

    def test_onnx_operators_agree_with_onnx_runtime(self):
        self.check_all("onnx")

    def test_tflite_operators_agree_with_litert(self):
        self.check_all("tflite")


if __name__ == "__main__":
    unittest.main()
