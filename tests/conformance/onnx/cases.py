"""Checks the models of cases.txt against ONNX Runtime, or writes them as the fixtures of tests/formats/test-onnx.c."""

import argparse
import re
import sys
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnx.parser
from onnx import helper, numpy_helper
from serving import Crashed, Refused, disagreement, reference, serve

TOLERANCE = 1e-4


def seeded_value(port: onnx.ValueInfoProto, random: np.random.Generator) -> Any:
    dtype = helper.tensor_dtype_to_np_dtype(port.type.tensor_type.elem_type)
    shape = [dim.dim_value for dim in port.type.tensor_type.shape.dim]
    if dtype.kind == "f":
        return np.asarray(
            random.uniform(0.02, 0.04, shape) if re.fullmatch(r"s\d?", port.name) else random.normal(size=shape), dtype
        )
    # ONNX Runtime's sums saturate on some processors with the whole range of int8.
    low, high = {"uint8": (0, 256), "int8": (-63, 64)}.get(dtype.name, (0, 4))
    return np.asarray(random.integers(low, high, shape), dtype)


def forget_output_shapes(graph: onnx.GraphProto) -> None:
    """The text syntax cannot leave a rank open."""
    for port in graph.output:
        if port.type.HasField("tensor_type"):
            port.type.tensor_type.ClearField("shape")
    for attribute in (attribute for node in graph.node for attribute in node.attribute if attribute.HasField("g")):
        forget_output_shapes(attribute.g)


def parse(text: str) -> tuple[onnx.ModelProto, dict[str, Any]]:
    model, random = onnx.parser.parse_model(text), np.random.default_rng(0)
    model.ir_version = 10
    forget_output_shapes(model.graph)
    feeds = {port.name: seeded_value(port, random) for port in model.graph.input}
    for port in list(model.graph.input):
        if re.fullmatch(r"[ws]\d?", port.name):
            model.graph.initializer.append(numpy_helper.from_array(feeds.pop(port.name), port.name))
            model.graph.input.remove(port)
    return model, feeds


def self_checking(model: onnx.ModelProto, feeds: dict[str, Any], results: list[Any]) -> bytes:
    """A model that adds its own data to inputs of zeros, and whose later half of outputs is what the first must be.

    The nodes that add come last, so the nodes are also out of order.
    """
    graph = model.graph
    for port in graph.input:
        graph.initializer.append(numpy_helper.from_array(feeds[port.name], f"{port.name}.data"))
        graph.node.append(helper.make_node("Add", [f"{port.name}.zeros", f"{port.name}.data"], [port.name]))
        port.name += ".zeros"
    for port, result in zip(list(graph.output), results, strict=True):
        graph.initializer.append(numpy_helper.from_array(result, f"{port.name}.expected"))
        graph.output.add(name=f"{port.name}.expected")
    return bytes(model.SerializeToString())


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--write", type=Path, metavar="DIR", help="tests/data/onnx, to make the fixtures again")
    folder, n_failed = parser.parse_args().write, 0
    texts = Path(__file__).with_name("cases.txt").read_text().split("\n\n")[1:]
    with serve() as server:
        for model, feeds in map(parse, texts):
            want = reference(model.SerializeToString()).run(None, feeds)
            try:
                fault = disagreement(server.run(model.SerializeToString(), feeds), want, TOLERANCE, steps=1)
            except (Refused, Crashed) as error:
                fault = f"{type(error).__name__}: {error}"
            if fault:
                print(f"{model.graph.name}: {fault}")
                n_failed += 1
            if folder:
                (folder / f"{model.graph.name}.onnx").write_bytes(self_checking(model, feeds, want))
    print(f"{len(texts)} written models: {len(texts) - n_failed} agreed, {n_failed} failed")
    return bool(n_failed)


if __name__ == "__main__":
    sys.exit(main())
