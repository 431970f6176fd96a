"""http_tools.py [MODELS]: checks the daemon with tritonclient, perf_analyzer, promtool and HAProxy, on loopback.

MODELS is a folder with a manifest.json, and a folder for each model with its file, in/N.npy and out/N.npy.
"""

import json
import re
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import tritonclient.http as triton
from support.daemon import SOURCE, TIMEOUT, wait_until
from support.examples import DIGITS, code_blocks, run_as_user
from support.onnx_writer import identity
from support.web import Connection, WebDaemon, ask, binary_request, free_port, json_request, request
from tritonclient.utils import InferenceServerException, np_to_triton_dtype

CLUSTER = SOURCE / "examples/cluster"
DIGITS_MODEL = {"digits": {"path": str(DIGITS / "digits.onnx")}}
N_CLIENTS = 4


def infer(client, model, arrays, binary):
    """Takes every name from the metadata, which must also fit the tensors."""
    metadata, inputs = client.get_model_metadata(model), []
    for port, array in zip(metadata["inputs"], arrays, strict=True):
        inputs.append(triton.InferInput(port["name"], list(array.shape), port["datatype"]))
        inputs[-1].set_data_from_numpy(array, binary_data=binary)
    wanted = [triton.InferRequestedOutput(port["name"], binary_data=binary) for port in metadata["outputs"]]
    result = client.infer(model, inputs, outputs=wanted)
    outputs = [result.as_numpy(port["name"]) for port in metadata["outputs"]]
    for port, array in zip(metadata["inputs"] + metadata["outputs"], arrays + outputs, strict=True):
        fits = len(port["shape"]) == array.ndim and all(n in (-1, array.shape[i]) for i, n in enumerate(port["shape"]))
        assert port["datatype"] == np_to_triton_dtype(array.dtype) and (fits or port["shape"] == [-1]), (model, port)
    return outputs


def compare(got, want, atol, top1=False, first=None):
    assert (got.dtype, got.shape) == (want.dtype, want.shape)
    if first:
        got, want = (array.take(range(first["count"]), first["axis"]) for array in (got, want))
    np.testing.assert_allclose(got.astype(float), want.astype(float), rtol=0, atol=atol)
    assert not top1 or got.argmax() == want.argmax()


def check_models(folder):
    manifest = json.loads((folder / "manifest.json").read_text())
    for entry in manifest:
        name, case = entry["name"], entry["cases"]["infer"]
        config = {"workers": 1, "models": {name: {"path": str(folder / name / entry["file"]), **case["config"]}}}
        arrays = [np.load(path) for path in sorted((folder / name).glob("in/*.npy"), key=lambda path: int(path.stem))]
        with WebDaemon(config) as daemon, triton.InferenceServerClient(f"127.0.0.1:{daemon.port}") as client:
            for binary in (False, True):
                outputs = infer(client, name, arrays, binary)
                for position, tolerance in case["tolerance"].items():
                    compare(outputs[int(position)], np.load(folder / name / f"out/{position}.npy"), **tolerance)
    print(f"tritonclient: {len(manifest)} models are right in JSON and in binary")


def check_client(daemon):
    with triton.InferenceServerClient(f"127.0.0.1:{daemon.port}") as client:
        assert client.is_server_live() and client.is_server_ready() and client.is_model_ready("digits", "1")
        assert not client.is_model_ready("absent") and client.get_server_metadata()["name"] == "xnnd"
        assert client.get_model_config("digits")["input"][0]["dims"] == [-1, 1, 8, 8]
        arrays = [np.int64([-(2**63), 2**53 + 1]), np.uint64([2**64 - 1]), np.array([True, False])]
        for binary in (False, True):
            for got, want in zip(infer(client, "echo", arrays, binary), arrays, strict=True):
                np.testing.assert_array_equal(got, want, strict=True)
        with np.testing.assert_raises_regex(InferenceServerException, "is missing"):
            client.infer("digits", [])
    script = code_blocks("http.md", "python")[0].replace(":8000", f":{daemon.port}")
    assert run_as_user(daemon, sys.executable, "-c", script) == "(1, 10)\n"
    print("tritonclient: health, configuration, 64-bit integers, errors and the manual's example")


def check_perf_analyzer(daemon):
    command = re.search("`(perf_analyzer .*?)`", (SOURCE / "docs/http.md").read_text())[1]
    words = command.replace(":8000", f":{daemon.port}").split()
    for form in ("binary", "json"):
        brief = ["-p", 300, "-s", 999, "--input-tensor-format", form, "--output-tensor-format", form]
        rate = float(re.search(r"Throughput: (\S+) infer/sec", run_as_user(daemon, *words, *brief))[1])
        assert rate > 0 and daemon.json("stats")["models"]["digits"]["requests"] > rate * 0.3
        print(f"perf_analyzer: ran in {form}")


def check_promtool(daemon):
    text = daemon.ask(request("/metrics")).body
    assert rb'model="odd \"\\ name"' in text
    subprocess.run(["promtool", "check", "metrics"], input=text, check=True, timeout=TIMEOUT)
    print(f"promtool: {len(text.splitlines())} lines pass")


def send_until(stop, port, message, right):
    """Repeats nothing: any failure ends the check. Returns the number of answers."""
    count = 0
    with Connection(port) as connection:
        while not stop.is_set():
            np.testing.assert_allclose(connection.ask(message).outputs()["scores"], right, atol=1e-5)
            count += 1
    return count


def start_balancer(stack, replicas, retries):
    """The example's config on our ports. Without its retries, only the drain can save a request."""
    ports = [free_port(), *(replica.port for replica in replicas)]
    text = re.sub(r":800(\d)", lambda found: f":{ports[int(found[1])]}", (CLUSTER / "haproxy.cfg").read_text())
    if not retries:
        text = re.sub("retry-on .*", "retries 0", text)
    path = replicas[0].write("haproxy.cfg", text.encode())
    stack.callback(stack.enter_context(subprocess.Popen(["haproxy", "-q", "-db", "-f", path])).terminate)

    def answers():
        try:
            return ask(ports[0], request("/v2/health/ready")).status == 200
        except ConnectionError:
            return False

    wait_until(answers, "HAProxy")
    return ports[0]


def check_haproxy(retries):
    config = json.loads((CLUSTER / "xnnd.json").read_text()) | {"models": DIGITS_MODEL}
    pictures = np.random.default_rng(0).random((128, 1, 8, 8), "float32")
    with ExitStack() as stack:
        listens = [{"http": {"listen": f"127.0.0.1:{free_port()}"}} for _ in range(2)]
        replicas = [stack.enter_context(WebDaemon(config | listen)) for listen in listens]
        port, stop = start_balancer(stack, replicas, retries), threading.Event()
        (right,) = replicas[0].infer("digits", pictures)
        pool = stack.enter_context(ThreadPoolExecutor(N_CLIENTS))
        stack.callback(stop.set)
        clients = [
            pool.submit(send_until, stop, port, build("digits", {"picture": pictures[:count]}), right[:count])
            for build in (json_request, binary_request)
            for count in (1, len(pictures))  # the larger is more than HAProxy keeps for a retry
        ]

        def is_serving(replica):
            for client in clients:
                if client.done():
                    client.result()
            return replica.json("stats")["models"]["digits"]["requests"] >= 100

        for replica in replicas * 2:
            wait_until(lambda: all(map(is_serving, replicas)), "both replicas to get requests")
            assert replica.stop() == 0
            replica.start()
        wait_until(lambda: all(map(is_serving, replicas)), "both replicas to get requests")
        stop.set()
        total = sum(client.result() for client in clients)
    print(f"HAProxy {'with' if retries else 'without'} retries: all {total} requests were right across 4 restarts")


def main():
    models = DIGITS_MODEL | {name: {"path": "echo"} for name in ("echo", 'odd "\\ name')}
    with WebDaemon({"models": models}, {"echo": identity(("int64", [2]), ("uint64", [1]), ("bool", [2]))}) as daemon:
        check_client(daemon)
        check_perf_analyzer(daemon)
        check_promtool(daemon)
    for retries in (True, False):
        check_haproxy(retries)
    for folder in sys.argv[1:]:
        check_models(Path(folder).resolve())


if __name__ == "__main__":
    main()
