"""The stand-in's sessions. The spellings that it must match were recorded from ONNX Runtime 1.32."""

import gc
import os
import pickle
import signal
import sys
import threading
import unittest
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import numpy as np
from numpy.testing import assert_array_equal
from support.daemon import SOURCE, Daemon, acting_as, wait_until
from support.long_work import long_run, rows
from support.onnx_writer import affine, field, identity, model, node, properties, stored_beside
from support.staged_models import positives

sys.path.insert(0, str(SOURCE / "client/python"))
import xnnd  # noqa: E402
from xnnd import ort  # noqa: E402
from xnnd.ort._errors import CLASSES  # noqa: E402

X = np.float32([[1, 2, 3, 4]])
SERVED, OTHER = affine(2, 1), affine(5, 2)
ECHO = identity(("float32", ["batch", 4]), ("int64", []))


class Case(unittest.TestCase):
    def setUp(self):
        config = {"workers": 2, "socket_mode": "0666", "models": {"m": {"path": "m.onnx"}}}
        self.daemon = self.enterContext(Daemon(config, {"m.onnx": SERVED}))
        self.enterContext(mock.patch.dict(os.environ, XNND_SOCKET=str(self.daemon.socket)))
        self.client = self.enterContext(xnnd.Client())

    def fails(self, name, pattern):
        return self.assertRaisesRegex(CLASSES[name], pattern)


class Interface(Case):
    def test_ports_and_metadata_have_onnx_runtimes_spelling(self):
        kinds = {"a": ("float64", ["n", 2, -1]), "b": ("bool", []), "c": ("float16", None), "w": ("float32", [1])}
        nodes = [node("Identity", ["a"], ["y"]), node("Cast", ["b"], ["z"], to=2)]
        file = model(nodes, kinds, {"y": kinds["a"], "z": ("uint8", [])}, {"w": np.float32([1])})
        session = ort.InferenceSession(file + field(2, "maker") + field(5, 7) + properties({"names": "é\nb"}))
        self.assertEqual(
            [(port.name, port.type, port.shape) for port in session.get_inputs() + session.get_outputs()],
            [
                ("a", "tensor(double)", ["n", 2, None]),
                ("b", "tensor(bool)", []),
                ("c", "tensor(float16)", []),
                ("y", "tensor(double)", ["n", 2, None]),
                ("z", "tensor(uint8)", []),
            ],
        )
        (weight,) = session.get_overridable_initializers()
        self.assertEqual(str(weight), "NodeArg(name='w', type='tensor(float)', shape=[1])")
        meta = session.get_modelmeta()
        self.assertEqual((meta.producer_name, meta.graph_name, meta.version), ("maker", "test", 7))
        self.assertEqual(meta.custom_metadata_map, {"names": "é\nb"})

    def test_run_takes_arrays_and_lists_and_gives_the_outputs_asked_for(self):
        session = ort.InferenceSession(ECHO)
        for x in X, X.tolist(), np.asfortranarray(np.tile(X, (9000, 1))), ort.OrtValue.ortvalue_from_numpy(X):
            seven, y = session.run(["y1", "y0"], {"x1": np.array(7), "x0": x})
            assert_array_equal(y, np.asarray(x, np.float32), strict=True)
            assert_array_equal(seven, np.array(7), strict=True)
            y[...] = 0
        self.assertEqual([y.shape for y in session.run(None, {"x0": X[:0], "x1": 1})], [(0, 4), ()])
        self.assertEqual(ort.InferenceSession(positives()).run(["y"], {"x": [-1, 2, 0]})[0].tolist(), [2])

    def test_wrong_requests_get_onnx_runtimes_exceptions(self):
        session = ort.InferenceSession(SERVED)
        for names, feed, pattern in [
            (None, {"x": X.astype(float)}, "float32"),
            (None, {"x": X[0]}, "x"),
            (None, {"x": X, "0": X}, "Invalid input name: 0"),
            (["z"], {"x": X}, "Invalid output name:z"),
        ]:
            with self.fails("InvalidArgument", pattern) as caught:
                session.run(names, feed)
        self.assertIs(type(pickle.loads(pickle.dumps(caught.exception))), type(caught.exception))
        self.assertRaisesRegex(ValueError, r"Required inputs \(\['x'\]\)", session.run, None, {})

    def test_what_cannot_be_loaded_is_named(self):
        unknown = model([node("Det", ["x"], ["y"])], {"x": ("float32", [2, 2])}, {"y": ("float32", [])})
        for source, name, pattern in [
            (self.daemon.dir / "none.onnx", "NoSuchFile", "none.onnx"),
            (self.daemon.dir, "Fail", "directory"),
            (self.daemon.write("empty.onnx", b""), "InvalidProtobuf", "empty.onnx"),
            (b"version https://git-lfs", "InvalidProtobuf", "not an ONNX file"),
            (b"\0\0\0\0ORTM", "NotImplemented", "ORT format"),
            (unknown, "Fail", "Det"),
        ]:
            with self.fails(name, pattern):
                ort.InferenceSession(source)
        for size in range(len(SERVED)):
            self.assertRaises(xnnd.Error, ort.InferenceSession, SERVED[:size])
        with mock.patch.dict(os.environ, XNND_SOCKET=str(self.daemon.config / "no")), self.fails("Fail", "xnnd: "):
            ort.InferenceSession(SERVED)

    def test_options_that_tune_are_taken_and_those_that_change_a_model_are_refused(self):
        options = ort.SessionOptions()
        options.intra_op_num_threads, options.enable_mem_pattern = 64, False
        options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        options.add_free_dimension_override_by_name("batch", 3)
        with self.assertWarnsRegex(UserWarning, "CUDAExecutionProvider"):
            session = ort.InferenceSession(ECHO, options, [("CUDAExecutionProvider", {}), "CPUExecutionProvider"])
        self.assertEqual((session.get_providers(), session.get_inputs()[0].shape), (["CPUExecutionProvider"], [3, 4]))
        self.assertEqual([self.client.info("model@1")[key] for key in ("threads", "instances")], [2, 1])
        with self.fails("NotImplemented", "custom operators"):
            options.register_custom_ops_library("ops.so")

    def test_bound_values_are_read_and_written_in_place(self):
        session, x, y = ort.InferenceSession(SERVED), X.copy(), np.zeros_like(X)
        binding = session.io_binding()
        binding.bind_input("x", "cpu", 0, np.float32, x.shape, x.ctypes.data)
        binding.bind_output("y")
        session.run_with_iobinding(binding)
        assert_array_equal(binding.copy_outputs_to_cpu()[0], 2 * X + 1)
        x *= -1
        binding.bind_ortvalue_output("y", ort.OrtValue.ortvalue_from_numpy(y))
        session.run_with_iobinding(binding)
        assert_array_equal(y, 1 - 2 * X)
        binding.bind_output("y", "cpu", 0, 1, [1, 2], y.ctypes.data)
        with self.fails("InvalidArgument", r"bound to float32\[1, 2\]"):
            session.run_with_iobinding(binding)
        (value,) = session.run_with_ort_values(["y"], {"x": ort.OrtValue.ortvalue_from_numpy(X)})
        self.assertEqual((value.shape(), value.data_type(), value.numpy()[0, 0]), ([1, 4], "tensor(float)", 3))

    def test_run_async_calls_back(self):
        answers, done = [], threading.Event()
        ort.InferenceSession(SERVED).run_async(None, {"x": X}, lambda *got: (answers.extend(got), done.set()), "mine")
        done.wait()
        self.assertEqual((answers[0][0].tolist(), *answers[1:]), ([[3, 5, 7, 9]], "mine", ""))

    def test_terminate_ends_a_run(self):
        session, options = ort.InferenceSession(long_run(2000)), ort.RunOptions()
        with ThreadPoolExecutor(1) as pool:
            running = pool.submit(session.run, None, {"x": rows(8192)}, options)
            wait_until(lambda: options.interrupts, "the run")
            options.terminate = True
            with self.fails("Fail", "terminate"):
                running.result()
        options.terminate = False
        assert_array_equal(session.run(None, {"x": rows(1)}, options)[0], rows(1))

    def test_terminate_at_the_very_end_of_a_run_does_not_end_the_next(self):
        session, options, late = ort.InferenceSession(SERVED), ort.RunOptions(), []

        class Overtaken(list):
            def remove(self, interrupt):
                late.append(interrupt)
                super().remove(interrupt)
                options.terminate = True

        options.interrupts = Overtaken()
        session.run(None, {"x": X}, options)
        late.pop()()
        assert_array_equal(session.run(None, {"x": X})[0], 2 * X + 1)

    def test_a_path_through_a_link_and_up_names_the_file_that_the_kernel_finds(self):
        self.daemon.write("release/m.onnx", OTHER)
        (self.daemon.dir / "bin").symlink_to(self.daemon.write("release/bin/program", b"").parent)
        session = ort.InferenceSession(self.daemon.dir / "bin/../m.onnx")
        assert_array_equal(session.run(None, {"x": X})[0], 5 * X + 2)

    def test_external_data_comes_from_beside_the_model_and_from_nowhere_else(self):
        self.daemon.write("e/data/w.bin", X.tobytes())
        path = self.daemon.write("e/m.onnx", stored_beside("./data/w.bin", X[0]))
        options = ort.SessionOptions()
        options.add_session_config_entry("session.model_external_initializers_file_folder_path", str(path.parent))
        for session in ort.InferenceSession(path), ort.InferenceSession(path.read_bytes(), options):
            assert_array_equal(session.run(None, {"x": X})[0], 2 * X)
        outside = self.daemon.write("outside.bin", X.tobytes())
        (path.parent / "link.bin").symlink_to(outside)
        for location in "../outside.bin", str(outside), "link.bin", "missing.bin":
            with self.fails("Fail", os.path.basename(location)):
                ort.InferenceSession(self.daemon.write("e/other.onnx", stored_beside(location, X[0])))


class Lifetimes(Case):
    def test_sessions_share_one_copy_which_goes_with_the_last(self):
        sources = SERVED, self.daemon.write("copy.onnx", SERVED), self.daemon.write("other.onnx", OTHER), OTHER
        sessions = [ort.InferenceSession(source) for source in sources]
        self.assertEqual(list(self.client.models()), ["m", "other@1"])
        del sessions[:3]
        assert_array_equal(sessions.pop().run(None, {"x": X})[0], 5 * X + 2)
        gc.collect()
        wait_until(lambda: list(self.client.models()) == ["m"], "the unloading")

    def test_a_session_keeps_its_model_whatever_becomes_of_the_daemon_and_the_file(self):
        path = self.daemon.write("copy.onnx", SERVED)
        sessions = ort.InferenceSession(path), ort.InferenceSession(OTHER)
        path.unlink()
        self.daemon.write("m.onnx", affine(9, 9))
        changes = [lambda: self.daemon.ctl("reload"), lambda: self.daemon.ctl("unload", "model@1")]
        changes += [
            lambda how=how: (self.daemon.stop(how), self.daemon.start()) for how in (signal.SIGTERM, signal.SIGKILL)
        ]
        for change in changes:
            change()
            self.assertEqual([session.run(None, {"x": X})[0][0, 0] for session in sessions], [3, 7])

    def test_a_run_waits_for_a_daemon_that_is_away(self):
        session = ort.InferenceSession(OTHER)
        self.daemon.stop()
        with ThreadPoolExecutor(1) as pool:
            running = pool.submit(session.run, None, {"x": X})
            self.daemon.start()
            assert_array_equal(running.result()[0], 5 * X + 2)

    def test_an_overwritten_file_never_gives_a_session_another_model(self):
        path = self.daemon.write("other.onnx", OTHER)
        os.utime(path, (0, 0))
        session = ort.InferenceSession(path)
        path.write_bytes(affine(9, 9))
        assert_array_equal(session.run(None, {"x": X})[0], 5 * X + 2)
        self.daemon.ctl("unload", "other@1")
        with self.fails("Fail", "overwritten"):
            session.run(None, {"x": X})

    def test_threads_and_forked_children_get_their_own_answers(self):
        session = ort.InferenceSession(affine(shape=["n"]))

        def is_right(number):
            x = np.full(20000, number, np.float32)
            return all(np.array_equal(session.run(None, {"x": x})[0], 2 * x + 1) for _ in range(20))

        self.assertTrue(is_right(0))
        if not (child := os.fork()):
            try:
                os._exit(0 if is_right(-1) else 1)
            finally:
                os._exit(2)
        with ThreadPoolExecutor(4) as pool:
            self.assertTrue(all(pool.map(is_right, range(8))))
        self.assertEqual(os.waitpid(child, 0)[1], 0)

    @unittest.skipUnless(os.geteuid() == 0, "other users' credentials need root")
    def test_another_user_gets_a_served_model_or_the_entry_to_add(self):
        self.daemon.dir.chmod(0o755)
        served, other = self.daemon.write("copy.onnx", SERVED), self.daemon.write("other.onnx", OTHER)
        for path in served, other:
            path.chmod(0o644)
        (self.daemon.dir / "m.onnx").chmod(0o600)
        with acting_as(5002, 6999):
            assert_array_equal(ort.InferenceSession(served).run(None, {"x": X})[0], 2 * X + 1)
            with self.fails("Fail", f'"other": {{ "path": "{other}" }}'):
                ort.InferenceSession(other)
            with self.fails("Fail", "Permission denied"):
                ort.InferenceSession(self.daemon.dir / "m.onnx")


if __name__ == "__main__":
    unittest.main()
