"""Memory, as the kernel sees it: within memory_limit, bounded without one, and given back when it is idle."""

import time
import unittest
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from support import wire
from support.daemon import Daemon, is_sanitized, wait_until
from support.onnx_writer import Layers, model, node
from support.stream_wire import Stepped
from support.traffic import is_close, noise
from support.wire import Wire

MIB = 1 << 20
WEIGHTS = noise(64, 8, 5, 5) / 15
# Where XNNPACK runs this, it would keep 25 pointers for each pixel of the result.
PICTURES = model(
    [
        node("Conv", ["x", "w"], ["maps"], strides=[2, 2]),
        node("GlobalAveragePool", ["maps"], ["y"]),
    ],
    {"x": ("float32", [1, 8, "height", "width"])},
    {"y": ("float32", None)},
    {"w": WEIGHTS},
)
DENSE = Layers(400, depth=12, rows="n")  # 7 MiB, in pieces, and as much again once packed
# 16 MiB of weights in one piece. With an open axis that is no batch, they are packed only for the first request.
WIDE = model(
    [node("MatMul", ["x", "w"], ["y"])],
    {"x": ("float32", [1, "n", 2048])},
    {"y": ("float32", None)},
    {"w": np.ones((2048, 2048), "float32")},
)


def square(side):
    """Small at both ends, with a square of that side in between."""
    nodes = [node("MatMul", ["a", "b"], ["square"]), node("MatMul", ["square", "a"], ["y"])]
    return model(nodes, {"a": ("float32", [side, 2]), "b": ("float32", [2, side])}, {"y": ("float32", None)})


# Inside, it has a square whose side is the number of its positive inputs.
KEPT_SQUARE = model(
    [
        node("Greater", ["x", "zero"], ["mask"]),
        node("Compress", ["x", "mask"], ["kept"]),
        node("Unsqueeze", ["kept", "last"], ["column"]),
        node("Mul", ["column", "kept"], ["square"]),
        node("MatMul", ["square", "column"], ["product"]),
        node("ReduceSum", ["product"], ["y"], keepdims=0),
    ],
    {"x": ("float32", [4096])},
    {"y": ("float32", [])},
    {"zero": np.float32(0), "last": np.int64([1])},
)
FILES = {
    "kept": KEPT_SQUARE,
    "wide": WIDE,
    "square": square("n"),
    "other": square("m"),
    "pictures": PICTURES,
    "dense": DENSE.file,
}


def serve(*names, **config):
    return Daemon({"models": {name: {"path": name} for name in names}, **config}, FILES)


def ask_for_scratch(client, name, mib):
    side = int((mib * MIB / 4) ** 0.5)
    reply = client.ask(name, np.ones((side, 2), "float32"), np.ones((2, side), "float32"))
    assert reply.status != "ok" or (reply.outputs[0] == 2 * side).all()
    return reply


def positives_for(mib):
    return (np.arange(4096) < (mib * MIB / 4) ** 0.5).astype("float32")


def peak_bytes(daemon):
    return 1024 * daemon.status("VmHWM")


def random_request(client, random):
    kind = random.integers(3)
    if kind == 0:
        return ask_for_scratch(client, "square", random.uniform(1, 20))
    if kind == 1:
        return client.ask("pictures", np.ones((1, 8, *random.integers(50, 300, 2)), "float32"))
    x = noise(int(random.integers(1, 40)), 400, random=random)
    reply = client.ask("dense", x)
    assert reply.status != "ok" or is_close(reply.outputs[0], DENSE(x))
    return reply


class Accounts(unittest.TestCase):
    def test_whether_a_request_fits_does_not_depend_on_the_workers(self):
        for workers in 1, 32:
            with serve("square", workers=workers, memory_limit="48M") as daemon, Wire(daemon.socket) as client:
                self.assertEqual(ask_for_scratch(client, "square", 36).status, "ok")
                self.assertLess(client.json(wire.STATS)["workspace_bytes"], 38 * MIB)
                self.assertIn("memory_limit", ask_for_scratch(client, "square", 48).text)

    def test_one_models_idle_memory_makes_way_for_another(self):
        with serve("square", "other", "dense", workers=2, memory_limit="48M") as daemon, Wire(daemon.socket) as client:
            for name in "square", "other", "square":
                self.assertEqual(client.ask("dense", noise(30, 400)).status, "ok")
                self.assertEqual(ask_for_scratch(client, name, 24).status, "ok")

    def test_idle_weights_make_way_for_a_stage(self):
        with serve("kept", "wide", workers=1, memory_limit="64M") as daemon, Wire(daemon.socket) as client:
            client.infer("wide", noise(1, 100, 2048))
            self.assertEqual(client.ask("kept", positives_for(30)).status, "ok")

    def test_idle_memory_makes_way_for_a_streams_stage(self):
        with serve("kept", "square", workers=1, memory_limit="48M") as daemon, Wire(daemon.socket) as client:
            with Stepped(daemon.socket, "kept") as stream:
                self.assertEqual(ask_for_scratch(client, "square", 30).status, "ok")
                self.assertEqual(stream.step(positives_for(30)).status, "ok")
                self.assertLess(client.json(wire.STATS)["memory_bytes"], 48 * MIB)
                self.assertEqual(stream.step(positives_for(60)).status, "limit")

    def test_the_cache_is_bounded_in_bytes_without_a_limit(self):
        config = {"workers": 1, "limits": {"cache_bytes": "1M"}, "models": {"m": {"path": "pictures", "plans": 1000}}}
        with Daemon(config, FILES) as daemon, Wire(daemon.socket) as client:
            for width in range(60, 120):
                client.infer("m", np.ones((1, 8, 60, width), "float32"))
            self.assertGreaterEqual(client.stats("m")["plans_made"], 60)
            wait_until(lambda: client.stats("m")["plans"] < 20, "old plans to go")


@unittest.skipIf(is_sanitized(), "a sanitizer has memory of its own")
class Resident(unittest.TestCase):
    def test_random_shapes_on_several_models_stay_within_the_limit(self):
        def ask(seed):
            random = np.random.default_rng(seed)
            with Wire(daemon.socket) as client:
                return [random_request(client, random).status for _ in range(40)]

        with serve(workers=4) as daemon:
            idle = daemon.resident_bytes()
        with (
            serve("square", "pictures", "dense", workers=4, memory_limit="56M") as daemon,
            ThreadPoolExecutor() as pool,
        ):
            statuses = {status for part in pool.map(ask, range(4)) for status in part}
            self.assertEqual(statuses, {"ok"})
            self.assertLess(peak_bytes(daemon), 56 * MIB + idle)

    def test_idle_memory_makes_way_before_weights_are_packed(self):
        files = {"square": square("n"), "wide": WIDE}
        config = {"workers": 1, "memory_limit": "64M", "models": {name: {"path": name} for name in files}}
        with serve(workers=1) as daemon:
            idle = daemon.resident_bytes()
        with Daemon(config, files) as daemon, Wire(daemon.socket) as client:
            self.assertEqual(ask_for_scratch(client, "square", 38).status, "ok")
            client.infer("wide", noise(1, 100, 2048))
            self.assertLess(peak_bytes(daemon), 64 * MIB + idle)

    def test_only_the_worker_that_runs_a_large_shape_pays_and_it_gives_the_memory_back(self):
        with serve("square", workers=4) as daemon, Wire(daemon.socket) as client:
            ask_for_scratch(client, "square", 0.01)
            before = daemon.resident_bytes()
            for _ in range(4):
                self.assertEqual(ask_for_scratch(client, "square", 64).status, "ok")
            last_use = time.monotonic()
            self.assertGreater(daemon.resident_bytes(), before + 60 * MIB)
            self.assertLess(peak_bytes(daemon), before + 70 * MIB)

            wait_until(lambda: daemon.resident_bytes() < before + 2 * MIB, "the memory to come back")
            self.assertLess(time.monotonic() - last_use, 10)
            wait_until(lambda: stays_asleep(daemon, 1.2), "the daemon to rest")  # longer than the timer's least period
            self.assertLess(time.monotonic() - last_use, 15)


def stays_asleep(daemon, seconds):
    before = daemon.n_wakeups()
    time.sleep(seconds)
    return daemon.n_wakeups() == before


if __name__ == "__main__":
    unittest.main()
