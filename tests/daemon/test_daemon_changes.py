"""Reloading, loading and unloading, with and without traffic."""

import os
import signal
import socket
import threading
import unittest
from pathlib import Path

import numpy as np
from support import wire
from support.daemon import POLICIES, Daemon, is_sanitized, wait_until
from support.onnx_writer import Layers, affine, field, model, node, port, scratch_hungry, tensor
from support.probe import stalled
from support.traffic import checking, is_close, noise, traffic
from support.wire import Wire, infer_frame

X = np.ones((1, 4), "float32")
MIB = 1 << 20


def load(client, name, path, sharing=""):
    with open(path, "rb") as file:
        socket.send_fds(client.socket, [wire.frame(wire.LOAD, [name, str(path), sharing], n_fds=1)], [file.fileno()])
    return client.receive()


def with_offset_beside(gain):
    """y = x * gain + the numbers in the file "offset". Padding gives a swap time to fall within its load."""
    entry = field(1, "location") + field(2, "offset")
    offset = field(1, 4) + field(2, 1) + field(8, "offset") + field(13, entry) + field(14, 1)
    graph = field(1, [node("Mul", ["x", "gain"], ["t"]), node("Add", ["t", "offset"], ["y"])])
    graph += field(5, [offset, tensor("gain", np.array(gain, "f4"))]) + field(10, bytes(4 * MIB))
    graph += field(11, port("x", "float32", [1, 4])) + field(12, port("y", "float32", [1, 4]))
    return field(1, 8) + field(7, graph) + field(8, field(2, 17))


class Swaps(unittest.TestCase):
    def test_a_link_that_is_swapped_during_loads_never_mixes_two_versions(self):
        files = {}
        for n in 1, 2:
            files |= {f"{n}/m": with_offset_beside(n), f"{n}/offset": (10 * n * X).tobytes(), f"{n}/labels": b"%d" % n}
        daemon = self.enterContext(Daemon({"workers": 1, "models": {}}, files))
        (daemon.dir / "now").symlink_to("1")
        daemon.configure({"workers": 1, "models": {"m": {"path": "now/m", "labels": "now/labels"}}})
        done, random, seen = threading.Event(), np.random.default_rng(0), set()

        def swap():
            while not done.wait(random.uniform(0, 0.002)):
                (daemon.dir / "next").symlink_to(str(random.integers(1, 3)))
                (daemon.dir / "next").replace(daemon.dir / "now")

        swapper = threading.Thread(target=swap)
        swapper.start()
        self.addCleanup(swapper.join)
        self.addCleanup(done.set)
        client = self.enterContext(Wire(daemon.socket))
        for _ in range(60):
            client.json(wire.RELOAD)
            seen.add((client.infer("m", X)[0, 0], *client.json(wire.INFO, "m")["labels"]))
        self.assertEqual(seen, {(11, "1"), (22, "2")})


class Changes(unittest.TestCase):
    def setUp(self):
        self.config = {"workers": 1, "models": {"a": {"path": "a"}, "b": {"path": "b", "queue": 7}}}
        self.daemon = self.enterContext(Daemon(self.config, {"a": affine(1, 0), "b": affine(2, 0), "c": affine(3, 0)}))
        self.wire = self.enterContext(Wire(self.daemon.socket))

    def gains(self):
        return {name: self.wire.infer(name, X)[0, 0] for name in self.wire.json(wire.MODELS)["models"]}

    def reload(self):
        self.daemon.configure(self.config)
        return self.wire.json(wire.RELOAD)

    def test_a_reload_touches_only_what_changed(self):
        before = self.wire.json(wire.INFO, "a")
        self.daemon.write("b", affine(2, 0))  # written again, but the same
        self.assertEqual(self.reload(), {"loaded": [], "unloaded": [], "unchanged": ["a", "b"], "warnings": []})
        self.daemon.write("a", affine(5, 0))
        self.assertEqual(self.reload()["loaded"], ["a"])
        after = self.wire.json(wire.INFO, "a")
        self.assertNotEqual(after["version"], before["version"])
        self.assertEqual(after["generation"], before["generation"] + 1)
        self.config["models"] = {"c": {"path": "c"}, "a": {"path": "a", "sharing": "global"}}
        self.assertEqual(self.reload(), {"loaded": ["c", "a"], "unloaded": ["b"], "unchanged": [], "warnings": []})
        self.assertEqual(self.gains(), {"a": 5, "c": 3})
        self.assertEqual(self.wire.stats("a")["lock_acquisitions"], 1)

    def test_sighup_reloads_and_notices_new_labels(self):
        self.config["models"]["a"]["labels"] = "labels"
        self.daemon.write("labels", b"old")
        self.reload()
        self.daemon.write("labels", b"new")
        self.daemon.process.send_signal(signal.SIGHUP)
        wait_until(lambda: self.wire.json(wire.INFO, "a")["labels"] == ["new"], "the reload")

    def test_a_broken_config_or_model_changes_nothing(self):
        self.daemon.write("a", affine(5, 0))
        self.daemon.configure(b'{\n"models": {\n"a": {"pth": "a"}}}')
        self.assertRegex(self.daemon.refusal("reload"), r'config.json:3: .*"pth".*"path"')
        self.daemon.configure(self.config)
        self.daemon.write("b", affine(6, 0)[:70])
        self.assertIn('model "b"', self.daemon.refusal("reload"))
        self.assertEqual(self.gains(), {"a": 1, "b": 2})

    def test_overwriting_or_truncating_a_file_changes_nothing(self):
        self.daemon.write("a", b"\xff" * 1000)
        os.truncate(self.daemon.dir / "b", 0)
        self.assertEqual(self.gains(), {"a": 1, "b": 2})
        net = Layers(64, rows="n")
        self.daemon.ctl("load", "net", self.daemon.write("net", net.file))
        for rows, size in [(50, len(net.file)), (200, 0)]:  # a new shape reads the weights again
            self.daemon.write("net", b"\xff" * size)
            self.assertTrue(is_close(self.wire.infer("net", noise(rows, 64)), net(noise(rows, 64))))

    def test_settings_that_need_a_restart_are_named_each_time(self):
        self.config |= {"workers": 3, "socket": "elsewhere"}
        for _ in range(2):
            self.assertEqual([warning.split('"')[1] for warning in self.reload()["warnings"]], ["socket", "workers"])

    def test_load_and_unload_last_until_the_next_reload(self):
        self.daemon.ctl("load", "b", self.daemon.dir / "c", "--sharing", "PerModel")
        self.daemon.ctl("load", "new", self.daemon.dir / "c")
        self.daemon.ctl("unload", "a")
        self.assertEqual(self.gains(), {"b": 3, "new": 3})
        self.assertEqual(self.wire.stats("b")["sharing"], "per_model")
        self.assertIn('"a"', self.daemon.refusal("unload", "a"))
        self.reload()
        self.assertEqual(self.gains(), {"a": 1, "b": 2})

    def test_load_reads_the_descriptor_and_keeps_the_configured_settings(self):
        self.config["models"]["b"]["image"] = {"mean": 9}
        self.reload()
        self.assertEqual(load(self.wire, "b", self.daemon.dir / "c").status, "ok")
        self.assertEqual(self.wire.json(wire.INFO, "b")["image"]["mean"], [9] * 3)
        for name, file, sharing, status in [
            ("b", "log", "", "failed"),
            ("b", "a", "x", "invalid"),
            ("", "a", "", "invalid"),
        ]:
            self.assertEqual(load(self.wire, name, self.daemon.dir / file, sharing).status, status)
        self.assertEqual(self.gains(), {"a": 1, "b": 3})

    def test_requests_in_flight_finish_on_the_old_version(self):
        with Wire(self.daemon.socket) as other:
            with stalled(self.daemon, "xnnd-work-0"):
                other.send(infer_frame("a", X) + infer_frame("b", X))
                other.stats("a")
                self.daemon.write("a", affine(5, 0))
                del self.config["models"]["b"]
                self.reload()
            self.assertEqual({other.receive().outputs[0][0, 0] for _ in range(2)}, {1, 2})
        self.assertEqual(self.gains(), {"a": 5})


class Starting(unittest.TestCase):
    def test_a_model_that_stays_broken_does_not_block_a_reload(self):
        config = {"models": {"good": {"path": "good"}, "bad": {"path": "bad"}}}
        with Daemon(config, {"good": affine(1, 0)}) as daemon, Wire(daemon.socket) as client:
            daemon.write("good", affine(2, 0))
            report = client.json(wire.RELOAD)
            self.assertEqual(report["loaded"], ["good"])
            self.assertIn('"bad" still fails', report["warnings"][0])
            daemon.write("bad", affine(3, 0))
            self.assertEqual(client.json(wire.RELOAD)["loaded"], ["bad"])
            self.assertEqual(client.infer("bad", X)[0, 0], 3)

    def test_shapes_that_cannot_be_prepared_are_explained(self):
        inputs = {"x": ("float32", ["n"]), "to": ("int64", [2])}
        file = model([node("Reshape", ["x", "to"], ["y"])], inputs, {"y": ("float32", None)})
        shapes, strict = {"path": "m", "shapes": [{"x": [4]}]}, {"path": "m", "strict_shapes": True}
        with Daemon({"models": {"lenient": shapes, "strict": strict | shapes, "none": strict}}, {"m": file}) as daemon:
            for name in "lenient", "strict":
                self.assertEqual(daemon.infer(name, X[0], np.int64([2, 2]))[0].shape, (2, 2))
            self.assertIn('needs "shapes"', daemon.refusal("wait", "none"))

    def test_a_request_waits_for_a_model_that_is_still_loading(self):
        config = {"models": {"first": {"path": "m"}, "slow": {"path": "m", "labels": "pipe"}}}
        daemon = Daemon(config, {"m": affine()}, wait=False)
        os.mkfifo(daemon.dir / "pipe")
        with open(os.path.realpath(daemon.dir / "pipe"), "r+b", buffering=0) as pipe, daemon:
            daemon.ctl("wait", "first", "--timeout", 60)
            with Wire(daemon.socket) as client:
                client.send(infer_frame("slow", X, id=1) + wire.frame(wire.INFO, ["slow"], id=2))
                self.assertEqual(client.ask("slow", X, timeout_ns=1000).status, "timeout")
                self.assertEqual(client.stats("slow")["state"], "loading")
                self.assertEqual(client.infer("first", X)[0, 0], 3)
                descriptors = Path(f"/proc/{daemon.pid}/fd")
                wait_until(lambda: any(os.path.realpath(fd) == pipe.name for fd in descriptors.iterdir()), "a reader")
                pipe.write(b"label")
                pipe.close()
                self.assertEqual(
                    {(r.id, r.status) for r in (client.receive(), client.receive())}, {(1, "ok"), (2, "ok")}
                )


class UnderTraffic(unittest.TestCase):
    def test_200_reloads_lose_no_request_and_no_memory(self):
        nets, other = [Layers(64, seed=seed) for seed in range(2)], Layers(32, seed=2)
        config = {"workers": 2, "models": {"m": {"path": "m"}, "other": {"path": "other", "sharing": "global"}}}
        clients = 3 * [checking("m", (1, 64), *nets)] + [checking("other", (1, 32), other)]
        with Daemon(config, {"m": nets[0].file, "other": other.file}) as daemon, Wire(daemon.socket) as admin:

            def rotate(count):
                with traffic(daemon, clients):
                    for i in range(1, count + 1):
                        config["models"]["m"]["sharing"] = POLICIES[i % 4]
                        daemon.configure(config)
                        if i % 10 == 0:
                            daemon.write("m", nets[0].file[: 100 * i])
                            self.assertEqual(admin.call(wire.frame(wire.RELOAD)).status, "failed")
                        daemon.write("m", nets[i % 2].file)
                        self.assertEqual(admin.json(wire.RELOAD)["loaded"], ["m"])
                        self.assertTrue(is_close(admin.infer("m", noise(1, 64)), nets[i % 2](noise(1, 64))))
                wait_until(lambda: admin.json(wire.STATS)["connections"] == 1, "the clients to go")
                for _ in range(2):  # this frees spare buffers, and waits for old versions to be freed
                    admin.json(wire.RELOAD)
                return admin.json(wire.STATS), daemon.n_descriptors(), daemon.resident_bytes()

            before, after = rotate(8), rotate(200)
            for key in ("memory_bytes", "workspace_bytes"):
                self.assertEqual(after[0][key], before[0][key])
            self.assertEqual([stats["errors"] for stats in after[0]["models"].values()], [0, 0])
            self.assertEqual(after[1], before[1])
            if not is_sanitized():
                self.assertLess(after[2] - before[2], MIB)

    def test_each_request_gets_one_reply_across_unloads(self):
        net = Layers(32)

        def pipelined(client, random):
            x = noise(1, 32, random=random)
            client.send(b"".join(infer_frame("m", x, id=i) for i in range(8)))
            replies = [client.receive() for _ in range(8)]
            assert sorted(reply.id for reply in replies) == list(range(8))
            assert all(reply.status == "not_found" or is_close(reply.outputs[0], net(x)) for reply in replies)

        with Daemon({"workers": 2, "models": {"m": {"path": "m"}}}, {"m": net.file}) as daemon:
            with Wire(daemon.socket) as admin, traffic(daemon, 3 * [pipelined]):
                for i in range(40):
                    admin.json(wire.UNLOAD, "m")
                    self.assertEqual(load(admin, "m", daemon.dir / "m", POLICIES[i % 4]).status, "ok")


class Memory(unittest.TestCase):
    def test_memory_comes_back_after_an_unload(self):
        config = {"workers": 2, "sharing": "per_worker", "models": {"small": {"path": "small"}}}
        with Daemon(config, {"small": Layers().file, "large": scratch_hungry(768)}) as daemon:
            before, resident = daemon.json("stats"), daemon.resident_bytes()
            daemon.ctl("load", "heavy", daemon.write("heavy", Layers(512, 4).file))
            daemon.ctl("load", "large", daemon.dir / "large")
            self.assertGreater(daemon.json("stats")["workspace_bytes"], 4 * MIB)
            daemon.ctl("unload", "large")
            daemon.ctl("unload", "heavy")
            after = daemon.json("stats")
            self.assertEqual(after["workspace_bytes"], before["workspace_bytes"])
            self.assertAlmostEqual(after["memory_bytes"], before["memory_bytes"], delta=16384)
            if not is_sanitized():
                self.assertLess(daemon.resident_bytes() - resident, 2 * MIB)

    def test_what_would_pass_memory_limit_is_refused(self):
        net = Layers(16, rows="n")
        config = {"workers": 4, "memory_limit": "4M", "models": {"m": {"path": "m"}}}
        files = {
            "m": net.file,
            "heavy": Layers(512).file,
            "heavier": Layers(1024, 2).file,
            "wide": scratch_hungry(600),
        }
        with Daemon(config, files) as daemon, Wire(daemon.socket) as client:
            for name in ("heavy", "heavier", "wide"):
                self.assertIn("memory_limit", daemon.refusal("load", "m", daemon.dir / name))
            for rows in (20000, 100000):
                reply = client.ask("m", noise(rows, 16))
                self.assertEqual(reply.status, "limit")
                self.assertIn("memory_limit", reply.text)
            self.assertTrue(is_close(client.infer("m", noise(100, 16)), net(noise(100, 16))))
            self.assertLess(client.json(wire.STATS)["memory_bytes"], 4 * MIB)


if __name__ == "__main__":
    unittest.main()
