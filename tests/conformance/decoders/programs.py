"""Writes tests/data/decoders: a tiny language model with each of ExecuTorch's forms of cache, and its logits there."""

import lzma
import warnings
from pathlib import Path

import numpy as np
import torch
from executorch import exir
from executorch.extension.pybindings import portable_lib

__import__("executorch.extension.llm.custom_ops.custom_ops")  # which needs portable_lib first

FOLDER = Path(__file__).resolve().parents[2] / "data/decoders"
VOCABULARY, WIDTH, HEADS, GROUPS, SIZE, CONTEXT = 20, 8, 4, 2, 4, 32
FORMS = ["custom", "combined", "masked", "indices", "plain"]


class Model(torch.nn.Module):
    def __init__(self, form):
        super().__init__()
        self.form = form
        self.embedding, self.table = torch.nn.Embedding(VOCABULARY, WIDTH), torch.nn.Embedding(CONTEXT, WIDTH)
        self.projection = torch.nn.Linear(WIDTH, (HEADS + 2 * GROUPS) * SIZE)
        self.head = torch.nn.Linear(HEADS * SIZE, VOCABULARY)
        shape = (1, GROUPS, CONTEXT, SIZE) if form == "plain" else (1, CONTEXT, GROUPS, SIZE)
        self.register_buffer("keys", torch.zeros(shape))
        self.register_buffer("values", torch.zeros(shape))
        self.register_buffer("mask", torch.full((CONTEXT, CONTEXT), -torch.inf).triu(1))

    def attend(self, query, key, value, start, positions):
        ops, mask = torch.ops.llama, self.mask[positions]
        if self.form == "combined":
            return ops.sdpa_with_kv_cache(query, key, value, self.keys, self.values, start, key.size(1), None, 0, True)
        if self.form == "plain":
            self.keys[:, :, positions], self.values[:, :, positions] = key.transpose(1, 2), value.transpose(1, 2)
            kept = (cache.repeat_interleave(HEADS // GROUPS, 1) for cache in (self.keys, self.values))
            return torch.nn.functional.scaled_dot_product_attention(query.transpose(1, 2), *kept, mask).transpose(1, 2)
        for new, cache in ((key, self.keys), (value, self.values)):
            if self.form == "indices":
                ops.update_cache_with_indices(new, cache, start, positions[None])
            else:
                ops.update_cache(new, cache, start)
        is_causal = self.form == "custom"
        return ops.custom_sdpa(query, self.keys, self.values, start, None if is_causal else mask, 0, is_causal)

    def forward(self, tokens, position):
        start = position[0].item()
        torch._check(start >= 0)
        torch._check(start + tokens.size(1) <= CONTEXT)
        positions = torch.arange(tokens.size(1)) + position
        x = self.projection(self.embedding(tokens) + self.table(positions)).view(1, -1, HEADS + 2 * GROUPS, SIZE)
        parts = (part.contiguous() for part in x.split([HEADS, GROUPS, GROUPS], 2))
        return self.head(self.attend(*parts, start, positions)[:, -1].flatten(1))


def export(form):
    example = torch.tensor([[1, 2, 3]]), torch.tensor([0])
    shapes = {1: torch.export.Dim("n", max=CONTEXT - 1)}, None
    program = torch.export.export(Model(form).eval(), example, dynamic_shapes=shapes)
    edge = exir.to_edge(program, compile_config=exir.EdgeCompileConfig(_check_ir_validity=False))
    return edge.to_executorch().buffer


def main():
    warnings.simplefilter("ignore")
    torch.manual_seed(0)
    torch.set_grad_enabled(False)
    FOLDER.mkdir(exist_ok=True)
    recorded = {"ids": torch.randint(VOCABULARY, (CONTEXT,)).numpy()}
    for form in FORMS:
        data = export(form)
        (FOLDER / f"{form}.pte.xz").write_bytes(lzma.compress(data))
        module = portable_lib._load_for_executorch_from_buffer(data)
        steps = ([torch.tensor([[token]]), torch.tensor([at])] for at, token in enumerate(recorded["ids"]))
        recorded[form] = np.array([module.forward(inputs)[0].numpy()[0].copy() for inputs in steps])
    np.savez_compressed(FOLDER / "logits.npz", **recorded)


if __name__ == "__main__":
    main()
