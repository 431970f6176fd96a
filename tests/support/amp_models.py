"""Amplifier files with random weights, and what they should give, worked out in float64 from the formats' definitions.

Each maker returns a file's JSON and a function from a signal [time, channels] to the output, starting from the stored
state and from zeros in every convolution. `warm` runs such a function after silence.
"""

import json

import numpy as np

FILMS = ["conv_pre", "conv_post", "input_mixin_pre", "input_mixin_post", "activation_pre", "activation_post"]
FILMS += ["layer1x1_post", "head1x1_post"]
SLOW_RATE = 2048  # for recurrent models, so that numpy gets through their half second of silence quickly
N_SILENT = SLOW_RATE // 2


def encode(file):
    return json.dumps(file, default=np.ndarray.tolist).encode()


def warm(play, signal, **options):
    return play(np.concatenate([np.zeros((N_SILENT, signal.shape[1])), signal]), **options)[N_SILENT:]


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def fast_tanh(x):
    size = abs(x)
    top = x * (2.45550750702956 * (1 + size) + (0.893229853513558 + 0.821226666969744 * size) * x * x)
    return top / (2.44506634652299 + (2.44506634652299 + x * x) * abs(x + 0.814642734961073 * x * size))


def leaky_hardtanh(x, min_val=-1, max_val=1, min_slope=0.01, max_slope=0.01):
    return (
        np.clip(x, min_val, max_val) + min_slope * np.minimum(x - min_val, 0) + max_slope * np.maximum(x - max_val, 0)
    )


ACTIVATIONS = {
    "Fasttanh": fast_tanh,
    "Hardswish": lambda x: x * np.clip(x + 3, 0, 6) / 6,
    "Hardtanh": lambda x, min_val=-1, max_val=1: np.clip(x, min_val, max_val),
    "LeakyHardtanh": leaky_hardtanh,
    "LeakyReLU": lambda x, negative_slope=0.01: np.where(x > 0, x, x * negative_slope),
    "PReLU": lambda x, negative_slopes=0.01: np.where(x > 0, x, x * np.array(negative_slopes)),
    "ReLU": lambda x: np.maximum(x, 0),
    "SiLU": lambda x: x * sigmoid(x),
    "Sigmoid": sigmoid,
    "Softsigmoid": lambda x: (1 + x / (1 + abs(x))) / 2,
    "Softsign": lambda x: x / (1 + abs(x)),
    "Tanh": np.tanh,
}


def activate(kind, x):
    options = dict(kind) if isinstance(kind, dict) else {"type": kind}
    return ACTIVATIONS[options.pop("type")](x, **options)


def convolve(x, kernel, bias=0, dilation=1, groups=1):
    """`kernel` is [outputs, inputs / groups, taps], with the oldest tap first."""
    n_taps = kernel.shape[2]
    padded = np.concatenate([np.zeros(((n_taps - 1) * dilation, x.shape[1])), x])
    parts = zip(np.split(padded, groups, 1), np.split(kernel, groups), strict=True)
    sums = [sum(p[tap * dilation :][: len(x)] @ k[:, :, tap].T for tap in range(n_taps)) for p, k in parts]
    return np.concatenate(sums, 1) + bias


def run_lstm(x, weights, recurrence, bias, h=0, c=0):
    h, out = h + np.zeros(recurrence.shape[1]), []
    for gates in x @ weights.T + bias:
        i, f, g, o = (gates + recurrence @ h).reshape(4, -1)
        c = sigmoid(f) * c + sigmoid(i) * np.tanh(g)
        h = sigmoid(o) * np.tanh(c)
        out.append(h)
    return np.array(out)


def run_gru(x, weights, recurrence, bias, recurrence_bias, update_is_first):
    h, out = np.zeros(recurrence.shape[1]), []
    for gates in x @ weights.T + bias:
        fresh, old = gates.reshape(3, -1), (recurrence @ h + recurrence_bias).reshape(3, -1)
        update, reset = sigmoid(fresh[:2] + old[:2])[:: 1 if update_is_first else -1]
        h = update * h + (1 - update) * np.tanh(fresh[2] + reset * old[2])
        out.append(h)
    return np.array(out)


class Weights:
    """Draws weights, and lists them in that order."""

    def __init__(self, seed):
        self.random, self.flat = np.random.default_rng(seed), []

    def keep(self, values):
        values = np.float32(values)
        self.flat += values.ravel().tolist()
        return values.astype(float)

    def draw(self, *shape, scale=0.5):
        return self.keep(self.random.normal(0, scale, shape))

    def conv(self, n_in, n_out, n_taps=1, dilation=1, groups=1, bias=True):
        """The function that it returns may be asked for fewer outputs, and given fewer inputs."""
        kernel = self.draw(n_out, n_in // groups, n_taps, scale=(n_taps * n_in / groups) ** -0.5)
        shift = self.draw(n_out) if bias else np.zeros(n_out)
        return lambda x, kept=n_out: convolve(x, kernel[:kept, : x.shape[1] // groups], shift[:kept], dilation, groups)


def nam(architecture, config, weights, **more):
    return {"version": "0.7.0", "architecture": architecture, "config": config, "weights": weights.flat, **more}


def lstm(n_layers=2, n_units=5, seed=1, **more):
    w, layers = Weights(seed), []
    for n_in in [1] + [n_units] * (n_layers - 1):
        matrix = w.draw(4 * n_units, n_in + n_units, scale=n_units**-0.5)
        layers.append((matrix[:, :n_in], matrix[:, n_in:], w.draw(4 * n_units), w.draw(n_units), w.draw(n_units)))
    head = w.conv(n_units, 1)

    def play(x):
        for layer in layers:
            x = run_lstm(x, *layer)
        return head(x)

    config = {"input_size": 1, "hidden_size": n_units, "num_layers": n_layers}
    return nam("LSTM", config, w, **{"sample_rate": SLOW_RATE} | more), play


def convnet(batchnorm, activation="ReLU", channels=4, groups=1, n_in=1):
    w, dilations, layers = Weights(2), [1, 2, 70], []
    for dilation in dilations:
        conv = w.conv(channels if layers else n_in, channels, 2, dilation, groups, not batchnorm)
        norm = [0, 1, 1, 0, 0]
        if batchnorm:
            norm = [w.draw(channels), w.keep(w.random.uniform(0.5, 2, channels)), w.draw(channels), w.draw(channels)]
            norm.append(w.keep(0.01))
        layers.append((conv, norm))
    head = w.conv(channels, n_in)

    def play(x):
        for conv, (mean, variance, scale, shift, epsilon) in layers:
            x = activate(activation, (conv(x) - mean) / np.sqrt(variance + epsilon) * scale + shift)
        return head(x)

    config = {"channels": channels, "dilations": dilations, "batchnorm": batchnorm, "activation": activation}
    return nam("ConvNet", config | {"groups": groups, "in_channels": n_in, "out_channels": n_in}, w), play


def linear(response, bias=None, **more):
    w = Weights(0)
    response, shift = w.keep(response), 0 if bias is None else w.keep(bias)
    config = {"receptive_field": len(response), "bias": bias is not None}
    return nam("Linear", config, w, **more), lambda x: np.convolve(x[:, 0], response)[: len(x), None] + shift


def array(input_size, channels, head_size, dilations=(1, 3, 64), **more):
    """One array of a WaveNet's layers."""
    config = {"input_size": input_size, "condition_size": 1, "channels": channels, "dilations": list(dilations)}
    config |= {"activation": "Tanh"} | ({} if "kernel_sizes" in more else {"kernel_size": 3})
    return config | ({} if "head" in more else {"head_size": head_size, "head_bias": True}) | more


def wavenet_layer(w, config, index):
    def own(key, fallback=None):
        value = config.get(key, fallback)
        return value[index] if isinstance(value, list) else value

    channels, n_condition = config["channels"], config["condition_size"]
    bottleneck, gating = config.get("bottleneck", channels), own("gating_mode", "gated" if own("gated") else "none")
    n_sum = bottleneck * (1 if gating == "none" else 2)
    to_residual, to_skip = config.get("layer1x1", {"active": True, "groups": 1}), config.get("head1x1", {})
    conv = w.conv(channels, n_sum, own("kernel_sizes", own("kernel_size")), own("dilations"), own("groups_input", 1))
    mixin = w.conv(n_condition, n_sum, groups=own("groups_input_mixin", 1), bias=False)
    residual = to_residual["active"] and w.conv(bottleneck, channels, groups=to_residual["groups"])
    skip = to_skip.get("active") and w.conv(bottleneck, to_skip["out_channels"], groups=to_skip["groups"])
    widths = [channels, n_sum, n_condition, n_sum, n_sum, bottleneck, channels, to_skip.get("out_channels")]
    films = {}
    for place, width in zip(FILMS, widths, strict=True):
        if film := config.get(f"{place}_film"):
            films[place] = w.conv(n_condition, width * (1 + film["shift"]), groups=film["groups"])

    def play(x, condition):
        def modulated(place, y):
            numbers, n = films[place](condition) if place in films else np.ones_like(y), y.shape[1]
            return y * numbers[:, :n] + (numbers[:, n:] if numbers.shape[1] > n else 0)

        kept = n_sum * x.shape[1] // channels
        z = modulated("conv_post", conv(modulated("conv_pre", x), kept))
        z += modulated("input_mixin_post", mixin(modulated("input_mixin_pre", condition), kept))
        z = modulated("activation_pre", z)
        if gating == "none":
            z = activate(own("activation"), z)
        else:
            plain, gate = z[:, :bottleneck], activate(own("secondary_activation", "Sigmoid"), z[:, bottleneck:])
            z = gate * activate(own("activation"), plain) + (gating == "blended") * (1 - gate) * plain
        z = modulated("activation_post", z)
        if residual:
            change = residual(z, x.shape[1])
            x = x + (modulated("layer1x1_post", change) if gating == "blended" else change)
        return x, modulated("head1x1_post", skip(z)) if skip else z

    return play


def wavenet(*arrays, condition=None, head=None, seed=3, **more):
    """`condition` is another maker's result. The function takes the channels that each array keeps, as `kept`."""
    w, parts, scale = Weights(seed), [], 0.25
    for config in arrays:
        entry = w.conv(config["input_size"], config["channels"], bias=False)
        layers = [wavenet_layer(w, config, index) for index in range(len(config["dilations"]))]
        n_skip = config.get("head1x1", {}).get("out_channels", config.get("bottleneck", config["channels"]))
        own = config.get("head") or {"out_channels": config["head_size"], "kernel_size": 1, "bias": config["head_bias"]}
        n_out = own["out_channels"]
        parts.append(
            (entry, layers, w.conv(n_skip, n_out, own["kernel_size"], own.get("head_dilation", 1), 1, own["bias"]))
        )
    final, n_head = [], n_out
    for index, n_taps in enumerate(head["kernel_sizes"] if head else [], 1):
        n_in, n_head = n_head, head["channels" if index < len(head["kernel_sizes"]) else "out_channels"]
        final.append(w.conv(n_in, n_head, n_taps))
    w.keep(scale)

    def play(x, kept=None):
        steering, skip = condition[1](x) if condition else x, 0
        kept = [*(kept or [config["channels"] for config in arrays]), n_out]
        for index, (entry, layers, end) in enumerate(parts):
            x = entry(x, kept[index])
            for layer in layers:
                x, result = layer(x, steering)
                skip = skip + result
            skip = end(skip, kept[index + 1])
        x = scale * skip
        for conv in final:
            x = conv(activate(head["activation"], x))
        return x

    config = {"layers": list(arrays), "head": head, "head_scale": scale, "condition_dsp": condition and condition[0]}
    return nam("WaveNet", config, w, **more), play


def container(*models, **more):
    entries = [{"max_value": (index + 1) / len(models), "model": model} for index, model in enumerate(models)]
    return nam("SlimmableContainer", {"submodels": entries}, Weights(0), **more)


def with_knobs(x, knobs):
    return np.concatenate([x, np.tile(knobs, (len(x), 1))], 1)


def keras_layer(w, kind, n_in, n_out, activation=""):
    functions = {"": lambda x: x, "tanh": np.tanh, "sigmoid": sigmoid, "relu": ACTIVATIONS["ReLU"]}
    functions["elu"] = lambda x: np.where(x > 0, x, np.expm1(x))
    functions["softmax"] = lambda x: np.exp(x) / np.exp(x).sum(1, keepdims=True)
    n_rows, then = {"lstm": 4, "gru": 3}.get(kind, 1) * n_out, functions[activation]
    shapes, play = {
        "activation": ([], lambda x: then(x)),
        "dense": ([(n_in, n_out), (n_out,)], lambda x, kernel, bias: then(x @ kernel + bias)),
        "conv1d": ([(3, n_in, n_out), (n_out,)], lambda x, kernel, bias: then(convolve(x, kernel.T, bias, 5))),
        "prelu": ([(1, n_out)], lambda x, slopes: np.where(x > 0, x, x * slopes)),
        "batchnorm": ([(n_out,)] * 4, lambda x, a, b, mean, variance: (x - mean) / np.sqrt(variance + 4) * a + b),
        "lstm": ([(n_in, n_rows), (n_out, n_rows), (n_rows,)], lambda x, a, b, bias: run_lstm(x, a.T, b.T, bias)),
        "gru": (
            [(n_in, n_rows), (n_out, n_rows), (2, n_rows)],
            lambda x, a, b, bias: run_gru(x, a.T, b.T, *bias, True),
        ),
    }[kind]
    weights = [w.draw(*shape) for shape in shapes]
    layer = {"type": kind, "activation": activation, "shape": [None, None, n_out], "weights": weights}
    return layer | {"kernel_size": [3], "dilation": [5], "epsilon": 4}, lambda x: play(x, *weights)


def keras(*layers, n_knobs=0, **more):
    """As AIDA-X writes it. Each layer is its type, its outputs and perhaps its activation."""
    w, made, n_in = Weights(4), [], 1 + n_knobs
    for kind, n_out, *activation in layers:
        made.append(keras_layer(w, kind, n_in, n_out, *activation))
        n_in = n_out

    def play(x, knobs=(0.5,) * n_knobs):
        dry = x * 10 ** (more.get("in_gain", 0) / 20)
        x = with_knobs(dry, knobs)
        for _, layer in made:
            x = layer(x)
        return (x + more.get("in_skip", 0) * dry) * 10 ** (more.get("out_gain", 0) / 20)

    file = {"in_shape": [None, None, 1 + n_knobs], "layers": [layer for layer, _ in made]}
    return file | {"metadata": {"samplerate": str(SLOW_RATE)}} | more, play


def state_dict(unit, n_layers=1, n_knobs=0, n_units=6, skip=1):
    """As GuitarML writes it."""
    w, n_rows, state = Weights(5), (4 if unit == "LSTM" else 3) * n_units, {}
    for index in range(n_layers):
        shapes = {"weight_ih": (n_rows, n_units if index else 1 + n_knobs), "weight_hh": (n_rows, n_units)}
        shapes |= {"bias_ih": (n_rows,), "bias_hh": (n_rows,)}
        state |= {f"rec.{name}_l{index}": w.draw(*shape) for name, shape in shapes.items()}
    layers = [list(state.values())[first : first + 4] for first in range(0, len(state), 4)]
    state |= {"lin.weight": w.draw(1, n_units), "lin.bias": w.draw(1)}

    def play(dry, knobs=(0.5,) * n_knobs):
        x = with_knobs(dry, knobs)
        for a, b, bias, other in layers:
            x = run_lstm(x, a, b, bias + other) if unit == "LSTM" else run_gru(x, a, b, bias, other, False)
        return x @ state["lin.weight"].T + state["lin.bias"] + skip * dry

    data = {"model": "SimpleRNN", "unit_type": unit, "input_size": 1 + n_knobs, "hidden_size": n_units}
    data |= {"num_layers": n_layers, "output_size": 1, "skip": skip, "sample_rate": SLOW_RATE}
    return {"model_data": data, "state_dict": state}, play


def all_films(shift, groups=1):
    return {f"{place}_film": {"active": True, "shift": shift, "groups": groups} for place in FILMS}


def nam_examples():
    """Each architecture and option, by name."""
    skip_1x1 = {"head1x1": {"active": True, "out_channels": 4, "groups": 2}}
    per_layer = {
        "kernel_sizes": [2, 6, 1],
        "head": {"out_channels": 1, "kernel_size": 4, "head_dilation": 3, "bias": True},
    }
    per_layer["activation"] = [{"type": "LeakyReLU", "negative_slope": slope} for slope in (0.01, 0, 1.5)]
    gates = {"gating_mode": ["blended", "gated", "none"], "secondary_activation": ["Hardtanh", "SiLU", None]}
    groups = {"groups_input": 2, "groups_input_mixin": 2, "layer1x1": {"active": True, "groups": 2}}
    slopes = {"type": "PReLU", "negative_slopes": [0.1, 0.2, -0.3, 2]}
    bends = {"type": "LeakyHardtanh", "min_val": -0.2, "max_val": 0.3, "min_slope": 0.1, "max_slope": 0.4}
    final = {"channels": 3, "out_channels": 1, "kernel_sizes": [3, 1], "activation": "ReLU"}
    examples = {f"convnet-{name}": convnet(False, name) for name in ACTIVATIONS}
    return examples | {
        "convnet-limits": convnet(False, {"type": "Hardtanh", "min_val": -0.2, "max_val": 0.3}),
        "convnet-norm": convnet(True, slopes),
        "convnet-stereo": convnet(True, bends, groups=2, n_in=2),
        "linear": linear(np.cos(np.arange(300.0)) / np.arange(1, 301), 0.25),
        "lstm": lstm(),
        "lstm-wide": lstm(1, 19),
        "wavenet": wavenet(array(1, 16, 7), array(16, 7, 1, head_bias=False), version="0.5.0"),
        "wavenet-per-layer": wavenet(array(1, 3, 1, **per_layer)),
        "wavenet-gated": wavenet(array(1, 5, 1, gated=True)),
        "wavenet-head": wavenet(array(1, 2, 2, layer1x1={"active": False, "groups": 1}), head=final),
        "wavenet-films": wavenet(array(1, 3, 1, bottleneck=2, **gates, **skip_1x1, **all_films(False))),
        "wavenet-condition": wavenet(
            array(1, 4, 1, condition_size=2, gating_mode="blended", **groups, **skip_1x1, **all_films(True, 2)),
            condition=wavenet(array(1, 3, 2), seed=6),
        ),
        "wavenet-lstm": wavenet(array(1, 3, 1), condition=lstm(1), sample_rate=SLOW_RATE),
    }


def rtneural_examples():
    layers = [("dense", 4, "tanh"), ("conv1d", 5, "elu"), ("batchnorm", 5), ("prelu", 5), ("gru", 3)]
    functions = [("conv1d", 6, "relu"), ("dense", 4, "softmax"), ("activation", 4, "sigmoid"), ("dense", 1)]
    return {
        "keras-lstm": keras(("lstm", 12), ("dense", 1), in_skip=1, in_gain=-3, out_gain=6),
        "keras-gru": keras(("gru", 8), ("dense", 1), n_knobs=2),
        "keras-layers": keras(*layers, ("conv1d", 1), n_knobs=1),
        "keras-functions": keras(*functions),
        "torch-lstm": state_dict("LSTM", n_knobs=1),
        "torch-gru": state_dict("GRU", n_layers=2, skip=0),
    }
