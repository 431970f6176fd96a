"""The cache of weights: what it saves, and that nothing which happens to it costs more than time."""

import errno
import os
import resource
import shutil
import signal
import stat
import subprocess
import tempfile
import unittest
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from support.daemon import BUILD, Daemon, is_sanitized, run, wait_until
from support.onnx_writer import Layers, field, model, node, stored_beside
from support.probe import Probe
from support.stream_wire import Stepped
from support.traffic import checking, is_close, noise, traffic
from support.wire import INFER, Wire, frame

MIB = 1 << 20
WIDTH = 512
NET, OTHER = (Layers(WIDTH, depth=4, seed=seed) for seed in (1, 2))


def narrow_layers():
    """Files that are packed in ways of their own, each with an input and the function that it computes."""
    random, n = np.random.default_rng(0), 1536
    ports = {"x": ("float32", [1, n])}, {"y": ("float32", [1, n])}
    values, scales = random.integers(0, 16, (n, n), "uint8"), 2.0 ** random.integers(-9, -6, (n, n // 32))
    nibbles = {"w": (values[:, ::2] | values[:, 1::2] << 4).reshape(n, -1, 16), "s": scales.astype("float32").ravel()}
    product = node("MatMulNBits", ["x", "w", "s"], ["y"], K=n, N=n, block_size=32) + field(7, "com.microsoft")
    file = model([product], *ports, nibbles) + field(8, field(1, "com.microsoft") + field(2, 1))
    yield "4 bits", file, noise(1, n), lambda x: x @ ((values - 8.0) * scales.repeat(32, 1)).T

    halves = (noise(n, n) / 40).astype("float16")
    nodes = [node("Cast", ["w"], ["wide"], to=1), node("MatMul", ["x", "wide"], ["y"])]
    yield "16 bits", model(nodes, *ports, {"w": halves}), noise(1, n), lambda x: x @ halves.astype(float)

    integers = np.clip(25 * noise(n, n), -127, 127).astype("int8")
    nodes = [node("QLinearMatMul", ["x", "one", "zero", "w", "one", "signed", "step", "middle"], ["y"])]
    constants = {"one": np.float32(1), "step": np.float32(4096), "zero": np.uint8(0), "middle": np.uint8(128)}
    ports = {"x": ("uint8", [16, n])}, {"y": ("uint8", [16, n])}
    file = model(nodes, *ports, constants | {"w": integers, "signed": np.int8(0)})
    x = random.integers(0, 256, (16, n), "uint8")
    yield "8 bits", file, x, lambda x: np.clip(np.rint(x @ integers.astype(float) / 4096) + 128, 0, 255)


def flip_a_weight(path):
    with open(path, "r+b") as file:
        file.seek(path.stat().st_size // 2 | 3)
        byte = file.read(1)
        file.seek(-1, os.SEEK_CUR)
        file.write(bytes([byte[0] ^ 0x40]))


def flip_and_hide(path):
    before = path.stat()
    flip_a_weight(path)
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


def overwrite_the_end(path):
    with open(path, "r+b") as file:
        file.seek(-min(100, path.stat().st_size), os.SEEK_END)
        file.write(b"\x01" * 50)


def replace_with_a_pipe(path):
    path.unlink()
    os.mkfifo(path, 0o600)


HARMS = {
    "one weight": flip_a_weight,
    "one weight, at the old time": flip_and_hide,
    "its index": overwrite_the_end,
    "zeros": lambda path: path.write_bytes(bytes(path.stat().st_size)),
    "halved": lambda path: os.truncate(path, path.stat().st_size // 2),
    "emptied": lambda path: os.truncate(path, 0),
    "deleted": Path.unlink,
    "a pipe": replace_with_a_pipe,
}


def mappings(daemon):
    """The resident KiB of each mapping of a file, by its path."""
    found, path = {}, ""
    for words in map(str.split, Path(f"/proc/{daemon.pid}/smaps").read_text().splitlines()):
        if not words[0].endswith(":"):
            path = " ".join(words[5:])
        elif words[0] == "Rss:" and path.startswith("/"):
            found[path] = found.get(path, 0) + int(words[1])
    return found


def setUpModule():
    try:
        os.close(os.open(BUILD, os.O_TMPFILE | os.O_WRONLY, 0o600))
    except OSError as error:
        if error.errno != errno.EOPNOTSUPP:
            raise
        raise unittest.SkipTest(f"the build's file system cannot hold a cache: {error}") from None


class CacheCase(unittest.TestCase):
    def setUp(self):
        # /tmp may be in memory, where the daemon trusts no file's times and so takes other paths.
        self.dir = Path(self.enterContext(tempfile.TemporaryDirectory(dir=BUILD)))
        self.cache, self.path = self.dir / "cache", self.dir / "net.onnx"
        self.path.write_bytes(NET.file)

    def daemon(self, env=None, keys=None, options=None, **top):
        config = {"workers": 2, "cache": str(self.cache), "models": {"m": {"path": str(self.path), **(keys or {})}}}
        return Daemon(config | top, env=env, **(options or {}))

    def entries(self, pattern="*.xnnd-[fp]*"):
        """The copies of files and the packed weights, each with what changes if it is written again."""
        return {path: (path.stat().st_ino, path.stat().st_mtime_ns) for path in self.cache.glob(pattern)}

    def assert_answers(self, daemon, net=NET, name="m"):
        x = noise(1, WIDTH)
        with Wire(daemon.socket) as client:
            self.assertTrue(is_close(client.infer(name, x), net(x)), "the answer is wrong")

    def await_mapping(self, daemon, name="m"):
        size = 2 * 4 * 4 * WIDTH * WIDTH
        wait_until(lambda: daemon.json("info", name)["mapped_bytes"] >= size, "the file and its weights to be mapped")

    def fill(self, net=NET, **options):
        with self.daemon(**options) as daemon:
            self.assert_answers(daemon, net)
            self.await_mapping(daemon)


class Savings(CacheCase):
    def test_a_restart_maps_what_was_packed_and_writes_nothing(self):
        self.fill()
        before = self.entries()
        self.assertEqual(sorted(path.suffix for path in before), [".xnnd-file", ".xnnd-packed"])
        with self.daemon() as daemon:
            self.assert_answers(daemon)
            (packed,) = self.entries("*.xnnd-packed")
            self.assertGreaterEqual(1024 * mappings(daemon)[str(packed)], 4 * MIB)
        self.assertEqual(self.entries(), before)

    def test_a_model_that_is_unloaded_at_once_is_kept_and_its_memory_comes_back(self):
        with self.daemon(models={}) as daemon:
            daemon.ctl("load", "m", self.path)
            daemon.ctl("unload", "m")
            self.assertEqual(len(self.entries()), 2)
            self.assertEqual(sum(kib for path, kib in mappings(daemon).items() if path.startswith(str(self.dir))), 0)

    def test_narrow_weights_are_found_again_too(self):
        for name, file, x, function in narrow_layers():
            self.path.write_bytes(file)
            before, answers, entries = self.entries("*.xnnd-packed"), [], []
            with self.subTest(name):
                for _ in range(2):
                    with self.daemon() as daemon:
                        answers += daemon.infer("m", x)
                    entries.append(self.entries("*.xnnd-packed"))
                np.testing.assert_allclose(answers[0], function(x), atol=1 if name == "8 bits" else 1e-3)
                np.testing.assert_array_equal(*answers)
                self.assertEqual((len(entries[0]), entries[1]), (len(before) + 1, entries[0]))

    @unittest.skipIf(is_sanitized(), "a sanitizer has memory of its own")
    def test_weights_are_resident_once(self):
        net = Layers(1024, depth=8)
        self.path.write_bytes(net.file)
        with Daemon({"workers": 2, "models": {}}) as daemon:
            idle = daemon.resident_bytes()
        for start in "cold", "warm":
            with self.subTest(start), self.daemon() as daemon:
                wait_until(lambda: daemon.json("info", "m")["mapped_bytes"] >= 64 * MIB, "the mapping")
                daemon.infer("m", noise(1, 1024))
                self.assertAlmostEqual(daemon.resident_bytes() - idle, 32 * MIB, delta=8 * MIB)
                self.assertLess(1024 * daemon.status("RssAnon"), 8 * MIB)

    def test_the_first_run_of_a_plan_too_long_to_rehearse_keeps_the_promise(self):
        net = Layers(1024, depth=4)
        self.path.write_bytes(net.file)
        for start in "cold", "warm":
            with self.subTest(start), Probe() as probe, self.daemon(probe.env, sharing="per_worker") as daemon:
                before, x = probe.counts(), noise(1, 1024)
                self.assertTrue(is_close(daemon.infer("m", x)[0], net(x)))
                self.assertEqual(probe.counts(), before)

    def test_new_shapes_are_packed_from_the_copy_after_the_file_is_gone(self):
        random = np.random.default_rng(0)
        table, filters = noise(3000, 192, random=random), noise(192, 192, 3, random=random) / 24
        nodes = [node("Gather", ["table", "ids"], ["rows"]), node("Transpose", ["rows"], ["x"], perm=[0, 2, 1])]
        nodes.append(node("Conv", ["x", "filters"], ["y"]))
        weights = {"table": table, "filters": filters}
        file = model(nodes, {"ids": ("int64", [1, "n"])}, {"y": ("float32", None)}, weights)
        for lengths in (3, 40), (300, 40, 4, 3):
            self.path.write_bytes(file)
            with self.daemon() as daemon, Wire(daemon.socket) as client:
                wait_until(lambda: daemon.json("info", "m")["mapped_bytes"], "the copy")
                self.path.unlink()
                for length in lengths:
                    ids = random.integers(0, len(table), (1, length))
                    want = sum(filters[:, :, k] @ table[ids[0, k : length - 2 + k]].T for k in range(3))
                    np.testing.assert_allclose(client.infer("m", ids)[0], want, atol=1e-3)

    def test_another_instruction_set_packs_its_own_from_the_same_copy(self):
        self.fill(env={"XNND_ISA": "base"})
        before = self.entries()
        self.fill(env={"XNND_ISA": "avx2"})
        if "avx2" not in Path("/proc/cpuinfo").read_text():
            self.skipTest("there is only one")
        self.assertEqual([path.suffix for path, _ in self.entries().items() - before.items()], [".xnnd-packed"])

    def test_entries_follow_the_contents_and_not_the_name_or_the_time(self):
        self.fill()
        before, status = self.entries(), self.path.stat()
        with open(self.path, "r+b") as file:
            file.write(OTHER.file)
        os.utime(self.path, ns=(status.st_atime_ns, status.st_mtime_ns))
        self.fill(OTHER)
        both = self.entries()
        self.assertEqual(len(both), 2 * len(before))
        self.path = self.dir / "renamed.onnx"
        self.path.write_bytes(NET.file)
        self.fill()
        self.assertEqual(self.entries(), both)


class Harm(CacheCase):
    def test_an_entry_that_was_harmed_between_starts_is_made_again(self):
        self.fill()
        for pattern in "*.xnnd-packed", "*.xnnd-file", "*":
            for name, harm in HARMS.items():
                with self.subTest(pattern=pattern, harm=name):
                    for path in list(self.cache.glob(pattern)):
                        if path.is_file():
                            harm(path)
                    if pattern == "*.xnnd-file":  # or else nothing would read it
                        next(self.cache.glob("*.xnnd-packed")).unlink()
                    self.fill()

    def test_one_models_entry_under_anothers_name_is_not_believed(self):
        self.fill()
        ours = self.entries()
        self.path.write_bytes(OTHER.file)
        self.fill(OTHER)
        for theirs in self.entries().keys() - ours.keys():
            shutil.copy(next(path for path in ours if path.suffix == theirs.suffix), theirs)
        self.fill(OTHER)

    def test_harm_to_a_mapped_entry_reaches_no_answer(self):
        for name, harm in HARMS.items():
            with self.subTest(name), self.daemon() as daemon:
                self.await_mapping(daemon)
                with traffic(daemon, [checking("m", (1, WIDTH), NET)] * 2, at_least=3):
                    for path in self.entries():
                        harm(path)
                self.assert_answers(daemon)

    def test_the_folder_may_be_deleted_at_any_time(self):
        with self.daemon() as daemon:
            self.await_mapping(daemon)
            self.cache.rename(self.dir / "gone")
            shutil.rmtree(self.dir / "gone", ignore_errors=True)
            self.assert_answers(daemon)
            self.path.write_bytes(OTHER.file)
            daemon.ctl("reload")
            self.await_mapping(daemon)
            self.assert_answers(daemon, OTHER)
        before = self.entries()
        self.fill(OTHER)
        self.assertEqual((len(before), self.entries()), (2, before))

    def test_overwriting_the_models_file_harms_nothing_before_or_after_its_copy_is_made(self):
        for waits in False, True:
            for name in "one weight", "zeros", "emptied":
                self.path.write_bytes(NET.file)
                shutil.rmtree(self.cache, ignore_errors=True)
                with self.subTest(waits=waits, harm=name), self.daemon() as daemon:
                    if waits:
                        self.await_mapping(daemon)
                        self.assertNotIn(str(self.path), mappings(daemon))
                    HARMS[name](self.path)
                    self.assert_answers(daemon)
                    self.await_mapping(daemon)
                    self.assert_answers(daemon)
                    (copy,) = self.entries("*.xnnd-file")
                    self.assertTrue(copy.read_bytes().startswith(NET.file))

    def test_a_file_that_is_open_for_writing_is_never_taken_on_trust(self):
        mapped = np.memmap(self.path, "uint8", "r+")
        mapped[:] = np.frombuffer(NET.file, "uint8")  # further writes to these dirty pages move no time
        self.fill()
        mapped[:] = np.frombuffer(OTHER.file, "uint8")
        self.fill(OTHER)

    def test_a_daemon_that_is_killed_leaves_only_whole_entries(self):
        daemon = self.daemon()
        daemon.start()
        wait_until(self.cache.exists, "the writing to begin")
        daemon.stop(signal.SIGKILL)
        with daemon:
            self.assert_answers(daemon)
            self.await_mapping(daemon)
        self.assertEqual(len(self.entries()), 2)

    def test_two_daemons_share_a_folder(self):
        for start in "together", "warm":
            first, second = (self.daemon(options={"wait": False}) for _ in range(2))
            with self.subTest(start), first, second:
                for daemon in first, second:
                    daemon.ctl("wait", "--timeout", 60)
                    self.await_mapping(daemon)
                    self.assert_answers(daemon)
                if start == "warm":
                    shared = mappings(first).keys() & mappings(second).keys()
                    self.assertTrue(any(path.endswith(".xnnd-packed") for path in shared))
                    for path in self.entries():
                        os.truncate(path, 0)
                    self.assert_answers(first)
                    self.assert_answers(second)
            self.fill()


class Room(CacheCase):
    def assert_serves_and_warns(self, daemon, words):
        with daemon:
            self.assert_answers(daemon)
            wait_until(lambda: words in daemon.log(), "a warning")
            self.assert_answers(daemon)
            self.assertEqual(daemon.log().count(words), 1)
        self.assertEqual(self.entries(), {})

    def test_a_folder_that_cannot_be_made_is_only_a_warning(self):
        self.cache = self.path / "cache"
        self.assert_serves_and_warns(self.daemon(), f"cannot keep weights in {self.cache}")

    def test_so_is_having_none(self):
        env = {"CACHE_DIRECTORY": "", "XDG_CACHE_HOME": "", "HOME": ""}
        self.assert_serves_and_warns(Daemon({"models": {"m": {"path": str(self.path)}}}, env=env), "no folder")

    def test_so_is_a_write_that_fails_midway(self):
        def limit():
            resource.setrlimit(resource.RLIMIT_FSIZE, (3 * MIB, 3 * MIB))

        self.assert_serves_and_warns(self.daemon(options={"preexec_fn": limit}), "File too large")

    def test_so_is_a_full_disk(self):
        self.cache.mkdir()
        prefix = ["unshare", "-rm", "sh", "-c", 'mount -t tmpfs -o size=1m none "$0" && exec "$@"', self.cache]
        if not shutil.which("unshare") or subprocess.run([*prefix, "true"], capture_output=True).returncode:
            self.skipTest("cannot mount a small disk")
        self.assert_serves_and_warns(self.daemon(options={"prefix": prefix}), "No space left")

    def test_so_is_a_model_past_the_limit(self):
        self.assert_serves_and_warns(self.daemon(cache_limit="1M"), '"cache_limit"')

    def test_the_oldest_idle_entries_make_way_and_nothing_else_does(self):
        self.cache.mkdir()
        (self.cache / "notes.txt").write_text("not the daemon's")
        os.utime(self.cache / "notes.txt", (0, 0))
        with self.daemon(cache_limit="26M") as lasting:
            self.await_mapping(lasting)
            held, added = self.entries(), []
            for seed in range(3, 7):
                net, before = Layers(WIDTH, depth=4, seed=seed), self.entries()
                self.path = self.dir / f"{seed}.onnx"
                self.path.write_bytes(net.file)
                self.fill(net, cache_limit="26M")
                added.append(self.entries().keys() - before.keys())
                for path in added[-1]:  # within one second, as on a fast machine
                    os.utime(path, (seed / 10, seed / 10))
                self.assertLessEqual(sum(path.stat().st_size for path in self.cache.iterdir()), 26 * MIB)
            self.assertEqual(self.entries().keys(), held.keys() | added[-2] | added[-1])
        self.assertTrue((self.cache / "notes.txt").exists())


class Privacy(CacheCase):
    def test_only_the_daemons_user_can_read_it_whatever_the_umask(self):
        self.fill(options={"umask": 0})
        self.assertEqual(stat.S_IMODE(self.cache.stat().st_mode), 0o700)
        self.assertEqual({stat.S_IMODE(path.stat().st_mode) for path in self.cache.iterdir()}, {0o600})

    def test_an_entry_that_others_could_have_written_is_replaced(self):
        self.fill()
        for path in self.entries():
            path.chmod(0o666)
        self.fill()
        self.assertEqual([stat.S_IMODE(path.stat().st_mode) for path in self.entries()], [0o600, 0o600])

    def test_a_model_that_is_only_in_memory_is_not_written(self):
        with self.daemon(models={}) as daemon, open(os.memfd_create("model"), "wb") as file:
            file.write(OTHER.file)
            file.flush()
            daemon.ctl("load", "secret", f"/dev/fd/{file.fileno()}", pass_fds=[file.fileno()])
            self.assert_answers(daemon, OTHER, "secret")
            daemon.ctl("load", "m", self.path)
            self.await_mapping(daemon)  # entries are written in order
        self.assertEqual(len(self.entries()), 2)

    def test_nor_is_one_that_the_config_names_by_its_descriptor(self):
        with open(os.memfd_create("model"), "wb") as file:
            file.write(NET.file)
            file.flush()
            self.path = f"/dev/fd/{file.fileno()}"
            with self.daemon(options={"pass_fds": [file.fileno()]}) as daemon:
                self.assert_answers(daemon)
        self.assertEqual(self.entries(), {})

    def test_nor_are_weights_in_memory_whose_graph_is_in_a_file(self):
        weights = noise(MIB // 4)
        self.path.write_bytes(stored_beside("weights", weights))
        with self.daemon(models={}) as daemon, Wire(daemon.socket) as client, open(self.path, "rb") as graph:
            with open(os.memfd_create("weights"), "wb") as file:
                file.write(weights.tobytes())
                file.flush()
                held = client.hold({"net.onnx": graph.fileno(), "weights": file.fileno()})
            ones = np.ones((1, len(weights)), "float32")
            (answer,) = client.call(frame(INFER, [held.text], [("", ones)], numbers=held.numbers)).outputs
            np.testing.assert_array_equal(answer[0], weights + 1)
        self.assertEqual(self.entries(), {})


class Residence(CacheCase):
    @contextmanager
    def streaming(self, keys):
        with self.daemon(keys=keys) as daemon:
            wait_until(lambda: self.entries("*.xnnd-packed"), "the packed weights")
            with Stepped(daemon.socket, "m") as stream:
                x = noise(1, WIDTH)
                self.assertTrue(is_close(stream.step(x).outputs[0], NET(x)))
                yield daemon

    def test_a_stream_that_must_keep_time_reads_no_page_that_the_kernel_may_drop(self):
        for keys in {"realtime": {}}, {"audio": {"rate": 16000, "block": WIDTH, "history": 0}}:
            shutil.rmtree(self.cache, ignore_errors=True)
            for start in "cold", "warm":
                with self.subTest(keys=keys, start=start), self.streaming(keys) as daemon:
                    cached = [kib for path, kib in mappings(daemon).items() if path.startswith(str(self.dir))]
                    self.assertEqual(sum(cached), 0)
                    self.assertGreaterEqual(1024 * daemon.status("RssAnon"), 4 * MIB)


class Settings(CacheCase):
    def test_the_default_is_systemds_folder_or_else_one_of_the_users(self):
        for env, folder in [
            ({"CACHE_DIRECTORY": f"{self.dir}/a:{self.dir}/b", "XDG_CACHE_HOME": f"{self.dir}/xdg"}, "a"),
            ({"CACHE_DIRECTORY": "", "XDG_CACHE_HOME": f"{self.dir}/xdg"}, "xdg/xnnd/weights"),
            ({"CACHE_DIRECTORY": "", "XDG_CACHE_HOME": "relative", "HOME": str(self.dir)}, ".cache/xnnd/weights"),
        ]:
            self.cache = self.dir / folder
            daemon = Daemon({}, env=env)
            daemon.command = [BUILD / "xnnd", "--socket", daemon.socket, f"m={self.path}"]
            with self.subTest(folder), daemon:
                self.await_mapping(daemon)
                self.assertEqual(len(self.entries()), 2)

    def test_a_path_is_relative_to_the_config_and_changes_only_with_a_restart(self):
        with self.daemon(cache="near") as daemon:
            self.await_mapping(daemon)
            self.assertTrue(list(daemon.dir.glob("near/*.xnnd-packed")))
            daemon.configure({"workers": 2, "cache": "far", "models": {}})
            self.assertEqual(daemon.json("reload")["warnings"], ['"cache" changes only with a restart'])

    def test_false_and_a_check_write_nothing(self):
        with self.daemon(cache=False, env={"CACHE_DIRECTORY": str(self.cache)}) as daemon:
            self.assert_answers(daemon)
            self.assertEqual(daemon.json("info", "m")["mapped_bytes"], 0)
        run("xnnd", "--check", self.path, env=os.environ | {"CACHE_DIRECTORY": str(self.cache)})
        self.assertFalse(self.cache.exists())

    def test_anything_else_is_refused(self):
        (self.dir / "config").write_text('{"cache": true, "models": {}}')
        self.assertIn("a folder's path, or false", run("xnnd", "--config", self.dir / "config", status=1).stderr)


if __name__ == "__main__":
    unittest.main()
