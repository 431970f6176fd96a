"""A model that grows node by node, with the type and shape of every tensor known."""

import random
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper
from serving import reference

MAX_ELEMENTS = 50_000  # more than any input has
MAX_RANK = 7


class Unfit(Exception):
    """The node that was tried is not valid for its inputs, or its result is empty or too large."""


@dataclass(frozen=True)
class Tensor:
    name: str
    shape: tuple[int, ...]
    dtype: int = onnx.TensorProto.FLOAT

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def numpy_type(self) -> Any:
        return helper.tensor_dtype_to_np_dtype(self.dtype)


class Draft:
    def __init__(self, seed: int, opset: int) -> None:
        self.random, self.numbers, self.opset = random.Random(seed), np.random.default_rng(seed), opset
        self.nodes: list[onnx.NodeProto] = []
        self.feeds: dict[str, Any] = {}
        self.constants: dict[str, onnx.TensorProto] = {}
        self.made: list[Tensor] = []  # those that a later node may read again
        self.ends: list[Tensor] = []  # outputs that no node may read, as their shapes are not known
        self.depth = 0  # of branches and loops around the node that is being added
        self._draws: dict[str, Callable[[], Any]] = {}
        self._count = 0

    def _name(self) -> str:
        self._count += 1
        return f"t{self._count}"

    def chance(self, probability: float = 0.5) -> bool:
        return self.random.random() < probability

    def noise(self, shape: Any, scale: float = 1) -> Any:
        return np.asarray(self.numbers.standard_normal(tuple(shape)) * scale, np.float32)

    def input(self, array: Any) -> Tensor:
        self.feeds[name := self._name()] = array
        return Tensor(name, array.shape, helper.np_dtype_to_tensor_dtype(array.dtype))

    def varying(self, draw: Callable[[], Any]) -> Tensor:
        """An input that has other values in each request."""
        x = self.input(draw())
        self._draws[x.name] = draw
        return x

    def new_feeds(self) -> dict[str, Any]:
        return {name: self._draws[name]() if name in self._draws else x for name, x in self.feeds.items()}

    def port(self, shape: tuple[int, ...], dtype: int = onnx.TensorProto.FLOAT) -> Tensor:
        """An input of a loop's body."""
        return Tensor(self._name(), shape, dtype)

    def constant(self, value: Any, dtype: Any = None) -> Tensor:
        stored = numpy_helper.from_array(np.asarray(value, dtype), self._name())
        self.constants[stored.name] = stored
        return Tensor(stored.name, tuple(stored.dims), stored.data_type)

    def ints(self, values: Any) -> Tensor:
        return self.constant(values, np.int64)

    def add_all(self, operator: str, n_outputs: int, *inputs: Tensor | None, **attributes: Any) -> list[Tensor]:
        names = [self._name() for _ in range(n_outputs)]
        node = helper.make_node(operator, [x.name if x else "" for x in inputs], names, **attributes)
        types = {x.name: helper.make_tensor_type_proto(x.dtype, x.shape) for x in inputs if x}
        known = {name: self.constants[name] for name in types if name in self.constants}
        try:
            inferred = onnx.shape_inference.infer_node_outputs(
                onnx.defs.get_schema(operator, self.opset), node, types, known, None, self._opsets()
            )
        except (onnx.shape_inference.InferenceError, onnx.checker.ValidationError, onnx.defs.SchemaError) as error:
            raise Unfit from error
        outputs = []
        for name in names:
            kind = inferred.get(name, onnx.TypeProto()).tensor_type
            shape = tuple(dim.dim_value for dim in kind.shape.dim)
            fits = min(shape, default=1) > 0 and np.prod(shape) <= MAX_ELEMENTS and len(shape) <= MAX_RANK
            if not kind.HasField("shape") or not fits:
                raise Unfit
            outputs.append(Tensor(name, shape, kind.elem_type))
        self.nodes.append(node)
        return outputs

    def add(self, operator: str, *inputs: Tensor | None, **attributes: Any) -> Tensor:
        return self.add_all(operator, 1, *inputs, **attributes)[0]

    def add_open(self, operator: str, *inputs: Tensor | None, n_outputs: int = 1, **attributes: Any) -> Tensor:
        """A node that is not checked. Returns its first result, whose shape means nothing."""
        names = [self._name() for _ in range(n_outputs)]
        self.nodes.append(helper.make_node(operator, [x.name if x else "" for x in inputs], names, **attributes))
        return Tensor(names[0], ())

    def add_measured(self, operator: str, *inputs: Tensor, **attributes: Any) -> Tensor:
        """For a node whose inferred shape may not be what ONNX Runtime makes. It is run alone to find out."""
        alone = Draft(0, self.opset)
        alone.constants = {x.name: self.constants[x.name] for x in inputs if x.name in self.constants}
        alone.feeds = {x.name: np.zeros(x.shape, x.numpy_type) for x in inputs if x.name not in alone.constants}
        y = Tensor(self._name(), (), inputs[0].dtype)
        alone.nodes = [helper.make_node(operator, [x.name for x in inputs], [y.name], **attributes)]
        try:
            shape = reference(alone.finish([y])).run(None, alone.feeds)[0].shape
        except Exception as error:  # its errors share no base class
            raise Unfit from error
        if not 0 < np.prod(shape) <= MAX_ELEMENTS:
            raise Unfit
        self.nodes += alone.nodes
        return Tensor(y.name, shape, y.dtype)

    def add_listing(self, operator: str, since: int, x: Tensor, lists: dict[str, Any], **attributes: Any) -> Tensor:
        """For an operator whose lists of integers were attributes until they became inputs in opset `since`."""
        if self.opset < since:
            return self.add(operator, x, **lists, **attributes)
        return self.add(operator, x, *map(self.ints, lists.values()), **attributes)

    def _opsets(self) -> list[onnx.OperatorSetIdProto]:
        return [helper.make_opsetid("", self.opset)]

    def finish(self, outputs: list[Tensor]) -> bytes:
        inputs = [
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
            for name, x in self.feeds.items()
        ]
        results = [helper.make_tensor_value_info(y.name, y.dtype, None) for y in dict.fromkeys(outputs)]
        graph = helper.make_graph(self.nodes, "random", inputs, results, list(self.constants.values()))
        return bytes(helper.make_model(graph, opset_imports=self._opsets(), ir_version=10).SerializeToString())
