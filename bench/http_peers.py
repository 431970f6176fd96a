"""Serves the digit reader over HTTP with xnnd and with Triton, and compares requests per second and memory.

Every server has the same one core, and the client has another. Triton runs twice, each time calling ONNX Runtime
from its Python back end: as PyTriton sets it up, and with the model inside the back end, which saves a hop.
"""

import argparse
import os
import select
import shutil
import signal
import subprocess
import sys
import sysconfig
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from importlib.metadata import version
from pathlib import Path
from statistics import median

import numpy as np
from pytriton.utils.distribution import get_libs_path, get_root_module_path, get_stub_path
from triton_model import open_session

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))
from support.daemon import TIMEOUT, wait_until  # noqa: E402
from support.examples import DIGITS  # noqa: E402
from support.web import Connection, WebDaemon, ask, binary_request, free_port, json_request, request  # noqa: E402

ROUNDS, N_CONNECTIONS = 3, 4
ADAPTER = Path(__file__).with_name("triton_model.py")
MODEL_CONFIG = """backend: "python"
input { name: "picture" data_type: TYPE_FP32 dims: [1, 1, 8, 8] }
output { name: "scores" data_type: TYPE_FP32 dims: [1, 10] }
instance_group { kind: KIND_CPU }
"""
Server = tuple[int, int]  # its port and its process


@contextmanager
def peer(command: list[object], port: int, env: dict[str, str]) -> Iterator[Server]:
    with tempfile.TemporaryFile("w+") as log:
        process = subprocess.Popen([str(word) for word in command], env=os.environ | env, stdout=log, stderr=log)

        def is_ready() -> bool:
            if process.poll() is not None:
                log.seek(0)
                sys.exit(log.read())
            with suppress(ConnectionError):
                return bool(ask(port, request("/v2/models/digits/ready")).status == 200)
            return False

        try:
            wait_until(is_ready, "Triton")
            yield port, process.pid
        finally:
            process.send_signal(signal.SIGINT)
            process.wait(TIMEOUT)


def start_servers(stack: ExitStack) -> dict[str, Server]:
    folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
    daemon = stack.enter_context(WebDaemon({"workers": 1, "models": {"digits": {"path": os.environ["BENCH_MODEL"]}}}))
    libraries = f"{get_libs_path()}:{sysconfig.get_config_var('LIBDIR')}"
    env = {"LD_LIBRARY_PATH": libraries, "PYTRITON_HOME": str(folder / "home")}
    port = free_port()
    wrapped = stack.enter_context(peer([sys.executable, ADAPTER, port], port, env))

    model, triton, port = folder / "models/digits", get_root_module_path() / "tritonserver", free_port()
    (model / "1").mkdir(parents=True)
    (model / "config.pbtxt").write_text(MODEL_CONFIG)
    (model / "1/model.py").write_text(f"import sys\nsys.path += {sys.path}\nfrom triton_model import TritonPythonModel")
    backend = shutil.copytree(triton / "backends/python", folder / "backends/python")
    shutil.copy(get_stub_path(sysconfig.get_python_version()), backend)
    command = [
        triton / "bin/tritonserver",
        f"--model-repository={model.parent}",
        f"--backend-directory={backend.parent}",
    ]
    command += ["--http-address=127.0.0.1", f"--http-port={port}", "--allow-grpc=false", "--allow-metrics=false"]
    env |= {"PYTHONHOME": sys.base_prefix, "PYTHONDONTWRITEBYTECODE": "1"}
    direct = stack.enter_context(peer(command, port, env))
    return {"xnnd": (daemon.port, daemon.pid), "PyTriton": wrapped, "Triton alone": direct}


def rate(port: int, message: bytes, seconds: float) -> float:
    """Each connection waits for its answer, which must be the same as ever, before it asks again."""
    body, poll, count = ask(port, message).body, select.poll(), 0
    with ExitStack() as stack:
        sockets = [stack.enter_context(Connection(port)).socket for _ in range(N_CONNECTIONS)]
        received = {each.fileno(): b"" for each in sockets}
        for each in sockets:
            poll.register(each, select.POLLIN)
            each.sendall(message)
        start = time.monotonic()
        while received:
            for fd, _ in poll.poll(1000 * TIMEOUT) or sys.exit("no right answer came"):
                received[fd] += os.read(fd, 65536) or sys.exit("the server hung up")
                if not received[fd].endswith(body):
                    continue
                count, received[fd] = count + 1, b""
                if time.monotonic() < start + seconds:
                    os.write(fd, message)
                else:
                    del received[fd]
        return count / (time.monotonic() - start)


def mebibytes(pid: int, key: str) -> float:
    """Of a process and all below it."""
    lines = Path(f"/proc/{pid}/smaps_rollup").read_text().splitlines()
    own = next(int(line.split()[1]) for line in lines if line.startswith(f"{key}:")) / 1024
    children = " ".join(path.read_text() for path in Path(f"/proc/{pid}/task").glob("*/children")).split()
    return own + sum(mebibytes(int(child), key) for child in children)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=1, help="of each measurement")
    seconds = parser.parse_args().seconds
    os.environ["BENCH_MODEL"] = str(DIGITS / "digits.onnx")
    inputs = {"picture": np.random.default_rng(0).random((1, 1, 8, 8), "float32")}
    (right,) = open_session().run(None, inputs)
    cores = os.sched_getaffinity(0)
    print(", ".join(f"{name} {version(name)}" for name in ("nvidia-pytriton", "onnxruntime")))
    with ExitStack() as stack:
        os.sched_setaffinity(0, {max(cores)})
        servers = start_servers(stack)
        os.sched_setaffinity(0, {min(cores)})
        for form, message in {
            "JSON": json_request("digits", inputs),
            "binary": binary_request("digits", inputs),
        }.items():
            for port, _ in servers.values():
                np.testing.assert_allclose(ask(port, message).outputs()["scores"], right, atol=1e-5)
            rounds = [[rate(port, message, seconds) for port, _ in servers.values()] for _ in range(ROUNDS)]
            rates = [median(column) for column in zip(*rounds, strict=True)]
            for name, value in zip(servers, rates, strict=True):
                print(f"{form:7}{name:13}{value:8.0f} requests/s; xnnd serves {rates[0] / value:.1f} times that")
        # Pages that a peer's processes share count once, and all of xnnd's count whole.
        sizes = [mebibytes(pid, "Rss" if name == "xnnd" else "Pss") for name, (_, pid) in servers.items()]
        for name, size in zip(servers, sizes, strict=True):
            print(f"memory {name:13}{size:8.1f} MiB; xnnd takes {sizes[0] / size:.3f} of that", flush=True)


if __name__ == "__main__":
    main()
