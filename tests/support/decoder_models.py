"""Small decoders, spelt in the ways that exporters spell them, each with its answer in numpy."""

from dataclasses import dataclass
from itertools import count

import numpy as np

from .onnx_writer import field, model, node, port

VOCABULARY, WIDTH, HEADS, SIZE, LAYERS, POSITIONS = 50, 24, 4, 16, 2, 150
LOWEST = float(np.finfo("float32").min)
SLOPES = np.float32([0.5, 0.25, 0.125, 0.03]).reshape(1, HEADS, 1, 1)


class Graph:
    """graph.Add(x, 1.0) adds a node, and gives the name of its result. What is no name becomes a weight."""

    def __init__(self, weights, numbers):
        self.nodes, self.weights, self._numbers = [], weights, numbers

    def name(self, value):
        if isinstance(value, str):
            return value
        name, array = f"w{next(self._numbers)}", np.asarray(value)
        self.weights[name] = array.astype("float32") if array.dtype == "float64" else array
        return name

    def __getattr__(self, operator):
        def add(*inputs, outputs=None, domain="", **attributes):
            outputs = outputs or [f"v{next(self._numbers)}"]
            self.nodes.append(node(operator, [self.name(x) for x in inputs], outputs, **attributes) + field(7, domain))
            return outputs[0]

        return add


def heads_of(x, heads):
    return x.reshape(len(x), heads, SIZE).transpose(1, 0, 2)


def attend(query, key, value, bias, softcap=0):
    key, value = (np.repeat(x, HEADS // len(x), axis=0) for x in (key, value))
    scores = query @ key.transpose(0, 2, 1) / SIZE**0.5
    scores = (np.tanh(scores / softcap) * softcap if softcap else scores) + bias
    weights = np.exp(scores - scores.max(-1, keepdims=True))
    return (weights / weights.sum(-1, keepdims=True) @ value).transpose(1, 0, 2).reshape(query.shape[1], -1)


@dataclass
class Decoder:
    positions: str = "rotary"  # "table" finds them from the past's shape; "slopes" is a bias by distance
    groups: int = 2
    window: int = 0
    softcap: float = 0
    fused: str = ""  # the operator, of which "Attention" is ONNX's own and "stacked" is ONNX Runtime's of that name
    cross: bool = False
    half: bool = False  # the cache is joined in float16, between float32 inputs and outputs
    sliced: bool = False  # the slopes' bias is the end of a table
    chosen: bool = False  # the mask is a choice between the scores and the lowest float
    # What keeps the cache from being recognised: "blocks" hides the keys of earlier blocks, "mean" adds up the
    # values outside attention, and "staged" has a size that follows from the data.
    quirk: str = ""
    block: int = 40
    odd_position: int = -1  # the token there has its embedding scaled a little
    # The positions at which tokens also see the later ones of their step. With "pooled", they see the step's mean.
    prefix: range = range(0)
    pooled: bool = False
    quantised: bool = False  # the embeddings go through DynamicQuantizeLinear

    def __post_init__(self):
        random = np.random.default_rng(1)

        def matrix(rows, columns):
            return (random.standard_normal((rows, columns)) * 1.5 / rows**0.5).astype("float32")

        inner, kept = HEADS * SIZE, self.groups * SIZE
        self.embedding, self.table = matrix(VOCABULARY, WIDTH) * 4, matrix(POSITIONS, WIDTH) * 4
        self.head = matrix(WIDTH, VOCABULARY)
        self.layers = [
            {
                kind: [matrix(WIDTH, inner), matrix(WIDTH, kept), matrix(WIDTH, kept), matrix(inner, WIDTH)]
                for kind in ("self", "cross")
            }
            for _ in range(LAYERS)
        ]
        angles = np.arange(POSITIONS)[:, None] * 100 ** -np.linspace(0, 1, SIZE // 2)
        self.cos, self.sin = np.cos(angles).astype("float32"), np.sin(angles).astype("float32")

    def logits(self, ids, states=None, steps=None):
        """A row for each token. By default they come one by one."""
        n = len(ids)
        x = self.embedding[ids].astype("float64") + (self.table[:n] if self.positions == "table" else 0)
        step_of = np.repeat(np.arange(len(steps)), steps) if steps else np.arange(n)
        x[np.arange(n) == self.odd_position] *= 1.02
        if self.pooled:
            x = x + np.array([x[step_of == step].mean(0) for step in step_of])
        queries, keys = np.ogrid[:n, :n]
        seen = (keys <= queries) & (queries - keys < (self.window or n))
        if self.quirk == "blocks":
            seen &= keys // self.block == queries // self.block
        seen |= np.isin(queries, self.prefix) & np.isin(keys, self.prefix) & (step_of[queries] == step_of[keys])
        bias = np.where(seen, 0, -np.inf) + (SLOPES[0] * keys if self.positions == "slopes" else 0)
        for layer in self.layers:
            q, k, v, out = layer["self"]
            q, k, v = heads_of(x @ q, HEADS), heads_of(x @ k, self.groups), heads_of(x @ v, self.groups)
            if self.positions == "rotary":
                cos, sin = (np.tile(table[:n], 2) for table in (self.cos, self.sin))
                q, k = (y * cos + np.concatenate([-y[..., 8:], y[..., :8]], -1) * sin for y in (q, k))
            x = x + attend(q, k, v, bias, self.softcap) @ out
            if self.quirk == "mean":
                x = x + np.cumsum(v.sum((0, 2)))[:, None] / 100
            if self.cross:
                q, k, v, out = layer["cross"]
                k, v = (heads_of(states[0] @ weights, self.groups) for weights in (k, v))
                x = x + attend(heads_of(x @ q, HEADS), k, v, 0, self.softcap) @ out
            x = np.tanh(x)
        return x @ self.head

    def _heads(self, g, x, weights):
        return g.Transpose(g.Reshape(g.MatMul(x, weights), [1, -1, weights.shape[1] // SIZE, SIZE]), perm=[0, 2, 1, 3])

    def _attend(self, g, query, key, value, bias):
        def repeated(x):
            wide = g.Expand(g.Unsqueeze(x, [2]), [1, 1, HEADS // self.groups, 1, 1])
            return g.Reshape(wide, [1, HEADS, -1, SIZE])

        scores = g.Div(g.MatMul(query, g.Transpose(repeated(key), perm=[0, 1, 3, 2])), SIZE**0.5)
        if self.softcap:
            scores = g.Mul(g.Tanh(g.Div(scores, self.softcap)), self.softcap)
        if bias:
            scores = g.Where(g.Equal(bias, 0.0), scores, LOWEST) if self.chosen else g.Add(scores, bias)
        weights = g.Softmax(scores)
        return g.Reshape(g.Transpose(g.MatMul(weights, repeated(value)), perm=[0, 2, 1, 3]), [1, -1, HEADS * SIZE])

    def _bias(self, g, start, end):
        keys, queries = g.Range(0, end, 1), g.Unsqueeze(g.Range(start, end, 1), [1])
        seen = g.LessOrEqual(keys, queries)
        if self.window:
            seen = g.And(seen, g.Less(g.Sub(queries, keys), self.window))
        if self.quirk == "blocks":
            seen = g.And(seen, g.Equal(g.Div(keys, self.block), g.Div(queries, self.block)))
        if self.prefix:
            inside = [
                g.And(g.GreaterOrEqual(x, self.prefix.start), g.Less(x, self.prefix.stop)) for x in (keys, queries)
            ]
            seen = g.Or(seen, g.And(*inside))
        if not self.cross:
            seen = g.And(seen, g.Cast("attention_mask", to=9))
        bias = g.Where(seen, 0.0, LOWEST)
        if self.sliced:
            table = SLOPES * np.arange(POSITIONS)
            return g.Add(bias, g.Slice(table, g.Unsqueeze(g.Sub(POSITIONS, end), [0]), [POSITIONS], [3]))
        return g.Add(bias, g.Mul(SLOPES, g.Cast(keys, to=1))) if self.positions == "slopes" else bias

    def _rotate(self, g, x):
        cos, sin = (g.Gather(np.tile(table, 2), "position_ids") for table in (self.cos, self.sin))
        turned = g.Concat(g.Neg(g.Slice(x, [8], [16], [3])), g.Slice(x, [0], [8], [3]), axis=3)
        return g.Add(g.Mul(x, cos), g.Mul(turned, sin))

    def _extend(self, g, past, new):
        if self.half:
            return g.Cast(g.Concat(g.Cast(past, to=10), g.Cast(new, to=10), axis=2), to=1)
        return g.Concat(past, new, axis=2)

    def _names(self, layer, kind):
        part = f".{kind}" if self.cross else ""
        return [str(layer)] if self.fused == "stacked" else [f"{layer}{part}.{what}" for what in ("key", "value")]

    def _fused_attention(self, g, x, weights, names, outputs):
        parts, pasts = [g.MatMul(x, matrix) for matrix in weights], [f"past_key_values.{name}" for name in names]
        outputs |= {f"present.{name}": f"kept.{name}" for name in names}
        ports = {"outputs": [f"attended.{names[0]}", *(f"kept.{name}" for name in names)]}
        if self.fused == "Attention":
            return g.Attention(*parts, "", *pasts, q_num_heads=HEADS, kv_num_heads=self.groups, is_causal=1, **ports)
        contrib, mask = ports | {"domain": "com.microsoft", "num_heads": HEADS}, g.Cast("attention_mask", to=6)
        if self.fused == "stacked":
            return g.Attention(
                x, np.hstack(weights), np.zeros(3 * HEADS * SIZE), mask, *pasts, unidirectional=1, **contrib
            )
        if self.fused == "MultiHeadAttention":
            return g.MultiHeadAttention(*parts, "", mask, "", *pasts, unidirectional=1, **contrib)
        lengths = g.Cast(g.Sub(g.ReduceSum("attention_mask", [1], keepdims=0), 1), to=6)
        total = g.Cast(g.Gather(g.Shape("attention_mask"), 1), to=6)
        options = {"kv_num_heads": self.groups, "do_rotary": 1, "local_window_size": self.window or -1}
        return g.GroupQueryAttention(*parts, *pasts, lengths, total, self.cos, self.sin, **options, **contrib)

    def _body(self, g, has_past):
        """The values that the outputs are, by their names."""
        outputs = {}
        start = g.Gather(g.Shape(f"past_key_values.{self._names(0, 'decoder')[0]}"), -2) if has_past else 0
        end = g.Add(start, g.Gather(g.Shape("input_ids"), 1))
        x = g.Gather(self.embedding, "input_ids")
        if self.positions == "table":
            x = g.Add(x, g.Slice(self.table, g.Unsqueeze(start, [0]), g.Unsqueeze(end, [0])))
        if self.odd_position >= 0:
            x = g.Mul(x, g.Where(g.Equal(g.Unsqueeze(g.Range(start, end, 1), [1]), self.odd_position), 1.02, 1.0))
        if self.pooled:
            x = g.Add(x, g.ReduceMean(x, [1]))
        if self.quantised:
            parts = ["bytes", "scale", "zero"]
            g.DynamicQuantizeLinear(x, outputs=parts)
            x = g.DequantizeLinear(*parts)
        if self.quirk == "staged":
            x = g.Gather(x, g.Squeeze(g.NonZero(g.Squeeze(g.Add("input_ids", 1), [0])), [0]), axis=1)
        bias = self._bias(g, start, end)
        for index, layer in enumerate(self.layers):
            *weights, out = layer["self"]
            names = self._names(index, "decoder")
            if self.fused:
                attended = self._fused_attention(g, x, weights, names, outputs)
            else:
                query, *new = (self._heads(g, x, matrix) for matrix in weights)
                if self.positions == "rotary":
                    query, new[0] = self._rotate(g, query), self._rotate(g, new[0])
                kept = [
                    self._extend(g, f"past_key_values.{n}", y) if has_past else y
                    for n, y in zip(names, new, strict=True)
                ]
                outputs |= {f"present.{name}": value for name, value in zip(names, kept, strict=True)}
                attended = self._attend(g, query, *kept, bias)
            x = g.Add(x, g.MatMul(attended, out))
            if self.quirk == "mean":
                sums = g.CumSum(g.ReduceSum(kept[1], [1, 3], keepdims=0), 1)
                x = g.Add(x, g.Unsqueeze(g.Div(g.Slice(sums, g.Unsqueeze(start, [0]), [POSITIONS], [1]), 100.0), [2]))
            if self.cross:
                query, *weights, out = layer["cross"]
                names = self._names(index, "encoder")
                kept = [f"past_key_values.{name}" for name in names]
                if not has_past:
                    kept = [self._heads(g, "encoder_hidden_states", matrix) for matrix in weights]
                    outputs |= {f"present.{name}": value for name, value in zip(names, kept, strict=True)}
                x = g.Add(x, g.MatMul(self._attend(g, self._heads(g, x, query), *kept, None), out))
            x = g.Tanh(x)
        return {"logits": g.MatMul(x, self.head)} | outputs

    def _inputs(self, has_past, has_states):
        inputs = {"input_ids": ("int64", ["batch", "n"])}
        if not self.cross:
            inputs["attention_mask"] = ("int64", ["batch", "total"])
        if self.positions == "rotary" and not self.fused:
            inputs["position_ids"] = ("int64", ["batch", "n"])
        if self.cross and has_states:
            inputs["encoder_hidden_states"] = ("float32", ["batch", "frames", WIDTH])
        for layer in range(LAYERS * has_past):
            for kind in ("decoder", "encoder")[: 1 + self.cross]:
                size = "size" if self.fused == "GroupQueryAttention" else SIZE  # as onnxruntime-genai leaves it
                shape = [2] * (self.fused == "stacked") + ["batch", self.groups, kind, size]
                inputs |= {f"past_key_values.{name}": ("float32", shape) for name in self._names(layer, kind)}
        return inputs

    @staticmethod
    def _file(g, inputs, names):
        outputs = {name: ("float32", ["batch", "n", VOCABULARY] if name == "logits" else None) for name in names}
        return model(g.nodes, inputs, outputs, g.weights, opset=23) + field(8, field(1, "com.microsoft") + field(2, 1))

    def file(self, has_past=True, has_presents=True):
        g = Graph({}, count())
        outputs = {name: value for name, value in self._body(g, has_past).items() if has_presents or name == "logits"}
        for name, value in outputs.items():
            g.Identity(value, outputs=[name])
        return self._file(g, self._inputs(has_past, not has_past), outputs)

    def merged_file(self):
        """Both halves of an encoder-decoder model's pair. With a past, the presents of cross-attention are empty."""
        g = Graph({}, count())
        names, branches = None, b""
        for attribute, has_past in (("else_branch", False), ("then_branch", True)):
            branch = Graph(g.weights, g._numbers)
            outputs = self._body(branch, has_past)
            names = names or list(outputs)
            results = [branch.Identity(outputs.get(name, np.zeros((0, self.groups, 1, SIZE)))) for name in names]
            body = field(1, branch.nodes) + field(2, attribute) + field(12, [port(x, "float32", None) for x in results])
            branches += field(5, field(1, attribute) + field(6, body) + field(20, 5))
        g.nodes.append(node("If", ["use_cache_branch"], names) + branches)
        return self._file(g, self._inputs(True, True) | {"use_cache_branch": ("bool", [1])}, names)
