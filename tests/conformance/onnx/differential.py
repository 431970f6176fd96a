"""Builds seeded random graphs, and checks the daemon against ONNX Runtime, with its passes on and with them off."""

import argparse
import math
import sys
from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import layers
import numpy as np
import onnx
import stages
from draft import Draft, Tensor
from layers import grow
from serving import Crashed, Refused, Server, disagreement, reference, serve

TOLERANCE = 2e-4
OPSETS = (7, 9, 10, 11, 12, 13, 13, 15, 17, 17, 18, 19, 20, 21, 22, 23, 24, 24)


def input_shape(d: Draft) -> list[int]:
    n_spatial = d.random.choice([0, 1, 1, 2, 2, 2, 2, 2, 3])
    longest = (0, 70, d.random.choice([6, 12, 20]), 5)[n_spatial]
    lengths = [d.random.randint(1, longest) for _ in range(n_spatial)]
    return [d.random.choice([1, 1, 1, 2, 3]), d.random.choice(layers.CHANNELS[:-1]), *lengths]


def float_graph(d: Draft, choices: Mapping[layers.Layer, int]) -> list[Tensor]:
    x = d.input(d.noise(input_shape(d)))
    if d.opset >= 11 and d.chance(0.1):
        x = grow(d, x, {dynamic_layer: 1})
    ends = []
    for _ in range(d.random.randint(2, 14)):
        d.made.append(x)
        if d.chance(0.15):
            ends.append(x)
            x = d.random.choice(d.made)
        x = grow(d, x, choices)
    return [y for y in [x, *ends, *d.ends, *d.random.sample(d.made, d.chance(0.3))] if y.name not in d.feeds]


def quantisation(d: Draft, dtype: Any, scale: float) -> tuple[Tensor, Tensor]:
    middle = 128 if dtype == np.uint8 else 0
    zero = middle + d.random.choice([0, -128, d.random.randint(-40, 40)])
    return d.constant(scale * d.random.uniform(0.6, 1.6), np.float32), d.constant(zero, dtype)


def quantised_weights(d: Draft, shape: tuple[int, ...], axis: int) -> tuple[Tensor, Tensor, Tensor]:
    """Seven bits wide, since ONNX Runtime's sums saturate on some processors with eight."""
    scale_shape = (shape[axis],) if d.chance() and shape[axis] > 1 else ()
    scales = d.numbers.uniform(0.5, 1.5, scale_shape) / 40 / (math.prod(shape) / shape[axis]) ** 0.5
    values = d.constant(d.numbers.integers(-63, 64, shape), np.int8)
    return values, d.constant(scales, np.float32), d.constant(np.zeros(scale_shape), np.int8)


def quantised_layer(d: Draft, x: Tensor) -> Tensor:
    """One operator from integers to integers, since an error of one step would grow in a second one."""
    dtype = onnx.helper.tensor_dtype_to_np_dtype(x.dtype)
    source, target = quantisation(d, dtype, 0.02), quantisation(d, dtype, 0.03)
    real, form = d.add("DequantizeLinear", x, *source), d.random.randrange(9)
    if form < 4:
        attributes, shape = layers.convolution_shape(d, x)
        weights, bias = quantised_weights(d, shape, 0), d.constant(d.numbers.integers(-2000, 2000, shape[0]), np.int32)
        if form < 2:
            return d.add("QLinearConv", x, *source, *weights, *target, bias, **attributes)
        real_bias = d.add("DequantizeLinear", bias, d.add("Mul", source[0], weights[1]), axis=0)
        y = d.add("Conv", real, d.add("DequantizeLinear", *weights, axis=0), real_bias, **attributes)
    elif form < 6:
        layers.need_rank(x, 2)
        weights = quantised_weights(d, (x.shape[-1], d.random.choice(layers.CHANNELS)), 1)
        if form == 4:
            return d.add("QLinearMatMul", x, *source, *weights, *target)
        y = d.add("MatMul", real, d.add("DequantizeLinear", *weights, axis=1))
    elif form == 6:
        other = d.input(d.numbers.integers(0, 256, [n if d.chance(0.8) else 1 for n in x.shape]).astype(dtype))
        other = d.add("DequantizeLinear", other, *quantisation(d, dtype, 0.02))
        y = (
            d.add("Concat", real, other, axis=0)
            if d.chance(0.2)
            else d.add(d.random.choice(["Add", "Mul", "Sub"]), real, other)
        )
    else:
        choices = (layers.pool, layers.activation, layers.pad, layers.resize, layers.reduce, layers.normalise)
        y = grow(d, real, dict.fromkeys((*choices, layers.transpose), 1))
        target = source if d.chance() else target
    return d.add("QuantizeLinear", layers.clip(d, y) if d.chance(0.3) else y, *target)


def dynamic_layer(d: Draft, x: Tensor) -> Tensor:
    """Only for a graph's input, which both runtimes round alike."""
    values, scale, zero = d.add_all("DynamicQuantizeLinear", 3, x)
    if d.chance(0.3):
        attributes, shape = layers.convolution_shape(d, x)
        weights = d.constant(d.numbers.integers(0, 256, shape), np.uint8)
        sums = d.add("ConvInteger", values, weights, zero, d.constant(120, np.uint8), **attributes)
        weights_scale = d.constant(0.01 / math.prod(shape[1:]) ** 0.5, np.float32)
    else:
        weights, weights_scale, weights_zero = quantised_weights(d, (x.shape[-1], d.random.choice(layers.CHANNELS)), 1)
        sums = d.add("MatMulInteger", values, weights, zero, weights_zero)
    y = d.add("Mul", d.add("Cast", sums, to=onnx.TensorProto.FLOAT), d.add("Mul", scale, weights_scale))
    return d.add("Add", y, d.constant(d.noise(y.shape[-1:]))) if d.chance() else y


def quantised_graph(d: Draft) -> list[Tensor]:
    x = d.input(d.numbers.integers(0, 256, input_shape(d)).astype(d.random.choice([np.uint8, np.int8])))
    moves: dict[layers.Layer, int] = {
        layer: layers.MOVES[layer] for layer in (layers.transpose, layers.reshape, layers.cut, layers.gather)
    }
    x = grow(d, x, moves) if d.chance(0.3) else x
    x = grow(d, x, {quantised_layer: 1})
    return [grow(d, x, moves) if d.chance(0.3) else x]


def make(seed: int) -> tuple[bytes, list[dict[str, Any]]]:
    """A model and its requests. One graph in five is quantised, and one in five has stages, branches and loops."""
    d = Draft(seed, 13 + seed % 9 if seed % 5 >= 3 else OPSETS[seed // 5 % len(OPSETS)])
    if seed % 5 == 4:
        return d.finish(quantised_graph(d)), [d.feeds]
    if seed % 5 == 3:
        outputs = float_graph(d, layers.LAYERS | {layer: 4 * share for layer, share in stages.LAYERS.items()})
        return d.finish(outputs), [d.feeds, d.new_feeds(), d.new_feeds(), d.feeds]
    return d.finish(float_graph(d, layers.LAYERS)), [d.feeds]


def check(servers: Mapping[str, Server], model: bytes, requests: list[dict[str, Any]], wants: list[Any]) -> list[str]:
    faults, answers = [], []
    want = [y for outputs in wants for y in outputs]
    for name, server in servers.items():
        try:
            server.load(model)
            answers.append([y for feeds in requests for y in server.infer(feeds)])
            if found := disagreement(answers[-1], want, TOLERANCE, steps=1):
                faults.append(f"{name}: {found}")
        except (Refused, Crashed) as error:
            faults.append(f"{name}: {type(error).__name__}: {error}")
    if not faults and (found := disagreement(answers[0], answers[1], TOLERANCE, steps=1)):
        faults.append(f"the passes change the answer: {found}")
    return faults


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=0, help="the first graph's")
    parser.add_argument("--count", type=int, default=2000)
    parser.add_argument("--keep", type=Path, metavar="DIR", help="write each failing model and its inputs here")
    parser.add_argument("--skips", action="store_true", help="print why ONNX Runtime does not run a graph")
    arguments = parser.parse_args()
    counts: Counter[str] = Counter(agreed=0, failed=0, skipped=0)
    with serve() as optimised, serve(XNND_UNOPTIMISED="1") as plain, serve(threads=3) as threaded:
        for seed in range(arguments.seed, arguments.seed + arguments.count):
            model, requests = make(seed)
            try:
                session = reference(model)
                wants = [session.run(None, feeds) for feeds in requests]
            except Exception as error:  # mostly a shape that it infers at load, and then does not make
                if arguments.skips:
                    print(f"seed {seed}: skipped: {str(error).strip()[-200:]}")
                counts["skipped"] += 1
                continue
            faults = check({"passes on": optimised, "passes off": plain, "3 threads": threaded}, model, requests, wants)
            counts["failed" if faults else "agreed"] += 1
            for fault in faults:
                print(f"seed {seed}: {fault}", flush=True)
            if faults and arguments.keep:
                (arguments.keep / f"{seed}.onnx").write_bytes(model)
                for i, feeds in enumerate(requests):
                    np.savez(arguments.keep / f"{seed}-{i}.npz", **feeds)
    print(f"{arguments.count} random graphs:", ", ".join(f"{n} {outcome}" for outcome, n in counts.items()))
    return bool(counts["failed"] or counts["skipped"] > arguments.count / 100)


if __name__ == "__main__":
    sys.exit(main())
