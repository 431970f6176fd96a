"""Random layers whose sizes, branches and loops follow from the data.

What decides comes from inputs that are drawn again for each request, and never from a rounded result. Each layer
ends in a shape that is known, so that any other can follow; what has no such shape becomes an output of the model.
"""

from collections.abc import Callable
from typing import Any

import layers
import numpy as np
from draft import Draft, Tensor, Unfit
from onnx import TensorProto, helper

BOOL, INT64 = TensorProto.BOOL, TensorProto.INT64


def mask(d: Draft, shape: Any) -> Tensor:
    """Often nothing is true, or all of it."""
    return d.varying(lambda: np.asarray(d.numbers.random(shape) < d.random.choice([0, 0.1, 0.5, 0.5, 1])))


def count(d: Draft, least: int, most: int, shape: Any = ()) -> Tensor:
    return d.varying(lambda: np.full(shape, d.random.randint(least, most), np.int64))


def total(d: Draft, x: Tensor, axis: int, like: Tensor) -> Tensor:
    """Adds a gentle sum of x, whose length along `axis` is open, to `like`."""
    if d.chance(0.3) and not d.depth:
        d.ends.append(x)
    y = d.add_open("ReduceSum", d.add_open("Tanh", x), d.ints([axis]))
    summed = Tensor(y.name, tuple(1 if i == axis else n for i, n in enumerate(like.shape)))
    return d.add("Add", like, d.add("Div", summed, d.constant(like.shape[axis], np.float32)))


def selected_rows(d: Draft, x: Tensor) -> Tensor:
    layers.need_rank(x, 1)
    axis = d.random.randrange(x.rank)
    length = x.shape[axis]
    match d.random.randrange(5):
        case 0:
            rows = d.add_open("Compress", x, mask(d, length), axis=axis)
        case 1:
            ends = (count(d, -length - 1, length + 1, (1,)) for _ in range(2))
            rows = d.add_open("Slice", x, *ends, d.ints([axis]), d.ints([d.random.choice([1, 1, 2, -1])]))
        case 2:
            places = d.add_open("Range", count(d, 0, length - 1), count(d, 0, length), d.ints(d.random.randint(1, 2)))
            rows = d.add_open("Gather", x, places, axis=axis)
        case 3:
            rows = d.add_open("TopK", x, count(d, 1, length, (1,)), n_outputs=2, axis=axis)
        case _:
            labels = d.varying(lambda: d.numbers.integers(0, length, 6))
            rows = d.add_open("Gather", x, d.add_open("Unique", labels, sorted=int(d.chance())), axis=axis)
    return total(d, rows, axis, x)


def masked_write(d: Draft, x: Tensor) -> Tensor:
    """y[mask] = f(x[mask]), as PyTorch exports it."""
    layers.need_rank(x, 1)
    places = d.add_open("Transpose", d.add_open("NonZero", mask(d, x.shape[: d.random.randint(1, x.rank)])))
    values = d.add_open(d.random.choice(["Tanh", "Neg"]), d.add_open("GatherND", x, places))
    return Tensor(d.add_open("ScatterND", x, places, values).name, x.shape)


def suppressed(d: Draft, x: Tensor) -> Tensor:
    layers.need_rank(x, 1)
    n = x.shape[0]
    boxes = d.varying(lambda: d.numbers.random((1, n, 4), np.float32))
    scores = d.varying(lambda: d.numbers.random((1, 2, n), np.float32))
    limits = count(d, 0, 5), d.constant(0.2, np.float32), d.constant(d.random.choice([0, 0.7]), np.float32)
    kept = d.add_open("Gather", d.add_open("NonMaxSuppression", boxes, scores, *limits), d.ints(2), axis=1)
    return total(d, d.add_open("Gather", x, kept), 0, x)


def inner_layers(d: Draft, x: Tensor) -> Tensor:
    """A few layers that keep the shape. None is a norm, since nested loops would multiply its gain on rounding."""
    plain = layers.activation, layers.clip, layers.arithmetic, layers.convolution, layers.product
    choices = dict.fromkeys(plain, 4) | (LAYERS if d.depth < 3 else {})
    for _ in range(d.random.randint(1, 3)):
        x = layers.grow(d, x, choices, same_shape=True)
    return d.add("Tanh", x)


def subgraph(d: Draft, inputs: list[Tensor], build: Callable[[], list[Tensor]]) -> Any:
    outer_nodes, outer_made = d.nodes, d.made
    d.nodes, d.made, d.depth = [], list(d.made), d.depth + 1
    try:
        outputs = [d.add("Identity", y) for y in build()]
        ports = [helper.make_tensor_value_info(x.name, x.dtype, x.shape) for x in inputs]
        results = [helper.make_tensor_value_info(y.name, y.dtype, y.shape) for y in outputs]
        return helper.make_graph(d.nodes, "inner", ports, results)
    finally:
        d.nodes, d.made, d.depth = outer_nodes, outer_made, d.depth - 1


def branch(d: Draft, x: Tensor) -> Tensor:
    """One branch reads at an index that is out of range whenever the other is taken."""
    layers.need_rank(x, 1)
    index = count(d, 0, 2 * x.shape[0] - 1)

    def guarded() -> list[Tensor]:
        return [inner_layers(d, d.add("Sub", x, d.add("Gather", x, index)))]

    branches = {"then_branch": subgraph(d, [], guarded), "else_branch": subgraph(d, [], lambda: [inner_layers(d, x)])}
    return Tensor(d.add_open("If", d.add("Less", index, d.ints(x.shape[0])), **branches).name, x.shape)


def loop(d: Draft, x: Tensor) -> Tensor:
    """It ends by its count or by its condition, whichever comes first, and may stack a row from each turn."""
    turn, going, carried = d.port((), INT64), d.port((), BOOL), d.port(x.shape)
    last_turn, stacks = count(d, 0, 4), d.chance() and not d.depth

    def body() -> list[Tensor]:
        y = inner_layers(d, carried)
        return [d.add("Less", turn, last_turn), y] + [d.add("Neg", y)] * stacks

    # With no turn at all, ONNX Runtime does not know the shape of the rows.
    limit = d.random.choice([count(d, int(stacks), 5), d.ints(3), None])
    graph = subgraph(d, [turn, going, carried], body)
    y = d.add_open("Loop", limit, d.constant(True), x, n_outputs=1 + stacks, body=graph)
    if stacks:
        d.ends.append(Tensor(d.nodes[-1].output[1], ()))
    return Tensor(y.name, x.shape)


def scan(d: Draft, x: Tensor) -> Tensor:
    layers.need_rank(x, 2)
    if x.shape[0] > 8:
        raise Unfit
    carried, row = d.port(x.shape[1:]), d.port(x.shape[1:])
    graph = subgraph(d, [carried, row], lambda: [inner_layers(d, d.add("Add", carried, row)), carried])
    directions = {"scan_input_directions": [int(d.chance())], "scan_output_directions": [int(d.chance())]}
    d.add_open("Scan", layers.fresh(d, row.shape), x, n_outputs=2, body=graph, num_scan_inputs=1, **directions)
    return Tensor(d.nodes[-1].output[1], x.shape)


LAYERS: dict[layers.Layer, int] = {selected_rows: 4, masked_write: 2, suppressed: 1, branch: 3, loop: 3, scan: 1}
