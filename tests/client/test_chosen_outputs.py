"""Requests that name the outputs which they want."""

import sys
import unittest
from itertools import combinations, count

import numpy as np
from numpy.testing import assert_array_equal
from support.daemon import SOURCE, Daemon
from support.decoder_models import Graph
from support.onnx_writer import model

sys.path.insert(0, str(SOURCE / "client/python"))
import xnnd  # noqa: E402

ANSWERS = {
    "negated": np.negative,
    "twice": lambda x: -2 * x,  # it is made from the first
    "signs": lambda x: (x > 0).astype("int32"),
    "places": lambda x: np.array(np.nonzero(x), "int64"),  # only a run tells its size
}


def several(length, names):
    g = Graph({}, count())
    g.Mul(g.Neg("x", outputs=["negated"]), 2.0, outputs=["twice"])
    g.Cast(g.Greater("x", 0.0), to=6, outputs=["signs"])
    g.NonZero("x", outputs=["places"])
    row = "float32", [1, length]
    ports = {"negated": row, "twice": row, "signs": ("int32", [1, length]), "places": ("int64", [2, "m"])}
    return model(g.nodes, {"x": row}, {name: ports[name] for name in names}, g.weights)


def many(n_outputs):
    g = Graph({}, count())
    row = "float32", [1, "n"]
    outputs = {g.Add("x", float(k), outputs=[f"y{k}"]): row for k in range(n_outputs)}
    return model(g.nodes, {"x": row}, outputs, g.weights)


def lopsided():
    g = Graph({}, count())
    g.Neg("x", outputs=["small"])
    g.Add("x", g.Transpose("x"), outputs=["square"])
    row = "float32", [1, "n"]
    return model(g.nodes, {"x": row}, {"square": ("float32", ["n", "n"]), "small": row}, g.weights)


class ChosenOutputs(unittest.TestCase):
    @classmethod
    def setUpClass(cls):
        fixed = list(ANSWERS)[:3]
        files = {"open": several("n", fixed), "staged": several("n", ANSWERS), "prepared": several(3, fixed)}
        files |= {"many": many(70), "lopsided": lopsided()}
        models = {name: {"path": name} for name in files}
        models["prepared"]["strict_shapes"] = True
        cls.daemon = cls.enterClassContext(Daemon({"models": models}, files))
        cls.client = cls.enterClassContext(xnnd.Client(cls.daemon.socket))

    def test_each_choice_gets_its_own_answers_whatever_was_asked_before(self):
        for name, length in ("prepared", 3), ("open", 3), ("open", 40000), ("staged", 3), ("staged", 40000):
            x = np.resize(np.float32([1, 0, -3]), (1, length))
            names = [port.name for port in self.client.describe(name).outputs]
            choices = [list(choice) for n in range(len(names)) for choice in combinations(names, n + 1)]
            for choice in choices + choices[::-1]:
                with self.subTest(model=name, length=length, choice=choice):
                    outputs = self.client.infer_only(name, choice[::-1], x)
                    self.assertEqual(list(outputs), choice)
                    for output in choice:
                        assert_array_equal(outputs[output], ANSWERS[output](x), strict=True)

    def test_outputs_past_the_64th_are_chosen_too(self):
        for positions in [69], [5, 64], [63], range(70):
            outputs = self.client.infer_only("many", [str(k) for k in positions], np.zeros((1, 1), "float32"))
            self.assertEqual({name: y.item() for name, y in outputs.items()}, {f"y{k}": k for k in positions})

    def test_what_is_not_wanted_is_not_computed(self):
        x = np.ones((1, 40000), "float32")
        self.assertRaises(xnnd.Limit, self.client.infer, "lopsided", x)
        assert_array_equal(self.client.infer_only("lopsided", ["small"], x)["small"], -x)
        self.assertLess(self.client.info("lopsided")["scratch_bytes"], 1 << 20)
        self.assertEqual([port.dtype for port in self.client.describe("lopsided").outputs], ["float32"] * 2)

    def test_a_wrong_choice_is_refused(self):
        x = np.ones((1, 3), "float32")
        self.assertRaisesRegex(xnnd.Invalid, '"other".*twice', self.client.infer_only, "open", ["other"], x)
        for outputs in "twice", []:
            self.assertRaisesRegex(xnnd.Invalid, "list of", self.client.infer_only, "open", outputs, x)


if __name__ == "__main__":
    unittest.main()
