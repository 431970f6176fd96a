"""The random operators of each format: their distributions, and when their numbers are fresh or fixed.

Where a test depends on the numbers, the model has a seed. Each bound is at least five standard errors wide.
"""

import math
import unittest

import numpy as np
from support import records
from support.daemon import SOURCE, Daemon
from support.onnx_writer import model, node
from support.wire import Wire

N = 40_001  # so that the last tile is not whole
WEIGHTS = np.float32([[0.1, 0, 0.6, 0.3], [0, 0, 0, 1]])
LOGITS = np.log(WEIGHTS, where=WEIGHTS > 0, out=np.full_like(WEIGHTS, -np.inf)) + 3
UNIFORM_MODEL = model([node("RandomUniform", [], ["y"], shape=[N])], {}, {"y": ("float32", None)})


def onnx(operator, x=None, result="float32", **attributes):
    inputs = {} if x is None else {"x": (x.dtype.name, x.shape)}
    return model([node(operator, list(inputs), ["y"], **attributes)], inputs, {"y": (result, None)})


def serving(file, env=None, **settings):
    return Daemon({"workers": 2, "models": {"m": {"path": "m", **settings}}}, {"m": file}, env)


def draw(file, *inputs, env=None, **settings):
    with serving(file, env, **{"seed": 1} | settings) as daemon:
        return daemon.infer("m", *inputs)


def normal_cdf(x):
    return np.vectorize(math.erfc)(-x / math.sqrt(2)) / 2


class Distributions(unittest.TestCase):
    def assert_uniform(self, fractions):
        """By Kolmogorov and Smirnov's distance; and neighbours at any lag within two tiles are uncorrelated."""
        x = np.ravel(fractions).astype("f8")
        self.assertTrue(((x >= 0) & (x < 1)).all())
        self.assertLess(abs(np.sort(x) - np.arange(0.5, x.size) / x.size).max(), 2.7 / x.size**0.5)
        for lag in range(1, 129):
            self.assert_unrelated(x[lag:], x[:-lag])

    def assert_unrelated(self, x, y):
        self.assertLess(abs(np.corrcoef(x.ravel(), y.ravel())[0, 1]), 5 / x.size**0.5)

    def assert_shares(self, classes, shares):
        found = np.bincount(classes.ravel().astype(int), minlength=len(shares)) / classes.size
        shares = np.asarray(shares, "f8")
        np.testing.assert_array_less(abs(found - shares), 5 * (shares * (1 - shares) / classes.size) ** 0.5 + 1e-7)

    def test_onnx_uniform(self):
        self.assert_uniform(draw(UNIFORM_MODEL))
        like = np.zeros((3, N // 3), "f8")
        (y,) = draw(onnx("RandomUniformLike", like, "float64", low=-2.0, high=6.0), like)
        self.assertEqual((y.dtype, y.shape), (like.dtype, like.shape))
        self.assert_uniform((y + 2) / 8)

    def test_no_uniform_number_rounds_up_to_its_bound(self):
        self.assertLess(draw(onnx("RandomUniform", None, "float16", shape=[N], dtype=10))[0].max(), 1)
        self.assertLess(draw(onnx("RandomUniform", shape=[N], low=1e6, high=1e6 + 1))[0].max(), 1e6 + 1)

    def test_onnx_normal(self):
        (y,) = draw(onnx("RandomNormal", shape=[N], mean=3.0, scale=0.5))
        self.assert_uniform(normal_cdf((y - 3) / 0.5))
        like = np.zeros(25 * N, "i1")
        (y,) = draw(onnx("RandomNormalLike", like, dtype=1), like)
        self.assert_shares(abs(y) > 3.5, [1 - 4.653e-4, 4.653e-4])
        self.assert_unrelated(y[16:] ** 2, y[:-16] ** 2)  # the two numbers of one radius

    def test_onnx_bernoulli_and_multinomial(self):
        chances = np.float32([0, 0.3, 1])[:, None].repeat(N, 1)
        (y,) = draw(onnx("Bernoulli", chances, "bool", dtype=9), chances)
        for row, chance in zip(y, chances[:, 0], strict=True):
            self.assert_shares(row, [1 - chance, chance])
        (y,) = draw(onnx("Multinomial", LOGITS, "int32", sample_size=N), LOGITS)
        for row, shares in zip(y, WEIGHTS, strict=True):
            self.assert_shares(row, shares)

    def test_onnx_dropout_in_training(self):
        nodes = [node("Dropout", ["x", "ratio", "on"], ["y", "kept"])]
        outputs = {"y": ("float32", None), "kept": ("bool", None)}
        file = model(nodes, {"x": ("float32", [N])}, outputs, {"ratio": np.float32(0.75), "on": True})
        y, kept = draw(file, np.full(N, 3, "f4"))
        self.assert_shares(kept, [0.75, 0.25])
        np.testing.assert_array_equal(y, 12 * kept)

    def test_weights_that_allow_no_class_fail_the_request(self):
        with serving(onnx("Multinomial", LOGITS, "int32")) as daemon, Wire(daemon.socket) as wire:
            self.assertIn("not finite", wire.ask("m", np.full_like(LOGITS, -np.inf)).text)

    def test_equal_nodes_are_neither_merged_nor_folded(self):
        nodes = [node("RandomUniformLike", ["w"], [name], seed=5.0) for name in "ab"]
        a, b = draw(model(nodes, {}, dict.fromkeys("ab", ("float32", None)), {"w": np.zeros(N, "f4")}))
        self.assert_unrelated(a, b)

    def test_tflite(self):
        fresh, seeded = (record.model for record in records.read(SOURCE / "tests/data/tflite/random.json.xz"))
        uniform, normal, classes = draw(fresh, LOGITS)
        self.assert_uniform(uniform)
        self.assert_uniform(normal_cdf(normal))
        self.assert_shares(classes[0], WEIGHTS[0])
        self.assertFalse(np.array_equal(uniform, draw(fresh, LOGITS, seed=2)[0]))
        np.testing.assert_equal(draw(seeded, LOGITS), draw(seeded, LOGITS, seed=2))

    def test_executorch(self):
        """tests/conformance/pte/fixtures.py has the function."""
        file = (SOURCE / "tests/data/pte/random.pte").read_bytes()
        *fractions, normal, like, waits, coins, dropped, dice, pairs, classes, order = draw(file, WEIGHTS[0])
        for uniform in *fractions, normal_cdf(normal), normal_cdf(like), -np.expm1(-2 * waits):
            self.assert_uniform(uniform)
        self.assert_shares(coins, [0.7, 0.3])
        self.assert_shares(dropped, [0.75, 0, 0, 0, 0.25])
        for row in dice:
            self.assert_shares(row, [0, 0, 1 / 3, 1 / 3, 1 / 3])
        self.assert_shares(classes, WEIGHTS[0])
        self.assert_shares(pairs[:, 0], WEIGHTS[0])
        self.assert_shares(pairs[pairs[:, 0] == 2, 1], [0.25, 0, 0, 0.75])
        np.testing.assert_array_equal(np.sort(order), np.arange(order.size))
        self.assert_unrelated(order, np.arange(order.size))


class Seeds(unittest.TestCase):
    def test_the_generator_is_threefry(self):
        """Its authors' known answer for a key and a counter of zeros."""
        words = np.uint32([0x9C6CA96A, 0xE17EAE66, 0xFC10ECD4, 0x5256A7D8])
        np.testing.assert_array_equal(draw(UNIFORM_MODEL, seed=0)[0][:64:16] * 2**24, words >> 8)

    def test_a_seed_gives_the_same_numbers_however_they_are_computed(self):
        file = onnx("RandomUniform", shape=[25 * N])
        (want,) = draw(file)
        np.testing.assert_array_equal(draw(file, threads=3)[0], want)
        np.testing.assert_array_equal(draw(file, env={"XNND_ISA": "base", "XNND_UNOPTIMISED": "1"})[0], want)

    def count_distinct(self, file, **settings):
        """Among four requests, and among the steps of two streams of three, in each of two daemons."""
        requests, steps = set(), set()
        for _ in range(2):
            with serving(file, **settings) as daemon, Wire(daemon.socket) as wire:
                requests |= {wire.infer("m", np.zeros(8, "f4")).tobytes() for _ in range(4)}
                for _ in range(2):
                    steps |= {row.tobytes() for row in daemon.infer("m", np.zeros((3, 8), "f4"), command="stream")[0]}
        return len(requests), len(steps)

    def test_numbers_are_fresh_unless_the_model_or_the_node_has_a_seed(self):
        like = np.zeros(8, "f4")
        self.assertEqual(self.count_distinct(onnx("RandomNormalLike", like)), (8, 12))
        self.assertEqual(self.count_distinct(onnx("RandomNormalLike", like), seed=7), (1, 3))
        self.assertEqual(self.count_distinct(onnx("RandomNormalLike", like, seed=7.0)), (1, 3))


if __name__ == "__main__":
    unittest.main()
