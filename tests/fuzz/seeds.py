"""seeds.py TARGET FOLDER: writes the inputs from which a fuzz target starts."""

import json
import sys
from pathlib import Path

import numpy as np
from client.test_input_files import X, npy
from client.test_pictures import RGB, exif, jpeg, png
from support import amp_models, records, web, wire
from support import stream_wire as stream
from support.examples import code_blocks

PICTURE, WINDOW = np.ones((1, 1, 8, 8), "float32"), np.ones((1, 1, 64), "float32")


def wire_seeds():
    """For the models of live.h."""
    block, drive = np.ones((2, 1, 1, 4), "float32"), np.float32([1])
    step = wire.frame(stream.STEP, [], [("", block), ("drive", drive)])
    turns = step + wire.frame(stream.RESET) + step + wire.frame(stream.CLOSE) + step
    signal = np.ones((1, 1, 16500), "float32")  # long enough for its result to be mapped too
    mapped = [
        wire.frame(wire.INFER, [name], [("", x)], numbers=[0, 1 << 17], mapped_at=64)
        for name, x in (("digits", PICTURE), ("plain", signal))
    ]
    return [
        *(wire.frame(wire.MAP, numbers=[1 << 18]) + frame + wire.frame(wire.MAP, numbers=[64]) for frame in mapped),
        wire.frame(wire.HOLD, ["a.onnx"], n_fds=1) + wire.frame(wire.INFER, ["digits"], [("", PICTURE)], numbers=[1]),
        wire.frame(wire.HOLD, ["b/c", "d"], id=1, n_fds=2, numbers=[2]) + wire.frame(wire.UNLOAD, ["c@1"]),
        wire.infer_frame("digits", PICTURE, timeout_ns=10**9) + wire.infer_frame("plain", WINDOW, drive=drive),
        wire.infer_frame("model", X, named=np.int8([])),
        wire.frame(wire.LOAD, ["a", "b", ""], n_fds=1),
        wire.frame(stream.OPEN, ["fx"]) + turns,
        stream.addressed(wire.frame(stream.OPEN, ["plain"], [("0", WINDOW)]), 0, stream.SHARED) + step,
        *(wire.frame(kind, ["fx"]) for kind in range(wire.DESCRIBE, wire.UNLOAD + 1)),
    ]


def http_seeds():
    arrays = {"a": X, "b": np.int64([-(2**63)]), "c": np.array(True), "d": np.float16([np.nan]), "e": np.ones(1) / 3}
    more = {"id": "é\n😀", "outputs": [{"name": "y", "parameters": {"binary_data": True}}]}
    text = web.json_request("m", arrays, {"Content-Type": "application/json", "Host": "[::1]:80"}, **more)
    binary = web.binary_request("m", {"a": np.float32([0, 0.1]), "b": np.float64([1e-300])})
    nested = (
        b'{"inputs":[{"name":"x","shape":[2,1],"datatype":"BF16","data":[[1e3],[-0.5]]}],"parameters":{"timeout":1}}'
    )
    served = [form("plain", {"input": WINDOW}) for form in (web.json_request, web.binary_request)]
    served.append(web.json_request("digits", {"0": PICTURE}, {"Expect": "100-continue"}, outputs=[{"name": "0"}]))
    paths = ["/metrics", "/v2/health/ready", "/v2/models/%66x/versions/1/config", "http://a/v2/models/fx/ready?b"]
    bodies = [message.partition(b"\r\n\r\n")[2] for message in (text, binary, *served)]
    served += [web.in_chunks(served[1], 100), *map(web.request, paths)]
    return [text, web.in_chunks(binary, 50, b"a: b\r\n"), web.request("/v2") * 2, nested, *bodies, *served]


def config_seeds():
    top = Path(__file__).parents[2]
    shown = [block.encode() for block in code_blocks("config.md", "jsonc") + code_blocks("http.md", "json")]
    model = {"path": "m", "method": "f", "instances": 2, "threads": 1, "queue": 4, "plans": 5, "strict_shapes": True}
    model |= {"users": ["root", 7], "groups": 8, "constants": {"a": [[2**53, True]]}, "state": {"é": 1}}
    model["audio"] = {"block": 2, "channels": 2, "input": 0, "output": "y", "axis": -1}
    model["realtime"] = {"cpu": [0, 1], "poll_us": 5}
    model["image"] = {"mean": [1, 2, 3], "resize": "pad"}
    rest = {"socket": "s", "socket_mode": "0600", "socket_group": "root", "memory_limit": "1.5 GiB", "drain_ms": 1}
    rest |= {"limits": {"pipeline": 9, "plan_bytes": 4096}, "http": {"listen": "[::1]:80", "hosts": ["a"]}}
    shown += [b"\xef\xbb\xbf/* a */ # b\r\n" + json.dumps(rest | {"models": {"m": model}}).encode()]
    return shown + [path.read_bytes() for path in sorted(top.glob("examples/*/xnnd.json"))]


def ring_seeds():
    push, reset, version = bytes([128, 0, 1]), bytes([128, 2, 1]), bytes([4, 0, 1])
    return [push * 20, reset + push * 4 + version]


def files_seeds():
    arrays = [npy(X), npy(np.asfortranarray(X.astype(">i2")), (2, 0)), npy(True)]
    texts = [b"[[1, 2.5e3, true], /* c */ [NaN, -4, 5],]", "[1]".encode("utf-16")]
    picture_choices = bytes([5, 9, 4, 1, 2, 4, 8, 0])
    return [*arrays, *texts, picture_choices, png(RGB, exif(6, "<")), jpeg(RGB[:1, :1, 0], exif(3, ">"))]


def models(suffix):
    """The fixtures, and the models among their records."""
    folder = Path(__file__).parents[1] / "data" / suffix
    inside = [record.model for path in folder.glob("*.xz") for record in records.read(path)]
    return [path.read_bytes() for path in sorted(folder.glob(f"*.{suffix}"))] + inside


def nam_seeds():
    slim = amp_models.array(1, 3, 1, slimmable={"method": "slice_channels_uniform"})
    files = [file for file, _ in (*amp_models.nam_examples().values(), amp_models.wavenet(slim))]
    files.append(amp_models.container(files[0], files[-1], metadata={"loudness": -20}))
    return [amp_models.encode(file) for file in files]


def rtneural_seeds():
    return [amp_models.encode(file) for file, _ in amp_models.rtneural_examples().values()]


def onnx_seeds():
    return models("onnx")


def pte_seeds():
    return models("pte")


def tflite_seeds():
    return models("tflite")


if __name__ == "__main__":
    for index, seed in enumerate(globals()[f"{sys.argv[1]}_seeds"]()):
        Path(sys.argv[2], f"seed-{index}").write_bytes(seed)
