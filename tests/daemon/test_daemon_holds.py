"""Models that clients find by their contents, or load for as long as they hold them."""

import os
import unittest

import numpy as np
from support import wire
from support.daemon import Daemon, acting_as, wait_until
from support.onnx_writer import affine, properties, scratch_hungry, stored_beside
from support.wire import Wire

X = np.ones((1, 4), "float32")
SERVED, OTHER = affine(2, 1), affine(5, 2)
WEIGHTS = np.float32([1, 2, 3, 4])


class Case(unittest.TestCase):
    def start(self, models=None, files=None, **config):
        self.config = {"workers": 1, "models": {"m": {"path": "m"}} | (models or {})} | config
        self.daemon = self.enterContext(Daemon(self.config, {"m": SERVED} | (files or {})))
        self.client = self.connect()

    def connect(self):
        return self.enterContext(Wire(self.daemon.socket))

    def in_memory(self, data):
        fd = os.memfd_create("model")
        self.addCleanup(os.close, fd)
        os.write(fd, data)
        return fd

    def hold(self, client, data, name="/somewhere/mine.onnx", **companions):
        return client.hold({key: self.in_memory(value) for key, value in ({name: data} | companions).items()})

    def run_held(self, held):
        return self.client.call(wire.frame(wire.INFER, [held.text], [("", X)], numbers=held.numbers))

    def names(self):
        return list(self.client.json(wire.MODELS)["models"])


class Holds(Case):
    def test_a_served_model_is_found_by_its_contents_and_not_by_its_name(self):
        self.start()
        self.assertEqual(self.hold(self.client, SERVED).text, "m")
        held = self.hold(self.client, OTHER, str(self.daemon.dir / "m"))
        self.assertEqual((held.text, self.run_held(held).outputs[0][0, 0]), ("m@1", 7))

    def test_a_loaded_model_is_shared_outlasts_a_reload_and_goes_with_its_last_holder(self):
        self.start()
        self.names()
        n_descriptors, first, second = self.daemon.n_descriptors(), self.connect(), self.connect()
        held = self.hold(first, OTHER)
        self.assertEqual(self.hold(second, OTHER, "copy.onnx").numbers, held.numbers)
        self.assertTrue(self.client.json(wire.MODELS)["models"]["mine@1"]["transient"])
        first.close()
        self.assertEqual(self.client.json(wire.RELOAD)["unloaded"], [])
        self.assertEqual(self.run_held(held).outputs[0][0, 0], 7)
        second.close()
        wait_until(lambda: self.names() == ["m"], "the unloading")
        wait_until(lambda: self.daemon.n_descriptors() == n_descriptors, "the descriptors to close")

    def test_only_a_worker_that_runs_a_loaded_model_gets_memory_for_it(self):
        self.start(workers=8)
        held = self.hold(self.client, scratch_hungry(512))

        def n_workspaces():
            workspaces = self.client.json(wire.STATS)["workspaces"]
            return sum(each["bytes"] > 0 for each in workspaces if held.text in each["models"])

        self.assertEqual(n_workspaces(), 0)
        ports = self.client.json(wire.INFO, held.text)["inputs"]
        self.client.infer(held.text, *(np.ones(port["shape"], "float32") for port in ports))
        self.assertEqual(n_workspaces(), 1)

    def test_clients_that_leave_before_the_answer_leave_nothing_loaded(self):
        self.start()
        for gain in range(10):
            with Wire(self.daemon.socket) as client:
                client.send_with(wire.frame(wire.HOLD, ["a"], n_fds=1), [self.in_memory(affine(gain, 9))])
        self.assertEqual(self.hold(self.client, SERVED).status, "ok")
        wait_until(lambda: self.names() == ["m"], "the unloading")

    def test_another_version_never_answers_for_the_one_that_was_held(self):
        self.start()
        held = self.hold(self.client, SERVED)
        self.daemon.write("m", OTHER)
        self.client.json(wire.RELOAD)
        self.assertEqual(self.run_held(held).status, "not_found")
        self.assertEqual(self.run_held(self.hold(self.client, SERVED)).outputs[0][0, 0], 3)

    def test_a_model_whose_settings_change_its_answers_is_not_used(self):
        self.start({"fixed": {"path": "other", "constants": {"x": 0}}}, {"other": OTHER})
        self.assertEqual(self.hold(self.client, OTHER).text, "mine@1")

    def test_external_data_is_part_of_the_contents_and_comes_only_as_descriptors(self):
        file = stored_beside("w.bin", WEIGHTS)
        self.start({"e": {"path": "e"}}, {"e": file, "w.bin": WEIGHTS.tobytes()})
        self.assertEqual(self.hold(self.client, file, **{"w.bin": WEIGHTS.tobytes()}).text, "e")
        held = self.hold(self.client, file, **{"w.bin": (-WEIGHTS).tobytes()})
        np.testing.assert_array_equal(self.run_held(held).outputs[0], X - WEIGHTS)
        alone = self.hold(self.client, file, str(self.daemon.dir / "e"))
        self.assertEqual(alone.status, "failed")
        self.assertIn('"w.bin" did not come with the model', alone.text)

    def test_what_is_no_readable_model_is_refused(self):
        self.start()
        reading, writing = os.pipe()
        cacheable = self.daemon.write("large", OTHER + properties({"padding": "x" * 2**21}))
        paths = self.daemon.dir / "m", cacheable
        unreadable = [os.open(path, mode) for path in paths for mode in (os.O_WRONLY, os.O_PATH)]
        for fd in reading, writing, *unreadable, os.open(self.daemon.dir, os.O_RDONLY):
            self.addCleanup(os.close, fd)
            self.assertEqual(self.client.hold({"m": fd}).status, "failed")
        self.assertEqual(self.hold(self.client, SERVED[:-9]).status, "failed")
        self.assertEqual(self.client.call(wire.frame(wire.HOLD, [str(self.daemon.dir / "m")])).status, "invalid")
        self.assertEqual(self.names(), ["m"])

    def test_any_file_name_gives_a_valid_model_name(self):
        self.start()
        names = ["", "/", "a/.onnx", 'a"\\\n.onnx', "é" * 200, "\udcff"]
        held = [self.hold(self.client, affine(gain, 9), name) for gain, name in enumerate(names)]
        self.assertEqual([self.run_held(each).outputs[0][0, 0] for each in held], [9, 10, 11, 12, 13, 14])
        self.assertEqual(self.names(), ["m", *(each.text for each in held)])


@unittest.skipUnless(os.geteuid() == 0, "other users' credentials need root")
class OtherUsers(Case):
    def setUp(self):
        self.start({"private": {"path": "p", "users": [5001]}}, {"p": OTHER}, socket_mode="0666")
        self.daemon.dir.chmod(0o755)
        with acting_as(5002, 6999):
            self.user = self.connect()

    def test_they_find_a_served_model_and_are_told_what_to_add_for_another(self):
        self.assertEqual(self.hold(self.user, SERVED).text, "m")
        refusal = self.hold(self.user, affine(3, 3), '/home/a "b"/new.onnx')
        self.assertEqual(refusal.status, "denied")
        self.assertIn(
            r'"new": { "path": "/home/a \"b\"/new.onnx" } to "models" in ' + str(self.daemon.config), refusal.text
        )
        self.assertEqual(self.names(), ["m", "private"])

    def test_they_learn_nothing_of_a_model_that_they_may_not_use(self):
        self.assertEqual(self.hold(self.user, OTHER).text, self.hold(self.user, affine(3, 3)).text)

    def test_what_root_holds_is_only_for_those_who_have_the_file_too(self):
        held = self.hold(self.client, affine(3, 3))
        self.assertEqual(list(self.user.json(wire.MODELS)["models"]), ["m"])
        self.assertNotIn(held.text, self.user.json(wire.STATS)["models"])

        def infer(*serial):
            return self.user.call(wire.frame(wire.INFER, [held.text], [("", X)], numbers=serial))

        self.assertEqual([infer().status, infer(held.numbers[0] ^ 2).status], ["denied", "not_found"])
        self.assertEqual(infer(*self.hold(self.user, affine(3, 3)).numbers).outputs[0][0, 0], 6)

    def test_their_descriptors_must_be_memory(self):
        with open("/proc/self/status") as file:
            refusal = self.user.hold({"m": file.fileno()})
        self.assertEqual(refusal.status, "invalid")
        self.assertIn("memfd", refusal.text)


if __name__ == "__main__":
    unittest.main()
