"""Exports a PyTorch module as a user would, and records what it should answer.

A case's folder holds model.pte, perhaps weights.ptd, and case.json, which lists its runs. A run's folder holds
in/K.npy and out/K.npy. The first run's folder is the case's own.
"""

import copy
import json
import logging
import sys
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any
from unittest import mock

import executorch.kernels.quantized  # noqa: F401 (registers the quantised operators' out variants)
import numpy as np
import torch
from executorch import exir
from executorch.backends.xnnpack import xnnpack_preprocess
from executorch.backends.xnnpack.partition.xnnpack_partitioner import XnnpackPartitioner
from executorch.backends.xnnpack.quantizer.xnnpack_quantizer import (
    XNNPACKQuantizer,
    get_symmetric_quantization_config,
)
from executorch.exir.passes.external_constants_pass import delegate_external_constants_pass_unlifted
from executorch.exir.passes.init_mutable_pass import InitializedMutableBufferPass
from executorch.runtime import Runtime
from torch.utils import _pytree as pytree
from torchao.quantization import Int8DynamicActivationIntxWeightConfig, quantize_
from torchao.quantization.granularity import PerAxis, PerGroup
from torchao.quantization.pt2e.quantize_pt2e import convert_pt2e, prepare_pt2e

FLOAT_TOLERANCE = 2e-4

Inputs = tuple[Any, ...]


@dataclass
class Case:
    module: torch.nn.Module
    runs: Sequence[Inputs]  # the first is the example that is traced
    dynamic: Any = None  # torch.export's dynamic_shapes, an entry for each input
    delegate: bool = True
    quantize: str = ""  # tensor, channel, dynamic, int4 or int4-channel
    tolerance: float = FLOAT_TOLERANCE  # as a share of the output's largest value
    classifier: bool = False  # the top class must agree too
    stream: bool = False  # the runs are consecutive calls that share the mutable buffers
    saved_buffers: Sequence[str] = ()  # mutable buffers whose initial value is written to the file
    external: bool = False  # weights go to a .ptd file
    eager: bool = False  # the reference is PyTorch, not ExecuTorch's runtime
    keeps_views: bool = False  # as copies, which the exporter otherwise removes
    has_answers: bool = True  # else no run is recorded
    methods: dict[str, "Case"] = field(default_factory=dict)  # beside forward
    getters: dict[str, Any] = field(default_factory=dict)  # methods that return a constant
    preserve: Sequence[Any] = ()  # operators that are not to be decomposed
    # For an XNNPACK node that no partitioner asks for. The stand-in, which has the module's inputs and outputs, is
    # exported, and the nodes of its delegate are replaced by node(*ids of its inputs, *ids of its outputs).
    stand_in: Callable[..., Any] | None = None
    node: Callable[..., Any] | None = None


def trace(case: Case) -> Any:
    module = Function(case.stand_in) if case.stand_in else copy.deepcopy(case.module).eval()

    def export(module: torch.nn.Module) -> Any:
        shapes = (case.dynamic,) if case.dynamic and isinstance(module, Function) else case.dynamic
        return torch.export.export(module, case.runs[0], dynamic_shapes=shapes)

    if case.quantize.startswith("int4"):
        granularity = PerGroup(32) if case.quantize == "int4" else PerAxis(0)
        quantize_(module, Int8DynamicActivationIntxWeightConfig(torch.int4, granularity))
    elif case.quantize:
        config = get_symmetric_quantization_config(case.quantize != "tensor", is_dynamic=case.quantize == "dynamic")
        module = prepare_pt2e(export(module).module(), XNNPACKQuantizer().set_global(config))
        for inputs in case.runs:
            module(*inputs)
        module = convert_pt2e(module)
    if case.external:
        module = export(module).module()
        delegate_external_constants_pass_unlifted(module, lambda _: "weights")
    return export(module)


def serializer(case: Case) -> Callable[..., Any]:
    original = xnnpack_preprocess.serialize_xnnpack_binary

    def serialize(graph: Any, *rest: Any) -> Any:
        if case.node:
            ports = sorted(graph.input_ids + graph.output_ids, key=lambda i: graph.xvalues[i].xvalue_union.external_id)
            graph.xnodes = [replace(graph.xnodes[0], xnode_union=case.node(*ports))]
        return original(graph, *rest)

    return serialize


def lower(case: Case) -> Any:
    programs = {name: trace(method) for name, method in {"forward": case, **case.methods}.items()}
    edge = exir.to_edge_transform_and_lower(
        programs,
        partitioner=[XnnpackPartitioner()] if case.delegate else None,
        constant_methods=case.getters or None,
        compile_config=exir.EdgeCompileConfig(_check_ir_validity=False, preserve_ops=list(case.preserve)),
    )
    passes = [InitializedMutableBufferPass(list(case.saved_buffers))] if case.saved_buffers else []
    external = (lambda _: "weights") if case.external else False
    config = exir.ExecutorchBackendConfig(
        passes=passes, external_constants=external, remove_view_copy=not case.keeps_views
    )
    return edge.to_executorch(config)


def arrays(values: Any) -> list[np.ndarray]:
    """Copies tensors and Python scalars out, in logical order."""
    leaves = [leaf for leaf in pytree.tree_leaves(values) if leaf is not None]
    return [np.array(leaf.detach() if isinstance(leaf, torch.Tensor) else leaf, order="C") for leaf in leaves]


def reference(case: Case, method: str, folder: Path) -> Callable[[Inputs], Any]:
    if case.eager:
        module = copy.deepcopy(case.module).eval()
        return lambda inputs: module(*copy.deepcopy(inputs))
    program = Runtime.get().load_program(folder / "model.pte", data_path=next(folder.glob("*.ptd"), None))
    loaded = program.load_method(method)
    # The method borrows from the program, which the function therefore holds too.
    return lambda inputs: program and loaded.execute(inputs)


def save(folder: Path, inputs: Sequence[np.ndarray], outputs: Sequence[np.ndarray]) -> None:
    for side, values in (("in", inputs), ("out", outputs)):
        (folder / side).mkdir(parents=True, exist_ok=True)
        for k, value in enumerate(values):
            np.save(folder / side / f"{k}.npy", value)


def write(case: Case, folder: Path) -> None:
    with mock.patch.object(xnnpack_preprocess, "serialize_xnnpack_binary", serializer(case)):
        program = lower(case)
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "model.pte").write_bytes(program.buffer)
    if case.external:
        program.write_tensor_data_to_file(str(folder))

    runs: list[dict[str, Any]] = []
    for name, method in {"forward": case, **case.methods}.items():
        run = reference(method, name, folder)
        results = [(arrays(inputs), arrays(run(inputs))) for inputs in method.runs if method.has_answers]
        for inputs, outputs in results[:1] if method.stream else results:
            runs.append({"folder": f"run{len(runs)}" if runs else ".", "method": name})
            save(folder / runs[-1]["folder"], inputs, outputs)
        if method.stream:
            runs.append({"folder": "stream", "method": name, "stream": True})
            rows = [[np.stack(column) for column in zip(*side, strict=True)] for side in zip(*results, strict=True)]
            save(folder / "stream", *rows)
    summary = {"runs": runs, "tolerance": case.tolerance, "classifier": case.classifier}
    (folder / "case.json").write_text(json.dumps(summary) + "\n")


def write_all(makers: dict[str, Callable[[], Case]], folder: Path) -> list[str]:
    """Exports the cases that `folder` lacks. Returns the names of those that the exporter could not write."""
    warnings.simplefilter("ignore")
    logging.disable(logging.WARNING)
    torch.set_num_threads(1)
    failed = []
    for name, make in makers.items():
        if (folder / name / "case.json").exists():
            continue
        torch.manual_seed(0)
        try:
            with torch.no_grad():
                write(make(), folder / name)
            print(f"exported {name}", flush=True)
        except Exception as error:
            failed.append(name)
            print(f"could not export {name}: {type(error).__name__}: {str(error)[:300]}", file=sys.stderr, flush=True)
    return failed


class Function(torch.nn.Module):
    """A module that calls function(*layers, *inputs)."""

    def __init__(self, function: Callable[..., Any], *layers: torch.nn.Module) -> None:
        super().__init__()
        self.function = function
        self.layers = torch.nn.ModuleList(layers)

    def forward(self, *inputs: Any) -> Any:
        return self.function(*self.layers, *inputs)


def stir(module: torch.nn.Module) -> torch.nn.Module:
    """Moves norms and slopes away from their initial values, which would hide a dropped weight."""
    for layer in module.modules():
        if "Norm" in type(layer).__name__ or isinstance(layer, torch.nn.PReLU):
            for tensor in (*layer.parameters(), *layer.buffers()):
                if tensor.is_floating_point():
                    tensor.add_(torch.rand_like(tensor) * 0.5)
    return module
