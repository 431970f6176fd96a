"""The stage "boxes" on each layout, and its boxes in `xnnctl infer`."""

import json
import struct
import unittest
import zlib

import numpy as np
from numpy.testing import assert_allclose, assert_array_equal
from support.daemon import BUILD, Daemon, run
from support.detectors import fixed, pipeline
from support.onnx_writer import identity, model, node, properties
from support.tflite_writer import described, detector
from test_pictures import exif, png

WIDTH, HEIGHT, N_CELLS = 96, 64, 126
SIDES = np.array([WIDTH, HEIGHT] * 2)
PICTURE = np.zeros((1, 3, HEIGHT, WIDTH), np.float32)
# Best first. The second has the first's place, and another class.
FOUND = np.array([[0.1, 0.2, 0.5, 0.9, 0.9, 2], [0.1, 0.2, 0.5, 0.8, 0.7, 0], [0.6, 0.1, 0.95, 0.4, 0.5, 2]])
DUPLICATE, WEAK = [0.12, 0.2, 0.5, 0.9, 0.8, 2], [0.3, 0.3, 0.4, 0.4, 0.1, 1]
FINISHED = np.array([FOUND[2], WEAK, FOUND[0], FOUND[1], [0] * 6])
RAW = np.array([FOUND[2], DUPLICATE, WEAK, FOUND[0], FOUND[1]])


def centred(corners):
    return np.hstack([(corners[:, :2] + corners[:, 2:4]) / 2, corners[:, 2:4] - corners[:, :2]])


def by_class(rows, n_classes=3):
    return np.eye(n_classes)[rows[:, 5].astype(int)] * rows[:, 4:5]


def dense(n=N_CELLS, objectness=False, sides=SIDES, n_classes=3, rows=RAW):
    scores = by_class(rows, n_classes)
    parts = [np.full((len(rows), 1), 0.95), scores / 0.95] if objectness else [scores]
    table = np.zeros((n, 4 + objectness + n_classes))
    table[np.linspace(1, n - 1, len(rows)).astype(int)] = np.hstack([centred(rows) * sides, *parts])
    return table[None]


def cells():
    return np.array([(x, y, s) for s in (8, 16, 32) for y in range(HEIGHT // s) for x in range(WIDTH // s)])


def yolox():
    table, grid = dense(objectness=True)[0], cells()
    used = table[:, 4] > 0
    table[used, :2] = table[used, :2] / grid[used, 2:] - grid[used, :2]
    table[used, 2:4] = np.log(table[used, 2:4] / grid[used, 2:])
    return table[None]


def yolox_in_fractions():
    table, grid = dense(objectness=True, sides=1)[0], cells()
    unused = table[:, 4] == 0
    table[unused, :2] = ((grid[:, :2] + 0.5) * grid[:, 2:] / SIDES[:2])[unused]
    return table[None]


ANCHORS = [9, 11, 20, 14, 30, 25, 22, 40, 60, 50, 70, 45]


def heads():
    """[1, anchors, rows, columns, numbers] for each stride, after the sigmoid. Each box takes another anchor."""
    grids = [np.full((1, 2, HEIGHT // stride, WIDTH // stride, 8), 1e-3) for stride in (8, 16, 32)]
    for i, (box, scores) in enumerate(zip(centred(RAW) * SIDES, by_class(RAW), strict=True), 1):
        cell, offset = np.divmod(box[:2] / (8 << i // 2), 1)
        size = np.sqrt(box[2:] / ANCHORS[2 * i : 2 * i + 2]) / 2
        grids[i // 2][0, i % 2, int(cell[1]), int(cell[0])] = [*(offset + 0.5) / 2, *size, 0.95, *scores / 0.95]
    return [grid.clip(1e-3) for grid in grids]


def planar(head):
    return np.moveaxis(head, 4, 2).reshape(1, -1, *head.shape[2:4])


def interleaved(head):
    return np.moveaxis(planar(head), 1, 3)


def named(arrays):
    return {f"out{i}": array for i, array in enumerate(arrays)}


def finished(sides=SIDES, n=300):
    table = np.zeros((n, 6))
    table[: len(FINISHED)] = FINISHED * [*np.broadcast_to(sides, 4), 1, 1]
    return table[None]


def ssd(order):
    """Past the count lies what an earlier run left."""
    rows = np.vstack([FINISHED[:4], [[9, 9, 1, 1, 7.5, 0.5]]])
    parts = {"b": rows[None][..., [1, 0, 3, 2]], "c": rows[None, :, 5], "s": rows[None, :, 4], "n": [4.0]}
    return {f"out{i}": parts[letter] for i, letter in enumerate(order)}


def softmax_logits():
    scores = np.maximum(by_class(FINISHED, 4), 1e-9)
    return np.log(np.hstack([scores, 1 - scores.sum(1, keepdims=True)]))[None] + 3


def sigmoid_logits(n_classes=3):
    scores = np.maximum(by_class(FINISHED, n_classes), 1e-3) * 0.999999
    return np.log(scores / (1 - scores))[None]


def beside(table, n_more, value):
    return np.concatenate([table, np.full((*table.shape[:-1], n_more), value)], -1)


def transposed(table):
    return table.swapaxes(1, 2)


PIXELS, CENTRES = FINISHED[:, :4] * SIDES, centred(FINISHED)[None]
SCORES, CLASSES = FINISHED[:, 4], FINISHED[:, 5].astype(int)
NUMBERED = np.hstack([np.zeros((5, 1)), finished()[0, :5]])
EVERY_CELL = np.vstack([RAW * [*SIDES, 1, 1], np.zeros((3 * N_CELLS - len(RAW), 6))])[None]
# Each gives FOUND: its format, its other keys, and its outputs.
LAYOUTS = {
    "TensorFlow 1": ("ssd", {}, ssd("bcsn")),
    "TensorFlow 2": ("ssd", {}, ssd("sbnc")),
    "another order": ("ssd", {}, ssd("bscn")),
    "named": (
        "ssd",
        {},
        dict(zip(["indices", "d_boxes", "d_classes", "d_scores", "num"], ssd("cbcsn").values(), strict=True)),
    ),
    "torchvision": ("ssd", {}, {"a": PIXELS, "b": CLASSES, "c": SCORES}),
    "with masks": ("ssd", {}, {"a": PIXELS, "b": CLASSES, "c": SCORES, "d": np.zeros((5, 1, 2, 3))}),
    "TensorFlow without its count": ("ssd", {"order": "yx"}, {k: v[:, :4] for k, v in ssd("bsc").items()}),
    "TensorFlow as a YOLO": ("yolo", {"order": "yx"}, ssd("bcsn")),
    "x first with a count": ("ssd", {"order": "xy"}, {"n": [4], "a": PIXELS, "b": SCORES, "c": CLASSES}),
    "v5": ("yolo", {}, {"y": dense(3 * N_CELLS, True)}),
    "v5 in fractions": ("yolo", {}, {"y": dense(3 * N_CELLS, True, 1)}),
    "v5 with its heads": ("yolo", {}, {"y": dense(3 * N_CELLS, True), "head": np.zeros((1, 3, 8, 12, 8))}),
    "v5's heads": ("yolov5", {"anchors": ANCHORS}, named(np.log(head / (1 - head)) for head in heads())),
    "v7's heads": ("yolov5", {"anchors": ANCHORS}, named(map(planar, heads()))),
    "heads from the coarsest": ("yolov5", {"anchors": ANCHORS}, named(map(interleaved, heads()[::-1]))),
    "v5 finished": ("yolov5", {}, {"a": PIXELS[None], "b": SCORES[None], "c": CLASSES[None], "n": [4]}),
    "v5u": ("yolov5", {}, {"y": transposed(dense())}),
    "v6": ("yolov5", {}, {"y": dense(objectness=True)}),
    "v6 in fractions": ("yolov5", {}, {"y": dense(objectness=True, sides=1)}),
    "v6 by its classes": ("yolo", {"classes": 3}, {"y": dense(objectness=True)}),
    "v7 finished": ("yolo", {}, {"y": NUMBERED[:, [0, 1, 2, 3, 4, 6, 5]]}),
    "v8": ("yolo", {}, {"y": transposed(dense())}),
    "v8 in fractions": ("yolo", {}, {"y": transposed(dense(sides=1))}),
    "v8 with more classes than boxes": ("yolo", {}, {"y": transposed(dense(n_classes=200))}),
    "v8 on other grids": ("yolo", {}, {"y": transposed(dense(50))}),
    "v8 in rows": ("yolov8", {}, {"y": dense()}),
    "v8 in rows for COCO": ("yolo", {}, {"y": dense(n_classes=80)}),
    "v8 in lists": ("yolo", {}, {"a": EVERY_CELL[..., :4], "b": EVERY_CELL[..., 4], "c": EVERY_CELL[..., 5]}),
    "v8 with a pose": ("yolo", {"classes": 3}, {"y": transposed(beside(dense(), 6, 40))}),
    "v8 with masks": (
        "yolo",
        {"classes": 3},
        {"y": transposed(beside(dense(), 4, 0.95)), "masks": np.zeros((1, 4, 16, 24))},
    ),
    "v10": ("yolo", {}, {"y": finished()}),
    "v10 in fractions": ("yolo", {}, {"y": finished(1)}),
    "v10 on a small picture": ("yolov10", {}, {"y": finished(n=N_CELLS)}),
    "v10 with a pose": ("yolov10", {}, {"y": beside(finished(), 6, 40)}),
    "26 with a pose": ("yolo", {}, {"y": beside(finished(), 6, 40)}),
    "26 with masks": ("yolo", {}, {"y": beside(finished(), 32, -2), "masks": np.zeros((1, 32, 16, 24))}),
    "v8 finished with a pose": ("yolov8", {"classes": 3}, {"y": beside(finished(1), 6, 0.5)}),
    "rtdetr as a YOLO": ("yolo", {}, {"y": dense(300, sides=1, n_classes=80)}),
    "x": ("yolox", {}, {"y": yolox()}),
    "x decoded": ("yolox", {}, {"y": dense(objectness=True)}),
    "x in fractions": ("yolox", {}, {"y": yolox_in_fractions()}),
    "nas": ("yolonas", {}, {"a": RAW[None, :, :4] * SIDES, "b": by_class(RAW)[None]}),
    "nas flat": ("yolonas", {}, {"y": np.vstack([NUMBERED, np.full((1, 7), -1)])}),
    "nas batched": ("yolonas", {}, {"n": [[4]], "a": PIXELS[None], "b": SCORES[None], "c": CLASSES[None]}),
    "detr": ("detr", {}, {"logits": softmax_logits(), "pred_boxes": CENTRES, "hidden": np.zeros((1, 5, 8))}),
    "rtdetr": ("rtdetr", {}, {"logits": sigmoid_logits(), "pred_boxes": CENTRES}),
    "rfdetr": ("rfdetr", {}, {"dets": CENTRES, "labels": sigmoid_logits(4)}),
    "four classes": ("rtdetr", {"position": 1}, {"a": sigmoid_logits(4), "b": CENTRES}),
    "dfine": ("dfine", {}, {"labels": CLASSES[None], "boxes": PIXELS[None], "scores": SCORES[None]}),
    "rtdetr in a table": ("rtdetr", {}, {"y": np.hstack([CENTRES[0], FINISHED[:, 4:]])[None]}),
    "rtdetr in an older table": ("rtdetr", {}, {"y": np.hstack([CENTRES[0], by_class(FINISHED)])[None]}),
    "overlap for finished boxes": ("yolo", {"overlap": 0.5}, {"y": RAW[None]}),
}
TWO_CLASSES = dense(n_classes=2, rows=np.array([WEAK, FOUND[1]]))
# What each must be told.
DOUBTS = {
    "objectness": ("yolo", {}, {"y": dense(objectness=True)}, 'set "format" to "yolov5"'),
    "small": ("yolo", {}, {"y": finished(n=N_CELLS)}, 'set "format" to "yolov10"'),
    "masks": ("yolo", {}, {"y": transposed(dense()), "m": np.zeros((1, 4, 16, 24))}, 'set "classes"'),
    "pose": ("yolo", {}, {"y": transposed(beside(dense(), 6, 40))}, 'set "classes"'),
    "angle": ("yolo", {"classes": 3}, {"y": transposed(beside(dense(), 1, 0.5))}, "an angle"),
    "too many classes": ("yolo", {"classes": 9}, {"y": transposed(dense())}, "too few numbers"),
    "two heads": ("yolo", {}, {"a": transposed(dense()), "b": transposed(dense())}, 'with "output"'),
    "heads": ("yolo", {}, named(map(planar, heads())), 'set "anchors"'),
    "few anchors": ("yolov5", {"anchors": ANCHORS[:8]}, named(heads()), "as many pairs"),
    "other anchors": ("yolov5", {"anchors": ANCHORS + ANCHORS[:6]}, named(map(planar, heads())), "as many pairs"),
    "unlike heads": ("yolov5", {"anchors": ANCHORS[:8]}, named([heads()[0], heads()[1][..., :7]]), "only grids"),
    "one head twice": ("yolov5", {"anchors": ANCHORS[:8]}, named(heads()[:1] * 2), "only grids"),
    "no grid": ("yolox", {}, {"y": dense(50, True)}, 'set "units"'),
    "cells": ("yolov5", {}, {"y": yolox()}, 'set "format" to "yolox"'),
    "split": ("yolo", {}, named(np.split(transposed(dense(n_classes=9)), [4], 1)), "no layout"),
    "centres have no order": ("yolo", {"order": "yx"}, {"y": transposed(dense())}, "only for corners"),
    "units": ("yolo", {}, {"y": finished(4)}, 'set "units"'),
    "centres": ("yolo", {}, LAYOUTS["rtdetr in a table"][2], "not corners"),
    "sigmoid": ("detr", {}, {"l": sigmoid_logits(5) - [0, 0, 0, 0, 1], "boxes": CENTRES}, 'to "rtdetr"'),
    "which": ("rtdetr", {}, {"a": sigmoid_logits(4), "b": CENTRES}, 'set "position"'),
    "two classes": ("rtdetr", {}, {"y": TWO_CLASSES / 100}, 'set "classes"'),
    "ssd": ("yolo", {}, ssd("bcsn"), 'set "order"'),
    "not ssd": ("ssd", {}, {"y": finished()}, r'given "y" \[1, 300, 6\]: that is no layout'),
}
DOUBTS["sigmoid"][2]["l"][0, :2, :4] -= 4  # as in most pictures, most boxes hold nothing


def serve(cases):
    models = {name: pipeline(name, format, **keys) for name, (format, keys, *_) in cases.items()}
    return Daemon({"models": models}, {name: fixed(case[2]) for name, case in cases.items()})


def suppress(rows, overlap):
    kept = []
    for row in rows[np.argsort(-rows[:, 4], kind="stable")]:
        rivals = np.array([other for other in kept if other[5] == row[5]]).reshape(-1, 6)
        common = (np.minimum(rivals[:, 2:4], row[2:4]) - np.maximum(rivals[:, :2], row[:2])).clip(0).prod(1)
        both = (rivals[:, 2:4] - rivals[:, :2]).prod(1) + (row[2:4] - row[:2]).prod()
        if not (common / (both - common) > overlap).any():
            kept.append(row)
    return np.array(kept)


class Layouts(unittest.TestCase):
    def test_each_gives_the_same_boxes(self):
        with serve(LAYOUTS) as daemon:
            for name in LAYOUTS:
                with self.subTest(name):
                    assert_allclose(daemon.infer(name, PICTURE)[0], FOUND, atol=1e-5)
            info = daemon.json("info", "rfdetr")
            self.assertEqual(info["boxes"], "rfdetr")
            self.assertEqual([(port["name"], port["shape"]) for port in info["outputs"]], [("boxes", [-1, 6])])

    def test_a_doubt_names_the_key(self):
        with serve(DOUBTS) as daemon:
            np.save(daemon.dir / "x.npy", PICTURE)
            for name, (*_, message) in DOUBTS.items():
                with self.subTest(name):
                    self.assertRegex(daemon.refusal("infer", name, daemon.dir / "x.npy"), message)

    def test_anchors_are_never_read_in_another_way(self):
        for format, anchors, message in ("yolo", ANCHORS, '"yolov5"'), ("yolov5", ANCHORS[1:], "must be pairs"):
            with self.subTest(message), serve({"m": (format, {"anchors": anchors}, named(heads()))}) as daemon:
                self.assertIn(message, daemon.refusal("info", "m"))

    def test_an_ssd_that_may_be_tensorflows_needs_its_order(self):
        lists = {"a": FINISHED[:, [1, 0, 3, 2]], "b": SCORES, "c": CLASSES}
        models = {"doubt": pipeline("m", "ssd"), "told": pipeline("m", "ssd", order="yx")}
        with Daemon({"models": models}, {"m": fixed(lists, (1, HEIGHT, WIDTH, 3))}) as daemon:
            self.assertIn('set "order"', daemon.refusal("info", "doubt"))
            assert_allclose(daemon.infer("told", np.moveaxis(PICTURE, 1, 3))[0], FOUND, atol=1e-5)

    def test_edges(self):
        lists = {f"{n} rows": {k: np.array(v)[:, :n] for k, v in ssd("bcs").items()} | {"n": [1.0]} for n in (1, 4)}
        broken = np.array([[[np.nan, 0, 1, 1, 0.9, 0], [0, 0, 1, 1, np.nan, 0], [-0.2, 0.5, 1.3, 1, 0.5, 1]]])
        corner = np.hstack([(cells()[:, :2] + 0.5) * cells()[:, 2:], np.tile([6, 4, 0, 1], (N_CELLS, 1))])
        corner[0, 4] = 0.9
        cases = {name: ("ssd", {}, outputs) for name, outputs in lists.items()} | {
            "background": ("ssd", {}, {"s": np.array([[[0.9, 0.1], [0.2, 0.8]]]), "b": FOUND[None, 1:, :4]}),
            "none": ("yolo", {"score": 0.95}, {"y": finished()}),
            "no rows": ("yolonas", {}, {"y": np.zeros((0, 7))}),
            "no masks": ("ssd", {}, named(map(np.zeros, [(0, 4), (0,), (0,), (0, 1, 2, 3)]))),
            "at the score": ("yolo", {"score": 0.5}, {"y": finished()}),
            "limit": ("yolo", {"limit": 2}, {"y": transposed(dense())}),
            "corner": ("yolox", {}, {"y": corner[None]}),
            "broken": ("yolo", {}, {"y": broken}),
            "units": ("yolo", {"units": "pixels"}, {"y": finished(SIDES / 100)}),
            "two classes": ("yolov8", {}, {"y": TWO_CLASSES}),
            "one class": ("yolo", {}, {"y": dense(3 * N_CELLS, True, n_classes=1, rows=FOUND[1:2])}),
        }
        expected = {
            "1 rows": FOUND[2:],
            "4 rows": FOUND[2:],
            "background": [[*FOUND[2, :4], 0.8, 1]],
            "none": np.zeros((0, 6)),
            "no rows": np.zeros((0, 6)),
            "no masks": np.zeros((0, 6)),
            "at the score": FOUND,
            "limit": FOUND[:2],
            "corner": [[*[1, 2, 7, 6] / SIDES, 0.9, 0]],
            "broken": [[0, 0.5, 1, 1, 0.5, 1]],
            "units": FOUND / [100, 100, 100, 100, 1, 1],
            "two classes": FOUND[1:2],
            "one class": FOUND[1:2],
        }
        with serve(cases) as daemon:
            for name, rows in expected.items():
                with self.subTest(name):
                    (boxes,) = daemon.infer(name, PICTURE)
                    self.assertEqual(boxes.shape, np.shape(rows))
                    assert_allclose(boxes, rows, atol=1e-5)

    def test_suppression_agrees_with_a_plain_one(self):
        random = np.random.default_rng(0)
        models = {"m": pipeline("m", "yolov8", score=0.1, limit=150)}
        with Daemon({"models": models}, {"m": identity(("float32", [1, 9, "n"]))}) as daemon:
            for n in (10, 60, 700):
                starts = random.uniform(0, 0.5, (n, 2))
                ends = starts + random.uniform(0.1, 0.5, (n, 2))
                rows = np.hstack([starts, ends, random.random((n, 1)), random.integers(0, 5, (n, 1))])
                table = np.hstack([centred(rows), by_class(rows, 5)]).T[None].astype(np.float32)
                assert_allclose(daemon.infer("m", table)[0], suppress(rows[rows[:, 4] > 0.1], 0.45)[:150], atol=1e-5)

    def test_quantised_outputs(self):
        table = transposed(dense(sides=1))
        files = {"m": described("int8", table.shape, quantisation=(1 / 200, -128))}
        with Daemon({"models": {"m": pipeline("m", "yolo")}}, files) as daemon:
            assert_allclose(daemon.infer("m", np.rint(table * 200 - 128).astype(np.int8))[0], FOUND, atol=0.005)

    def test_masks_and_sizes_are_supplied(self):
        """The score shows that the mask is all ones, and as large as the picture."""
        nodes = [node("Cast", [name], [f"{name}/f"], to=1) for name in ("pixel_mask", "orig_target_sizes")]
        nodes += [
            node("Concat", ["orig_target_sizes/f"] * 2, ["sides"], axis=1),
            node("Mul", ["c", "sides"], ["boxes"]),
        ]
        nodes += [node("Add", ["pixel_mask/f", "images"], ["sum"]), node("ReduceMean", ["sum"], ["one"], keepdims=0)]
        nodes += [node("Mul", ["s", "one"], ["scores"]), node("Identity", ["l"], ["labels"])]
        inputs = {
            "pixel_mask": ("int64", ["n", "h", "w"]),
            "images": ("float32", ["n", 3, "h", "w"]),
            "orig_target_sizes": ("int64", ["n", 2]),
        }
        outputs = {"labels": ("int64", None), "boxes": ("float32", None), "scores": ("float32", None)}
        weights = {"c": np.float32(FINISHED[None, :, :4]), "s": np.float32(SCORES[None]), "l": CLASSES[None]}
        with Daemon({"models": {"m": pipeline("m", "dfine")}}, {"m": model(nodes, inputs, outputs, weights)}) as daemon:
            self.assertEqual([port["name"] for port in daemon.json("info", "m")["inputs"]], ["images"])
            for picture in PICTURE, PICTURE[..., :40]:
                assert_allclose(daemon.infer("m", picture)[0], FOUND, atol=1e-5)
            np.save(daemon.dir / "two.npy", np.vstack([PICTURE, PICTURE])[:, :, :8])
            self.assertRegex(daemon.refusal("infer", "m", daemon.dir / "two.npy"), "one picture at a time")


def read_png(path):
    """Of the one kind that --draw writes."""
    data = path.read_bytes()
    width, height, size = struct.unpack_from(">II9xI", data, 16)
    lines = np.frombuffer(zlib.decompress(data[41 : 41 + size]), np.uint8).reshape(height, -1).tolist()
    rows = [[0] * (3 + 3 * width)]
    for kind, *line in lines:
        row, above = [0, 0, 0], rows[-1]
        for i, byte in enumerate(line):
            a, b, c = row[i], above[i + 3], above[i]
            row.append((byte + (0, a, b, (a + b) // 2, min(a, b, c, key=lambda v: abs(a + b - c - v)))[kind]) % 256)
        rows.append(row)
    return np.array(rows)[1:, 3:].reshape(height, width, 3)


def bright_part():
    """A detector whose one box is around the pixels above 127 in its picture of 64 by 96."""
    nodes = [node("Greater", ["x", "half"], ["bright"]), node("Cast", ["bright"], ["mask"], to=1)]
    for edge, axes in ("left", [1, 2]), ("top", [1, 3]):
        nodes.append(node("ReduceMax", ["mask"], [f"{edge}/line"], axes=axes, keepdims=0))
        nodes.append(node("ArgMax", [f"{edge}/line"], [edge], axis=1))
        nodes.append(node("ArgMax", [f"{edge}/line"], [f"{edge}/last"], axis=1, select_last_index=1))
    nodes.append(node("Concat", ["left", "top", "left/last", "top/last", "rest"], ["whole"], axis=1))
    nodes += [node("Cast", ["whole"], ["real"], to=1), node("Add", ["real", "more"], ["y"])]
    weights = {"half": np.float32(127), "rest": np.array([[0, 1]]), "more": np.float32([[[0, 0, 1, 1, 0.75, 0]]])}
    return model(nodes, {"x": ("float32", PICTURE.shape)}, {"y": ("float32", [1, 1, 6])}, weights)


@unittest.skipUnless("#define HAVE_STB" in (BUILD / "config.h").read_text(), "built without stb")
class Pictures(unittest.TestCase):
    @classmethod
    def setUpClass(cls):
        fits = ("stretch", "crop", "pad")
        models = {fit: pipeline("bright", "yolo") | {"image": {"scale": 1, "resize": fit}} for fit in fits}
        models["fixed"] = pipeline("fixed", "yolo") | {"image": {"scale": 1, "resize": "pad"}, "labels": "six"}
        models["tflite"] = pipeline("tflite", "ssd") | {"labels": "background"}
        models["plain"] = {"path": "plain", "image": {"scale": 1}}
        files = {
            "bright": bright_part() + properties({"names": "{0: 'dog', 1: 'Glühbirne'}"}),
            "fixed": fixed({"y": finished()}),
            "plain": fixed({"boxes": finished()[0]}),
            "tflite": detector(),
            "six": b"0 cat\n1 dog\n3 cow\n4 hen\n5 fox\n9 owl\n",
            "background": b"???\nperson\nbicycle\n",
        }
        cls.daemon = cls.enterClassContext(Daemon({"models": models}, files))
        cls.pixels = np.full((200, 120, 3), 30, np.uint8)
        cls.pixels[70:120, 20:90] = 225
        cls.upright = cls.daemon.write("upright.png", png(cls.pixels))
        cls.turned = cls.daemon.write("turned.png", png(np.rot90(cls.pixels), exif(6, "<")))

    def test_boxes_are_in_the_upright_pictures_pixels(self):
        for fit, slack in ("stretch", 1.6), ("crop", 0.7), ("pad", 1.6):  # half a pixel of the model's
            for path in self.upright, self.turned:
                with self.subTest(fit=fit, path=path.name):
                    reply = self.daemon.json("infer", fit, path)
                    (box,) = reply["boxes"]
                    self.assertEqual((reply["width"], reply["height"]), (120, 200))
                    self.assertEqual((box["class"], box["label"], box["score"]), (1, "Glühbirne", 0.75))
                    edges = [box[edge] for edge in ("left", "top", "right", "bottom")]
                    assert_allclose(edges, [20, 70, 90, 120], atol=slack)

    def test_table(self):
        np.save(self.daemon.dir / "x.npy", PICTURE)
        lines = self.daemon.ctl("infer", "fixed", self.daemon.dir / "x.npy", "--top", 2).splitlines()
        expected = ["SCORE LEFT TOP RIGHT BOTTOM LABEL", "0.9000 10 13 48 58 class 2", "0.7000 10 13 48 51 cat"]
        self.assertEqual([" ".join(line.split()) for line in lines], expected)

    def test_boxes_stop_at_the_bars(self):
        narrow = self.daemon.write("narrow.png", png(self.pixels[:64, :8]))
        boxes = self.daemon.json("infer", "fixed", narrow)["boxes"]
        self.assertEqual([(box["left"], box["right"]) for box in boxes], [(0, 4), (0, 4)])

    def test_tflite_does_not_count_the_background(self):
        self.assertEqual(self.daemon.json("info", "tflite")["labels"], ["person", "bicycle"])
        (boxes,) = self.daemon.infer("tflite", np.float32([[[0, 0.1, 0.8]]]))
        assert_allclose(boxes, [[0.2, 0.4, 0.6, 0.6, 0.8, 1]], atol=1e-6)

    def test_other_outputs_of_that_name_stay_tensors(self):
        self.assertNotIn("boxes", self.daemon.json("infer", "plain", self.upright))

    def test_draw(self):
        out = self.daemon.dir / "drawn.png"
        (box,) = json.loads(self.daemon.ctl("--json", "infer", "crop", self.turned, "--draw", out))["boxes"]
        left, top, right, bottom = (round(box[edge]) for edge in ("left", "top", "right", "bottom"))
        drawn = read_png(out)
        changed = (drawn != self.pixels).any(2)
        frame = np.zeros_like(changed)
        frame[top:bottom, left:right] = True
        frame[top + 2 : bottom - 2, left + 2 : right - 2] = False
        assert_array_equal(changed[top:], frame[top:])
        self.assertFalse(changed[: top - 12].any())
        self.assertGreater((drawn[top - 12 : top].sum(2) == 0).sum(), 100, "the letters")

    def test_a_caption_does_not_cover_a_panorama(self):
        pixels, out = np.full((30, 2400, 3), 30, np.uint8), self.daemon.dir / "panorama-drawn.png"
        pixels[15:, 1000:1500] = 225
        self.daemon.ctl("infer", "stretch", self.daemon.write("panorama.png", png(pixels)), "--draw", out)
        assert_array_equal(read_png(out)[18:27, 1010:1490], pixels[18:27, 1010:1490])

    def test_draw_refuses(self):
        out, before = self.daemon.dir / "refused.png", self.upright.read_bytes()
        np.save(self.daemon.dir / "x.npy", PICTURE)
        for status, message, *words in (
            (1, "would replace", "crop", self.upright, "--draw", self.upright),
            (1, 'ends in a "boxes" stage', "plain", self.upright, "--draw", out),
            (1, "picture to draw on", "crop", self.daemon.dir / "x.npy", "--draw", out),
            (1, "No such file", "crop", self.upright, "--draw", self.daemon.dir / "no/such.png"),
            (2, "one picture", "crop", self.upright, self.turned, "--draw", out),
            (2, "ends in .png", "crop", self.upright, "--draw", out.with_suffix(".jpg")),
        ):
            self.assertIn(message, run("xnnctl", "--socket", self.daemon.socket, "infer", *words, status=status).stderr)
        self.assertEqual((self.upright.read_bytes(), out.exists()), (before, False))


if __name__ == "__main__":
    unittest.main()
