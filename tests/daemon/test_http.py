"""The Open Inference Protocol's routes and tensors, the metrics, and the manual's examples."""

import json
import shutil
import unittest
from urllib.parse import quote

import numpy as np
from support.daemon import comma_locale, run
from support.examples import DIGITS, code_blocks, run_as_user
from support.onnx_writer import TYPES, affine, identity, model, node
from support.web import (
    JSON_LENGTH,
    Connection,
    WebDaemon,
    binary_request,
    in_chunks,
    json_input,
    json_request,
    need_http,
    request,
)

setUpModule = need_http
DTYPES = [name for name in TYPES if name != "-"]
X = np.float32([[1, -2, 0.5, 4]])
ODD_NAME = 'a "b"\\/é%'
SUM = model(
    [node("Sum", ["x", "fixed", "knob"], ["y"])],
    {name: ("float32", ["n", 4] if name == "x" else [1]) for name in ("x", "fixed", "knob")},
    {"y": ("float32", ["n", 4])},
)
LOPSIDED = model(
    [node("Neg", ["x"], ["y"]), node("Transpose", ["x"], ["column"]), node("Add", ["x", "column"], ["square"])],
    {"x": ("float32", [1, "n"])},
    {"square": ("float32", ["n", "n"]), "y": ("float32", [1, "n"])},
)


def samples(dtype, count):
    """The type's extremes, and random bits."""
    if dtype == "bool":
        return np.array([True, False, True])
    if np.dtype(dtype).kind == "f":
        info = np.finfo(dtype)
        ends = [info.max, info.min, info.tiny, info.smallest_subnormal, -0.0, np.inf, -np.inf, np.nan, 0.1, 1e-4, 1000]
    else:
        ends = [np.iinfo(dtype).min, np.iinfo(dtype).max, np.iinfo(dtype).max - 1, 0]
    noise = np.frombuffer(np.random.default_rng(0).bytes(count * np.dtype(dtype).itemsize), dtype)
    return np.concatenate([np.array(ends, dtype), noise[noise == noise]])


def one_input(dtype, shape, data):
    text = f'{{"inputs":[{{"data":{data},"shape":{shape},"name":"x0","datatype":"{dtype}"}}]}}'
    return request(f"/v2/models/{dtype}/infer", text.encode())


class Protocol(unittest.TestCase):
    @classmethod
    def setUpClass(cls):
        files = {"affine": affine(), "sum": SUM, "all": identity(*((dtype, ["n" + dtype]) for dtype in DTYPES))}
        files |= {"FP32": identity(("float32", None)), "broken": b"nonsense", 'out"': identity(("int8", [1]))}
        files |= {dtype.upper(): identity((dtype, ["n"])) for dtype in ("int64", "uint64", "uint8", "bool")}
        files["lopsided"] = LOPSIDED
        models = {name: {"path": name} for name in files} | {ODD_NAME: {"path": "affine", "sharing": "global"}}
        models["sum"] |= {"constants": {"fixed": 10}, "controls": {"knob": 100}}
        cls.daemon = cls.enterClassContext(WebDaemon({"workers": 2, "models": models}, files))

    def setUp(self):
        self.connection = self.enterContext(Connection(self.daemon.port))
        self.ask = self.connection.ask

    def assert_refused(self, message, status, words):
        """The connection goes on afterwards."""
        reply = self.ask(message)
        self.assertEqual(reply.status, status, reply.body)
        self.assertIn(words, reply.json()["error"])

    def assert_affine(self, reply):
        np.testing.assert_array_equal(reply.outputs()["y"], 2 * X + 1)

    def test_health_and_metadata(self):
        self.assertEqual(self.ask(request("/v2/health/live")).json(), {"live": True})
        self.assertEqual(self.ask(request("http://localhost/v2/health/ready/?a=b")).json(), {"ready": True})
        self.assertIn("binary_tensor_data", self.ask(request("/v2")).json()["extensions"])
        self.assertEqual(self.ask(request("/v2/models/sum/versions/1/ready")).json(), {"name": "sum", "ready": True})
        inputs = [{"name": name, "datatype": "FP32", "shape": shape} for name, shape in (("x", [-1, 4]), ("knob", [1]))]
        self.assertEqual(
            self.ask(request("/v2/models/sum")).json(),
            {
                "name": "sum",
                "platform": "onnx",
                "versions": ["1"],
                "inputs": inputs,
                "outputs": [inputs[0] | {"name": "y"}],
            },
        )
        self.assertEqual(
            self.ask(request("/v2/models/sum/config")).json()["input"][1],
            {"name": "knob", "data_type": "TYPE_FP32", "dims": [1], "optional": True},
        )

    def test_an_output_that_is_not_asked_for_is_not_computed(self):
        x = np.ones((1, 40000), "float32")  # the square would take 6 GB
        body = json.dumps({"inputs": [json_input("x", x)], "outputs": [{"name": "y"}]}).encode()
        np.testing.assert_array_equal(self.ask(request("/v2/models/lopsided/infer", body)).outputs()["y"], -x)

    def test_wrong_routes_are_named(self):
        self.assert_refused(request("/v1/models"), 404, "nothing at /v1/models")
        self.assert_refused(request("/v2/models/afine"), 404, "affine")
        self.assert_refused(request("/v2/models/sum/versions/12"), 404, "only version")
        self.assert_refused(request("/v2/models/sum%00"), 400, "escape")
        self.assert_refused(request("/v2/models/sum%4"), 400, "escape")
        self.assert_refused(request("/v2/models/%ff"), 404, '"?"')
        self.assert_refused(request("/v2/models/broken/ready"), 503, "failed to load")
        self.assert_refused(json_request("broken", {"x": X}), 503, "failed to load")
        self.assert_refused(request("/v2/repository/models/sum/unload", b""), 404, "nothing at")
        self.assertEqual(self.ask(request("/v2/models/sum/infer")).headers["Allow"], "POST")
        self.assert_refused(request("/metrics", b""), 405, "GET")

    def test_every_type_survives_bit_for_bit(self):
        for count in (5, 4001):  # converted on the loop, and off it
            arrays = {f"x{i}": samples(dtype, count) for i, dtype in enumerate(DTYPES)}
            for build in (json_request, binary_request):
                for message in (build("all", arrays), in_chunks(build("all", arrays), 1000)):
                    outputs = self.ask(message).outputs()
                    for i, array in enumerate(arrays.values()):
                        self.assertEqual(outputs[f"y{i}"].tobytes(), array.tobytes(), array.dtype)

    def test_floats_are_read_to_the_nearest_and_written_briefly(self):
        texts = ["0.1", "16777217", "16777217.0000001", "1e-46", "1E+3", "-0", "0." + "0" * 300 + "25e301", "1e-5"]
        reply = self.ask(one_input("FP32", [len(texts)], f"[{','.join(texts)}]"))
        self.assertIn(b"[0.1,16777216.0,16777218.0,0.0,1000.0,-0.0,2.5,1e-5]", reply.body)

    def test_integers_are_exact_or_refused(self):
        reply = self.ask(one_input("INT64", [3], "[9007199254740993.000000, 9e18, -120e-1]"))
        self.assertEqual(reply.json()["outputs"][0]["data"], [2**53 + 1, 9 * 10**18, -12])
        wrong = {
            "INT64": [2**63, -(2**63) - 1, 1.5, "NaN", "1e19", "1.00000000000000000000001"],
            "UINT64": [2**64, 2**64 + 4, -1, "1e99999999999"],
            "UINT8": [256],
            "BOOL": [2],
            "FP32": ["1e39"],
        }
        for dtype, values in wrong.items():
            for value in values:
                self.assert_refused(one_input(dtype, [1], f"[{value}]"), 400, f"{value} does not fit")

    def test_data_is_flat_or_nested_as_its_shape(self):
        for shape, data in [([2, 2], "[[1,2],[3,4]]"), ([], "[7]"), ([], "7"), ([2, 0], "[]"), ([2, 0], "[[],[]]")]:
            got = self.ask(one_input("FP32", shape, data)).outputs()["y0"]
            np.testing.assert_array_equal(got, np.reshape(json.loads(data), shape).astype("float32"), strict=True)
        for data, words in [
            ("[[1,2,3],[4]]", "too many"),
            ("[[1,2],[3   ]]", "too few"),
            ("[1,2,3,4,5]", "too many"),
            ("[1,2,[3,4]]", "expected a number"),
            ('[1,2,3,"4"]', "expected a number"),
            ("[1,2,3,null]", "expected a number"),
        ]:
            self.assert_refused(one_input("FP32", [2, 2], data), 400, words)

    def test_bad_bodies_are_named(self):
        for shape, words in [([2**31 - 1], "too few"), ([-1], "negative"), ([2**32] * 2, "more than"), ([1] * 9, "8")]:
            self.assert_refused(one_input("FP32", shape, "[1]"), 400, words)
        for data in ("[1,]", "[01]", "[1.]", "[.5]", "[+1]", "[1e]", "[1 2]", "[-]", "[" * 100000):
            self.assert_refused(one_input("FP32", [1], data), 400, "JSON at byte")
        x = json_input("x", X)
        for body, words in [
            ({"inputs": [x | {"datatype": "BYTES"}]}, '"BYTES" is not supported'),
            ({"inputs": [x | {"datatype": "FP64"}]}, "must be float32[1, 4]"),
            ({"inputs": [x | {"name": "z"}]}, '"z"'),
            ({"inputs": [x | {"name": "x\0"}]}, "a zero"),
            ({"inputs": [x | {"shape": None}]}, '"shape"'),
            ({"inputs": [x | {"data": None}]}, '"data"'),
            ({"inputs": [x] * 1025}, "more than 1024"),
            ({"inputs": [x, x]}, "twice"),
            ({"inputs": []}, "missing"),
            ({"inputs": [x], "id": "\ud800"}, "surrogate"),
            ({"inputs": [x], "outputs": [{"name": "z"}]}, '"z"'),
            ({"inputs": [x], "outputs": [{"name": "y"}, {"name": "0"}]}, "twice"),
            ({"inputs": [x], "outputs": [{"name": "y", "parameters": {"classification": 3}}]}, "classification"),
            ({"inputs": [x], "parameters": {"sequence_id": 7}}, "no state"),
        ]:
            self.assert_refused(request("/v2/models/affine/infer", json.dumps(body).encode()), 400, words)
        whole = json.dumps({"id": "é\n", "inputs": [x]}).encode()
        for body in [whole[:size] for size in range(len(whole))] + [whole + b"}"]:
            self.assert_refused(request("/v2/models/affine/infer", body), 400, "JSON at byte")

    def test_binary_sizes_must_add_up(self):
        body = binary_request("affine", {"x": X}).partition(b"\r\n\r\n")[2]
        size = len(body) - X.nbytes
        for wrong, length, words in [
            (body[:-1], size, "15 left"),
            (body + b"!", size, "belong to no input"),
            (body.replace(b"16", b"12"), size, "takes 16 bytes"),
            (body, len(body) + 1, "more than the body"),
        ]:
            self.assert_refused(request("/v2/models/affine/infer", wrong, {JSON_LENGTH: length}), 400, words)

    def test_outputs_are_chosen_one_by_one(self):
        arrays = {f"x{i}": samples(dtype, 1) for i, dtype in enumerate(DTYPES)}
        wanted = [{"name": "y6"}, {"name": "y1", "parameters": {"binary_data": False}}, {"name": "y0"}]
        reply = self.ask(binary_request("all", arrays, outputs=wanted))
        self.assertEqual(["data" in output for output in reply.json()["outputs"]], [False, True, False])
        got = [(name, array.tobytes()) for name, array in reply.outputs().items()]
        self.assertEqual(got, [(f"y{i}", arrays[f"x{i}"].tobytes()) for i in (6, 1, 0)])

    def test_constants_and_controls_apply(self):
        np.testing.assert_array_equal(self.ask(json_request("sum", {"x": X})).outputs()["y"], X + 110)
        np.testing.assert_array_equal(self.ask(json_request("sum", {"x": X, "knob": X[0, :1]})).outputs()["y"], X + 11)

    def test_odd_names_and_ids_come_back_whole(self):
        label = 'é"\\\n\x01€😀'
        reply = self.ask(json_request(quote(ODD_NAME, safe=""), {"x": X}, id=label, other={"a": [None, {}]}))
        self.assert_affine(reply)
        self.assertEqual((reply.json()["model_name"], reply.json()["id"]), (ODD_NAME, label))
        lines = self.ask(request("/metrics")).body.decode().splitlines()
        model_label = r'model="a \"b\"\\/é%"'
        for line in (
            f"xnnd_requests_total{{{model_label}}} 1",
            f"xnnd_lock_acquisitions_total{{{model_label}}} 1",
            f'xnnd_compute_seconds_bucket{{{model_label},le="10"}} 1',
            f"xnnd_compute_seconds_count{{{model_label}}} 1",
            'xnnd_compute_seconds_bucket{model="out\\"",le="0.00003"} 0',
            'xnnd_model_ready{model="broken"} 0',
            "xnnd_ready 1",
        ):
            self.assertIn(line, lines)

    def test_requests_may_be_pipelined_or_arrive_byte_by_byte(self):
        messages = [json_request("affine", {"x": X}, id=str(i)) for i in range(500)]
        self.connection.send(b"".join(messages))
        self.assertEqual([self.connection.receive().json()["id"] for _ in messages], [str(i) for i in range(500)])
        for byte in in_chunks(messages[0], 7, b"Origin: trailers are ignored\r\n"):
            self.connection.send(bytes([byte]))
        self.assert_affine(self.connection.receive())

    def test_the_habits_of_common_clients(self):
        message = json_request("affine", {"x": X}, {"Expect": "100-continue"})
        head, gap, body = message.partition(b"\r\n\r\n")
        self.assertEqual(self.ask(head + gap).status, 100)
        self.assert_affine(self.ask(body))
        self.assert_affine(self.ask(json_request("affine", {"x": X}, {"Connection": "Upgrade", "Upgrade": "h2c"})))
        self.connection.send(request("/v2/health/live", method="HEAD"))
        self.assertEqual(self.connection.receive(has_body=False).headers["Content-Length"], "13")
        self.assertEqual(self.ask(b"GET /v2/health/ready HTTP/1.0\r\n\r\n").status, 200)
        self.assertTrue(self.connection.is_closed())


class Surroundings(unittest.TestCase):
    def test_a_locale_with_a_decimal_comma_changes_nothing(self):
        env = self.enterContext(comma_locale())
        with WebDaemon({"models": {"m": {"path": "m"}}}, {"m": identity(("float64", [2]))}, env=env) as daemon:
            self.assertIn(b"[1234.5,-0.25]", daemon.ask(json_request("m", {"x0": np.array([1234.5, -0.25])})).body)
            self.assertRegex(daemon.ask(request("/metrics")).body.decode(), r"\nxnnd_uptime_seconds \d+\.\d+\n")

    def test_an_address_in_use_is_an_error(self):
        with WebDaemon({"models": {}}) as daemon:
            address = f"127.0.0.1:{daemon.port}"
            second = daemon.write("second.json", json.dumps({"http": {"listen": address}, "models": {}}).encode())
            done = run("xnnd", "--config", second, "--socket", daemon.dir / "second", status=1)
            self.assertIn(f"http: cannot listen on {address}", done.stderr)

    @unittest.skipUnless(shutil.which("curl"), "needs curl")
    def test_the_manual(self):
        config = json.loads(code_blocks("http.md", "json")[0].replace(":8000", ":0"))
        with WebDaemon(config, {"digits.onnx": (DIGITS / "digits.onnx").read_bytes()}) as daemon:
            script = "".join(code_blocks("http.md", "sh")).replace(":8000", f":{daemon.port}")
            shown = run_as_user(daemon, "env", "no_proxy=*", "bash", "-euo", "pipefail", "-c", script)
        self.assertIn('{"ready":true}', shown)
        self.assertIn('{"name":"picture","datatype":"FP32","shape":[-1,1,8,8]}', shown)
        self.assertEqual(np.argmax(json.loads("[" + shown.partition('"data":[')[2].partition("]")[0] + "]")), 7)
        self.assertIn('xnnd_requests_total{model="digits"} 1', shown)


if __name__ == "__main__":
    unittest.main()
