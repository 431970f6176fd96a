"""What each policy promises about locks, the heap, memory and idle time."""

import os
import time
import unittest

import numpy as np
from support.daemon import POLICIES, SOURCE, Daemon, is_sanitized, wait_until
from support.onnx_writer import Layers, affine, scratch_hungry
from support.probe import Probe
from support.traffic import noise
from support.wire import Wire

MIB = 1 << 20


class Sharing(unittest.TestCase):
    def test_workers_lock_only_under_a_locking_policy_and_never_allocate(self):
        config = {"workers": 2, "models": {policy: {"path": "m", "sharing": policy} for policy in POLICIES}}
        with Probe() as probe, Daemon(config, {"m": Layers().file}, probe.env) as daemon:
            for policy in POLICIES:
                before = probe.counts()
                result = daemon.json("bench", policy, "--requests", 10000, "--clients", 12)
                locks, heap_calls = np.subtract(probe.counts(), before)
                stats = daemon.json("stats")["models"][policy]
                with self.subTest(policy):
                    self.assertEqual((result["requests"], result["errors"], heap_calls), (10000, 0, 0))
                    if policy in ("disabled", "per_worker"):
                        self.assertEqual((locks, stats["lock_acquisitions"], stats["lock_wait_ns"]), (0, 0, 0))
                    else:
                        self.assertGreaterEqual(locks, 10000)
                        self.assertEqual(stats["lock_acquisitions"], stats["requests"])

    def test_four_models_on_four_workers_need_scratch_as_16_4_1_4(self):
        scratch, resident, side = {}, {}, 128 if is_sanitized() else 1024
        for policy in POLICIES:
            config = {"workers": 4, "sharing": policy, "models": {name: {"path": "m"} for name in "abcd"}}
            with Daemon(config, {"m": scratch_hungry(side)}) as daemon:
                stats = daemon.json("stats")
                scratch[policy], resident[policy] = stats["workspace_bytes"], daemon.resident_bytes()
                self.assertEqual(sum(workspace["bytes"] for workspace in stats["workspaces"]), scratch[policy])
        one = scratch["global"]
        self.assertGreaterEqual(one, 4 * side * side)
        self.assertEqual([scratch[policy] / one for policy in POLICIES], [16, 4, 1, 4])
        for policy in () if is_sanitized() else POLICIES:
            self.assertAlmostEqual(resident[policy] - resident["global"], scratch[policy] - one, delta=2 * MIB)

    def test_stats_show_which_models_share_which_workspace(self):
        models = {f"{policy}{i}": {"path": "m", "sharing": policy} for policy in POLICIES for i in range(2)}
        models["disabled0"]["instances"] = models["disabled1"]["instances"] = 1
        with Daemon({"workers": 2, "models": models}, {"m": Layers().file}) as daemon:
            found = [(w["models"], w.get("worker")) for w in daemon.json("stats")["workspaces"]]
        expected = [(["disabled0"], 0), (["disabled1"], 1), (["per_model0"], None), (["per_model1"], None)]
        expected += [(["global0", "global1"], None), *((["per_worker0", "per_worker1"], i) for i in range(2))]
        self.assertEqual(found, expected)

    def test_the_methods_of_one_file_are_one_model_also_after_a_reload(self):
        methods = {"negate": "m", "square": "./m"}
        config = {"sharing": "per_model", "models": {m: {"path": path, "method": m} for m, path in methods.items()}}
        config["models"]["again"] = {"path": "m", "method": "square"}
        with Daemon(config, {"m": (SOURCE / "tests/data/tflite/signatures.tflite").read_bytes()}) as daemon:
            for queue in (5, 6):
                found = [workspace["models"] for workspace in daemon.json("stats")["workspaces"]]
                self.assertEqual(found, [["negate", "square"], ["again"]])
                x = noise(*map(abs, daemon.json("info", "negate")["inputs"][0]["shape"]))
                np.testing.assert_array_equal(daemon.infer("negate", x)[0], -x)
                config["models"]["negate"]["queue"] = queue
                daemon.configure(config)
                self.assertEqual(daemon.json("reload")["loaded"], ["negate"])

    def test_a_link_in_another_folder_is_another_model_since_its_companions_may_differ(self):
        models = {"negate": {"path": "m", "method": "negate"}, "square": {"path": "other/m", "method": "square"}}
        files = {"m": (SOURCE / "tests/data/tflite/signatures.tflite").read_bytes(), "other/data": b""}
        daemon = Daemon({"sharing": "per_model", "models": models}, files)
        os.link(daemon.dir / "m", daemon.dir / "other/m")
        with daemon:
            self.assertEqual([w["models"] for w in daemon.json("stats")["workspaces"]], [["negate"], ["square"]])

    def test_weights_are_held_once_however_many_workers_there_are(self):
        files, held = {"m": Layers(64 if is_sanitized() else 512, depth=4).file}, []
        for workers in (1, 8):
            with Daemon({"workers": workers, "models": {"m": {"path": "m"}}}, files) as daemon:
                held.append((daemon.json("info", "m")["weight_bytes"], daemon.resident_bytes()))
        self.assertEqual(held[0][0], held[1][0])
        if not is_sanitized():
            self.assertLess(held[1][1] - held[0][1], len(files["m"]) / 2)

    @unittest.skipIf(is_sanitized(), "a sanitizer has a thread of its own")
    def test_an_idle_daemon_never_wakes(self):
        net = Layers(256, rows=64)
        models = {"one": {"path": "m"}, "pool": {"path": "m", "threads": 2, "sharing": "global"}}
        with Daemon({"workers": 2, "models": models}, {"m": net.file}) as daemon, Wire(daemon.socket) as client:
            for name in models:
                client.infer(name, noise(64, 256), timeout_ns=200_000_000)
            client.stats("one")
            wait_until(lambda: all(daemon.thread_state(thread) == "S" for thread in daemon.threads()), "rest")
            time.sleep(0.05)
            before = daemon.n_wakeups()
            time.sleep(0.4)  # the absence of events takes time to see
            self.assertEqual(daemon.n_wakeups(), before)

    def test_workers_default_to_the_allowed_cores(self):
        config, one_cpu = {"models": {"m": {"path": "m"}}}, {min(os.sched_getaffinity(0))}
        with Daemon(config, {"m": affine()}, preexec_fn=lambda: os.sched_setaffinity(0, one_cpu)) as daemon:
            self.assertEqual([name for name in daemon.threads().values() if "work" in name], ["xnnd-work-0"])
            np.testing.assert_array_equal(daemon.infer("m", np.ones((1, 4), "float32"))[0], [[3] * 4])


if __name__ == "__main__":
    unittest.main()
